"""A summary of the forecast in a few numbers, which mean the same on every feeder and under every tariff."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats
from agents.objectnet.constants import FeederConstants

WINDOWS_H = np.array([3, 8, 16, 24])
LEVELS = 20
"""The number of target states of charge: four break-even values of stored energy, each in five variants."""
SIZE = LEVELS + 3 * len(WINDOWS_H) + 3
PERSISTENCE_H = 8.0

# Each level has five variants: postponing what costs the same later; doing it now; and the first of these
# with less generation, with more, and with the forecast's present error slowly fading.
_TIE = np.array([1e-4, -1e-4, 1e-4, 1e-4, 1e-4], np.float32)[:, None]
_GENERATION = np.array([1.0, 1.0, 0.75, 1.25], np.float32)[:, None]


@dataclass(frozen=True)
class Fleet:
    """A feeder's batteries as one equivalent battery. Arrays have the shape of the batch, which may be ()."""

    power_mw: Floats
    capacity_mwh: Floats
    efficiency: float
    supply_mva: float
    wear_eur_per_kwh: float
    stored_eur_per_kwh: float


def fleet_of(area: Area, feeder: FeederConstants, power_mw: Floats, capacity_mwh: Floats) -> Fleet:
    """The feeder's batteries as one equivalent battery with this power and usable capacity."""
    prices = area.objective.wear_eur_per_kwh, area.objective.stored_eur_per_kwh
    return Fleet(power_mw, capacity_mwh, feeder.efficiency, feeder.supply_limit_mva, *prices)


def summarise_forecast(fleet: Fleet, now_mw: Floats, forecast_mw: Floats, prices: Floats, hours: float) -> Floats:
    """(..., SIZE) features: the target levels of charge, the coming energy surplus and deficit, the forecast's present
    errors, and the number of slots for which the present price lasts.

    `now_mw` is (2, ...), the feeder's load and generation. `forecast_mw` is the same (2, ..., slots), and `prices`
    is import and export. A slot lasts `hours`.
    """
    load, sgen = forecast_mw
    surplus, capacity = sgen - load, np.asarray(fleet.capacity_mwh)[..., None]
    parts = np.maximum(np.array([surplus, -surplus, 4 * (surplus - fleet.supply_mva)]), 0).swapaxes(0, -2)
    last = np.minimum(np.ceil(WINDOWS_H / hours).astype(int), surplus.shape[-1]) - 1
    energies = parts.cumsum(-1)[..., last].reshape(*surplus.shape[:-1], -1) * hours / capacity

    error = ((now_mw - forecast_mw[..., 0]) / (np.abs(forecast_mw[..., 0]) + 0.02 * fleet.power_mw)).clip(-0.6, 0.6)
    fading = np.exp(-np.arange(surplus.shape[-1]) * hours / PERSISTENCE_H)
    likely_load, likely_sgen = forecast_mw * (1 + error[..., None] * fading)
    variants = [sgen[..., None, :] * _GENERATION - load[..., None, :], (likely_sgen - likely_load)[..., None, :]]
    levels = _levels(fleet, np.concatenate(variants, -2, dtype=np.float32)[..., None, :], prices[0], prices[1], hours)
    price_slots = np.cumprod(np.abs(prices[0] - prices[0][..., :1]) < 1e-3, -1).sum(-1)
    return np.concatenate([levels, np.log1p(energies), 3 * error.T, price_slots[..., None]], -1)


def _levels(fleet: Fleet, surplus_mw: Floats, buy: Floats, sell: Floats, hours: float) -> Floats:
    """The shares of the capacity up to which charging pays now, and down to which discharging does.

    If a stored kWh is worth π, each later slot changes the charge by a known d(t). The charge at which it is
    worth just π follows backwards: L(t) = clip(L(t+1) − d(t), 0, 1). π is set to the four break-even values
    of the present slot: charging or discharging, against import or export.
    """

    terms = fleet.efficiency, fleet.wear_eur_per_kwh, fleet.stored_eur_per_kwh
    profitable = (
        _profitable(*terms, buy, sell)
        if buy.ndim > 1
        else _profitable_cached(*terms, *(x.astype(float).tobytes() for x in (buy, sell)))
    )
    from_grid, from_surplus, from_overload, to_grid, to_loads, left_full = profitable
    eta, surplus, supply = fleet.efficiency, surplus_mw[..., 1:], np.float32(fleet.supply_mva)
    power, capacity = (np.asarray(x, np.float32)[..., None, None, None] for x in (fleet.power_mw, fleet.capacity_mwh))
    offers = np.array([supply + surplus, surplus, surplus - supply, supply - surplus, -surplus])
    offers = np.minimum(np.maximum(offers, 0), power)
    (most_in, spare, overload), (most_out, short) = offers[:3] * eta, offers[3:] / eta
    charge = np.where(from_grid, most_in, np.where(from_surplus, spare, overload * from_overload))
    change = (charge - np.where(to_grid, most_out, short * to_loads)) * (hours / capacity)

    # The recursion in closed form: L(0) = max over k of min(−S(k), min over j ≤ k of 1 − S(j)), S = Σ d.
    floor = np.concatenate([np.zeros((*change.shape[:-1], 1), np.float32), -change.cumsum(-1)], -1)
    ceiling = np.minimum.accumulate(floor, -1) + 1
    floor[..., -1:] += left_full
    levels = np.minimum(floor, ceiling).max(-1)
    return levels.reshape(*levels.shape[:-2], LEVELS)


def _profitable(eta: float, wear: float, stored: float, buy: Floats, sell: Floats) -> tuple[Bools, ...]:
    """For each variant, π and later slot, whether it pays to charge from the grid, a surplus and an overload, and to
    discharge to the grid and the loads; and whether it pays to end full."""
    buy, sell = (np.asarray(values, np.float32)[..., None, None, :] for values in (buy, sell))
    even = (buy + wear) / eta, (sell + wear) / eta, (buy - wear) * eta, (sell - wear) * eta
    value_eur_per_kwh = (np.concatenate([value[..., 0] for value in even], -1) + _TIE)[..., None]
    import_in, export_in, import_out, export_out = (value[..., 1:] for value in even)
    charging = value_eur_per_kwh > import_in, value_eur_per_kwh > export_in, value_eur_per_kwh > wear / eta
    return *charging, value_eur_per_kwh < export_out, value_eur_per_kwh < import_out, value_eur_per_kwh < stored


@lru_cache(128)
def _profitable_cached(eta: float, wear: float, stored: float, buy: bytes, sell: bytes) -> tuple[Bools, ...]:
    """`_profitable` without a batch. It is cached because a tariff has the same prices every day."""
    return _profitable(eta, wear, stored, np.frombuffer(buy), np.frombuffer(sell))


def charging_hours(departure_h: Floats, buy: Floats, hours: float) -> dict[str, Floats]:
    """For each car, (..., cars): the hours that it stays after this slot at a lower price, and at one no higher."""
    stays_h = (departure_h[..., None] - np.arange(1, buy.shape[-1]) * hours).clip(0, hours)
    rise = (buy[..., 1:] - buy[..., :1])[..., None, :]
    return {
        "charger.cheaper_h": (stays_h * (rise < -1e-3)).sum(-1),
        "charger.as_cheap_h": (stays_h * (rise < 1e-3)).sum(-1),
    }
