"""Stage 4: the steady-state grid. The inverters' local curves are solved to equilibrium with it."""

from typing import Protocol

import numpy as np

from agents.arrays import Bools, Complexes, Floats, Signals
from agents.grid import Grid
from agents.power.flow import PowerFlow, flows_by_topology
from cosim.devices import Response

CURVE_TOLERANCE = 1e-5
"""How far, as a share of its rating, an inverter may be from its curve."""
MAX_CURVE_ITERATIONS = 200
RESULTS = {
    "bus": ("vm_pu", "va_degree"),
    "line": ("loading_percent", "pl_mw"),
    "trafo": ("loading_percent", "pl_mw"),
    "trafo3w": ("loading_percent", "pl_mw"),
    "load": ("p_mw", "q_mvar"),
    "sgen": ("p_mw", "q_mvar"),
    "storage": ("p_mw",),
    "gen": ("p_mw", "q_mvar"),
    "ext_grid": ("p_mw", "q_mvar"),
}


class Solver(Protocol):
    """A power flow that is solved again and again with only the inverters changed."""

    def begin(self, point: Signals) -> None:
        """Take a step's operating point."""

    def solve(self, sgen_mva: Complexes) -> Floats | None:
        """The voltages at the inverters (1 where not supplied), or None if there is no solution."""

    def results(self) -> dict[str, Floats]:
        """The `RESULTS` of the last solution."""


class FastSolver:
    _flow: PowerFlow | None = None
    _v: Complexes | None = None

    def __init__(self, grid: Grid) -> None:
        self._flows = flows_by_topology(grid)

    def begin(self, point: Signals) -> None:
        self._point = point
        if (flow := self._flows(point)) is not self._flow:
            self._flow, self._v = flow, None
            self._cut_off: Bools | None = None if flow.supplied["sgen"].all() else ~flow.supplied["sgen"]
        self._base, self._held = flow.injection(point), flow.held(point)

    def solve(self, sgen_mva: Complexes) -> Floats | None:
        assert self._flow is not None
        self._sgen_mva, self._s = sgen_mva, self._flow.with_inverters(self._base, sgen_mva)
        self._v = self._flow.voltages(self._s, self._held, self._v)
        if self._v is None:
            return None
        vm = np.abs(self._v[self._flow.node["sgen"]])
        return vm if self._cut_off is None else np.where(self._cut_off, 1.0, vm)

    def results(self) -> dict[str, Floats]:
        assert self._flow is not None and self._v is not None
        point, supplied = self._point, self._flow.supplied
        return self._flow.results(point, self._s, self._v) | {
            "load.p_mw": point["load.p_mw"] * supplied["load"],
            "load.q_mvar": point["load.q_mvar"] * supplied["load"],
            "sgen.p_mw": self._sgen_mva.real * supplied["sgen"],
            "sgen.q_mvar": self._sgen_mva.imag * supplied["sgen"],
            "storage.p_mw": point["storage.p_mw"] * supplied["storage"],
        }


class SteadyGrid:
    def __init__(self, grid: Grid, solver: Solver) -> None:
        self._solver = solver
        self._vm = np.ones(len(grid.sgen))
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
        """Finds s = respond(vm(s)). Steep curves on a weak grid overshoot, so the step is Aitken's."""
        s = respond(self._vm)
        relaxation, last, least, cap = 0.7, None, np.inf, 1.0
        for iteration in range(MAX_CURVE_ITERATIONS):
            if (vm := self._solver.solve(s)) is None:
                return None
            step = respond(vm) - s
            residual = step * self._per_rating
            if (size := np.vdot(residual, residual).real) < CURVE_TOLERANCE**2:
                return vm
            if last is not None:
                change = residual - last
                relaxation *= -np.vdot(last, change).real / max(np.vdot(change, change).real, 1e-300)
            # Aitken's step can cycle across a curve's corner. Shorter steps cannot.
            if size >= least and iteration > 8:
                cap *= 0.7
            relaxation = min(relaxation, cap) if relaxation > 0 else cap / 2
            s, last, least = s + relaxation * step, residual, min(least, size)
        return None
