"""The layout of consecutive steps' values in one buffer, and their division into ranges that fit the CPU cache."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from agents.grid.arrays import Floats, Signals
from cosim.results.journal import Record

CACHED_VALUES = 32_768
"""This many floats stay in a processor's cache from one NumPy call to the next."""


class Layout:
    """A buffer holds one `table.column` after another, each as (steps, elements)."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        """`sizes` has the number of elements of each key, in their order."""
        self.sizes, self.total = sizes, sum(sizes.values())
        ends = np.cumsum(list(sizes.values())).tolist()
        self._spans = {key: (end - size, end) for (key, size), end in zip(sizes.items(), ends, strict=True)}
        self._keys = [key for key, size in sizes.items() if size]

    def columns(self, buffer: Floats) -> dict[str, Floats]:
        """Views of the shape (steps, elements)."""
        n = len(buffer) // self.total
        return {key: buffer[start * n : end * n].reshape(n, end - start) for key, (start, end) in self._spans.items()}

    def pack_step(self, values: Signals) -> memoryview:
        """The buffer of one step, whose signals are (elements,)."""
        return np.concatenate([values[key] for key in self._keys], dtype=float).data.cast("B")

    def pack_block(self, values: Signals, count: int) -> memoryview:
        """The buffer of `count` steps, whose signals are (count, elements)."""
        buffer = np.empty(count * self.total)
        for key, column in self.columns(buffer).items():
            np.add(values[key], 0.0, out=column)
        return buffer.data.cast("B")

    def unpack(self, records: Sequence[Record]) -> dict[str, Floats]:
        """The steps of these records, as contiguous (steps, elements) arrays in which -0.0 has become 0.0."""
        pieces: list[dict[str, Floats]] = []
        for single, group in groupby((record for record in records if record.values), lambda record: record.count == 1):
            if single:
                rows = np.frombuffer(b"".join(record.values for record in group)).reshape(-1, self.total)
                pieces.append({key: rows[:, start:end] + 0.0 for key, (start, end) in self._spans.items()})
            else:
                pieces += [self.columns(np.frombuffer(record.values)) for record in group]
        if len(pieces) > 1:
            return {key: np.concatenate([piece[key] for piece in pieces]) for key in self.sizes}
        return pieces[0] if pieces else self.columns(np.zeros(0))


def slices(steps: int, values_a_step: int) -> Iterator[slice]:
    """Consecutive ranges of steps, each with about `CACHED_VALUES`. Many passes over such a range are quick."""
    length = max(CACHED_VALUES // max(values_a_step, 1), 4)
    return (slice(start, min(start + length, steps)) for start in range(0, steps, length))
