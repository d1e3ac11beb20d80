"""The recorder turns finished steps into tables, adds them to the metrics, and hashes their values."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pyarrow as pa

from agents.grid import signals
from agents.grid.arrays import Ints, Signals
from agents.grid.objective import COSTS, schedule_deviation_mw
from agents.grid.signals import columns_by_table
from cosim.communication import counts
from cosim.core.events import RunEvent
from cosim.grids.context import GridContext
from cosim.results import bill, violations
from cosim.results.batches import Layout, slices
from cosim.results.checkpoint import dump_sums, load_sums
from cosim.results.journal import Record
from cosim.results.metrics import Metrics

PRICES = columns_by_table(signals.PRICES)["price"]
TIME = pa.timestamp("ns", "UTC")
TableMaker = Callable[[Sequence[Any]], pa.Table]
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


class Recorder:
    """Turns batches of steps, in their order, into tables, metrics and the digest. It writes no file."""

    ACCUMULATED = ("metrics", "_violations", "_bills", "_chained")
    """For `cosim.results.checkpoint`. They are all that an endless run needs."""

    def __init__(
        self,
        grid_context: GridContext,
        metrics: Metrics,
        columns: Mapping[str, tuple[str, ...]],
        more_tables: Mapping[str, TableMaker],
        only_events: bool = False,
    ) -> None:
        """Each of `more_tables` makes its table from the records' rows of that name."""
        self._grid_context, self._columns, self._more_tables, self._only_events = (
            grid_context,
            columns,
            more_tables,
            only_events,
        )
        self.metrics = metrics
        keys = [f"{table}.{name}" for table, names in {**columns, "price": PRICES}.items() for name in names]
        self.layout = Layout({key: len(grid_context.table(key.split(".")[0])) for key in keys})
        self._hash = hashlib.sha256()
        self._chained = self._hash.digest() if grid_context.clock.endless else None
        """In an endless run, each step's hash includes that of the step before. Unlike `_hash`, it can be saved."""
        # These follow from what is hashed. Leaving them out keeps the digests of earlier recordings.
        not_hashed = set() if grid_context.grid.storage.q_mvar.any() else {"storage.q_mvar"}
        not_hashed |= {*signals.BRANCH_FLOWS, *signals.OPERATED, "switch.closed"}
        self._hashed = {key: size for key, size in self.layout.sizes.items() if size and key not in not_hashed}
        self._violations = violations.ViolationLog(grid_context.grid, grid_context.net, grid_context.clock)
        self._bills = bill.Bills(grid_context.grid, grid_context.net, grid_context.clock.step_h)

    @property
    def digest(self) -> str:
        """The SHA-256 of all values recorded so far."""
        return (self._chained or self._hash.digest()).hex()

    @contextmanager
    def provisionally(self) -> Iterator[Self]:
        """The steps that are added in this context are forgotten after it."""
        sums, hashed = dump_sums(self), self._hash.copy()
        try:
            yield self
        finally:
            load_sums(self, sums)
            self._hash = hashed

    def book(self, steps: Signals, last: bool = False) -> tuple[Signals, dict[str, pa.Table]]:
        """Add steps, as `Layout.unpack` gives them, to the digest and the metrics. `last` says that no more follow.

        Returns each step's costs, and the new rows of the tables `violations` and `bill`.
        """
        count = len(steps[signals.PRICES[0]])
        for part in slices(count, sum(self._hashed.values())):
            rows = np.concatenate([steps[key][part] for key in self._hashed], axis=1)
            # Equal values must hash alike, so NaN loses its sign and payload.
            np.putmask(rows, np.isnan(rows), np.nan)
            if self._chained is None:
                self._hash.update(np.ascontiguousarray(rows).data)
            else:
                for row in rows:
                    self._chained = hashlib.sha256(self._chained + row.tobytes()).digest()
        no_costs = {f"{part}_eur": np.zeros(0) for part in (*COSTS, "switching")} | {"violation": np.zeros(0, bool)}
        costs = self.metrics.book(steps) if count else no_costs
        if self._only_events:
            return costs, {}
        self._bills.add(steps)
        bills = self._bills.table() if last else bill.SCHEMA.empty_table()
        return costs, {violations.TABLE: self._violations.add(steps, costs["violation"], last), bill.TABLE: bills}

    def tables(self, records: Sequence[Record], last: bool = False) -> dict[str, pa.Table]:
        """Add a batch to the digest and the metrics, and return its rows of each table. `last` is as for `book`."""
        steps, first = self.layout.unpack(records), self.metrics.steps
        costs, tables = self.book(steps, last)
        time_ns = self._grid_context.clock.edges_ms(first, self.metrics.steps - first)[:-1] * 1_000_000
        tables |= {"events": events_table([event for record in records for event in record.events])}
        if self._only_events:
            return tables
        for table in self._columns:
            if table == "schedule":
                tables[table] = _schedule_table(time_ns, steps)
            elif not first or len(self._grid_context.grid[table]):
                tables[table] = self._long(table, time_ns, steps)
        tables["price"] = _wide(time_ns, {column: steps[f"price.{column}"][:, 0] for column in PRICES})
        tables["cost"] = _wide(time_ns, costs)
        if traffic := [count for record in records for count in record.traffic or ()]:
            rows = np.array(traffic).reshape(-1, len(counts.COLUMNS))
            tables["network"] = _wide(time_ns, dict(zip(counts.COLUMNS, rows.T, strict=True)))
        for name, make in self._more_tables.items():
            tables[name] = make([row for record in records for row in record.rows.get(name, ())])
        return tables

    def _long(self, table: str, time_ns: Ints, steps: Signals) -> pa.Table:
        index = self._grid_context.grid[table].index
        columns = {"index": np.tile(index, len(time_ns))}
        for column in self._columns[table]:
            values = steps[f"{table}.{column}"].ravel()
            columns[column] = values > 0 if column in ("in_service", "closed", "operated", "out_of_step") else values
        if table == "storage" and "q_mvar" not in columns:
            columns["q_mvar"] = 0.0 * columns["p_mw"] + 0.0
        return _wide(np.repeat(time_ns, len(index)), columns)


def _wide(time_ns: Ints, columns: Mapping[str, np.ndarray]) -> pa.Table:
    arrays = {"time": pa.array(time_ns, TIME)} | {name: pa.array(values) for name, values in columns.items()}
    # Parquet is quicker with columns that cannot have gaps. A missing value is NaN.
    schema = pa.schema([pa.field(name, array.type, nullable=False) for name, array in arrays.items()])
    return pa.Table.from_arrays(list(arrays.values()), schema=schema)


def _schedule_table(time_ns: Ints, steps: Signals) -> pa.Table:
    schedule = {key.partition(".")[2]: steps[key][:, 0] for key in signals.SCHEDULE}
    deviation_mw = schedule_deviation_mw(np.nansum(steps["ext_grid.p_mw"], axis=1), *schedule.values())
    return _wide(time_ns, schedule | {"deviation_mw": deviation_mw})


def rows_table(schema: pa.Schema, rows: Sequence[Sequence[object]]) -> pa.Table:
    """A table from rows, each with its values in the order of the schema's columns."""
    return pa.table([[row[column] for row in rows] for column in range(len(schema))], schema=schema)


def events_table(events: Sequence[RunEvent]) -> pa.Table:
    return pa.Table.from_pylist([vars(event) | {"time": event.time_ms * 1_000_000} for event in events], _EVENTS)
