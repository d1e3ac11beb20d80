"""Air-source heat pumps and their buildings: the COP, the indoor temperature, the power limits and the thermostat.

A building is one thermal resistance and one thermal capacity. Powers are electrical unless they are called heat, and
positive power is consumption. Arrays have the heat pumps along the last axis. Those typed `Array` may also be torch
tensors.
"""

import math
from collections.abc import Mapping

import numpy as np

from agents.grid.arrays import Array, Floats, Signals
from agents.grid.objective import KWH_PER_MWH
from agents.grid.portable import where
from agents.grid.tables import Elements, HeatPumps

ZERO_CELSIUS_K = 273.15
DESIGN_OUTDOOR_C, DESIGN_INDOOR_C = -12.0, 20.0
"""The temperatures for which a heating system is sized."""
APPROACH_K = 5.0
"""The refrigerant condenses this far above the supply temperature, and evaporates this far below the outdoor air."""
MIN_LIFT_K = 20.0
"""A compressor needs this difference between the two, which bounds the COP in mild weather."""
THERMOSTAT_HOURS = 2.0
"""The time constant with which the thermostat returns to its set-point, while the power suffices."""


def cop(supply_temperature_c: Array, carnot_share: Array, outdoor_c: Array) -> Array:
    """The coefficient of performance: the heat for each unit of electricity.

    The supply temperature follows a straight heating curve up to its design value, `supply_temperature_c`.
    """
    coldness = ((DESIGN_INDOOR_C - outdoor_c) / (DESIGN_INDOOR_C - DESIGN_OUTDOOR_C)).clip(0, 1)
    condensing_c = DESIGN_INDOOR_C + (supply_temperature_c - DESIGN_INDOOR_C) * coldness + APPROACH_K
    lift_k = (condensing_c - outdoor_c + APPROACH_K).clip(MIN_LIFT_K, math.inf)
    return (carnot_share * (condensing_c + ZERO_CELSIUS_K) / lift_k).clip(1, math.inf)


def thermal_response(pumps: HeatPumps, outdoor_c: Array, hours: Array) -> tuple[Array, Array, Array]:
    """`kept`, `drift_c` and `k_per_mw`: after this long at constant power, the indoor temperature is exactly
    `kept * temperature_c + drift_c + k_per_mw * p_mw`."""
    kept = math.e ** (-hours / pumps.time_constant_h)
    unheated_c = outdoor_c + pumps.gains_mw / pumps.loss_mw_per_k
    settled_k_per_mw = cop(pumps.supply_temperature_c, pumps.carnot_share, outdoor_c) / pumps.loss_mw_per_k
    return kept, (1 - kept) * unheated_c, (1 - kept) * settled_k_per_mw


def temperature_after_c(pumps: HeatPumps, temperature_c: Array, outdoor_c: Array, p_mw: Array, hours: float) -> Array:
    """The indoor temperature after each heat pump has drawn `p_mw` for this long."""
    kept, drift_c, k_per_mw = thermal_response(pumps, outdoor_c, hours)
    return kept * temperature_c + drift_c + k_per_mw * p_mw


def power_range_mw(
    pumps: HeatPumps, temperature_c: Array, outdoor_c: Array, cap_mw: Array, hours: float
) -> tuple[Array, Array, Array]:
    """For the next `hours`: the least power that holds the comfort band, the thermostat's power, and the most power.

    The most power is bounded by `cap_mw` and by the top of the band. The other two never exceed it.
    """
    kept, drift_c, k_per_mw = thermal_response(pumps, outdoor_c, hours)
    unheated_c, none = kept * temperature_c + drift_c, 0 * cap_mw
    aim_c = pumps.setpoint_c + (temperature_c - pumps.setpoint_c) * math.exp(-hours / THERMOSTAT_HOURS)
    most = ((pumps.max_temperature_c - unheated_c) / k_per_mw).clip(none, cap_mw)
    least = ((pumps.min_temperature_c - unheated_c) / k_per_mw).clip(0 * most, most)
    return least, ((aim_c - unheated_c) / k_per_mw).clip(least, most), most


def rated_mw(pumps: HeatPumps, dimmed_mw: Floats | float) -> Floats:
    """The most that each heat pump can draw by its rating, and by a dimming to `dimmed_mw`."""
    return np.minimum(pumps.sn_mva * pumps.in_service, dimmed_mw)


def heat_pump_limits(pumps: HeatPumps, conditions: Signals, temperature_c: Floats, hours: float) -> dict[str, Floats]:
    """The observed signals of each heat pump, for `hours` from now. `heat_pump.cap_mw` in `conditions` dims it."""
    outdoor_c = conditions["weather.temperature_c"] + np.zeros(len(pumps))
    cap_mw = rated_mw(pumps, conditions.get("heat_pump.cap_mw", np.inf))
    least, thermostat, most = power_range_mw(pumps, temperature_c, outdoor_c, cap_mw, hours)
    return {
        "heat_pump.temperature_c": temperature_c,
        "heat_pump.outdoor_c": outdoor_c,
        "heat_pump.cop": cop(pumps.supply_temperature_c, pumps.carnot_share, outdoor_c),
        "heat_pump.min_p_mw": least,
        "heat_pump.thermostat_p_mw": thermostat,
        "heat_pump.max_p_mw": most,
    }


def heating_mw(setpoint_mw: Floats | float, thermostat_mw: Floats, most_mw: Floats) -> Floats:
    """The power that each heat pump draws, given its `power_range_mw`. Without a set-point its thermostat decides."""
    return where(np.isnan(setpoint_mw), thermostat_mw, setpoint_mw).clip(0, most_mw)


def holding_mw(pumps: HeatPumps, outdoor_c: Array) -> Array:
    """The steady power that keeps each building at its set-point, as far as the rating allows."""
    heat_mw = pumps.loss_mw_per_k * (pumps.setpoint_c - outdoor_c) - pumps.gains_mw
    return (heat_mw / cop(pumps.supply_temperature_c, pumps.carnot_share, outdoor_c)).clip(
        0 * pumps.sn_mva, pumps.sn_mva
    )


def heat_prices_eur_per_k(
    pumps: HeatPumps, outdoor_c: Array, import_eur_per_kwh: Array, export_eur_per_kwh: Array
) -> tuple[Array, Array]:
    """What each kelvin below a building's set-point is charged, and what each kelvin above it is credited.

    Missing heat must still be bought, so it has the import price. Spare heat has the export price, and only in weather
    that calls for heating. So neither a cold nor a warm building at the end of a run is a gain.
    """
    heat_kwh_per_k = pumps.loss_mw_per_k * pumps.time_constant_h * KWH_PER_MWH
    kwh_per_k = heat_kwh_per_k / cop(pumps.supply_temperature_c, pumps.carnot_share, outdoor_c)
    credit = kwh_per_k * export_eur_per_kwh.clip(0, math.inf) * (holding_mw(pumps, outdoor_c) > 0)
    return kwh_per_k * import_eur_per_kwh.clip(0, math.inf), credit


def missing_heat_eur(pumps: HeatPumps, temperature_c: Array, step: Mapping[str, Array]) -> Array:
    """The cost of bringing all buildings from `temperature_c` to their set-points, at `step`'s prices and weather."""
    prices = step["price.import_eur_per_kwh"], step["price.export_eur_per_kwh"]
    return heat_deficit_eur(pumps, temperature_c, step["heat_pump.outdoor_c"], *prices).sum(-1)


def heat_deficit_eur(
    pumps: HeatPumps, temperature_c: Array, outdoor_c: Array, import_eur_per_kwh: Array, export_eur_per_kwh: Array
) -> Array:
    """The cost of bringing each building from `temperature_c` to its set-point; negative for one that is warmer."""
    charge, credit = heat_prices_eur_per_k(pumps, outdoor_c, import_eur_per_kwh, export_eur_per_kwh)
    above_k = temperature_c.clip(max=pumps.max_temperature_c) - pumps.setpoint_c
    return -(above_k.clip(max=0) * charge + above_k.clip(min=0) * credit)


def planning_range_mw(pumps: HeatPumps, state: Signals, hours: float) -> tuple[Floats, Floats, Floats]:
    """`power_range_mw` for a control period, in a controller's state estimate.

    For a heat pump that is not controllable, all three are its thermostat's power.
    """
    if not len(pumps):
        return pumps.sn_mva, pumps.sn_mva, pumps.sn_mva
    temperatures = state["heat_pump.temperature_c"], state["heat_pump.outdoor_c"]
    free = power_range_mw(pumps, *temperatures, state["heat_pump.max_p_mw"], hours)
    least, thermostat, most = np.where(pumps.controllable, free, state["heat_pump.thermostat_p_mw"])
    return least, thermostat, most


def shedding_eur_per_mwh(pumps: HeatPumps, outdoor_c: Array) -> Array:
    """The discomfort from each MWh that is withheld at the bottom of the band, if it lasts for `THERMOSTAT_HOURS`."""
    k_per_mwh = cop(pumps.supply_temperature_c, pumps.carnot_share, outdoor_c) / pumps.loss_mw_per_k
    return pumps.discomfort_eur_per_k_h * THERMOSTAT_HOURS * k_per_mwh / pumps.time_constant_h


def with_heat_pumps_mw(grid: Elements, load_mw: Floats, heating_mw: Floats) -> Floats:
    """The power of each load, with that of the heat pump that it carries."""
    return load_mw + np.bincount(grid.load.rows(grid.heat_pump.load), heating_mw, len(load_mw))
