"""Stage 5: writes each table as a Parquet dataset, a part every few seconds, and hashes what it writes."""

import hashlib
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from agents.arrays import Floats, Ints, Signals
from cosim.events import RunEvent
from cosim.network import counts
from cosim.physics import Outcome
from cosim.results.ledger import COSTS
from cosim.steady import RESULTS
from cosim.world import World

FLUSH_S = 3.0
FLUSH_VALUES = 500_000
FLUSH_STEPS = 1000
MOST_PENDING = 50
WRITE_DEADLINE_S = 120.0
_MORE = {
    "line": ("in_service",),
    "trafo": ("in_service", "tap_pos"),
    "load": ("p_demand_mw",),
    "sgen": ("p_available_mw", "in_service"),
    "storage": ("soc_percent", "value_eur_per_kwh"),
    "gen": ("vm_pu", "in_service"),
    "ext_grid": ("vm_pu",),
}
COLUMNS = {table: columns + _MORE.get(table, ()) for table, columns in RESULTS.items()}
COLUMNS["charger"] = ("p_mw", "deferred_mwh")
PRICES = ("import_eur_per_kwh", "export_eur_per_kwh")
TIME = pa.timestamp("ns", "UTC")
_REPEATING = ["time", "index", "device", "role", "point", "kind"]
_EVENTS = pa.schema(
    {
        "time": TIME,
        "source": pa.string(),
        "kind": pa.string(),
        "target": pa.string(),
        "index": pa.int64(),
        "detail": pa.string(),
    }
)


def columns_of(world: World) -> dict[str, tuple[str, ...]]:
    """What a run records of each table."""
    columns = dict(world.model.ports.recorded)
    return columns | ({"storage": (*columns["storage"], "e_mwh")} if world.degrades("storage") else {})


class Recorder:
    def __init__(self, world: World, folder: Path, background: Executor | None = None, tables: bool = True) -> None:
        self._tables = tables
        self._world, self._folder, self._background = world, folder, background
        self.more_tables: Mapping[str, Callable[[], pa.Table]] = {}
        """Each gives the rows that it has gathered since it was last called."""
        self._pending: deque[Future[None]] = deque()
        self.ledger, self._columns = world.model.ledger(world), columns_of(world)
        keys = [f"{table}.{name}" for table, names in {**self._columns, "price": PRICES}.items() for name in names]
        self._sizes = {key: 1 if key.startswith("price") else len(world.grid[key.split(".")[0]]) for key in keys}
        capacity = int(np.clip(FLUSH_VALUES // sum(self._sizes.values()), 16, FLUSH_STEPS))
        self._rows = np.empty((capacity, sum(self._sizes.values())))
        self._filled = 0
        self._events: list[RunEvent] = []
        self._traffic: list[list[int]] = []
        self._hash = hashlib.sha256()
        self._parts: dict[str, int] = {}
        self._due = time.monotonic() + FLUSH_S

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def note(self, events: Sequence[RunEvent]) -> None:
        self._events += events

    def record(self, outcome: Outcome, traffic: list[int] | None = None) -> None:
        """`traffic` is the step's row of the table `network`, if the run has one."""
        if traffic is not None:
            self._traffic.append(traffic)
        values = outcome.values
        np.concatenate([values[key] for key in self._sizes], out=self._rows[self._filled])
        self._filled += 1
        self._events += outcome.events
        if self._filled == len(self._rows) or time.monotonic() > self._due:
            self.flush()

    def flush(self) -> None:
        waiting = self._rows[: self._filled], self._events, self._traffic
        self._filled, self._events, self._traffic = 0, [], []
        if self._background is None:
            self._store(*waiting)
        else:
            self._rows = np.empty_like(self._rows)
            self._pending.append(self._background.submit(self._store, *waiting))
            while self._pending and (self._pending[0].done() or len(self._pending) > MOST_PENDING):
                self._pending.popleft().result(WRITE_DEADLINE_S)
        self._due = time.monotonic() + FLUSH_S

    def close(self) -> None:
        self.flush()
        while self._pending:
            self._pending.popleft().result(WRITE_DEADLINE_S)

    def _store(self, rows: Floats, events: Sequence[RunEvent], traffic: Sequence[list[int]]) -> None:
        """A table with no rows yet gets an empty part, so that it can be read."""
        first = self.ledger.steps
        # Equal values must hash alike, so zero loses its sign and NaN its payload.
        rows += 0.0
        np.copyto(rows, np.nan, where=np.isnan(rows))
        self._hash.update(rows.tobytes())
        cuts = np.cumsum(list(self._sizes.values()))[:-1]
        steps = dict(zip(self._sizes, np.split(rows, cuts, axis=1), strict=True))
        time_ns = self._world.clock.edges_ms(first, len(rows))[:-1] * 1_000_000
        no_costs = {f"{part}_eur": np.zeros(0) for part in COSTS} | {"violation": np.zeros(0, bool)}
        costs = self.ledger.book(steps) if len(rows) else no_costs

        self._write("events", events_table(events))
        if not self._tables:
            return
        for table in self._columns:
            self._write(table, self._long(table, time_ns, steps))
        self._write("price", _wide(time_ns, {column: steps[f"price.{column}"][:, 0] for column in PRICES}))
        self._write("cost", _wide(time_ns, costs))
        if traffic:
            self._write("network", _wide(time_ns, dict(zip(counts.COLUMNS, np.array(traffic).T, strict=True))))
        for name, gathered in self.more_tables.items():
            self._write(name, gathered())

    def _long(self, table: str, time_ns: Ints, steps: Signals) -> pa.Table:
        index = self._world.grid[table].index
        columns = {"index": np.tile(index, len(time_ns))}
        for column in self._columns[table]:
            values = steps[f"{table}.{column}"].ravel()
            columns[column] = values > 0 if column in ("in_service", "out_of_step") else values
        if table == "storage":
            columns["q_mvar"] = 0.0 * columns["p_mw"] + 0.0
        return _wide(np.repeat(time_ns, len(index)), columns)

    def _write(self, name: str, table: pa.Table) -> None:
        if name in self._parts and not table.num_rows:
            return
        number = self._parts[name] = self._parts.get(name, -1) + 1
        (folder := self._folder / name).mkdir(exist_ok=True)
        # Readers skip a name with a leading dot, so they never see half a part.
        pq.write_table(table, folder / ".writing", use_dictionary=_REPEATING, write_statistics=["time"])
        (folder / ".writing").replace(folder / f"part-{number:07}.parquet")


def _wide(time_ns: Ints, columns: Mapping[str, np.ndarray]) -> pa.Table:
    return pa.table({"time": pa.array(time_ns, TIME), **columns})


def events_table(events: Sequence[RunEvent]) -> pa.Table:
    return pa.Table.from_pylist([vars(event) | {"time": event.time_ms * 1_000_000} for event in events], _EVENTS)
