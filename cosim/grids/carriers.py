"""The rows of `load` that only carry the power of a device, and are no customer's own demand."""

import numpy as np

from agents.grid.arrays import Ints
from agents.grid.tables import Grid
from cosim.grids.columns import PlainNet, numbers, texts

CAR_CHARGER = "car_charger"
"""The `type` of a load that was added as a charger with its own car."""


def ordinary_load_rows(net: PlainNet, grid: Grid) -> Ints:
    """`Grid.ordinary_load_rows` without the chargers with their own cars and the heat pumps that are rated 0."""
    chargers = grid.load.index[np.array([kind == CAR_CHARGER for kind in texts(net["load"], "type")], bool)]
    heat_pumps = numbers(net["heat_pump"], "load") if "heat_pump" in net else ()
    rows = grid.ordinary_load_rows
    return rows[~np.isin(grid.load.index[rows], [*heat_pumps, *chargers])]
