"""Chargers of electric cars: their power limits, their local rule and their deferred energy. Positive power charges.

Arrays have the chargers along the last axis. Those typed `Array` may also be torch tensors.
"""

from collections.abc import Mapping

import numpy as np

from agents.grid.arrays import Array, Floats

ROUNDING_MWH = 1e-12
"""A car that lacks less energy than this is full."""


def power_range_mw(
    early_mw: Array, plug_mw: Array, deferrable_mwh: Array, cap_mw: Array | float, deferred_mwh: Array, hours: float
) -> tuple[Array, Array]:
    """The least power that still charges every car in time, and the most that the cars can take, both within the cap.

    `early_mw` is the power if every car had charged at once, and `deferred_mwh` is how far the charger is behind that.
    It may be behind by `deferrable_mwh` at the end of the step.
    """
    catch_up = early_mw + deferred_mwh / hours
    least = (catch_up - deferrable_mwh / hours).clip(min=0)
    return least.clip(max=cap_mw), catch_up.clip(max=plug_mw).clip(min=least).clip(max=cap_mw)


def charger_limits(cars: Mapping[str, Array], deferred_mwh: Array, hours: float) -> dict[str, Array]:
    """The observed signals of each charger in a step. `cars` has the step's conditions, with or without a cap."""
    given = cars["charger.early_mw"], cars["charger.plug_mw"], cars["charger.deferrable_mwh"]
    least, most = power_range_mw(*given, cars.get("charger.cap_mw", np.inf), deferred_mwh, hours)
    return {
        "charger.min_p_mw": least,
        "charger.max_p_mw": most,
        "charger.need_mwh": cars["charger.left_mwh"] + deferred_mwh,
        "charger.plug_mw": cars["charger.plug_mw"],
        "charger.departure_h": cars["charger.departure_h"],
    }


def charging_mw(setpoint_mw: Floats | float, min_p_mw: Floats, max_p_mw: Floats) -> Floats:
    """The power that each charger draws. With a set-point of NaN it follows its local rule: as much as it can."""
    return np.maximum(np.fmin(setpoint_mw, max_p_mw), min_p_mw)


def deferred_after_mwh(deferred_mwh: Array, early_mw: Array, p_mw: Array, hours: float) -> Array:
    """Each charger's deferred energy after it has drawn `p_mw` in place of `early_mw` for this long."""
    return (deferred_mwh + (early_mw - p_mw) * hours).clip(min=0)


def uncharged_mwh(deferred_mwh: Array, deferrable_mwh: Array) -> Array:
    """The deferred energy at the end of a step that even the rated power cannot deliver before departure.

    The car will leave without it. Take it off `deferred_mwh`, so that it does not pass to the next car.
    """
    late = deferred_mwh - deferrable_mwh
    return late.clip(min=0) * (late > ROUNDING_MWH)
