"""The circuit in one switching state: which nodes are supplied, and the admittances between them."""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from agents.grid.circuit import components
from agents.grid.tables import Grid
from agents.powerflow.voltage_dependence import NodeShares, node_shares

TOPOLOGY = ("line.in_service", "trafo.in_service", "switch.closed", "gen.in_service", "trafo.tap_pos")
"""The signals that decide the admittance matrix."""


def own_topology(grid: Grid) -> dict[str, np.ndarray]:
    """The switching state that the grid file has."""
    return {key: getattr(grid[key.split(".")[0]], key.split(".")[1]) for key in TOPOLOGY}


@dataclass(frozen=True)
class Network:
    """The bus-branch model of one switching state, per unit on 1 MVA. Buses that switches couple are one node.

    The `size` supplied nodes are numbered in this order: `pq` PQ nodes, `pv` PV nodes, then the slacks. All that is
    not supplied is at one extra node, whose number is `size`.
    """

    size: int
    pq: int
    pv: int
    bus_node: Ints
    """The node of each bus."""
    source_node: Ints
    """The node of each external grid, then of each generator; `size` if it is out of service."""
    ends: Ints
    """(branches, 2): the nodes at the ends of each branch of `Circuit`."""
    y: Complexes
    """(branches, 2, 2): each branch's admittance matrix, at the present tap positions."""
    on: Bools
    """Whether each branch is energised."""
    shunt: Complexes
    """The shunt admittance at each node."""
    fixed_mva: Complexes
    """The constant injection at each node."""
    held_vm_pu: Floats
    """The voltage set-point of an extended ward or a DC line at each node; NaN where there is none."""
    shares: NodeShares | None
    """How the nodes' injections depend on their voltages. None if they do not."""

    def entries(self) -> tuple[Ints, Ints, Complexes]:
        """The admittance matrix as rows, columns and values; repeated entries add."""
        ends, nodes = self.ends[self.on], np.arange(self.size)
        return (
            np.concatenate([ends[:, [0, 0, 1, 1]].ravel(), nodes]),
            np.concatenate([ends[:, [0, 1, 0, 1]].ravel(), nodes]),
            np.concatenate([self.y[self.on].ravel(), self.shunt[: self.size]]),
        )

    def dense(self) -> Complexes:
        """The admittance matrix, with an empty row and column for the extra node."""
        y = np.zeros((self.size + 1, self.size + 1), complex)
        rows, columns, values = self.entries()
        np.add.at(y, (rows, columns), values)
        return y


def assemble(grid: Grid, topology: Signals) -> Network:
    """The `Network` in the switching state `topology`. A node is supplied if it is connected to a slack."""
    circuit = grid.circuit
    closed = topology["switch.closed"].astype(bool)
    couples = circuit.switch_branch < 0
    couplers = circuit.switch_at[couples & closed]
    fused = components(len(circuit.live), couplers[circuit.live[couplers].all(axis=1)])

    switched = np.concatenate([topology["line.in_service"], topology["trafo.in_service"]]).astype(bool)
    on = np.concatenate([switched, circuit.in_service[len(switched) :]])
    open_end = np.zeros(circuit.ends.shape, bool)
    open_end[circuit.switch_branch[~couples & ~closed], circuit.switch_at[~couples & ~closed, 0]] = True
    # As in pandapower, a line to a bus that is out of service stays charged from its other end.
    open_end[: len(grid.line)] |= ~circuit.live[circuit.ends[: len(grid.line)]]
    on &= (circuit.live[circuit.ends] | open_end).all(axis=1)
    ends = fused[circuit.ends]
    ends[open_end] = len(fused) + np.arange(open_end.sum())
    count = len(fused) + int(open_end.sum())

    source_row = grid.bus.rows(np.concatenate([grid.ext_grid.bus, grid.gen.bus]))
    running = np.concatenate([grid.ext_grid.in_service, topology["gen.in_service"].astype(bool)])
    running &= circuit.live[source_row]
    slacks = fused[source_row[running & np.concatenate([grid.ext_grid.slack, grid.gen.slack])]]
    island = components(count, ends[on])
    supplied = np.isin(island, island[slacks])

    # 0: PQ, 1: PV, 2: slack, 3: not supplied.
    role = np.zeros(count, int)
    role[fused[source_row[running]]] = 1
    role[fused[~np.isnan(circuit.held_vm_pu)]] = 1
    role[slacks] = 2
    role[~supplied] = 3
    size = int(supplied.sum())
    number = np.minimum(np.argsort(np.argsort(role, kind="stable")), size)
    node = number[fused]

    def gather(values: Complexes) -> Complexes:
        total = np.zeros(size + 1, complex)
        np.add.at(total, node, values)
        return total

    shunt, out = circuit.shunt.copy(), grid.shunt.take(np.flatnonzero(~grid.shunt.connected(topology)))
    np.subtract.at(shunt, grid.bus.rows(out.bus), out.pz_mw - 1j * out.qz_mvar)
    held = np.full(size + 1, np.nan)
    np.fmax.at(held, node, circuit.held_vm_pu)
    on &= supplied[ends[:, 0]]
    return Network(
        size=size,
        pq=int((role == 0).sum()),
        pv=int((role == 1).sum()),
        bus_node=node[: len(grid.bus)],
        source_node=np.where(running, node[source_row], size),
        ends=number[ends],
        y=_tapped(grid, topology["trafo.tap_pos"]) * on[:, None, None],
        on=on,
        shunt=gather(shunt),
        fixed_mva=gather(circuit.fixed_mva),
        held_vm_pu=held,
        shares=node_shares(grid, node[: len(grid.bus)], size),
    )


def _tapped(grid: Grid, tap_pos: Floats) -> Complexes:
    """The branch admittances at these tap positions. A tap change acts as an ideal transformer at its winding."""
    trafo = grid.trafo
    step = trafo.tap_step_percent / 100
    ratio = (1 + (tap_pos - trafo.tap_neutral) * step) / (1 + (trafo.tap_pos - trafo.tap_neutral) * step)
    scale = np.ones(grid.circuit.ends.shape)
    scale[len(grid.line) + np.arange(len(trafo)), np.where(trafo.tap_on_hv, 0, 1)] = 1 / ratio
    return grid.circuit.y * scale[:, :, None] * scale[:, None, :]
