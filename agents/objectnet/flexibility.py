"""What an area's batteries, cars and heat pumps can do, as sums that add up over the areas.

A *fleet* is all devices of one kind. The feeder's schedule decides only each fleet's total power. Every device states a
few powers in ascending order, its *offers*. If all devices interpolate between their offers at the same position, their
powers add up to that total with no further message.
`xp` is NumPy in a run and torch in training, and values are (..., elements).
"""

from collections.abc import Callable, Mapping
from types import ModuleType

import numpy as np

from agents.grid.arrays import Array, Floats
from agents.grid.tables import Elements, Grid

FLEETS = ("charger", "heat_pump", "storage")
"""The tables of the fleets, in the order in which they are planned. Each sees the plan of those before it."""
OFFERS = {"charger": 3, "heat_pump": 7, "storage": 9}
DURATIONS_H = (0.5, 2.0, 8.0)
"""A battery offers the powers that would fill or empty it in these times, so that all get there together."""
TOTALS = ("thermostat_mw", "heat_mwh", "need_mwh", "other_mw", "peak_mw", "uncovered_mvar", "free_mvar")
"""In this order: the thermostats' power, the buildings' heat above the bottom of their comfort bands, the energy that
the cars need, the power of batteries that are not controllable, the highest import so far, the reactive power that no
converter covers at its own bus, and the converters' range of reactive power."""
BUILDINGS = ("band_mwh", "setpoint_mwh", "mwh_per_k", "mw_per_k", "heat_mw", "rated_mw", "supply_c_mw", "carnot_mw")
"""Constant sums over the controllable heat pumps. `heat_mw` holds the bottom of the band at 0 °C outdoors, and the last
two are the supply temperature and the Carnot share, times the rating."""
_TINY = 1e-9
_RATES_PER_H = 1 / np.array(DURATIONS_H)


def offers_mw(xp: ModuleType, own: Elements, signals: Mapping[str, Array], hours: float) -> dict[str, Array]:
    """For each of FLEETS that `own` has, the (..., devices, OFFERS) offers as `TABLE.offers_mw`."""
    offers = {}
    if len(own.charger):
        # Between its limits, a car offers the power that spreads its need evenly over its cheapest hours.
        least, most = signals["charger.min_p_mw"], signals["charger.max_p_mw"]
        cheaper_h, as_cheap_h = signals["charger.cheaper_h"], signals["charger.as_cheap_h"]
        even = (signals["charger.need_mwh"] - signals["charger.plug_mw"] * cheaper_h) / (as_cheap_h - cheaper_h + hours)
        offers["charger"] = xp.stack([least, xp.minimum(xp.maximum(even, least), most), most], -1)
    if len(pumps := own.heat_pump):
        # The colder a building is within its band, the sooner it heats.
        least, most = signals["heat_pump.min_p_mw"][..., None], signals["heat_pump.max_p_mw"][..., None]
        band_k = pumps.max_temperature_c - pumps.min_temperature_c + _TINY
        warmth = ((signals["heat_pump.temperature_c"] - pumps.min_temperature_c) / band_k).clip(0, 1)
        places = xp.asarray(np.linspace(0, 3, OFFERS["heat_pump"]), dtype=least.dtype)
        offers["heat_pump"] = least + (most - least) * (places - 2 * warmth[..., None]).clip(0, 1)
    if len(own.storage):
        charge, discharge, stored = (signals[name][..., None] for name in ("charge_mw", "discharge_mw", "stored_mwh"))
        rates = xp.asarray(_RATES_PER_H, dtype=stored.dtype)
        giving = xp.minimum(stored * rates, discharge)
        taking = xp.minimum((signals["capacity_mwh"][..., None] - stored).clip(min=0) * rates, charge)
        offers["storage"] = xp.concatenate([-discharge, -giving, 0 * charge, taking[..., [2, 1, 0]], charge], -1)
    return {f"{table}.offers_mw": values for table, values in offers.items()}


def shared_mw(offers: Array, summed_offers: Array, total_mw: Array) -> Array:
    """Each device's part of `total_mw` (..., 1), given its `offers_mw` and their feeder-wide (..., OFFERS) sum."""
    taken = ((total_mw - summed_offers[..., :-1]) / (summed_offers[..., 1:] - summed_offers[..., :-1] + _TINY)).clip(
        0, 1
    )
    return offers[..., 0] + ((offers[..., 1:] - offers[..., :-1]) * taken[..., None, :]).sum(-1)


def buildings(own: Elements) -> Floats:
    """The BUILDINGS sums of these elements."""
    pumps = own.heat_pump
    mwh_per_k = pumps.loss_mw_per_k * pumps.time_constant_h
    columns = [
        mwh_per_k * (pumps.max_temperature_c - pumps.min_temperature_c),
        mwh_per_k * (pumps.setpoint_c - pumps.min_temperature_c),
        mwh_per_k,
        pumps.loss_mw_per_k,
        pumps.loss_mw_per_k * pumps.min_temperature_c - pumps.gains_mw,
        pumps.sn_mva,
        pumps.sn_mva * pumps.supply_temperature_c,
        pumps.sn_mva * pumps.carnot_share,
    ]
    return np.array(columns) @ (pumps.controllable & pumps.in_service)


def car_bounds_mwh(signals: Mapping[str, Floats], hours: Floats) -> Floats:
    """(..., 3, slots): by the end of each slot of the length `hours`, the least and the most energy that the cars can
    have taken, and what their chargers could deliver."""
    need, departure_h = signals["charger.need_mwh"][..., None], signals["charger.departure_h"][..., None]
    # `plug_mw` is a mean over the step, which a car may leave early.
    rated_mw = signals["charger.plug_mw"][..., None] / (departure_h / hours[..., None, :1]).clip(1e-3, 1)
    rated_mw = np.minimum(rated_mw, need / hours[..., None, :1])
    stayed_h = np.minimum(hours.cumsum(-1)[..., None, :], departure_h)
    deliverable = rated_mw * stayed_h
    most = np.minimum(need, deliverable)
    least = np.minimum(np.maximum(need - rated_mw * (departure_h - stayed_h), 0), most)
    return np.stack([least.sum(-2), most.sum(-2), deliverable.sum(-2)], -2)


class Converters:
    """The inverters and then the batteries of an area, as sources of reactive power.

    Those at a bus first cover what its loads need and its lines' capacitance does not supply.
    """

    def __init__(self, grid: Grid, own: Elements, convert: Callable[[np.ndarray], Array] = np.asarray) -> None:
        """`convert` turns an array into one of `xp`."""
        lines, circuit = len(grid.line), grid.circuit
        charging = np.bincount(circuit.ends[:lines].ravel(), circuit.y[:lines].sum(-1).imag.ravel(), len(grid.bus))
        self._buses, self._charging_mvar = len(own.bus), convert(charging[grid.bus.rows(own.bus.index)])
        self._load_at = convert(own.bus.rows(own.load.bus))
        self._at = convert(own.bus.rows(np.append(own.sgen.bus, own.storage.bus)))
        self._sgen_mvar, self._storage_mvar = (
            convert(np.minimum(table.max_q_mvar, -table.min_q_mvar).clip(min=0) * table.controllable)
            for table in (own.sgen, own.storage)
        )

    def __call__(self, xp: ModuleType, own: Elements, signals: Mapping[str, Array]) -> dict[str, Array]:
        """Each converter's range `free_mvar` and its `local_mvar`, and each bus's `needed_mvar`. Positive injects."""
        spare = (own.sgen.sn_mva**2 - signals["sgen.p_available_mw"] ** 2).clip(min=_TINY**2) ** 0.5
        ranges = [
            xp.minimum(self._sgen_mvar, spare) * signals["sgen.in_service"],
            self._storage_mvar * signals["storage.in_service"],
        ]
        free = xp.concatenate(ranges, -1)
        needed = self._at_buses(xp, signals["load.q_mvar"], self._load_at) - self._charging_mvar
        used = (needed / (self._at_buses(xp, free, self._at) + _TINY)).clip(-1, 1)
        return {"free_mvar": free, "local_mvar": free * used[..., self._at], "needed_mvar": needed}

    def _at_buses(self, xp: ModuleType, values: Array, at: Array) -> Array:
        if xp is np:
            return np.bincount(at, values, self._buses)
        return values.new_zeros((*values.shape[:-1], self._buses)).index_add(-1, at, values)


def sums_of(xp: ModuleType, parts: list[Array]) -> Array:
    """(..., parts): each part's sum over its elements. Without a batch, `np.stack` would take longer than the sums."""
    if xp is np:
        return np.array([np.add.reduce(part, -1) for part in parts]).T
    return xp.stack([part.sum(-1) for part in parts], -1)


def partial_totals(xp: ModuleType, own: Elements, signals: Mapping[str, Array]) -> Array:
    """This area's part of the feeder-wide sums: TOTALS, then the offers of each of FLEETS."""
    pumps, storage = own.heat_pump, own.storage
    heat_mwh = signals["heat_pump.temperature_c"]
    if len(pumps):
        mwh_per_k = pumps.loss_mw_per_k * pumps.time_constant_h * (pumps.controllable & pumps.in_service)
        heat_mwh = (heat_mwh - pumps.min_temperature_c) * mwh_per_k
    parts = {
        "thermostat_mw": signals["heat_pump.thermostat_p_mw"],
        "heat_mwh": heat_mwh,
        "need_mwh": signals["charger.need_mwh"] * (signals["charger.plug_mw"] > 0),
        "other_mw": signals["storage.in_service"] * (storage.p_mw * ~storage.controllable),
        "peak_mw": signals["peak_mw"],
        "uncovered_mvar": xp.concatenate([signals["needed_mvar"], -signals["local_mvar"]], -1),
        "free_mvar": signals["free_mvar"],
    }
    totals = sums_of(xp, [parts[name] for name in TOTALS])
    none = xp.zeros((*totals.shape[:-1], max(OFFERS.values())), dtype=totals.dtype)
    summed = [
        signals[f"{table}.offers_mw"].sum(-2) if len(own[table]) else none[..., : OFFERS[table]] for table in FLEETS
    ]
    return xp.concatenate([totals, *summed], -1)


SIZE = len(TOTALS) + sum(OFFERS.values())


def totals(sums: Array) -> dict[str, Array]:
    """The sums of `partial_totals` by name: each of TOTALS as (..., 1), and each of FLEETS as (..., OFFERS)."""
    total, start = {name: sums[..., k : k + 1] for k, name in enumerate(TOTALS)}, len(TOTALS)
    for table in FLEETS:
        total[table], start = sums[..., start : start + OFFERS[table]], start + OFFERS[table]
    return total
