"""A table's rows in the order of time, one for each time."""

import json
from dataclasses import dataclass
from datetime import tzinfo
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import HOUR_MS
from cosim.timeseries.intervals import ends_to_utc, outliers, to_utc
from cosim.timeseries.numbers import is_numeric
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import CellTable, quoted
from cosim.timeseries.timecolumns import WallTimes
from cosim.timeseries.zones import clocks_may_change, standard_time


@dataclass(frozen=True)
class Skipped:
    """A value that was left out, because its local time does not exist at the start of summer time."""

    change_ms: int
    """When the clocks change, in UTC."""
    cause: str
    if_fixed: str
    """The remedy for a file whose clock has no summer time."""


def in_order(
    table: CellTable, settings: ProfileSettings, wall: WallTimes, zone: tzinfo, ends: bool, values: Floats
) -> tuple[Ints, Ints, list[Skipped]]:
    """The table's rows and their times in UTC, rising, without those at times that the clocks skip."""
    rows = np.arange(len(values))[:: -1 if np.sign(np.diff(wall.time)).sum() < 0 else 1]
    if (far := outliers(wall.time[rows])).any():
        row = rows[far.argmax()]
        raise table.error(
            "file", f'"{_timestamp(table, wall, row)}" is far from the rows around it; correct its date', row
        )
    times = (ends_to_utc if ends else to_utc)(wall.time[rows], wall.offset[rows], zone)
    absent = np.isnan(times)
    # Exports with the same number of rows each day have an empty cell or a zero in the skipped hour.
    blank = np.isnan(values[rows]) | ((values[rows] == 0) & bool(settings.zone))
    skipped: dict[int, Skipped] = {}
    if (filled := absent & (~blank.all(axis=1) | absent.all())).any():
        local = pd.to_datetime(wall.time[rows], unit="ms")
        changes = local[filled].tz_localize(zone, nonexistent="shift_forward").as_unit("ms").asi8
        for change_ms, first in zip(*np.unique(changes, return_index=True), strict=True):
            row = rows[filled][first]
            cause = f'{table.places}{table.lines[row]}: the clocks in {zone} skip "{_timestamp(table, wall, row)}"'
            if_fixed = f"add `zone: {standard_time(zone, change_ms)}` if the file's clock has no summer time"
            skipped[change_ms] = Skipped(int(change_ms), cause, if_fixed)
        repeated = local.tz_localize(zone, ambiguous="NaT", nonexistent="shift_forward").isna()
        once = repeated.any() and len(np.unique(times[repeated])) == local[repeated].nunique()
        if absent.all() or (once and not settings.zone):
            remedy = if_fixed + (f", or `zone: {zone}` if it has" if once else "")
            message = f'the clocks in {zone} skip "{_timestamp(table, wall, row)}"'
            raise table.error("zone", f"{message}{', and no hour repeats in autumn' if once else ''}; {remedy}", row)
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~absent)]
    return rows[order], times[order].astype(np.int64), list(skipped.values())


def combine_duplicates(
    table: CellTable, settings: ProfileSettings, wall: WallTimes, rows: Ints, times: Ints, values: Floats
) -> tuple[Ints, Ints, Floats]:
    """The rows, times and values with one row for each time.

    Rows with the same time are combined as the entry's `combine` says, or else must be copies of each other.
    """
    new = np.append(True, np.diff(times) > 0)
    if settings.combine:
        firsts = np.flatnonzero(new)
        sums = np.add.reduceat(values[rows], firsts)
        counts = np.diff(firsts, append=len(rows))[:, None]
        return rows[new], times[new], sums / counts if settings.combine == "mean" else sums
    later, earlier = rows[~new], rows[np.flatnonzero(~new) - 1]
    differing = {}
    for column in set(range(len(table.headers))) - wall.used if len(later) else ():
        cells = table.text(column)
        differs = cells.take(later).to_numpy(zero_copy_only=False) != cells.take(earlier).to_numpy(zero_copy_only=False)
        if differs.any():
            differing[column] = int(differs.argmax())
    if not differing:
        return rows[new], times[new], values[rows[new]]

    def holds_values(column: int) -> bool:
        # A meter's number tells rows apart, while a day's total differs from day to day.
        few = len(table.text(column).unique()) <= np.diff(np.flatnonzero(new), append=len(new)).max()
        return is_numeric(table, column) and not (column in table.descriptive and few)

    # The column with the fewest distinct labels most likely tells import from export.
    column = min(differing, key=lambda at: (differing[at], holds_values(at), len(table.text(at).unique())))
    row, other = later[differing[column]], earlier[differing[column]]
    cause = f'"{_timestamp(table, wall, row)}" is also the time in {table.place} {table.lines[other]}'
    repeats = wall.time[later]
    hours = len(np.unique(repeats // HOUR_MS))
    if np.isnan(wall.offset[later]).all() and 2 * len(later) < len(rows) and hours < 50 and clocks_may_change(repeats):
        key, remedy = "zone", "if summer time ends there, add `zone` with the file's region, or else remove one row"
    elif not holds_values(column):
        key, labels = "where", table.text(column).unique().to_pylist()
        example = json.dumps({table.headers[column]: _one_series(table, column, rows, times)}, ensure_ascii=False)
        remedy = f"choose among {quoted(labels)}, as in `where: {example}`"
    elif wall.only_dates:
        key, remedy = "time", "no column has a time of day; write it like 13:00, or choose rows with `where`"
    else:
        key, remedy = "combine", "choose rows with `where`, or add `combine: mean` if they measure the same thing"
        remedy += ", or `combine: sum` if they are parts of one total" if settings.is_power else ""
    raise table.error(key, f"{cause}; {remedy}", row)


def _one_series(table: CellTable, column: int, rows: Ints, times: Ints) -> list[str]:
    """The first label, and similar ones that continue its series, as a night tariff continues a day tariff."""
    frame = pd.DataFrame({"label": table.text(column).take(rows).to_pandas(), "time": times})
    times_of = {
        str(label): set(group["time"]) for label, group in frame[frame["label"] != ""].groupby("label", sort=False)
    }
    first, *others = list(times_of)[:50]
    chosen, covered = [first], times_of[first]
    likeness = {label: SequenceMatcher(None, first, label).ratio() for label in others}
    for label in sorted(others, key=likeness.__getitem__, reverse=True):
        if likeness[label] > 0.5 and covered.isdisjoint(times_of[label]):
            chosen.append(label)
            covered |= times_of[label]
    return chosen


def _timestamp(table: CellTable, wall: WallTimes, row: int) -> str:
    return " ".join(table.cell(column, row) for column in wall.columns)
