"""The coming steps as a controller predicts them from its state estimate and a forecast."""

import numpy as np

from agents.devices.heat_pump import power_range_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.signals import PEAK, PRICES, SCHEDULE, TEMPERATURE

STEP_LENGTHS_S = ((0.0, 900.0), (3600.0, 1800.0), (4 * 3600.0, 3600.0))
"""From each lead time on, the forecast's intervals are joined into steps of this length."""
DIMMING_H = 2.0
"""How long a dimming is expected to last from the present."""
LONGEST_PEAK_PERIOD_H = 8760.0
LATER_DEVIATION = 0.9
"""The weight of a deviation after a plan's first step. It is less certain, so the present schedule comes first."""


def step_starts(edges_s: Floats) -> Ints:
    """The forecast intervals, between the times `edges_s`, at which the steps of a plan begin.

    Later steps are longer. They begin at whole multiples of their length, as tariffs do and as the last plan's did.
    """
    leads, lengths = np.array(STEP_LENGTHS_S).T
    starts_s = edges_s[:-1]
    length_s = lengths[np.searchsorted(leads, starts_s[1:] - starts_s[0], "right") - 1]
    begins = (starts_s[1:] // length_s > starts_s[:-1] // length_s) | (length_s == lengths[0])
    return np.flatnonzero(np.append(True, begins))


def schedule_changes(forecast: Signals, intervals: int) -> Ints:
    """Those of the forecast's first `intervals` at which a schedule begins or ends."""
    counts = np.array([forecast[key][:intervals] for key in SCHEDULE[1:] if key in forecast]).reshape(-1, intervals)
    return 1 + np.flatnonzero(np.diff(counts).any(axis=0))


def step_means(values: Floats, hours: Floats, starts: Ints) -> Floats:
    """The (steps, elements) means of `values`, which has a row for each interval of the length `hours`."""
    weighted = values[: len(hours)].reshape(len(hours), -1) * hours[:, None]
    return np.add.reduceat(weighted, starts) / np.add.reduceat(hours, starts)[:, None]


def horizon_value_eur_per_kwh(forecast: Signals) -> float:
    """The value of stored energy at the end of a forecast, if the run goes on.

    It is midway between the mean export price and the lower quartile of the import prices. So a plan stores a surplus
    and uses what it has stored, but neither buys nor sells energy only because its horizon ends.
    """
    buy, sell = (forecast[key] for key in PRICES)
    return max(float(np.quantile(buy, 0.25) + sell.mean()) / 2, 0.0)


def peak_so_far_mw(signals: Signals) -> float:
    """The highest import before an operating point, or before the first step of a plan."""
    return float(np.max(signals.get(PEAK, 0.0), initial=0))


def peak_share(planned_h: float, left_h: float) -> float:
    """The share of the peak charge that a plan bears. A higher peak also serves the rest of the run."""
    return min(planned_h / min(left_h, LONGEST_PEAK_PERIOD_H), 1.0)


def predicted_steps(area: Area, estimate: Signals, forecast: Signals, hours: Floats) -> dict[str, Floats]:
    """The (steps, elements) signals of a horizon: the present estimate, then the (steps, elements) forecast.

    `hours` is the length of each step. A signal without a forecast stays as it is, and no new car arrives.
    """
    rows = {key: np.tile(values, (len(hours), 1)) for key, values in estimate.items()}
    for key, values in forecast.items():
        rows["heat_pump.outdoor_c" if key == TEMPERATURE else key][1:] = values[1:]
    rows["sgen.p_available_mw"] *= rows["sgen.in_service"]
    for key in rows.keys() & SCHEDULE[1:]:
        rows[key][1:] *= LATER_DEVIATION
    buy, sell = rows["price.import_eur_per_kwh"], rows["price.export_eur_per_kwh"]
    np.minimum(sell, buy, out=sell)
    return rows | _cars(estimate, hours) | _caps(area, estimate, hours)


def _cars(estimate: Signals, hours: Floats) -> dict[str, Floats]:
    # All that a car still needs counts as deferred, and what later steps cannot deliver is due in this one.
    least, need = estimate["charger.min_p_mw"] * hours[0], estimate["charger.need_mwh"]
    ends = hours.cumsum()[:, None]
    stay = np.maximum(estimate["charger.departure_h"], 1e-9)
    rating = estimate["charger.plug_mw"] / np.minimum(stay / hours[0], 1)
    plug = rating * ((stay - ends) / hours[:, None] + 1).clip(0, 1)
    plug[0] = np.maximum(plug[0], estimate["charger.max_p_mw"])
    return {
        "charger.plug_mw": plug,
        "charger.early_mw": 0 * plug,
        "charger.deferred_mwh": 0 * plug + np.maximum(need, least),
        "charger.deferrable_mwh": np.minimum(rating * (stay - ends), need - least).clip(min=0),
    }


def _caps(area: Area, estimate: Signals, hours: Floats) -> dict[str, Floats]:
    """The caps of dimming. A device is dimmed if it may draw less than its rating and its state allow."""
    pumps, period_h = area.grid.heat_pump, area.period_s / 3600
    temperatures_c = estimate["heat_pump.temperature_c"], estimate["heat_pump.outdoor_c"]
    undimmed_mw = {
        "charger": np.minimum(estimate["charger.plug_mw"], estimate["charger.need_mwh"] / period_h),
        "heat_pump": power_range_mw(pumps, *temperatures_c, pumps.sn_mva, period_h)[2],
    }
    lasts, caps = (hours.cumsum() - hours < DIMMING_H)[:, None], {}
    for table, most_mw in undimmed_mw.items():
        allowed_mw = estimate[f"{table}.max_p_mw"]
        caps[f"{table}.cap_mw"] = np.where(lasts & (allowed_mw < 0.99 * most_mw), allowed_mw, np.inf)
    caps["charger.cap_mw"][0] = estimate["charger.max_p_mw"]
    return caps
