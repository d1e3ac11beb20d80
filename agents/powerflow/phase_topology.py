"""The phase network in one switching state: which nodes are supplied, and the admittances between them."""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from agents.grid.circuit import components
from agents.grid.phases import DEVICE_TABLES, ELEMENT_TABLES, GROUND, NEUTRAL, PhaseNetwork
from agents.grid.tables import Grid, Transformers

LEAKAGE = 1e-12
"""The admittance to ground of a node without supply, as a share of its own. It keeps the matrix invertible."""


@dataclass(frozen=True)
class SwitchedPhases:
    """One switching state. Its `size` nodes are the rows of the admittance matrix; coupled buses share them.

    Two more numbers follow: `size` is the ground, and `size + 1` stands for all that is absent or not supplied.
    """

    size: int
    node: Ints
    """For each node of `PhaseNetwork`, its number here. `ABSENT` and `GROUND` are valid indices too."""
    conductor_node: Ints
    """The node of each conductor. An open one has its own, and one without any voltage is at the ground."""
    y: Complexes
    """The present value of each entry of `Admittances`; 0 for an element that is out of service or cut off."""
    energised: Bools
    """For each element, whether it is in service and any of its conductors is supplied."""
    connected: Bools
    """For each connection, whether it has supply. An inverter or a battery needs that on all of its phases."""
    from_node: Ints
    to_node: Ints
    """The two nodes of each connection. Both are the ground where it is not `connected`."""
    unsupplied: Ints
    """The nodes of the matrix with no conducting path to a source, whose voltage is only induced."""


def phases_of(grid: Grid) -> PhaseNetwork:
    """The grid's phase network. Raises ValueError if the grid is balanced."""
    if grid.phases is None:
        raise ValueError("the grid has no phase data; set `phases: 3`")
    return grid.phases


def conductor_phases(phases: PhaseNetwork) -> Ints:
    """The phase of each conductor."""
    return np.append(phases.node_phase, NEUTRAL)[phases.conductors.node]


def own_steps(grid: Grid) -> Floats:
    """The signal `shunt.step` as the grid file has it. It is 1 for a shunt that no control switches."""
    step, capacitors = np.ones(len(grid.shunt)), phases_of(grid).capacitors
    step[capacitors.shunt_row] = capacitors.step
    return step


def assemble_phases(grid: Grid, topology: Signals) -> SwitchedPhases:
    """The network in the switching state `topology`, which has the signals of `TOPOLOGY`, and any of these:

    `shunt.step` has the steps in service of each shunt, and `line.impedance` a factor on each line's impedance.
    `line.closed_phases` and `trafo.closed_phases` are (elements, 3), and 0 where a phase is open at the first terminal.
    """
    phases = phases_of(grid)
    conductors, entries, links = phases.conductors, phases.admittances, phases.connections
    on, factor = _element_states(grid, topology)
    y = entries.y * (on[:, None] * factor[:, None] ** np.arange(3))[conductors.element[entries.to], entries.power]

    # An open conductor gets a node of its own. The ground is the last node, which `GROUND` indexes.
    is_open, nodes = _open_conductors(grid, topology), len(phases.node_bus)
    ground = nodes + int(is_open.sum())
    fused = np.append(_fused_nodes(grid, topology["switch.closed"]), ground)
    at = fused[conductors.node]
    at[is_open] = np.arange(nodes, ground)

    pairs = np.column_stack([at[entries.to], at[entries.of]])
    couples = (y != 0) & (pairs != ground).all(axis=1)
    sources = at[(conductors.emf != 0) & on[conductors.element] & (at != ground)]
    supplied = _reached(ground + 1, pairs[couples & _conducts(phases)], sources)

    has_supply = np.append(supplied[fused[:-1]] | (phases.node_phase == NEUTRAL), True)
    connected = _all_or_none(phases, has_supply[links.from_node] & has_supply[links.to_node])
    ends = np.column_stack([fused[links.from_node], fused[links.to_node]])
    bridges = ends[connected & (ends != ground).all(axis=1)]
    live = _reached(ground + 1, np.concatenate([pairs[couples], bridges]), sources)
    connected &= live[ends].any(axis=1)

    size = int(live.sum())
    number = np.where(live, np.cumsum(live) - 1, size)
    energised = on & (np.bincount(conductors.element, supplied[at], len(on)) > 0)
    reported = np.where(has_supply[:-1] & live[fused[:-1]], number[fused[:-1]], size + 1)
    from_node, to_node = np.where(connected, number[ends].T, size)
    return SwitchedPhases(
        size=size,
        node=np.append(reported, [size + 1, size]),
        conductor_node=number[at],
        y=y * live[pairs[:, 1]],
        energised=energised,
        connected=connected,
        from_node=from_node,
        to_node=to_node,
        unsupplied=number[live & ~supplied],
    )


def tapped_turns(trafo: Transformers, tap_pos: Floats) -> Floats:
    """The turns of each transformer's tapped winding, as a multiple of those at its neutral tap."""
    return 1 + (tap_pos - trafo.tap_neutral) * trafo.tap_step_percent / 100


def _element_states(grid: Grid, topology: Signals) -> tuple[Bools, Floats]:
    """For each element, whether it is in service, and the `factor` of `Admittances`."""
    phases, trafo = phases_of(grid), grid.trafo
    turns = tapped_turns(trafo, np.array([trafo.tap_pos, topology["trafo.tap_pos"]]))
    states = {
        "line": topology["line.in_service"],
        "trafo": topology["trafo.in_service"],
        "switch": topology["switch.closed"],
        "shunt": grid.shunt.in_service & grid.shunt.connected(topology),
    }
    factors = {
        "line": 1 / topology.get("line.impedance", np.ones(len(grid.line))),
        "trafo": turns[0] / turns[1],
        "shunt": topology.get("shunt.step", own_steps(grid)),
    }
    on, factor = np.ones(len(phases.element_row), bool), np.ones(len(phases.element_row))
    for code, name in enumerate(ELEMENT_TABLES):
        rows = phases.element_row[own := phases.element_table == code]
        on[own] = states.get(name, grid[name].in_service)[rows] > 0
        if name in factors:
            factor[own] = factors[name][rows]
    # As in pandapower, only a line stays charged from its other end when one of its buses is out of service.
    at_dead_bus = np.bincount(phases.conductors.element, _at_dead_bus(grid), len(on)) > 0
    return on & (~at_dead_bus | (phases.element_table == 0)), factor


def _at_dead_bus(grid: Grid) -> Bools:
    phases = phases_of(grid)
    return ~np.append(grid.bus.in_service[phases.node_bus], True)[phases.conductors.node]


def _open_conductors(grid: Grid, topology: Signals) -> Bools:
    phases, circuit = phases_of(grid), grid.circuit
    conductors, lines, branches = phases.conductors, len(grid.line), len(grid.line) + len(grid.trafo)
    closed = np.ones((len(phases.element_row), 2, NEUTRAL + 1), bool)
    closed[:lines, 0, :NEUTRAL] = topology.get("line.closed_phases", True)
    closed[lines:branches, 0, :NEUTRAL] = topology.get("trafo.closed_phases", True)
    opens = (topology["switch.closed"] == 0) & (circuit.switch_branch >= 0) & (circuit.switch_branch < branches)
    closed[circuit.switch_branch[opens], circuit.switch_at[opens, 0]] = False
    switched = closed[conductors.element, conductors.terminal.clip(max=1), conductor_phases(phases)]
    return (~switched | ~conductors.closed | _at_dead_bus(grid)) & (conductors.node != GROUND)


def _fused_nodes(grid: Grid, closed: Floats) -> Ints:
    """For each node, the lowest one that closed bus switches couple it to."""
    phases, circuit = phases_of(grid), grid.circuit
    buses = circuit.switch_at[(circuit.switch_branch < 0) & (closed > 0)]
    pairs = phases.bus_nodes[buses[grid.bus.in_service[buses].all(axis=1)]].transpose(0, 2, 1).reshape(-1, 2)
    return components(len(phases.node_bus), pairs[(pairs >= 0).all(axis=1)])


def _conducts(phases: PhaseNetwork) -> Bools:
    """The entries that carry supply: along a phase conductor, or between the windings of a transformer."""
    conductors, entries = phases.conductors, phases.admittances
    terminal = conductors.element * (conductors.terminal.max(initial=0) + 1) + conductors.terminal
    place = np.arange(len(terminal)) - np.searchsorted(terminal, terminal)
    table = phases.element_table[conductors.element[entries.to]]
    has_windings = np.isin(table, [ELEMENT_TABLES.index("trafo"), ELEMENT_TABLES.index("trafo3w")])
    is_phase = conductor_phases(phases) != NEUTRAL
    return is_phase[entries.to] & is_phase[entries.of] & (has_windings | (place[entries.to] == place[entries.of]))


def _reached(count: int, edges: Ints, sources: Ints) -> Bools:
    island = components(count, edges)
    return np.isin(island, island[sources])


def _all_or_none(phases: PhaseNetwork, has_supply: Bools) -> Bools:
    """`has_supply` of each connection, but False for all connections of an inverter or a battery that lacks any."""
    links = phases.connections
    device = links.row * len(DEVICE_TABLES) + links.table
    trips = np.isin(links.table, [DEVICE_TABLES.index("sgen"), DEVICE_TABLES.index("storage")])
    return has_supply & ~np.isin(device, device[trips & ~has_supply])
