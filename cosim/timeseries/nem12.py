"""NEM12, the Australian market's format for interval meter data, as a table with a column for each channel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise
from math import gcd
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from agents.grid.arrays import Floats
from cosim.timeseries.layout import Rows, check_size
from cosim.timeseries.table import CellTable, input_error
from cosim.timeseries.units import unit_named

_DAY_MINUTES = 1440
_MEANINGS = {"E": " consumption", "B": " feed-in"}
"""By the first letter of a channel's suffix."""


@dataclass
class _Day:
    """One 300 record: a channel's values from midnight to midnight, NaN where the meter has none."""

    line: int
    channel: tuple[str, str]
    """The NMI, which names the connection point, and the suffix."""
    unit: str
    date: datetime
    updated: datetime | None
    values: Floats


def nem12_start(head: Sequence[Sequence[str]]) -> int | None:
    """The row at which a NEM12 or NEM13 file starts, if this is one. Some portals leave out the 100 record."""
    for number, (row, below) in enumerate(pairwise(head)):
        kind = [cell.strip().upper() for cell in row[:2]]
        channel = kind[0] == "200" and len(row) > 8 and row[7].strip().isalpha() and below[0].strip() == "300"
        if channel or kind in (["100", "NEM12"], ["100", "NEM13"]):
            return number
    return None


def read_nem12(name: str, numbered: Rows, start: int, separator: str) -> CellTable:
    """The table of a NEM12 file that begins at the row `start`. Longer intervals are split evenly to a common step."""
    days = _latest(name, _days(name, islice(numbered, start, None)))
    if not days:
        raise input_error("file", f"{name} has no interval data (300 records); export it again")
    step = gcd(*(_DAY_MINUTES // len(day.values) for day in days))
    count = _DAY_MINUTES // step
    dates = {date: at for at, date in enumerate(sorted({day.date for day in days}))}
    units = {day.channel: day.unit for day in days}
    check_size(name, len(dates) * count, len(units), len(dates) * count * len(units))
    values = {channel: np.full((len(dates), count), np.nan) for channel in units}
    lines = np.zeros(len(dates), np.int64)
    for day in reversed(days):
        own, shown, parts = unit_named(day.unit), unit_named(units[day.channel]), count // len(day.values)
        factor = 1 / parts if day.unit.lower().endswith("h") else 1.0
        if own and shown and (own.kind, own.energy) == (shown.kind, shown.energy):
            factor *= own.factor / shown.factor
        elif day.unit.lower() != units[day.channel].lower():
            message = f"{' '.join(day.channel)} is in {day.unit} here, and later in {units[day.channel]}; correct it"
            raise input_error("file", f"{name}, line {day.line}: {message}")
        values[day.channel][dates[day.date]] = np.repeat(day.values, parts) * factor
        lines[dates[day.date]] = day.line

    starts = pd.DatetimeIndex(list(dates)).repeat(count) + pd.to_timedelta(
        np.tile(np.arange(count), len(dates)) * step, "min"
    )
    labels = [["Start"]] + [
        [nmi, suffix, f"{nmi} {suffix}", f"{nmi} {suffix}{_MEANINGS.get(suffix[:1], '')} [{unit}]"]
        for (nmi, suffix), unit in units.items()
    ]
    columns = [pa.array(starts).cast(pa.string())]
    columns += [pa.array(channel.ravel(), from_pandas=True) for channel in values.values()]
    # The market's time is Australian Eastern Standard Time, in every state and all year.
    notes = [["Time zone: UTC+10"]]
    return CellTable(name, [names[-1] for names in labels], labels, columns, lines.repeat(count), notes, ",")


def _days(name: str, numbered: Rows) -> list[_Day]:
    """The file's 300 records. Each is parsed alone, because nemreader's file reader skips damaged records."""
    from nemreader import nem_reader

    days: list[_Day] = []
    channel: Any = None
    for line, cells in numbered:
        # Portals and spreadsheets leave out empty cells at the end.
        row = [cell.strip() for cell in cells] + [""] * 9
        try:
            if row[0] == "100" and row[1].upper() == "NEM13":
                message = f"{name} is a NEM13 file, with only a total for each billing period; ask for NEM12 data"
                raise input_error("file", message)
            if row[0] == "200":
                channel = nem_reader.parse_200_row(row)
                if channel.interval_length < 1 or _DAY_MINUTES % channel.interval_length:
                    raise ValueError(f"intervals of {channel.interval_length} minutes do not make a day")
            elif row[0] == "300" and channel:
                days.append(_day(line, row, channel))
            elif row[0] == "400" and days:
                event: Any = nem_reader.parse_400_row(row, channel.interval_length)
                if event.quality_method.upper().startswith("N"):
                    days[-1].values[event.start_interval - 1 : event.end_interval] = np.nan
            elif row[0] not in ("100", "500", "900") and (any(row[1:]) or row[0].isdigit()):
                raise ValueError(f'a record "{row[0]:.20}" does not belong here')
        except ValueError as error:
            message = f"{name}, line {line}: this is not a valid NEM12 record ({error!s:.100}); export the file again"
            raise input_error("file", message) from None
    return days


def _day(line: int, row: list[str], channel: Any) -> _Day:
    from nemreader import nem_reader

    count = _DAY_MINUTES // channel.interval_length
    # A spreadsheet may have saved the values with decimal commas.
    cells = [cell.replace(",", ".") for cell in row[2 : 2 + count]]
    flag = "".join(row[2 + count : 3 + count])
    if not flag[:1].isalpha() or not all(re.fullmatch(r"|-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell) for cell in cells):
        raise ValueError(f"it needs {count} numbers and then a quality flag")
    date = nem_reader.parse_datetime(row[1])
    if date is None or not re.fullmatch(r"(19|20)\d{6}", row[1]):
        raise ValueError(f'"{row[1]:.20}" is not a date like 20240131')
    record = nem_reader.parse_300_row(
        [*row[:2], *cells, *row[2 + count :]], channel.interval_length, channel.uom, channel.meter_serial_number
    )
    values = np.array([reading.read_value for reading in record.interval_values], float)
    if flag.upper().startswith("N"):
        # "Null data" is written as zeros.
        values[:] = np.nan
    key = (channel.nmi, channel.nmi_suffix.upper())
    return _Day(line, key, channel.uom, date, record.update_datetime, values)


def _latest(name: str, days: list[_Day]) -> list[_Day]:
    """One record for each channel and day. Of several, the one that was updated last."""
    latest: dict[tuple[tuple[str, str], datetime], _Day] = {}
    for day in days:
        other = latest.setdefault((day.channel, day.date), day)
        if day.updated and other.updated and day.updated != other.updated:
            latest[day.channel, day.date] = day if day.updated > other.updated else other
        elif not np.array_equal(day.values, other.values, equal_nan=True):
            message = f"line {other.line} has other values for the same channel and day; remove the outdated record"
            raise input_error("file", f"{name}, line {day.line}: {message}")
    return list(latest.values())
