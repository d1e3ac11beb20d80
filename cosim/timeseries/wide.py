"""Sheets whose times run along the header: a column for each time, or a row for each day."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cosim.timeseries.layout import Rows, check_size, table_of
from cosim.timeseries.numbers import MISSING, NUMBER
from cosim.timeseries.table import CellTable, input_error, normalised
from cosim.timeseries.timecolumns import intervals_a_day, kind_of
from cosim.timeseries.timestamps import parts_of
from cosim.timeseries.units import unit_in, without_unit

_DECIMAL = re.compile(r"-?\d{,7}[.,]\d+(e0)?")
_NUMBERED = re.compile(
    r"(?i)(?:(?:h|he|hr|hour|hour ending|stunde|hora|ora|hh|period|interval|value|kwh)[ _]?)?(\d{1,3})h?"
)


def row_of_dates(head: Sequence[Sequence[str]]) -> int | None:
    """The row that has three or more dates, with values and no times below them."""
    for number, (row, below) in enumerate(pairwise(head)):
        dated = _dated(row[:100])
        if len(dated) >= 3:
            cells = [cell for at in dated[:50] if at < len(below) and (cell := below[at].strip())]
            values = sum(bool(re.match(MISSING, cell) or NUMBER.fullmatch(cell[:60])) for cell in cells)
            return number if 2 * values > len(cells) and not all(map(parts_of, cells[:2])) else None
    return None


def _dated(row: Sequence[str]) -> list[int]:
    return [
        at for at, cell in enumerate(row) if len(cell) > 5 and not _DECIMAL.fullmatch(cell) and "date" in parts_of(cell)
    ]


def transposed(name: str, numbered: Rows, top: int, separator: str) -> CellTable:
    """The table with a column for each row of the sheet below `top`, the row of dates."""
    sheet, cells = [], 0
    for line, row in numbered:
        sheet.append((line, row))
        check_size(name, line, max(len(row), len(sheet)), cells := cells + len(row))
    header = sheet[top][1]
    first, *_, last = _dated(header)
    check_size(name, len(header), len(sheet), len(header) * len(sheet))
    notes, series = [row for _, row in sheet[:top]], [header]
    for line, row in sheet[top + 1 :]:
        if row[0].startswith("#") or row == header or not any(row[max(first, 1) :]):
            notes.append(row)
        elif separator and (len(row) <= last or any(row[len(header) :])):
            raise input_error(
                "file", f"{name}, line {line}: the row has {len(row)} cells, not {len(header)}; correct it"
            )
        else:
            series.append(row + [""] * (len(header) - len(row)))
    columns = [(at + 1, list(column)) for at, column in enumerate(zip(*series, strict=False))]
    table = table_of(name, columns, all_header=first > 0)
    return replace(table, notes=notes + table.notes, separator=separator, place="column")


def stack_daily_rows(table: CellTable) -> CellTable:
    """The table with a row for each value, if it has a row for each day and a column for each time of day."""
    times, title = _times_of_day(table)
    others = [at for at in range(len(table.headers)) if at not in times]
    kinds = {kind_of(table, at) for at in others} if times else set()
    dated = "date" in kinds or {"year", "month", "day"} <= {normalised(table.headers[at]) for at in others}
    if not times or not dated or (title == "Period" and kinds & {"stamp", "clock"}):
        return table
    days, count = len(table.lines), len(times)
    day, slot = np.divmod(np.arange(days * count), count)
    cells = [table.columns[at] for at in times]
    if len({column.type for column in cells}) > 1:
        cells = [table.text(at) for at in times]
    values = pa.concat_arrays(cells).take(slot * days + day)
    # The columns for the longer day in autumn are empty on all other days.
    texts = list(times.values())
    spare = np.array([title == "Period" or text in texts[:at] for at, text in enumerate(texts)])
    empty = pc.fill_null(pc.match_substring_regex(values.cast(pa.string()), MISSING), True)
    kept = np.flatnonzero(~(spare[slot] & empty.to_numpy(zero_copy_only=False)))
    if not len(kept):
        raise table.error("file", "no day has a value; export it again")
    check_size(table.name, len(kept), 0, len(kept) * len(others))

    units = {unit.name for at in times for label in table.labels[at] if (unit := unit_in(label))}
    added = [title, f"Value [{units.pop()}]" if len(units) == 1 else "Value"]
    # Other times, such as that of the last update, would be taken for the rows' own.
    others = [at for at in others if kind_of(table, at) in (None, "date")]
    columns = [table.columns[at].take(day[kept]) for at in others]
    return replace(
        table,
        headers=[table.headers[at] for at in others] + added,
        labels=[table.labels[at] for at in others] + [[name] for name in added],
        columns=[*columns, pa.array(texts).take(slot[kept]), values.take(kept)],
        lines=table.lines[day[kept]],
        descriptive=frozenset(range(len(others))),
    )


def _times_of_day(table: CellTable) -> tuple[dict[int, str], str]:
    """The columns that are headed by a time of day or an interval's number, what they say, and a header for it."""
    clocks, numbers = {}, {}
    for at, labels in enumerate(table.labels):
        for text in map(without_unit, labels):
            if (parts := parts_of(text)) and "date" not in parts:
                clocks[at] = text
            elif match := _NUMBERED.fullmatch(text):
                numbers[at] = int(match[1])
    if len(clocks) >= 3:
        first, *_, last = clocks
        if re.fullmatch("[0:.]+", clocks[last]) and clocks[first] != clocks[last]:
            clocks[last] = "24:00"
        return clocks, "Time of day"
    first = min(numbers.values(), default=0)
    in_order = list(numbers.values()) == list(range(first, first + len(numbers)))
    if first <= 1 and in_order and intervals_a_day(len(numbers)):
        return {at: str(number + 1 - first) for at, number in numbers.items()}, "Period"
    return {}, ""
