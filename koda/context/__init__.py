"""Pruning and token budgets. Pure functions of plain data: no file, clock or socket."""
