"""The Z-bus power flow: the fixed-point iteration v ← v₀ + Z·conj(s / v), for grids without PV nodes."""

from functools import cached_property

import numpy as np

from agents.grid.arrays import Complexes
from agents.powerflow.kron import KronSolver
from agents.powerflow.topology import Network

TOLERANCE_PU = 2e-8
"""On the Euclidean norm of the voltages' last change. The remaining error is about thirty times smaller."""
MAX_ITERATIONS = 60


class ZBus:
    """The Z-bus solver of one switching state. `z.solve` multiplies by Z, the inverse of the PQ nodes' admittances."""

    def __init__(self, network: Network) -> None:
        self._pq = pq = network.pq
        self._shares = network.shares
        rows, columns, values = network.entries()
        inner, edge = (rows < pq) & (columns < pq), (rows < pq) & (columns >= pq)
        self._inner = rows[inner], columns[inner], values[inner]
        self._edge = rows[edge], columns[edge] - pq, values[edge]
        self.z = KronSolver(pq, *self._inner)
        self._no_load = (b"", np.zeros(pq, complex))

    @cached_property
    def z_transposed(self) -> KronSolver:
        """The transpose of Z, which differs from Z where transformers shift the phase."""
        rows, columns, values = self._inner
        return KronSolver(self._pq, columns, rows, values)

    def no_load(self, held: Complexes) -> Complexes:
        """v₀: the PQ nodes' voltages in pu at no load, with the slack nodes at the voltages `held`."""
        if self._no_load[0] != (key := held.tobytes()):
            rows, columns, values = self._edge
            i = np.zeros(self._pq, complex)
            np.subtract.at(i, rows, values * held[columns])
            self._no_load = key, self.z.solve(i)
        return self._no_load[1]

    def solve(self, s: Complexes, held: Complexes, start: Complexes | None, tolerance_pu: float) -> Complexes | None:
        """The voltages of the PQ nodes in pu, or None if it does not converge. See `PowerFlow.voltages`."""
        v0, z = self.no_load(held), self.z.solve
        s, shares = s[: self._pq], self._shares
        v = v0 if start is None else start[: self._pq]
        for _ in range(MAX_ITERATIONS):
            # The convergence test costs as much as an iteration, so it comes after every second one.
            before = v0 + z(((shares.at_voltage(s, np.abs(v)) if shares else s) / v).conj())
            v = v0 + z(((shares.at_voltage(s, np.abs(before)) if shares else s) / before).conj())
            change = v - before
            if np.vdot(change, change).real < tolerance_pu**2:
                return v
        return None
