"""The outdoor temperature of a scenario that names no weather file.

The monthly means, the daily ranges and the coldest day are those of the German weather service's test reference year
for Potsdam (TRY 2010, region 4, from 1988 to 2007).
"""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS, HOUR_MS, local_ms
from cosim.timeseries.hemisphere import SOUTHERN_SHIFT_DAYS, is_southern

MONTHLY_MEAN_C = (1.0, 1.9, 4.7, 9.2, 14.1, 16.7, 19.0, 18.6, 14.3, 9.5, 4.1, 0.9)
DAILY_RANGE_K = (2.8, 3.6, 6.5, 9.7, 9.3, 9.5, 8.0, 8.6, 7.6, 6.5, 2.7, 1.6)
"""For each month, from the coldest hour of its mean day to the warmest."""
WARMEST_HOUR = 15
COLDEST_DAY_C = -9.4
"""The mean of January 20. Monthly means alone would never ask a heat pump for its full power."""
_COLDEST_DAY, _COLD_SPELL_DAYS = 19.5, 2.0
"""The middle of the cold spell in days since New Year, and the standard deviation of its bell shape."""
_SAMPLE_MS = HOUR_MS // 4
"""The mean of a longer interval is taken from samples that are at most this far apart."""
_YEAR_DAYS = 365.25
_MID_MONTHS = (np.arange(12) + 0.5) * _YEAR_DAYS / 12


def _by_month(values: tuple[float, ...], day: Floats | float) -> Floats:
    return np.asarray(np.interp(day, _MID_MONTHS, values, period=_YEAR_DAYS))


@dataclass(frozen=True)
class DefaultTemperature:
    """The default outdoor temperature in °C, by the local time of `zone`. It is the same in every year."""

    zone: ZoneInfo

    @property
    def extremes(self) -> Floats:
        """(2, 1): the lowest and the highest hourly mean."""
        year = self.means(np.arange(366 * 24) * HOUR_MS)
        return np.array([year.min(axis=0), year.max(axis=0)])

    def means(self, edges_ms: Ints) -> Floats:
        """The mean over each of these intervals, as (intervals, 1)."""
        lengths_ms = np.diff(edges_ms)[:, None]
        samples = -(-int(lengths_ms.max()) // _SAMPLE_MS)
        middles_ms = edges_ms[:-1, None] + lengths_ms * np.arange(1, 2 * samples, 2) // (2 * samples)
        local = local_ms(middles_ms.ravel(), self.zone).astype("datetime64[ms]")
        if is_southern(self.zone):
            local = local + np.timedelta64(SOUTHERN_SHIFT_DAYS, "D")
        day = (local - local.astype("datetime64[Y]")).astype(np.int64) / DAY_MS
        depth_k = _by_month(MONTHLY_MEAN_C, _COLDEST_DAY) - COLDEST_DAY_C
        cold_spell = depth_k * np.exp(-(((day - _COLDEST_DAY) / _COLD_SPELL_DAYS) ** 2) / 2)
        daily = _by_month(DAILY_RANGE_K, day) / 2 * np.cos(2 * np.pi * (day - WARMEST_HOUR / 24))
        return (_by_month(MONTHLY_MEAN_C, day) - cold_spell + daily).reshape(-1, samples).mean(axis=1, keepdims=True)
