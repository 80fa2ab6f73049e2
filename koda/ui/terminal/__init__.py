"""What only a terminal can do: live drawing, line editing and keys."""
