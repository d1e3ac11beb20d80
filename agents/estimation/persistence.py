"""Predicts a load or an inverter's available power from a late measurement, whose deviation from forecast persists.

A measurement is forecast + scale · (weight · deviation + rest). For a load the weight is 1. For generation it is
forecast / scale, so the deviation is a share of the forecast, and the rest is what comes where none was forecast.
The deviation reverts to the element's recent mean, at a rate that is learned for the whole table. The variance of the
prediction's error is learned too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agents.grid.arrays import Floats

MEAN_MEMORY_S, BEST_MEMORY_S, ERROR_MEMORY = 3 * 3600.0, 12 * 3600.0, 96
PRIOR_RHO, PRIOR_STD = 0.8, 0.2
MIN_WEIGHT = 0.1
"""Around this weight, as for PV at dawn, a measurement stops saying anything about the deviation."""


@dataclass(frozen=True)
class Persistence:
    """The predictor's state for the elements of one table. `time_s` is the time of each one's last reading, or -inf."""

    time_s: Floats
    deviation: Floats
    rest: Floats
    mean: Floats
    best: Floats
    """The highest recent deviation. It decays towards the mean."""
    error_sums: Floats
    """(2, elements): running sums of the squared errors of the predictions, and of their weights."""
    rho_sums: Floats
    """The same for the regression of each deviation on the one before."""
    common_sums: Floats
    """The same for the correlation between the errors of different elements."""

    @classmethod
    def initial(cls, count: int) -> Self:
        none = np.zeros(count)
        return cls(np.full(count, -np.inf), none, none, none, none, np.zeros((2, count)), np.zeros(2), np.zeros(2))

    @property
    def correlation(self) -> float:
        """The correlation between the prediction errors of any two elements."""
        return float(np.clip(self.common_sums[0] / max(self.common_sums[1], 1e-30), 0, 1))

    def predicted(self, time_s: float, period_s: float, weight: Floats) -> tuple[Floats, Floats]:
        """Each element's expected (measurement − forecast) / scale at this time, and the standard deviation of that."""
        rho = np.clip((self.rho_sums[0] + PRIOR_RHO * 0.01) / (self.rho_sums[1] + 0.01), 0.01, 0.999)
        kept = rho ** ((time_s - self.time_s).clip(min=0) / period_s)
        variance = (self.error_sums[0] + PRIOR_STD**2) / (self.error_sums[1] + 1)
        growth = np.where(np.isinf(self.time_s), 1, (1 - kept**2) / (1 - rho**2))
        expected = weight * (self.mean + kept * (self.deviation - self.mean)) + kept * self.rest
        return expected, np.sqrt(variance * growth) * np.minimum(weight + np.abs(self.rest), 1)

    def with_readings(self, time_s: float, period_s: float, reading: Floats, scale: Floats, weight: Floats) -> Self:
        """The state after a `reading` of (measurement − forecast) / scale. NaN and old readings are skipped."""
        new = ~np.isnan(reading) & (time_s > self.time_s)
        if not new.any():
            return self
        expected, std = self.predicted(time_s, period_s, weight)
        gap_s, reading = time_s - self.time_s, np.where(new, reading, expected)
        gain = weight / (weight**2 + MIN_WEIGHT**2 * (1 - weight))
        deviation = self.mean + gain * (reading - weight * self.mean)
        deviation = np.where(weight < 1, deviation.clip(-1, 1), deviation)

        next_period = weight * (new & np.isclose(gap_s, period_s))
        error, last = reading - expected, self.deviation - self.mean
        error_sums = self.error_sums * (1 - next_period / ERROR_MEMORY) + (next_period * error**2, next_period)
        regression = (next_period * last) @ (deviation - self.mean), (next_period * last) @ last
        errors, stds = next_period * scale * error, next_period * scale * std
        products = errors.sum() ** 2 - errors @ errors, stds.sum() ** 2 - stds @ stds
        kept = 1 - next_period.max() / ERROR_MEMORY

        mean = self.mean - np.expm1(-gap_s / MEAN_MEMORY_S) * new * weight * (deviation - self.mean)
        best = self.best - np.expm1(-gap_s.clip(max=period_s) / BEST_MEMORY_S) * new * weight * (mean - self.best)
        return type(self)(
            np.where(new, time_s, self.time_s),
            np.where(new, deviation, self.deviation),
            np.where(new, reading - weight * deviation, self.rest),
            mean,
            np.maximum(best, np.where(new, weight * deviation, best)),
            error_sums,
            self.rho_sums * kept + regression,
            self.common_sums * kept + products,
        )
