"""The tables that a run in real time adds to its folder."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from cosim.results.recorder import TIME, TableMaker, rows_table
from hil.runtime.journal import Exchange

PointsRow = tuple[int, list[float], list[float]]
"""A step's time, the values of the incoming points and then the outgoing, and the ages of the incoming."""
_PACE = pa.schema({"time": TIME, "late_ms": pa.float64(), "work_ms": pa.float64(), "missed": pa.bool_()})
_AGENTS = pa.schema({"exchange": pa.int64(), "agent": pa.int64(), "status": pa.string(), "answer": pa.binary()})
_EXCHANGES = pa.schema(
    {
        "wall_time": TIME,
        "device": pa.string(),
        "kind": pa.string(),
        "index": pa.list_(pa.int64()),
        "raw": pa.list_(pa.float64()),
        "round_trip_ms": pa.float64(),
        "error": pa.string(),
    }
)


def hardware_tables(points: Sequence[tuple[str, str, str, int]]) -> dict[str, TableMaker]:
    """By table name, the function that makes it from its rows. `points` is as in the journal's `Header`."""
    return {
        "pace": partial(rows_table, _PACE),
        "agents": partial(rows_table, _AGENTS),
        "points": partial(_points, points),
        "exchanges": _exchanges,
    }


def _points(points: Sequence[tuple[str, str, str, int]], rows: Sequence[PointsRow]) -> pa.Table:
    values, ages_s = np.full((2, len(rows), len(points)), np.nan)
    if rows and points:
        values[:], ages_s[:, : len(rows[0][2])] = [row[1] for row in rows], [row[2] for row in rows]
    index, order = np.tile(np.arange(len(points)), len(rows)), [point[3] for point in points]
    return pa.table(
        {
            "time": pa.array(np.repeat(np.array([row[0] for row in rows], np.int64), len(points)), TIME),
            "index": index,
            **{
                name: pa.array([point[column] for point in points], pa.string()).take(index)
                for column, name in enumerate(("device", "role", "point"))
            },
            "value": values[:, order].ravel(),
            "age_s": ages_s[:, order].ravel(),
        }
    )


def _exchanges(rows: Sequence[Exchange]) -> pa.Table:
    return rows_table(_EXCHANGES, [(*row[:3], list(row[3]), list(row[3].values()), *row[4:]) for row in rows])
