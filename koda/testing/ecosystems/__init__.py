"""Derives environments from manifests. No module here executes a project's code or tools."""
