"""The forecast of the schedule at the substation: the schedule itself, and each order once it is announced."""

import numpy as np

from agents.grid.arrays import Floats
from cosim.disturbances.base import Block
from cosim.disturbances.redispatch import Redispatch
from cosim.disturbances.schedule import schedules
from cosim.simulation.build import ResolvedScenario
from cosim.timeseries.schedule import scheduled


class ScheduleForecaster:
    """Issues the forecast of the signals of `SCHEDULE`, which has no error."""

    def __init__(self, resolved: ResolvedScenario) -> None:
        self._resolved, scenario = resolved, resolved.scenario
        of_orders = schedules(
            scenario.disturbances, scenario.seed, resolved.grid_context, lambda each: isinstance(each, Redispatch)
        )
        self._orders = [pair for each in of_orders for pair in each.episodes()]
        times_ms = [(one.start_ms - 1000 * getattr(order, "notice", 0), one.end_ms) for order, one in self._orders]
        self._announced_ms, self._end_ms = np.array(times_ms).reshape(-1, 2).T
        self._issued_for: tuple[int, list[int]] | None = None
        self._forecast: dict[str, Floats] = {}

    def issue(self, time_ms: int) -> dict[str, Floats]:
        """The forecast at this time, each signal as (intervals,)."""
        resolved = self._resolved
        start_ms, step_ms = resolved.clock.start_ms, resolved.forecast_step_ms
        slot = (time_ms - start_ms) // step_ms
        known = np.flatnonzero((self._announced_ms <= time_ms) & (time_ms < self._end_ms)).tolist()
        if (slot, known) != self._issued_for:
            edges_ms = start_ms + (slot + np.arange(resolved.forecast_intervals + 1)) * step_ms
            block = Block(resolved.grid_context, edges_ms, scheduled(resolved.profiles, edges_ms))
            for order, episode in (self._orders[number] for number in known):
                order.apply(block, episode)
            self._issued_for, self._forecast = (slot, known), {key: rows[:, 0] for key, rows in block.values.items()}
        return {key: values.copy() for key, values in self._forecast.items()}
