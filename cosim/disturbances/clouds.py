"""The disturbance `clouds`: passing shade on PV inverters."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from agents.config.base import Seconds, written
from agents.grid.arrays import Floats, Ints
from cosim.core.errors import Problem
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.grids.context import GridContext


class Clouds(Disturbance):
    """A cloud reduces the available PV power. With no `index` it shades all PV, and no wind or other source."""

    targets = ("sgen",)

    depth: float = Field(0.7, ge=0, le=1)
    """The share of the available power that is lost. The factors of overlapping clouds multiply."""
    crossing: Seconds = Field(written("0s"), ge=0)
    """The time that it takes to move across the grid. Each inverter is shaded for `duration`."""
    direction_degree: float = Field(270.0, ge=0, le=360)
    """Where it comes from, clockwise from north, on the grid's coordinates."""

    @property
    def lingers_s(self) -> float:
        return self.crossing

    def rows(self, grid_context: GridContext) -> Ints:
        return np.flatnonzero(grid_context.solar) if self.index is None else super().rows(grid_context)

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        yield from super().check(grid_context)
        if self.index is None and len(grid_context.solar) and not grid_context.solar.any():
            yield Problem(("target",), "no sgen of the grid has the type PV; name those to shade with `index`")

    def apply(self, block: Block, episode: Episode) -> None:
        grid_context, angle = block.grid_context, np.radians(self.direction_degree)
        delay_ms: Floats | float = 0.0
        if self.crossing:
            along = -grid_context.bus_xy @ (np.sin(angle), np.cos(angle))
            along = (along - along.min()) / max(np.ptp(along), 1e-12)
            delay_ms = (
                along[grid_context.grid.bus.rows(grid_context.grid.sgen.bus[episode.rows])] * self.crossing * 1000
            )
        block["sgen.p_available_mw"][:, episode.rows] *= 1 - self.depth * episode.share(block, delay_ms)
