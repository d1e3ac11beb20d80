"""What can be seen of a step before it is solved."""

import numpy as np

from agents.devices.charger import charger_limits
from agents.grid.arrays import Floats, Signals
from agents.grid.state import CHARGER_SIGNALS
from agents.grid.tables import Grid
from cosim.core.ports import STEADY_PORTS, Ports

CHARGERS = tuple(f"charger.{name}" for name in CHARGER_SIGNALS)
"""These follow from the chargers' state and this step's cars."""


class Sensors:
    """Makes the readings of the observed signals, with the scenario's sensor faults."""

    def __init__(self, grid: Grid, hours: float, ports: Ports = STEADY_PORTS) -> None:
        self._grid, self._hours, self._present = grid, hours, ports.present
        self._earlier = [key for key in ports.carried + ports.previous if key not in CHARGERS]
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
