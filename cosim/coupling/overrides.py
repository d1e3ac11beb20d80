"""A step in which other simulators provide some of the quantities."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from agents.devices.schedule import without_droop
from agents.grid.signals import DROOP_SETPOINT, SETPOINTS, SWITCHING
from cosim.core.quantities import PRICES, PROFILED, TABLES, Quantity
from cosim.simulation.run import Simulation


class SimulatorOverrides:
    """Runs each step in two halves, `begin` and `complete`, between which the other simulators take their step."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._grid_context = simulation, simulation.resolved.grid_context
        self._rows = cache(
            lambda table: {index: row for row, index in enumerate(self._grid_context.table(table).index)}
        )
        self._outcome = simulation.resolved.initial_outcome()
        self.steps = 0
        """The number of finished steps."""

    def read(self, quantity: Quantity) -> float:
        """The quantity's value in the last finished step; NaN if there is none."""
        values = self._outcome.values.get(quantity.key)
        return np.nan if values is None else float(values[self._row(quantity)])

    def begin(self) -> None:
        """Computes the next step's profiles and disturbances."""
        self._conditions = self._simulation.conditions(self.steps)

    def complete(self, given: Mapping[Quantity, float]) -> None:
        """Finishes the step, with the `given` values in place of the profiles and the controller's set-points."""
        simulation, values = self._simulation, dict(self._conditions.values)
        for key in {quantity.key for quantity in given}.intersection(PROFILED):
            values[key] = values[key].copy()
        for quantity, value in given.items():
            if quantity.key in PROFILED:
                values[quantity.key][self._row(quantity)] = value
        buy, sell = PRICES
        values[sell] = np.minimum(values[sell], values[buy])
        conditions = replace(self._conditions, values=values)

        commands = simulation.decide(conditions, self._outcome)
        inverters = [self._row(quantity) for quantity in given if quantity.key == DROOP_SETPOINT]
        setpoints = {key: array.copy() for key, array in without_droop(commands.setpoints, inverters).items()}
        for quantity, value in given.items():
            if quantity.key in SETPOINTS + SWITCHING:
                array = setpoints.setdefault(quantity.key, np.full(len(self._rows(quantity.table)), np.nan))
                # A source with no set-point follows its schedule, which is the given value.
                array[self._row(quantity)] = np.nan if quantity.key in PROFILED else value
        self._outcome = simulation.advance(conditions, replace(commands, setpoints=setpoints))
        self.steps += 1

    def _row(self, quantity: Quantity) -> int:
        return self._rows(quantity.table)[quantity.element]


def override_note(provider: str, quantities: Iterable[Quantity], most: int = 6) -> str:
    """The summary's note that these quantities came from `provider`, and not from the scenario."""
    ordered = sorted(quantities, key=lambda quantity: (TABLES.index(quantity.table), quantity))
    listed = ", ".join(map(str, ordered[:most])) + (f" and {len(ordered) - most} more" if len(ordered) > most else "")
    return (
        f"{provider} gives {listed}, in place of any profile, disturbance or controller. Forecasts do not know of it."
    )
