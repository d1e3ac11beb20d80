"""The differentials of real functions of a power flow's solution, as sparse rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.grid.arrays import Complexes, Floats, Ints


@dataclass(frozen=True)
class Differentials:
    """The differentials of `count` real functions.

    df[row] is the sum of Re(by_voltage·dv[node] + by_injection·ds[node]).

    v is in pu and s in MVA. The four arrays have one entry a term.
    """

    count: int
    row: Ints
    node: Ints
    by_voltage: Complexes
    by_injection: Complexes

    def combined(self, count: int, rows: Ints, factors: Floats) -> "Differentials":
        """`count` new functions. Each old one, times its factor, is added to the one that `rows` names."""
        factor = factors[self.row]
        return Differentials(count, rows[self.row], self.node, self.by_voltage * factor, self.by_injection * factor)

    def summed(self, factors: Floats) -> "Differentials":
        """One function: the sum of all, each times its factor."""
        return self.combined(1, np.zeros(self.count, np.int64), factors)


def stacked(parts: Sequence[Differentials]) -> Differentials:
    """The functions of all parts, in order."""
    starts = np.cumsum([0, *(part.count for part in parts)])
    terms = [(p.row + start, p.node, p.by_voltage, p.by_injection) for p, start in zip(parts, starts, strict=False)]
    return Differentials(int(starts[-1]), *map(np.concatenate, zip(*terms, strict=True)))


def row_entries(starts: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """For these rows of a matrix in compressed sparse rows: each entry's place in `rows`, and in the matrix."""
    counts = starts[rows + 1] - starts[rows]
    row = np.arange(len(rows)).repeat(counts)
    return row, np.arange(len(row)) + (starts[rows] - (np.cumsum(counts) - counts))[row]


def of_rows(matrix: Any, rows: Ints, factors: Complexes) -> Differentials:
    """The differentials of Re(factor · (matrix @ v)[row]), for a SciPy matrix in compressed sparse rows."""
    row, entry = row_entries(matrix.indptr, rows)
    return Differentials(len(rows), row, matrix.indices[entry], factors[row] * matrix.data[entry], 0j * row)
