"""The search index that ranks files and definitions against a request."""
