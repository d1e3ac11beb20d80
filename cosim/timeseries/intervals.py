"""Converts local times to the interval, in UTC, that each row stands for. Times are in milliseconds."""

from datetime import tzinfo

import numpy as np
import pandas as pd

from agents.grid.arrays import Bools, Floats, Ints
from cosim.core.clock import DAY_MS

_QUARTER_MS = 900_000
FAR_MS = 27 * DAY_MS
"""Rows that are further apart than this are in different months or years."""
STEADY_ROWS = 8
"""If this many consecutive rows are equally spaced, that spacing is the file's time step there, and not a gap."""


def usual_step(times: Floats | Ints) -> int:
    """The median spacing of the distinct times, in their unit. It is 0 if there is only one time."""
    distances = np.diff(np.sort(times))
    distances = distances[distances > 0]
    return int(np.quantile(distances, 0.5, method="lower")) if len(distances) else 0


def to_utc(wall: Floats, offset: Floats, zone: tzinfo) -> Floats:
    """The local (wall-clock) times `wall`, in rising order, as UTC. NaN where summer time skips one.

    `offset` is each row's stated offset ahead of UTC, or NaN where `zone` applies.
    """
    if not np.isnan(offset).any():
        return wall - offset
    # Clocks change only on a quarter of an hour, and each look-up in a zone is slow.
    past = wall % _QUARTER_MS
    codes, quarters = pd.factorize(wall - past)
    local = pd.DatetimeIndex(quarters.astype(np.int64).astype("datetime64[ms]"))
    readings = [local.tz_localize(zone, ambiguous=np.full(len(local), dst), nonexistent="NaT") for dst in (True, False)]
    early, late = np.sort([np.where(reading.isna(), np.nan, reading.asi8) for reading in readings], 0)[:, codes] + past
    # The repeated hour comes after the first, where the clock steps back, or interleaved with it.
    twice = np.flatnonzero(early < late)
    rows_a_step = int(np.median(np.diff(np.flatnonzero(np.diff(wall, prepend=np.nan, append=np.nan)))))
    for block in np.split(twice, np.flatnonzero((np.diff(twice) > 1) | (np.diff(wall[twice]) > DAY_MS)) + 1):
        stepped_back = np.cumsum(np.diff(wall[block], prepend=-np.inf) < 0) > 0
        again = pd.Series(block).groupby(wall[block]).cumcount().to_numpy() >= rows_a_step
        early[block] = np.where(stepped_back | again, late[block], early[block])
    return np.where(np.isnan(offset), early, wall - offset)


def ends_to_utc(wall: Floats, offset: Floats, zone: tzinfo) -> Floats:
    """`to_utc` for the ends of intervals. At a clock change, meters write these on either the new or the old clock."""
    step = usual_step(wall)
    readings = to_utc(wall, offset, zone), to_utc(wall - step, offset, zone) + step
    return max(readings, key=lambda times: pd.Series(times).nunique())


def offsets_of_numbered(ends: Floats, days: Floats, offset: Floats, zone: tzinfo) -> Floats:
    """The UTC offsets of intervals that are numbered from midnight. A day of 23 or 25 hours keeps midnight's."""
    unknown = np.full(len(days), np.nan)
    midnight = to_utc(days, unknown, zone)
    length = to_utc(days + DAY_MS, unknown, zone) - midnight
    counted = pd.Series(ends - days).groupby(days).transform("max").to_numpy()
    return np.where((counted == length) & (length != DAY_MS), days - midnight, offset)


def outliers(times: Floats) -> Bools:
    """For each row of an ordered file, whether it is weeks away from both neighbours, which are close together."""
    before, after = np.diff(times)[:-1], np.diff(times)[1:]
    far = np.minimum(abs(before), abs(after)) > np.maximum(FAR_MS, 10 * abs(before + after))
    ordered = np.count_nonzero(np.diff(times) < 0) <= max(1, len(times) // 20)
    return np.pad(far & ordered, 1)[: len(times)]


def lengths_of(starts: Ints, stated: Floats, step_ms: int | None) -> Ints:
    """The length of each row's interval: up to the next of the rising `starts`, unless a row is missing there.

    The expected length is `step_ms`, else the row's `stated` length (NaN for none), else the spacing of nearby rows.
    """
    distances = np.diff(starts)
    if step_ms:
        own = np.full(len(starts), step_ms)
    else:
        run = np.cumsum(np.diff(distances, prepend=0) != 0)
        steady = np.append(np.where(np.bincount(run)[run] >= STEADY_ROWS, distances, np.nan), np.nan)
        known = pd.Series(np.where(stated > 0, stated, steady))
        own = known.ffill().bfill().fillna(usual_step(starts)).to_numpy(np.int64)
    # A tolerance of half a step allows for a logger's jitter, long months, and days of 25 hours.
    return np.append(np.where(distances < 1.5 * own[:-1], distances, own[:-1]), own[-1])
