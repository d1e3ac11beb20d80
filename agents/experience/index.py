"""Nearest-neighbour search in the leaves of a k-d tree. It uses only NumPy, since a node may have no SciPy.

A query takes the distances to all leaves' boxes at once. The nearest leaf bounds the search, and only the leaves
within that bound are read, so the answer is exact.
"""

import numpy as np

from agents.grid.arrays import Floats, Ints

LEAF = 48
_PADDING = 1e30


def _leaves(points: Floats, rows: Ints) -> list[Ints]:
    if len(rows) <= LEAF:
        return [rows]
    rows = rows[np.argsort(points[rows, points[rows].var(axis=0).argmax()], kind="stable")]
    return _leaves(points, rows[: len(rows) // 2]) + _leaves(points, rows[len(rows) // 2 :])


class Index:
    """A nearest-neighbour index with the Euclidean distance."""

    def __init__(self, points: Floats) -> None:
        """`points` is (count, dimensions), with at least one."""
        leaves = _leaves(points, np.arange(len(points)))
        self._fewest, widest = min(map(len, leaves)), max(map(len, leaves))
        self._low, self._high = (
            np.array([end(points[rows], axis=0) for rows in leaves]).T.copy() for end in (np.min, np.max)
        )
        # |p − q|² − |q|² is one product, of (−2p, |p|²) with (q, 1).
        self._rows = np.zeros((len(leaves), widest), int)
        self._terms = np.zeros((len(leaves), widest, points.shape[1] + 1))
        self._terms[..., -1] = _PADDING
        for number, rows in enumerate(leaves):
            self._rows[number, : len(rows)] = rows
            self._terms[number, : len(rows)] = np.column_stack([-2 * points[rows], (points[rows] ** 2).sum(axis=1)])

    def nearest(self, point: Floats, count: int) -> tuple[Ints, Floats]:
        """The rows of the `count` nearest, or of as many as a leaf has, and their distances. The nearest is first."""
        count, column, lifted, own = min(count, self._fewest), point[:, None], np.append(point, 1), point @ point
        gaps = np.minimum(np.maximum(column, self._low), self._high) - column
        boxes = np.einsum("ij,ij->j", gaps, gaps)
        bound = np.sort(self._terms[boxes.argmin()] @ lifted)[count - 1] + 1e-9
        near = np.flatnonzero(boxes <= bound + own)
        squares = self._terms.take(near, 0).reshape(-1, len(lifted)) @ lifted
        within = np.flatnonzero(squares <= bound)
        leaf, place = np.divmod(best := within[np.argsort(squares[within], kind="stable")[:count]], self._rows.shape[1])
        return self._rows[near[leaf], place], np.sqrt(np.maximum(squares[best] + own, 0))
