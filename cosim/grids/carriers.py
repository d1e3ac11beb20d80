"""The rows of `load` that only carry the power of a device, and are no customer's own demand."""

import numpy as np
import pandapower as pp

from agents.grid.arrays import Ints
from agents.grid.tables import Grid
from cosim.grids.heat_pumps import heat_pump_frame

CAR_CHARGER = "car_charger"
"""The `type` of a load that was added as a charger with its own car."""


def ordinary_load_rows(net: pp.pandapowerNet, grid: Grid) -> Ints:
    """`Grid.ordinary_load_rows`, less what only the network shows: chargers with cars, and heat pumps of no power."""
    chargers = net.load.index[net.load["type"].isin([CAR_CHARGER])]
    rows = grid.ordinary_load_rows
    return rows[~np.isin(grid.load.index[rows], [*heat_pump_frame(net).load, *chargers])]
