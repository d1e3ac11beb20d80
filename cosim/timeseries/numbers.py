"""Parses numbers with decimal points or commas, thousands separators and units."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agents.grid.arrays import Bools, Floats
from cosim.timeseries.table import CellTable
from cosim.timeseries.units import Unit, unit_named

NUMBER = re.compile(r"[-+−(]?(€ ?)?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)]?( ?[%€A-Za-z][A-Za-z/²2]{0,7})?")
"""A loose pattern of a number, only for telling data from text."""
MISSING = (
    r"(?i)^(|-+|–|—|\?+|\*+|\.{1,3}|-?nan|n/?a|<na>|n/e|n\. ?[av]\.|k\. ?a\.|#n/a|#nv|null|nil|none|\\n"
    r"|unavailable|unknown|undefined|missing|invalid|offline|no data|no value|not available)$"
)
"""The usual words for a cell with no value."""
_SUFFIX = r"^.*[\d.,][\s\pZ]?([%€A-Za-z][A-Za-z/²]*2?)$"
_FORMS = {
    mark: (
        rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{other} ]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+"
        # A number with an exponent has no thousands marks, so it is clear with either mark.
        r"|\d+([.,]\d*)?[eE][-+]?\d+)$"
    )
    for mark, other in (".,", ",.")
}
_TIDYING = {
    r"€[\s\pZ]?": "",
    r"[\pZ'’]": " ",
    r"^[−–]": "-",
    r"^\((.*)\)$": r"-\1",
    r"^(.*\d)-$": r"-\1",
}


def is_numeric(table: CellTable, column: int) -> bool:
    """Whether a column holds numbers rather than labels. An empty column counts as numeric."""
    cells = table.columns[column]
    if not pa.types.is_string(cells.type):
        return True
    sample = cells.filter(~_matches(cells, MISSING))[:50].to_pylist()
    return 2 * sum(bool(NUMBER.fullmatch(cell[:60])) for cell in sample) >= len(sample)


def read_numbers(table: CellTable, columns: Sequence[int], decimal: str | None) -> tuple[Floats, list[Unit | None]]:
    """The values as (rows, columns), with NaN for an empty cell, and the unit in each column's cells, if any."""
    values = np.empty((len(table.lines), len(columns)))
    units: list[Unit | None] = [None] * len(columns)
    texts = {}
    for at, column in enumerate(columns):
        if pa.types.is_string(table.columns[column].type):
            texts[at], units[at] = _tidy(table, column)
        else:
            values[:, at] = table.columns[column].to_numpy(zero_copy_only=False)
    fits = {mark: {at: _matches(text, form) for at, text in texts.items()} for mark, form in _FORMS.items()}
    counts = {mark: sum(int(fit.sum()) for fit in fits[mark].values()) for mark in fits}
    mark = {"point": ".", "comma": ","}[decimal] if decimal else max(counts, key=counts.__getitem__)
    for at, text in texts.items():
        bad = ~fits[mark][at] & text.is_valid().to_numpy(zero_copy_only=False)
        if bad.any():
            remedy = "correct it, or list it in `missing` if it means no value"
            _refuse(table, columns[at], bad & ~_matches(text, r"\d"), "is not a number", remedy)
            cause = f"is not a number with a decimal {'point' if mark == '.' else 'comma'}"
            remedy = "correct `decimal`" if counts[mark] < max(counts.values()) else "correct it"
            _refuse(table, columns[at], bad, cause, remedy)
        values[:, at] = _floats(text, mark)
        if not decimal and counts["."] == counts[","]:
            # Where commas separate the cells, a point is the decimal mark, unless 1.020 stands among values like 980.
            pointed = table.separator == "," and not _matches(text, r"^-?\d{3}$").any()
            unclear = _matches(text, r"^[^eE]*,[^eE]*$" if pointed else r"^[^eE]*[.,][^eE]*$")
            remedy = "add `decimal: point` or `decimal: comma`"
            _refuse(table, columns[at], unclear, "may have a decimal or a thousands mark", remedy, "decimal")
    for at, column in enumerate(columns):
        _refuse(table, column, np.abs(values[:, at]) > 1e15, "is too large to be a reading")
    return values, units


def _matches(cells: pa.Array, pattern: str) -> Bools:
    return pc.fill_null(pc.match_substring_regex(cells, pattern), False).to_numpy(zero_copy_only=False)


def _tidy(table: CellTable, column: int) -> tuple[pa.Array, Unit | None]:
    """A column's cells with only signs, digits and separators (null for no value), and the unit that they had."""
    cells, unit = table.columns[column], None
    cells = pc.if_else(_matches(cells, MISSING), None, cells)
    if not _matches(cells, r"[^-\d.,]|\d-").any():
        return cells, None
    if (suffixed := _matches(cells, _SUFFIX)).any():
        suffix = pc.replace_substring_regex(cells.filter(suffixed)[:1], _SUFFIX, r"\1")[0].as_py()
        if (unit := unit_named(suffix)) or suffix in ("€", "EUR"):
            other = cells.is_valid().to_numpy(zero_copy_only=False) & ~_matches(cells, rf"[\d.,][\s\pZ]?{suffix}$")
            odd = suffixed if 2 * other.sum() > len(cells) else other
            _refuse(table, column, odd, "does not have the unit of the other rows", "convert it to that unit")
            cells = pc.replace_substring_regex(cells, rf"[\s\pZ]?{suffix}$", "")
    for pattern, plain in _TIDYING.items():
        cells = pc.replace_substring_regex(cells, pattern, plain)
    return cells, unit


def _floats(text: pa.Array, mark: str) -> Floats:
    bare = pc.replace_substring(pc.replace_substring(text, " ", ""), "," if mark == "." else ".", "")
    text = pc.if_else(_matches(text, "[eE]"), text, bare)
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def _refuse(
    table: CellTable,
    column: int,
    bad: Bools,
    cause: str,
    remedy: str = "correct it or leave it empty",
    key: str = "file",
) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise table.error(key, f'"{table.cell(column, row):.60}" in "{table.headers[column]}" {cause}; {remedy}', row)
