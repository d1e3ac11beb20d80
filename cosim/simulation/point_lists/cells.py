"""A point list's file as a table: its columns by key, with numbers read as numbers."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from agents.config.suggestions import suggest
from cosim.core.errors import InputError
from cosim.core.spreadsheets import FORMULA
from cosim.timeseries.files import SEPARATORS, csv_text, is_excel, rows_of, worksheets
from cosim.timeseries.numbers import read_numbers
from cosim.timeseries.table import SAMPLE, CellTable, normalised, quoted
from hil.drivers.point_list import MAX_POINTS
from hil.points import ROLES

QUANTITY, ROLE, UNIT = "quantity", "role", "value_unit"
MAX_BYTES, MAX_COLUMNS = 32 * 2**20, 100
_OTHER_NAMES = {"ioa": "address", "index": "address", "point": QUANTITY, "name": "element_name", "unit": UNIT}
_COMMENTS = ("comment", "comments", "description", "note", "notes", "remark", "remarks")
Rows = Iterable[tuple[int, list[str]]]
Row = dict[str, str | float]


def read_rows(path: Path, keys: Collection[str], numbers: Collection[str]) -> list[tuple[str, Row]]:
    """Each row's place, for messages, and its filled cells by key. Raises InputError or OSError.

    `keys` are the columns that it may have, and `numbers` those of them that hold numbers.
    """
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MAX_BYTES >> 20} MiB; keep only the point list")
    table = _excel(path, keys) if is_excel(path) else _csv(path, keys)
    columns: dict[str, list[str | float]] = {
        key: [cell[1:] if cell[:1] == "'" and FORMULA.match(cell[1:]) else cell for cell in column.to_pylist()]
        for key, column in zip(table.headers, table.columns, strict=True)
    }
    columns |= _numbers(table, [at for at, key in enumerate(table.headers) if key in numbers])
    rows = ({key: cells[at] for key, cells in columns.items() if cells[at] != ""} for at in range(len(table.lines)))
    return [(f"{table.places}{line}", row) for line, row in zip(table.lines, rows, strict=True) if row]


def _numbers(table: CellTable, columns: list[int]) -> Mapping[str, list[str | float]]:
    try:
        values, units = read_numbers(table, columns, None)
    except InputError as error:
        cause = error.problems[0].message.rpartition("; ")[0]
        raise InputError(f"{cause}; write a plain number, such as 1500, 0.25 or 1.025e0") from error
    for column, unit in zip(columns, units, strict=True):
        if unit is not None:
            raise InputError(f'{table.name}: the cells of "{table.headers[column]}" have a unit; write plain numbers')
    # A failed look-up, such as #N/A, must not become the default scale or an automatic address.
    for row, at in np.argwhere(np.isnan(values)):
        if (cell := table.cell(columns[at], row)).strip("-–—"):
            cause = f'"{cell:.60}" in "{table.headers[columns[at]]}" is not a number'
            raise InputError(f"{table.places}{table.lines[row]}: {cause}; give one, or leave the cell empty")
    cells = np.where(np.isnan(values), "", values.astype(object))
    return {table.headers[column]: cells[:, at].tolist() for at, column in enumerate(columns)}


def _key(header: str) -> str:
    key = re.sub(r"[ -]", "_", normalised(header))
    return _OTHER_NAMES.get(key, key)


def _is_header(row: list[str]) -> bool:
    return any(_key(cell) in (QUANTITY, *ROLES) for cell in row)


def _has_header(rows: Rows) -> bool:
    return any(_is_header(row) for _, row in islice(rows, SAMPLE))


def _csv(path: Path, keys: Collection[str]) -> CellTable:
    text = csv_text(path)

    def rows(separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        for row in reader:
            if any("\n" in cell and cell.count(separator) > 2 for cell in row):
                raise csv.Error
            yield reader.line_num, row

    try:
        separator = next((each for each in SEPARATORS if _has_header(rows(each))), ",")
        return _table(path.name, rows(separator), keys, separator, "line")
    except csv.Error as error:
        raise InputError(f"{path.name}: a quote is not closed, or a cell is far too long; correct it") from error


def _excel(path: Path, keys: Collection[str]) -> CellTable:
    with worksheets(path) as sheets:
        found = [sheet for sheet in sheets if _has_header(rows_of(sheet))] or sheets[:1]
        if len(found) > 1:
            titles = quoted([sheet.title for sheet in found])
            raise InputError(f"{path.name} has point lists on the sheets {titles}; keep one")
        return _table(f'{path.name}, sheet "{found[0].title}"', rows_of(found[0]), keys, "", "row")


def _table(name: str, numbered: Rows, keys: Collection[str], separator: str, place: str) -> CellTable:
    """The cells of a file by column. Rows above the header are skipped as a title. Columns of comments are left out."""
    filled = ((line, [cell.strip() for cell in row]) for line, row in numbered if "".join(row).strip())
    header = next((row for _, row in islice(filled, SAMPLE) if _is_header(row)), None)
    if header is None:
        raise InputError(f"{name} has no header with the columns `role` and `quantity`; `hil points` writes an example")
    rows = list(islice(((line, row) for line, row in filled if row != header), MAX_POINTS + 1))
    width = max(map(len, chain([header], (row for _, row in rows))))
    if not rows or len(rows) > MAX_POINTS or width > MAX_COLUMNS:
        raise InputError(f"{name} must have 1 to {MAX_POINTS:,} points, and at most {MAX_COLUMNS} columns")
    columns: dict[str, pa.Array] = {}
    for at, title in enumerate(header + [""] * (width - len(header))):
        key, cells = _key(title), [row[at] if at < len(row) else "" for _, row in rows]
        if not key and (line := next((line for (line, _), cell in zip(rows, cells, strict=True) if cell), 0)):
            raise InputError(f"{name}, {place} {line}: column {at + 1} has no header; add one, or check the separators")
        if key in columns:
            raise InputError(f"{name} has two columns for `{key}`; keep one")
        if key in keys:
            columns[key] = pa.array(cells, pa.string())
        elif key and key not in _COMMENTS:
            remedy = f"call it `comment` if it is one, or else: {suggest(key, keys)}"
            raise InputError(f'{name}: the column "{title:.60}" is not known; {remedy}')
    lines, labels = np.array([line for line, _ in rows]), [[key] for key in columns]
    return CellTable(name, list(columns), labels, list(columns.values()), lines, [], separator, place)
