"""What controllers see of a steady-state grid."""

import numpy as np

from agents.grid.arrays import Floats
from agents.grid.state import CHARGER_SIGNALS
from agents.grid.tables import Grid

PRESENT = (
    "load.p_mw",
    "load.q_mvar",
    "sgen.p_available_mw",
    "sgen.in_service",
    "storage.in_service",
    "gen.in_service",
    "gen.p_mw",
    "gen.vm_pu",
    "ext_grid.vm_pu",
    "line.in_service",
    "trafo.in_service",
    "switch.closed",
    "price.import_eur_per_kwh",
    "price.export_eur_per_kwh",
)
"""From this step's environment."""
DEVICE_STATES = ("storage.soc_percent", "trafo.tap_pos")
CHARGERS = tuple(f"charger.{name}" for name in CHARGER_SIGNALS)
PREVIOUS = (
    "bus.vm_pu",
    "line.loading_percent",
    "line.pl_mw",
    "trafo.loading_percent",
    "trafo.pl_mw",
    "sgen.p_mw",
    "sgen.q_mvar",
    "storage.p_mw",
    "gen.q_mvar",
    "ext_grid.p_mw",
    "ext_grid.q_mvar",
)
"""Measured on the grid in the step before."""


def before_the_start(grid: Grid) -> dict[str, Floats]:
    """What stands in for the step before the first: no measurements, and the devices as they begin."""
    nothing = {key: np.full(len(grid[key.split(".")[0]]), np.nan) for key in PREVIOUS}
    return nothing | {
        "storage.soc_percent": grid.storage.soc_percent,
        "trafo.tap_pos": grid.trafo.tap_pos,
        "charger.deferred_mwh": np.zeros(len(grid.charger)),
    }
