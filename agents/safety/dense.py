"""Solves a small feeder's quadratic program with DAQP. The Z-bus eliminates the voltages, so it needs no SciPy."""

import daqp
import numpy as np

from agents.grid.arrays import Complexes, Floats
from agents.powerflow.interface import Flow
from agents.powerflow.models import derivatives_of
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
        flow: Flow,
        s: Complexes,
        v: Complexes,
        program: QuadraticProgram,
        derivatives: tuple[Floats, Floats] | None = None,
    ) -> None:
        """`derivatives` replaces those from the Z-bus: the gradients of the functions, and the losses' Hessian."""
        self._program, limits, count = program, len(program.weight), len(program.node)
        if derivatives is None:
            at = derivatives_of(flow, s, v)
            by_columns = at.by_injections(program.functions)[program.node] * program.injection[:, None]
            derivatives = by_columns.real.T, at.loss_hessian(program.node, program.injection)
        gradients, self._hessian = derivatives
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
