"""Batteries, chargers and heat pumps as one kind of device: whatever carries energy from one step to the next."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from agents.devices.battery import energy_after_mwh
from agents.devices.heat_pump import heat_prices_eur_per_k, power_range_mw, thermal_response
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.objective import KWH_PER_MWH
from agents.grid.signals import PRICES
from agents.grid.tables import Batteries, HeatPumps

TABLES = ("storage", "charger", "heat_pump")
"""The tables of the storage units, in their order."""


@dataclass(frozen=True)
class StorageUnits:
    """The dynamics, limits and prices of the units of `TABLES`. They are (steps, units), and charging is positive.

    While a unit charges, its energy is e(t) = kept·e(t − 1) + (efficiency·p − drain)·hours. A charger's energy is minus
    the energy that it has deferred. A heat pump's is the heat in its building above that at the set-point.
    """

    start_mwh: Floats
    """(units,)."""
    kept: Floats
    efficiency: Floats
    """For a heat pump, about its COP."""
    drain_mw: Floats
    """The rate at which the energy falls with no power drawn: for a charger, its power if cars charged at once."""
    low_mw: Floats
    high_mw: Floats
    low_mwh: Floats
    """The lowest energy at the end of each step. Only a heat pump's may be lower, at the price of discomfort."""
    high_mwh: Floats
    throughput_eur_per_mwh: Floats
    """The cost of the energy at the terminals, in either direction."""
    discomfort_eur_per_mwh_h: Floats
    """(units,): the cost of an hour at 1 MWh below `low_mwh`."""
    end_eur_per_mwh: Floats
    """(2, units): the value of the energy after the last step, below 0 and above 0."""
    is_heat_pump: Bools

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """The units of all parts, in their order."""
        return cls(*(np.hstack([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def follow(self, p_mw: Floats, members: Floats, hours: Floats, cold: Bools | None = None) -> tuple[Floats, Floats]:
        """The powers, and the energies after each step, that come closest to the groups' powers `p_mw`.

        A group's members share so that they fill and empty together. Each building holds its comfort band, except in
        the (steps, groups) that are marked `cold`. Without `cold`, none has to.
        """
        group, alone = members.argmax(axis=1) if members.size else np.zeros(0, int), len(members) == members.shape[1]
        floor_mwh, heats = self.low_mwh, self.is_heat_pump.any()
        if heats:
            floor_mwh = np.where(self.is_heat_pump & (True if cold is None else cold[:, group]), -np.inf, floor_mwh)
            if cold is not None and not alone:
                floor_mwh = np.where(self.is_heat_pump, _reaching(self, floor_mwh, hours), floor_mwh)
        e, powers, energies = self.start_mwh, [], []
        for step, h in enumerate(hours):
            e, efficiency = self.kept[step] * e - self.drain_mw[step] * h, self.efficiency[step]
            least = _drawn_mw((floor_mwh[step] - e) / h, efficiency)
            most = _drawn_mw((self.high_mwh[step] - e) / h, efficiency)
            low, high = (np.minimum(np.maximum(x, self.low_mw[step]), self.high_mw[step]) for x in (least, most))
            p = p_mw[step, group] if alone else 0.0
            if heats and not alone:
                # All buildings of a group end the step at the same share of their comfort bands.
                bottom = (self.low_mwh[step] - e) / (h * efficiency)
                span = (self.high_mwh[step] - self.low_mwh[step]) / (h * efficiency) + 1e-9
                share = (p_mw[step] - bottom @ members) / (span @ members)
                p = (bottom + share[group] * span) * self.is_heat_pump
            p = np.minimum(np.maximum(p, low), high)
            for up, down in () if alone else ((most * (high > 0), np.where(low < 0, least, 0)), (high, low)):
                missing = (p_mw[step] - p @ members)[group]
                room = np.abs(np.where(missing > 0, up, down) - p)
                p = np.minimum(np.maximum(p + missing * room / (room @ members + 1e-15)[group], low), high)
            e = e + np.where(p > 0, p * efficiency, p / efficiency) * h
            powers.append(p)
            energies.append(e)
        return np.array(powers), np.array(energies)


def _drawn_mw(gain_mw: Floats, efficiency: Floats) -> Floats:
    """The power at the terminals that changes the stored energy at this rate."""
    return np.where(gain_mw > 0, gain_mw / efficiency, gain_mw * efficiency)


def _reaching(units: StorageUnits, low_mwh: Floats, hours: Floats) -> Floats:
    """The lowest energies from which full power still reaches `low_mwh` in all later steps."""
    gain_mwh, floor_mwh = (units.efficiency * units.high_mw - units.drain_mw) * hours[:, None], low_mwh.copy()
    for step in range(len(hours) - 1, 0, -1):
        needed_mwh = (floor_mwh[step] - gain_mwh[step]) / units.kept[step].clip(min=1e-6)
        floor_mwh[step - 1] = np.maximum(floor_mwh[step - 1], np.minimum(needed_mwh, units.high_mwh[step - 1]))
    return floor_mwh


def start_mwh(storage: Batteries, plan: Signals) -> Floats:
    """The energy in each battery at the start of a plan, which has it in its first row."""
    return (plan["storage.soc_percent"][0] / 100 * storage.max_e_mwh).clip(storage.min_e_mwh, storage.max_e_mwh)


def heat_pump_cap_mw(pumps: HeatPumps, plan: Signals) -> Floats:
    """The most that each heat pump can draw in each step, by its rating and by dimming."""
    return np.minimum(pumps.sn_mva * pumps.in_service, plan["heat_pump.cap_mw"])


def thermostat_mw(pumps: HeatPumps, plan: Signals, hours: Floats) -> Floats:
    """The (steps, heat pumps) power if each follows its thermostat throughout a plan."""
    outdoor_c, temperature_c = plan["heat_pump.outdoor_c"], plan["heat_pump.temperature_c"][0]
    p_mw, cap_mw = np.zeros(outdoor_c.shape), heat_pump_cap_mw(pumps, plan)
    kept, drift_c, k_per_mw = thermal_response(pumps, outdoor_c, hours[:, None])
    for step, h in enumerate(hours if len(pumps) else ()):
        p_mw[step] = power_range_mw(pumps, temperature_c, outdoor_c[step], cap_mw[step], h)[1]
        temperature_c = kept[step] * temperature_c + drift_c[step] + k_per_mw[step] * p_mw[step]
    return p_mw


def storage_units_of(area: Area, plan: Signals, supplied: Bools, hours: Floats) -> StorageUnits:
    """The batteries, chargers and heat pumps of a plan. `supplied` is (steps, units)."""
    masks = np.hsplit(supplied, np.cumsum([len(area.grid[table]) for table in TABLES[:-1]]))
    kinds = zip(TABLES, (_batteries, _chargers, _heat_pumps), masks, strict=True)
    return StorageUnits.joined(
        *(kind(area, plan, mask, hours) for table, kind, mask in kinds if mask.size or table == "storage")
    )


def _electrical(plan: Signals, start_mwh: Floats, **given: Floats) -> StorageUnits:
    """Units that store electricity: they keep it without loss, and it has the plan's value at the end."""
    ones, value = np.ones(given["high_mw"].shape), KWH_PER_MWH * plan["price.stored_eur_per_kwh"][-1]
    return StorageUnits(
        start_mwh=start_mwh,
        kept=ones,
        discomfort_eur_per_mwh_h=0 * start_mwh,
        end_eur_per_mwh=value * np.ones((2, len(start_mwh))),
        is_heat_pump=np.zeros(len(start_mwh), bool),
        **{name: values * ones for name, values in given.items()},
    )


def _batteries(area: Area, plan: Signals, supplied: Bools, hours: Floats) -> StorageUnits:
    storage = area.grid.storage
    running, free, start = plan["storage.in_service"] * supplied, storage.controllable, start_mwh(storage, plan)
    # A battery that is not controllable follows its own set-point until it is full or empty.
    gain_mwh = energy_after_mwh(storage, 0.0, storage.p_mw * running, 1.0) * hours[:, None]
    own_mwh = (start + gain_mwh.cumsum(axis=0)).clip(storage.min_e_mwh, storage.max_e_mwh)
    own_mw = _drawn_mw(np.diff(own_mwh, axis=0, prepend=start[None]) / hours[:, None], storage.efficiency)
    return _electrical(
        plan,
        start,
        efficiency=storage.efficiency,
        drain_mw=np.zeros(1),
        low_mw=np.where(free, storage.min_p_mw * running, own_mw),
        high_mw=np.where(free, storage.max_p_mw * running, own_mw),
        low_mwh=np.where(free, storage.min_e_mwh, own_mwh),
        high_mwh=np.where(free, storage.max_e_mwh, own_mwh),
        throughput_eur_per_mwh=np.full(1, KWH_PER_MWH * area.objective.wear_eur_per_kwh),
    )


def _chargers(area: Area, plan: Signals, supplied: Bools, hours: Floats) -> StorageUnits:
    units = _electrical(
        plan,
        -plan["charger.deferred_mwh"][0],
        efficiency=np.ones(1),
        drain_mw=plan["charger.early_mw"],
        low_mw=np.zeros(1),
        high_mw=np.minimum(plan["charger.plug_mw"], plan["charger.cap_mw"]),
        low_mwh=-plan["charger.deferrable_mwh"],
        high_mwh=np.zeros(1),
        throughput_eur_per_mwh=KWH_PER_MWH * area.objective.unserved_eur_per_kwh * ~supplied,
    )
    if (units.high_mw < plan["charger.plug_mw"]).any():
        # What a car lacks even at the most power in every step is lost. It gets all the rest.
        e = units.start_mwh
        for step, h in enumerate(hours):
            e = np.minimum(e + (units.high_mw[step] - units.drain_mw[step]) * h, 0)
            lacking_mwh = (units.low_mwh[step] - e).clip(min=0)
            units.drain_mw[step] -= lacking_mwh / h
            e = e + lacking_mwh
        units.low_mwh[:] = _reaching(units, units.low_mwh, hours)
    return units


def _heat_pumps(area: Area, plan: Signals, supplied: Bools, hours: Floats) -> StorageUnits:
    pumps, outdoor_c, h = area.grid.heat_pump, plan["heat_pump.outdoor_c"], hours[:, None]
    mwh_per_k = pumps.loss_mw_per_k * pumps.time_constant_h
    kept, drift_c, k_per_mw = thermal_response(pumps, outdoor_c, h)
    own_mw = plan["heat_pump.p_mw"] * ~pumps.controllable * supplied
    high_mw = np.where(pumps.controllable, heat_pump_cap_mw(pumps, plan) * supplied, own_mw)
    # Discomfort that full power cannot avoid is left out, or a group would heat its other buildings in return.
    temperature_c = start_c = plan["heat_pump.temperature_c"][0]
    low_c = np.zeros(kept.shape)
    for step in range(len(hours)):
        unheated_c = kept[step] * temperature_c + drift_c[step]
        heated_c = np.minimum(unheated_c + k_per_mw[step] * high_mw[step], pumps.max_temperature_c)
        temperature_c = np.maximum(unheated_c, heated_c)
        low_c[step] = np.minimum(temperature_c, pumps.min_temperature_c)
    end_eur_per_k = heat_prices_eur_per_k(pumps, outdoor_c[-1], *(plan[key][-1] for key in PRICES))
    return StorageUnits(
        start_mwh=(start_c - pumps.setpoint_c) * mwh_per_k,
        kept=kept + 0 * outdoor_c,
        efficiency=k_per_mw * mwh_per_k / h,
        drain_mw=((1 - kept) * pumps.setpoint_c - drift_c) * mwh_per_k / h,
        low_mw=own_mw,
        high_mw=high_mw,
        low_mwh=(low_c - pumps.setpoint_c) * mwh_per_k,
        high_mwh=(pumps.max_temperature_c - pumps.setpoint_c) * mwh_per_k + 0 * low_c,
        throughput_eur_per_mwh=0 * low_c,
        discomfort_eur_per_mwh_h=pumps.discomfort_eur_per_k_h / mwh_per_k,
        end_eur_per_mwh=np.array(end_eur_per_k) / mwh_per_k,
        is_heat_pump=np.ones(len(pumps), bool),
    )
