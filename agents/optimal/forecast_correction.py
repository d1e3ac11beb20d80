"""Corrects the forecasts of load and generation by their measured errors.

An error has two parts. The bias is a factor on all loads, or on all generation, and lasts for the rest of the day.
The rest, such as a cloud or one load's noise, is each element's own and fades within about an hour.
"""

import numpy as np

from agents.grid.arrays import Floats, Signals

MEMORY_S = 3 * 3600.0
"""The bias is the median of the ratios of measurement to forecast over this time, so a passing cloud has no effect."""
FADING_H = 0.75
"""The time constant with which the rest of an error fades."""
MIN_SHARE = 0.01
"""A total below this share of the horizon's highest, such as PV at dawn, says nothing about the bias."""
BIAS_RANGE = (0.25, 4.0)
_KEYS = (("load.p_mw", "load.q_mvar"), ("sgen.p_available_mw",))


def no_history(forecast_step_s: float) -> dict[str, Floats]:
    """The history before any measurement. Its two columns are the total load and the total generation.

    `bias.ratios` has a row for each past interval, the newest first. `bias.totals` has the last forecast's first rows.
    """
    rows = np.full((int(MEMORY_S // forecast_step_s) + 1, len(_KEYS)), np.nan)
    return {"bias.ratios": rows, "bias.totals": rows, "bias.day": np.array(np.nan)}


def with_measurement(
    history: Signals, passed: int, day: float, estimate: Signals | None, forecast: Signals
) -> dict[str, Floats]:
    """The history after `passed` forecast intervals, on the local `day`, with the ratios of any `estimate`."""
    totals = np.full_like(history["bias.totals"], np.nan)
    past = history["bias.ratios"] if day == history["bias.day"] else totals
    ratios = np.vstack([totals[:passed], past])[: len(totals)]
    before = history["bias.totals"][passed] if passed < len(totals) else np.full(len(_KEYS), np.nan)
    for column, (key, *_) in enumerate(_KEYS):
        issued = forecast[key].sum(axis=1)
        totals[: len(issued), column] = issued[: len(totals)]
        if before[column] > 0 and issued[0] > 0:
            # Past ratios refer to earlier forecasts. What has been revised since is not corrected a second time.
            ratios[:, column] *= before[column] / issued[0]
        if estimate is None:
            continue
        counts = estimate["sgen.in_service"] if key == "sgen.p_available_mw" else 1.0
        counted = (forecast[key] * counts).sum(axis=1)
        if counted[0] > MIN_SHARE * np.abs(counted).max():
            ratios[0, column] = (estimate[key] * counts).sum() / counted[0]
    return {"bias.ratios": ratios, "bias.totals": totals, "bias.day": np.array(day)}


def corrected_forecast(
    history: Signals, estimate: Signals, forecast: Signals, lead_h: Floats, today_h: float
) -> dict[str, Floats]:
    """The forecast with both parts of the error added.

    `lead_h` is the time until each of its intervals begins, and `today_h` the time until local midnight.
    """
    lasting, fading = (lead_h < today_h - 1e-6)[:, None], np.exp(-lead_h / FADING_H)[:, None]
    corrected = dict(forecast)
    for keys, ratios in zip(_KEYS, history["bias.ratios"].T, strict=True):
        known = ratios[~np.isnan(ratios)]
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
