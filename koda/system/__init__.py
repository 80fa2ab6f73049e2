"""Operating-system plumbing: cancellation, files and subprocesses."""
