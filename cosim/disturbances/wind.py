"""The disturbance `wind`: mean-reverting random variation of the wind speed."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from agents.config.base import Seconds, written
from agents.grid.arrays import Ints
from cosim.core.errors import Problem
from cosim.core.random_streams import factor
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.grids.context import GridContext


class Wind(Disturbance):
    """The wind speed varies at random around its profile. Power follows its cube, up to the rating."""

    targets = ("sgen",)
    whole_steps = True

    sigma: float = Field(0.1, ge=0, le=1)
    """The standard deviation, as a share of the wind speed."""
    tau: Seconds = Field(written("30min"), gt=0)
    """The time in which a deviation falls to 1/e."""
    correlation: float = Field(0.5, ge=0, le=1)
    """The correlation coefficient between any two turbines."""

    def rows(self, grid_context: GridContext) -> Ints:
        return np.flatnonzero(grid_context.sources("wind|^wp")) if self.index is None else super().rows(grid_context)

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        yield from super().check(grid_context)
        if self.index is None and len(grid_context.grid.sgen) and not len(self.rows(grid_context)):
            yield Problem(("target",), "no sgen of the grid has the type wind; name the turbines with `index`")

    def apply(self, block: Block, episode: Episode) -> None:
        speed = factor(episode.wander(block, self.tau, self.correlation), self.sigma)
        available, hit = block["sgen.p_available_mw"], np.ix_(episode.active(block), episode.rows)
        available[hit] = np.minimum(available[hit] * speed**3, block.grid_context.grid.sgen.sn_mva[episode.rows])
