"""The disturbance `degrade`: batteries lose capacity or efficiency, and lines gain impedance."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from agents.config.base import Seconds
from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Batteries, Grid
from agents.powerflow.degradation import degraded, with_impedance
from cosim.core.errors import Problem
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.grids.context import GridContext

CAPACITY, EFFICIENCY, IMPEDANCE = "worn.storage.capacity", "worn.storage.efficiency", "worn.line.impedance"
MIN_CAPACITY_FACTOR, MAX_IMPEDANCE_FACTOR = 0.01, 100.0
_PARAMETERS = {"storage": ("capacity", "efficiency"), "line": ("impedance",)}


class Degrade(Disturbance):
    """A battery or a line differs from the grid's data. Controllers still work with those data."""

    targets = tuple(_PARAMETERS)
    on_or_off = True

    capacity: float | None = Field(None, ge=MIN_CAPACITY_FACTOR, le=1)
    """The share of a battery's capacity that is left. What was stored in the rest is lost."""
    efficiency: float | None = Field(None, ge=0.1, le=1)
    """A battery's one-way efficiency falls to this."""
    impedance: float | None = Field(None, ge=0.1, le=MAX_IMPEDANCE_FACTOR)
    """A factor on a line's resistance and reactance."""
    ramp: Seconds | None = Field(None, gt=0)
    """The time over which it degrades, linearly. Default: at once."""
    reported: bool = False
    """Whether the controllers' model of the grid has it too. It must then hold for the whole run."""

    @model_validator(mode="after")
    def _fits_its_target(self) -> Self:
        own = _PARAMETERS[self.target]
        given = [key for keys in _PARAMETERS.values() for key in keys if getattr(self, key) is not None]
        if wrong := [key for key in given if key not in own]:
            raise ValueError(f"a {self.target} has no `{wrong[0]}` to degrade; it takes {' and '.join(own)}")
        if not given:
            raise ValueError(f"has no size; add {' or '.join(f'`{key}`' for key in own)}")
        return self

    @property
    def throughout(self) -> bool:
        """Whether it holds at its full size for the whole run."""
        return not (self.at or self.duration or self.ramp) and self.rate is None

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        yield from super().check(grid_context)
        if self.reported and not self.throughout:
            remedy = "remove this key, or `at`, `rate`, `duration` and `ramp`"
            yield Problem(("reported",), f"controllers get their model once, before the run; {remedy}")

    def apply(self, block: Block, episode: Episode) -> None:
        active = episode.active(block)
        hit, since_s = np.ix_(active, episode.rows), (block.edges_ms[:-1][active, None] - episode.start_ms) / 1000
        progress = np.minimum(since_s / self.ramp, 1) if self.ramp else 1.0
        for key, factor in ((CAPACITY, self.capacity), (IMPEDANCE, self.impedance)):
            if factor is not None:
                values = block.extra(key, self.target, 1.0)
                values[hit] = (values[hit] * (1 + (factor - 1) * progress)).clip(
                    MIN_CAPACITY_FACTOR, MAX_IMPEDANCE_FACTOR
                )
        if self.efficiency is not None:
            own, values = (
                block.grid_context.grid.storage.efficiency[episode.rows],
                block.extra(EFFICIENCY, "storage", 1.0),
            )
            values[hit] = np.minimum(values[hit], own * (1 - progress) + self.efficiency * progress)


def degraded_batteries(storage: Batteries, conditions: Signals) -> Batteries:
    """The batteries with the capacity and the efficiency that they have in one step's `conditions`."""
    whole = np.ones(len(storage))
    efficiency = np.minimum(storage.efficiency, conditions.get(EFFICIENCY, whole))
    return degraded(storage, conditions.get(CAPACITY, whole), efficiency)


def impedance_factors(grid: Grid, conditions: Signals) -> Floats:
    """The factor on each line's impedance in one step's `conditions`; 1 for a line that is not degraded."""
    return conditions.get(IMPEDANCE, np.ones(len(grid.line)))


def degraded_grid(grid: Grid, conditions: Signals) -> Grid:
    """The grid with its batteries and lines as they are in one step's `conditions`."""
    worn = replace(grid, storage=degraded_batteries(grid.storage, conditions))
    return with_impedance(worn, impedance_factors(grid, conditions))
