"""The forecast in few numbers, which mean the same on every feeder and under every tariff."""

from dataclasses import dataclass

import numpy as np

from agents.arrays import Floats

WINDOWS_H = np.array([3, 8, 16, 24])
LEVELS = 16
SIZE = LEVELS + 3 * len(WINDOWS_H)

# Each level is read four ways: leaving to later what costs the same then, doing it now, and the first of
# these with less and with more generation than forecast.
_TIE = np.array([1e-4, -1e-4, 1e-4, 1e-4], np.float32)[:, None]
_GENERATION = np.array([1.0, 1.0, 0.75, 1.25], np.float32)[:, None, None]


@dataclass(frozen=True)
class Fleet:
    """A feeder's batteries taken as one. Arrays have the shape of the batch, which may be ()."""

    power_mw: Floats
    capacity_mwh: Floats
    efficiency: float
    supply_mva: float
    wear_eur_per_kwh: float
    stored_eur_per_kwh: float


def outlook(fleet: Fleet, load_mw: Floats, sgen_mw: Floats, buy: Floats, sell: Floats, hours: float) -> Floats:
    """(..., SIZE) from the feeder's forecasts (..., slots), whose slots last `hours`."""
    capacity = np.asarray(fleet.capacity_mwh)[..., None]
    surplus = sgen_mw - load_mw
    parts = np.stack([surplus, -surplus, 4 * (surplus - fleet.supply_mva)], -2).clip(min=0)
    last = np.minimum(np.ceil(WINDOWS_H / hours).astype(int), surplus.shape[-1]) - 1
    energies = parts.cumsum(-1)[..., last].reshape(*surplus.shape[:-1], -1) * hours / capacity
    return np.concatenate([_levels(fleet, load_mw, sgen_mw, buy, sell, hours), np.log1p(energies)], -1)


def _levels(fleet: Fleet, load_mw: Floats, sgen_mw: Floats, buy: Floats, sell: Floats, hours: float) -> Floats:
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
    surplus = (wide(sgen_mw) * _GENERATION - wide(load_mw))[..., 1:]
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
