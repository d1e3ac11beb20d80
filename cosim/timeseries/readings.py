"""Reads the file of an entry of `profiles:` as mean values over consecutive intervals."""

from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import lru_cache
from pathlib import Path
from stat import S_ISREG
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from agents.grid.arrays import Bools, Floats, Ints
from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.timeseries.counters import energy_from_counter, looks_like_counter
from cosim.timeseries.files import read_table
from cosim.timeseries.intervals import lengths_of, offsets_of_numbered, usual_step
from cosim.timeseries.layout import check_size
from cosim.timeseries.marks import is_missing_marker, without_words
from cosim.timeseries.numbers import read_numbers
from cosim.timeseries.ordering import Skipped, combine_duplicates, in_order
from cosim.timeseries.selection import chosen_columns, chosen_rows, units_of
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import CellTable, input_error, quoted
from cosim.timeseries.timecolumns import WallTimes, read_times, stated_zone
from cosim.timeseries.typical import in_years, is_typical, year_of
from cosim.timeseries.units import Unit
from cosim.timeseries.zones import zone_named


@dataclass(frozen=True, eq=False)
class FileSeries:
    """A file's series. `values[k]` holds from `edges_ms[k]` to `edges_ms[k + 1]`. A gap of any length is NaN."""

    edges_ms: Ints
    values: Floats
    """(intervals, columns), in MW, Mvar, shares, EUR/kWh, kV or °C."""
    step_ms: int
    headers: list[str]
    units: list[Unit]
    column_of: dict[int, int]
    """The column of `values`, by the row of each element that follows the file."""
    places: str
    """The start of a message about a row, such as `meter.csv, line `."""
    lines: Ints
    """Each interval's line in the file, or the line before a gap."""
    note: str
    """How units and times were understood."""
    notes: list[str]
    """Notes for the user on the values that were changed or left out."""
    skipped: list[Skipped]
    zone: tzinfo | None
    """The time zone of the file's times, or None if all have their own offsets."""
    assumed_starts: bool
    """Neither the file nor the entry says which end of its interval a time is."""
    irregular: bool
    """The rows have no steady step, as when a logger writes one at each change."""
    typical: bool
    """The file is a typical year, and can be read for any years."""


def read(
    settings: ProfileSettings,
    zone: ZoneInfo,
    names: tuple[str, ...],
    wanted: tuple[int, ...] | None = None,
    years: range | None = None,
    indices: tuple[int, ...] = (),
) -> FileSeries:
    """The readings of one entry. Raises InputError.

    `names` and `indices` are those of the target's elements, and `wanted` the rows of those that the entry lists. A
    typical year is repeated in each of `years`, and by default has the year of its first row.
    """
    path = Path(settings.file)
    try:
        about = path.stat()
        if not S_ISREG(about.st_mode):
            raise input_error("file", f"{path} is not a file; name a CSV, Excel or Parquet file")
        version = about.st_size, about.st_mtime_ns
        return _read(version, settings.model_dump_json(), zone, names, wanted, years, indices)
    except OSError as error:
        raise input_error("file", f"{path} cannot be read: {error.strerror}; check the path") from error


def labels_in(settings: ProfileSettings, header: str, key: str) -> list[str]:
    """The different cells of a column, in the entry's rows. Raises OSError, or InputError about `key`."""
    about = Path(settings.file).stat()
    table = chosen_rows(_table(settings.file, (about.st_size, about.st_mtime_ns), settings.sheet), settings.where)
    cells = table.text(table.find(header, key)).to_pylist()
    if "" in cells:
        raise table.error(key, f'"{header}" is empty; fill it in, or remove the row', cells.index(""))
    return list(dict.fromkeys(cells))


@lru_cache(maxsize=2)
def _table(path: str, version: tuple[int, int], sheet: str | None) -> CellTable:
    return read_table(Path(path), sheet)


@lru_cache(maxsize=256)
def _read(
    version: tuple[int, int],
    entry: str,
    zone: tzinfo,
    names: tuple[str, ...],
    wanted: tuple[int, ...] | None,
    years: range | None,
    indices: tuple[int, ...],
) -> FileSeries:
    settings = ProfileSettings.model_validate_json(entry)
    table = chosen_rows(_table(settings.file, version, settings.sheet), settings.where)
    wall = read_times(table, settings)
    table = without_words(table, settings.missing, wall.used)
    taken = wall.used | table.descriptive | {table.find(header, "where") for header in settings.where or ()}
    columns, column_of = chosen_columns(table, settings, taken, names, wanted, indices)
    values, in_cells = read_numbers(table, columns, settings.decimal)
    units, note = units_of(table, settings, columns, in_cells)
    headers = [table.headers[at] for at in columns]
    values, notes = _without_missing_markers(table, settings, headers, values)

    if local := bool(np.isnan(wall.offset).any()):
        zone = zone_named(settings.zone or "") or stated_zone(table, wall.columns) or zone
    note += f", times in {zone}" if local else ", times with their own offsets"
    ends = not settings.counter and _stamps_are_ends(table, settings, wall, zone)
    note += " at the end of each interval" if ends else ""
    # The midnight that ends a month belongs to that month.
    if typical := is_typical(wall.time - ends):
        year = year_of(wall.time[0] - ends)
        years = years or range(year, year + 1)
        check_size(table.name, len(values) * len(years), 0, len(values) * len(years) * len(table.headers))
        rows, moved = in_years(wall.time - ends, years)
        table, wall, values = table.take(rows), wall.moved(rows, moved + ends), values[rows]
        note += ", a typical year that holds for any year"
    if wall.day is not None:
        wall = replace(wall, offset=offsets_of_numbered(wall.time, wall.day, wall.offset, zone))
    rows, times, skipped = in_order(table, settings, wall, zone, ends, values)
    notes += [f"{row.cause}, so its value is left out; {row.if_fixed}." for row in skipped[:1]]
    several = settings.combine == "sum" or len(settings.column or ()) > 1
    if settings.fill == "zero" and several and not settings.counter:
        # A missing term of a sum counts as zero, so that the other terms are kept.
        values = np.nan_to_num(values)
    rows, times, values = combine_duplicates(table, settings, wall, rows, times, values)

    step_ms = round(settings.step * 1000) if settings.step else None
    if ends:
        lengths = lengths_of(-times[::-1], wall.length[rows][::-1], step_ms)[::-1]
    else:
        lengths = lengths_of(times, wall.length[rows], step_ms)
    if not lengths.all():
        raise table.error("step", "a single row does not show the time step; add `step` with its interval's length")
    step_ms, starts = int(np.quantile(lengths, 0.5, method="lower")), times - lengths * ends
    stated = bool((wall.length > 0).any())
    irregular = not stated and 2 * np.count_nonzero(abs(np.diff(times) - step_ms) > step_ms / 10) > len(times)
    energy = np.array([unit.energy for unit in units])
    if settings.counter:
        values, lengths, events = _differences(table, settings, energy, wall, rows, starts, lengths, values)
        rows, starts, notes = rows[:-1], starts[:-1], notes + events
    elif settings.counter is None and any(looks_like_counter(starts, column) for column in values.T[energy]):
        message = (
            "the energy keeps rising, like the readings of a meter; add `counter: true` if the values are running "
            "totals, or `counter: false` if each is the energy of its own interval"
        )
        raise table.error("counter", message)

    hours = np.where(energy, lengths[:, None] / HOUR_MS, 1.0)
    factors = np.array([unit.factor for unit in units])
    values = values * settings.scale * factors / hours
    if settings.column and len(columns) > 1:
        if len({unit.kind for unit in units}) > 1:
            raise table.error("column", f"{quoted(headers)} are different quantities and cannot be added up")
        values, headers, units = values.sum(axis=1, keepdims=True), [" + ".join(headers)], units[:1]
    values += (settings.offset * factors / hours)[:, : len(units)] + [unit.zero for unit in units]

    stops = starts + lengths
    edges = np.sort(np.append(starts, stops[stops != np.append(starts[1:], -np.inf)]))
    source = np.searchsorted(starts, edges[:-1], "right") - 1
    return FileSeries(
        edges_ms=edges,
        values=np.where((starts[source] == edges[:-1])[:, None], values[source], np.nan),
        step_ms=step_ms,
        headers=headers,
        units=units,
        column_of=column_of,
        places=table.places,
        lines=table.lines[rows][source],
        note=note,
        notes=notes,
        skipped=skipped,
        zone=zone if local else None,
        assumed_starts=not (ends or stated or settings.stamp or settings.counter),
        irregular=bool(irregular),
        typical=typical,
    )


def _without_missing_markers(
    table: CellTable, settings: ProfileSettings, headers: list[str], values: Floats
) -> tuple[Floats, list[str]]:
    """The values with NaN for numbers that mark a missing one, and a note if the entry did not list them."""
    marks = np.column_stack([is_missing_marker(column, settings) for column in values.T])
    notes = []
    if marks.any() and settings.missing is None:
        row, column = np.argwhere(marks)[0]
        notes.append(
            f'{table.places}{table.lines[row]}: {values[row, column]:.12g} in "{headers[column]}" is taken for a '
            f"missing value ({marks.sum()} in the file); add `missing: []` if it is a real one."
        )
    return np.where(marks, np.nan, values), notes


def _stamps_are_ends(table: CellTable, settings: ProfileSettings, wall: WallTimes, zone: tzinfo) -> bool:
    if (wall.length > 0).any():
        return False
    if settings.stamp or wall.ends:
        return settings.stamp != "start"
    extremes, step = [wall.time.argmin(), wall.time.argmax()], usual_step(wall.time)
    written, offsets = wall.time[extremes], wall.offset[extremes]
    clocks = [written]
    if not np.isnan(offsets).any() and written[0] % DAY_MS:
        # Local days are often exported in UTC.
        local = pd.to_datetime(written - offsets, unit="ms", utc=True).tz_convert(zone).tz_localize(None)
        clocks.append(local.as_unit("ms").asi8)
    if step and any(first % DAY_MS == step and last % DAY_MS == 0 for first, last in clocks):
        message = (
            "the times go from one step after midnight to midnight, so each may be the end of its interval; "
            "add `stamp: end` if it is, or else `stamp: start`"
        )
        raise table.error("stamp", message)
    return False


def _differences(
    table: CellTable,
    settings: ProfileSettings,
    energy: Bools,
    wall: WallTimes,
    rows: Ints,
    times: Ints,
    lengths: Ints,
    readings: Floats,
) -> tuple[Floats, Ints, list[str]]:
    """The energy from each reading to the next, the lengths of these intervals, and notes on dropouts and restarts."""
    if not energy.all():
        raise table.error("counter", "only an energy, such as kWh, can be a counter; remove the key, or check `column`")
    if len(times) < 2:
        raise table.error("counter", "a counter needs two readings or more; export a longer period")
    days, spread = wall.time[rows] // DAY_MS, bool(settings.fill)
    gains = [energy_from_counter(table, rows, times, days, column, spread) for column in readings.T]
    events = {
        "the counter's reading is an outlier, and is taken as missing": [each.faulty for each in gains],
        "the counter restarts": [each.restarts for each in gains],
    }
    notes = [
        f"{table.places}{table.lines[found.min()]}: {event} ({len(found)} in the file)."
        for event, of_columns in events.items()
        if len(found := np.concatenate(of_columns))
    ]
    lengths = np.diff(times) if spread else lengths[:-1]
    values = np.column_stack([each.energy for each in gains])
    return np.where((lengths == np.diff(times))[:, None], values, np.nan), lengths, notes
