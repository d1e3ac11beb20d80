"""Solves a small feeder's quadratic program with DAQP. The Z-bus eliminates the voltages, so it needs no SciPy."""

import numpy as np

from agents.grid.arrays import Complexes, Floats
from agents.powerflow.interface import Flow
from agents.powerflow.models import derivatives_of
from agents.safety.quadratic import QpSolution, QpSolver, QuadraticProgram
from agents.safety.working_set import minimised

SLACK_CURVATURE = 1e-3
"""DAQP needs a positive definite Hessian. This is a slack variable's entry, as a share of its weight."""
FIRST_LIMITS = 16
"""So many of the nearest limits are in the working set from the start, as are all broken ones."""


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
        if len(across):
            self._hessian += (across.T * program.curvature) @ across
        self._hessian.flat[:: count + 1] += program.diagonal

        self._scale = float(np.abs(program.injection).sum() / max(count, 1)) or flow.grid.supply_mva
        self._rows = np.zeros((limits + len(program.tangents.room), count + limits))
        self._rows[:limits, :count], self._rows[:limits, count:] = self._effect, -np.eye(limits)
        rows, columns, values = program.tangents.entries
        self._rows[limits + rows, columns] = values
        self._quadratic = np.diag(np.append(np.zeros(count), SLACK_CURVATURE * program.weight / self._scale))
        np.divide(self._hessian, self._scale, out=self._quadratic[:count, :count])
        self._linear = np.append(self._slope, program.weight) / self._scale
        # The working set carries over from one solution to the next.
        self._free, self._held = np.zeros(count + limits, bool), np.zeros(len(self._rows), bool)

    def solve(self, excess: Floats, radius: float, added: tuple[Floats, Floats] | None = None) -> QpSolution | None:
        """As `QpSolver.solve`. `added` is the slope and the Hessian of a further cost, which `cost_change` omits."""
        program, limits, count = self._program, len(excess), len(self._slope)
        upper = np.concatenate([np.minimum(program.upper, radius), np.full(limits, np.inf)])
        lower = np.concatenate([np.maximum(program.lower, -radius), np.zeros(limits)])
        linear, quadratic, room = self._linear, self._quadratic, np.concatenate([-excess, program.tangents.room])
        if added is not None:
            linear, quadratic = linear.copy(), quadratic.copy()
            linear[:count] += added[0] / self._scale
            quadratic[:count, :count] += added[1] / self._scale
        self._free[count:] |= excess > 0
        self._held[:limits] |= excess > 0
        self._held[np.argsort(-excess, kind="stable")[:FIRST_LIMITS]] = True
        if (found := minimised(quadratic, linear, self._rows, room, lower, upper, self._free, self._held)) is None:
            return None
        d, multipliers = found[0][:count], found[1] * self._scale
        cost_change = float((self._slope + self._hessian @ d / 2) @ d)
        return QpSolution(d, cost_change, self._effect @ d, multipliers[:limits], multipliers[limits:])
