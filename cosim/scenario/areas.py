"""The scenario's `controller.areas`, laid on its grid."""

import numpy as np

from agents.grid.areas import split
from agents.grid.arrays import Ints
from agents.grid.tables import Grid
from cosim.scenario.controller import ControllerSettings


def owners(settings: ControllerSettings, grid: Grid) -> Ints:
    """For each row of the bus table, the number of its area."""
    drawn = [area.buses for area in settings.areas or ()]
    if not any(drawn):
        return split(grid, settings.agents or 1)
    owner = np.full(len(grid.bus), drawn.index(None) if None in drawn else -1, np.int64)
    for number, buses in enumerate(drawn):
        owner[grid.bus.rows(np.array(buses or [], np.int64))] = number
    return owner
