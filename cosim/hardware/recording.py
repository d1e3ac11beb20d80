"""The tables that a run in real time adds to its folder, and reading them back."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from cosim.hardware.deadlines import AgentRow
from cosim.results.folder import Result
from cosim.results.recorder import TIME, TableMaker, rows_table
from hil.runtime.bench import Bench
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


class Recording:
    """The rows that the loop and the devices add, until the run's writer takes them."""

    def __init__(self, bench: Bench) -> None:
        self.pace: deque[tuple[int, float, float, bool]] = deque()
        self.points: deque[PointsRow] = deque()
        self.agents: deque[AgentRow] = deque()
        self.queues: dict[str, deque[Any]] = {
            "pace": self.pace,
            "agents": self.agents,
            "points": self.points,
            "exchanges": bench.journal.exchanges,
        }
        place = {(panel.name, point): k for k, (panel, point) in enumerate([*bench.incoming, *bench.outgoing])}
        self.described: list[tuple[str, str, str, int]] = [
            (p.name, point.role, point.name, place[p.name, point]) for p, point in bench.points
        ]
        """As the journal's header has the points."""


def hardware_tables(points: Sequence[tuple[str, str, str, int]]) -> dict[str, TableMaker]:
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


def recorded_inputs(result: Result, count: int) -> Iterator[list[float]]:
    """Each step's values of the `count` incoming points."""
    for part in result.parts("points", ["role", "value"]):
        incoming = np.array(part["role"].to_pylist(), str) != "send"
        yield from part["value"].to_numpy()[incoming].reshape(-1, count).tolist()


def recorded_entries(result: Result) -> Iterator[AgentRow]:
    for part in result.parts("agents"):
        yield from (AgentRow(**row) for row in part.to_pylist())
