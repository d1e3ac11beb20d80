"""The disturbance `ev_charging`: electric cars arrive at loads and charge."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from agents.grid.arrays import Ints
from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.core.random_streams import Stream
from cosim.core.values import time_of_day
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.disturbances.stays import add_stays
from cosim.grids.context import GridContext


class EvCharging(Disturbance):
    """Cars arrive at each load at the `rate`, and stay for `duration`, or else until they are full."""

    targets = ("load",)
    each_element = True
    ends_by_itself = True

    power_kw: float = Field(11.0, gt=0, le=1e5)
    """The charging power."""
    energy_kwh: float = Field(15.0, gt=0, le=1e5)
    """The energy that a car needs."""
    between: tuple[Annotated[str, AfterValidator(time_of_day)], Annotated[str, AfterValidator(time_of_day)]] | None = (
        None
    )
    """Cars arrive only between these two times of day, such as ["16:00", "21:00"]."""

    @property
    def lasts_s(self) -> float:
        return self.duration or self.energy_kwh / self.power_kw * 3600

    def arrivals(self, stream: Stream, element: int, per_day: float, grid_context: GridContext) -> Ints:
        if self.between is None:
            return super().arrivals(stream, element, per_day, grid_context)
        first, last = ((int(text[:2]) * 60 + int(text[3:])) * 60_000 for text in self.between)
        open_ms = (last - first) % DAY_MS or DAY_MS
        times = super().arrivals(stream, element, per_day * DAY_MS / open_ms, grid_context)
        local_ms = grid_context.clock.local(times).tz_localize(None).to_numpy("datetime64[ms]").astype(np.int64)
        return times[(local_ms - first) % DAY_MS < open_ms]

    def apply(self, block: Block, episode: Episode) -> None:
        takes_ms = min(round(self.energy_kwh / self.power_kw * HOUR_MS), episode.end_ms - episode.start_ms)
        if len(episode.rows):
            rated_mw = np.full(len(episode.rows), self.power_kw / 1000)
            add_stays(block, episode.rows, rated_mw, episode.start_ms, episode.end_ms, takes_ms)
