"""How an error in a node's power or in a source's voltage spreads over the branches, taken as plain admittances."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from agents.grid.arrays import Floats
from agents.powerflow.flow import PowerFlow

_COLUMNS_AT_ONCE = 256


def _branches(flow: PowerFlow) -> tuple[sparse.csc_array, sparse.csc_array]:
    """From the nodes' voltages to the branches' currents, and to the nodes'."""
    network = flow.network
    count = len(network.ends)
    entries = np.tile([1.0, -1.0], count), (np.arange(count).repeat(2), network.ends.ravel())
    incidence = sparse.csc_array(entries, (count, network.size + 1))
    carried = sparse.csc_array(sparse.diags_array(np.abs(network.y[:, 0, 1])) @ incidence)
    return carried, sparse.csc_array(incidence.T @ carried)


def reach(flow: PowerFlow) -> sparse.csr_array:
    """(branches, nodes): the squared share of a node's power that a branch carries. Shares under 1 % are 0."""
    (carried, nodal), free, blocks = _branches(flow), flow.network.pq + flow.network.pv, []
    if free:
        solve = splu(nodal[:free, :free]).solve
        for first in range(0, free, _COLUMNS_AT_ONCE):
            shares = carried[:, :free] @ solve(np.eye(free, min(_COLUMNS_AT_ONCE, free - first), -first))
            blocks.append(sparse.csr_array(np.where(np.abs(shares) > 0.01, shares**2, 0)))
    return sparse.hstack([*blocks, sparse.csr_array((carried.shape[0], flow.network.size - free))], "csr")


def drive(flow: PowerFlow) -> tuple[Floats, Floats]:
    """The spread of the current in each branch, and out of each source, if each held voltage has a spread of 1."""
    (carried, nodal), pq, size = _branches(flow), flow.network.pq, flow.network.size
    v = np.eye(size + 1, size - pq, -pq)
    if pq:
        v[:pq] = -splu(nodal[:pq, :pq]).solve(nodal[:pq, pq:size].toarray())
    return np.linalg.norm(carried @ v, axis=1), np.linalg.norm(nodal @ v, axis=1)[flow.network.source_node]
