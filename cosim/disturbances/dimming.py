"""The disturbance `dimming`: the grid operator caps the power of chargers and heat pumps."""

import numpy as np
from pydantic import Field

from agents.grid.arrays import Ints
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.grids.context import GridContext

CAP = "load.cap_mw"
"""The cap on the charger or the heat pump at each load; inf where there is none."""


class Dimming(Disturbance):
    """A hard cap on each charger and heat pump, whatever its set-point is. Other demand is not capped."""

    targets = ("load",)
    whole_steps = True

    max_p_mw: float = Field(0.0042, ge=0, le=1e5)
    """The most power that each device may draw. The default is the 4.2 kW of Germany's section 14a EnWG."""

    def rows(self, grid_context: GridContext) -> Ints:
        """By default all loads, also those that carry heat pumps or cars."""
        return np.arange(len(grid_context.grid.load)) if self.index is None else super().rows(grid_context)

    def apply(self, block: Block, episode: Episode) -> None:
        cap_mw, hit = block.extra(CAP, "load", np.inf), np.ix_(episode.active(block), episode.rows)
        cap_mw[hit] = np.minimum(cap_mw[hit], self.max_p_mw)
