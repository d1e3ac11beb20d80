"""Checks a scenario against its grid, and its parts against each other. Each check yields problems."""
