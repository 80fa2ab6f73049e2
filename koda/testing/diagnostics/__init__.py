"""Static diagnostics. Only those that a change introduced are reported."""
