"""The areas' reports to the leading agent, and the observation of the whole grid that it builds from them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from agents.experience.rollout import POWERS
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import GRID_WIDE, PRICES
from agents.interface.controller import TOTAL_FORECASTS, Observation

OLDEST_FORECAST_PERIODS = 4


class Aggregation:
    """Writes an area's report, and combines all areas' reports."""

    def __init__(self, area: Area) -> None:
        self._area, self._rows = area, [area.rows_of(number) for number in range(area.count)]

    def report(self, observation: Observation, with_forecasts: bool) -> dict[str, Floats]:
        """This area's report. It has no readings of an earlier period, as consecutive periods are compared."""
        report = {"time_s": np.array(observation.time_s)}
        if observation.ages_s.get("load.p_mw", 0.0) < self._area.period_s:
            report["readings"] = np.concatenate([observation[key] for key in _measured(observation)])
        return report | {key: observation.forecast[key] for key in TOTAL_FORECASTS + POWERS * with_forecasts}

    def combine(self, own: Observation, reports: Mapping[int, Signals]) -> tuple[Observation, bool]:
        """The whole grid's observation, with NaN for areas that have not reported now, and whether all have."""
        area, keys = self._area, _measured(own)
        values = {key: np.full(len(area.grid[key.partition(".")[0]]), np.nan) for key in keys}
        received = [k for k, report in reports.items() if report["time_s"] == own.time_s and "readings" in report]
        for number in received:
            first = 0
            for key in keys:
                rows = self._rows[number][key.partition(".")[0]]
                values[key][rows] = reports[number]["readings"][first : (first := first + len(rows))]
        values |= {key: own[key] for key in GRID_WIDE if key in own.values}
        return replace(own, round=0, values=values, forecast=self._forecast(own, reports)), len(received) == area.count

    def _forecast(self, own: Observation, reports: Mapping[int, Signals]) -> dict[str, Floats]:
        """The forecasts that all areas have sent recently."""
        area, ages_s = self._area, {number: own.time_s - report["time_s"] for number, report in reports.items()}
        if len(reports) < area.count or max(ages_s.values()) > OLDEST_FORECAST_PERIODS * area.period_s:
            return {}

        def shifted(number: int, key: str) -> Floats:
            passed = int(ages_s[number] // area.forecast_step_s)
            return np.roll(reports[number][key], -passed, 0) if passed else reports[number][key]

        forecast = {key: own.forecast[key] for key in PRICES}
        forecast |= {key: sum(shifted(number, key) for number in range(area.count)) for key in TOTAL_FORECASTS}  # type: ignore[misc]
        for key in POWERS if all(POWERS[0] in report for report in reports.values()) else ():
            table = key.partition(".")[0]
            forecast[key] = np.empty((len(forecast[PRICES[0]]), len(area.grid[table])))
            for number, rows in enumerate(self._rows):
                forecast[key][:, rows[table]] = shifted(number, key)
        return forecast


def _measured(observation: Observation) -> list[str]:
    return sorted(observation.values.keys() - set(GRID_WIDE))
