"""Continuous-time recurrent networks, τᵢ dyᵢ/dt = −yᵢ + Σⱼ wⱼᵢ σ(yⱼ + θⱼ) + Iᵢ, any number of them at once."""

from collections.abc import Callable
from dataclasses import dataclass

from scipy.integrate import solve_ivp
from scipy.special import expit

from agents.grid.arrays import Floats


@dataclass(frozen=True)
class Neurons:
    """The parameters of such networks. Activations are (..., copies, nodes); leading axes hold different networks."""

    weights: Floats
    """(..., from, to)"""
    bias: Floats
    tau_s: Floats
    """Both (..., 1, nodes)."""

    def outputs(self, y: Floats) -> Floats:
        return expit(y + self.bias)

    def run(self, y: Floats, inputs: Callable[[float], Floats], times_s: Floats, tolerance: float = 1e-4) -> Floats:
        """The activations at `times_s[1:]` along a new last axis, from `y` at `times_s[0]`, by Runge-Kutta 4(5)."""

        def rates(time_s: float, flat: Floats) -> Floats:
            now = flat.reshape(y.shape)
            return ((self.outputs(now) @ self.weights + inputs(time_s) - now) / self.tau_s).ravel()

        span, first_s = (times_s[0], times_s[-1]), times_s[1] - times_s[0]
        within = times_s[1:] if len(times_s) > 2 else None
        solved = solve_ivp(
            rates, span, y.ravel(), "RK45", within, rtol=tolerance, atol=tolerance / 10, first_step=first_s
        )
        return solved.y[:, 1 - len(times_s) :].reshape(*y.shape, -1)
