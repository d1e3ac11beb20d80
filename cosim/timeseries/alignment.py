"""Moves a series to a run's dates: by a fixed time, or to the same season, weekday and local time of day."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from agents.grid.arrays import Bools, Floats, Ints
from cosim.core.clock import DAY_MS, HOUR_MS, Clock, local_ms
from cosim.core.series import Series
from cosim.timeseries.hemisphere import SOUTHERN_SHIFT_DAYS, is_southern

SLOT_MS = 900_000
"""Days begin, and clocks change, on a quarter of an hour in every zone."""
WEEK_MS = 7 * DAY_MS
_CHUNK_MS = 52 * WEEK_MS
STANDARD_ZONE = ZoneInfo("Europe/Berlin")
"""The zone in which SimBench's profiles were recorded."""


class Stretch(NamedTuple):
    """From `start_ms` to `end_ms` of a run, the data are those of `shift_ms` later."""

    start_ms: int
    end_ms: int
    shift_ms: int
    covered: bool
    """False if the data have nothing for this season and weekday. Their nearest day then stands in, for forecasts."""


@dataclass(frozen=True)
class FixedShift:
    """Maps each time of a run to the time `shift_ms` later in the data."""

    shift_ms: int

    def stretches(self, start_ms: int, end_ms: int) -> Iterator[Stretch]:
        yield Stretch(start_ms, end_ms, self.shift_ms, True)

    def data_times(self, time_ms: Ints) -> Ints:
        return time_ms + self.shift_ms


@dataclass(frozen=True)
class SeasonMap:
    """Maps the times of a run in `zone` to those of data that were recorded in `data_zone`, during `data_span_ms`.

    A year is moved by the whole number of weeks that brings its dates closest to those of a year of the data, so its
    days stay in their order. Of several years of data the nearest is used. A time that would fall just outside the
    data comes from one week earlier or later.
    """

    zone: ZoneInfo
    data_zone: ZoneInfo
    data_span_ms: tuple[int, int]
    other_hemisphere: bool = False

    def stretches(self, start_ms: int, end_ms: int) -> Iterator[Stretch]:
        """The stretches that make up this time, in order."""
        for chunk in range(start_ms // _CHUNK_MS, (end_ms - 1) // _CHUNK_MS + 1):
            for each in _stretches(self, chunk):
                if each.start_ms < end_ms and each.end_ms > start_ms:
                    yield each._replace(start_ms=max(each.start_ms, start_ms), end_ms=min(each.end_ms, end_ms))

    def data_times(self, time_ms: Ints) -> Ints:
        """The time in the data for each of these times of a run."""
        starts, _, shifts, _ = np.array(list(self.stretches(int(time_ms.min()), int(time_ms.max()) + 1))).T
        return time_ms + shifts[np.searchsorted(starts, time_ms, "right") - 1]


@lru_cache(256)
def _stretches(seasons: SeasonMap, chunk: int) -> list[Stretch]:
    """The stretches of the `chunk`th 52 weeks since 1970."""
    # The day before shows whether the chunk begins in an hour that the clocks repeat.
    slots = np.arange(chunk * _CHUNK_MS - DAY_MS, (chunk + 1) * _CHUNK_MS, SLOT_MS)
    wall = local_ms(slots, seasons.zone)
    first_pass = np.append(True, wall[1:] > np.maximum.accumulate(wall)[:-1])
    own = slice(DAY_MS // SLOT_MS, None)
    data_wall, covered = _data_wall_ms(seasons, wall[own])
    # Where the data's clocks skip an hour, the hour after it is used twice.
    data_times = pd.to_datetime(data_wall, unit="ms").tz_localize(
        seasons.data_zone, ambiguous=first_pass[own], nonexistent=pd.Timedelta(HOUR_MS, "ms")
    )
    shifts = data_times.as_unit("ms").asi8 - slots[own]
    firsts = np.flatnonzero(np.append(True, (np.diff(shifts) != 0) | np.diff(covered)))
    edges = np.append(slots[own][firsts], slots[-1] + SLOT_MS).tolist()
    return list(map(Stretch, edges[:-1], edges[1:], shifts[firsts].tolist(), covered[firsts].tolist()))


def _data_wall_ms(seasons: SeasonMap, wall_ms: Ints) -> tuple[Ints, Bools]:
    """For slots that start at these local times: their local times in the data, and whether the data have them."""
    span = local_ms(np.array(seasons.data_span_ms), seasons.data_zone)
    (first, last), (first_year, last_year) = span, _years(span)
    wall_ms = wall_ms + SOUTHERN_SHIFT_DAYS * DAY_MS * seasons.other_hemisphere
    years = _years(wall_ms)
    march_ms = _march_first_ms(years)
    best, least = wall_ms.copy(), np.full(len(wall_ms), np.inf)
    for year in np.arange(first_year - 1, last_year + 2):
        # Counted from March, a leap day moves only January and February.
        weeks = np.rint((_march_first_ms(year) - march_ms) / WEEK_MS).astype(np.int64)
        for more in (0, -1, 1):
            moved = wall_ms + (weeks + more) * WEEK_MS
            outside_ms = np.maximum(first - moved, moved + SLOT_MS - last).clip(min=0)
            # What counts most is to lie inside the data, then to be in the nearest week, then in the nearest year.
            cost = outside_ms * 1e4 + abs(more) * 1e3 + abs(year - years)
            best, least = np.where(cost < least, moved, best), np.minimum(cost, least)
    days_late, days_early = (
        ((best - last) // DAY_MS + 1).clip(min=0),
        ((first - SLOT_MS - best) // DAY_MS + 1).clip(min=0),
    )
    return best + (days_early - days_late) * DAY_MS, (days_late == 0) & (days_early == 0)


def _years(wall_ms: Ints) -> Ints:
    """The year of each local time, counted from 1970."""
    return wall_ms.astype("datetime64[ms]").astype("datetime64[Y]").astype(np.int64)


def _march_first_ms(years: Ints) -> Ints:
    return (years * 12 + 2).astype("datetime64[M]").astype("datetime64[ms]").astype(np.int64)


@dataclass(frozen=True, eq=False)
class MovedSeries:
    """The series `data` at the times of a run. Its size does not depend on the run's length."""

    data: Series
    times: SeasonMap | FixedShift

    @property
    def extremes(self) -> Floats:
        """(2, columns): the lowest and the highest value of each column."""
        return self.data.extremes

    def means(self, edges_ms: Ints) -> Floats:
        """The mean over each of these intervals, as (intervals, columns)."""
        data = self.data
        # The interpolation reads three intervals to each side.
        margin_ms = 3 * int(data.edges_ms[-1] - data.edges_ms[0]) // len(data.values)
        stretches = list(self.times.stretches(int(edges_ms[0]) - margin_ms, int(edges_ms[-1]) + margin_ms))
        if len({each.shift_ms for each in stretches}) == 1:
            return data.means(edges_ms + stretches[0].shift_ms)
        starts, rows = [], []
        for start_ms, end_ms, shift_ms, _ in stretches:
            low = np.searchsorted(data.edges_ms, start_ms + shift_ms, "right")
            high = np.searchsorted(data.edges_ms, end_ms + shift_ms)
            starts.append(np.append(start_ms, data.edges_ms[low:high] - shift_ms))
            rows.append(np.arange(low - 1, high).clip(0, len(data.values) - 1))
        joined = np.append(np.concatenate(starts), stretches[-1].end_ms)
        return Series(joined, data.values[np.concatenate(rows)], data.smooth).means(edges_ms)


def standard_span_ms(zone: ZoneInfo) -> tuple[int, int]:
    """The calendar year of the standard profiles, by the clocks of `zone`."""
    first, last = (int(datetime(year, 1, 1, tzinfo=zone).timestamp()) * 1000 for year in (2016, 2017))
    return first, last


def standard_series(series: Series, clock: Clock) -> Series | MovedSeries:
    """A standard profile for this run. A run in the profile's own year and local time gets it as it is."""
    first, last = series.edges_ms[[0, -1]].tolist()
    seasons = SeasonMap(clock.zone, STANDARD_ZONE, (first, last), is_southern(clock.zone))
    in_own_year = first <= clock.start_ms and clock.end_ms <= last
    if in_own_year and (clock.zone == STANDARD_ZONE or not any(x.shift_ms for x in seasons.stretches(first, last))):
        return series
    return MovedSeries(series, seasons)
