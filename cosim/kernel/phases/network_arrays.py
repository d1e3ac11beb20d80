"""A three-phase grid and its switching states, in the form in which the kernel reads them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.phases import DEVICE_TABLES, NEUTRAL
from agents.grid.signals import CLOSED_PHASES, PHASE_SIGNALS, Use, closed_phases, keys_with
from agents.grid.tables import Grid
from agents.powerflow.flow import KEPT_TOPOLOGIES
from agents.powerflow.load_models import load_models
from agents.powerflow.phase_controls import control_records
from agents.powerflow.phase_flow import PhaseFlow
from agents.powerflow.phase_topology import SwitchedPhases, conductor_phases, own_steps, phases_of
from cosim.kernel.device_arrays import size_of
from cosim.kernel.network_arrays import ENTRY
from cosim.kernel.phases.factor_arrays import factor_arrays, reference_taps, tapped_parts
from cosim.kernel.phases.results import EXT_GRID, LINE, TRAFO
from cosim.kernel.workspace import record_type, records

OUTPUTS = keys_with(Use.RECORDED, PHASE_SIGNALS)
STATE = ("line.in_service", "trafo.in_service", "switch.closed", "line.impedance", *CLOSED_PHASES, "shunt.step")
"""The signals of a switching state. The kernel follows the taps by itself."""
KEPT_ENTRIES = 500_000
"""The switching states that are kept have at most about this many admittances together."""

DEVICE = record_type(complexes="mva", floats="supplied_share", nodes="first_connection end_connection phases")
"""`mva` is the nominal power that it draws. `phases` has a bit for each phase that it has."""
CONNECTION = record_type(
    complexes="mva base",
    floats="share rated_pu constant_from constant_to",
    nodes="from_node to_node from_row to_row from_phase to_phase",
)
"""Its power is constant between two squared voltages. The rows are those of its nodes' currents in the factors."""
LOAD_MODEL = record_type(floats="rated_pu low_pu min_pu max_pu cutoff_pu z i p exponent at_min at_max")
ELEMENT = record_type(floats="base_ka", nodes="kind row first_conductor end_conductor phases", bools="energised")
"""`kind` is the place of its table in `ELEMENT_TABLES`."""
CONDUCTOR = record_type(
    complexes="emf_current",
    floats="percent",
    nodes="node phase terminal first_entry end_entry source",
    bools="of_source in_neutral",
)
PAIR = record_type(floats="scale", nodes="from_node to_node conductor")
REGULATOR = record_type(
    complexes="compensator",
    floats="gain drop limit_pu step_pu max_change delay_s vm_pu deadband_pu tap_min tap_max",
    ints="trafo_row first_sensor sensors selection",
)
CAPACITOR = record_type(
    floats="steps on off min_pu max_pu on_delay_s off_delay_s",
    ints="shunt_row kind first_voltage_sensor voltage_sensors voltage_selection first_current_sensor current_sensors "
    "current_selection",
)
CONTROLS = record_type(ints="start_ms step_ms step rounds", bools="is_reduced")
"""`start_ms` is the time of day at the start. `rounds` counts the power flows that the controls have seen in `step`.

`is_reduced` says that only the nodes of `reduced` have the last solution.
"""
_FLOATS = ("tap_state", "source_state", "capacitor.step", "phase.percent")
TYPES = {
    **dict.fromkeys((*OUTPUTS, *(f"given.{key}" for key in CLOSED_PHASES), *_FLOATS), np.dtype(float)),
    **dict.fromkeys(("phase.mva", "sensor.v", "sensor.i"), np.dtype(complex)),
    **{f"{name}.device": DEVICE for name in DEVICE_TABLES},
    **dict.fromkeys(("connection.active", "connection.reactive"), LOAD_MODEL),
    **dict.fromkeys(("source.node_currents", "conductor.admittances"), ENTRY),
    **dict.fromkeys(("bus.pairs", "sensors"), PAIR),
    **dict.fromkeys(("regulator.is_free", "sgen.senses_to_ground"), np.dtype(bool)),
    "connections": CONNECTION,
    "elements": ELEMENT,
    "conductors": CONDUCTOR,
    "regulators": REGULATOR,
    "capacitors": CAPACITOR,
    "controls": CONTROLS,
}


def run_arrays(grid: Grid, start_ms: int, step_ms: int) -> dict[str, np.ndarray]:
    """What no switching state changes, as a run begins. `start_ms` is the time of day."""
    phases = phases_of(grid)
    (active, reactive), (regulators, capacitors) = load_models(phases.connections), control_records(grid)
    return {
        "connection.active": records(LOAD_MODEL, len(active), active),
        "connection.reactive": records(LOAD_MODEL, len(reactive), reactive),
        "regulators": records(REGULATOR, len(regulators), regulators),
        "capacitors": records(CAPACITOR, len(capacitors), capacitors),
        "controls": records(CONTROLS, 1, start_ms=start_ms, step_ms=step_ms),
        "regulator.is_free": np.zeros(len(grid.trafo), bool),
        "sgen.senses_to_ground": phases.inverters.senses_to_ground.copy(),
        "capacitor.step": own_steps(grid),
        "switching_state": np.zeros(sum(size_of(grid, key) for key in STATE)),
        "tap_state": np.zeros(len(grid.trafo)),
        "source_state": np.zeros(len(grid.ext_grid)),
        "phase.percent": np.zeros(NEUTRAL + 1),
        "phase.mva": np.zeros(NEUTRAL + 1, complex),
        **{name: np.zeros(len(phases.sensors.conductor), complex) for name in ("sensor.v", "sensor.i")},
    }


def topology_of(grid: Grid, state: bytes, taps: Floats) -> dict[str, Floats]:
    """The kernel's `switching_state` and these taps, as `PhaseFlow` takes them."""
    cuts = np.cumsum([size_of(grid, key) for key in STATE])[:-1]
    topology = dict(zip(STATE, np.split(np.frombuffer(state), cuts), strict=True))
    return topology | closed_phases(topology) | {"trafo.tap_pos": taps}


def networks_by_state(grid: Grid) -> Callable[[bytes], tuple[SwitchedPhases, dict[str, np.ndarray]]]:
    """A function from the kernel's `switching_state` to its network and its arrays, which each use must copy."""

    @lru_cache(int(np.clip(KEPT_ENTRIES // len(phases_of(grid).admittances.y), 4, KEPT_TOPOLOGIES)))
    def network(state: bytes) -> tuple[SwitchedPhases, dict[str, np.ndarray]]:
        flow = PhaseFlow(grid, topology_of(grid, state, reference_taps(grid)))
        factors, rows = factor_arrays(flow)
        return flow.network, factors | _sources(flow, rows) | _elements(flow) | _devices(flow, rows)

    return network


def _sources(flow: PhaseFlow, rows: Ints) -> dict[str, np.ndarray]:
    """The Norton currents of each external grid at 1 pu."""
    currents = np.array([flow.source_currents(vm_pu) for vm_pu in np.eye(len(flow.grid.ext_grid))], ndmin=2)
    source, node = np.nonzero(currents)
    return {"source.node_currents": records(ENTRY, len(node), weight=currents[source, node], to=rows[node], of=source)}


def _bits(owner: Ints, phase: Ints, count: int) -> Ints:
    """For each of `count` owners, a bit for each of its phases."""
    has_phase = np.zeros((count, NEUTRAL + 1), np.int64)
    has_phase[owner, phase] = 1
    return has_phase @ (1 << np.arange(NEUTRAL + 1))


def _elements(flow: PhaseFlow) -> dict[str, np.ndarray]:
    grid, phases, network = flow.grid, flow.phases, flow.network
    conductors, entries, sensors, count = phases.conductors, phases.admittances, phases.sensors, len(phases.element_row)
    places = entries.to, network.conductor_node[entries.of]
    matrix = csr_array((network.y, places), (len(conductors.node), network.size + 1))
    phase, table = conductor_phases(phases), phases.element_table[conductors.element]
    bits, edges = _bits(conductors.element, phase, count), np.searchsorted(conductors.element, np.arange(count + 1))
    # Without a conductor of its own, the neutral carries what the phases leave.
    has_neutral = bits[conductors.element] >> NEUTRAL > 0
    in_neutral = (table == LINE) & (conductors.terminal == 0) & ((phase == NEUTRAL) == has_neutral)
    in_neutral |= (table == TRAFO) & (conductors.terminal > 0) & (phase != NEUTRAL)
    vn_kv = grid.bus.vn_kv[grid.bus.rows(np.append(grid.line.bus, grid.trafo.to_bus))]
    nodes, references, scale = (part.ravel() for part in flow.bus_pairs)
    sensor_nodes = {name: network.node[getattr(sensors, name)] for name in ("from_node", "to_node")}
    return {
        "conductor.admittances": records(ENTRY, matrix.nnz, weight=matrix.data, of=matrix.indices),
        "tapped.admittances": tapped_parts(flow, matrix, *places),
        "conductors": records(
            CONDUCTOR,
            len(phase),
            conductors,
            node=network.conductor_node,
            phase=phase,
            first_entry=matrix.indptr[:-1],
            end_entry=matrix.indptr[1:],
            of_source=table == EXT_GRID,
            source=phases.element_row[conductors.element],
            emf_current=flow.currents(np.zeros(network.size + 2, complex), np.ones(len(grid.ext_grid))),
            in_neutral=in_neutral,
        ),
        "elements": records(
            ELEMENT,
            count,
            kind=phases.element_table,
            row=phases.element_row,
            first_conductor=edges[:-1],
            end_conductor=edges[1:],
            phases=bits,
            energised=network.energised,
            base_ka=np.append(3**0.5 / vn_kv, np.zeros(count - len(vn_kv))),
        ),
        "bus.pairs": records(PAIR, len(nodes), from_node=nodes, to_node=references, scale=scale),
        "sensors": records(PAIR, len(sensors.conductor), conductor=sensors.conductor, **sensor_nodes),
    }


def _devices(flow: PhaseFlow, rows: Ints) -> dict[str, np.ndarray]:
    grid, network, links = flow.grid, flow.network, flow.phases.connections
    starts = np.cumsum([0, *(len(grid[name]) for name in DEVICE_TABLES)])
    device, count = starts[links.table] + links.row, starts[-1]
    share = links.share * _running(grid, device, network.connected)
    lost = np.bincount(device, links.share - share, count)
    edges = np.searchsorted(device, np.arange(count + 1))
    from_phase, to_phase = np.append(flow.phases.node_phase, NEUTRAL)[[links.from_node, links.to_node]]
    mva = np.zeros(count, complex)
    mva[starts[DEVICE_TABLES.index("motor")] :] = np.concatenate(
        [table.ps_mw + 1j * table.qs_mvar for table in (grid.motor, grid.ward)]
    )
    devices = records(
        DEVICE,
        count,
        mva=mva,
        supplied_share=(1 - lost) * (np.bincount(device, share, count) > 0),
        first_connection=edges[:-1],
        end_connection=edges[1:],
        phases=_bits(np.tile(device, 2), np.append(from_phase, to_phase), count),
    )
    is_constant = ((links.p == 1) & (links.z == 0) & (links.i == 0) & (links.exponent == 0)).all(axis=1)
    is_constant &= links.cutoff_pu == 0
    connections = records(
        CONNECTION,
        len(device),
        mva=mva[device] * share,
        base=flow.base_admittance,
        share=share,
        rated_pu=links.rated_pu,
        constant_from=(np.maximum(links.min_pu, links.low_pu) * links.rated_pu) ** 2,
        constant_to=(links.max_pu * links.rated_pu) ** 2 * is_constant,
        from_node=network.from_node,
        to_node=network.to_node,
        from_row=rows[network.from_node],
        to_row=rows[network.to_node],
        from_phase=np.where(from_phase == NEUTRAL, to_phase, from_phase),
        to_phase=np.where(from_phase == NEUTRAL, NEUTRAL, to_phase),
    )
    by_table = zip(DEVICE_TABLES, np.split(devices, starts[1:-1]), strict=True)
    return {"connections": connections} | {f"{name}.device": part for name, part in by_table}


def _running(grid: Grid, device: Ints, connected: Bools) -> Bools:
    """`connected`, but a load with a charger, a heat pump or a user's device stops if it lacks any of its phases."""
    carriers = np.setdiff1d(np.arange(len(grid.load)), grid.ordinary_load_rows)
    stopped = np.intersect1d(np.append(carriers, grid.load.rows(grid.charger.index)), device[~connected])
    return connected & ~np.isin(device, stopped)
