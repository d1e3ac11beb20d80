"""Werbos's error critic: a recurrent network learns forwards in time, with no stored history.

The network runs on its own state s, which is drawn a share α of the way to the measured one before each step. A critic
estimates λ, the derivative of all later squared errors by s, from the deviation d of s from the measured state. So one
step of backpropagation gives the whole gradient, and also the critic's target, as in DHP:

    g(t) = e(t) + λ(d(t))        Δweights ∝ −g(t) ∂s(t)/∂weights        λ(d(t−1)) ← g(t) ∂s(t)/∂s(t−1)

The critic is linear, λ = d W. On a linear plant that is exact, and W solves a Lyapunov equation.
"""

from collections.abc import Mapping

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from agents.grid.arrays import Floats
from agents.identification.derivatives import DifferentiableTlrn, Drive, gradients

CRITIC_RATE_PER_STREAM, LARGEST_CRITIC = 1 / 128, 1e6
MEMORY = 0.99
SMALL_ERROR_SQUARED = 1e-5
"""Above it, an error counts by its size and not by its square, so that a fault's first steps do not dominate."""


class ErrorCritic:
    """Trains `network` in place on several streams, each of which starts in its row of `state`."""

    def __init__(
        self, network: DifferentiableTlrn, state: Floats, momentum: float = 0.9, small_gradient: float = 1e-8
    ) -> None:
        """A gradient below `small_gradient` changes a weight in proportion, and a larger one by the whole rate."""
        self.network, self._state, self._deviation = network, state.copy(), np.zeros_like(state)
        self.critic = np.zeros((state.shape[1], state.shape[1]), state.dtype)
        self._variance = np.zeros(state.shape[1], state.dtype)
        self._moments = {name: np.zeros((2, *values.shape), state.dtype) for name, values in network.learned.items()}
        self._momentum, self._small_gradient, self._steps = momentum, small_gradient, 0

    def linearise(self, rest: Floats, share: float) -> None:
        """Sets the critic to what is exact near the steady state `rest`, unless the network is unstable there.

        With one stream, most runs would end before the critic had learned this.
        """
        size, w = len(self.critic), self.network.weights
        drive = Drive(np.zeros((size, len(w["u_unit"]))), np.zeros((size, len(w["x_unit"]))), np.tile(rest, (size, 1)))
        jacobian, _ = self.network.backward(self.network.forward(0 * self.critic, drive), np.eye(size))
        transition = (1 - share) * jacobian.T
        if np.abs(np.linalg.eigvals(transition)).max() < 1:
            errors = np.diag(1.0 * (np.arange(size) < self.network.outputs))
            self.critic[:] = solve_discrete_lyapunov(transition, errors) - errors

    def restart(self, streams: np.ndarray | slice, state: Floats) -> None:
        """Restarts these streams from a measured state."""
        self._state[streams], self._deviation[streams] = state, 0.0

    def step(self, drive: Drive, measured: Floats, share: float, rate: float, unit: Floats | float = 1.0) -> Floats:
        """Predicts one step, and learns from the state `measured` after it. Returns the errors of Y, before learning.

        `share` is α, `rate` the size of a weight's change, and `unit` what the errors are divided by in the cost.
        """
        step = self.network.forward(self._state - share * self._deviation, drive)
        deviation = step.state - measured
        errors = deviation[:, : self.network.outputs]
        costate = deviation @ self.critic
        costate[:, : self.network.outputs] += errors / unit**2
        size = np.sqrt(np.mean((errors / unit) ** 2, axis=1, keepdims=True) + SMALL_ERROR_SQUARED)
        before, deltas = self.network.backward(step, costate / size)
        self._fit_critic((1 - share) * before * size, deviation)
        if rate:
            self._descend(gradients([step], [deltas]), rate)
        self._state, self._deviation = step.state, deviation
        return errors.copy()

    def _fit_critic(self, target: Floats, later: Floats) -> None:
        """One step of normalised least mean squares, with each column of d scaled by its variance.

        The norm includes the `later` deviation, from which the target is computed. At a fault it is far larger than d.
        """
        deviation, squares = self._deviation, np.sum(self._deviation**2 + later**2, axis=0) / 2
        self._variance += (1 - MEMORY) * (squares / len(later) - self._variance)
        scale = 1 / (self._variance + 1e-2 * self._variance.mean() + 1e-12)
        rate = min(CRITIC_RATE_PER_STREAM * len(later), 1.0) / (squares @ scale + len(later))
        self.critic += (deviation * scale).T @ (rate * (target - deviation @ self.critic))
        # While the network is unstable, its later errors have no finite sum for the critic to converge to.
        if not np.abs(self.critic).max() < LARGEST_CRITIC:
            self.critic[:] = 0.0

    def _descend(self, gradient: Mapping[str, Floats], rate: float) -> None:
        """One step of Adam. It is written out here because a run has no torch."""
        self._steps += 1
        for name, (mean, square) in self._moments.items():
            mean += (1 - self._momentum) * (gradient[name][0] - mean)
            square += (1 - MEMORY) * (gradient[name][0] ** 2 - square)
            spread = np.sqrt(square / (1 - MEMORY**self._steps)) + self._small_gradient
            self.network.learned[name] -= rate / (1 - self._momentum**self._steps) * mean / spread
