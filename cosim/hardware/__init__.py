"""Runs in real time, with real devices."""
