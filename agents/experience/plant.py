"""A plant model: how the grid differs from its data, and from what is reported of it."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.tables import Grid
from agents.powerflow.degradation import degraded, with_impedance


@dataclass(frozen=True)
class ContextPlant:
    """The estimated condition of a grid's batteries, lines and switches, relative to its nominal data."""

    capacity: Floats
    """Each battery's capacity, as a share of the nominal one."""
    efficiency: Floats
    """Each battery's one-way efficiency, from 0 to 1."""
    impedance: Floats
    """The factor on each line's nominal impedance."""
    switched: Floats
    """For each line, then each transformer: 1 if it is connected whatever is reported, −1 if it is not, else 0."""
    own_prices: Floats
    """One number: 1 if the prices that were seen a day before take the forecast's place."""

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """The model of a grid that equals its nominal data."""
        branches = len(grid.line) + len(grid.trafo)
        whole = np.ones(len(grid.storage)), grid.storage.efficiency, np.ones(len(grid.line))
        return cls(*whole, np.zeros(branches), np.zeros(1))

    @classmethod
    def unpacked(cls, grid: Grid, values: Floats) -> Self:
        batteries, lines = len(grid.storage), len(grid.line)
        return cls(*np.split(values, np.cumsum([batteries, batteries, lines, lines + len(grid.trafo)])))

    def packed(self) -> Floats:
        return np.concatenate([getattr(self, field.name) for field in fields(self)])

    def grid(self, own: Grid) -> Grid:
        """The grid `own` with this model's capacities, efficiencies and impedances."""
        return with_impedance(
            replace(own, storage=degraded(own.storage, self.capacity, self.efficiency)), self.impedance
        )


def connected(grid: Grid, states: Signals) -> Bools:
    """The lines, then the transformers, that are in service with all their switches closed."""
    on = np.concatenate([states["line.in_service"], states["trafo.in_service"]]) > 0
    opened = grid.circuit.switch_branch[states["switch.closed"] == 0]
    on[opened[(opened >= 0) & (opened < len(on))]] = False
    return on


def forced_states(grid: Grid, switched: Floats) -> dict[str, Floats]:
    """The switching states that override the reported ones, by signal key; NaN where the report is kept."""
    branch = grid.circuit.switch_branch
    on = np.where(switched == 0, np.nan, switched > 0)
    return {
        "line.in_service": on[: len(grid.line)],
        "trafo.in_service": on[len(grid.line) :],
        "switch.closed": np.where(np.isin(branch, np.flatnonzero(switched > 0)), 1.0, np.nan),
    }


def with_overrides(values: Signals, forced: Signals) -> dict[str, Floats]:
    """`values` with each element of `forced` that is not NaN in place of its own."""
    return {**values, **{key: np.where(np.isnan(new), values[key], new) for key, new in forced.items()}}
