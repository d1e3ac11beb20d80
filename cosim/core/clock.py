"""Simulated time: whole milliseconds since 1970, UTC."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from agents.grid.arrays import Ints

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
ENDLESS_MS = 36_500 * DAY_MS
"""The length of the clock of a run without an end."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Clock:
    """The time axis of a run: `steps` steps of `step_ms` from `start_ms`, and the scenario's time zone."""

    start_ms: int
    step_ms: int
    steps: int
    zone: ZoneInfo
    endless: bool = False
    """Whether the run goes on until it is stopped. `steps` is then too large to make anything for each."""

    @property
    def surveyed(self) -> "Clock":
        """The time that checks and means before a run cover: all of it, or an endless run's first 53 weeks."""
        return replace(self, steps=-(-371 * DAY_MS // self.step_ms), endless=False) if self.endless else self

    @property
    def end_ms(self) -> int:
        return self.start_ms + self.steps * self.step_ms

    @property
    def step_h(self) -> float:
        return self.step_ms / HOUR_MS

    def edges_ms(self, first: int, count: int) -> Ints:
        """(count + 1,): the start of each step from number `first` on, and the end of the last."""
        return self.start_ms + np.arange(first, first + count + 1) * self.step_ms

    def local(self, time_ms: Ints) -> pd.DatetimeIndex:
        """These times in the scenario's zone."""
        return pd.to_datetime(time_ms, unit="ms", utc=True).tz_convert(self.zone)

    def weeks(self, time_ms: Ints) -> set[str]:
        """The ISO weeks of these times, such as 2016-W32."""
        calendar = self.local(time_ms).isocalendar().drop_duplicates(["year", "week"])
        return {f"{year}-W{week:02}" for year, week in zip(calendar.year, calendar.week, strict=True)}

    def local_day(self, time_ms: Ints) -> Ints:
        """Calendar days since 1970, in the scenario's zone."""
        return local_ms(time_ms, self.zone) // DAY_MS


def local_ms(time_ms: Ints, zone: tzinfo) -> Ints:
    """What the clocks of `zone` show at these times, in milliseconds since they showed the start of 1970."""
    if len(time_ms):
        # No zone changes its offset and changes it back within a day.
        samples = [*range(int(time_ms.min()), last := int(time_ms.max()), DAY_MS), last]
        if len(offsets := {to_datetime(each, zone).utcoffset() or timedelta() for each in samples}) == 1:
            return time_ms + offsets.pop() // timedelta(milliseconds=1)
    return pd.to_datetime(time_ms, unit="ms", utc=True).tz_convert(zone).tz_localize(None).as_unit("ms").asi8


def to_ms(moment: datetime, zone: tzinfo) -> int:
    """Milliseconds since 1970. A time with no zone is in `zone`.

    Raises ValueError if a clock change skips or repeats that time.
    """
    if moment.tzinfo is None:
        first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        if first.utcoffset() != second.utcoffset():
            raise ValueError(
                f"{moment:%Y-%m-%d %H:%M} is skipped or repeated by a clock change in {zone}; "
                f"add the offset, as in {first.isoformat(' ', 'minutes')}"
            )
        moment = first
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def to_datetime(time_ms: int, zone: tzinfo) -> datetime:
    """Milliseconds since 1970 as a date and time in `zone`."""
    return (_EPOCH + timedelta(milliseconds=int(time_ms))).astimezone(zone)


def show(time_ms: int, zone: ZoneInfo) -> str:
    """A time as text for messages, such as `2016-08-08 06:00`. Seconds and milliseconds are shown unless zero."""
    precision = "milliseconds" if time_ms % 1000 else "seconds" if time_ms % 60_000 else "minutes"
    return to_datetime(time_ms, zone).replace(tzinfo=None).isoformat(" ", precision)
