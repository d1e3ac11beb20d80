"""The admittance matrix of one switching state, and the places of the entries of its triangular factors."""

from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from agents.grid.arrays import Floats, Ints
from agents.grid.tables import Grid
from agents.powerflow.phase_flow import PhaseFlow
from agents.powerflow.phase_topology import tapped_turns
from cosim.kernel.network_arrays import ENTRY
from cosim.kernel.workspace import record_type, records

COLUMN = record_type(ints="first_entry end_entry first_lower end_lower first_upper end_upper")
"""Where a node's column lies in the matrix and in the two factors."""
TAPPED = record_type(
    complexes="whole weight", floats="turns tap_neutral tap_step_percent", nodes="entry trafo_row power"
)
"""The part `weight` of an entry that changes with a tap. `whole` and `turns` are those at the `reference_taps`."""
REDUCED = record_type(complexes="sum", nodes="node row")
TYPES = {
    **dict.fromkeys(("tapped.matrix", "tapped.admittances"), TAPPED),
    "matrix": ENTRY,
    "columns": COLUMN,
    "column.order": np.dtype(np.uint32),
    "reduced": REDUCED,
    "reduced.z": np.dtype(complex),
}


def reference_taps(grid: Grid) -> Floats:
    """Positions between the taps and all different, so that no entry of the factors is 0 by chance."""
    return grid.trafo.tap_pos + grid.trafo.controllable * np.linspace(0.1, 0.4, len(grid.trafo))


def factor_arrays(flow: PhaseFlow) -> tuple[dict[str, np.ndarray], Ints]:
    """What `factorise` needs, and the row of each node's current. Without factors, the arrays are empty."""
    size = flow.network.size
    try:
        factors = flow.factors if size else None
    except RuntimeError:  # The matrix is singular.
        factors = None
    if factors is None:
        types = TYPES | {"zbus.forward": ENTRY, "zbus.backward": ENTRY, "zbus.inverse": np.dtype(complex)}
        return {name: np.zeros(0, kind) for name, kind in types.items()}, np.arange(size + 1)
    node = np.argsort(factors.perm_c)
    row = np.append(node[factors.perm_r], size)
    to, of, values = flow.entries()
    matrix = csc_array((values, (row[to], of)), (size, size))
    (lower, below), (upper, above) = (_off_the_diagonal(each, node) for each in (factors.L, factors.U))
    above, columns = len(upper) - above, np.empty(size, COLUMN)
    columns[node] = records(
        COLUMN, size, first_lower=below[:-1], end_lower=below[1:], first_upper=above[1:], end_upper=above[:-1]
    )
    columns["first_entry"], columns["end_entry"] = matrix.indptr[:-1], matrix.indptr[1:]

    # Where few nodes have a device, a dense matrix between them is quicker than the sparse factors of all.
    loaded = np.setdiff1d(np.append(flow.network.from_node, flow.network.to_node), size)
    loaded = loaded[: len(loaded) if len(loaded) ** 2 < len(lower) + len(upper) else 0]
    to_node, of_node = flow.network.conductor_node[[flow.phases.admittances.to, flow.phases.admittances.of]]
    return {
        "matrix": records(ENTRY, matrix.nnz, weight=matrix.data, to=matrix.indices),
        "tapped.matrix": tapped_parts(flow, matrix.T, of_node, row[to_node]),
        "columns": columns,
        "column.order": node.astype(np.uint32),
        "zbus.forward": lower,
        "zbus.inverse": np.zeros(size, complex),
        "zbus.backward": upper[::-1].copy(),
        "reduced": records(REDUCED, len(loaded), node=loaded, row=row[loaded]),
        "reduced.z": np.zeros(len(loaded) ** 2, complex),
    }, row


def _off_the_diagonal(factor: Any, node: Ints) -> tuple[np.ndarray, Ints]:
    """A factor's entries without their values, by column and then by row, and where each column begins."""
    places = factor.sorted_indices().tocoo()
    row, column = (each[places.row != places.col] for each in (places.row, places.col))
    return records(ENTRY, len(row), to=node[row], of=node[column]), np.searchsorted(column, np.arange(len(node) + 1))


def tapped_parts(flow: PhaseFlow, matrix: csr_array, rows: Ints, columns: Ints) -> np.ndarray:
    """The `TAPPED` parts of a matrix, in which the entries of `Admittances` add up at these rows and columns."""
    grid, entries, (height, width) = flow.grid, flow.phases.admittances, matrix.shape
    trafo_row = flow.phases.conductors.element[entries.to] - len(grid.line)
    moves = np.isin(trafo_row, np.flatnonzero(grid.trafo.controllable)) & (entries.power > 0) & (flow.network.y != 0)
    at = np.flatnonzero(moves & (rows < height) & (columns < width))
    places = np.arange(height).repeat(np.diff(matrix.indptr)) * width + matrix.indices
    entry, trafos = np.searchsorted(places, rows[at] * width + columns[at]), grid.trafo.take(trafo_row[at])
    return records(
        TAPPED,
        len(at),
        trafos,
        whole=matrix.data[entry],
        weight=flow.network.y[at],
        turns=tapped_turns(trafos, reference_taps(grid)[trafo_row[at]]),
        entry=entry,
        trafo_row=trafo_row[at],
        power=entries.power[at],
    )
