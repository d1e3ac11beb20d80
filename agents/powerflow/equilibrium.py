"""The droop equilibrium: the inverter powers that agree with the voltages which these same powers cause.

An inverter on a volt-var or volt-watt curve sets its power by its voltage, s = f(vm), and the power flow sets the
voltages by the powers, vm = g(s). The equilibrium is the fixed point s = f(g(s)). Arrays have one entry an inverter.
Powers are p + jq in MVA, positive when they are fed into the grid.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from agents.grid.arrays import Complexes, Floats, Signals
from agents.powerflow.flow import PowerFlow
from agents.powerflow.zbus import TOLERANCE_PU

ANDERSON_ITERATIONS, ANDERSON_MEMORY, ANDERSON_DAMPING = 30, 5, 0.8
DAMPED_ITERATIONS, MAX_FAILED_FLOWS = 5000, 6
COARSE_TOLERANCE_PU = 1e-3
"""The power flow's tolerance while the inverters are still far from their curves."""

Droop: TypeAlias = Callable[[Floats], Complexes]
"""f: the inverters' powers at given voltages of their buses, in pu."""
LinearSolver: TypeAlias = Callable[[Floats, Floats], Floats | None]
"""Solves A·x = b for a small, symmetric, positive semidefinite A. It may return None if A is singular."""


class InverterVoltages(Protocol):
    """g: a power flow in which only the inverters' powers change."""

    def __call__(self, sgen_mva: Complexes, tolerance_pu: float = 0.0) -> Floats | None:
        """The voltages at the inverters in pu (1 where not supplied), or None if there is no solution.

        It may stop once they change by less than `tolerance_pu`.
        """


class InverterFlow:
    """The power flow of one operating point, as `InverterVoltages`. It keeps its last solution."""

    sgen_mva: Complexes
    s: Complexes
    """The power into each node, in MVA."""

    def __init__(self, flow: PowerFlow, point: Signals, start: Complexes | None = None) -> None:
        """`start` has node voltages of the same switching state, from which the first solution begins."""
        self.flow, self.v = flow, start
        self._others, self._held = flow.with_chargers(flow.injection(point), point), flow.held(point)

    def __call__(self, sgen_mva: Complexes, tolerance_pu: float = 0.0) -> Floats | None:
        flow = self.flow
        self.sgen_mva, self.s = sgen_mva, flow.with_inverters(self._others, sgen_mva)
        self.v = flow.voltages(self.s, self._held, self.v, max(tolerance_pu, TOLERANCE_PU))
        if self.v is None:
            return None
        vm = np.abs(self.v[flow.node["sgen"]])
        return vm if flow.supplies_all else np.where(flow.supplied["sgen"], vm, 1.0)


def _least_squares(matrix: Floats, right: Floats) -> Floats:
    return np.linalg.lstsq(matrix, right, rcond=None)[0]


class DroopEquilibrium:
    """Finds the equilibrium of one step after another. Each search starts from the voltages of the one before."""

    def __init__(self, sn_mva: Floats, tolerance: float, linear_solver: LinearSolver = _least_squares) -> None:
        """`tolerance` bounds the Euclidean norm of the inverters' distances from their curves, in pu of `sn_mva`."""
        self._per_rating, self._tolerance = 1 / np.maximum(sn_mva, 1e-12), tolerance
        self._linear_solver = linear_solver
        self.vm_pu: Floats = np.ones(len(sn_mva))
        """The voltages at the inverters from which the next search starts."""
        self._needed_iterations = False

    def solve(self, voltages: InverterVoltages, droop: Droop) -> bool:
        """Whether an equilibrium was found. If so, the last call of `voltages` was at that equilibrium."""
        with np.errstate(all="ignore"):
            vm = self._anderson_iteration(voltages, droop)
            if vm is None and len(self.vm_pu):
                vm = self._damped_iteration(voltages, droop)
        self.vm_pu = np.ones_like(self.vm_pu) if vm is None else vm
        return vm is not None

    def _anderson_iteration(self, voltages: InverterVoltages, droop: Droop) -> Floats | None:
        """The fixed-point iteration with Anderson acceleration, which usually needs a few power flows."""
        s = droop(self.vm_pu)
        history: list[tuple[Complexes, Complexes]] = []
        # If the last search needed iterations, this one probably does too, and its first power flow can be coarse.
        tolerance_pu = COARSE_TOLERANCE_PU if self._needed_iterations else 0.0
        for _ in range(ANDERSON_ITERATIONS):
            if (vm := voltages(s, tolerance_pu)) is None:
                break
            step = droop(vm) - s
            residual = step * self._per_rating
            if (norm := np.vdot(residual, residual).real ** 0.5) < self._tolerance:
                self._needed_iterations = bool(history)
                return voltages(s) if tolerance_pu else vm
            if not np.isfinite(norm):
                break
            tolerance_pu = COARSE_TOLERANCE_PU * min(norm, 1.0)
            history = [*history[-ANDERSON_MEMORY:], (s + ANDERSON_DAMPING * step, residual)]
            s = self._extrapolated(history)
        return None

    def _extrapolated(self, history: list[tuple[Complexes, Complexes]]) -> Complexes:
        """The linear combination of past iterates for which the same combination of their residuals is least."""
        latest = history[-1][0]
        if len(history) == 1:
            return latest
        past = np.array(history).view(float)
        changes = past[-1] - past[:-1]
        iterates, residuals = changes[:, 0], changes[:, 1]
        weights = self._linear_solver(residuals.dot(residuals.T), residuals.dot(past[-1, 1]))
        return latest if weights is None else latest - weights.dot(iterates).view(complex)

    def _damped_iteration(self, voltages: InverterVoltages, droop: Droop) -> Floats | None:
        """Ramps the inverters up from zero, as real ones do. Steep curves on a weak grid overshoot in larger steps."""
        s = last_step = np.zeros(len(self.vm_pu), complex)
        if (vm := voltages(s)) is None:
            return None
        damping, failures = 0.2, 0
        for _ in range(DAMPED_ITERATIONS):
            step = droop(vm) - s
            if np.linalg.norm(step * self._per_rating) < self._tolerance:
                return vm
            damping = damping / 2 if np.vdot(step, last_step).real < 0 else min(damping * 1.1, 0.5)
            while (vm := voltages(s + damping * step)) is None:
                if (failures := failures + 1) > MAX_FAILED_FLOWS:
                    return None
                damping /= 4
            s, last_step = s + damping * step, step
        return None
