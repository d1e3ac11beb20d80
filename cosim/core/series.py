"""Values over time, as profiles hold them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS


@dataclass(frozen=True, eq=False)
class Series:
    """Columns of means over consecutive intervals: `values[k]` holds from `edges_ms[k]` to `edges_ms[k + 1]`."""

    edges_ms: Ints
    values: Floats
    smooth: bool = True
    """False for a price, which really does jump."""

    @cached_property
    def extremes(self) -> Floats:
        """(2, columns): the minimum and the maximum of each column."""
        return np.array([self.values.min(axis=0), self.values.max(axis=0)])

    def means(self, edges_ms: Ints) -> Floats:
        """(intervals, columns): the mean between each two of `edges_ms`. Past its end, the last day repeats."""
        start, end = int(self.edges_ms[0]), int(self.edges_ms[-1])
        if edges_ms[-1] > end or edges_ms[0] < start:
            return self._padded(int(edges_ms[0]), int(edges_ms[-1])).means(edges_ms)
        at = np.searchsorted(self.edges_ms, edges_ms)
        if at[-1] - at[0] == len(at) - 1 and np.array_equal(self.edges_ms[at], edges_ms):
            return self.values[at[0] : at[-1]]
        if self.smooth:
            return self._from_energy(at, edges_ms)
        # A step inside one interval takes its value as it is, not as the difference of two sums.
        first = np.searchsorted(self.edges_ms, edges_ms[:-1], "right") - 1
        return np.where((at[1:] - first == 1)[:, None], self.values[first], self._from_energy(at, edges_ms))

    def _from_energy(self, at: Ints, edges_ms: Ints) -> Floats:
        """Interval means from the interpolated cumulative energy, so that the energy is conserved.

        A monotone cubic adds no steps and no change of sign.
        """
        low, high = max(at[0] - 3, 0), min(at[-1] + 3, len(self.values))
        knots, wanted = self.edges_ms[low : high + 1] - edges_ms[0], edges_ms - edges_ms[0]
        energy = np.cumsum(self.values[low:high] * np.diff(knots)[:, None], axis=0)
        energy = np.vstack([np.zeros_like(energy[:1]), energy])
        if self.smooth:
            from scipy.interpolate import PchipInterpolator  # Slow to import, and most runs never get here.

            until = PchipInterpolator(knots, energy)(wanted)
        else:
            until = np.column_stack([np.interp(wanted, knots, column) for column in energy.T])
        return np.diff(until, axis=0) / np.diff(wanted)[:, None]

    def _padded(self, from_ms: int, until_ms: int) -> "Series":
        edges, end = self.edges_ms, int(self.edges_ms[-1])
        day = min(int(np.searchsorted(edges, end - DAY_MS)), len(self.values) - 1)
        span = end - int(edges[day])
        repeats = np.arange(1, -(-(until_ms - end) // span) + 1)
        first = min(max(int(np.searchsorted(edges, from_ms)) - 4, 0), day)
        edges = np.concatenate([edges[first:], (edges[day + 1 :] + span * repeats[:, None]).ravel()])
        edges[0] = min(edges[0], from_ms)
        values = np.vstack([self.values[first:], np.tile(self.values[day:], (len(repeats), 1))])
        return Series(edges, values, self.smooth)
