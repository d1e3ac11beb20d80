"""The tables that a run in real time adds to its folder, and reading them back."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from cosim.hardware.deadlines import Entry
from cosim.results.folder import Result
from cosim.results.recorder import TIME
from hil.bench import Bench
from hil.journal import drained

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


def _table(rows: Sequence[Sequence[object]], schema: pa.Schema) -> pa.Table:
    return pa.table([[row[column] for row in rows] for column in range(len(schema))], schema=schema)


class Recording:
    """The loop adds rows, and the recorder's thread turns them into tables."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self.pace: deque[tuple[int, float, float, bool]] = deque()
        self.points: deque[tuple[int, list[float], list[float]]] = deque()
        """A step's time, the values of the incoming points and then the outgoing, and the ages of the incoming."""
        self.agents: deque[Entry] = deque()
        place = {(panel.name, point): k for k, (panel, point) in enumerate([*bench.incoming, *bench.outgoing])}
        self._order = [place[panel.name, point] for panel, point in bench.points]

    def tables(self) -> dict[str, Callable[[], pa.Table]]:
        return {
            "pace": lambda: _table(list(drained(self.pace)), _PACE),
            "agents": lambda: _table(list(drained(self.agents)), _AGENTS),
            "points": self._points,
            "exchanges": self._exchanges,
        }

    def _points(self) -> pa.Table:
        rows, points = list(drained(self.points)), self._bench.points
        values, ages_s = np.full((2, len(rows), len(points)), np.nan)
        if rows and points:
            values[:], ages_s[:, : len(self._bench.incoming)] = [row[1] for row in rows], [row[2] for row in rows]
        index = np.tile(np.arange(len(points)), len(rows))

        def each(words: list[str]) -> pa.Array:
            return pa.array(words, pa.string()).take(index)

        return pa.table(
            {
                "time": pa.array(np.repeat(np.array([row[0] for row in rows], np.int64), len(points)), TIME),
                "index": index,
                "device": each([panel.name for panel, _ in points]),
                "role": each([point.role for _, point in points]),
                "point": each([point.name for _, point in points]),
                "value": values[:, self._order].ravel(),
                "age_s": ages_s[:, self._order].ravel(),
            }
        )

    def _exchanges(self) -> pa.Table:
        exchanges = drained(self._bench.journal.exchanges)
        return _table(
            [(*each[:3], list(each.raws), list(each.raws.values()), *each[4:]) for each in exchanges], _EXCHANGES
        )


def recorded_inputs(result: Result, count: int) -> Iterator[list[float]]:
    """Each step's values of the `count` incoming points."""
    for part in result.parts("points", ["role", "value"]):
        incoming = np.array(part["role"].to_pylist(), str) != "send"
        yield from part["value"].to_numpy()[incoming].reshape(-1, count).tolist()


def recorded_entries(result: Result) -> Iterator[Entry]:
    for part in result.parts("agents"):
        yield from (Entry(**row) for row in part.to_pylist())
