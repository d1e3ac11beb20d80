"""Finds the columns that give each row's time, and reads them."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo

import numpy as np
import pandas as pd

from agents.grid.arrays import Bools, Floats, Ints
from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.timeseries.layout import TIME_HEADER
from cosim.timeseries.numbers import read_numbers
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import CellTable, normalised
from cosim.timeseries.timestamps import (
    Timestamps,
    parts_of,
    read_timestamps,
    reject_invalid_times,
    timestamps_from_counts,
)
from cosim.timeseries.zones import MENTION, UNCLEAR, zone_named

_FIELDS = {
    "year": "year|jahr|yyyy",
    "month": "month|monat",
    "day": "day|tag",
    "hour": "hour|hr|he|stunde|hora|ora|heure|hour[ _]?(ending|beginning)",
    "minute": "minute|min",
    "second": "second|sec|sekunde",
    "period": "(settlement|trading)?[ _]?(period|interval)([ _]?(id|no\\.?|number))?",
}
_FIELDS_MS = {"hour": (HOUR_MS, 25), "minute": (60_000, 59), "second": (1000, 59)}
_END = re.compile(
    r"(?i:(?<![a-z])(end(e|ing|time|date|zeit)?|to(?=[ _]?($|[\[(]|date|time))|until|bis|tot|fin|stop)(?![a-z]))"
    r"|(?<=[a-z])End|^HE$"
)
_ZONE_NOTE = re.compile(r"(?i)(?:time ?zone|zeitzone|times(?:tamps)? (?:are )?in)\b[\s:=]*(.*)")


@dataclass(frozen=True)
class WallTimes:
    """Each row's local (wall-clock) time, in milliseconds since 1970.

    `offset` (ahead of UTC) and `length` (of the row's interval) are in milliseconds, and NaN where a row states none.
    """

    time: Floats
    offset: Floats
    length: Floats
    ends: bool
    """The file shows that these are the ends of their intervals."""
    columns: list[int]
    """The columns that `time` came from."""
    used: set[int]
    """All columns that hold times."""
    only_dates: bool
    """No column gives a time of day."""
    day: Floats | None = None
    """Each row's midnight, if the file numbers the intervals of a day from 1."""

    def moved(self, rows: Ints, time: Floats) -> "WallTimes":
        """The selected `rows`, with `time` as their new times."""
        return replace(self, time=time, offset=self.offset[rows], length=self.length[rows], day=None)


def read_times(table: CellTable, settings: ProfileSettings) -> WallTimes:
    """Each row's local time, from the columns that the entry names or else from those that hold times."""
    every = range(len(table.headers))
    allowed = [table.find(name, "time") for name in settings.time] if settings.time else every
    kinds = {at: kind for at in allowed if (kind := kind_of(table, at))}
    fields = {
        field: at
        for at in reversed(allowed)
        for field, pattern in _FIELDS.items()
        if at not in kinds and re.fullmatch(pattern, normalised(table.headers[at]))
    }
    period = fields.pop("period", None)
    used = {*kinds, *fields.values(), *(at for at in every if settings.time and kind_of(table, at))}

    def stamps(at: int) -> Timestamps:
        return read_timestamps(table, at, settings.dates, settings.zone is not None)

    def ends(at: int) -> bool:
        return bool(_END.search(table.headers[at]))

    def rank(at: int) -> tuple[bool, ...]:
        """The sort key of a time column: start times before end times, and with a stated zone before without."""
        sample = table.sample(at)
        zoned = "zone" in parts_of(sample[0]) or MENTION.search(table.headers[at])
        return len(set(sample)) == 1 and kinds[at] == "stamp", ends(at), sample[0].isdigit(), not zoned

    dated = sorted((at for at in kinds if kinds[at] != "clock"), key=rank)
    clocks = sorted((at for at in kinds if kinds[at] == "clock"), key=ends)
    if dated:
        columns, start = dated[:1], stamps(dated[0])
    elif {"year", "month", "day"} <= fields.keys():
        columns = [fields[field] for field in ("year", "month", "day")]
        start = _from_fields(table, columns)
    else:
        columns = [_epoch_column(table, allowed, bool(settings.time))]
        start = timestamps_from_counts(read_numbers(table, columns, settings.decimal)[0][:, 0])
    reject_invalid_times(table, columns[0], np.isnan(start.day))

    numbered = False
    if not np.nan_to_num(start.clock).any():
        if clocks:
            columns.append(clocks[0])
            start = replace(stamps(clocks[0]), day=start.day)
            reject_invalid_times(table, clocks[0], np.isnan(start.clock))
        elif "hour" in fields:
            columns += [fields[field] for field in _FIELDS_MS if field in fields]
            start = replace(start, clock=_clock_of_fields(table, fields))
            numbered = "minute" not in fields and start.clock.min() > 0 and start.clock.max() >= DAY_MS
        elif period is not None and (ends_ms := _ends_of_periods(table, period)) is not None:
            columns.append(period)
            start, numbered = replace(start, clock=ends_ms), True
    clock = np.nan_to_num(start.clock)
    if np.sign(np.diff(start.day + clock)).sum() > 0:
        # A midnight that follows the evening of its own date is the end of that day.
        clock[1:][
            (clock[1:] == 0) & (clock[:-1] > DAY_MS / 2) & (np.diff(start.day) == 0) & _precedes_next_day(start.day)
        ] = DAY_MS

    end_day, end_clock = start.end_day, start.end_clock
    is_end = any(map(ends, columns))
    for at in kinds:
        if ends(at) and not is_end:
            end = stamps(at)
            end_day = np.where(np.isnan(end.day), end_day, end.day)
            end_clock = np.where(np.isnan(end.clock) | (kinds[at] == "date"), end_clock, end.clock)
    # An end that is only a date may or may not include that day, so it says nothing.
    length = np.where(np.isnan(end_day), (end_clock - clock) % DAY_MS, end_day + end_clock - start.day - clock)
    is_end |= numbered or bool(clock.max() == DAY_MS and clock.min() > 0)
    used |= set(columns)
    day = start.day if numbered else None
    return WallTimes(start.day + clock, start.offset, length, is_end, columns, used, not clock.any(), day)


def intervals_a_day(highest: float) -> int | None:
    """How many intervals a usual day has, if their numbers go up to this one. A day in autumn has an hour more."""
    return next((count for count in (24, 48, 96, 144, 288) if highest in (count, count + count // 24)), None)


def _ends_of_periods(table: CellTable, column: int) -> Floats | None:
    """The ends of intervals that are numbered from 1, in ms after midnight. None if the column holds other data."""
    if not all(cell.isdecimal() for cell in table.sample(column)):
        return None
    numbers = read_numbers(table, [column], "point")[0][:, 0]
    count = intervals_a_day(np.nanmax(numbers, initial=0))
    if count is None or np.nanmin(numbers) != 1:
        return None
    reject_invalid_times(table, column, np.isnan(numbers))
    return numbers * (DAY_MS // count)


def _precedes_next_day(days: Floats) -> Bools:
    """From the second row on: whether the next row, if there is one, is of the next day."""
    return np.diff(days[1:], append=days[-1] + DAY_MS) == DAY_MS


def kind_of(table: CellTable, column: int) -> str | None:
    """The kind of a time column: `stamp` (date and time), `date` (at most 00:00) or `clock` (time of day), or None."""
    sample = table.sample(column)
    if not any(map(parts_of, sample[:3] + sample[-3:])):
        return None
    parts = [found for found in map(parts_of, sample) if found]
    if 2 * len(parts) < len(sample):
        return None
    if not Counter("date" in found for found in parts).most_common(1)[0][0]:
        return "clock"
    return "stamp" if any(found.get("clock", "").strip("0:.") for found in parts) else "date"


def _from_fields(table: CellTable, columns: list[int]) -> Timestamps:
    values = read_numbers(table, columns, "point")[0]
    valid = ((values >= (1900, 1, 1)) & (values <= (2100, 12, 31)) & (values % 1 == 0)).all(axis=1)
    frame = pd.DataFrame(np.where(valid[:, None], values, 0), columns=["year", "month", "day"])
    days = pd.to_datetime(frame, errors="coerce").to_numpy("datetime64[ms]")
    if np.isnat(days).any():
        raise table.error(
            "file", "the year, month and day are not a valid date; correct the row", int(np.isnat(days).argmax())
        )
    nothing = np.full(len(days), np.nan)
    return Timestamps(days.astype(float), nothing, nothing, nothing, nothing)


def _clock_of_fields(table: CellTable, fields: dict[str, int]) -> Floats:
    clock = np.zeros(len(table.lines))
    for field, (size_ms, most) in _FIELDS_MS.items():
        if field in fields:
            values = read_numbers(table, [fields[field]], None)[0][:, 0]
            reject_invalid_times(table, fields[field], ~((values >= 0) & (values <= most)))
            clock += np.round(values * size_ms)
    return clock


def _epoch_column(table: CellTable, allowed: list[int] | range, named: bool) -> int:
    for at in allowed:
        counts = re.fullmatch(r"([3-6]\d{4}|\d{9,10}|\d{12,13}|\d{16}|\d{19})([.,]\d+)?(e0)?", table.cell(at, 0))
        if counts and (named or TIME_HEADER.search(table.headers[at])):
            return at
    raise table.error("time", "no column holds dates; write them like 2024-01-31 13:00, or name the column in `time`")


def stated_zone(table: CellTable, columns: list[int]) -> tzinfo | None:
    """The zone in the header of the time columns, or in a note such as `Time zone: UTC`."""
    texts = [label for at in columns for label in table.labels[at] if MENTION.search(label)]
    for at, labels in enumerate(table.labels):
        if re.fullmatch(r"(?i)time[ _]?zone|zeitzone|tz", " ".join(labels)) and len(set(table.sample(at))) == 1:
            texts.append(table.sample(at)[0])
    for row, below in zip(table.notes, [*table.notes[1:], []], strict=False):
        for at, cell in enumerate(row):
            if match := _ZONE_NOTE.search(cell):
                near = [text for text in (match[1], *row[at + 1 : at + 2], *below[at : at + 1]) if text]
                texts += [text for text in near if zone_named(text) or MENTION.search(text)][:1] or near[:1]
    if not texts:
        # PVGIS gives UTC without saying so.
        return UTC if any("PVGIS" in cell for row in table.notes for cell in row) else None
    # In "(UTC+01:00) Europe/Berlin" the region says more.
    mentions = sorted(MENTION.findall(texts[0]), key=lambda text: ("/" not in text, "UTC" in text))
    zone = zone_named(mentions[0] if mentions else texts[0])
    if zone is None or re.search(r"\(UTC.\d\d:\d\d\) [^/]+$", texts[0]):
        raise table.error("zone", f'"{texts[0]:.80}" {UNCLEAR}')
    return zone
