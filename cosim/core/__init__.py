"""Errors, simulated time, random streams, events and other parts that all others use."""
