"""Tools for setting up a lab."""
