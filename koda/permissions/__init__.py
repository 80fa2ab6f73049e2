"""Approval modes and saved permission rules."""
