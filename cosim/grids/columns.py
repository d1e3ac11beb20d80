"""Columns of pandapower's tables as arrays."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from agents.grid.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class PlainTable:
    """What a run reads of one of a network's tables, as data that can be cached. `plain_net` says what that is."""

    index: Ints
    names: dict[int, str]
    """As `element_names` gives them."""
    numbers: dict[str, Floats] | None
    """Every column that has any number. None if the table's numbers are not kept."""
    texts: dict[str, list[str]]


Frame: TypeAlias = pd.DataFrame | PlainTable
PlainNet: TypeAlias = Mapping[str, PlainTable]
"""A network's tables by name. Unlike the network itself, it needs no import of pandapower."""

ADDED_AT_ZERO = "added_at_zero"
"""The column of `load` that is 1 where `add` has asked for a power of 0. A share of that power is 0, and no error."""


def numbers(frame: Frame, column: str, default: Any = np.nan) -> Floats:
    """A column as floats, with `default` where the column or a value is missing."""
    values = np.full(len(frame.index), np.nan)
    if isinstance(frame, PlainTable):
        assert frame.numbers is not None
        values = frame.numbers.get(column, values)
    elif column in frame:
        values = pd.to_numeric(frame[column], errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isnan(values), default, values)


def texts(frame: Frame, column: str) -> list[str]:
    """A column as text, which is empty where the column or a value is missing."""
    if isinstance(frame, PlainTable):
        return frame.texts[column]
    return frame[column].astype("string").fillna("").tolist() if column in frame else [""] * len(frame)


def matches(frame: Frame, column: str, pattern: str) -> Bools:
    """For each row, whether the regular expression is found in the column's text, in any letter case."""
    search = re.compile(pattern, re.IGNORECASE).search
    return np.array([search(text) is not None for text in texts(frame, column)], bool)


def flags(frame: pd.DataFrame, column: str, default: bool) -> Bools:
    """A column as booleans, with `default` where the column or a value is missing."""
    return numbers(frame, column, default) > 0


def common(frame: pd.DataFrame, bus: str = "bus") -> dict[str, Any]:
    """The fields of `agents.grid.tables.Table`. `bus` names the column with the bus; it is empty for the bus table."""
    index = frame.index.to_numpy(np.int64)
    at = frame[bus].to_numpy(np.int64) if bus else index
    return {"index": index, "bus": at, "in_service": flags(frame, "in_service", True)}
