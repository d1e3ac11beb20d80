"""Gated dipoles: a signal becomes an overshoot when it begins, and a rebound when it ends. Time is in steps."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp

from agents.grid.arrays import Floats

ON, OFF = 6, 7
"""The rows of the outputs in a state, which is (x₁, x₂, z₁, z₂, x₃, x₄, x₅, x₆) by dipoles."""


@dataclass(frozen=True)
class Dipole:
    """The parameters of Grossberg's gated dipole. Rates are per step, and a state is (8, dipoles)."""

    tonic: float = 0.05
    alpha: float = 1.6
    recovery: float = 0.05
    """A, the rate at which the transmitter z returns to its store B."""
    store: float = 1.0
    epsilon: float = 4.0
    zeta: float = 32.0
    threshold: float = 0.005
    """Γ, the activity below which a channel transmits nothing."""
    eta: float = 4.0
    kappa: float = 12.0

    def steady(self, signal: Floats) -> Floats:
        """The steady state of each dipole under a constant (dipoles,) signal."""
        s = np.array([self.tonic + signal, self.tonic + 0 * signal])
        x, z = s / self.alpha, self.recovery * self.store / (self.recovery + s)
        gated = self.zeta * np.maximum(x - self.threshold, 0) * z / self.epsilon
        return np.concatenate([x, z, gated, self.kappa * np.maximum(gated - gated[::-1], 0) / self.eta])

    def advance(self, state: Floats, signal: Floats, steps: float = 1.0) -> Floats:
        """The state after `steps` steps with this signal held."""
        s = np.array([self.tonic + signal, self.tonic + 0 * signal])

        def rates(_: float, flat: Floats) -> Floats:
            x, z, gated, out = flat.reshape(4, 2, -1)
            return np.concatenate(
                [
                    s - self.alpha * x,
                    self.recovery * (self.store - z) - s * z,
                    self.zeta * np.maximum(x - self.threshold, 0) * z - self.epsilon * gated,
                    self.kappa * np.maximum(gated - gated[::-1], 0) - self.eta * out,
                ],
                axis=None,
            )

        return (
            solve_ivp(rates, (0, steps), state.ravel(), "RK45", first_step=min(0.25, steps), atol=1e-4)
            .y[:, -1]
            .reshape(8, -1)
        )
