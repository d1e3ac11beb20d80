"""A linear program that is assembled from arrays and solved by HiGHS."""

import highspy
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from agents.grid.arrays import Floats, Ints

OPTIONS: dict[str, bool | int | str] = {
    "output_flag": False,
    "solver": "simplex",
    "parallel": "off",
    "presolve": "off",
    "simplex_dual_edge_weight_strategy": 1,
}


class LpBuilder:
    """Minimises cost·x. Bounds are divided by `unit`, so that the solver's tolerances suit a grid of any size."""

    def __init__(self, unit: float) -> None:
        self._unit = unit
        self._columns: list[Floats] = []
        self._rows: list[Floats] = []
        self._entries: list[list[np.ndarray]] = []
        self._highs: highspy.Highs | None = None

    def columns(self, cost: ArrayLike, low: ArrayLike, high: ArrayLike) -> Ints:
        """New variables, numbered in the arguments' shape. One that can only be 0 is left out, as number −1."""
        parts = np.array(np.broadcast_arrays(cost, low, high), float)
        kept = (np.abs(parts[1:]) > 1e-7 * self._unit).any(axis=0)
        first = sum(block.shape[1] for block in self._columns)
        self._columns.append(parts[:, kept])
        return np.where(kept, first + kept.cumsum().reshape(kept.shape) - 1, -1)

    def rows(self, low: ArrayLike, high: ArrayLike) -> Ints:
        """New constraints low ≤ row·x ≤ high, numbered in the arguments' shape."""
        parts = np.array(np.broadcast_arrays(low, high), float)
        first = sum(block.shape[1] for block in self._rows)
        self._rows.append(parts.reshape(2, -1))
        return first + np.arange(parts[0].size).reshape(parts[0].shape)

    def add(self, rows: Ints, columns: Ints, values: ArrayLike) -> None:
        """Enters coefficients in the constraint matrix. The arguments are broadcast."""
        parts = np.broadcast_arrays(rows, columns, values)
        kept = (parts[1] >= 0) & (np.abs(parts[2]) > 1e-8)
        self._entries.append([part[kept] for part in parts])

    def fix(self, columns: Ints, values: Floats) -> None:
        """Pin variables after a solution. The next one starts from it."""
        assert self._highs is not None
        kept = columns >= 0
        at = values[kept] / self._unit
        self._highs.changeColsBounds(len(at), columns[kept].astype(np.int32), at, at)

    def solve(self) -> tuple[Floats, Floats] | None:
        """The variables, with a last 0 for those left out, and the rows' dual values. None if there is no optimum."""
        highs = self._highs = self._highs or self._to_highs()
        highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = highs.getSolution()
        return np.append(solution.col_value, 0.0) * self._unit, np.array(solution.row_dual)

    def _to_highs(self) -> highspy.Highs:
        cost, low, high = np.hstack(self._columns)
        sides = np.hstack(self._rows) / self._unit
        rows, columns, values = map(np.concatenate, zip(*self._entries, strict=True))
        matrix = sparse.csc_matrix((values, (rows, columns)), shape=(sides.shape[1], len(cost)))
        highs = highspy.Highs()
        for name, value in OPTIONS.items():
            highs.setOptionValue(name, value)
        sizes = len(cost), sides.shape[1], matrix.nnz
        kinds = int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize)
        bounds = low / self._unit, high / self._unit, sides[0], sides[1]
        entries = matrix.indptr, matrix.indices, matrix.data
        highs.passModel(*sizes, *kinds, 0.0, cost, *bounds, *entries, np.zeros(len(cost), np.int32))
        return highs
