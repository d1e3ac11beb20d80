"""Selects the rows and columns of a table that an entry refers to, and finds their units."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cosim.timeseries.numbers import is_numeric
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import CellTable, normalised, quoted
from cosim.timeseries.units import Unit, unit_in, unit_named

_UNIT_HEADER = re.compile(r"units?|uom|unit of measure(ment)?|einheit|eenheid|unité")
_TEMPERATURE_HEADER = re.compile(r"temp(?!s\b|o)|dry.?bulb|\bt_?2m\b")
_OTHER_TEMPERATURE_HEADER = re.compile(
    r"dew|tau|wet|feel|apparent|soil|ground|boden|water|module|cell|panel|invert|sink|indoor|inside|innen|room|"
    r"source|uncert|flag|(?<![a-z])m(in|ax)"
)


def chosen_rows(table: CellTable, where: dict[str, list[str]] | None) -> CellTable:
    """The rows that match the entry's `where`. A text matches a whole cell, or else whole words of a cell."""
    for header, wanted in (where or {}).items():
        cells = table.text(table.find(header, "where"))
        labels, kept = cells.unique().to_pylist(), []
        for text in wanted:
            words = re.compile(rf"(?<!\w){re.escape(normalised(text))}(?!\w)")
            found = [label for label in labels if normalised(label) == normalised(text)]
            if not (found := found or [label for label in labels if words.search(normalised(label))]):
                raise table.error("where", f'no row has "{text}" in "{header}"; use one of {quoted(labels)}')
            kept += found
        table = table.take(np.flatnonzero(pc.is_in(cells, pa.array(kept)).to_numpy(zero_copy_only=False)))
    return table


def chosen_columns(
    table: CellTable,
    settings: ProfileSettings,
    taken: set[int],
    names: Sequence[str],
    wanted: Sequence[int] | None,
    indices: Sequence[int],
) -> tuple[list[int], dict[int, int]]:
    """The columns to read, and for each element's row its place among them. `taken` columns hold no values.

    With no `names`, each column of numbers is read, and belongs to no element.
    """
    rows = range(len(names)) if wanted is None else wanted
    if settings.column:
        columns = [table.find(name, "column") for name in settings.column]
        if len(set(columns)) < len(columns) or taken & set(columns):
            raise table.error("column", "name each column once, and none that gives the time or chooses the rows")
        return columns, dict.fromkeys(rows, 0)

    taken = taken | {table.find(name, "ignore") for name in settings.ignore or ()}
    by_name: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        by_name.setdefault(normalised(name), []).append(row)
    free = [at for at in range(len(table.headers)) if at not in taken]
    owners = {at: [row for name in table.names(at) for row in by_name.get(name, ())] for at in free}
    numeric = [at for at in free if owners[at] or (is_numeric(table, at) and (table.labels[at] or table.sample(at)))]
    filled = [at for at in numeric if owners[at] or pc.any(pc.not_equal(table.text(at), "")).as_py()] or numeric
    if len(filled) == 1 and (len(rows) == 1 or (wanted and not owners[filled[0]])):
        return filled, dict.fromkeys(rows, 0)
    if settings.target == "weather" and len(outdoor := [at for at in filled if _is_outdoor(table.headers[at])]) == 1:
        return outdoor, dict.fromkeys(rows, 0)
    if not names and filled:
        return filled, {}
    if not any(owners.values()) and (by_index := _columns_by_index(table, numeric, indices, wanted)):
        return list(by_index.values()), {row: place for place, row in enumerate(by_index)}
    if not any(owners.values()):
        cause, keys = "say which column has the values", "`column`"
        if len(rows) > 1:
            examples = quoted([name for name in names if name], 3) or "none has one"
            cause = f"no column has the name of a {settings.target} ({examples})"
            keys = "`index`, since each element gets the whole column, and `column`" if wanted is None else keys
        choices = quoted([table.headers[at] for at in numeric or free], 40)
        raise table.error("column", f"{cause}; add {keys} with one of {choices}")
    if unmatched := [table.headers[at] for at in numeric if not owners[at]]:
        message = f"no {settings.target} is called {quoted(unmatched)}; correct the header, or list it in `ignore`"
        raise table.error("ignore", message)

    column_of: dict[int, int] = {}
    for at in numeric:
        if len(owners[at]) > 1 or column_of.setdefault(owners[at][0], at) != at:
            message = f'several columns or elements have the name in "{table.headers[at]}"; use `index` and `column`'
            raise table.error("column", message)
    if lacking := [names[row] for row in wanted or () if row not in column_of]:
        raise table.error("index", f"no column is called {quoted(lacking)}; add it, or take that element off `index`")
    kept = list(wanted or column_of)
    return [column_of[row] for row in kept], {row: place for place, row in enumerate(kept)}


def _columns_by_index(
    table: CellTable, columns: list[int], indices: Sequence[int], wanted: Sequence[int] | None
) -> dict[int, int]:
    """The column of each row, if the headers are exactly the indices of the wanted elements, or else of the first ones.

    A looser match would shift columns that are merely numbered from 1 by one element.
    """
    headers, chosen = [table.headers[at] for at in columns], set(wanted or range(len(columns)))
    rows = {str(index): row for row, index in enumerate(indices) if row in chosen}
    fits = len(columns) > 1 and sorted(headers) == sorted(rows)
    return {rows[header]: at for header, at in zip(headers, columns, strict=True)} if fits else {}


def _is_outdoor(header: str) -> bool:
    """Whether a header names the temperature of the air."""
    text = normalised(header)
    return bool(_TEMPERATURE_HEADER.search(text)) and not _OTHER_TEMPERATURE_HEADER.search(text)


def units_of(
    table: CellTable, settings: ProfileSettings, columns: list[int], in_cells: list[Unit | None]
) -> tuple[list[Unit], str]:
    """Each column's unit, and a phrase that names them. `in_cells` are the units that the cells themselves carry."""
    given, of_rows = unit_named(settings.unit or ""), _row_unit(table, settings.units)
    units, overruled = [], set()
    for column, in_cell in zip(columns, in_cells, strict=True):
        stated = in_cell or _stated_unit(table, column, settings.target == "weather") or of_rows
        unit, header = in_cell or given or stated, table.headers[column]
        if unit is None:
            remedy = f"add `unit` with one of {', '.join(settings.units)}, and `scale` to convert from any other"
            raise table.error("unit", f'"{header}" states no known unit; {remedy}')
        if unit.name not in settings.units:
            reactive = (settings.target, unit.kind) == ("load", "reactive")
            remedy = "choose another `column`" + (", or add `quantity: q_mvar`" if reactive else " or `target`")
            raise table.error("unit", f'"{header}" is in {unit.name}, which does not fit {settings.signal}; {remedy}')
        units.append(unit)
        if stated and stated != unit:
            overruled.add(stated.name)
    note = f"in {' and '.join(dict.fromkeys(unit.name for unit in units))}"
    note += f" (the file says {' and '.join(sorted(overruled))})" if overruled else ""
    return units, note + (" as a counter" if settings.counter else "")


def _stated_unit(table: CellTable, column: int, temperature: bool) -> Unit | None:
    """From the header, else from a note about the column."""
    if unit := next(filter(None, (unit_in(label, temperature) for label in reversed(table.labels[column]))), None):
        return unit
    name = normalised(table.headers[column])
    for row, below in zip(table.notes, [*table.notes[1:], []], strict=False):
        for at, cell in enumerate(map(normalised, row)):
            if cell.startswith(f"{name}:"):
                return unit_in(" ".join(row[at:]), temperature)
            if cell in (f"{name} unit", f"{name} units"):
                beside = row[at + 1 : at + 2] + below[at : at + 1]
                return next(filter(None, (unit_named(text, temperature) for text in beside)), None)
    return None


def _row_unit(table: CellTable, fitting: Sequence[str]) -> Unit | None:
    """The unit of all rows, from a column of units or a note such as `Unit: kW`."""
    columns = [at for at, header in enumerate(table.headers) if _UNIT_HEADER.fullmatch(normalised(header))]
    if len(columns) == 1:
        texts = table.text(columns[0]).unique().to_pylist()
        units = {unit_named(text) for text in texts if text}
        if len(units) > 1:
            header = table.headers[columns[0]]
            fits = next((text for text in texts if getattr(unit_named(text), "name", "") in fitting), None)
            example = f", as in `where: {json.dumps({header: fits}, ensure_ascii=False)}`" if fits else ""
            message = f"the rows have the units {quoted(texts)}; choose those of one{example}"
            raise table.error("where", message)
        return next(iter(units), None)
    for row in table.notes:
        label, _, rest = ":".join(filter(None, row)).partition(":")
        if _UNIT_HEADER.fullmatch(normalised(label.lstrip("#"))):
            return unit_named(rest.strip(": "))
    return None
