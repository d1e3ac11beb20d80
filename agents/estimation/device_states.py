"""Predicts the present states of batteries, chargers, heat pumps and taps from late readings, by the device models."""

import numpy as np

from agents.devices.battery import energy_after_mwh
from agents.devices.heat_pump import heat_pump_limits, power_range_mw, temperature_after_c
from agents.estimation.history import History
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.signals import TEMPERATURE
from agents.interface.controller import Observation


def present_states(area: Area, known: Signals, observation: Observation, history: History) -> dict[str, Floats]:
    """The devices' states now. `known` has the readings, and the last period's estimate where there is none."""
    grid, hours, states = area.grid, min(area.period_s, area.step_s) / 3600, {}

    def drawn(state: str, unset_mw: Floats | float) -> tuple[Floats, Floats]:
        """(periods, elements): the powers and their durations in hours, since the time that `state` is known for."""
        key, now_s = f"{state.split('.')[0]}.p_mw", observation.time_s
        since_s = np.where(observation.valid(state), now_s - observation.age_s(state), history.time_s[-2:][0])
        p_mw = np.where(np.isnan(history.rows[key]), unset_mw, history.rows[key])
        if key in observation.values:
            measured = observation.valid(key)
            row = history.row_at(now_s - observation.ages_s.get(key, 0.0))
            p_mw[row:] = np.where(measured & np.isnan(history.rows[key][row:]), observation[key], p_mw[row:])
            p_mw[row, measured] = observation[key][measured]
        return p_mw, history.hours_since(since_s)

    if len(storage := grid.storage):
        p_mw, lasted_h = drawn("storage.soc_percent", 0.0)
        p_mw = p_mw.clip(storage.min_p_mw, storage.max_p_mw) * known["storage.in_service"]
        e_mwh = known["storage.soc_percent"] / 100 * storage.max_e_mwh
        after = e_mwh + (energy_after_mwh(storage, 0 * e_mwh, p_mw, 1.0) * lasted_h).sum(axis=0)
        after = after.clip(np.minimum(storage.min_e_mwh, e_mwh), storage.max_e_mwh)
        states["storage.soc_percent"] = 100 * after / storage.max_e_mwh
    if len(grid.charger):
        states |= _chargers(known, *drawn("charger.need_mwh", known["charger.max_p_mw"]), hours)
    if len(pumps := grid.heat_pump):
        p_mw, lasted_h = drawn("heat_pump.temperature_c", known["heat_pump.thermostat_p_mw"])
        then_c, outdoor_c, total_h = known["heat_pump.temperature_c"], observation[TEMPERATURE], lasted_h.sum(axis=0)
        mean_mw = (p_mw.clip(0, pumps.sn_mva) * lasted_h).sum(axis=0) / total_h.clip(min=1e-12)
        undimmed_mw = power_range_mw(pumps, then_c, known["heat_pump.outdoor_c"], pumps.sn_mva, hours)[2]
        dimmed = observation["heat_pump.max_p_mw"] < 0.99 * undimmed_mw
        weather = {TEMPERATURE: outdoor_c, "heat_pump.cap_mw": np.where(dimmed, known["heat_pump.max_p_mw"], np.inf)}
        states |= heat_pump_limits(
            pumps, weather, temperature_after_c(pumps, then_c, outdoor_c, mean_mw, total_h), hours
        )
    if grid.trafo.controllable.any() and len(history.time_s) > 1:
        # A reading is the position during the step that it is from, so only a later set-point can have changed it.
        read_s = observation.time_s - observation.ages_s.get("trafo.tap_pos", 0.0)
        commanded = history.rows["trafo.tap_pos"][-2]
        moved = ~np.isnan(commanded) & ((read_s < history.time_s[-2] - 1e-4) | ~observation.valid("trafo.tap_pos"))
        states["trafo.tap_pos"] = np.where(moved & grid.trafo.controllable, commanded, known["trafo.tap_pos"])
    return states


def _chargers(known: Signals, p_mw: Floats, lasted_h: Floats, hours: float) -> dict[str, Floats]:
    """The cars that were plugged in have charged, and some have left. Those that have arrived are not yet known."""
    passed_h, most_mw = lasted_h.sum(axis=0), known["charger.max_p_mw"]
    departure_h = (known["charger.departure_h"] - passed_h).clip(min=0)
    stays = departure_h > 0
    charged_mwh = (p_mw.clip(known["charger.min_p_mw"], most_mw) * lasted_h).sum(axis=0)
    need_mwh, plug_mw = (known["charger.need_mwh"] - charged_mwh).clip(min=0) * stays, known["charger.plug_mw"] * stays
    most_mw = np.minimum(most_mw, need_mwh / hours)
    least_mw = ((need_mwh - plug_mw * (departure_h - hours).clip(min=0)) / hours).clip(0, most_mw)
    carried = {
        "charger.min_p_mw": least_mw,
        "charger.max_p_mw": most_mw,
        "charger.need_mwh": need_mwh,
        "charger.plug_mw": plug_mw,
        "charger.departure_h": departure_h,
    }
    return {key: np.where(passed_h > 0, values, known[key]) for key, values in carried.items()}
