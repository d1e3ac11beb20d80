"""Typical meteorological years, whose months come from different years."""

from calendar import isleap

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS
from cosim.timeseries.intervals import FAR_MS, usual_step


def year_of(time_ms: float) -> int:
    """The calendar year of a time in milliseconds since 1970."""
    return int(np.datetime64(int(time_ms), "ms").astype("datetime64[Y]").astype(int)) + 1970


def is_typical(wall_ms: Floats) -> bool:
    """Whether each month is of one year only, and some month joins the next one of another year without a gap."""
    times = np.unique(wall_ms)
    if not (np.diff(times) > FAR_MS).any():
        return False
    months = np.unique(_months(times))
    if len(np.unique(months % 12)) < len(months):
        return False
    rows, moved = in_years(times, range(2001, 2002))
    joins = np.diff(_months(times[rows]) // 12) != 0
    step_ms = usual_step(moved)
    return bool(step_ms <= DAY_MS and (np.diff(moved)[joins] < 1.5 * step_ms).any())


def in_years(wall_ms: Floats, years: range) -> tuple[Ints, Floats]:
    """The rows, and their times, that repeat a typical year in each of these years.

    February 29 is left out of a common year. In a leap year it is a copy of February 28, unless the file has it.
    """
    months = _months(wall_ms)
    in_month_ms = wall_ms - _start_ms(months)
    day = np.where(months % 12 == 1, in_month_ms // DAY_MS + 1, 0)
    leap_day = np.flatnonzero(day == (29 if (day == 29).any() else 28))
    common = np.flatnonzero(day != 29)
    rows, times = [], []
    for year in years:
        starts_ms = _start_ms((year - 1970) * 12 + months % 12)
        rows.append(common)
        times.append((starts_ms + in_month_ms)[common])
        if isleap(year):
            rows.append(leap_day)
            times.append((starts_ms + 28 * DAY_MS + in_month_ms % DAY_MS)[leap_day])
    order = np.argsort(np.concatenate(times), kind="stable")
    return np.concatenate(rows)[order], np.concatenate(times)[order]


def _months(time_ms: Floats) -> Ints:
    """The month of each time, counted from 0 for January 1970."""
    return time_ms.astype(np.int64).astype("datetime64[ms]").astype("datetime64[M]").astype(np.int64)


def _start_ms(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[ms]").astype(np.int64)
