"""Solves Y·v = i for a feeder's sparse Y with NumPy alone, since an agent's small computer may have no SciPy.

Nodes with at most two neighbours are eliminated (Kron reduction) in sweeps. No two nodes of a sweep are
neighbours, so that a sweep is a few array operations. Each sweep about halves a radial grid, with no fill-in. The
small matrix that is left is inverted as a dense one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from agents.grid.arrays import Complexes, Ints

DENSE_NODES = 160
MATRIX_NODES = 320
"""Up to this size, one product with the dense inverse is faster than sweeps for each column of a matrix."""

SparseMatrix: TypeAlias = dict[int, dict[int, complex]]
"""By row, and then by column."""


@dataclass(frozen=True)
class _Sweep:
    """Nodes that are eliminated together. `neighbours`, `row` and `column` are (2, nodes)."""

    nodes: Ints
    neighbours: Ints
    inverse: Complexes
    """1 / Y[node, node]."""
    row: Complexes
    """Y[node, neighbour] / Y[node, node]; `column` is the same for Y[neighbour, node]."""
    column: Complexes


class KronSolver:
    """The factorisation of a sparse admittance matrix of `size` nodes."""

    def __init__(self, size: int, rows: Ints, columns: Ints, values: Complexes) -> None:
        """Factorise the matrix with these entries. Its pattern must be symmetric; repeated entries add."""
        matrix = sparse_matrix(size, rows, columns, values)
        self._size = size
        self._sweeps: list[_Sweep] = []
        while len(matrix) > DENSE_NODES and (sweep := _eliminate_sweep(matrix, spare=size)):
            self._sweeps.append(sweep)
        self._core = np.array(list(matrix), dtype=np.int64)
        place = {node: k for k, node in enumerate(matrix)}
        dense = np.zeros((len(place), len(place)), complex)
        for node, entries in matrix.items():
            dense[place[node], [place[other] for other in entries]] = list(entries.values())
        self._z = np.linalg.inv(dense)
        self.solve: Callable[[Complexes], Complexes] = self._by_sweeps if self._sweeps else self._z.dot
        """The voltages for a vector of currents, or for each column of a matrix."""

    @cached_property
    def _inverse(self) -> Complexes:
        return np.column_stack([self._by_sweeps(unit) for unit in np.eye(self._size, dtype=complex)])

    def _by_sweeps(self, i: Complexes) -> Complexes:
        if i.ndim == 2 and self._size <= MATRIX_NODES:
            return self._inverse @ i
        if i.ndim == 2:
            return np.array([self._by_sweeps(column) for column in i.T]).reshape(i.shape[::-1]).T
        x = np.append(i, 0j)
        for sweep in self._sweeps:
            np.subtract.at(x, sweep.neighbours.ravel(), (sweep.column * x[sweep.nodes]).ravel())
        x[self._core] = self._z @ x[self._core]
        for sweep in reversed(self._sweeps):
            near = sweep.row * x[sweep.neighbours]
            x[sweep.nodes] = x[sweep.nodes] * sweep.inverse - near[0] - near[1]
        return x[: self._size]


def sparse_matrix(size: int, rows: Ints, columns: Ints, values: Complexes) -> SparseMatrix:
    """The matrix with these entries, and with a whole diagonal. Repeated entries add."""
    matrix: SparseMatrix = {node: {node: 0j} for node in range(size)}
    for row, column, value in zip(rows.tolist(), columns.tolist(), values.tolist(), strict=True):
        matrix[row][column] = matrix[row].get(column, 0j) + value
    return matrix


def eliminate(matrix: SparseMatrix, node: int) -> tuple[list[int], complex, list[complex], list[complex]]:
    """Remove a node from `matrix`. Returns its neighbours, and the `inverse`, `row` and `column` of `_Sweep`."""
    entries = matrix.pop(node)
    inverse = 1 / entries.pop(node)
    column = [matrix[other].pop(node) * inverse for other in entries]
    for other, weight in zip(entries, column, strict=True):
        for third, value in entries.items():
            matrix[other][third] = matrix[other].get(third, 0j) - weight * value
    return list(entries), inverse, [value * inverse for value in entries.values()], column


def _eliminate_sweep(matrix: SparseMatrix, spare: int) -> _Sweep | None:
    """Remove one sweep's nodes from `matrix`. A missing neighbour is the node `spare`, with weight 0."""
    adjacent: set[int] = set()
    done = []
    for node in list(matrix):
        if node in adjacent or len(matrix[node]) > 3:
            continue
        neighbours, inverse, row, column = eliminate(matrix, node)
        adjacent.update(neighbours)
        pad = 2 - len(neighbours)
        done.append((node, neighbours + [spare] * pad, inverse, row + [0j] * pad, column + [0j] * pad))
    if not done:
        return None
    return _Sweep(*(np.ascontiguousarray(np.array(part).T) for part in zip(*done, strict=True)))
