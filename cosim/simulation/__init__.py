"""Resolves a scenario against its grid, and steps it: conditions, readings, control and physics."""
