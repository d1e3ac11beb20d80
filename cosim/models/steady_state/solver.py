"""The steady-state grid: a power flow, solved to equilibrium with the inverters' local curves."""

from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dposv

from agents.grid.arrays import Complexes, Floats, Signals
from agents.grid.tables import FIXED_LOADS, Grid
from agents.powerflow.degradation import with_impedance
from agents.powerflow.equilibrium import Droop, DroopEquilibrium, InverterFlow
from agents.powerflow.flow import PowerFlow, flows_by_topology
from cosim.results.columns import RESULTS

CURVE_TOLERANCE = 2e-5
"""How far, as a share of its rating, an inverter may be from its curve."""


class Solver(Protocol):
    """A power flow that is solved again and again with only the inverters changed."""

    def scale_lines(self, factor: Floats) -> None:
        """From now on, each line has this many times the grid's own impedance."""

    def begin(self, point: Signals) -> None:
        """Take a step's operating point."""

    def solve(self, sgen_mva: Complexes, tolerance_pu: float = 0.0) -> Floats | None:
        """The power flow of that operating point with these inverter powers; see `InverterVoltages`."""

    def results(self) -> dict[str, Floats]:
        """The `RESULTS` of the last solution."""


class NativeSolver:
    """The `Solver` on gridloop's own power flow."""

    _solution: InverterFlow | None = None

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
        flow, last = self._flows(point), self._solution
        self._solution = InverterFlow(flow, point, last.v if last and last.flow is flow else None)

    def solve(self, sgen_mva: Complexes, tolerance_pu: float = 0.0) -> Floats | None:
        assert self._solution is not None
        return self._solution(sgen_mva, tolerance_pu)

    def results(self) -> dict[str, Floats]:
        solution = self._solution
        assert solution is not None and solution.v is not None
        point, flow, supplied = self._point, solution.flow, solution.flow.supplied
        return {
            **flow.results(point, solution.s, solution.v),
            **self._idle,
            **self._fixed_loads(flow, solution.v),
            "load.p_mw": point["load.p_mw"] * supplied["load"],
            "load.q_mvar": point["load.q_mvar"] * supplied["load"],
            "sgen.p_mw": solution.sgen_mva.real * supplied["sgen"],
            "sgen.q_mvar": solution.sgen_mva.imag * supplied["sgen"],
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
    """Solves one step after another, each to the droop equilibrium."""

    def __init__(self, grid: Grid, solver: Solver) -> None:
        self._solver = solver
        self._equilibrium = DroopEquilibrium(grid.sgen.sn_mva, CURVE_TOLERANCE, _cholesky_solve)
        self._diverged = {
            f"{table}.{column}": np.full(len(grid[table]), np.nan)
            for table, columns in RESULTS.items()
            for column in columns
        }

    def advance(self, point: Signals, respond: Droop, dt_s: float) -> dict[str, Floats]:
        """The step's `RESULTS`, which are all NaN if it diverged. A steady state has no use for `dt_s`."""
        self._solver.begin(point)
        if not self._equilibrium.solve(self._solver.solve, respond):
            return dict(self._diverged)
        with np.errstate(all="ignore"):
            return self._solver.results()


def _cholesky_solve(matrix: Floats, right: Floats) -> Floats | None:
    """A `LinearSolver` that calls LAPACK directly. At this size, NumPy's solvers take several times as long."""
    _, solution, singular = dposv(matrix, right)
    return None if singular else solution
