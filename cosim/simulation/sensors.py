"""What can be seen of a step before it is solved."""

import numpy as np

from agents.devices.charger import charger_limits
from agents.grid.arrays import Floats, Signals
from agents.grid.state import CHARGER_SIGNALS
from agents.grid.tables import Grid
from cosim.models.base import Ports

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


class Sensors:
    def __init__(self, grid: Grid, hours: float, ports: Ports | None = None) -> None:
        """Without `ports`, those of a steady-state grid."""
        self._grid, self._hours = grid, hours
        self._present = ports.present if ports else PRESENT
        earlier = ports.carried + ports.previous if ports else DEVICE_STATES + PREVIOUS
        self._earlier = [key for key in earlier if key not in CHARGERS]
        self._no_cars = dict.fromkeys(CHARGERS, np.zeros(0))
        self._last: Signals = {}

    def read(self, conditions: Signals, previous: Signals) -> dict[str, Floats]:
        """Call it in every step, so that a sensor sticks at its latest reading."""
        seen = {key: conditions[key] for key in self._present} | {key: previous[key] for key in self._earlier}
        cars = len(self._grid.charger)
        seen |= charger_limits(conditions, previous["charger.deferred_mwh"], self._hours) if cars else self._no_cars
        for key, hidden in conditions.items():
            if key.startswith("hidden."):
                _, table, column = key.split(".")
                seen[f"{table}.{column}"] = np.where(
                    hidden, getattr(self._grid[table], column), seen[f"{table}.{column}"]
                )
        seen["sgen.p_available_mw"] = seen["sgen.p_available_mw"] * seen["sgen.in_service"]
        for key in {key[7:].rpartition(".")[0] for key in conditions if key.startswith("sensor.")}:
            reading = seen[key] * (1 + conditions.get(f"sensor.{key}.share", 0.0))
            seen[key] = reading = reading + conditions.get(f"sensor.{key}.offset", 0.0)
            if (stuck := conditions.get(f"sensor.{key}.stuck")) is not None:
                # With no valid reading to repeat, it sticks at its first.
                last, at = self._last.get(key, reading), conditions[f"sensor.{key}.at"]
                last = np.where(np.isnan(last), reading, last)
                seen[key] = np.where(stuck, np.where(np.isnan(at), last, at), reading)
        self._last = seen
        return seen
