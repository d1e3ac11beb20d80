"""pandapower's Excel workbooks, read as data. pandapower's reader imports the modules that a cell names."""

import io
import json
import zipfile
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import openpyxl
import pandapower as pp
import pandas as pd

from cosim.grids.checks import ELEMENTS
from cosim.grids.dataframes import assemble, frame, is_dropped, standard_columns
from cosim.grids.errors import GridFileError, limit_size, wrap_errors
from cosim.grids.jsonfile import plain

MAX_CELLS = 20_000_000
_SAVE_AGAIN = "save it as .xlsx without a password, in the layout of pandapower.to_excel"
_HEADINGS = {
    "parameters": ("version", "parameter"),
    "dtypes": ("element", "column", "dtype"),
    "bus_geodata": ("x", "y"),
    "line_geodata": ("x0", "y0"),
    "characteristic": ("object",),
    "trafo_characteristic_table": ("id_characteristic", "step"),
    "shunt_characteristic_table": ("id_characteristic", "step"),
}
Rows = dict[int, list[Any]]


@dataclass(frozen=True)
class Sheet:
    """The table on one sheet: its index, and the cells of each column by its heading."""

    index: list[Any]
    columns: dict[Any, list[Any]]

    def records(self) -> dict[Any, dict[Any, Any]]:
        """Each row's filled cells."""
        return {
            label: {column: cells[row] for column, cells in self.columns.items() if cells[row] is not None}
            for row, label in enumerate(self.index)
        }


def parse_excel(content: bytes) -> pp.pandapowerNet:
    """The network in an .xlsx file. A formula counts as the value that the spreadsheet last stored for it."""
    with wrap_errors("not a readable Excel workbook", _SAVE_AGAIN):
        sheets = _workbook(content)
    with wrap_errors("not a pandapower workbook", _SAVE_AGAIN):
        declared: dict[str, dict[str, str]] = {}
        for row in _sheet("dtypes", sheets.pop("dtypes", {})).records().values():
            declared.setdefault(row.get("element", ""), {})[row.get("column", "")] = row.get("dtype", "")
        entries: dict[str, Any] = {}
        for name, rows in sheets.items():
            with wrap_errors(f"sheet {name} is damaged", _SAVE_AGAIN):
                _add_sheet(entries, name, rows, declared)
        _refuse_renamed({name: rows for name, rows in sheets.items() if name not in entries}, declared, entries)
        return assemble(entries)


def _refuse_renamed(unused: dict[str, Rows], declared: dict[str, dict[str, str]], entries: dict[str, Any]) -> None:
    """Refuses an element table on a renamed sheet, whose elements would be lost unnoticed. A deleted one is valid."""
    for table in ELEMENTS:
        for name, rows in unused.items() if table in declared and table not in entries else ():
            if any(declared[table].keys() <= set(row) for row in rows.values()):
                raise GridFileError(
                    f"sheet {name} has the columns of the missing sheet {table}; name it {table} or delete it"
                )


def _workbook(content: bytes) -> dict[str, Rows]:
    """Each sheet's filled rows, by their numbers."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limit_size(sum(part.file_size for part in archive.infolist()), "unpacked, the workbook")
    sheets: dict[str, Rows] = {}
    count = 0
    with closing(openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)) as book:
        for sheet in book.worksheets:
            name = sheet.title.strip().lower()
            if is_dropped(name):
                continue
            # A sheet's stated size may be wrong, or take in a million rows that are only formatted.
            sheet.reset_dimensions()
            rows = sheets[name] = {}
            width = 1
            for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
                row = [(cell.strip() or None) if isinstance(cell, str) else cell for cell in cells]
                if any(cell is not None for cell in row):
                    rows[number] = row
                    width = max(width, len(row))
                else:
                    count += len(row) + 1
                if count + len(rows) * width > MAX_CELLS:
                    raise GridFileError(
                        f"sheet {name}: the workbook is over the limit of {MAX_CELLS:,} cells; use JSON"
                    )
            count += len(rows) * width
    return sheets


def _sheet(name: str, rows: Rows, declared: Iterable[str] = ()) -> Sheet:
    """The table under the sheet's headings, with its index in the first column, or else the one with no heading."""
    if not rows:
        return Sheet([], {})
    known = {*standard_columns(name), *_HEADINGS.get(name, ()), *declared}

    def heading(cell: Any) -> Any:
        tidy = "_".join(str(cell).lower().split())
        return tidy if tidy in known else cell

    def is_header(row: list[Any]) -> bool:
        # Without known headings, the blank above the index tells them from a title.
        return any(heading(cell) in known for cell in row) if known else row[0] is None

    top = next((number for number, row in rows.items() if is_header(row)), None)
    if top is None and known:
        raise GridFileError(f"sheet {name}: no row has its headings, such as {min(known)}; restore them")
    top = top or min(rows)
    numbers = [number for number in rows if number >= top]
    width = max(len(rows[number]) for number in numbers)
    padded = (rows[number] + [None] * (width - len(rows[number])) for number in numbers)
    filled = [cells for cells in zip(*padded, strict=True) if any(cell is not None for cell in cells)]
    if len(numbers) == 1:
        return Sheet([], {heading(cells[0]): [] for cells in filled})
    untitled = [position for position, cells in enumerate(filled) if cells[0] is None]
    titled = heading(filled[0][0]) in known
    if titled and len(untitled) != 1:
        raise GridFileError(f"sheet {name}: the first column is {filled[0][0]}; put the index in a column before it")
    _, *index = filled.pop(untitled[0] if titled else 0)
    if known and None in index:
        row = numbers[1 + index.index(None)]
        raise GridFileError(f"sheet {name}, row {row}: the index is missing; add it or remove the row")
    columns: dict[Any, list[Any]] = {}
    for title, *cells in filled:
        if heading(title) in columns:
            raise GridFileError(f"sheet {name}, row {top}: two columns are called {title}; remove one")
        if title is not None:
            columns[heading(title)] = cells
    return Sheet(index, columns)


def _add_sheet(entries: dict[str, Any], name: str, rows: Rows, declared: dict[str, dict[str, str]]) -> None:
    """Adds one sheet's content to `entries`. Sheets that are no part of the network, such as notes, are skipped."""
    if name == "parameters":
        sheet = _sheet(name, rows)
        # Early releases of pandapower write one parameter in each row.
        listed = sheet.columns.get("parameter")
        settings = dict(zip(sheet.index, listed, strict=True)) if listed else _first_row(sheet)
        for key, value in settings.items():
            entries.setdefault(str(key), value if key in ("name", "version", "format_version") else _decoded(value))
    elif name == "user_pf_options":
        entries[name] = {key: _decoded(value) for key, value in _first_row(_sheet(name, rows)).items()}
    elif name.endswith("_std_types"):
        entries.setdefault("std_types", {})[name.removesuffix("_std_types")] = {
            label: {key: _decoded(value) for key, value in row.items()}
            for label, row in _sheet(name, rows).records().items()
        }
    elif name.endswith("_profiles"):
        sheet = _sheet(name, rows)
        entries.setdefault("profiles", {})[name.removesuffix("_profiles")] = frame(name, sheet.index, sheet.columns, {})
    elif rows and (standard_columns(name) or name in declared or name in _HEADINGS):
        entries[name] = _table(name, _sheet(name, rows, declared.get(name, ())), declared.get(name, {}))


def _first_row(sheet: Sheet) -> dict[Any, Any]:
    return next(iter(sheet.records().values()), {})


def _table(name: str, sheet: Sheet, declared: dict[str, str]) -> pd.DataFrame:
    columns = dict(sheet.columns)
    for column in columns.keys() & {"geo", "object", "points", "element_index", "c"}:
        columns[column] = [plain(_decoded(cell), name) for cell in columns[column]]
    if name in ("bus_geodata", "line_geodata"):
        columns = {axis: columns[axis] for axis in "xy" if axis in columns}
        columns["coords"] = [list(_points(row)) or None for row in sheet.records().values()]
    return frame(name, sheet.index, columns, declared)


def _points(row: dict[Any, Any]) -> Iterable[tuple[float, float]]:
    return ((row[f"x{n}"], row[f"y{n}"]) for n in range(len(row)) if f"x{n}" in row and f"y{n}" in row)


def _decoded(cell: Any) -> Any:
    """The cell parsed as JSON, if it is JSON: a list, coordinates, an object, or a number or flag typed as text."""
    if isinstance(cell, str):
        with suppress(ValueError):
            return json.loads(cell.lower() if cell.lower() in ("true", "false") else cell)
    return cell
