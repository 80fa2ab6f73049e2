"""Folding and pagination of tool output."""
