"""The rows of `load` that only carry the power of a device, and are no customer's own demand."""

import numpy as np
import pandapower as pp

from agents.grid.arrays import Ints
from agents.grid.tables import Grid
from cosim.grids.heat_pumps import heat_pump_frame

CAR_CHARGER = "car_charger"
"""The `type` of a load that was added as a charger with its own car."""


def ordinary_load_rows(net: pp.pandapowerNet, grid: Grid) -> Ints:
    """The rows of `load` but those of heat pumps, of chargers with their own cars, and of users' device kinds."""
    chargers = net.load.index[net.load["type"].isin([CAR_CHARGER])]
    carriers = np.concatenate([heat_pump_frame(net).load, chargers, *(table.load for table in grid.custom.values())])
    return np.flatnonzero(~np.isin(grid.load.index, carriers))
