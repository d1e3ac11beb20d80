"""Downsampling that keeps extremes: time is cut into *buckets* of steps, each with its lowest and highest value."""

from collections.abc import Iterable

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS

BUCKETS = 1000
"""About as many as a plot has pixels."""


def bucket_edges(first: int, end: int, step_ms: int, most: int = BUCKETS, single: Iterable[int] = ()) -> Ints:
    """The first step of each bucket, and then `end`. Besides `most` equal buckets, each step of `single` has its own.

    Where possible, a bucket is whole days or an even part of a day, so that daily cycles do not alias.
    """
    least = max(-(-(end - first) // most), 1)
    even = (
        n
        for n in range(least, min(2 * least, least + 5000))
        if max(n * step_ms, DAY_MS) % min(n * step_ms, DAY_MS) == 0
    )
    width, own = next(even, least), np.fromiter(single, int)
    edges = np.concatenate([np.arange(first - first % width, end, width), own, own + 1, [first, end]])
    return np.unique(edges.clip(first, max(first, end)))


class Envelope:
    """The lowest and the highest value of each row in each bucket, both as (buckets, rows). NaN is ignored."""

    def __init__(self, edges: Ints, rows: int, with_mean: bool = False) -> None:
        self.edges = edges
        self.low, self.high = np.full((2, len(edges) - 1, rows), np.nan)
        self._sums = np.zeros((2, *self.low.shape)) if with_mean else None

    def add(self, first: int, low: Floats, high: Floats | None = None, mean: Floats | None = None) -> None:
        """Add the (steps, rows) values from the step `first` on. For ranges, give their ends and their means."""
        if not len(low):
            return
        buckets = slice(np.searchsorted(self.edges, first, "right") - 1, np.searchsorted(self.edges, first + len(low)))
        starts = (self.edges[buckets] - first).clip(min=0)
        for extreme, kept, values in ((np.fmin, self.low, low), (np.fmax, self.high, low if high is None else high)):
            reduced = values if len(starts) == len(values) else extreme.reduceat(values, starts)
            extreme(kept[buckets], reduced, out=kept[buckets])
        if self._sums is not None:
            known = ~np.isnan(mean := low if mean is None else mean)
            self._sums[0, buckets] += np.add.reduceat(np.where(known, mean, 0), starts)
            self._sums[1, buckets] += np.add.reduceat(known, starts, dtype=float)

    @property
    def mean(self) -> Floats | None:
        """None unless it was made `with_mean`."""
        return None if self._sums is None else self._sums[0] / np.where(self._sums[1] > 0, self._sums[1], np.nan)

    @property
    def exists(self) -> bool:
        """Whether any value other than NaN was added."""
        return not np.isnan(self.low).all()
