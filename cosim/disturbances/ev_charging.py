"""The disturbance `ev_charging`: electric cars arrive at loads and charge."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.core.random_streams import Stream
from cosim.core.values import time_of_day
from cosim.disturbances.base import Block, Disturbance, Episode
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
        full_ms = episode.start_ms + round(self.energy_kwh / self.power_kw * HOUR_MS)
        charging = replace(episode, end_ms=min(episode.end_ms, full_ms))
        grid = block.grid_context.grid
        mw = self.power_kw / 1000 * grid.load.in_service[episode.rows]
        controllable = np.isin(episode.index, grid.charger.index)
        block["load.p_mw"][:, episode.rows[~controllable]] += mw[~controllable] * charging.share(block)
        if controllable.any():
            self._add_flexibility(
                block,
                episode,
                charging.end_ms - episode.start_ms,
                grid.charger.rows(episode.index[controllable]),
                mw[controllable],
            )

    def _add_flexibility(self, block: Block, stay: Episode, takes_ms: int, rows: Ints, mw: Floats) -> None:
        """Adds a controllable car, whose energy may lie between charging at once and charging as late as possible."""
        edges, step_ms = block.edges_ms[:, None], block.grid_context.clock.step_ms
        early_h = (edges - stay.start_ms).clip(0, takes_ms) / HOUR_MS
        late_h = (edges - stay.end_ms + takes_ms).clip(0, takes_ms) / HOUR_MS
        present = stay.share(block)
        block["charger.early_mw"][:, rows] += mw * np.diff(early_h, axis=0) * HOUR_MS / step_ms
        block["charger.plug_mw"][:, rows] += mw * present
        block["charger.deferrable_mwh"][:, rows] += mw * (early_h - late_h)[1:]
        block["charger.left_mwh"][:, rows] += mw * (takes_ms / HOUR_MS - early_h[:-1]) * (present > 0)
        leaves_h = (stay.end_ms - edges[:-1]) / HOUR_MS * (present > 0)
        block["charger.departure_h"][:, rows] = np.maximum(block["charger.departure_h"][:, rows], leaves_h)
