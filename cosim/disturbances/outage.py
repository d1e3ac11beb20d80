"""The disturbance `outage`: a branch, a generator, an inverter or a battery is out of service."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import model_validator

from agents.config.base import AnyCase
from agents.grid.arrays import Ints
from agents.grid.phases import PHASES
from cosim.core.elements import spans
from cosim.core.errors import Problem
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.grids.context import GridContext


class Outage(Disturbance):
    """An element is out of service. With a `rate`, each fails on its own, and `duration` is its repair time."""

    targets = ("line", "trafo", "gen", "sgen", "storage")
    each_element = on_or_off = True

    reported: bool = True
    """Whether it is reported to the controllers."""
    phase: Annotated[Literal["a", "b", "c", "ab", "bc", "ca"], AnyCase] | None = None
    """On a three-phase grid, only these phases of a line or a transformer open, at its first end. Default: all."""

    @model_validator(mode="after")
    def _phase_of_a_branch(self) -> Self:
        if self.phase is not None and self.target not in ("line", "trafo"):
            raise ValueError(f"a {self.target} fails on all its phases; remove `phase`")
        return self

    def rows(self, grid_context: GridContext) -> Ints:
        rows = super().rows(grid_context)
        return rows if self.phase is None else np.intersect1d(rows, self._with_the_phase(grid_context))

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        yield from super().check(grid_context)
        if self.phase is not None and grid_context.grid.phases is None:
            yield Problem(("phase",), f"{grid_context.model_title} has no single phases; set `phases: 3`, or remove it")
        elif self.phase is not None:
            index = grid_context.table(self.target).index
            lacking = np.setdiff1d(np.intersect1d(index, self.index or ()), index[self._with_the_phase(grid_context)])
            if len(lacking):
                yield Problem(("phase",), f"{self.target} {spans(lacking)} has no phase {self.phase}; choose another")

    def _with_the_phase(self, grid_context: GridContext) -> Ints:
        """The rows of the elements that have each of the phases at their first end."""
        grid, network = grid_context.grid, grid_context.grid.phases
        assert network is not None and self.phase is not None
        conductors, first = network.conductors, 0 if self.target == "line" else len(grid.line)
        phase, rows = np.append(network.node_phase, -1)[conductors.node], np.arange(len(grid[self.target]))
        for each in map(PHASES.index, self.phase):
            rows = np.intersect1d(rows, conductors.element[(conductors.terminal == 0) & (phase == each)] - first)
        return rows

    def apply(self, block: Block, episode: Episode) -> None:
        for column in [f"closed_{phase}" for phase in self.phase or ()] or ["in_service"]:
            block.switch(f"{self.target}.{column}", episode, 0.0, self.reported)
