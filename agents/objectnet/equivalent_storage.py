"""The cheapest operation of one store of energy on a feeder, by dynamic programming over the value of its energy.

If a stored kWh is worth π, the store draws power in each slot until the feeder's marginal price makes that break even,
and so gains the energy d(t, π). A *slot* t is one interval of the forecast. The *level* L is the stored energy at which
one more kWh is worth exactly π. It follows backwards in time, within the store's bounds:

    L(t, π) = clip(L(t+1, π) − d(t+1, π), least(t), most(t))

Arrays have the forecast's slots along the last axis, and may have a batch in front. Positive power is consumption.
"""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from agents.grid.arrays import Array, Floats

REGIMES = 4
"""Discharging while the feeder exports, and while it imports; charging while it exports, and while it imports."""
POINTS = 5
"""In each regime, the level is worked out for this many powers of the present slot."""
MARGINAL_LOSS = 0.05
"""The assumed marginal losses at the supply's rating. They spread power evenly over slots of equal price."""
MIN_PRICE_EUR_PER_KWH = 0.02
"""Losses have at least this price, so that power is also spread where energy is free."""
PATH_VALUES, PATH_BLOCK = 12, 4
"""`planned_path_mw` tries this many values of energy, and advances by this many slots at a time."""
_TINY = 1e-9
_SPACING = np.linspace(0, 1, POINTS)
_EXPORTS = np.array([True, False, True, False])[:, None]


@dataclass(frozen=True)
class Exchange:
    """The feeder's exchange with the upstream grid, without the store. Positive is import."""

    net_mw: Floats
    buy: Floats
    sell: Floats
    """The import and the export price, in EUR/kWh."""
    hours: Floats
    """The length of each slot, which is 0 after the end of the run."""
    import_limit_mw: Floats
    """(..., 1)."""
    export_limit_mw: float
    supply_mva: float

    def slope(self, price: Floats) -> Floats:
        """The rise of the marginal price for each MW of import, which the losses cause."""
        return np.maximum(np.abs(price), MIN_PRICE_EUR_PER_KWH) * (MARGINAL_LOSS / self.supply_mva)

    def power_at_price_mw(self, price: Floats, buy: Floats, sell: Floats) -> Floats:
        """(..., values, slots): the store's power that makes the marginal price `price`, within the exchange limits."""
        buy, sell = buy[..., None, :], sell[..., None, :]
        imported = np.minimum(np.maximum((price - buy) / self.slope(buy), 0), self.import_limit_mw[..., None])
        exported = np.minimum(np.maximum((price - sell) / self.slope(sell), -self.export_limit_mw), 0)
        return imported + exported - self.net_mw[..., None, :]

    @property
    def surplus_price(self) -> Floats:
        """The cost of using a surplus. It is not negative, because generation can be curtailed instead."""
        return np.minimum(np.maximum(self.sell, 0), self.buy)


@dataclass(frozen=True)
class Store:
    """A fleet of devices as one equivalent store. An array that is the same in all slots has a last axis of 1."""

    charge_mw: Floats
    gain: Floats
    """The energy that it gains for each MWh drawn."""
    least_mwh: Floats
    most_mwh: Floats
    """The bounds of its energy at the end of each slot."""
    end_eur_per_kwh: Floats
    end_mwh: Floats
    """After the last slot, energy up to `end_mwh` has the value `end_eur_per_kwh`."""
    discharge_mw: Floats | None = None
    """None if it only consumes. Otherwise `gain` is the efficiency of discharging too."""
    wear_eur_per_kwh: float = 0.0
    rebate_eur_per_kwh: Floats | float = 0.0
    """Taken off the import price of charging in later slots, to prefer some of those with equal prices."""

    def response(self, exchange: Exchange, values: Floats) -> tuple[Floats, Floats]:
        """The power and the gain of energy in each slot, (..., values, slots), if a stored kWh is worth `values`."""
        value, gain, wear = values[..., None], self.gain[..., None, :], self.wear_eur_per_kwh
        p_mw = exchange.power_at_price_mw(
            value * gain - wear, exchange.buy - self.rebate_eur_per_kwh, exchange.surplus_price
        )
        p_mw = np.minimum(np.maximum(p_mw, 0), self.charge_mw[..., None, :])
        gained_mw = p_mw * gain
        if self.discharge_mw is not None:
            given_mw = exchange.power_at_price_mw(value / gain + wear, exchange.buy, exchange.sell)
            given_mw = np.maximum(np.minimum(given_mw, 0), -self.discharge_mw[..., None, :])
            p_mw, gained_mw = p_mw + given_mw, gained_mw + given_mw / gain
        return p_mw, gained_mw * exchange.hours[..., None, :]

    def last_level_mwh(self, values: Floats) -> Floats:
        """(..., values): the levels after the last slot."""
        return np.where(values < self.end_eur_per_kwh, self.end_mwh, self.least_mwh[..., -1:])


def present_powers_mw(
    xp: ModuleType, net_mw: Array, low_mw: Array, high_mw: Array, import_limit_mw: Array, export_limit_mw: float
) -> Array:
    """(..., REGIMES, POINTS) rising powers of the present slot, from `low_mw` to `high_mw`. All others are (..., 1).

    They keep the exchange within its limits as far as the store can. A regime that cannot occur has no width.
    """
    kinks = [-export_limit_mw - net_mw, (-net_mw).clip(max=0), 0 * net_mw, (-net_mw).clip(min=0)]
    edges = xp.concatenate([*kinks, import_limit_mw - net_mw], -1)
    edges = xp.minimum(xp.maximum(edges, low_mw), high_mw)
    edges = xp.minimum(xp.maximum(edges, edges[..., :1]), edges[..., -1:])[..., None]
    return edges[..., :-1, :] + (edges[..., 1:, :] - edges[..., :-1, :]) * xp.asarray(_SPACING, dtype=edges.dtype)


def levels_mwh(store: Store, exchange: Exchange, low_mw: Floats, high_mw: Floats) -> tuple[Floats, Floats]:
    """For each of `present_powers_mw`: the energy after this slot up to which that power pays, and its value π."""
    limits = exchange.import_limit_mw, exchange.export_limit_mw
    net_mw, buy, gain = exchange.net_mw[..., :1], exchange.buy[..., :1, None], store.gain[..., :1, None]
    exchanged_mw = present_powers_mw(np, net_mw, low_mw, high_mw, *limits) + net_mw[..., None]
    charging = np.arange(REGIMES)[:, None] >= 2
    sell = np.where(charging, exchange.surplus_price[..., :1, None], exchange.sell[..., :1, None])
    price = np.where(_EXPORTS, sell, buy)
    price = price + exchange.slope(price) * exchanged_mw
    values = np.where(charging, (price + store.wear_eur_per_kwh) / gain, (price - store.wear_eur_per_kwh) * gain)

    first = 2 if store.discharge_mw is None else 0
    tried = values[..., first:, :].reshape(*values.shape[:-2], -1)
    gained = store.response(exchange, tried)[1].cumsum(-1)
    gained -= gained[..., :1]
    # The recursion in closed form is the maximum over k of min(least(k) − S(k), min over j ≤ k of most(j) − S(j)),
    # where S(k) is the energy gained from the end of the present slot to the end of slot k.
    floor = store.least_mwh[..., None, :] - gained
    floor[..., -1] = store.last_level_mwh(tried) - gained[..., -1]
    ceiling = np.minimum.accumulate(store.most_mwh[..., None, :] - gained, -1)
    levels = np.zeros(values.shape)
    levels[..., first:, :] = np.minimum(floor, ceiling).max(-1).reshape(*values.shape[:-2], -1, POINTS)
    return levels, values


def taken_shares(
    xp: ModuleType, powers_mw: Array, levels: Array, energy_mwh: Array, gain: Array, hours: Array
) -> Array:
    """(..., REGIMES, POINTS − 1): how much of each step from one of `present_powers_mw` to the next pays, from 0 to 1.

    `energy_mwh` is the store's energy now; it, `gain` and `hours` are (..., 1).
    """
    gain, hours = gain[..., None], hours[..., None]
    gained = (powers_mw.clip(min=0) * gain + powers_mw.clip(max=0) / gain) * hours
    lacking = levels - gained - energy_mwh[..., None]
    width = xp.maximum(lacking[..., :-1] - lacking[..., 1:], gained[..., 1:] - gained[..., :-1])
    return (lacking[..., :-1] / (width + _TINY)).clip(0, 1)


def best_power_mw(powers_mw: Array, shares: Array) -> Array:
    """(..., 1): the store's power, given `present_powers_mw` and their `taken_shares`."""
    return powers_mw[..., 0, :1] + ((powers_mw[..., 1:] - powers_mw[..., :-1]) * shares).sum(-1).sum(-1)[..., None]


def planned_path_mw(store: Store, exchange: Exchange, energy_mwh: Floats) -> Floats:
    """The approximate power in each slot of a store that only consumes, and that has `energy_mwh` (..., 1) now."""
    margin = exchange.slope(exchange.buy) * exchange.supply_mva
    low = ((exchange.surplus_price - margin) / store.gain).min(-1, keepdims=True)
    high = ((exchange.buy + margin) / store.gain).max(-1, keepdims=True)
    values = low + (high - low) * np.linspace(0, 1, PATH_VALUES)
    p_mw, gained = store.response(exchange, values)
    slots = p_mw.shape[-1]
    starts = np.arange(0, slots, PATH_BLOCK)
    gained, ends = np.add.reduceat(gained, starts, -1), np.append(starts[1:], slots) - 1

    levels = [store.last_level_mwh(values)]
    for block in range(len(starts) - 1, 0, -1):
        least, most = (bound[..., ends[block - 1], None] for bound in (store.least_mwh, store.most_mwh))
        levels.append(np.maximum(np.minimum(levels[-1] - gained[..., block], most), least))
    before = np.stack(levels[::-1], -1) - gained
    width, rise = np.maximum(-np.diff(before, axis=-2), _TINY), np.diff(gained, axis=-2)
    shares = np.empty(width.shape)
    for block in range(len(starts)):
        shares[..., block] = share = ((before[..., :-1, block] - energy_mwh) / width[..., block]).clip(0, 1)
        energy_mwh = energy_mwh + gained[..., :1, block] + (share * rise[..., block]).sum(-1, keepdims=True)
    return p_mw[..., 0, :] + (np.diff(p_mw, axis=-2) * shares[..., np.arange(slots) // PATH_BLOCK]).sum(-2)
