"""The `search` tool."""
