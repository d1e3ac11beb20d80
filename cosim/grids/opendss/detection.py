"""Tells from a grid's name whether it is an OpenDSS feeder."""

from pathlib import Path


def is_feeder(grid: str) -> bool:
    """Whether a scenario's `grid` is an OpenDSS script. Many of them are named `.txt`."""
    return Path(grid).suffix.lower() in (".dss", ".txt")
