"""Parsers, outlines, syntax validation and diffs."""
