"""Takes finished steps to the disk: into the journal at once, and a batch every few seconds into the tables."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cosim.core.atomic import replacing
from cosim.core.events import RunEvent
from cosim.core.step import Outcome, StepBlock
from cosim.results.checkpoint import dump_sums
from cosim.results.folder import part_path
from cosim.results.journal import Journal, Record
from cosim.results.recorder import Recorder
from cosim.results.retention import Retention, marked
from hil.runtime.journal import drain

FLUSH_S = 3.0
ENDLESS_FLUSH_STEPS, ENDLESS_FLUSH_S = 100, 300.0
"""An endless run waits for this many steps, but not longer than this, since each small file wastes disk space."""
FLUSH_VALUES = 500_000
FLUSH_STEPS = 960
MAX_PENDING = 50
WRITE_DEADLINE_S = 120.0
_PARQUET = {
    "use_dictionary": ["device", "role", "point", "kind"],
    "write_statistics": ["time"],
    "write_batch_size": 16_384,
}


class Endless(NamedTuple):
    """How a run without an end is written."""

    wall_step_s: float
    retention: Retention | None
    """Without it, nothing is deleted."""


class Writer:
    """Writes a run's finished steps to its journal and, in batches, to its Parquet tables."""

    def __init__(
        self,
        recorder: Recorder,
        folder: Path,
        queues: Mapping[str, deque[Any]],
        journal: Journal | None,
        background: Executor | None,
        endless: Endless | None = None,
    ) -> None:
        """`queues` has the new rows of each further table. With `background`, tables are made and written there."""
        self._recorder, self._folder, self._queues = recorder, folder, queues
        self._journal, self._background = journal, background
        self._capacity = int(np.clip(FLUSH_VALUES // recorder.layout.total, 16, FLUSH_STEPS))
        self.steps = self._batch = self._batch_start = 0
        self._records: list[Record] = []
        self._events: list[RunEvent] = []
        self._pending: deque[Future[None]] = deque()
        self._endless, self._flush_s = endless, FLUSH_S
        if endless is not None:
            self._flush_s = max(FLUSH_S, min(ENDLESS_FLUSH_STEPS * endless.wall_step_s, ENDLESS_FLUSH_S))
        self._unwritten: dict[int, tuple[dict[str, pa.Table], bytes]] = {}
        """Tables and checkpoint, by batch. One stays here if it could not be written, and `close` tries again."""
        self._due = time.monotonic() + self._flush_s

    def begin(self, figures: dict[str, Any]) -> None:
        """Start the journal's file of the present batch."""
        self._due = time.monotonic() + self._flush_s
        if self._journal is not None:
            self._journal.begin(self._batch)
            self._journal.append(Record(self.steps, figures))

    def note(self, events: Sequence[RunEvent]) -> None:
        """Add events to the next record."""
        self._events += events

    def record(self, outcome: Outcome, traffic: list[int] | None, figures: dict[str, Any]) -> None:
        """Add a finished step. `traffic` is its row of the table `network`, if the run has one."""
        self.steps += 1
        self._events += outcome.events
        record = self._new_record(figures, self._recorder.layout.pack_step(outcome.values), traffic)
        if self._journal is not None:
            self._journal.append(record)
            record.figures = {}
        if self._is_due():
            self._flush(figures)

    def record_block(self, outcomes: StepBlock, traffic: list[list[int]] | None, figures: dict[str, Any]) -> None:
        """Add finished steps: all of them or, if the disk has no space for them, none. `traffic` has a row a step."""
        values = self._recorder.layout.pack_block(outcomes.values, outcomes.count)
        if self._journal is not None:
            try:
                self._journal.reserve(len(values))
            except OSError:
                for queue in self._queues.values():
                    queue.clear()
                raise
        self.steps += outcomes.count
        self._events += [event for step in sorted(outcomes.events) for event in outcomes.events[step]]
        counts = None if traffic is None else list(chain.from_iterable(traffic))
        record = self._new_record(figures, values, counts, outcomes.count)
        is_due = self._is_due()
        # A block that goes into the tables before the next step begins needs no copy in the journal.
        if self._journal is not None and not (is_due and self._background is None):
            self._journal.append(record)
        if is_due:
            self._flush(figures)

    def close(self) -> None:
        """Write all that is left. Raises OSError, and then the journal still has what the tables lack."""
        if self._journal is not None:
            self._journal.stop()
        while self._pending:
            # A batch that could not be written is tried again below.
            error = self._pending.popleft().exception(WRITE_DEADLINE_S)
            if error is not None and not isinstance(error, OSError):
                raise error
        self._new_record({})
        self._store(self._batch, self._records, last=True)

    def _is_due(self) -> bool:
        return self.steps - self._batch_start >= self._capacity or time.monotonic() > self._due

    def _new_record(
        self,
        figures: dict[str, Any],
        values: memoryview = memoryview(b""),  # noqa: B008
        traffic: list[int] | None = None,
        count: int = 1,
    ) -> Record:
        rows = {name: list(drain(queue)) for name, queue in self._queues.items() if queue}
        record, self._events = Record(self.steps, figures, values, self._events, traffic, rows, count), []
        self._records.append(record)
        return record

    def _flush(self, figures: dict[str, Any]) -> None:
        batch, records = self._batch, self._records
        self._batch, self._records = batch + 1, []
        try:
            # The next file comes first, so that the journal always tells where the complete parts end.
            self.begin(figures)
        except OSError:
            self._batch, self._records = batch, records
            raise
        self._batch_start = self.steps
        if self._background is None:
            self._store(batch, records)
        else:
            self._pending.append(self._background.submit(self._store, batch, records))
            while self._pending and (self._pending[0].done() or len(self._pending) > MAX_PENDING):
                self._pending.popleft().result(WRITE_DEADLINE_S)

    def _store(self, batch: int, records: list[Record], last: bool = False) -> None:
        recorder, sums = self._recorder, b""
        tables = recorder.tables(records, last)
        if self._endless is not None:
            tables, sums = marked(tables, recorder.metrics.steps, recorder.digest), dump_sums(recorder)
        self._unwritten[batch] = tables, sums
        while records:  # Freeing all in one call would hold up the thread of a run in real time.
            records.pop()
        self._write()

    def _write(self) -> None:
        for batch in list(self._unwritten):
            tables, sums = self._unwritten[batch]
            write_parts(self._folder, batch, tables)
            if self._journal is not None and batch < self._batch:
                if sums:
                    self._journal.save_sums(batch + 1, sums)
                self._journal.drop(batch)
            del self._unwritten[batch]
            if self._endless is not None and self._endless.retention is not None and batch < self._batch:
                self._endless.retention.add(batch, tables)


def write_parts(folder: Path, batch: int, tables: Mapping[str, pa.Table]) -> None:
    """Write a batch into all tables or, if one fails, into none. A table's first part is written even if empty."""
    paths = {name: part_path(folder, name, batch) for name, table in tables.items() if table.num_rows or not batch}
    try:
        for name, path in paths.items():
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as partial:
                pq.write_table(tables[name], partial, **_PARQUET)
    except OSError:
        for path in paths.values():
            path.unlink(missing_ok=True)
        raise
