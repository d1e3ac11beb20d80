"""Columns of pandapower's tables as arrays."""

from typing import Any

import numpy as np
import pandas as pd

from agents.grid.arrays import Bools, Floats


def numbers(frame: pd.DataFrame, column: str, default: Any = np.nan) -> Floats:
    """A column as floats, with `default` where the column or a value is missing."""
    if column not in frame:
        return np.full(len(frame), default, float)
    values = pd.to_numeric(frame[column], errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isnan(values), default, values)


def flags(frame: pd.DataFrame, column: str, default: bool) -> Bools:
    """A column as booleans, with `default` where the column or a value is missing."""
    return numbers(frame, column, default) > 0


def common(frame: pd.DataFrame, bus: str = "bus") -> dict[str, Any]:
    """The fields of `agents.grid.tables.Table`. `bus` names the column with the bus; it is empty for the bus table."""
    index = frame.index.to_numpy(np.int64)
    at = frame[bus].to_numpy(np.int64) if bus else index
    return {"index": index, "bus": at, "in_service": flags(frame, "in_service", True)}
