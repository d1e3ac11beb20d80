"""How a learned disturbance divides time: days on a local clock, the slots of a day, and a day's calendar inputs."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS, local_ms

YEAR_DAYS = 365.2425
SEASON_HARMONICS = 4
CALENDAR_INPUTS = 2 * SEASON_HARMONICS + 2


@dataclass(frozen=True)
class Slots:
    """Intervals of `step_ms`, numbered from the start of 1970 on the clocks of `zone`."""

    step_ms: int
    zone: tzinfo
    summer_time: bool
    """Whether the slots follow daylight saving time. Loads do, and the sun and the weather do not."""

    @property
    def a_day(self) -> int:
        return DAY_MS // self.step_ms

    def covering(self, start_ms: int, end_ms: int) -> tuple[Ints, Ints]:
        """The edges of the slots that cover this time, and each slot's number. A clock change skips or repeats some."""
        offsets = (datetime(2025, month, 1, tzinfo=UTC).astimezone(self.zone).utcoffset() for month in (1, 7))
        standard_ms = min(offset or timedelta() for offset in offsets) // timedelta(milliseconds=1)
        numbers = np.arange((start_ms + standard_ms) // self.step_ms, -(-(end_ms + standard_ms) // self.step_ms) + 1)
        edges_ms = numbers * self.step_ms - standard_ms
        return edges_ms, local_ms(edges_ms[:-1], self.zone) // self.step_ms if self.summer_time else numbers[:-1]


def weekday(day: Ints) -> Ints:
    """0 for Monday, for days since 1970."""
    return (day + 3) % 7


def days_apart(day: Ints, other: Ints) -> Floats:
    """How far apart in the year two days are, whatever their years."""
    return np.abs((day - other + YEAR_DAYS / 2) % YEAR_DAYS - YEAR_DAYS / 2)


def calendar_inputs(day: Ints, season_of: Ints, weekly: bool) -> Floats:
    """(days, CALENDAR_INPUTS): the time of year of the days `season_of`, and if `weekly`, Saturdays and Sundays."""
    angle = 2 * np.pi * season_of / YEAR_DAYS
    season = (wave(k * angle) / k for k in range(1, SEASON_HARMONICS + 1) for wave in (np.sin, np.cos))
    return np.column_stack([*season, *((weekday(day) == which) * weekly / 2 for which in (5, 6))])
