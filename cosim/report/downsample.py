"""A run's tables reduced to what a plot can show, in memory that does not grow with the run."""

from collections.abc import Callable, Iterator

import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.grid.signals import by_phase
from cosim.results.folder import RunFolder

BUCKETS = 1000


class Envelope:
    """The minimum, the mean and the maximum of one quantity in each bucket of time."""

    def __init__(self, buckets: int) -> None:
        self.low, self.high = np.full((2, buckets), np.nan)
        self.sum, self._count = np.zeros((2, buckets))

    def add(self, bucket: Ints, values: Floats) -> None:
        """Adds `values`, of shape (steps, elements), to the `bucket` of each step. NaN is ignored."""
        np.fmin.at(self.low, bucket, np.fmin.reduce(values, axis=1, initial=np.nan))
        np.fmax.at(self.high, bucket, np.fmax.reduce(values, axis=1, initial=np.nan))
        np.add.at(self.sum, bucket, np.nansum(values, axis=1))
        np.add.at(self._count, bucket, (~np.isnan(values)).sum(axis=1))

    @property
    def mean(self) -> Floats:
        return self.sum / np.where(self._count > 0, self._count, np.nan)

    @property
    def exists(self) -> bool:
        """Whether any value other than NaN was added."""
        return bool(self._count.any())


class Reducer:
    """Reads a run's tables part by part, and reduces them to at most `BUCKETS` equal spans of time (buckets)."""

    def __init__(self, result: RunFolder, start_ms: int, step_ms: int) -> None:
        self._result, steps = result, result.summary["steps"]
        self.tables = result.tables
        self.steps_per_bucket = max(-(-steps // BUCKETS), 1)
        firsts = np.append(np.arange(0, steps, self.steps_per_bucket), steps)
        self.edges_ms = start_ms + firsts * step_ms

    def blocks(self, table: str, column: str) -> Iterator[tuple[Ints, Floats]]:
        """For each stored part of a table: the bucket of each step, and the column as (steps, elements)."""
        if table not in self.tables:  # A run of an earlier release lacks the newer tables.
            return
        first = 0
        for part in self._result.parts(table, ["time", column]):
            if part.num_rows:
                times = part["time"].to_numpy()
                values = part[column].to_numpy().astype(float).reshape(-1, int((times == times[0]).sum()))
                yield np.arange(first, first + len(values)) // self.steps_per_bucket, values
                first += len(values)

    def columns(self, table: str) -> list[str]:
        """The names of a table's columns."""
        return next((part.column_names for part in self._result.parts(table)), [])

    def phase_columns(self, table: str, column: str) -> list[str]:
        """The columns of a quantity's three phases. It is empty in a balanced run."""
        present = self.columns(table) if table in self.tables else []
        return [name for key in by_phase(f"{table}.{column}") if (name := key.partition(".")[2]) in present]

    def new(self) -> Envelope:
        """An empty envelope with this run's buckets."""
        return Envelope(len(self.edges_ms) - 1)

    def over(self, table: str, column: str, of: Callable[[Floats], Floats] = lambda values: values) -> Envelope:
        """The envelope of a column over all elements, after `of` is applied to its (steps, elements) values."""
        envelope = self.new()
        for bucket, values in self.blocks(table, column):
            envelope.add(bucket, of(values))
        return envelope

    def total(self, table: str, column: str) -> Envelope:
        """The envelope of a column's sum over the table's elements."""
        return self.over(table, column, lambda values: values.sum(axis=1, keepdims=True))
