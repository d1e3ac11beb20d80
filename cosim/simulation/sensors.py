"""The sensor readings that controllers get before a step is solved."""

from functools import lru_cache

import numpy as np

from agents.devices.charger import charger_limits
from agents.devices.heat_pump import heat_pump_limits
from agents.grid.arrays import Floats, Signals
from agents.grid.objective import peak_import_mw
from agents.grid.signals import CLOSED_PHASES, PEAK
from agents.grid.state import CHARGER_SIGNALS, HEAT_PUMP_SIGNALS
from agents.grid.tables import Grid
from cosim.core.ports import STEADY_PORTS, Ports

CHARGERS = tuple(f"charger.{name}" for name in CHARGER_SIGNALS)
"""These follow from the chargers' state and this step's cars."""


class Sensors:
    """Makes the readings of the observed signals, with the scenario's sensor faults."""

    def __init__(self, grid: Grid, hours: float, ports: Ports = STEADY_PORTS) -> None:
        self._grid, self._hours, self._present = grid, hours, ports.present
        self._earlier = [
            key for key in ports.carried + ports.previous if key not in (*CHARGERS, *HEAT_PUMP_SIGNALS, PEAK)
        ]
        self._not_yet = {key: np.full(len(grid[key.split(".")[0]]), np.nan) for key in ports.metered}
        self._peak_mw = 0.0 if PEAK in ports.carried else None
        self._no_chargers = dict.fromkeys(CHARGERS, np.zeros(0))
        self._no_heat_pumps = dict.fromkeys(HEAT_PUMP_SIGNALS, np.zeros(0))
        self._last: Signals = {}

    def read(self, conditions: Signals, previous: Signals) -> dict[str, Floats]:
        """The readings, of shape (elements,) by `table.column`, from this step's conditions and the last outcome.

        Call it in every step, so that a stuck sensor repeats its latest reading.
        """
        readings = {key: conditions[key] for key in self._present}
        for key in self._earlier:
            readings[key] = previous[key] if key in previous else self._not_yet[key]
        chargers = len(self._grid.charger)
        readings |= (
            charger_limits(conditions, previous["charger.deferred_mwh"], self._hours) if chargers else self._no_chargers
        )
        if len(pumps := self._grid.heat_pump):
            readings |= heat_pump_limits(pumps, conditions, previous["heat_pump.temperature_c"], self._hours)
        else:
            readings |= self._no_heat_pumps
        if self._peak_mw is not None:
            self._peak_mw = float(peak_import_mw(self._peak_mw, previous["ext_grid.p_mw"]))
            readings[PEAK] = np.full(len(self._grid.ext_grid), self._peak_mw)
        hidden, faulty = _faults(tuple(conditions))
        for table, column in hidden:
            key = f"{table}.{column}"
            normal = 1.0 if key in CLOSED_PHASES else getattr(self._grid[table], column)
            normal = conditions.get(f"commanded.{key}", normal)
            readings[key] = np.where(conditions[f"hidden.{key}"], normal, readings[key])
        readings["sgen.p_available_mw"] = readings["sgen.p_available_mw"] * readings["sgen.in_service"]
        for key in faulty:
            reading = readings[key] * (1 + conditions.get(f"sensor.{key}.share", 0.0))
            readings[key] = reading = reading + conditions.get(f"sensor.{key}.offset", 0.0)
            if (stuck := conditions.get(f"sensor.{key}.stuck")) is not None:
                # With no valid reading to repeat, it sticks at its first.
                last, stuck_at = self._last.get(key, reading), conditions[f"sensor.{key}.at"]
                last = np.where(np.isnan(last), reading, last)
                readings[key] = np.where(stuck, np.where(np.isnan(stuck_at), last, stuck_at), reading)
        self._last = readings
        return readings


@lru_cache(64)
def _faults(keys: tuple[str, ...]) -> tuple[list[list[str]], set[str]]:
    """Among these conditions: the table and column of each hidden state, and the signals with a faulty sensor."""
    hidden = [key.split(".")[1:] for key in keys if key.startswith("hidden.")]
    return hidden, {key.removeprefix("sensor.").rpartition(".")[0] for key in keys if key.startswith("sensor.")}
