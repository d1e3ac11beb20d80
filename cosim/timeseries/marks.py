"""Words and numbers that stand for a missing value."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from agents.grid.arrays import Bools, Floats
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import CellTable

_NINES = [10.0**digits - last for digits in range(2, 10) for last in (1, 0.1, 0.01, 0.001)]
_USUAL_MARKERS = np.array(
    [
        *(-value for value in _NINES),
        *(value for value in _NINES if value >= 9999),
        *(-6999, -7999, -9900),  # Campbell loggers and TMY3
        *(value for bits in (16, 32) for value in (2**bits - 1, 2 ** (bits - 1) - 1, -(2 ** (bits - 1)))),
    ]
)


def without_words(table: CellTable, words: Sequence[str] | None, times: Collection[int]) -> CellTable:
    """The table with these words emptied, in any letter case, except in the columns `times`."""
    if not words:
        return table
    listed = pa.array([word.lower() for word in words])
    columns = [
        pc.if_else(pc.is_in(pc.utf8_lower(cells), listed), "", cells)
        if pa.types.is_string(cells.type) and at not in times
        else cells
        for at, cells in enumerate(table.columns)
    ]
    return replace(table, columns=columns)


def is_missing_marker(values: Floats, settings: ProfileSettings) -> Bools:
    """For each value of a column, whether it is listed in `missing`, or is a usual marker far from all others."""
    if settings.missing is not None:
        numbers = []
        for text in settings.missing:
            with suppress(ValueError):
                numbers.append(float(text))
        return np.isin(values, numbers)
    # Markets do clear at -99.99, and at their cap of 9999.
    usual = np.isin(values, _USUAL_MARKERS[_USUAL_MARKERS <= -999] if settings.target == "price" else _USUAL_MARKERS)
    others = values[~usual & ~np.isnan(values)]
    far = (values < 2 * others.min(initial=0)) | (values > 5 * others.max(initial=0))
    # Among other negative values, -999 marks a missing value if it occurs in three consecutive rows.
    steady = values[2:][(values[2:] <= -999) & (values[2:] == values[1:-1]) & (values[2:] == values[:-2])]
    return usual & (far | np.isin(values, steady))
