"""Actuator faults of inverters and batteries: a first-order lag between the target and the output."""

import numpy as np

from agents.grid.arrays import Complexes, Floats


class Actuators:
    """The output of one table's devices, as p + jq in MVA. The time constant of a stuck one is infinite."""

    def __init__(self, count: int, step_s: float) -> None:
        self._step_s = step_s
        self._state = np.zeros(count, complex)
        self._gains: tuple[Floats, Floats] | None = None

    def begin(self, tau_s: Floats | None) -> bool:
        """Take this step's time constants. False if no device is faulty."""
        self._gains = None
        if tau_s is not None and tau_s.any():
            # The share of the way to the target that is made by the step's end, and on average over the step.
            x = self._step_s / tau_s.clip(1e-300, 1e300)
            self._gains = -np.expm1(-x), 1 + np.expm1(-x) / x
        return self._gains is not None

    def output(self, target: Complexes) -> Complexes:
        self._target = target
        return target if self._gains is None else self._state + self._gains[1] * (target - self._state)

    def settle(self, actual: Complexes) -> None:
        if np.isnan(actual).any():
            return
        if self._gains is None:
            self._state = actual
        else:
            at_end = self._state + self._gains[0] * (self._target - self._state)
            self._state = np.where(self._gains[1] < 1, at_end, actual)
