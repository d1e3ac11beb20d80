"""A run's recorded values as arrays of (steps, elements), part by part, so that memory does not grow with the run.

A *key* names one quantity: `bus.vm_pu` is a column, `setpoint:sgen.p_mw` the set-points that reached the devices, and
`signal:NAME` what the controller has logged. A *row* is an element's place in its table.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import Clock

SETPOINT, SIGNAL = "setpoint", "signal"
MAX_SIGNALS, MAX_SIGNAL_ROWS = 64, 20_000
"""Further names of logged signals, and further values of one signal in a step, are not plotted."""
_NOT_BY_STEP = (SETPOINT, SIGNAL, "events", "violations", "bill", "agents", "exchanges")
_NAME_COLUMN = {SETPOINT: "point", SIGNAL: "name"}
Block = tuple[int, dict[str, Floats]]
"""The number of a first step, and by key the values from that step on."""


class Tables(Protocol):
    """The part of a `RunFolder`'s interface that is needed here."""

    @property
    def tables(self) -> list[str]: ...

    def parts(
        self, name: str, columns: list[str] | None = None, span_ms: tuple[int, int] | None = None
    ) -> Iterator[pa.Table]: ...


def table_of(key: str) -> str:
    """The stored table that holds a key's values."""
    return key.partition(":")[0] if key.startswith((f"{SETPOINT}:", f"{SIGNAL}:")) else key.partition(".")[0]


def steps_of(times: pa.ChunkedArray | pd.Series, clock: Clock) -> Ints:
    """The numbers of the steps in which these times lie."""
    in_ms = times.to_numpy("datetime64[ms]") if isinstance(times, pd.Series) else times.to_numpy().astype("M8[ms]")
    return (in_ms.astype(np.int64) - clock.start_ms) // clock.step_ms


class Recorded:
    """Reads a run's values by key. A set-point or a logged value counts for `period_steps`, until the next decision."""

    def __init__(self, stored: Tables, clock: Clock, period_steps: int = 1) -> None:
        self.stored, self.clock, self._period_steps = stored, clock, period_steps
        self.index: dict[str, Ints] = {}
        """By table, its elements' indices. A table without elements, such as `price`, has one row."""
        self.columns: dict[str, list[str]] = {}
        self.of_elements: list[str] = []
        """The tables whose rows are elements of the grid."""
        self.first = 0
        """The first step that is stored. A run without an end deletes its oldest steps."""
        self.signal_span_ms: tuple[int, int] | None = None
        """If set before `signals` is first used, they are only looked for in this span."""
        self._tables = stored.tables
        for table in (table for table in self._tables if table not in _NOT_BY_STEP):
            if (head := self.first_rows(table)) is not None and "time" in head.column_names:
                numeric = (field.name for field in head.schema if not pa.types.is_string(field.type))
                self.columns[table] = [name for name in numeric if name not in ("time", "index")]
                self.index[table] = head["index"].to_numpy() if "index" in head.column_names else np.zeros(1, int)
                self.of_elements += [table] if "index" in head.column_names and table != "points" else []
                if table == "bus" and head.num_rows:
                    self.first = int(steps_of(head["time"], clock)[0])

    def first_rows(self, table: str) -> pa.Table | None:
        """The rows of a table's first step. None if it has no part."""
        part = None
        for part in self.stored.parts(table):
            if part.num_rows and "time" in part.column_names:
                return part.filter(pc.equal(part["time"], part["time"][0]))
        return part

    @cached_property
    def signals(self) -> dict[str, pd.MultiIndex]:
        """By the name of each logged signal, the agent and the index of each of its rows."""
        columns, seen = ["name", "agent", "index"], pd.DataFrame()
        for part in self.stored.parts(SIGNAL, columns, self.signal_span_ms) if SIGNAL in self._tables else ():
            if part.num_rows:
                new = part.group_by(columns, use_threads=False).aggregate([]).to_pandas()
                seen = pd.concat([seen, new]).drop_duplicates().groupby("name").head(MAX_SIGNAL_ROWS)
        groups = list(seen.sort_values(columns).groupby("name"))[:MAX_SIGNALS] if len(seen) else []
        return {str(name): pd.MultiIndex.from_frame(rows[columns[1:]]) for name, rows in groups}

    def elements_of(self, key: str) -> str | None:
        """The table whose elements are the rows of `key`. None for a logged signal that belongs to no elements."""
        table, dot, _ = (name := key.removeprefix(f"{table_of(key)}:")).partition(".")
        if table_of(key) != SIGNAL:
            return table
        index = self.signals[name].get_level_values("index")
        return (
            table if dot and table in self.index and index.is_unique and index.isin(self.index[table]).all() else None
        )

    def width(self, key: str) -> int:
        """The number of rows of a key. It is 0 for one that this run cannot have."""
        name = key.removeprefix(f"{table_of(key)}:")
        if table_of(key) == SIGNAL:
            if name not in self.signals:
                return 0
            return len(self.index[table] if (table := self.elements_of(key)) else self.signals[name])
        table, _, column = name.partition(".")
        return len(self.index[table]) if column in self.columns.get(table, ()) else 0

    def blocks(self, keys: Iterable[str], first: int, end: int) -> Iterator[Block]:
        """The values of the steps from `first` up to `end`, one table after another, and in order of time in each."""
        by_table = defaultdict(list)
        for key in dict.fromkeys(keys):
            if self.width(key) and table_of(key) in self._tables:
                by_table[table_of(key)].append(key)
        for table, own in by_table.items():
            before = self._period_steps if table in _NAME_COLUMN else 0
            start_ms, end_ms = (self.clock.start_ms + step * self.clock.step_ms for step in (first - before, end))
            read = self._decisions if table in _NAME_COLUMN else self._columns
            for start, values in read(table, own, (start_ms, end_ms)):
                skipped = max(first - start, 0)
                within = {key: each[skipped : max(end - start, 0)] for key, each in values.items()}
                if any(map(len, within.values())):
                    yield start + skipped, within

    def _columns(self, table: str, keys: list[str], span_ms: tuple[int, int]) -> Iterator[Block]:
        columns, width = [key.partition(".")[2] for key in keys], len(self.index[table])
        for part in self.stored.parts(table, ["time", *columns], span_ms):
            if part.num_rows:
                arrays = (np.asarray(part[column].to_numpy(), float).reshape(-1, width) for column in columns)
                yield int(steps_of(part["time"][:1], self.clock)[0]), dict(zip(keys, arrays, strict=True))

    def _decisions(self, table: str, keys: Collection[str], span_ms: tuple[int, int]) -> Iterator[Block]:
        """Reads the table `setpoint` or `signal`, which has rows only where there is a value."""
        for part in self.stored.parts(table, None, span_ms):
            if not part.num_rows:
                continue
            names = part[_NAME_COLUMN[table]].combine_chunks().dictionary_encode()
            codes, steps = names.indices.to_numpy(), steps_of(part["time"], self.clock)
            for code, name in enumerate(names.dictionary.to_pylist()):
                if (key := f"{table}:{name}") in keys:
                    chosen = np.flatnonzero(codes == code)
                    rows, values = self._rows(key, part, chosen), part["value"].to_numpy()[chosen]
                    own, known = steps[chosen] - (start := steps[chosen].min()), rows >= 0
                    held = self._held(own[known], rows[known], values[known], self.width(key))
                    yield int(start), {key: held}

    def _rows(self, key: str, part: pa.Table, chosen: Ints) -> Ints:
        index = part["index"].to_numpy()[chosen]
        if table := self.elements_of(key):
            return pd.Index(self.index[table]).get_indexer(index)
        pairs = pd.MultiIndex.from_arrays([part["agent"].to_numpy()[chosen], index])
        return self.signals[key.partition(":")[2]].get_indexer(pairs)

    def _held(self, steps: Ints, rows: Ints, values: Floats, width: int) -> Floats:
        """Each value from its step on, until the next one or for one control period."""
        held = np.full((steps.max(initial=0) + self._period_steps, width), np.nan)
        held[steps, rows] = np.where(np.abs(values) < 1e30, values, np.nan)
        if self._period_steps == 1:
            return held
        given = np.full(held.shape, -self._period_steps)
        given[steps, rows] = steps
        given = np.maximum.accumulate(given)
        is_recent = np.arange(len(held))[:, None] - given < self._period_steps
        return np.where(is_recent, np.take_along_axis(held, given.clip(min=0), 0), np.nan)
