"""Runs the devices of a lab: their threads, their state, the pacer and the watchdog."""
