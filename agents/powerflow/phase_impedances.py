"""The impedance matrix Z of a three-phase grid, as seen from the connections of its devices."""

import numpy as np
from scipy.sparse import csr_array

from agents.grid.arrays import Complexes
from agents.powerflow.phase_flow import PhaseFlow

DENSE_ENTRIES = 400_000
"""Up to this size, the columns of Z for the pairs of nodes with a device are kept. Above, each product is solved."""


class ConnectionImpedances:
    """Products with Z. Arguments and results have a column for each case, and `i` is fed in at each connection."""

    def __init__(self, flow: PhaseFlow) -> None:
        network, self._factors = flow.network, flow.factors
        ends = np.column_stack([network.from_node, network.to_node])
        pairs, self._pair = np.unique(ends, axis=0, return_inverse=True)
        count, connections = len(pairs), np.arange(len(ends))
        self._gather = csr_array((np.ones(len(ends)), (self._pair, connections)), (count, len(ends)))
        entries = np.tile([1.0, -1.0], count), (pairs.ravel(), np.arange(count).repeat(2))
        self._incidence = csr_array(entries, (network.size + 1, count))[:-1]
        self._columns = self._between = None
        if network.size * count <= DENSE_ENTRIES:
            self._columns = np.ascontiguousarray(self._factors.solve(self._incidence.toarray().astype(complex)))
            self._between = self._incidence.T @ self._columns

    def at_nodes(self, i: Complexes) -> Complexes:
        """The voltage of each supplied node."""
        if self._columns is None:
            return self._factors.solve(self._incidence @ (self._gather @ i))
        return self._columns @ (self._gather @ i)

    def across(self, i: Complexes, transposed: bool = False) -> Complexes:
        """The voltage across each connection. The transpose of Z differs from it where transformers shift the phase."""
        i = self._gather @ i
        if self._between is None:
            return (self._incidence.T @ self._factors.solve(self._incidence @ i, "T" if transposed else "N"))[
                self._pair
            ]
        return ((self._between.T if transposed else self._between) @ i)[self._pair]

    def of_functions(self, weights: csr_array) -> Complexes:
        """(connections, functions): the sensitivity of each sum in `weights @ v` to each connection's current."""
        if self._columns is None:
            return (self._incidence.T @ self._factors.solve(weights.T.toarray(), "T"))[self._pair]
        return (weights @ self._columns).T[self._pair]
