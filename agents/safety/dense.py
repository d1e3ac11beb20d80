"""Solves a small feeder's quadratic program with DAQP. The Z-bus eliminates the voltages, so it needs no SciPy."""

import daqp
import numpy as np

from agents.grid.arrays import Complexes, Floats, Ints
from agents.powerflow.flow import PowerFlow
from agents.safety.differentials import by_injections
from agents.safety.quadratic import QpSolution, QpSolver, QuadraticProgram

SLACK_CURVATURE = 1e-3
"""DAQP needs a positive definite Hessian. This is a slack variable's entry, as a share of its weight."""
_NO_BOUND = 1e30


class DenseSolver(QpSolver):
    """The quadratic program in the control variables alone, with dense sensitivity matrices."""

    max_limits = 150
    screening_distance = 0.1

    def __init__(
        self,
        flow: PowerFlow,
        s: Complexes,
        v: Complexes,
        program: QuadraticProgram,
        derivatives: tuple[Floats, Floats] | None = None,
    ) -> None:
        """`derivatives` replaces those from the Z-bus: the gradients of the functions, and the losses' Hessian."""
        self._program, limits, count = program, len(program.weight), len(program.node)
        gradients, self._hessian = derivatives or (
            (by_injections(flow, v, program.functions, s)[program.node] * program.injection[:, None]).real.T,
            _loss_hessian(flow, v, program.node, program.injection),
        )
        self._slope, self._effect, across = program.slope + gradients[-1], gradients[:limits], gradients[limits:-1]
        self._hessian += (across.T * program.curvature) @ across + np.diag(program.diagonal)

        self._scale = float(np.abs(program.injection).sum() / max(count, 1)) or flow.grid.supply_mva
        self._rows = np.zeros((limits + len(program.tangents.room), count + limits))
        self._rows[:limits] = np.hstack([self._effect, -np.eye(limits)])
        rows, columns, values = program.tangents.entries
        self._rows[limits + rows, columns] = values
        self._quadratic = np.diag(np.append(np.zeros(count), SLACK_CURVATURE * program.weight / self._scale))
        self._quadratic[:count, :count] = self._hessian / self._scale

    def solve(self, excess: Floats, radius: float, added: tuple[Floats, Floats] | None = None) -> QpSolution | None:
        """As `QpSolver.solve`. `added` is the slope and the Hessian of a further cost, which `cost_change` omits."""
        program, limits, unbounded = self._program, len(excess), np.full(len(self._rows), _NO_BOUND)
        upper = np.concatenate([program.upper.clip(max=radius), unbounded[:limits], -excess, program.tangents.room])
        lower = np.concatenate([program.lower.clip(min=-radius), np.zeros(limits), -unbounded])
        linear, quadratic, count = (
            np.append(self._slope, program.weight) / self._scale,
            self._quadratic,
            len(self._slope),
        )
        if added is not None:
            quadratic = quadratic.copy()
            linear[:count] += added[0] / self._scale
            quadratic[:count, :count] += added[1] / self._scale
        found, _, status, info = daqp.solve(quadratic, linear, self._rows, upper, lower, primal_tol=1e-8)
        if status < 1 or not np.isfinite(found).all():
            return None
        d, multipliers = found[:count], info["lam"][len(found) :] * self._scale
        cost_change = float((self._slope + self._hessian @ d / 2) @ d)
        return QpSolution(d, cost_change, self._effect @ d, multipliers[:limits], multipliers[limits:])


def _loss_hessian(flow: PowerFlow, v: Complexes, node: Ints, injection: Complexes) -> Floats:
    """The losses are about iᴴ·R·i, for the currents i that are fed in and the Hermitian part R of the Z-bus."""
    nodes, which = np.unique(node, return_inverse=True)
    free = np.flatnonzero(nodes < flow.network.pq)
    units, z = np.zeros((flow.network.pq, len(nodes)), complex), np.zeros((len(nodes), len(nodes)), complex)
    units[nodes[free], free] = 1
    z[free] = flow.zbus.z.solve(units)[nodes[free]]
    current = (injection / v[node]).conj()
    return (current.conj()[:, None] * (z + z.conj().T)[np.ix_(which, which)] * current).real
