"""Cache warming while the user types."""
