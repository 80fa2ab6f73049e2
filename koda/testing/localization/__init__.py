"""Fault localization: ranks the functions that may cause a test failure."""
