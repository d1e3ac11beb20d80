"""Identifies, during a run, how each device responds to its set-point: a first-order lag after a dead time.

A bank of models with different time constants runs beside each device. The time constant and the dead time with
the least recent prediction error are taken as its model.
"""

import numpy as np

from agents.devices.actuator import lag_shares, lagged
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals

TIME_CONSTANTS = np.append(0, np.geomspace(0.3, 300, 31))
"""In control periods. The first holds until the data favour another, and the last stands for a stuck device."""
DEAD_TIMES = 4
"""The number of dead times that are tried: 0, 1, 2 and 3 control periods."""
SPARE_PERIODS = 4
FORGETTING = 0.97
"""The factor on the past squared errors in each period."""
CORRECTION = 0.5
"""The share of its error by which a model's state moves to the measurement."""


def kept_periods(area: Area) -> int:
    """For how many past control periods predictions are kept, to be compared with late measurements."""
    return int(area.metering.delay_s // area.period_s) + SPARE_PERIODS


def periods_ago(area: Area, age_s: float) -> int | None:
    """How many periods before the last one a result of this age was measured. None if it is too old to be used."""
    row = max(int((age_s - min(area.step_s, area.period_s)) / area.period_s + 1e-6), 0)
    return row if row < kept_periods(area) else None


class ResponseModels:
    """A bank of models for each of `count` devices, in MW or Mvar. Their keys in the state begin with `name`."""

    def __init__(self, area: Area, count: int, name: str) -> None:
        self._power, self._predicted, self._errors = (f"{name}.{key}" for key in ("power", "predicted", "errors"))
        step_s = min(area.step_s, area.period_s)
        self._count, self._devices = count, np.arange(count)
        self._periods = kept_periods(area)
        tau_s = TIME_CONSTANTS[:, None] * area.period_s
        self._end_share = lag_shares(tau_s, area.period_s)[1]
        # What is measured is the mean over the period's last step.
        before = lag_shares(tau_s, area.period_s - step_s)[1] if step_s < area.period_s else 0 * tau_s
        self._measured_share = lagged(before, 1.0, lag_shares(tau_s, step_s)[0])

    def initial_state(self) -> dict[str, Floats]:
        shape = len(TIME_CONSTANTS), self._count
        return {
            self._power: np.zeros(shape),
            self._predicted: np.full((self._periods + DEAD_TIMES, *shape), np.nan),
            self._errors: np.zeros((DEAD_TIMES, *shape)),
        }

    def updated(self, state: Signals, measured_mw: Floats, row: int) -> dict[str, Floats]:
        """The state after these measurements, which may be NaN. `row` is as from `periods_ago`."""
        error = np.nan_to_num(measured_mw - self._delayed(state, row), posinf=0.0, neginf=0.0)
        errors = FORGETTING * state[self._errors] + error**2
        at_best_dead_time = np.take_along_axis(error, errors.argmin(axis=0)[None], axis=0)[0]
        correction = CORRECTION * (1 - self._end_share) * at_best_dead_time
        corrected = {key: state[key] + correction for key in (self._power, self._predicted)}
        return corrected | {self._errors: errors}

    def advanced(self, state: Signals, aim_mw: Floats, low_mw: Floats, high_mw: Floats) -> dict[str, Floats]:
        """The state after a period in which the devices aim at `aim_mw`, and stay within these limits."""
        power = state[self._power]
        predicted = lagged(power, aim_mw, self._measured_share).clip(low_mw, high_mw)
        return {
            self._power: lagged(power, aim_mw, self._end_share),
            self._predicted: np.concatenate([predicted[None], state[self._predicted][:-1]]),
        }

    def best(self, state: Signals) -> tuple[Ints, Ints]:
        """Each device's dead time, and the number of its time constant."""
        errors = state[self._errors].reshape(DEAD_TIMES * len(TIME_CONSTANTS), self._count)
        dead_time, number = np.divmod(errors.argmin(axis=0), len(TIME_CONSTANTS))
        return dead_time, number

    def response(self, state: Signals) -> tuple[Floats, Floats]:
        """Each device's present power, and the share of the distance to its set-point that it covers in a period."""
        number = self.best(state)[1]
        return state[self._power][number, self._devices], self._end_share[number, 0]

    def predicted_mw(self, state: Signals, row: int) -> Floats:
        """What each device's model gives for the measurement of that row. NaN before the first period."""
        dead_time, number = self.best(state)
        return self._delayed(state, row)[dead_time, number, self._devices]

    def _delayed(self, state: Signals, row: int) -> Floats:
        predicted = state[self._predicted][row : row + DEAD_TIMES]
        # Before its first set-point arrives, a device that was running is taken to feed in nothing.
        return np.where(np.isnan(predicted), 0 * predicted[0], predicted)
