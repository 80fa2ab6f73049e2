"""The blocking core. It draws nothing and reports through events."""
