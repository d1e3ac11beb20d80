"""From the feeder-wide sums and forecasts to the schedule and the forecast's features. Runs and training share it.

This is NumPy only, with or without a batch in front.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.objectnet import forecast_bias
from agents.objectnet.constants import FeederConstants
from agents.objectnet.forecast_features import fleet_of, summarise_forecast
from agents.objectnet.schedule import Outlook, schedule

DAY_S = 86400
YEAR_S = 365.25 * DAY_S


@dataclass(frozen=True)
class Forecast:
    """The feeder's forecast as it is issued. Slots are the last axis, and single numbers are (..., 1)."""

    powers_mw: Floats
    """(..., 2, slots): the total load, without cars and heat pumps, and the total generation."""
    prices: Floats
    """(2, ..., slots): import and export, in EUR/kWh."""
    outdoor_c: Floats
    car_bounds_mwh: Floats
    """The sum of `flexibility.car_bounds_mwh`."""
    hours: Floats
    """From `schedule.slot_hours`."""
    left_h: Floats
    """The time until the run ends."""
    time_s: Floats
    day_s: Floats
    """The local time of day."""


def look_ahead(
    area: Area,
    constants: FeederConstants,
    total: Mapping[str, Floats],
    forecast: Forecast,
    recent_mwh: Floats,
    generators_mw: Floats,
    with_features: bool = True,
) -> dict[str, Floats]:
    """The `schedule`, the next `recent_mwh` of `forecast_bias`, and what `features.feeder` reads of the forecast."""
    issued_mw, hours, slot_h = forecast.powers_mw, forecast.hours, area.forecast_step_s / 3600
    now_mw = np.concatenate([total["load_mw"] - total["thermostat_mw"], total["sgen_mw"]], -1)
    new_day = forecast.day_s < area.period_s
    recent_mwh = forecast_bias.with_measurement(recent_mwh, now_mw, issued_mw, area.period_s / 3600, new_day)
    bias, today = (
        forecast_bias.bias(recent_mwh, issued_mw),
        hours.cumsum(-1) - hours / 2 < (DAY_S - forecast.day_s) / 3600,
    )
    # Losses and heat pumps are in no forecast, and are taken to stay as they are.
    unforeseen_mw = (total["losses_mw"] + total["thermostat_mw"])[..., None] * np.array([[1.0], [0.0]])
    expected_mw = forecast_bias.corrected_mw(bias, now_mw, issued_mw, today, slot_h) + unforeseen_mw
    buy, sell = forecast.prices
    load_mw, generation_mw = expected_mw.swapaxes(0, -2)
    outlook = Outlook(
        load_mw, generation_mw, buy, sell, forecast.outdoor_c, hours, forecast.car_bounds_mwh, forecast.left_h, today
    )
    ahead = {"schedule": schedule(area, constants, total, outlook, generators_mw), "recent_mwh": recent_mwh}
    if not with_features:
        return ahead
    fleet = fleet_of(area, constants, total["power_mw"][..., 0], total["capacity_mwh"][..., 0])
    summarised = (now_mw + unforeseen_mw[..., 0]).T, (issued_mw + unforeseen_mw).swapaxes(0, -2), forecast.prices
    return ahead | {
        "outlook": summarise_forecast(fleet, *summarised, slot_h),
        "bias": bias,
        "day": forecast.day_s / DAY_S,
        "year": forecast.time_s / YEAR_S % 1,
    }
