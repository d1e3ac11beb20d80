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
        """Sets this step's time constants in seconds, 0 for a healthy device. Returns whether any is faulty."""
        self._gains = None
        if tau_s is not None and tau_s.any():
            # The share of the way to the target that is made by the step's end, and on average over the step.
            x = self._step_s / tau_s.clip(1e-300, 1e300)
            self._gains = -np.expm1(-x), 1 + np.expm1(-x) / x
        return self._gains is not None

    def output(self, target: Complexes) -> Complexes:
        """Each device's mean output over the step, p + jq in MVA, while it moves towards `target`."""
        self._target = target
        return target if self._gains is None else self._state + self._gains[1] * (target - self._state)

    def settle(self, actual: Complexes) -> None:
        """Advances the lag to the end of the step. `actual` is the solved output; NaN leaves the state as it is."""
        if np.isnan(actual).any():
            return
        if self._gains is None:
            self._state = actual
        else:
            at_end = self._state + self._gains[0] * (self._target - self._state)
            self._state = np.where(self._gains[1] < 1, at_end, actual)
