"""The small-signal model of a dynamic grid in steady state, and the damping of its modes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, expm

from agents.grid.arrays import Complexes, Floats
from cosim.models.dynamic.plant import DynamicPlant

SLOWEST_MODE_PER_S = 1e-3
"""A slower mode is the arbitrary angle reference, or a state that affects nothing."""


class DiscreteStateSpace(NamedTuple):
    """x[k+1] = a x[k] + b u[k] and y[k] = c x[k], with u held constant through each period."""

    a: Floats
    b: Floats
    """(states, machines, 2): from the exciter's signal and the governor's."""
    c: Floats
    """(machines, 3, states): to speed, power and voltage, in pu of the machine."""
    period_s: float

    def closed(self, controllers: Sequence[Floats], order: int) -> Floats:
        """The closed loop's state matrix, over the plant's states and then the controllers'.

        Each machine's controller is a matrix that gives (z[k+1], u[k]) from (z[k], y[k]), where its state z has `order`
        values. It may leave out the last of the signals and of the readings.
        """
        own, rest = slice(order), slice(order, None)
        a, b, c, d = (block_diag(*(each[i, j] for each in controllers)) for i in (own, rest) for j in (own, rest))
        signals, readings = controllers[0][rest, rest].shape
        drive, sense = self.b[..., :signals].reshape(len(self.a), -1), self.c[:, :readings].reshape(-1, len(self.a))
        return np.block([[self.a + drive @ d @ sense, drive @ c], [b @ sense, a]])


def linearise(plant: DynamicPlant, period_s: float) -> DiscreteStateSpace:
    """The plant's small-signal model at its present, steady state, sampled every `period_s`."""
    solver, dae, count = plant.solver, plant.system.dae, 2 * len(plant.machines)
    initial, residuals = solver.values, []
    for signals in np.vstack([1e-6 * np.eye(count), np.zeros(count)]):
        plant.set_references(signals[::2], signals[1::2] * plant.sn_mva)
        solver.put(initial)
        residuals.append(dae.fg.copy())
    whole = np.hstack([solver.jacobian().toarray(), (np.array(residuals[:-1]) - residuals[-1]).T / 1e-6])
    # A state with no time constant is algebraic.
    states = np.flatnonzero(dae.Tf)
    rest, kept = np.setdiff1d(np.arange(solver.size), states), np.append(states, solver.size + np.arange(count))
    solved = np.linalg.lstsq(whole[np.ix_(rest, rest)], whole[np.ix_(rest, kept)])[0]
    rates = (whole[np.ix_(states, kept)] - whole[np.ix_(states, rest)] @ solved) / dae.Tf[states, None]
    held = expm(np.vstack([rates, np.zeros((count, len(kept)))]) * period_s)[: len(states)]
    follows = np.zeros((solver.size, len(states)))
    follows[states], follows[rest] = np.eye(len(states)), -solved[:, : len(states)]
    power = follows[plant.p] * plant.base_mva / plant.sn_mva[:, None]
    read = np.stack([follows[plant.speed], power, follows[solver.magnitude[plant.machine_bus]]], axis=1)
    return DiscreteStateSpace(
        held[:, : len(states)], held[:, len(states) :].reshape(len(states), -1, 2), read, period_s
    )


def modes(matrix: Floats, period_s: float) -> Complexes:
    """The continuous-time eigenvalues of a sampled system in 1/s, the least damped first.

    Of a complex pair, one is kept. Modes that vanish within a period, or that are almost constant, are left out.
    """
    poles = np.linalg.eigvals(matrix).astype(complex)
    rates = np.log(poles[np.abs(poles) > 1e-6]) / period_s
    rates = rates[(np.abs(rates) > SLOWEST_MODE_PER_S) & (rates.imag >= 0)]
    return rates[np.argsort(damping_percent(rates))]


def damping_percent(rates: Complexes) -> Floats:
    """The damping ratio of each eigenvalue, in percent. It is negative for an unstable mode."""
    return -100 * rates.real / np.abs(rates)
