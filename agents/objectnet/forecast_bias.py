"""Corrects the forecasts of the feeder's total load and generation by their measured errors.

The *bias* is the ratio of recent measurements to their forecasts. It is taken to hold for the rest of the day. The rest
of the present error, such as a cloud, fades within about an hour. Arrays are (..., 2, n): load, then generation.
"""

import numpy as np

from agents.grid.arrays import Bools, Floats

SIZE = 4
"""How many numbers are kept between periods: the recent energy of load and generation, as measured and as forecast."""
MEMORY_H = 3.0
"""The time constant of the exponential average of those energies."""
FADING_H = 0.5
"""The time constant with which the rest of an error fades."""
MIN_SHARE = 0.002
"""An hour below this share of the forecast's highest power, such as PV at dawn, says little about the bias."""
BIAS_RANGE = (0.25, 4.0)


def with_measurement(recent_mwh: Floats, now_mw: Floats, forecast_mw: Floats, hours: float, new_day: Bools) -> Floats:
    """The (..., SIZE) recent energies after a period with the (..., 2) powers `now_mw`. `new_day` is (..., 1)."""
    kept = recent_mwh * np.where(new_day, 0.0, np.exp(-hours / MEMORY_H))
    return kept + np.concatenate([now_mw, forecast_mw[..., 0]], -1) * hours


def bias(recent_mwh: Floats, forecast_mw: Floats) -> Floats:
    """(..., 2): the factors on today's forecasts."""
    prior = MIN_SHARE * np.abs(forecast_mw).max(-1) + 1e-12
    return ((np.abs(recent_mwh[..., :2]) + prior) / (np.abs(recent_mwh[..., 2:]) + prior)).clip(*BIAS_RANGE)


def corrected_mw(factors: Floats, now_mw: Floats, forecast_mw: Floats, today: Bools, slot_h: float) -> Floats:
    """The forecast with the `bias` in the (..., slots) that are `today`. Its first slot is the measurement."""
    unbiased = forecast_mw * np.where(today[..., None, :], factors[..., None], 1.0)
    error = (now_mw - unbiased[..., 0])[..., None] * np.exp(-np.arange(today.shape[-1]) * slot_h / FADING_H)
    # The error of generation shrinks with it, so that none is left after sunset.
    generation = np.abs(unbiased[..., 1, :]) + 1e-12
    error[..., 1, :] *= np.minimum(generation / generation[..., :1], 1)
    return unbiased + error
