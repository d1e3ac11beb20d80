"""A plant at rest, linearised from its exciters' references to its machines' speeds, and the damping of its modes."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import expm

from agents.arrays import Complexes, Floats
from cosim.dynamics.plant import Plant

STILL = 1e-3
"""A mode slower than this, in 1/s, is the angle's free choice of zero, or a state that nothing reads."""


class Sampled(NamedTuple):
    """x' = a x + b u and y = c x, with u held through a period."""

    a: Floats
    b: Floats
    c: Floats
    period_s: float

    def closed(self, a: Floats, b: Floats, c: Floats, d: Floats) -> Floats:
        """The whole state's matrix under the controller z' = a z + b y, u = c z + d y."""
        return np.block([[self.a + self.b @ d @ self.c, self.b @ c], [b @ self.c, a]])


def linearise(plant: Plant, period_s: float) -> Sampled:
    solver, dae, count = plant.solver, plant.system.dae, len(plant.machines)
    at_rest, residuals = solver.values, []
    for exciter_pu in np.vstack([1e-6 * np.eye(count), np.zeros(count)]):
        plant.set_references(exciter_pu, np.zeros(count))
        solver.put(at_rest)
        residuals.append(dae.fg.copy())
    whole = np.hstack([solver.jacobian().toarray(), (np.array(residuals[:-1]) - residuals[-1]).T / 1e-6])
    # A state with no time constant is algebraic.
    states = np.flatnonzero(dae.Tf)
    rest, kept = np.setdiff1d(np.arange(solver.size), states), np.append(states, solver.size + np.arange(count))
    solved = np.linalg.lstsq(whole[np.ix_(rest, rest)], whole[np.ix_(rest, kept)])[0]
    rates = (whole[np.ix_(states, kept)] - whole[np.ix_(states, rest)] @ solved) / dae.Tf[states, None]
    held = expm(np.vstack([rates, np.zeros((count, len(kept)))]) * period_s)[: len(states)]
    return Sampled(held[:, : len(states)], held[:, len(states) :], 1.0 * (plant.speed[:, None] == states), period_s)


def modes(matrix: Floats, period_s: float) -> Complexes:
    """Of a sampled system, in 1/s, the least damped first. Those that are gone within a period are left out."""
    poles = np.linalg.eigvals(matrix).astype(complex)
    rates = np.log(poles[np.abs(poles) > 1e-6]) / period_s
    rates = rates[(np.abs(rates) > STILL) & (rates.imag >= 0)]
    return rates[np.argsort(damping_percent(rates))]


def damping_percent(rates: Complexes) -> Floats:
    return -100 * rates.real / np.abs(rates)
