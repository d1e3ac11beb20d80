"""An entry's file as means over consecutive intervals."""

from dataclasses import dataclass
from datetime import tzinfo
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from agents.arrays import Bools, Floats, Ints
from cosim.clock import DAY_MS, HOUR_MS
from cosim.timeseries.files import read_table
from cosim.timeseries.intervals import ends_to_utc, lengths_of, strays, to_utc, usual_step
from cosim.timeseries.numbers import is_numeric, read_numbers
from cosim.timeseries.selection import chosen_columns, chosen_rows, row_unit, stated_unit
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import Table, quoted, refusal
from cosim.timeseries.timecolumns import WallTimes, read_times, stated_zone
from cosim.timeseries.units import Unit, unit_named
from cosim.timeseries.zones import zone_named


@dataclass(frozen=True, eq=False)
class Readings:
    """`values[k]` holds from `edges_ms[k]` to `edges_ms[k + 1]`. A gap of any length is NaN."""

    edges_ms: Ints
    values: Floats
    """(intervals, columns), in MW, Mvar, shares, EUR/kWh or kV."""
    step_ms: int
    headers: list[str]
    units: list[Unit]
    column_of: dict[int, int]
    """For the row of each element that follows the file."""
    places: str
    lines: Ints
    """Each interval's line in the file, or the line before a gap."""
    note: str
    """How units and times were understood."""


def read(
    settings: ProfileSettings, zone: ZoneInfo, names: tuple[str, ...], wanted: tuple[int, ...] | None = None
) -> Readings:
    """`names` are those of the target's elements, and `wanted` the rows of those that the entry lists."""
    path = Path(settings.file)
    try:
        about = path.stat()
        if not S_ISREG(about.st_mode):
            raise refusal("file", f"{path} is not a file; name a CSV, Excel or Parquet file")
        return _read((about.st_size, about.st_mtime_ns), settings.model_dump_json(), zone, names, wanted)
    except OSError as error:
        raise refusal("file", f"{path} cannot be read: {error.strerror}; check the path") from error


@lru_cache(maxsize=2)
def _table(path: str, version: tuple[int, int], sheet: str | None) -> Table:
    return read_table(Path(path), sheet)


@lru_cache(maxsize=256)
def _read(
    version: tuple[int, int], entry: str, zone: tzinfo, names: tuple[str, ...], wanted: tuple[int, ...] | None
) -> Readings:
    settings = ProfileSettings.model_validate_json(entry)
    table = chosen_rows(_table(settings.file, version, settings.sheet), settings.where)
    wall = read_times(table, settings)
    taken = wall.used | {table.find(header, "where") for header in settings.where or ()}
    columns, column_of = chosen_columns(table, settings, taken, names, wanted)
    values, in_cells = read_numbers(table, columns, settings.decimal)
    units, note = _units(table, settings, columns, in_cells)
    headers = [table.headers[at] for at in columns]

    if np.isnan(wall.offset).any():
        zone = zone_named(settings.zone or "") or stated_zone(table, wall.columns) or zone
        note += f", times in {zone}"
    else:
        note += ", times with their own offsets"
    ends = not settings.counter and _stamps_are_ends(table, settings, wall)
    rows, times = _in_order(table, wall, zone, ends, values)
    if (
        settings.fill == "zero"
        and (settings.combine == "sum" or len(settings.column or ()) > 1)
        and not settings.counter
    ):
        # One empty part must not take the others with it.
        values = np.nan_to_num(values)
    rows, times, values = _once_each(table, settings, wall, rows, times, values)

    step_ms = round(settings.step * 1000) if settings.step else None
    if ends:
        lengths = lengths_of(-times[::-1], wall.length[rows][::-1], step_ms)[::-1]
    else:
        lengths = lengths_of(times, wall.length[rows], step_ms)
    if not lengths.all():
        raise table.error("step", "one row does not show how long it holds; add `step`, such as 1h")
    step_ms, starts = int(np.quantile(lengths, 0.5, method="lower")), times - lengths * ends
    energy = np.array([unit.energy for unit in units])
    if settings.counter:
        rows, starts, lengths, values = _differences(table, settings, energy, rows, starts, lengths, values)
    elif settings.counter is None:
        _check_no_counter(table, starts, values[:, energy])

    hours = np.where(energy, lengths[:, None] / HOUR_MS, 1.0)
    factors = np.array([unit.factor for unit in units])
    values = values * settings.scale * factors / hours
    if settings.column and len(columns) > 1:
        if len({unit.kind for unit in units}) > 1:
            raise table.error("column", f"{quoted(headers)} are different quantities and cannot be added up")
        values, headers, units = values.sum(axis=1, keepdims=True), [" + ".join(headers)], units[:1]
    values += (settings.offset * factors / hours)[:, : len(units)]

    stops = starts + lengths
    edges = np.sort(np.append(starts, stops[stops != np.append(starts[1:], -np.inf)]))
    source = np.searchsorted(starts, edges[:-1], "right") - 1
    values = np.where((starts[source] == edges[:-1])[:, None], values[source], np.nan)
    note += " at the end of each interval" * ends
    return Readings(edges, values, step_ms, headers, units, column_of, table.places, table.lines[rows][source], note)


def _units(
    table: Table, settings: ProfileSettings, columns: list[int], in_cells: list[Unit | None]
) -> tuple[list[Unit], str]:
    given, of_rows = unit_named(settings.unit or ""), row_unit(table)
    units, overruled = [], set()
    for column, in_cell in zip(columns, in_cells, strict=True):
        stated = in_cell or stated_unit(table, column) or of_rows
        unit = in_cell or given or stated
        if unit is None or unit.name not in settings.units:
            cause = f"is in {unit.name}, which does not fit {settings.signal}" if unit else "states no known unit"
            remedy = f"add `unit` with one of {', '.join(settings.units)}"
            raise table.error("unit", f'"{table.headers[column]}" {cause}; {remedy}')
        units.append(unit)
        if stated and stated != unit:
            overruled.add(stated.name)
    note = f"in {' and '.join(dict.fromkeys(unit.name for unit in units))}"
    note += f" (the file says {' and '.join(sorted(overruled))})" * bool(overruled)
    return units, note + " as a counter" * bool(settings.counter)


def _stamps_are_ends(table: Table, settings: ProfileSettings, wall: WallTimes) -> bool:
    if (wall.length > 0).any():
        return False
    if settings.stamp or wall.ends:
        return settings.stamp != "start"
    first, last, step = wall.time.min(), wall.time.max(), usual_step(wall.time)
    if step and first % DAY_MS == step and last % DAY_MS == 0 and np.isnan(wall.offset).all():
        message = (
            "the times go from one step after midnight to midnight, so each may be the end of its interval; "
            "add `stamp: end` or `stamp: start`"
        )
        raise table.error("stamp", message)
    return False


def _stamp(table: Table, wall: WallTimes, row: int) -> str:
    return " ".join(table.cell(column, row) for column in wall.columns)


def _in_order(table: Table, wall: WallTimes, zone: tzinfo, ends: bool, values: Floats) -> tuple[Ints, Ints]:
    """The table's rows and their times in UTC, rising. An empty row for a time that the clocks skip is left out."""
    rows = np.arange(len(values))[:: -1 if np.sign(np.diff(wall.time)).sum() < 0 else 1]
    if (far := strays(wall.time[rows])).any():
        row = rows[far.argmax()]
        raise table.error("file", f'"{_stamp(table, wall, row)}" is far from the rows around it; correct its date', row)
    times = (ends_to_utc if ends else to_utc)(wall.time[rows], wall.offset[rows], zone)
    skipped = np.isnan(times)
    if (bad := skipped & (~np.isnan(values[rows]).all(axis=1) | skipped.all())).any():
        row = rows[bad.argmax()]
        cause = f'the clocks in {zone} skip "{_stamp(table, wall, row)}"'
        raise table.error("zone", f"{cause}; set `zone` to that of the file, such as UTC or UTC+1", row)
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~skipped)]
    return rows[order], times[order].astype(np.int64)


def _once_each(
    table: Table, settings: ProfileSettings, wall: WallTimes, rows: Ints, times: Ints, values: Floats
) -> tuple[Ints, Ints, Floats]:
    """Rows with the same time are combined as the entry says, or else must be copies of each other."""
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
    if differing:
        # The column with the fewest distinct labels most likely tells import from export.
        column = min(differing, key=lambda at: (differing[at], is_numeric(table, at), len(table.text(at).unique())))
        row, other = later[differing[column]], earlier[differing[column]]
        cause = f'"{_stamp(table, wall, row)}" is also the time in {table.places.split()[-1]} {table.lines[other]}'
        header, labels = table.headers[column], table.text(column).unique().to_pylist()
        if is_numeric(table, column):
            remedy = "check `zone` and `time`, choose rows with `where`, or add `combine: sum` or `combine: mean`"
            raise table.error("combine", f"{cause}; {remedy}", row)
        remedy = f"choose among {quoted(labels)}, as in `where: {{{header}: {labels[0]}}}`, or add `combine: sum`"
        raise table.error("where", f"{cause}; {remedy}", row)
    return rows[new], times[new], values[rows[new]]


def _check_no_counter(table: Table, starts: Ints, energies: Floats) -> None:
    for column in energies.T:
        known = column[~np.isnan(column)]
        rises = np.diff(known)
        if len(rises) > 1 and rises.min() >= 0 and rises.max() > 0:
            for_long = starts[-1] - starts[0] > DAY_MS / 2 and len(np.unique(rises.round(9))) > 3
            if for_long or known[0] > 100 * rises.max():
                message = (
                    "the energy never falls, like the readings of a meter; add `counter: true` or `counter: false`"
                )
                raise table.error("counter", message)


def _differences(
    table: Table, settings: ProfileSettings, energy: Bools, rows: Ints, times: Ints, lengths: Ints, values: Floats
) -> tuple[Ints, Ints, Ints, Floats]:
    """The energy between readings. With a fill rule, that across missing readings is spread evenly."""
    if not energy.all() or len(times) < 2:
        raise table.error("counter", "a counter needs a unit of energy, such as kWh, and two readings; check the entry")
    frame = pd.DataFrame(values, index=times)
    if (falls := (frame.ffill().diff() < 0).any(axis=1).to_numpy()).any():
        raise table.error("counter", "the counter falls; correct the reading, or split the file", rows[falls.argmax()])
    if settings.fill:
        values, lengths = frame.interpolate("index", limit_area="inside").to_numpy(), np.append(np.diff(times), 0)
    adjacent = lengths[:-1] == np.diff(times)
    return rows[:-1], times[:-1], lengths[:-1], np.where(adjacent[:, None], np.diff(values, axis=0), np.nan)
