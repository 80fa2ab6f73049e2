"""Model-written summaries and notes."""
