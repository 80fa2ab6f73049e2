"""`koda acp`: the Agent Client Protocol, as one more view of the same events."""
