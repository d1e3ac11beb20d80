"""Corrects the forecasts of load and generation by their measured errors.

An error has two parts. The bias is a factor on all loads, or on all generation, and lasts for hours. The rest, such as
a cloud or one load's noise, is each element's own and fades within about an hour.
"""

import numpy as np

from agents.grid.arrays import Floats, Signals

MEMORY_S = 3 * 3600.0
"""The bias is the median of the ratios of measurement to forecast in this time, so a passing cloud leaves it alone."""
BIAS_LASTS_H = (8.0, 14.0)
"""The bias applies fully up to the first lead time, and not at all from the second."""
FADING_H = 0.75
"""The time constant with which the rest of an error fades."""
LEAST_SHARE = 0.01
"""A total below this share of the horizon's highest, such as PV at dawn, says nothing about the bias."""
BIAS_RANGE = (0.25, 4.0)
_KEYS = (("load.p_mw", "load.q_mvar"), ("sgen.p_available_mw",))


def no_ratios(forecast_step_s: float) -> Floats:
    """The empty history: (intervals, 2) ratios of the total load and the total generation, the newest first."""
    return np.full((int(MEMORY_S // forecast_step_s) + 1, len(_KEYS)), np.nan)


def with_new_ratios(ratios: Floats, passed: int, estimate: Signals, forecast: Signals) -> Floats:
    """The history after `passed` forecast intervals, with the present ratios in its first row."""
    ratios = np.vstack([np.full_like(ratios[:passed], np.nan), ratios])[: len(ratios)]
    for column, (key, counts) in enumerate((("load.p_mw", 1.0), ("sgen.p_available_mw", estimate["sgen.in_service"]))):
        totals = (forecast[key] * counts).sum(axis=1)
        if totals[0] > LEAST_SHARE * np.abs(totals).max():
            ratios[0, column] = (estimate[key] * counts).sum() / totals[0]
    return ratios


def corrected_forecast(ratios: Floats, estimate: Signals, forecast: Signals, lead_h: Floats) -> dict[str, Floats]:
    """The forecast with both parts of the error added. `lead_h` is the time until each of its intervals begins."""
    lasting, fading = np.interp(lead_h, BIAS_LASTS_H, (1, 0))[:, None], np.exp(-lead_h / FADING_H)[:, None]
    corrected = dict(forecast)
    for keys, history in zip(_KEYS, ratios.T, strict=True):
        known = history[~np.isnan(history)]
        bias = np.clip(np.median(known), *BIAS_RANGE) if len(known) else 1.0
        for key in keys:
            unbiased = forecast[key] * (1 + (bias - 1) * lasting)
            error = (estimate[key] - unbiased[0]) * fading
            if key == "sgen.p_available_mw":
                # The error of generation shrinks with it, so that none is left after sunset.
                # A wind turbine at rest can have a small negative forecast, which is its own consumption.
                output = unbiased.clip(min=0)
                error *= np.divide(output, output[0], np.ones(error.shape), where=output < output[0])
                error = error.clip(min=-output)
            corrected[key] = unbiased + error
    return corrected
