"""The project's paths, ignore rules and instruction files."""
