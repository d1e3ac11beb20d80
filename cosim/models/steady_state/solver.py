"""Stage 4: the steady-state grid. The inverters' local curves are solved to equilibrium with it."""

from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dposv

from agents.grid.arrays import Bools, Complexes, Floats, Signals
from agents.grid.tables import FIXED_LOADS, Grid
from agents.powerflow.degradation import with_impedance
from agents.powerflow.flow import PowerFlow, flows_by_topology
from agents.powerflow.zbus import TOLERANCE_PU
from cosim.models.steady_state.devices import Response

CURVE_TOLERANCE = 2e-5
"""How far, as a share of its rating, an inverter may be from its curve."""
QUICK_ITERATIONS, SLOW_ITERATIONS, MAX_FAILURES = 30, 5000, 6
DAMPING = 0.8
MEMORY = 5
ROUGH_PU = 1e-3
RESULTS = {
    "bus": ("vm_pu", "va_degree"),
    "line": ("loading_percent", "pl_mw"),
    "trafo": ("loading_percent", "pl_mw"),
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


class Solver(Protocol):
    """A power flow that is solved again and again with only the inverters changed."""

    def scale_lines(self, factor: Floats) -> None:
        """From now on, each line has this many times the grid's own impedance."""

    def begin(self, point: Signals) -> None:
        """Take a step's operating point."""

    def solve(self, sgen_mva: Complexes, roughly_pu: float = 0.0) -> Floats | None:
        """The voltages at the inverters (1 where not supplied), or None if there is no solution.

        It may stop once they change by less than `roughly_pu`.
        """

    def results(self) -> dict[str, Floats]:
        """The `RESULTS` of the last solution."""


class NativeSolver:
    _flow: PowerFlow | None = None
    _v: Complexes | None = None

    def __init__(self, grid: Grid) -> None:
        self._grid, self._flows = grid, flows_by_topology(grid)
        self._fixed_bus = {name: grid.bus.rows(grid[name].bus) for name in FIXED_LOADS if len(grid[name])}
        # It has DC lines only if they are out of service.
        self._idle = {
            f"{name}.{column}": np.zeros(len(grid[name]))
            for name in (*FIXED_LOADS, "dcline")
            for column in RESULTS[name]
        }

    def scale_lines(self, factor: Floats) -> None:
        self._flows = flows_by_topology(with_impedance(self._grid, factor))

    def begin(self, point: Signals) -> None:
        self._point = point
        if (flow := self._flows(point)) is not self._flow:
            self._flow, self._v = flow, None
            self._cut_off: Bools | None = None if flow.supplied["sgen"].all() else ~flow.supplied["sgen"]
        self._base, self._held = flow.injection(point), flow.held(point)

    def solve(self, sgen_mva: Complexes, roughly_pu: float = 0.0) -> Floats | None:
        assert self._flow is not None
        self._sgen_mva, self._s = sgen_mva, self._flow.with_inverters(self._base, sgen_mva)
        self._v = self._flow.voltages(self._s, self._held, self._v, max(roughly_pu, TOLERANCE_PU))
        if self._v is None:
            return None
        vm = np.abs(self._v[self._flow.node["sgen"]])
        return vm if self._cut_off is None else np.where(self._cut_off, 1.0, vm)

    def results(self) -> dict[str, Floats]:
        assert self._flow is not None and self._v is not None
        point, supplied = self._point, self._flow.supplied
        return {
            **self._flow.results(point, self._s, self._v),
            **self._idle,
            **self._fixed_loads(self._flow, self._v),
            "load.p_mw": point["load.p_mw"] * supplied["load"],
            "load.q_mvar": point["load.q_mvar"] * supplied["load"],
            "sgen.p_mw": self._sgen_mva.real * supplied["sgen"],
            "sgen.q_mvar": self._sgen_mva.imag * supplied["sgen"],
            "storage.p_mw": point["storage.p_mw"] * supplied["storage"],
        }

    def _fixed_loads(self, flow: PowerFlow, v: Complexes) -> dict[str, Floats]:
        """What motors, wards and shunts draw at the node voltages `v`; 0 where they are cut off."""
        grid, results = self._grid, {}
        for name, rows in self._fixed_bus.items():
            table, at = getattr(grid, name), v[flow.network.bus_node[rows]]
            s = table.ps_mw + 1j * table.qs_mvar + (table.pz_mw + 1j * table.qz_mvar) * np.abs(at) ** 2
            if name == "xward":
                # Its branch to the inner source follows the impedances in the circuit.
                first = len(grid.line) + len(grid.trafo) + 3 * len(grid.trafo3w) + len(grid.impedance)
                s += np.where(table.in_service, at * flow.currents(v)[0, first : first + len(table)].conj(), 0)
            elif name == "shunt":
                s *= table.connected(self._point)
            s[np.isnan(at)] = 0
            results[f"{name}.p_mw"], results[f"{name}.q_mvar"] = s.real, s.imag
        return results


class SteadyGrid:
    def __init__(self, grid: Grid, solver: Solver) -> None:
        self._solver = solver
        self._vm, self._moved = np.ones(len(grid.sgen)), False
        self._per_rating = 1 / np.maximum(grid.sgen.sn_mva, 1e-12)
        self._nothing = {
            f"{table}.{column}": np.full(len(grid[table]), np.nan)
            for table, columns in RESULTS.items()
            for column in columns
        }

    def advance(self, point: Signals, respond: Response, dt_s: float) -> dict[str, Floats]:
        """The step's `RESULTS`, which are all NaN if it diverged. A steady state has no use for `dt_s`."""
        self._solver.begin(point)
        with np.errstate(all="ignore"):
            vm = self._equilibrium(respond)
            self._vm = np.ones_like(self._vm) if vm is None else vm
            return dict(self._nothing) if vm is None else self._solver.results()

    def _equilibrium(self, respond: Response) -> Floats | None:
        """Finds s = respond(vm(s)) by Anderson's method, and by creeping if that does not settle."""
        s = respond(self._vm)
        tried: list[tuple[Complexes, Complexes]] = []
        # While the inverters still move, a rough power flow will do. They do if they did in the step before.
        roughly_pu = ROUGH_PU * self._moved
        for _ in range(QUICK_ITERATIONS):
            if (vm := self._solver.solve(s, roughly_pu)) is None:
                break
            step = respond(vm) - s
            residual = step * self._per_rating
            if (size := np.vdot(residual, residual).real ** 0.5) < CURVE_TOLERANCE:
                self._moved = bool(tried)
                return self._solver.solve(s) if roughly_pu else vm
            roughly_pu = ROUGH_PU * min(size, 1.0)
            tried = [*tried[-MEMORY:], (s + DAMPING * step, residual)]
            s = _extrapolated(tried)
        return self._creep(respond) if len(s) else None

    def _creep(self, respond: Response) -> Floats | None:
        """Steep curves on a weak grid overshoot by far. Real inverters get there by ramping up slowly."""
        s = last_step = np.zeros(len(self._vm), complex)
        vm, damping, failures = self._solver.solve(s), 0.2, 0
        for _ in range(SLOW_ITERATIONS if vm is not None else 0):
            assert vm is not None
            step = respond(vm) - s
            if np.linalg.norm(step * self._per_rating) < CURVE_TOLERANCE:
                return vm
            damping = damping / 2 if np.vdot(step, last_step).real < 0 else min(damping * 1.1, 0.5)
            while (vm := self._solver.solve(s + damping * step)) is None:
                if (failures := failures + 1) > MAX_FAILURES:
                    return None
                damping /= 4
            s, last_step = s + damping * step, step
        return None


def _extrapolated(tried: list[tuple[Complexes, Complexes]]) -> Complexes:
    """The mix of the damped steps so far whose residuals, mixed alike, are least."""
    if len(tried) == 1:
        return tried[0][0]
    past = np.array(tried).view(float)
    changes = past[-1] - past[:-1]
    moves, residuals = changes[:, 0], changes[:, 1]
    _, weights, singular = dposv(residuals.dot(residuals.T), residuals.dot(past[-1, 1]))
    return tried[-1][0] if singular else tried[-1][0] - weights.dot(moves).view(complex)
