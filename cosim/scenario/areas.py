"""Assigns each bus to an area, as the scenario's `controller.areas` says."""

import numpy as np

from agents.grid.areas import split
from agents.grid.arrays import Ints
from agents.grid.tables import Grid
from cosim.scenario.controller import ControllerSettings


def owners(settings: ControllerSettings, grid: Grid) -> Ints:
    """For each row of the bus table, the number of its area."""
    area_buses = [area.buses for area in settings.areas or ()]
    if not any(area_buses):
        return split(grid, settings.agents or 1)
    owner = np.full(len(grid.bus), area_buses.index(None) if None in area_buses else -1, np.int64)
    for number, buses in enumerate(area_buses):
        owner[grid.bus.rows(np.array(buses or [], np.int64))] = number
    return owner
