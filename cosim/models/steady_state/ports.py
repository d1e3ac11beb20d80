"""What controllers see of a steady-state grid before its first step."""

import numpy as np

from agents.grid.arrays import Floats
from agents.grid.tables import Grid
from cosim.core.ports import STEADY_PORTS, Ports


def before_the_start(grid: Grid, ports: Ports = STEADY_PORTS) -> dict[str, Floats]:
    """What stands in for the step before the first: no measurements, and the devices as they begin."""
    no_measurements = {key: np.full(len(grid[key.split(".")[0]]), np.nan) for key in ports.previous}
    return no_measurements | {
        "storage.soc_percent": grid.storage.soc_percent,
        "heat_pump.temperature_c": grid.heat_pump.temperature_c,
        "trafo.tap_pos": grid.trafo.tap_pos,
        "charger.deferred_mwh": np.zeros(len(grid.charger)),
    }
