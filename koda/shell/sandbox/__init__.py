"""Confinement of shell commands."""
