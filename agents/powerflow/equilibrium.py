"""The droop equilibrium: the inverter powers that agree with the voltages which these same powers cause.

An inverter on a volt-var or volt-watt curve sets its power by its voltage, s = f(vm), and the power flow sets the
voltages by the powers, vm = g(s). The equilibrium is the fixed point s = f(g(s)). Arrays have one entry an inverter.
Powers are p + jq in MVA, positive when they are fed into the grid.

The search asks for one power flow at a time, so that any power flow can serve it. The simulator compiles it into its
kernel. Controllers run the same functions with NumPy, through `DroopEquilibrium`.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

import numpy as np

from agents.grid.arrays import Complexes, Floats, Signals
from agents.grid.portable import add_scaled, assign, fill, inner, multiply
from agents.powerflow.flow import PowerFlow
from agents.powerflow.zbus import TOLERANCE_PU

ANDERSON_ITERATIONS, ANDERSON_MEMORY, ANDERSON_DAMPING = 30, 5, 0.8
DAMPED_ITERATIONS, MAX_FAILED_FLOWS = 5000, 6
COARSE_TOLERANCE_PU = 1e-3
"""The power flow's tolerance while the inverters are still far from their curves."""

Droop: TypeAlias = Callable[[Floats], Complexes]
"""f: the inverters' powers at given voltages of their buses, in pu."""

FOUND, NOT_FOUND, TRY_AGAIN = range(3)
"""What `continue_search` answers."""
SEARCH = np.dtype(
    [(name, "f8") for name in ("tolerance", "flow_tolerance_pu", "damping")]
    + [(name, "i8") for name in ("iterations", "failures")]
    + [(name, "?") for name in ("ramping", "needed_iterations")],
    align=True,
)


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
        self._gen_mw = flow.generation(point["gen.p_mw"])

    def __call__(self, sgen_mva: Complexes, tolerance_pu: float = 0.0) -> Floats | None:
        flow = self.flow
        self.sgen_mva, self.s = sgen_mva, flow.with_inverters(self._others, sgen_mva)
        self.v = flow.voltages(self.s, self._held, self.v, max(tolerance_pu, TOLERANCE_PU), self._gen_mw)
        if self.v is None:
            return None
        vm = np.abs(self.v[flow.node["sgen"]])
        return vm if flow.supplies_all else np.where(flow.supplied["sgen"], vm, 1.0)


def search_arrays(sn_mva: Floats, tolerance: float) -> dict[str, Any]:
    """All that a search keeps. `tolerance` bounds the norm of the inverters' distances from their curves, in pu."""
    search = np.zeros(1, SEARCH)
    search["tolerance"] = tolerance
    vectors = "trial", "response", "step", "residual", "iterate", "last_residual"
    return {
        "search": search,
        "search.per_rating": 1 / np.maximum(sn_mva, 1e-12),
        **{f"search.{name}": np.zeros(len(sn_mva), complex) for name in vectors},
        **{f"search.{x}_changes": np.zeros(ANDERSON_MEMORY * len(sn_mva), complex) for x in ("iterate", "residual")},
        **{f"search.{name}": np.zeros(ANDERSON_MEMORY**2) for name in ("gram", "cholesky", "weights")},
    }


def begin_search(arrays: Any) -> None:
    """Begin at `search.response`. The caller then solves the power flow of `search.trial` to `flow_tolerance_pu`."""
    search = arrays["search"][0]
    search.iterations, search.ramping = 0, False
    # If the last search needed iterations, this one probably does too, and its first power flow can be coarse.
    search.flow_tolerance_pu = COARSE_TOLERANCE_PU if search.needed_iterations else 0.0
    assign(arrays["search.trial"], arrays["search.response"])


def continue_search(arrays: Any, solved: bool) -> int:
    """Go on after the power flow of `search.trial`. If that was `solved`, `search.response` has f at its voltages."""
    search, trial, residual = arrays["search"][0], arrays["search.trial"], arrays["search.residual"]
    norm = np.inf
    if solved:
        add_scaled(arrays["search.step"], arrays["search.response"], -1.0, trial)
        multiply(residual, arrays["search.step"], arrays["search.per_rating"])
        norm = np.sqrt(inner(residual, residual))
    if norm < search.tolerance:
        if search.flow_tolerance_pu > 0:
            search.flow_tolerance_pu = 0.0
            return TRY_AGAIN
        search.needed_iterations = search.iterations > 0
        return FOUND
    if search.ramping:
        return _ramp(arrays, solved)
    if norm < np.inf and search.iterations < ANDERSON_ITERATIONS:
        search.flow_tolerance_pu = COARSE_TOLERANCE_PU * min(norm, 1.0)
        _extrapolate(arrays)
        return TRY_AGAIN
    search.ramping, search.iterations, search.failures, search.damping = True, 0, 0, 0.2
    search.flow_tolerance_pu = 0.0
    fill(trial, 0.0)
    fill(arrays["search.last_residual"], 0.0)
    return TRY_AGAIN if len(trial) else NOT_FOUND


def _extrapolate(arrays: Any) -> None:
    """Anderson acceleration: the combination of past iterates for which that of their residuals is least."""
    search, trial, residual = arrays["search"][0], arrays["search.trial"], arrays["search.residual"]
    iterates, residuals = arrays["search.iterate_changes"], arrays["search.residual_changes"]
    gram, weights, size = arrays["search.gram"], arrays["search.weights"], len(trial)
    # The last changes of the iterate and of its residual are kept in rings, in which `new` is where the newest begins.
    count, new = min(search.iterations, ANDERSON_MEMORY), search.iterations * size % len(iterates)
    add_scaled(trial, trial, ANDERSON_DAMPING, arrays["search.step"])
    add_scaled(iterates[new : new + size], trial, -1.0, arrays["search.iterate"])
    add_scaled(residuals[new : new + size], residual, -1.0, arrays["search.last_residual"])
    assign(arrays["search.iterate"], trial)
    assign(arrays["search.last_residual"], residual)
    # The Gram matrix has the newest change first, so each earlier entry moves down its diagonal.
    for k in range(ANDERSON_MEMORY**2 - 1, ANDERSON_MEMORY, -1):
        gram[k] = gram[k - ANDERSON_MEMORY - 1]
    for age in range(count):
        old = (new - age * size) % len(residuals)
        gram[age * ANDERSON_MEMORY] = inner(residuals[old : old + size], residuals[new : new + size])
        weights[age] = inner(residuals[old : old + size], residual)
    _solve_normal_equations(gram, arrays["search.cholesky"], weights, count)
    for age in range(count):
        old = (new - age * size) % len(iterates)
        add_scaled(trial, trial, -weights[age], iterates[old : old + size])
    search.iterations += 1


def _solve_normal_equations(gram: Floats, factor: Floats, x: Floats, count: int) -> None:
    """x ← gram⁻¹·x by Cholesky's method, from the lower triangle. A change that newer ones span gets the weight 0.

    The diagonal of `factor` holds the inverse pivots.
    """
    size = ANDERSON_MEMORY
    for i in range(count):
        for j in range(i + 1):
            rest = gram[i * size + j]
            for k in range(j):
                rest -= factor[i * size + k] * factor[j * size + k]
            if j < i:
                factor[i * size + j] = rest * factor[j * size + j]
                x[i] -= factor[i * size + j] * x[j]
            else:
                factor[i * size + i] = 1 / np.sqrt(rest) if rest > 1e-12 * gram[i * size + i] else 0.0
        x[i] *= factor[i * size + i]
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            x[i] -= factor[j * size + i] * x[j]
        x[i] *= factor[i * size + i]


def _ramp(arrays: Any, solved: bool) -> int:
    """Ramps the inverters up from zero, as real ones do. Steep curves on a weak grid overshoot in larger steps."""
    search, step, last_step = arrays["search"][0], arrays["search.step"], arrays["search.last_residual"]
    if solved:
        search.damping = search.damping / 2 if inner(step, last_step) < 0 else min(search.damping * 1.1, 0.5)
        search.iterations += 1
        assign(arrays["search.iterate"], arrays["search.trial"])
        assign(last_step, step)
    else:
        search.damping, search.failures = search.damping / 4, search.failures + 1
    if not 0 < search.iterations <= DAMPED_ITERATIONS or search.failures > MAX_FAILED_FLOWS:
        return NOT_FOUND
    add_scaled(arrays["search.trial"], arrays["search.iterate"], search.damping, last_step)
    return TRY_AGAIN


class DroopEquilibrium:
    """Finds the equilibrium of one step after another. Each search starts from the voltages of the one before."""

    def __init__(self, sn_mva: Floats, tolerance: float) -> None:
        """`tolerance` bounds the Euclidean norm of the inverters' distances from their curves, in pu of `sn_mva`."""
        self._arrays = search_arrays(sn_mva, tolerance)
        # Python reads an object's attributes much faster than a record's fields.
        self._search = SimpleNamespace(**dict(zip(SEARCH.names or (), self._arrays["search"].item(), strict=True)))
        self._arrays["search"] = [self._search]
        self.vm_pu: Floats = np.ones(len(sn_mva))
        """The voltages at the inverters from which the next search starts."""

    def solve(self, voltages: InverterVoltages, droop: Droop) -> bool:
        """Whether an equilibrium was found. If so, the last call of `voltages` was at that equilibrium."""
        arrays, answer, vm_pu = self._arrays, TRY_AGAIN, None
        with np.errstate(all="ignore"):
            arrays["search.response"][:] = droop(self.vm_pu)
            begin_search(arrays)
            while answer == TRY_AGAIN:
                if (vm_pu := voltages(arrays["search.trial"].copy(), self._search.flow_tolerance_pu)) is not None:
                    arrays["search.response"][:] = droop(vm_pu)
                answer = continue_search(arrays, vm_pu is not None)
        self.vm_pu = vm_pu if answer == FOUND and vm_pu is not None else np.ones_like(self.vm_pu)
        return answer == FOUND
