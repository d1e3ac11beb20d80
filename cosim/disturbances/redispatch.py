"""The disturbance `redispatch`: the upstream operator orders a power at the substation."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from agents.config.base import Seconds, written
from agents.grid.signals import SCHEDULE
from cosim.core.errors import Problem
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.grids.context import GridContext
from cosim.timeseries.schedule import NO_PRICE


class Redispatch(Disturbance):
    """An order for the power through the external grids, which replaces the [schedule](tracking.md) while it lasts."""

    targets = ("schedule",)

    p_mw: float | None = Field(None, ge=-1e6, le=1e6)
    """The power to hold. Positive is import."""
    min_p_mw: float | None = Field(None, ge=-1e6, le=1e6)
    """Or the least power. A negative one limits the export."""
    max_p_mw: float | None = Field(None, ge=-1e6, le=1e6)
    """Or the most power, which limits the import."""
    notice: Seconds = Field(written("0s"), ge=0, le=14 * 86400)
    """How long before its start the order is in the forecast."""

    @model_validator(mode="after")
    def _has_one_power(self) -> Self:
        if sum(value is not None for value in (self.p_mw, self.min_p_mw, self.max_p_mw)) != 1:
            raise ValueError("needs exactly one of `p_mw`, `min_p_mw` and `max_p_mw`")
        return self

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        yield from super().check(grid_context)
        if SCHEDULE[0] not in grid_context.ports.present:
            yield Problem(("kind",), NO_PRICE)

    def apply(self, block: Block, episode: Episode) -> None:
        edges_ms = block.edges_ms[:, None]
        share = np.diff(edges_ms.clip(episode.start_ms, episode.end_ms), axis=0) / np.diff(edges_ms, axis=0)
        p_mw, above, below = (block[key] for key in SCHEDULE)
        ordered_mw = next(value for value in (self.p_mw, self.min_p_mw, self.max_p_mw) if value is not None)
        # In a step that the order covers in part, the power is the mean over the time in which there is one.
        kept = (1 - share) * np.maximum(above, below)
        weight = np.divide(share, share + kept, np.zeros(share.shape), where=share > 0)
        p_mw[:] = (1 - weight) * p_mw + weight * ordered_mw
        above[:] = (1 - share) * above + share * (self.min_p_mw is None)
        below[:] = (1 - share) * below + share * (self.max_p_mw is None)
