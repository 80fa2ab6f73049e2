"""Shell processes, background jobs and their results."""
