"""Snapshots, the change log, and undo."""
