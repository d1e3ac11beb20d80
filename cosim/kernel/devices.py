"""The built-in devices in a step: their states, and the order in which the rules of `agents.devices` apply.

A step is `act`, then `respond` for each power flow, `regulate` after each equilibrium, and at last `settle`.
The conditions are named `given.*`, the set-points in force `held.*`, and what the power flow needs `point.*`.
"""

from typing import Any

import numpy as np

from agents.devices import actuator, battery, charger, generator, heat_pump, hold, inverter, tap_changer
from agents.devices.custom import unless_measured
from agents.devices.inverter import ReactiveControl
from agents.grid.arrays import Floats
from agents.grid.portable import assign, fill


def act(arrays: Any) -> None:
    """Each device does what it can of its set-point, or follows its local rule if it has none."""
    _hold_setpoints(arrays)
    _set_sources(
        arrays["ext_grid.vm_limits"],
        arrays["held.ext_grid.vm_pu"],
        arrays["given.ext_grid.vm_pu"],
        arrays["ext_grid.vm_pu"],
    )
    _set_sources(arrays["gen.vm_limits"], arrays["held.gen.vm_pu"], arrays["given.gen.vm_pu"], arrays["gen.vm_pu"])
    _set_sources(arrays["gen.p_limits"], arrays["held.gen.p_mw"], arrays["given.gen.p_mw"], arrays["point.gen.p_mw"])
    _set_taps(arrays)
    _set_inverters(arrays)
    assign(arrays["load.p_demand_mw"], arrays["given.load.p_mw"])
    _set_chargers(arrays)
    _set_heat_pumps(arrays)
    _set_batteries(arrays)


def _hold_setpoints(arrays: Any) -> None:
    run, arriving, held = arrays["run"][0], arrays["hold.arriving"], arrays["hold.in_force"]
    last, until, default = arrays["hold.last"], arrays["hold.until"], arrays["hold.default"]
    controllable, leader = arrays["hold.controllable"], arrays["hold.leader"]
    step, expiry = run.step, run.step + run.valid_steps
    for k in range(len(arriving)):
        given = controllable[k] & ~np.isnan(arriving[leader[k]])
        last[k], until[k] = hold.renewed(last[k], until[k], given, arriving[k], expiry)
        held[k] = hold.in_force(last[k], until[k], default[k], step)


def _set_sources(limits: Any, setpoint: Floats, schedule: Floats, out: Floats) -> None:
    for k in range(len(out)):
        out[k] = generator.output(setpoint[k], schedule[k], limits[k].lowest, limits[k].highest)


def _set_taps(arrays: Any) -> None:
    trafos, setpoint = arrays["trafo"], arrays["held.trafo.tap_pos"]
    for k in range(len(trafos)):
        trafo = trafos[k]
        trafo.tap_pos, trafo.moved = tap_changer.commanded_position(trafo, trafo.tap_pos, setpoint[k]), 0.0
        trafo.regulating = np.isnan(setpoint[k]) & trafo.controllable & (arrays["given.trafo.in_service"][k] > 0)
        arrays["trafo.tap_pos"][k] = trafo.tap_pos


def _set_inverters(arrays: Any) -> None:
    sgens = arrays["sgen"]
    for k in range(len(sgens)):
        sgen = sgens[k]
        sgen.running = running = arrays["given.sgen.in_service"][k]
        sgen.available_mw = available = inverter.usable_mw(sgen, arrays["given.sgen.p_available_mw"][k], running)
        sgen.low_mw, sgen.high_mw = inverter.p_bounds_mw(sgen, arrays["held.sgen.p_mw"][k], available, running)
        given = ReactiveControl(
            arrays["held.sgen.q_mvar"][k],
            arrays["held.sgen.droop_mvar_per_pu"][k],
            arrays["held.sgen.droop_vm_pu"][k],
            arrays["held.sgen.droop_min_q_mvar"][k],
            arrays["held.sgen.droop_max_q_mvar"][k],
        )
        control = inverter.reactive_control(sgen, running, given)
        sgen.set_mvar, sgen.mvar_per_pu, sgen.at_vm_pu, sgen.least_mvar, sgen.most_mvar = control
        _begin_lag(sgen, arrays["given.actuator.sgen.tau_s"][k], arrays["run"][0].hours)
        sgen.measured_mw = arrays["given.actual.sgen.p_mw"][k] * running
        sgen.measured_mvar = arrays["given.actual.sgen.q_mvar"][k] * running
        arrays["sgen.p_available_mw"][k] = sgen.measured_mw if sgen.measured_mw > available else available


def _begin_lag(device: Any, tau_s: float, hours: float) -> None:
    device.mean_share, device.end_share = actuator.lag_shares(tau_s, hours * 3600) if tau_s > 0 else (1.0, 1.0)


def _set_chargers(arrays: Any) -> None:
    """A charger's power is part of its load's."""
    run, chargers = arrays["run"][0], arrays["charger"]
    assign(arrays["load.uncharged_mwh"], arrays["given.load.uncharged_mwh"])
    for k in range(len(chargers)):
        each, early_mw = chargers[k], arrays["given.charger.early_mw"][k]
        plug_mw, cap_mw = arrays["given.charger.plug_mw"][k], arrays["given.charger.cap_mw"][k]
        deferrable_mwh = arrays["given.charger.deferrable_mwh"][k]
        least, most = charger.power_range_mw(early_mw, plug_mw, deferrable_mwh, cap_mw, each.deferred_mwh, run.hours)
        setpoint_mw, measured_mw = arrays["held.charger.p_mw"][k], arrays["given.actual.charger.p_mw"][k]
        arrays["charger.p_mw"][k] = p_mw = unless_measured(charger.charging_mw(setpoint_mw, least, most), measured_mw)
        # A real car keeps to what it can take by itself, so its limit does not depend on the simulated one being there.
        each.limit_mw = charger.charging_mw(setpoint_mw, least, min(max(each.sn_mva, plug_mw), cap_mw))
        arrays["load.p_demand_mw"][each.load] += p_mw
        each.deferred_mwh = charger.deferred_after_mwh(each.deferred_mwh, early_mw, p_mw, run.hours)
        each.optional_mw = max(p_mw - least, 0.0)
        if run.cars_can_lack:
            lacking_mwh = charger.uncharged_mwh(each.deferred_mwh, deferrable_mwh)
            each.deferred_mwh -= lacking_mwh
            arrays["load.uncharged_mwh"][each.load] += lacking_mwh
        arrays["charger.uncharged_mwh"][k] = arrays["load.uncharged_mwh"][each.load]


def _set_heat_pumps(arrays: Any) -> None:
    """A heat pump's power is part of its load's."""
    pumps, hours = arrays["heat_pump"], arrays["run"][0].hours
    for k in range(len(pumps)):
        pump, outdoor_c = pumps[k], arrays["given.weather.temperature_c"][0]
        cap_mw = heat_pump.rated_mw(pump, arrays["given.heat_pump.cap_mw"][k])
        least, thermostat, most = heat_pump.power_range_mw(pump, pump.temperature_c, outdoor_c, cap_mw, hours)
        pump.target_mw = heat_pump.heating_mw(arrays["held.heat_pump.p_mw"][k], thermostat, most)
        arrays["heat_pump.p_mw"][k] = p_mw = unless_measured(pump.target_mw, arrays["given.actual.heat_pump.p_mw"][k])
        arrays["load.p_demand_mw"][pump.load] += p_mw
        arrays["heat_pump.outdoor_c"][k] = outdoor_c
        arrays["heat_pump.cop"][k] = heat_pump.cop(pump.supply_temperature_c, pump.carnot_share, outdoor_c)
        arrays["heat_pump.min_p_mw"][k], arrays["heat_pump.max_p_mw"][k] = least, most
        arrays["heat_pump.thermostat_p_mw"][k] = thermostat


def _set_batteries(arrays: Any) -> None:
    run, batteries, surplus_mw = arrays["run"][0], arrays["storage"], arrays["bus.surplus_mw"]
    summed = False
    for k in range(len(batteries)):
        storage, setpoint_mw, setpoint_mvar = (
            batteries[k],
            arrays["held.storage.p_mw"][k],
            arrays["held.storage.q_mvar"][k],
        )
        if np.isnan(setpoint_mw) and not summed:
            summed = _sum_surplus(arrays)
        max_e_mwh = arrays["given.storage.max_e_mwh"][k]
        if max_e_mwh != storage.max_e_mwh:
            storage.e_mwh, storage.max_e_mwh = (
                battery.energy_after_fade_mwh(storage, storage.e_mwh, max_e_mwh),
                max_e_mwh,
            )
        storage.min_e_mwh, storage.efficiency = (
            arrays["given.storage.min_e_mwh"][k],
            arrays["given.storage.efficiency"][k],
        )
        charge, discharge = battery.power_limits_mw(storage, storage.e_mwh, run.hours)
        if run.is_instant:
            own_mw = storage.p_mw.clip(storage.min_p_mw, storage.max_p_mw)
            charge, discharge = max(charge, own_mw), max(discharge, -own_mw)
        wanted_mw = battery.wanted_mw(setpoint_mw, surplus_mw[storage.bus], storage.share)
        p_mw, q_mvar = battery.within_limits_mw(wanted_mw, charge, discharge), storage.q_mvar
        if abs(setpoint_mvar - q_mvar) > 0:
            p_mw, q_mvar = battery.within_rating(storage, p_mw, setpoint_mvar)
        # An actuator fault acts on the reactive power beyond the grid's own.
        storage.aim_mva = complex(p_mw, q_mvar - storage.q_mvar)
        _begin_lag(storage, arrays["given.actuator.storage.tau_s"][k], run.hours)
        if storage.mean_share < 1:
            lagging = actuator.lagged(storage.lag_mva, storage.aim_mva, storage.mean_share)
            p_mw, q_mvar = battery.within_limits_mw(lagging.real, charge, discharge), storage.q_mvar + lagging.imag
        running = arrays["given.storage.in_service"][k]
        storage.target_mva = complex(p_mw * running, q_mvar * running)
        arrays["point.storage.p_mw"][k] = unless_measured(p_mw, arrays["given.actual.storage.p_mw"][k]) * running
        arrays["point.storage.q_mvar"][k] = unless_measured(q_mvar, arrays["given.actual.storage.q_mvar"][k]) * running


def _sum_surplus(arrays: Any) -> bool:
    """For each bus, the available power of its inverters less the power of its loads."""
    surplus_mw, sgens = arrays["bus.surplus_mw"], arrays["sgen"]
    load_mw, load_bus = arrays["load.p_demand_mw"], arrays["load.bus"]
    fill(surplus_mw, 0.0)
    for k in range(len(sgens)):
        surplus_mw[sgens[k].bus] += sgens[k].available_mw
    for k in range(len(load_mw)):
        surplus_mw[load_bus[k]] -= load_mw[k]
    return True


def respond(arrays: Any) -> None:
    """The inverters' power, as `search.response`, at the voltages `sgen.vm_pu`."""
    sgens, vm_pu, response, points = arrays["sgen"], arrays["sgen.vm_pu"], arrays["search.response"], arrays["curves"]
    for k in range(len(sgens)):
        sgen, on_curves_mva = sgens[k], 0j
        if sgen.low_mw < sgen.high_mw or np.isnan(sgen.set_mvar):
            shares = _interpolate(points, sgen.first_point, sgen.last_point, vm_pu[k])
            on_curves_mva = shares * sgen.sn_mva
            if sgen.has_modes:
                on_curves_mva = inverter.in_modes(sgen, sgen, shares, sgen.low_mw, sgen.high_mw, sgen.available_mw)
        control = ReactiveControl(sgen.set_mvar, sgen.mvar_per_pu, sgen.at_vm_pu, sgen.least_mvar, sgen.most_mvar)
        p_mw, q_mvar = inverter.output(sgen, sgen.low_mw, sgen.high_mw, control, on_curves_mva, vm_pu[k])
        sgen.aim_mva = complex(p_mw, q_mvar)
        if sgen.mean_share < 1:
            lagging = actuator.lagged(sgen.lag_mva, sgen.aim_mva, sgen.mean_share)
            p_mw, q_mvar = inverter.possible_output(sgen, lagging.real, lagging.imag, sgen.available_mw, sgen.running)
        sgen.target_mva = complex(p_mw, q_mvar)
        response[k] = complex(unless_measured(p_mw, sgen.measured_mw), unless_measured(q_mvar, sgen.measured_mvar))


def _interpolate(points: Any, first: int, last: int, vm_pu: float) -> complex:
    """`np.interp` on these points of a curve."""
    k = np.int64(first)
    while k < last and vm_pu >= points[k + 1].vm_pu:
        k += 1
    return points[k].share + points[k].slope * max(vm_pu - points[k].vm_pu, 0.0)


def regulate(arrays: Any) -> bool:
    """Apply the tap changers' local rule once at the solved voltages. Returns whether any has moved."""
    trafos, any_moved = arrays["trafo"], False
    for k in range(len(trafos)):
        trafo = trafos[k]
        if trafo.regulating:
            move = tap_changer.local_move(trafo, trafo.tap_pos, arrays["bus.vm_pu"][trafo.to_bus], True, trafo.moved)
            trafo.tap_pos, trafo.moved, any_moved = trafo.tap_pos + move, trafo.moved + move, any_moved or abs(move) > 0
            arrays["trafo.tap_pos"][k] = trafo.tap_pos
    return any_moved


def settle(arrays: Any, diverged: bool) -> None:
    """Advance the states to the end of the step. If it has diverged, they advance as without power."""
    if not diverged:
        sgens, p_mw, q_mvar = arrays["sgen"], arrays["sgen.p_mw"], arrays["sgen.q_mvar"]
        for k in range(len(sgens)):
            _end_lag(sgens[k], complex(p_mw[k], q_mvar[k]))
    _settle_batteries(arrays, diverged)
    no_voltages = all_nan(arrays["bus.vm_pu"])
    _settle_chargers(arrays, no_voltages)
    _settle_buildings(arrays, no_voltages)


def all_nan(vm_pu: Floats) -> bool:
    """Whether no bus has a voltage, which counts as divergence also where the grid has lost its last slack."""
    k = 0
    while k < len(vm_pu) and np.isnan(vm_pu[k]):
        k += 1
    return k == len(vm_pu)


def _lacks_supply(arrays: Any, device: Any) -> bool:
    return device.lacks_a_phase or np.isnan(arrays["bus.vm_pu"][device.bus])


def _end_lag(device: Any, solved_mva: complex) -> None:
    faulty = device.mean_share < 1
    device.lag_mva = actuator.lagged(device.lag_mva, device.aim_mva, device.end_share) if faulty else solved_mva


def _settle_batteries(arrays: Any, diverged: bool) -> None:
    batteries, hours = arrays["storage"], arrays["run"][0].hours
    for k in range(len(batteries)):
        storage, p_mw, q_mvar = batteries[k], 0.0, np.nan
        if not diverged:
            p_mw, q_mvar = arrays["storage.p_mw"][k], arrays["point.storage.q_mvar"][k]
            q_mvar = 0.0 if _lacks_supply(arrays, storage) else q_mvar
            own_mvar = storage.q_mvar * arrays["given.storage.in_service"][k]
            _end_lag(storage, complex(p_mw, storage.target_mva.imag - own_mvar))
        measured_mwh = arrays["given.actual.storage.soc_percent"][k] / 100 * storage.max_e_mwh
        e_mwh = unless_measured(battery.energy_after_mwh(storage, storage.e_mwh, p_mw, hours), measured_mwh)
        arrays["storage.e_mwh"][k] = storage.e_mwh = battery.within_capacity_mwh(storage, e_mwh, storage.e_mwh)
        arrays["storage.soc_percent"][k], arrays["storage.q_mvar"][k] = storage.e_mwh / storage.max_e_mwh * 100, q_mvar


def _settle_chargers(arrays: Any, diverged: bool) -> None:
    """One without supply draws nothing. Charging that can wait is deferred; the rest is its load's unserved demand."""
    chargers = arrays["charger"]
    for k in range(len(chargers)):
        each = chargers[k]
        if _lacks_supply(arrays, each) and not diverged:
            each.deferred_mwh += each.optional_mw * arrays["run"][0].hours
            arrays["load.p_demand_mw"][each.load] -= each.optional_mw
            arrays["charger.p_mw"][k] = 0.0
        arrays["charger.deferred_mwh"][k] = each.deferred_mwh


def _settle_buildings(arrays: Any, diverged: bool) -> None:
    """A heat pump without supply draws 0, and its building cools.

    Its load's demand, which is then unserved, is the power that would hold the set-point, whatever was commanded.
    """
    pumps, hours = arrays["heat_pump"], arrays["run"][0].hours
    for k in range(len(pumps)):
        pump, outdoor_c, p_mw = pumps[k], arrays["heat_pump.outdoor_c"][k], arrays["heat_pump.p_mw"][k]
        if _lacks_supply(arrays, pump):
            if not diverged:
                arrays["load.p_demand_mw"][pump.load] += heat_pump.holding_mw(pump, outdoor_c) - p_mw
            arrays["heat_pump.p_mw"][k], p_mw = np.nan if diverged else 0.0, 0.0
        after_c = heat_pump.temperature_after_c(pump, pump.temperature_c, outdoor_c, p_mw, hours)
        pump.temperature_c = unless_measured(after_c, arrays["given.actual.heat_pump.temperature_c"][k])
        arrays["heat_pump.temperature_c"][k] = pump.temperature_c
