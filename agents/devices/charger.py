"""Chargers of electric cars: their power limits, their local rule and their deferred energy. Positive power charges.

Arrays have the chargers along the last axis. Those typed `Array` may also be torch tensors.
"""

from collections.abc import Mapping

import numpy as np

from agents.grid.arrays import Array, Floats


def charger_limits(cars: Mapping[str, Array], deferred_mwh: Array, hours: float) -> dict[str, Array]:
    """The observed signals of each charger in a step, with the power limits that meet every car's deadline.

    `cars` has the step's conditions. Its `charger.early_mw` is the power if every car had charged at once, and
    `deferred_mwh` is how far the charger is behind that.
    """
    catch_up = cars["charger.early_mw"] + deferred_mwh / hours
    least = (catch_up - cars["charger.deferrable_mwh"] / hours).clip(min=0)
    return {
        "charger.min_p_mw": least,
        "charger.max_p_mw": catch_up.clip(max=cars["charger.plug_mw"]).clip(min=least),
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
