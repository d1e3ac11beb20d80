"""Where the title, the header, the data and the footer are among a sheet's rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agents.grid.arrays import Ints
from cosim.timeseries.numbers import NUMBER, is_numeric
from cosim.timeseries.table import SAMPLE, CellTable, input_error
from cosim.timeseries.timestamps import parts_of
from cosim.timeseries.units import unit_in, unit_named

Rows: TypeAlias = Iterable[tuple[int, list[str]]]
"""A sheet's rows, each with its number."""
MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 5_000_000, 20_000, 30_000_000
TIME_HEADER = re.compile(r"(?i)time|date|datum|zeit|epoch|unix|year|jahr|start|^ts?$")
_NO_NAME = re.compile(r"(?i)|-|units?|einheit|utc|[\[(].*[\])]|.*(yy|jj|hh).*")
_DATA = r"^\d+[-/.: ]*\d"


def check_size(name: str, rows: int, columns: int, cells: int) -> None:
    """Raises InputError if the file `name` has more rows, columns or cells than the limits allow."""
    for count, most, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns"), (cells, MAX_CELLS, "cells")):
        if count > most:
            raise input_error("file", f"{name} has more than the limit of {most:,} {what}; export a part of it")


def timed_rows(rows: Sequence[Sequence[str]]) -> tuple[int, list[int]]:
    """The column in which most rows have their first time, and those rows."""
    found: dict[int, list[int]] = {}
    named = 0
    for number, raw in enumerate(rows):
        row = [cell.strip() for cell in raw]
        at = next((at for at, cell in enumerate(row) if cell[-1:] and "date" in parts_of(cell)), None)
        # A year, or a count of days or seconds, is known by its header.
        if at is None and named < len(row) and re.fullmatch(r"\d{4,19}([.,]\d+)?(e0)?", row[named]):
            at = named
        if at is not None and len(row) > 1:
            found.setdefault(at, []).append(number)
        else:
            named = next((at for at, cell in enumerate(row) if TIME_HEADER.search(cell)), named)
    return max(found.items(), key=lambda item: len(item[1]), default=(0, []))


def table_of(name: str, numbered: Rows, separator: str = "", all_header: bool = False) -> CellTable:
    """The table in a sheet's rows, without title, footer, comments and repeated headers.

    With `all_header`, all rows above the data are the header.
    """
    rows, lines = _gather(name, numbered)
    head = rows[:SAMPLE].to_pylist()
    at, timed = timed_rows(head)
    if not timed:
        message = (
            f"{name} has no rows with a date and a value; it needs times such as 2024-01-31 13:00 beside its values"
        )
        raise input_error("file", message)

    def has_number(row: list[str]) -> bool:
        return any(NUMBER.fullmatch(cell[:60]) and not parts_of(cell) for cell in row[:at] + row[at + 1 :])

    # A row whose time is damaged still counts as data, so that it is reported and not taken for a title or footer.
    times = _column(rows, at)
    like_data = pc.match_substring_regex(times, _DATA).to_numpy(zero_copy_only=False, writable=True)
    like_data[timed] = True
    first = next((number for number in timed if has_number(head[number])), timed[0])
    while first and like_data[first - 1]:
        first -= 1
    last = len(rows) - 1
    while last > first and not _is_data(rows[last].as_py(), at):
        last -= 1

    top = 0 if all_header else _header_top(head, lines, first, at)
    header = head[top:first]
    body = np.arange(first, last + 1)
    skipped = pc.starts_with(_column(rows, 0), "#").to_numpy(zero_copy_only=False, writable=True) & ~like_data
    for number in body[~like_data[body]][:SAMPLE]:
        skipped[number] |= rows[number].as_py() in head[:first]
    body = body[~skipped[body]]
    data = rows.take(body)
    widths = data.value_lengths().to_numpy()
    usual = Counter(widths[:SAMPLE].tolist()).most_common(1)[0][0]
    width = max((len(row) for row in header), default=usual)
    check_size(name, len(body), int(widths.max()), max(width, int(widths.max())) * len(body))

    labels = [[row[n] for row in header if n < len(row) and row[n]] for n in range(width)]
    notes = head[:top] + rows[last + 1 : last + 1 + SAMPLE].to_pylist()
    columns = [_column(data, n) for n in range(width)]
    table = CellTable(
        name, _headers(header, labels), labels, columns, lines[body], notes, separator, "line" if separator else "row"
    )
    if separator:
        _check_widths(table, data, widths, usual)
    return table


def _gather(name: str, numbered: Rows) -> tuple[pa.ListArray, Ints]:
    """The rows and their numbers. Arrow holds text in a fraction of the memory of Python's strings."""
    chunks, lines, cells = [pa.array([], pa.list_(pa.string()))], [np.zeros(0, np.int64)], 0
    rows = iter(numbered)
    while batch := list(islice(rows, 256)):
        chunk = pa.array([row for _, row in batch], pa.list_(pa.string()))
        chunks.append(pa.ListArray.from_arrays(chunk.offsets, pc.utf8_trim_whitespace(chunk.values)))
        lines.append(np.array([line for line, _ in batch]))
        cells += len(chunk.values)
        check_size(name, batch[-1][0], pc.max(chunk.value_lengths()).as_py(), cells)
    return pa.concat_arrays(chunks), np.concatenate(lines)


def _column(rows: pa.ListArray, at: int) -> pa.Array:
    offsets = rows.offsets.to_numpy()
    return pc.fill_null(rows.values.take(pa.array(offsets[:-1] + at, mask=np.diff(offsets) <= at)), "")


def _is_data(row: list[str], at: int) -> bool:
    time = row[at] if at < len(row) else ""
    return bool(parts_of(time) or (re.match(_DATA, time) and sum(map(bool, row)) > 1))


def _header_top(head: list[list[str]], lines: Ints, first: int, at: int) -> int:
    """The first row of the header. It is found upwards from the data, past rows of units, at the column names."""

    def named(row: list[str]) -> bool:
        return any(row[:at] + row[at + 1 :])

    if not first or len(head[first - 1]) < 2 or not (named(head[first - 1]) or first > 1):
        return first
    top = first - 1
    while top and lines[top - 1] == lines[top] - 1 and named(head[top - 1]):
        row = head[top]
        if named(row) and not _NO_NAME.fullmatch("".join(row[at : at + 1])) and not any(map(unit_named, row)):
            break
        top -= 1
    return top


def _headers(header: list[list[str]], labels: list[list[str]]) -> list[str]:
    """Each column's header, from the header row with the most distinct names, and with its unit from another row."""
    names = max(header, key=lambda row: len({cell for cell in row if cell and not unit_named(cell)}), default=[])
    headers = []
    for at, cells in enumerate(labels):
        name = " ".join("".join(names[at : at + 1]).split()) or next(iter(cells), f"column {at + 1}")
        units = [cell for cell in cells if unit_named(cell) and not unit_in(name)]
        headers.append(" ".join([name, *(f"[{unit.strip('[]() ')}]" for unit in units[:1])]))
    seen = Counter(headers)
    return [f"{name} #{at + 1}" if seen[name] > 1 else name for at, name in enumerate(headers)]


def _check_widths(table: CellTable, data: pa.ListArray, widths: Ints, usual: int) -> None:
    """Refuses a row with too many or too few cells, which would put values into the wrong column."""
    parents = data.value_parent_indices().to_numpy()
    place = np.arange(len(parents), dtype=np.int32) - data.offsets.to_numpy()[parents]
    filled = pc.not_equal(data.values, "").to_numpy(zero_copy_only=False)
    bad = np.zeros(len(widths), bool)
    bad[parents[filled & (place >= len(table.headers))]] = True
    # Some programs leave out empty cells at the end, which is harmless where they would hold remarks.
    numeric = [at for at in range(widths.min(), min(usual, len(table.headers))) if table.sample(at)]
    numeric = [at for at in numeric if is_numeric(table, at)]
    bad |= (widths > 1) & (widths <= max(numeric, default=0))
    if bad.any():
        row = int(bad.argmax())
        message = (
            f"the row has {widths[row]} cells, not {min(usual, len(table.headers))}; correct it, "
            f'and put quotes around a value that contains "{table.separator}"'
        )
        raise table.error("file", message, row)
