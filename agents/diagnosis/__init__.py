"""Fault diagnosis: from a grid's readings to alarms, causes and warnings."""
