"""The kernel's power flow for grids with PV nodes: Newton's method with the Jacobian of an earlier solution.

The unknowns are the angles of the PQ and PV nodes, and then the logarithms of the PQ nodes' voltages. The equations
are the active power of the same nodes, and then the reactive power of the PQ nodes. Where the iteration is slow, it
gives up, and the full Newton-Raphson method solves that step.
"""

import math
from typing import Any

import numpy as np

from agents.grid.arrays import Complexes
from agents.grid.portable import assign
from agents.powerflow.topology import Network
from cosim.kernel.substitution import squared, substitute
from cosim.kernel.workspace import record_type, records

MAX_ITERATIONS = 30
REAL_ENTRY = record_type(floats="weight", nodes="to of")
TYPES = {
    **dict.fromkeys(("jacobian.forward", "jacobian.backward"), REAL_ENTRY),
    **dict.fromkeys(("jacobian.inverse", "jacobian.work"), np.dtype(float)),
    **dict.fromkeys(("jacobian.equation", "jacobian.unknown", "admittances.start"), np.dtype(np.uint32)),
    "jacobian.v": np.dtype(complex),
}


def solve(arrays: Any) -> bool:
    """Solve for `node.mva`, from the last solution. False if there is no Jacobian, or if convergence is slow."""
    network, v, held, work = arrays["network"][0], arrays["jacobian.v"], arrays["node.held"], arrays["jacobian.work"]
    if not (network.has_jacobian and network.is_solved):
        return False
    pq, unknown = len(arrays["node.current"]), arrays["jacobian.unknown"]
    free, before = len(work) - pq, np.inf
    assign(v, arrays["node.v"])
    for k in range(pq, network.size):
        v[k] = v[k] * math.sqrt(squared(held[k]) / squared(v[k])) if k < free else held[k]
    for _ in range(MAX_ITERATIONS):
        mismatch = _mismatches(arrays, pq, free)
        if mismatch < network.tolerance_mva:
            assign(arrays["node.v"], v)
            network.failures = 0
            return True
        if not mismatch < before / 2:
            break
        before = mismatch
        substitute(arrays["jacobian.forward"], arrays["jacobian.inverse"], arrays["jacobian.backward"], work)
        for k in range(free):
            # (1 + jx) / (1 - jx) rotates the phasor by about 2x, and keeps the magnitude.
            x = work[unknown[k]] / 2
            scale = (1 + work[unknown[free + k]] if k < pq else 1.0) / (1 + x * x)
            v[k] *= complex((1 - x * x) * scale, 2 * x * scale)
    return False


def _mismatches(arrays: Any, pq: int, free: int) -> float:
    """Put the power mismatch of each equation into `jacobian.work`. Returns their Euclidean norm in MVA."""
    v, s, work, equation = (
        arrays["jacobian.v"],
        arrays["node.mva"],
        arrays["jacobian.work"],
        arrays["jacobian.equation"],
    )
    admittances, start, total = arrays["admittances"], arrays["admittances.start"], 0.0
    for k in range(free):
        current = 0j
        for entry in range(start[k], start[k + 1]):
            current += admittances[entry].weight * v[admittances[entry].of]
        lacking = s[k] - v[k] * current.conjugate()
        work[equation[k]] = lacking.real
        if k < pq:
            work[equation[free + k]] = lacking.imag
        total += squared(lacking) if k < pq else lacking.real**2
    return math.sqrt(total)


def jacobian_arrays(network: Network, v: Complexes) -> dict[str, np.ndarray] | None:
    """The factors of the Jacobian at the node voltages `v`; None if it is singular."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    (rows, columns, values), pq, free = network.entries(), network.pq, network.pq + network.pv
    terms = v[rows] * (values * v[columns]).conj()
    # Each term of a node's power depends on the voltage at its far end, and on the node's own.
    by_angle, by_magnitude = np.append(-1j * terms, 1j * terms), np.tile(terms, 2)
    rows, columns = np.tile(rows, 2), np.append(columns, rows)
    blocks = [
        (part(derivative)[kept], rows[kept] + first_row, columns[kept] + first_column)
        for part, first_row, row_count in ((np.real, 0, free), (np.imag, free, pq))
        for derivative, first_column, column_count in ((by_angle, 0, free), (by_magnitude, free, pq))
        for kept in [(rows < row_count) & (columns < column_count)]
    ]
    entries, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
    try:
        jacobian = sparse.csc_matrix((entries, (rows, columns)), (free + pq, free + pq))
        factors = splu(jacobian, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01)
    except RuntimeError:
        return None
    lower, upper, inverse = factors.L.tocoo(), factors.U.tocoo(), 1 / factors.U.diagonal()
    forward = records(REAL_ENTRY, lower.nnz, weight=lower.data, to=lower.row, of=lower.col)
    backward = records(REAL_ENTRY, upper.nnz, weight=upper.data * inverse[upper.row], to=upper.row, of=upper.col)
    return {
        "jacobian.forward": forward[lower.row > lower.col],
        "jacobian.backward": backward[np.flatnonzero(upper.row < upper.col)[::-1]],
        "jacobian.inverse": inverse,
        "jacobian.equation": factors.perm_r.astype(np.uint32),
        "jacobian.unknown": factors.perm_c.astype(np.uint32),
        "jacobian.work": np.zeros(free + pq),
        "jacobian.v": np.zeros(network.size + 1, complex),
    }
