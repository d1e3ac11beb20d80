"""The forecast of the schedule at the substation: the schedule itself, and each order once it is announced."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from agents.grid.arrays import Floats
from cosim.disturbances.base import Block, Episode
from cosim.disturbances.redispatch import Redispatch
from cosim.disturbances.schedule import Schedule, schedules
from cosim.simulation.build import ResolvedScenario
from cosim.timeseries.schedule import scheduled

Order = tuple[Redispatch, Episode]


class _Orders:
    """The episodes of one `redispatch`.

    They are drawn only as they enter the forecast horizon, since a run may have no end.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._coming, self._near = cast(Iterator[Order], schedule.episodes()), list[Order]()
        self._next = next(self._coming, None)

    def announced(self, time_ms: int, until_ms: int) -> list[Order]:
        """The orders that are known at `time_ms`, and apply between then and `until_ms`.

        `time_ms` must not decrease from one call to the next.
        """
        while self._next is not None and self._next[1].start_ms < until_ms:
            self._near.append(self._next)
            self._next = next(self._coming, None)
        self._near = [(order, episode) for order, episode in self._near if episode.end_ms > time_ms]
        return [(order, episode) for order, episode in self._near if episode.start_ms - 1000 * order.notice <= time_ms]


class ScheduleForecaster:
    """Issues the forecast of the signals of `SCHEDULE`, which has no error."""

    def __init__(self, resolved: ResolvedScenario) -> None:
        self._resolved, scenario = resolved, resolved.scenario
        of_orders = schedules(
            scenario.disturbances, scenario.seed, resolved.grid_context, lambda each: isinstance(each, Redispatch)
        )
        self._orders = [_Orders(each) for each in of_orders]
        self._issued_for: object = None
        self._forecast: dict[str, Floats] = {}

    def issue(self, time_ms: int) -> dict[str, Floats]:
        """The forecast at this time, each signal as (intervals,)."""
        resolved, step_ms = self._resolved, self._resolved.forecast_step_ms
        first_ms = time_ms - (time_ms - resolved.clock.start_ms) % step_ms
        edges_ms = first_ms + np.arange(resolved.forecast_intervals + 1) * step_ms
        known = [each.announced(time_ms, edges_ms[-1]) for each in self._orders]
        if (key := (first_ms, [[episode.start_ms for _, episode in each] for each in known])) != self._issued_for:
            block = Block(resolved.grid_context, edges_ms, scheduled(resolved.profiles, edges_ms))
            for order, episode in (pair for each in known for pair in each):
                order.apply(block, episode)
            self._issued_for, self._forecast = key, {name: rows[:, 0] for name, rows in block.values.items()}
        return {name: values.copy() for name, values in self._forecast.items()}
