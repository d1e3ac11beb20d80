"""Runs a scenario, or checks a controller, from Python."""
