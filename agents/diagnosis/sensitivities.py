"""How an error in a node's power or a source's voltage changes the branch currents, in a linear network model."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from agents.grid.arrays import Floats
from agents.powerflow.flow import PowerFlow

_COLUMNS_AT_ONCE = 256


def _branches(flow: PowerFlow) -> tuple[sparse.csc_array, sparse.csc_array]:
    """The admittance matrices from node voltages to branch currents, and to node currents."""
    network = flow.network
    count = len(network.ends)
    entries = np.tile([1.0, -1.0], count), (np.arange(count).repeat(2), network.ends.ravel())
    incidence = sparse.csc_array(entries, (count, network.size + 1))
    branch_admittance = sparse.csc_array(sparse.diags_array(np.abs(network.y[:, 0, 1])) @ incidence)
    return branch_admittance, sparse.csc_array(incidence.T @ branch_admittance)


def squared_distribution_factors(flow: PowerFlow) -> sparse.csr_array:
    """(branches, nodes): the squared share of a node's power that a branch carries. Shares under 1 % are 0."""
    (branch_admittance, nodal), free, blocks = _branches(flow), flow.network.pq + flow.network.pv, []
    if free:
        solve = splu(nodal[:free, :free]).solve
        for first in range(0, free, _COLUMNS_AT_ONCE):
            shares = branch_admittance[:, :free] @ solve(np.eye(free, min(_COLUMNS_AT_ONCE, free - first), -first))
            blocks.append(sparse.csr_array(np.where(np.abs(shares) > 0.01, shares**2, 0)))
    return sparse.hstack([*blocks, sparse.csr_array((branch_admittance.shape[0], flow.network.size - free))], "csr")


def current_std(flow: PowerFlow) -> tuple[Floats, Floats]:
    """The standard deviation of each branch's and each source's current, per unit of that of the source voltages."""
    (branch_admittance, nodal), pq, size = _branches(flow), flow.network.pq, flow.network.size
    v = np.eye(size + 1, size - pq, -pq)
    if pq:
        v[:pq] = -splu(nodal[:pq, :pq]).solve(nodal[:pq, pq:size].toarray())
    return np.linalg.norm(branch_admittance @ v, axis=1), np.linalg.norm(nodal @ v, axis=1)[flow.network.source_node]
