"""The three-phase power flow: the fixed-point iteration v ← v₀ − Z·i(v) on the nodes of the phase network.

Units are those of `agents.grid.phases`. `v` has a voltage for each node of `SwitchedPhases`, then 0 for the ground
and NaN for all that is not supplied. `s` has the nominal power that each connection draws, in MVA. A `point` is an
operating point, as in `agents.powerflow.flow`.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import splu

from agents.grid.arrays import Complexes, Floats, Ints, Signals
from agents.grid.phases import ABSENT, DEVICE_TABLES, ELEMENT_TABLES, NEUTRAL
from agents.grid.tables import Grid
from agents.powerflow.load_models import admittance, band_side, stacked_models
from agents.powerflow.phase_topology import LEAKAGE, assemble_phases, conductor_phases, phases_of

TOLERANCE_PU = 1e-9
"""The iteration has converged when no voltage changes by more than this."""
MAX_ITERATIONS = 100
FREE_ITERATIONS = 40
"""After this many iterations, a load that still crosses a discontinuity of its model keeps its admittance, because
neither side has a solution."""
MAX_FACTORISATIONS = 8
_BEYOND = np.array([0, complex(np.nan, np.nan)])


class PhaseFlow:
    """The power flow of a grid with `phases` in the switching state `topology`; see `assemble_phases`."""

    def __init__(self, grid: Grid, topology: Signals) -> None:
        self.grid, self.phases = grid, phases_of(grid)
        self.network = network = assemble_phases(grid, topology)
        conductors, entries, links = self.phases.conductors, self.phases.admittances, self.phases.connections
        self._models = stacked_models(links)
        self._primitives = csr_array((network.y, (entries.to, entries.of)), shape=(len(conductors.node),) * 2)
        starts = np.cumsum([0, *(len(grid[name]) for name in DEVICE_TABLES)])
        self._device = starts[links.table] + links.row
        self._charger_rows, self._heat_pump_rows = (
            grid.load.rows(grid.charger.index),
            grid.load.rows(grid.heat_pump.load),
        )
        is_source = self.phases.element_table == ELEMENT_TABLES.index("ext_grid")
        self._source_row = np.where(is_source, self.phases.element_row, -1)[conductors.element]

    def __deepcopy__(self, memo: dict[int, object]) -> "PhaseFlow":
        """No solution changes it, so the copies of a running simulation share it."""
        return self

    @cached_property
    def base_admittance(self) -> Complexes:
        """The admittance of each connection that is part of the factorised matrix, and is taken out of its current.

        It is a load's rated admittance where nothing else defines its nodes' voltages: at a floating neutral, or from
        an ungrounded bus to the ground. It is 0 elsewhere, because loads of constant power then converge faster.
        """
        phases, network, links = self.phases, self.network, self.phases.connections
        is_held = np.isin(np.arange(network.size + 1), [*network.conductor_node, network.size])
        floats = ~is_held[network.from_node] | ~is_held[network.to_node]
        is_wye = np.append(phases.node_phase, NEUTRAL)[links.to_node] == NEUTRAL
        floats |= phases.ungrounded[phases.node_bus[links.from_node]] & is_wye
        is_load = links.table == DEVICE_TABLES.index("load")
        rated_mva = np.append(self.grid.load.sn_mva, 0)[np.where(is_load, links.row, -1)].clip(min=1e-6)
        return (floats & network.connected) * rated_mva * links.share / links.rated_pu**2 + 0j

    def entries(self, base: Complexes | None = None) -> tuple[Ints, Ints, Complexes]:
        """The matrix with `base`, or else `base_admittance`, as rows, columns and values. Repeated entries add."""
        network, entries = self.network, self.phases.admittances
        base = self.base_admittance if base is None else base
        to, of, a, b = *network.conductor_node[[entries.to, entries.of]], network.from_node, network.to_node
        own = np.bincount(to[to == of], np.abs(network.y[to == of]), network.size)
        rows = np.concatenate([to, a, b, a, b, network.unsupplied])
        columns = np.concatenate([of, a, b, b, a, network.unsupplied])
        values = np.concatenate([network.y, base, base, -base, -base, LEAKAGE * own[network.unsupplied]])
        kept = (rows < network.size) & (columns < network.size) & (values != 0)
        return rows[kept], columns[kept], values[kept]

    @cached_property
    def factors(self) -> Any:
        """SciPy's LU factors of `entries`. `factors.solve(i)` is Z·i."""
        return self._factorise(self.base_admittance)

    def _factorise(self, base: Complexes) -> Any:
        rows, columns, values = self.entries(base)
        matrix = csc_array((values, (rows, columns)), shape=(self.network.size,) * 2)
        return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.001, relax=1, panel_size=1)

    def powers(self, point: Signals) -> Complexes:
        """`s` of an operating point, with its chargers and heat pumps if it has them apart from the loads."""
        grid = self.grid
        load = point["load.p_mw"] + 1j * point["load.q_mvar"]
        load[self._charger_rows] += point.get("charger.p_mw", 0)
        load[self._heat_pump_rows] += point.get("heat_pump.p_mw", point.get("heat_pump.thermostat_p_mw", 0))
        own_mvar = grid.storage.q_mvar * point.get("storage.in_service", grid.storage.in_service)
        storage = point["storage.p_mw"] + 1j * point.get("storage.q_mvar", own_mvar)
        fixed = [table.ps_mw + 1j * table.qs_mvar for table in (grid.motor, grid.ward)]
        drawn = np.concatenate([load, -point["sgen.p_mw"] - 1j * point["sgen.q_mvar"], storage, *fixed])
        return drawn[self._device] * self.phases.connections.share * self.network.connected

    def source_currents(self, source_vm_pu: Floats) -> Complexes:
        """The Norton current into each node, with the external grids at these voltages. v₀ is Z times it."""
        return self._into_nodes(self.network.conductor_node, self._primitives @ self._emf(source_vm_pu))

    def _emf(self, source_vm_pu: Floats) -> Complexes:
        has_voltage = self.network.conductor_node < self.network.size
        return self.phases.conductors.emf * np.append(source_vm_pu, 0)[self._source_row] * has_voltage

    def _into_nodes(self, nodes: Ints, i: Complexes) -> Complexes:
        total = np.zeros(self.network.size + 1, complex)
        np.add.at(total, nodes, i)
        return total[:-1]

    def across(self, v: Complexes) -> Complexes:
        """The voltage across each connection; 0 where it has no supply."""
        return v[self.network.from_node] - v[self.network.to_node]

    def admittances(self, s: Complexes, across: Complexes) -> Complexes:
        """The admittance that each connection has at the voltages `across`. Call it with NumPy's warnings off."""
        per_mw, per_mvar = admittance(self._models, np.abs(across))
        return s.real * per_mw - 1j * s.imag * per_mvar

    def voltages(
        self, s: Complexes, source_vm_pu: Floats, start: Complexes | None = None, tolerance_pu: float = TOLERANCE_PU
    ) -> Complexes | None:
        """`v`, or None if there is no solution. `start` is an earlier solution with the same nodes.

        If the iteration does not converge, it goes on with the connections' present admittances in the matrix.
        """
        network, base = self.network, self.base_admittance
        if not network.size:
            return _BEYOND.copy()
        norton = self.source_currents(source_vm_pu)
        with np.errstate(all="ignore"):
            try:
                v, solved = self._iterate(self.factors, base, s, norton, start, tolerance_pu)
                for attempt in range(0 if solved else MAX_FACTORISATIONS):
                    rated = s.conj() / self.phases.connections.rated_pu**2
                    base = np.where(s.real > 0, self.admittances(s, self.across(v)) if attempt else rated, base)
                    v, solved = self._iterate(self._factorise(base), base, s, norton, None, tolerance_pu)
                    if solved:
                        break
            except RuntimeError:  # The matrix is singular.
                return None
        return v if solved else None

    def _iterate(
        self, factors: Any, base: Complexes, s: Complexes, norton: Complexes, start: Complexes | None, tolerance: float
    ) -> tuple[Complexes, bool]:
        no_load, ends = factors.solve(norton), np.concatenate([self.network.from_node, self.network.to_node])
        v = np.concatenate([no_load, _BEYOND]) if start is None else start.copy()
        y, last_side, is_held = base, None, np.zeros(len(s), bool)
        for iteration in range(MAX_ITERATIONS):
            across = self.across(v)
            if iteration >= FREE_ITERATIONS:
                side = band_side(self.phases.connections, np.abs(across))
                is_held, last_side = is_held | (last_side is not None and side != last_side), side
            y = np.where(is_held, y, self.admittances(s, across))
            i = (y - base) * across
            after = no_load + factors.solve(self._into_nodes(ends, np.concatenate([-i, i])))
            change, v[:-2] = np.abs(after - v[:-2]).max(), after
            if not change >= tolerance:
                break
        return v, bool(change < tolerance)

    def solve(self, point: Signals, start: Complexes | None = None) -> tuple[Complexes, Complexes | None]:
        """`s` and `v` of a whole operating point."""
        s = self.powers(point)
        return s, self.voltages(s, point["ext_grid.vm_pu"], start)

    def drawn_mva(self, s: Complexes, v: Complexes) -> Complexes:
        """The power that each connection really draws at the voltages `v`."""
        across = self.across(v)
        with np.errstate(all="ignore"):
            return self.admittances(s, across).conj() * np.abs(across) ** 2

    def currents(self, v: Complexes, source_vm_pu: Floats) -> Complexes:
        """The current into each conductor, in pu."""
        return self._primitives @ (v[self.network.conductor_node] - self._emf(source_vm_pu))

    def element_mva(self, v: Complexes, i: Complexes) -> Complexes:
        """The power into each element: the losses of a branch or a shunt, and minus what an external grid feeds in."""
        total = np.zeros(len(self.phases.element_row), complex)
        np.add.at(total, self.phases.conductors.element, v[self.network.conductor_node] * i.conj())
        return total

    def loading_percent(self, i: Complexes) -> Floats:
        """(elements, 4): the loading of the phases a, b and c and of the neutral; NaN where there is none."""
        conductors = self.phases.conductors
        loading = np.full((len(self.phases.element_row), NEUTRAL + 1), np.nan)
        np.fmax.at(loading, (conductors.element, conductor_phases(self.phases)), np.abs(i) * conductors.percent)
        return loading

    @cached_property
    def bus_pairs(self) -> tuple[Ints, Ints, Floats]:
        """Two nodes for each bus and phase, as (buses, 3), and the factor from their difference to `bus_voltages`."""
        phases, nodes = self.phases, self.phases.bus_nodes
        following = np.where(
            np.roll(nodes, -1, axis=1) != ABSENT, np.roll(nodes, -1, axis=1), np.roll(nodes, 1, axis=1)
        )
        line_to_line = phases.ungrounded[:, None] & (following != ABSENT)
        reference = np.where(line_to_line, following, phases.bus_neutral[:, None])
        return self.network.node[nodes], self.network.node[reference], np.where(line_to_line, 3**-0.5, 1.0)

    def bus_voltages(self, v: Complexes) -> Complexes:
        """(buses, 3): the voltages that customers get, in pu; NaN for a phase that is absent or not supplied.

        They are from phase to neutral. At an ungrounded bus they are ab, bc and ca, in pu of `vn_kv`.
        """
        nodes, references, scale = self.bus_pairs
        return (v[nodes] - v[references]) * scale
