"""Solves the quadratic program of a large grid, or of one with generators, with Clarabel.

The linearised power flow stays in it as sparse equations, so its time grows about as the grid does. Its variables are
the columns, each node's relative change of voltage magnitude, each node's change of angle, and the slack variables.
"""

import clarabel
import numpy as np
from scipy import sparse

from agents.grid.arrays import Complexes, Floats
from agents.powerflow.derivatives import of_node_powers
from agents.powerflow.differentials import Differentials
from agents.powerflow.flow import PowerFlow
from agents.safety.quadratic import QpSolution, QpSolver, QuadraticProgram

FAR = 0.1
"""A limit that is further off than this only bounds the step. It needs no slack variable, which saves time."""
USABLE = clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved, clarabel.SolverStatus.MaxIterations
"""A solution that is not yet exact is still a step, which the AC power flow then checks."""


class SparseSolver(QpSolver):
    """The quadratic program with the linearised power flow as sparse equality constraints."""

    max_limits = 6000
    screening_distance = 1.0

    def __init__(self, flow: PowerFlow, s: Complexes, v: Complexes, program: QuadraticProgram) -> None:
        self._program, self._v, network = program, v[:-1], flow.network
        columns, limits, nodes = len(program.node), len(program.weight), network.size
        self._injection = sparse.csr_array((program.injection, (program.node, np.arange(columns))), (nodes, columns))
        self._scale = float(program.weight.max(initial=1.0))

        balanced = np.append(np.arange(network.pq + network.pv), np.arange(network.pq))
        factors = np.repeat([1, -1j], [network.pq + network.pv, network.pq])
        commanded = sparse.csr_array((-program.vm_pu, (program.node, np.arange(columns))), (nodes, columns))
        magnitudes = sparse.hstack([commanded, sparse.diags_array(np.abs(self._v), shape=(nodes, 2 * nodes))]).tocsr()
        angles = sparse.eye_array(nodes, columns + 2 * nodes, k=columns + nodes, format="csr")
        balance = self._matrix(of_node_powers(flow, v, balanced, factors))
        # Admittances differ by orders of magnitude. Scaled so, the program solves sooner than by Clarabel's own means.
        balance = sparse.diags_array(1 / abs(balance).max(axis=1).toarray().ravel()) @ balance
        equations = sparse.vstack([balance, magnitudes[network.pq :], angles[network.pq + network.pv :]])

        gradients = self._matrix(program.functions)
        self._effect, across = gradients[:limits], gradients[limits:-1]
        self._slope = np.append(program.slope, np.zeros(2 * nodes)) + gradients[[-1]].toarray()[0]
        losses = _loss_hessian(flow)
        self._hessian = sparse.block_diag([sparse.diags_array(program.diagonal), losses, losses], format="csr")
        self._hessian += across.T @ sparse.diags_array(program.curvature) @ across
        rows, places, values = program.tangents.entries
        tangents = sparse.csr_array((values, (rows, places)), (len(program.tangents.room), columns + 2 * nodes))

        self._soft = np.flatnonzero(program.excess > -FAR)
        slacks, width = len(self._soft), columns + 2 * nodes
        relaxed = sparse.csr_array((-np.ones(slacks), (self._soft, np.arange(slacks))), (limits, slacks))
        steps = sparse.eye_array(columns, width)
        rows_of_blocks = [[equations, None], [self._effect, relaxed], [tangents, None], [steps, None], [-steps, None]]
        self._rows = sparse.csc_matrix(sparse.block_array([*rows_of_blocks, [None, -sparse.eye_array(slacks)]]))
        self._equations = equations.shape[0]
        self._quadratic = sparse.csc_matrix(sparse.triu(self._hessian) / self._scale)
        self._quadratic.resize(width + slacks, width + slacks)

    def _matrix(self, functions: Differentials) -> sparse.csr_array:
        """Their gradients by all variables but the slack ones. dv is v times (relative magnitude + j·angle)."""
        at, shape = (functions.row, functions.node), (functions.count, len(self._v))
        by_voltage = sparse.csr_array((functions.by_voltage * self._v[functions.node], at), shape)
        by_column = sparse.csr_array((functions.by_injection, at), shape) @ self._injection
        matrix = sparse.hstack([by_column.real, by_voltage.real, -by_voltage.imag], format="csr")
        matrix.eliminate_zeros()
        return matrix

    def solve(self, excess: Floats, radius: float) -> QpSolution | None:
        program, limits = self._program, len(excess)
        excess = np.where(program.excess > -FAR, excess, excess.clip(max=0))
        upper, lower = program.upper.clip(max=radius), program.lower.clip(min=-radius)
        sides = np.concatenate(
            [np.zeros(self._equations), -excess, program.tangents.room, upper, -lower, 0 * self._soft]
        )
        cones = [clarabel.ZeroConeT(self._equations), clarabel.NonnegativeConeT(len(sides) - self._equations)]
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_iter, settings.direct_solve_method = False, 40, "qdldl"
        settings.tol_feas, settings.tol_gap_rel, settings.tol_gap_abs = 1e-7, 1e-6, 1e-10
        settings.equilibrate_enable = settings.iterative_refinement_enable = False
        linear = np.append(self._slope, program.weight[self._soft]) / self._scale
        found = clarabel.DefaultSolver(self._quadratic, linear, self._rows, sides, cones, settings).solve()
        if found.status not in USABLE:
            return None
        d, multipliers = np.array(found.x)[: len(self._slope)], np.array(found.z)[self._equations :] * self._scale
        cost_change = float((self._slope + self._hessian @ d / 2) @ d)
        step = d[: len(program.node)]
        of_limits, of_tangents = (
            multipliers[:limits].clip(max=program.weight),
            multipliers[limits:][: len(program.tangents.room)],
        )
        return QpSolution(step, cost_change, self._effect @ d, of_limits, of_tangents)


def _loss_hessian(flow: PowerFlow) -> sparse.sparray:
    """A branch loses about its conductance times the squared differences of magnitude and angle between its ends."""
    network = flow.network
    ends, y = network.ends[network.on], network.y[network.on]
    # A transformer's phase shift turns its two mutual admittances in opposite directions, and cancels in their product.
    series = np.sqrt(y[:, 0, 1] * y[:, 1, 0])
    conductance = (series.real * np.sign((series * y[:, 0, 0].conj()).real)).clip(min=0)
    entries = np.tile([1.0, -1.0], len(ends)), (np.arange(len(ends)).repeat(2), ends.ravel())
    incidence = sparse.csr_array(entries, (len(ends), network.size))
    return incidence.T @ sparse.diags_array(2 * conductance) @ incidence
