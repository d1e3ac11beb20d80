"""The names of a run folder's tables."""

OTHER_TABLES = (
    *("events", "violations", "bill", "cost", "network", "setpoint", "signal"),
    *("diagnosis", "pace", "agents", "points", "exchanges"),
)
"""The tables of a run folder that are neither of grid elements nor of the prices."""
