"""The user's commands, run at fixed events."""
