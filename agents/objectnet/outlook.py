"""The forecast in few numbers, which mean the same on every feeder and under every tariff."""

from dataclasses import dataclass

import numpy as np

from agents.arrays import Floats

WINDOWS_H = np.array([3, 8, 16, 24])
LEVELS = 20
SIZE = LEVELS + 3 * len(WINDOWS_H) + 3
PERSISTENCE_H = 8.0

# Each level is read five ways: leaving to later what costs the same then; doing it now; and the first of these
# with less generation, with more, and with the forecast's present error slowly fading.
_TIE = np.array([1e-4, -1e-4, 1e-4, 1e-4, 1e-4], np.float32)[:, None]
_GENERATION = np.array([1.0, 1.0, 0.75, 1.25], np.float32)[:, None]


@dataclass(frozen=True)
class Fleet:
    """A feeder's batteries taken as one. Arrays have the shape of the batch, which may be ()."""

    power_mw: Floats
    capacity_mwh: Floats
    efficiency: float
    supply_mva: float
    wear_eur_per_kwh: float
    stored_eur_per_kwh: float


def outlook(fleet: Fleet, now_mw: Floats, forecast_mw: Floats, prices: Floats, hours: float) -> Floats:
    """(..., SIZE): the levels, the energies ahead, the forecast's present errors, and the slots that this price lasts.

    `now_mw` is (2, ...), the feeder's load and generation. `forecast_mw` is the same (2, ..., slots), and `prices`
    is import and export. A slot lasts `hours`.
    """
    load, sgen = forecast_mw
    surplus, capacity = sgen - load, np.asarray(fleet.capacity_mwh)[..., None]
    parts = np.stack([surplus, -surplus, 4 * (surplus - fleet.supply_mva)], -2).clip(min=0)
    last = np.minimum(np.ceil(WINDOWS_H / hours).astype(int), surplus.shape[-1]) - 1
    energies = parts.cumsum(-1)[..., last].reshape(*surplus.shape[:-1], -1) * hours / capacity

    error = ((now_mw - forecast_mw[..., 0]) / (np.abs(forecast_mw[..., 0]) + 0.02 * fleet.power_mw)).clip(-0.6, 0.6)
    fading = np.exp(-np.arange(surplus.shape[-1]) * hours / PERSISTENCE_H)
    likely_load, likely_sgen = forecast_mw * (1 + error[..., None] * fading)
    readings = [sgen[..., None, :] * _GENERATION - load[..., None, :], (likely_sgen - likely_load)[..., None, :]]
    levels = _levels(fleet, np.concatenate(readings, -2, dtype=np.float32)[..., None, :], prices[0], prices[1], hours)
    lasts = np.cumprod(np.abs(prices[0] - prices[0][..., :1]) < 1e-3, -1).sum(-1)
    return np.concatenate([levels, np.log1p(energies), np.stack([*(3 * error), lasts], -1)], -1)


def _levels(fleet: Fleet, surplus_mw: Floats, buy: Floats, sell: Floats, hours: float) -> Floats:
    """The shares of the capacity up to which charging pays now, and down to which discharging does.

    If a stored kWh is worth π, each later slot changes the charge by a known d(t). The charge at which it is
    worth just π follows backwards: L(t) = clip(L(t+1) − d(t), 0, 1). π is set to the four break-even values
    of the present slot: charging or discharging, against import or export.
    """

    def wide(values: Floats) -> Floats:
        return np.asarray(values, np.float32)[..., None, None, :]

    eta, wear = fleet.efficiency, fleet.wear_eur_per_kwh
    buy, sell = wide(buy), wide(sell)
    even = (buy + wear) / eta, (sell + wear) / eta, (buy - wear) * eta, (sell - wear) * eta
    worth = (np.concatenate([value[..., 0] for value in even], -1) + _TIE)[..., None]
    import_in, export_in, import_out, export_out = (value[..., 1:] for value in even)
    surplus = surplus_mw[..., 1:]
    spare, short, supply = surplus.clip(min=0), (-surplus).clip(min=0), np.float32(fleet.supply_mva)

    charge = np.where(worth > export_in, spare, (spare - supply).clip(min=0) * (worth > wear / eta))
    charge = np.where(worth > import_in, (supply + surplus).clip(min=0), charge)
    discharge = np.where(worth < export_out, (supply - surplus).clip(min=0), short * (worth < import_out))
    power, capacity = (wide(np.asarray(value)[..., None]) for value in (fleet.power_mw, fleet.capacity_mwh))
    change = (np.minimum(charge, power) * eta - np.minimum(discharge, power) / eta) * (hours / capacity)

    # The recursion in closed form: L(0) = max over k of min(−S(k), min over j ≤ k of 1 − S(j)), S = Σ d.
    floor = np.concatenate([np.zeros_like(worth), -change.cumsum(-1)], -1)
    ceiling = np.minimum.accumulate(floor, -1) + 1
    floor[..., -1:] += worth < fleet.stored_eur_per_kwh
    levels = np.minimum(floor, ceiling).max(-1)
    return levels.reshape(*levels.shape[:-2], LEVELS)


def charging_hours(departure_h: Floats, buy: Floats, hours: float) -> dict[str, Floats]:
    """For each car, (..., cars): how long it stays after this slot at a lower price, and at one no higher."""
    stays_h = (departure_h[..., None] - np.arange(1, buy.shape[-1]) * hours).clip(0, hours)
    rise = (buy[..., 1:] - buy[..., :1])[..., None, :]
    return {
        "charger.cheaper_h": (stays_h * (rise < -1e-3)).sum(-1),
        "charger.as_cheap_h": (stays_h * (rise < 1e-3)).sum(-1),
    }
