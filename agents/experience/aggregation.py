"""What the areas tell the leading agent, and the observation of the whole grid that it makes of that."""

from collections.abc import Mapping

import numpy as np

from agents.experience.prices import PRICES
from agents.experience.rollout import POWERS
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import TOTAL_FORECASTS, Observation

OLDEST_FORECAST_PERIODS = 4


class Aggregation:
    def __init__(self, area: Area) -> None:
        self._area, self._rows = area, [area.rows_of(number) for number in range(area.count)]

    def report(self, observation: Observation, with_forecasts: bool) -> dict[str, Floats]:
        """Readings of an earlier period are left out, as each is compared with that of the period before."""
        told = {"time_s": np.array(observation.time_s)}
        if observation.ages_s.get("load.p_mw", 0.0) < self._area.period_s:
            told["readings"] = np.concatenate([observation[key] for key in _measured(observation)])
        return told | {key: observation.forecast[key] for key in TOTAL_FORECASTS + POWERS * with_forecasts}

    def whole(self, own: Observation, reports: Mapping[int, Signals]) -> tuple[Observation, bool]:
        """With NaN for the areas that were not heard in this period, and whether there are none such."""
        area, keys = self._area, _measured(own)
        values = {key: np.full(len(area.grid[key.partition(".")[0]]), np.nan) for key in keys}
        heard = [k for k, report in reports.items() if report["time_s"] == own.time_s and "readings" in report]
        for number in heard:
            first = 0
            for key in keys:
                rows = self._rows[number][key.partition(".")[0]]
                values[key][rows] = reports[number]["readings"][first : (first := first + len(rows))]
        values |= {key: own[key] for key in PRICES}
        return Observation(own.time_s, 0, values, own.ages_s, self._forecast(own, reports)), len(heard) == area.count

    def _forecast(self, own: Observation, reports: Mapping[int, Signals]) -> dict[str, Floats]:
        """Those that all areas have sent lately."""
        area, ages_s = self._area, {number: own.time_s - report["time_s"] for number, report in reports.items()}
        if len(reports) < area.count or max(ages_s.values()) > OLDEST_FORECAST_PERIODS * area.period_s:
            return {}

        def present(number: int, key: str) -> Floats:
            passed = int(ages_s[number] // area.forecast_step_s)
            return np.roll(reports[number][key], -passed, 0) if passed else reports[number][key]

        forecast = {key: own.forecast[key] for key in PRICES}
        forecast |= {key: sum(present(number, key) for number in range(area.count)) for key in TOTAL_FORECASTS}  # type: ignore[misc]
        for key in POWERS if all(POWERS[0] in report for report in reports.values()) else ():
            table = key.partition(".")[0]
            forecast[key] = np.empty((len(forecast[PRICES[0]]), len(area.grid[table])))
            for number, rows in enumerate(self._rows):
                forecast[key][:, rows[table]] = present(number, key)
        return forecast


def _measured(observation: Observation) -> list[str]:
    return sorted(observation.values.keys() - set(PRICES))
