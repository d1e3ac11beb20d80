"""Runs in real time, with real devices."""

RESET_FILE = "reset"
"""Whoever creates it in the folder of a run under way resets its trips."""
