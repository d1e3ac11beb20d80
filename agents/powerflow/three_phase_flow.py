"""A controller's model of a three-phase grid: the `Flow` interface on `PhaseFlow`, with each phase's limits.

`v` is that of `PhaseFlow`. `s` has the power of each connection, and then the voltage of each external grid.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Self, cast

import numpy as np

from agents.grid.arrays import Complexes, Floats, Ints, Signals
from agents.grid.phases import BY_TIME, DEVICE_TABLES, ELEMENT_TABLES
from agents.grid.signals import CLOSED_PHASES, closed_phases
from agents.grid.tables import Grid
from agents.powerflow.limits import Limits
from agents.powerflow.phase_controls import settle
from agents.powerflow.phase_flow import PhaseFlow
from agents.powerflow.phase_impedances import ConnectionImpedances
from agents.powerflow.phase_quantities import PhaseQuantities
from agents.powerflow.phase_topology import own_steps, phases_of
from agents.powerflow.topology import TOPOLOGY

KEPT_TOPOLOGIES = 24
PHASE_TOPOLOGY = (*TOPOLOGY, "shunt.step", *CLOSED_PHASES)
"""The signals that decide the admittance matrix. Those beyond `TOPOLOGY` may be absent."""


class ThreePhaseFlows:
    """The `Flows` of a grid with `phases`."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._defaults = {key: np.ones(len(grid[key.split(".")[0]])) for key in PHASE_TOPOLOGY}
        self._defaults["shunt.step"] = own_steps(grid)
        self._cuts = np.cumsum([len(values) for values in self._defaults.values()])[:-1]
        self._cached = lru_cache(KEPT_TOPOLOGIES)(self._build)

    def __call__(self, signals: Signals) -> "ThreePhaseFlow":
        state = [signals.get(key, default) for key, default in self._defaults.items()]
        return self._cached(np.concatenate(state, dtype=float).tobytes())

    def _build(self, state: bytes) -> "ThreePhaseFlow":
        topology = dict(zip(PHASE_TOPOLOGY, np.split(np.frombuffer(state), self._cuts), strict=True))
        return ThreePhaseFlow(self._grid, topology, self)


class ThreePhaseFlow:
    """The power flow in the switching state `topology`. `flows` gives those at other taps and capacitor steps."""

    def __init__(self, grid: Grid, topology: Signals, flows: Callable[[Signals], "ThreePhaseFlow"]) -> None:
        self.grid, self.topology, self._flows = grid, topology, flows
        self.solver = solver = PhaseFlow(grid, {**topology, **closed_phases(topology)})
        phases, network = solver.phases, solver.network
        self.size, self._connections = network.size, len(network.connected)

        starts = np.cumsum([0, *(len(grid[name]) for name in DEVICE_TABLES)])
        devices, sources = starts[-1], np.arange(len(grid.ext_grid))
        self.ports = int(devices + len(sources) + 1)
        self.connection_port: Ints = starts[phases.connections.table] + phases.connections.row
        has_supply = np.bincount(self.connection_port, network.connected, devices) > 0
        ports = np.split(np.where(has_supply, np.arange(devices), self.ports - 1), starts[1:-1])
        self.port = {name: ports[DEVICE_TABLES.index(name)] for name in ("load", "sgen", "storage")}
        self.port["charger"] = self.port["load"][grid.load.rows(grid.charger.index)]
        self.port["heat_pump"] = self.port["load"][grid.load.rows(grid.heat_pump.load)]
        self.supplied = {name: port < self.ports - 1 for name, port in self.port.items()}
        self.supplies_all = all(mask.all() for mask in self.supplied.values())
        running = network.energised[phases.element_table == ELEMENT_TABLES.index("ext_grid")]
        self.source_port = np.append(
            np.where(running, devices + sources, self.ports - 1), [self.ports - 1] * len(grid.gen)
        )
        self.source_port = self.source_port.astype(np.int64)
        regulates = grid.trafo.controllable[phases.regulators.trafo_row].any()
        self.has_controls = bool(regulates or (phases.capacitors.kind != BY_TIME).any())
        self._limits: Limits | None = None
        self._shared = _Shared(solver)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """No solution changes it, so the copies of a running simulation share it."""
        return self

    @property
    def quantities(self) -> PhaseQuantities:
        return self._shared.quantities

    @property
    def impedances(self) -> ConnectionImpedances:
        return self._shared.impedances

    @property
    def limits(self) -> Limits:
        return self._limits or self.quantities.limits

    def with_limits(self, limits: Limits) -> Self:
        other = copy.copy(self)
        other._limits = limits
        return other

    def settled(self, point: Signals) -> Self:
        if not self.has_controls:
            return self
        found = settle(
            self._shared.without_clocks, self.topology, point, flow_of=lambda state: self._flows(state).solver
        )
        return cast(Self, self._flows(found.topology).with_limits(self.limits))

    def solve(self, point: Signals, start: Complexes | None = None) -> tuple[Complexes, Complexes | None]:
        s, v = self.solver.solve(point, start)
        return np.append(s, point["ext_grid.vm_pu"]), v

    def unloaded(self, point: Signals) -> tuple[Complexes, Complexes | None]:
        s = np.zeros(self._connections, complex)
        return np.append(s, point["ext_grid.vm_pu"]), self.solver.voltages(s, point["ext_grid.vm_pu"])

    def parts(self, s: Complexes) -> tuple[Complexes, Floats]:
        """The powers of the connections, and the voltages of the external grids."""
        return s[: self._connections], s[self._connections :].real

    def excess(self, s: Complexes, v: Complexes) -> Floats:
        vm_pu, loading_pu, unbalance_pu = self.quantities.limited(v)
        sources = self.source_power(s, v) if self.limits.of_sources else np.zeros((2, len(self.source_port)))
        return self.limits.excess(vm_pu, loading_pu, *sources, unbalance_pu)

    def losses_mw(self, v: Complexes) -> float:
        return float(np.vdot(self.quantities.passive_admittance @ v[:-1], v[:-1]).real)

    def source_power(self, s: Complexes, v: Complexes) -> tuple[Floats, Floats]:
        mva = self.quantities.source_mva(v, self.parts(s)[1])
        return mva.real, mva.imag

    def inverter_vm_pu(self, v: Complexes) -> Floats:
        links = self.solver.phases.connections
        own = links.table == DEVICE_TABLES.index("sgen")
        weighted = np.abs(self.solver.across(v)) / links.rated_pu * links.share
        return np.where(self.supplied["sgen"], np.bincount(links.row[own], weighted[own], len(self.grid.sgen)), np.nan)

    def results(self, point: Signals, s: Complexes, v: Complexes) -> dict[str, Floats]:
        return self.quantities.results(v, self.parts(s)[1])


class _Shared:
    """What is worked out on first use, and is the same for each copy of a power flow with other bounds."""

    def __init__(self, solver: PhaseFlow) -> None:
        self._solver = solver

    @cached_property
    def quantities(self) -> PhaseQuantities:
        return PhaseQuantities(self._solver)

    @cached_property
    def impedances(self) -> ConnectionImpedances:
        return ConnectionImpedances(self._solver)

    @cached_property
    def without_clocks(self) -> Grid:
        """The grid without the capacitor controls that follow the time of day, which a plan does not have."""
        phases = phases_of(self._solver.grid)
        kept = phases.capacitors.kind != BY_TIME
        capacitors = replace(phases.capacitors, **{name: x[kept] for name, x in vars(phases.capacitors).items()})
        return replace(self._solver.grid, phases=replace(phases, capacitors=capacitors))
