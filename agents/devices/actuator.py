"""Actuator faults of inverters and batteries: a first-order lag between the target and the output."""

import numpy as np

from agents.grid.arrays import Array


def lag_shares(tau_s: Array, step_s: float) -> tuple[Array, Array]:
    """The share of the way to its target that a device makes on average over a step, and by the step's end.

    The time constant `tau_s` is 0 for a healthy device, and infinite for one that is stuck.
    """
    x = step_s / tau_s.clip(1e-300, 1e300)
    return 1 + np.expm1(-x) / x, -np.expm1(-x)


def lagged(start: Array, target: Array, share: Array) -> Array:
    """The output after that share of the way from `start` to `target`."""
    return start + share * (target - start)
