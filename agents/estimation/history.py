"""The forecasts and the set-points of the last periods, which a late measurement is compared with."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.signals import SETPOINTS
from agents.grid.tables import Grid

FORECASTS = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")


@dataclass(frozen=True)
class History:
    """A row for each period, the newest last. `rows` has the forecasts and the set-points, by `table.column`."""

    time_s: Floats
    rows: dict[str, Floats]

    @classmethod
    def initial(cls, grid: Grid) -> Self:
        return cls(np.zeros(0), {key: np.zeros((0, len(grid[key.split(".")[0]]))) for key in FORECASTS + SETPOINTS})

    def with_period(self, time_s: float, forecast: Signals, since_s: float) -> Self:
        """With a new period, which has no set-points yet, and without those that ended before `since_s`.

        Where its forecast is NaN, the last one holds.
        """
        kept = slice(self.row_at(since_s), np.searchsorted(self.time_s, time_s))
        rows = {}
        for key, old in self.rows.items():
            new = np.full(old.shape[1], np.nan)
            if key in FORECASTS:
                new = np.where(np.isnan(forecast[key][0]), old[-1] if len(old) else 0.0, forecast[key][0])
            rows[key] = np.vstack([old[kept], new])
        return type(self)(np.append(self.time_s[kept], time_s), rows)

    def with_setpoints(self, setpoints: Signals) -> Self:
        """With the set-points of the newest period. Of a schedule, it takes the first row."""
        rows = dict(self.rows)
        for key in setpoints.keys() & SETPOINTS:
            rows[key] = rows[key].copy()
            rows[key][-1] = np.atleast_2d(setpoints[key])[0]
        return type(self)(self.time_s, rows)

    def row_at(self, time_s: float) -> int:
        """The row of the period that contains `time_s`, or the first row if `time_s` is before all periods."""
        return max(int(np.searchsorted(self.time_s, time_s + 1e-4)) - 1, 0)

    def at(self, time_s: float) -> dict[str, Floats]:
        """The forecasts and the set-points of the period that contains `time_s`."""
        row = self.row_at(time_s)
        return {key: values[row] for key, values in self.rows.items()}

    def hours_since(self, time_s: Floats) -> Floats:
        """(periods, elements): how much of each period lies between each element's time and the newest period."""
        starts, ends = self.time_s[:, None], np.append(self.time_s[1:], self.time_s[-1])[:, None]
        return (ends - np.maximum(starts, time_s)).clip(min=0) / 3600
