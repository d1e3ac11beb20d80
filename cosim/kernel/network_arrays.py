"""One switching state of a grid, in the form in which the kernel's power flow reads it."""

import heapq
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from agents.grid.arrays import Signals
from agents.grid.tables import FIXED_LOADS, Grid
from agents.powerflow.degradation import with_impedance
from agents.powerflow.flow import KEPT_TOPOLOGIES, PowerFlow, base_current_ka
from agents.powerflow.kron import eliminate, sparse_matrix
from agents.powerflow.topology import TOPOLOGY, Network
from agents.powerflow.voltage_dependence import SHARES
from cosim.kernel.workspace import record_type, records

RESULTS = {
    "bus": ("vm_pu", "va_degree"),
    "line": ("loading_percent", "pl_mw", "p_from_mw", "q_from_mvar", "i_ka"),
    "trafo": ("loading_percent", "pl_mw", "p_hv_mw", "q_hv_mvar"),
    "trafo3w": ("loading_percent", "pl_mw"),
    "impedance": ("pl_mw",),
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_mw", "q_mvar"),
    "storage": ("p_mw",),
    "gen": ("p_mw", "q_mvar"),
    "ext_grid": ("p_mw", "q_mvar"),
    **dict.fromkeys(FIXED_LOADS, ("p_mw", "q_mvar")),
    "dcline": ("p_from_mw", "pl_mw"),
}
"""What a steady-state power flow gives. The signal table declares these columns, and the other recorded ones."""

NETWORK = record_type(floats="tolerance_mva", ints="size failures", bools="has_factors has_jacobian is_new is_solved")
ENTRY = record_type(complexes="weight", nodes="to of")
"""An entry of a sparse matrix, in the row `to` and the column `of`."""
BRANCH = record_type(
    complexes="y_ff y_ft y_tf y_tt", floats="from_percent to_percent from_ka to_ka", nodes="from_node to_node"
)
SOURCE = record_type(
    complexes="phasor",
    floats="p_share q_share q_offset",
    nodes="node",
    bools="is_scheduled holds_node",
)
FIXED_LOAD = record_type(complexes="constant_mva impedance_mva", ints="branch", nodes="node")
ZIP_SHARES = record_type(floats=" ".join(SHARES))
OUTPUTS = tuple(f"{table}.{column}" for table, columns in RESULTS.items() for column in columns)
_OF_NODES = ("fixed_mva", "others_mva", "mva", "v", "held", "no_load", "current")
TYPES = {
    **dict.fromkeys((*OUTPUTS, "switching_state"), np.dtype(float)),
    **dict.fromkeys((*(f"node.{name}" for name in _OF_NODES), "zbus.inverse"), np.dtype(complex)),
    **dict.fromkeys(("bus.node", "load.node", "sgen.node", "storage.node"), np.dtype(np.uint32)),
    **dict.fromkeys(("zbus.forward", "zbus.backward", "zbus.couplings", "admittances"), ENTRY),
    **dict.fromkeys(FIXED_LOADS, FIXED_LOAD),
    **dict.fromkeys(("node.shares", "load.shares"), ZIP_SHARES),
    "network": NETWORK,
    "branches": BRANCH,
    "sources": SOURCE,
}


class SwitchedNetwork(NamedTuple):
    """The power flow of one switching state, and the kernel's arrays of it that never change."""

    flow: PowerFlow
    constants: dict[str, np.ndarray]

    def arrays(self) -> dict[str, np.ndarray]:
        """These arrays, and new ones for a solution."""
        network = self.flow.network
        has_factors = not network.pv and len(self.constants["zbus.inverse"]) == network.pq
        return self.constants | {
            "network": records(NETWORK, 1, size=network.size, has_factors=has_factors, is_new=True),
            **{f"node.{name}": np.zeros(network.size + 1, complex) for name in ("others_mva", "mva")},
            **{f"node.{name}": np.zeros(network.pq, complex) for name in ("no_load", "current")},
            "node.v": np.full(network.size + 1, complex(np.nan, np.nan)),
            "node.held": network.held_vm_pu.astype(complex),
        }


def before_the_first_network(grid: Grid) -> dict[str, np.ndarray]:
    """The arrays with which the kernel asks for its first switching state."""
    return {"switching_state": np.zeros(sum(_state_sizes(grid))), "network": records(NETWORK, 1, is_new=True)}


def networks_by_state(grid: Grid) -> Callable[[bytes], SwitchedNetwork]:
    """A function from the kernel's `switching_state` to its network. It caches the most recent states."""
    cuts = np.cumsum(_state_sizes(grid))[:-1]

    @lru_cache(KEPT_TOPOLOGIES)
    def network(state: bytes) -> SwitchedNetwork:
        *switching, impedance_factors = np.split(np.frombuffer(state), cuts)
        topology = dict(zip(TOPOLOGY, switching, strict=True))
        flow = PowerFlow(with_impedance(grid, impedance_factors), topology)
        return SwitchedNetwork(flow, _elements(flow, topology) | _factors(flow.network))

    return network


def _state_sizes(grid: Grid) -> list[int]:
    return [*(len(grid[key.partition(".")[0]]) for key in TOPOLOGY), len(grid.line)]


def _elements(flow: PowerFlow, topology: Signals) -> dict[str, np.ndarray]:
    grid, network = flow.grid, flow.network
    # The kernel injects all of a battery's reactive power, and so takes the grid's own out of the constant injection.
    fixed_mva = network.fixed_mva.copy()
    np.add.at(fixed_mva, flow.node["storage"], 1j * grid.storage.q_mvar * grid.storage.in_service)
    starts, columns, values = flow.admittance_rows
    return {
        "bus.node": network.bus_node.astype(np.uint32),
        **{f"{name}.node": flow.node[name].astype(np.uint32) for name in ("load", "sgen", "storage")},
        **{name: _fixed_loads(flow, name, topology) for name in FIXED_LOADS},
        "node.fixed_mva": fixed_mva,
        "node.shares": records(ZIP_SHARES, network.size if network.shares else 0, network.shares),
        "load.shares": records(ZIP_SHARES, len(grid.load), grid.load) if network.shares else records(ZIP_SHARES, 0),
        "admittances": records(ENTRY, len(values), weight=values, of=columns),
        "admittances.start": starts.astype(np.uint32),
        "branches": _branches(grid, network),
        "sources": _sources(flow),
    }


def _branches(grid: Grid, network: Network) -> np.ndarray:
    base_ka, y = np.zeros(network.ends.shape), network.y
    base_ka[: len(grid.line)] = base_current_ka(grid.bus.vn_kv[grid.circuit.ends[: len(grid.line)]])
    at_ends = {"node": network.ends, "percent": grid.circuit.percent, "ka": base_ka}
    columns = {f"{end}_{name}": both[:, k] for name, both in at_ends.items() for k, end in enumerate(("from", "to"))}
    return records(BRANCH, len(y), y_ff=y[:, 0, 0], y_ft=y[:, 0, 1], y_tf=y[:, 1, 0], y_tt=y[:, 1, 1], **columns)


def _sources(flow: PowerFlow) -> np.ndarray:
    """The external grids, and then the generators. Of several at one node, the first sets its voltage."""
    node, size = flow.network.source_node, flow.network.size
    is_first = np.isin(np.arange(len(node)), np.unique(node, return_index=True)[1])
    return records(
        SOURCE,
        len(node),
        flow,
        phasor=flow.source_phasor,
        node=node,
        is_scheduled=np.append(np.zeros(len(flow.grid.ext_grid), bool), ~flow.grid.gen.slack) & (node < size),
        holds_node=is_first & (node < size),
    )


def _fixed_loads(flow: PowerFlow, name: str, topology: Signals) -> np.ndarray:
    grid = flow.grid
    table, branch = getattr(grid, name), np.array(-1)
    if name == "xward":
        # Its branch to the inner source follows the impedances in the circuit.
        first = len(grid.line) + len(grid.trafo) + 3 * len(grid.trafo3w) + len(grid.impedance)
        branch = np.where(table.in_service, first + np.arange(len(table)), -1)
    connected = table.connected(topology) if name == "shunt" else True
    return records(
        FIXED_LOAD,
        len(table),
        constant_mva=(table.ps_mw + 1j * table.qs_mvar) * connected,
        impedance_mva=(table.pz_mw + 1j * table.qz_mvar) * connected,
        branch=branch,
        node=flow.network.bus_node[grid.bus.rows(table.bus)],
    )


def _factors(network: Network) -> dict[str, np.ndarray]:
    """The triangular factors of the PQ nodes' admittances. They are empty where the Z-bus method does not apply."""
    rows, columns, values = network.entries()
    inner, edge = (rows < network.pq) & (columns < network.pq), (rows < network.pq) & (columns >= network.pq)
    size = 0 if network.pv else network.pq
    try:
        inverse, forward, backward = _factorise(size, *(x[inner & bool(size)] for x in (rows, columns, values)))
    except ZeroDivisionError:
        inverse, forward, backward = [], [], []
    return {
        "zbus.inverse": np.array(inverse, complex),
        "zbus.forward": np.array(forward, ENTRY),
        "zbus.backward": np.array(backward[::-1], ENTRY),
        "zbus.couplings": records(ENTRY, edge.sum(), weight=values[edge], to=rows[edge], of=columns[edge]),
    }


_Entries = list[tuple[complex, int, int]]


def _factorise(size: int, *entries: np.ndarray) -> tuple[list[complex], _Entries, _Entries]:
    """Gaussian elimination in the order of minimum degree, which leaves a radial grid without fill-in.

    Of equal nodes, the one that has waited longest goes first. So the feeders' entries alternate, and the processor can
    work on several at once.
    """
    matrix, inverse = sparse_matrix(size, *entries), [0j] * size
    forward: _Entries = []
    backward: _Entries = []
    queue = sorted((len(row), 0, node) for node, row in matrix.items())
    while matrix:
        degree, level, node = heapq.heappop(queue)
        if node in matrix and len(matrix[node]) == degree:
            neighbours, inverse[node], row, column = eliminate(matrix, node)
            for other, in_row, in_column in zip(neighbours, row, column, strict=True):
                forward.append((in_column, other, node))
                backward.append((in_row, node, other))
                heapq.heappush(queue, (len(matrix[other]), level + 1, other))
    return inverse, forward, backward
