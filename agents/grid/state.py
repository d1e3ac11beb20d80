"""The present step as a controller pictures it: all that a power flow needs, with no value missing."""

from collections.abc import Mapping

import numpy as np

from agents.grid.arrays import Array, Floats, Signals
from agents.grid.tables import Elements

CHARGER_SIGNALS = ("min_p_mw", "max_p_mw", "need_mwh", "plug_mw", "departure_h")


def default_state(own: Elements) -> dict[str, Floats]:
    """What to assume of each quantity until it is first measured."""
    return {
        "load.p_mw": np.zeros(len(own.load)),
        "load.q_mvar": np.zeros(len(own.load)),
        "sgen.p_available_mw": np.zeros(len(own.sgen)),
        "sgen.in_service": own.sgen.in_service.astype(float),
        "storage.soc_percent": own.storage.soc_percent,
        "storage.in_service": own.storage.in_service.astype(float),
        **{f"charger.{name}": np.zeros(len(own.charger)) for name in CHARGER_SIGNALS},
        "gen.p_mw": own.gen.p_mw,
        "gen.vm_pu": own.gen.vm_pu,
        "gen.in_service": own.gen.in_service.astype(float),
        "ext_grid.vm_pu": own.ext_grid.vm_pu,
        "line.in_service": own.line.in_service.astype(float),
        "trafo.in_service": own.trafo.in_service.astype(float),
        "trafo.tap_pos": own.trafo.tap_pos,
        "switch.closed": own.switch.closed.astype(float),
    }


def battery_room_mw(own: Elements, picture: Signals, hours: float) -> tuple[Floats, Floats]:
    """What a controller can ask of each battery for this long: charging, and discharging."""
    storage = own.storage
    usable = storage.controllable * picture["storage.in_service"]
    charge, discharge = storage.room_mw(picture["storage.soc_percent"] / 100 * storage.max_e_mwh, hours)
    return charge * usable, discharge * usable


def charger_limits(cars: Mapping[str, Array], deferred_mwh: Array, hours: float) -> dict[str, Array]:
    """What each charger can do in a step, given how much it has put off. It meets every car's deadline."""
    catch_up = cars["charger.early_mw"] + deferred_mwh / hours
    least = (catch_up - cars["charger.deferrable_mwh"] / hours).clip(min=0)
    return {
        "charger.min_p_mw": least,
        "charger.max_p_mw": catch_up.clip(max=cars["charger.plug_mw"]).clip(min=least),
        "charger.need_mwh": cars["charger.left_mwh"] + deferred_mwh,
        "charger.plug_mw": cars["charger.plug_mw"],
        "charger.departure_h": cars["charger.departure_h"],
    }
