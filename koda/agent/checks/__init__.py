"""Verification of a turn's changes against the baseline, feedback and attempts."""
