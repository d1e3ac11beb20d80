"""The feeder's schedule over the forecast's horizon: the cars, then the heat pumps, then the batteries.

Each fleet is one equivalent store. The schedule holds its levels (see `equivalent_storage`), from which every area gets
the same total powers. This is NumPy only, with or without a batch in front. Positive power is consumption.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from agents.devices.heat_pump import cop
from agents.grid.areas import Area
from agents.grid.arrays import Array, Bools, Floats
from agents.objectnet.constants import FeederConstants
from agents.objectnet.equivalent_storage import POINTS, REGIMES, Exchange, Store, levels_mwh, planned_path_mw
from agents.objectnet.flexibility import BUILDINGS, FLEETS

TERMS = ("import_limit_mw", "hours", "cop", "beside_mw", "left_h")
"""The schedule's numbers for the present slot: the import limit, the slot's length, the heat pumps' COP, the net demand
that the sums of load and generation and the fleets leave out, and the time until the run ends."""
SIZE = len(TERMS) + (len(FLEETS) + 1) * REGIMES * POINTS
SHORTEST_TIME_CONSTANT_H = 6.0
"""Buildings that cool faster are planned as if they did not, which keeps the numbers finite."""
AFTER_MIDNIGHT_REBATE = 0.01
"""Batteries count imports after midnight as cheaper by this share of the spread of prices. So they wait until the new
day has shown how wrong its forecast is."""
PEAK_TRIALS = 9
LONGEST_RUN_H = 8760.0


@dataclass(frozen=True)
class Outlook:
    """The corrected forecast, (..., slots). Its first slot is the present."""

    load_mw: Floats
    """With the losses, and with the heat pumps at their thermostats' present power."""
    generation_mw: Floats
    buy: Floats
    sell: Floats
    outdoor_c: Floats
    hours: Floats
    """The length of each slot, from `slot_hours`."""
    car_bounds_mwh: Floats
    """The sum of `flexibility.car_bounds_mwh`."""
    left_h: Floats
    """(..., 1): the time until the run ends."""
    today: Bools
    """The slots for which the forecast's bias is known."""


def slot_hours(area: Area, time_s: Floats, left_h: Floats, slots: int) -> Floats:
    """(..., slots): how much of each forecast slot lies between now and the run's end. The arguments are (..., 1)."""
    step_s = area.forecast_step_s
    passed_s = np.minimum(time_s % step_s, max(step_s - area.period_s, 0))
    ends_h = (np.arange(1, slots + 1) * step_s - passed_s) / 3600
    hours = np.minimum(ends_h, np.maximum(left_h, area.period_s / 3600))
    hours[..., 1:] = hours[..., 1:] - hours[..., :-1]
    return hours


def schedule(
    area: Area, constants: FeederConstants, total: Mapping[str, Floats], outlook: Outlook, generators_mw: Floats
) -> Floats:
    """The (..., SIZE) vector that `parts` reads. `total` has the feeder-wide sums, and `generators_mw` is (..., 1)."""
    objective, hours, buy, sell = area.objective, outlook.hours, outlook.buy, outlook.sell
    if not constants.pays_tariff:
        buy = sell = np.full(buy.shape, objective.stored_eur_per_kwh)
    building = dict(zip(BUILDINGS, constants.buildings, strict=True))
    # At a negative import price it pays to curtail all generation.
    generation_mw = np.where(buy < 0, 0.0, outlook.generation_mw)
    beside_mw = constants.fixed_mw + total["other_mw"] - generators_mw - total["thermostat_mw"]
    net_mw = outlook.load_mw - generation_mw + beside_mw
    beside_mw = beside_mw + (outlook.generation_mw - generation_mw)[..., :1]
    if not building["rated_mw"]:
        net_mw = net_mw + total["heat_pump"][..., :1]

    ends = outlook.left_h <= hours.sum(-1, keepdims=True) + 1e-6
    low_price = np.sort(buy, -1)[..., buy.shape[-1] // 4, None]
    # If the run goes on, a surplus is worth storing and stored energy worth using, but neither is worth trading.
    going_on = np.maximum(low_price + sell.mean(-1, keepdims=True), 0) / 2
    stores = {"storage": _batteries(area, constants, total, np.where(ends, objective.stored_eur_per_kwh, going_on))}
    stores["storage"] = replace(
        stores["storage"], rebate_eur_per_kwh=AFTER_MIDNIGHT_REBATE * (buy - sell) * ~outlook.today
    )
    if outlook.car_bounds_mwh.any():
        stores["charger"] = _cars(outlook, np.where(ends, objective.stored_eur_per_kwh, low_price))
    if building["rated_mw"]:
        last_price = np.take_along_axis(buy, (hours > 0).sum(-1, keepdims=True) - 1, -1)
        stores["heat_pump"] = _heat_pumps(building, outlook, np.where(ends, last_price, low_price))
    energy_mwh = {"charger": 0 * low_price, "heat_pump": total["heat_mwh"], "storage": total["stored_mwh"]}

    limit_mw = constants.import_limit_mw + 0 * low_price
    exchange = Exchange(net_mw, buy, sell, hours, limit_mw, constants.export_limit_mw, area.grid.supply_mva)
    if objective.peak_eur_per_kw:
        peak_mw = _peak_mw(area, exchange, stores, energy_mwh, outlook.left_h)
        exchange = replace(exchange, import_limit_mw=np.minimum(np.maximum(peak_mw, total["peak_mw"]), limit_mw))

    levels = np.zeros((*low_price.shape[:-1], len(FLEETS) + 1, REGIMES, POINTS))
    for number, table in enumerate(FLEETS):
        if (store := stores.get(table)) is not None:
            found = levels_mwh(store, exchange, total[table][..., :1], total[table][..., -1:])
            levels[..., number, :, :], levels[..., -1, :, :] = found
            if store.discharge_mw is None:
                exchange = replace(
                    exchange, net_mw=exchange.net_mw + planned_path_mw(store, exchange, energy_mwh[table])
                )
    levels[..., 0, :, :] -= total["need_mwh"][..., None]
    present_cop = stores["heat_pump"].gain[..., :1] if "heat_pump" in stores else 1 + 0 * low_price
    terms = [
        exchange.import_limit_mw,
        hours[..., :1],
        present_cop,
        beside_mw,
        np.minimum(outlook.left_h, LONGEST_RUN_H),
    ]
    return np.concatenate([*terms, levels.reshape(*levels.shape[:-3], -1)], -1)


def parts(vector: Array) -> dict[str, Array]:
    """A `schedule` by name: TERMS as (..., 1), and as (..., REGIMES, POINTS) the levels of FLEETS and `values`.

    The cars' energy is their need, as a negative number. `values` are those of the batteries' levels, in EUR/kWh.
    """
    levels = vector[..., len(TERMS) :].reshape(*vector.shape[:-1], -1, REGIMES, POINTS)
    terms = {name: vector[..., k : k + 1] for k, name in enumerate(TERMS)}
    return terms | {name: levels[..., k, :, :] for k, name in enumerate((*FLEETS, "values"))}


def _batteries(area: Area, constants: FeederConstants, total: Mapping[str, Floats], end_value: Floats) -> Store:
    power, capacity = total["power_mw"], total["capacity_mwh"]
    efficiency, wear = constants.efficiency + 0 * power, area.objective.wear_eur_per_kwh
    return Store(power, efficiency, 0 * capacity, capacity, end_value, capacity, power, wear)


def _cars(outlook: Outlook, end_value: Floats) -> Store:
    """The energy is what the cars that are plugged in take from now on. Later arrivals are not known."""
    least, most, deliverable = (outlook.car_bounds_mwh[..., k, :] for k in range(3))
    power_mw = np.diff(deliverable, prepend=0.0) / np.maximum(outlook.hours, 1e-9)
    return Store(power_mw, 1 + 0 * end_value, least, most, end_value, most[..., -1:])


def _heat_pumps(building: Mapping[str, float], outlook: Outlook, end_price: Floats) -> Store:
    """The energy is the heat above the bottom of the band, plus what holding that bottom takes from now on.

    Stored heat leaks away with the time constant τ. Weighting the heat at time t by exp(t/τ) turns the buildings into
    an equivalent store without leakage.
    """
    rated_mw, hours = building["rated_mw"], outlook.hours
    time_constant_h = max(building["mwh_per_k"] / building["mw_per_k"], SHORTEST_TIME_CONSTANT_H)
    growth = np.exp(((hours.cumsum(-1) - hours[..., :1]) / time_constant_h).clip(max=10))
    gain = cop(building["supply_c_mw"] / rated_mw, building["carnot_mw"] / rated_mw, outlook.outdoor_c) * growth
    least = ((building["heat_mw"] - building["mw_per_k"] * outlook.outdoor_c) * growth * hours).cumsum(-1)
    end_gain = np.take_along_axis(gain, (hours > 0).sum(-1, keepdims=True) - 1, -1)
    end_mwh = (least + building["setpoint_mwh"] * growth)[..., -1:]
    return Store(
        rated_mw + 0 * end_price, gain, least, least + building["band_mwh"] * growth, end_price / end_gain, end_mwh
    )


def _peak_mw(
    area: Area, exchange: Exchange, stores: Mapping[str, Store], energy_mwh: Mapping[str, Floats], left_h: Floats
) -> Floats:
    """(..., 1): the lowest peak that the batteries can hold over the horizon, if cars and heat pumps draw evenly.

    Where a higher peak would earn more in cheap hours than it costs, it is the peak without batteries instead.
    """
    hours, net_mw, batteries = exchange.hours, exchange.net_mw, stores["storage"]
    for table in stores.keys() - {"storage"}:
        store = stores[table]
        drawing = (store.charge_mw > 0) * (hours > 0)
        gained = (drawing * store.gain * hours).cumsum(-1)
        even_mw = ((store.least_mwh - energy_mwh[table]) / np.maximum(gained, 1e-9)).max(-1, keepdims=True)
        net_mw = net_mw + np.minimum(np.maximum(even_mw, 0), store.charge_mw) * drawing
    highest = np.where(hours > 0, net_mw, 0.0).max(-1, keepdims=True)
    trials = highest - batteries.charge_mw * np.linspace(0, 1, PEAK_TRIALS)
    over = np.maximum(net_mw[..., None, :] - trials[..., None], -batteries.charge_mw[..., None])
    efficiency = batteries.gain[..., None]
    drawn = (np.where(over > 0, over / efficiency, over * efficiency) * hours[..., None, :]).cumsum(-1)
    since_full = (drawn - np.minimum.accumulate(drawn, -1)).max(-1)
    lacking = np.maximum(drawn.max(-1) - energy_mwh["storage"], since_full - batteries.most_mwh)
    held = (-lacking[..., :-1] / np.maximum(np.diff(lacking), 1e-12)).clip(0, 1).mean(-1, keepdims=True)

    planned_h = hours.sum(-1, keepdims=True)
    mean_price = (exchange.buy * hours).sum(-1, keepdims=True) / planned_h
    saving_eur_per_kw_h = ((mean_price - exchange.buy).clip(min=0) * hours).sum(-1, keepdims=True) / planned_h
    # A battery fills before the cheap hours end, so only about half of that saving is made.
    pays = saving_eur_per_kw_h / 2 * np.minimum(left_h, LONGEST_RUN_H) > area.objective.peak_eur_per_kw
    return np.where(pays, highest, highest - batteries.charge_mw * held).clip(min=0)
