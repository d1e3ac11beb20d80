from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from agents.arrays import Ints
from cosim.chance import Stream
from cosim.clock import DAY_MS, HOUR_MS
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.scenario.values import time_of_day
from cosim.site import Site


class EvCharging(Disturbance):
    """Cars arrive at each load, `rate` of them on average, and charge at full power. `duration` is their stay."""

    targets = ("load",)
    each_element = True
    ends_by_itself = True

    power_kw: float = Field(11.0, gt=0, le=1e5)
    """The charging power."""
    energy_kwh: float = Field(15.0, gt=0, le=1e5)
    """What a car wants."""
    between: tuple[Annotated[str, AfterValidator(time_of_day)], Annotated[str, AfterValidator(time_of_day)]] | None = (
        None
    )
    """Cars arrive only between these two times of day, such as ["16:00", "21:00"]."""

    @property
    def lasts_s(self) -> float:
        return self.duration or self.energy_kwh / self.power_kw * 3600

    def arrivals(self, stream: Stream, element: int, per_day: float, site: Site) -> Ints:
        if self.between is None:
            return super().arrivals(stream, element, per_day, site)
        first, last = ((int(text[:2]) * 60 + int(text[3:])) * 60_000 for text in self.between)
        open_ms = (last - first) % DAY_MS or DAY_MS
        times = super().arrivals(stream, element, per_day * DAY_MS / open_ms, site)
        local_ms = site.clock.local(times).tz_localize(None).to_numpy("datetime64[ms]").astype(np.int64)
        return times[(local_ms - first) % DAY_MS < open_ms]

    def apply(self, block: Block, episode: Episode) -> None:
        full_ms = episode.start_ms + round(self.energy_kwh / self.power_kw * HOUR_MS)
        charging = replace(episode, end_ms=min(episode.end_ms, full_ms))
        running = block.site.grid.load.in_service[episode.rows]
        block["load.p_mw"][:, episode.rows] += self.power_kw / 1000 * charging.share(block) * running
