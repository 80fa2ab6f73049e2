"""Parsing of model output: streams, reasoning and tool calls."""
