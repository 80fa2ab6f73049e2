"""Parsers of test runners' output. Each yields one report for each run that the output holds."""
