"""The value of stored energy beyond the forecast's horizon, from a Markov chain of charge, hour of day and weather.

All controllable batteries count as one. The *weather* is the class of the net load's departure from its mean at that
hour of day. The chain is fitted to the hours that the controller has seen, followed by those of its forecast.
"""

import numpy as np

from agents.devices.battery import energy_after_mwh, power_limits_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.objective import KWH_PER_MWH, exchange_eur_per_h, exchange_range_mw
from agents.grid.signals import PRICES
from agents.optimal.markov import cost_to_end, optimal_cost_to_go

HOURS = 24
WEATHER_QUANTILES = (0.4, 0.7, 0.87, 0.96)
"""The bounds of the weather classes. They are closer at a high net load, which gives stored energy its value."""
LEVELS, WEATHERS = 11, len(WEATHER_QUANTILES) + 1
POWER_SHARES = np.array([-1, -0.5, -0.2, 0, 0.2, 0.5, 1])
"""The batteries' actions, as shares of what they can charge or discharge. One more action cancels the exchange."""
DISCOUNT = 1 - 1 / (365 * HOURS)
"""The factor for one hour. A lower one would act as interest on stored energy, so batteries would sell too soon."""
REMEMBERED_HOURS, MIN_HOURS = 28 * HOURS, 3 * HOURS
NEAR_END_HOURS = 7 * HOURS
"""Once the run ends this soon after the horizon, the chain ends there too, with the credit for stored energy."""
PRIOR_HOURS, PRIOR_PERSISTENCE = 5.0, 0.9
"""The prior of the weather's transitions: its weight in hours of data, and the share in which the weather stays."""


class StorageValue:
    """Keeps hourly means of the net load and the prices in a controller's state, and fits the chain once an hour."""

    def __init__(self, area: Area) -> None:
        self._area = area

    def initial_state(self) -> dict[str, Floats]:
        """`chain.sums` has a row for each hour, the present one last: a count, then the sums of `_series`."""
        nothing = np.full(LEVELS - 1, np.nan)
        return {"chain.sums": np.zeros((REMEMBERED_HOURS, 4)), "chain.hour": np.array(-np.inf), "chain.value": nothing}

    def updated(
        self, state: Signals, present: Signals, forecast: Signals, local_s: Floats, left_s: float
    ) -> dict[str, Floats]:
        """The state after this period. `local_s` has the local times between the forecast's intervals.

        `left_s` is the time until the run ends. The state's `chain.value` is the value at the horizon of each tenth of
        the batteries' energy in EUR/kWh, from empty to full. It is NaN until there are three days of data.
        """
        hour, value = local_s[0] // 3600, state["chain.value"]
        passed = int(np.clip(hour - state["chain.hour"], 0, REMEMBERED_HOURS))
        sums = np.vstack([state["chain.sums"][passed:], np.zeros((passed, 4))])
        sums[-1] += np.append(1, _series(present, 1))
        if passed:
            seen, coming = sums[:-1][sums[:-1, 0].cumsum() > 0], _series(forecast, len(local_s) - 1)
            starts_s = 3600 * np.arange(hour, max(local_s[-1] // 3600, hour + 1))
            rows = np.searchsorted(local_s[1:-1], starts_s + 1800, "right")
            # An hour without a decision has the values of the one before it.
            seen = seen[np.maximum.accumulate(np.arange(len(seen)) * (seen[:, 0] > 0))]
            series = np.vstack([seen[:, 1:] / seen[:, :1], coming[rows]])
            if len(series) >= MIN_HOURS:
                hours = (int(hour) - len(seen) + np.arange(len(series))) % HOURS
                value = self._value(series, hours, (left_s - (local_s[-1] - local_s[0])) / 3600)
        return {"chain.sums": sums, "chain.hour": np.array(hour), "chain.value": value}

    def _value(self, series: Floats, hour: Ints, beyond_h: float) -> Floats:
        weather, changes, net_mw, prices = fitted_weather(series, hour)
        process, storage = decision_process(self._area, changes, net_mw, prices), self._area.grid.storage
        level_kwh = KWH_PER_MWH * (storage.max_e_mwh - storage.min_e_mwh) @ storage.controllable / (LEVELS - 1)
        if beyond_h > NEAR_END_HOURS:
            cost_to_go = optimal_cost_to_go(*process)[(hour[-1] + 1) % HOURS]
        else:
            credit = np.repeat(np.arange(LEVELS), WEATHERS) * level_kwh * self._area.objective.stored_eur_per_kwh
            cost_to_go = cost_to_end(*process, (hour[-1] + 1 + np.arange(round(beyond_h))) % HOURS, -credit)
        at_horizon = cost_to_go.reshape(LEVELS, WEATHERS) @ changes[weather[-1]]
        # A linear program needs a value that falls as the batteries fill.
        return np.sort(-np.diff(at_horizon))[::-1] / level_kwh


def _series(signals: Signals, rows: int) -> Floats:
    """(rows, 3): the load less the available generation in MW, and both prices."""
    load_mw, available_mw, buy, sell = (
        signals[key].reshape(rows, signals[key].size // rows).sum(axis=1)
        for key in ("load.p_mw", "sgen.p_available_mw", *PRICES)
    )
    return np.column_stack([load_mw - available_mw, buy, sell])


def fitted_weather(series: Floats, hour: Ints) -> tuple[Ints, Floats, Floats, Floats]:
    """The weather model of consecutive hours, which have the values of `_series` and these hours of day.

    Returns each hour's weather, the probabilities of the next hour's weather, the (hours of day, weathers) net load in
    MW, and the (hours of day, 2) prices.
    """
    means = np.array([series[hour == each].mean(axis=0) for each in range(HOURS)])
    departure_mw = series[:, 0] - means[hour, 0]
    weather = np.digitize(departure_mw.argsort(kind="stable").argsort() / len(hour), WEATHER_QUANTILES)
    counts = PRIOR_HOURS * (PRIOR_PERSISTENCE * np.eye(WEATHERS) + (1 - PRIOR_PERSISTENCE) / WEATHERS)
    np.add.at(counts, (weather[:-1], weather[1:]), 1)
    # A weather's mean departure counts as one more sample at each hour of day.
    sums_mw = np.tile(np.bincount(weather, departure_mw) / np.bincount(weather), (HOURS, 1))
    samples = np.ones(sums_mw.shape)
    np.add.at(sums_mw, (hour, weather), departure_mw)
    np.add.at(samples, (hour, weather), 1)
    return weather, counts / counts.sum(axis=1, keepdims=True), means[:, :1] + sums_mw / samples, means[:, 1:]


def decision_process(area: Area, changes: Floats, net_mw: Floats, prices: Floats) -> tuple[Floats, Floats]:
    """The transitions and costs in EUR for `optimal_cost_to_go`. A state is a level of charge, then a weather."""
    storage = area.grid.storage.take(np.flatnonzero(area.grid.storage.controllable))
    usable_mwh = storage.max_e_mwh - storage.min_e_mwh
    e_mwh = storage.min_e_mwh + np.linspace(0, 1, LEVELS)[:, None, None, None] * usable_mwh
    charge_mw, discharge_mw = power_limits_mw(storage, e_mwh, 1.0)
    net_mw = net_mw[:, None, :, None]
    cancelling = -net_mw / np.where(net_mw < 0, charge_mw.sum(-1), discharge_mw.sum(-1)).clip(min=1e-12)
    fixed = np.broadcast_to(POWER_SHARES, (*cancelling.shape[:-1], len(POWER_SHARES)))
    share = np.concatenate([fixed, cancelling.clip(-1, 1)], axis=-1)[..., None]
    p_mw = share * np.where(share > 0, charge_mw, discharge_mw)
    """(hours, levels, weathers, actions, batteries)."""
    level = (energy_after_mwh(storage, e_mwh, p_mw, 1.0) - storage.min_e_mwh).sum(-1) / usable_mwh.sum() * (LEVELS - 1)
    # A charge between two levels leads to either, with the probabilities that keep its mean.
    to_level = (1 - np.abs(level[..., None] - np.arange(LEVELS))).clip(min=0)
    transitions = DISCOUNT * to_level[..., None] * changes[:, None, None, :]

    least_mw = max(-area.supply_limit_mva, exchange_range_mw(area.grid)[0])
    buy, sell = prices.T[:, :, None, None, None]
    costs = exchange_eur_per_h((net_mw + p_mw.sum(-1)).clip(min=least_mw), buy, sell)
    costs = costs + KWH_PER_MWH * area.objective.wear_eur_per_kwh * np.abs(p_mw).sum(-1)
    states = LEVELS * WEATHERS
    return transitions.reshape(HOURS, states, -1, states), costs.reshape(HOURS, states, -1)
