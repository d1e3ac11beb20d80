"""The reference that a plan gives the fast loop: the band in which the exchange at the substation is to stay.

The price of one more imported MWh jumps up at zero exchange, at the schedule, at the peak so far and at the caps.
Devices leave their plan only to keep the exchange from crossing a jump beyond which it costs more than their own move.
"""

from typing import NamedTuple

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.objective import KWH_PER_MWH, SOURCE_EUR_PER_MVAH, exchange_range_mw, source_tolerance_mva
from agents.grid.signals import PRICES, SCHEDULE
from agents.optimal.mpc import Planned


class Band(NamedTuple):
    """The range of the exchange in MW that one kind of device holds. Positive is import."""

    low_mw: float
    high_mw: float


class Bands(NamedTuple):
    batteries: Band
    inverters: Band


def reference_of(area: Area, planned: Planned, exchange_mw: float) -> dict[str, Floats]:
    """The planned exchange and peak, the value of stored energy, and the price at which the batteries would move.

    `exchange_mw` is that of the plan's first step on the AC model.
    """
    plan, point, storage = planned.plan, planned.point, area.grid.storage

    def expected(name: str, otherwise: float) -> float:
        value = plan[f"expected.{name}"][0] if f"expected.{name}" in plan else np.nan
        return otherwise if np.isnan(value) else float(value)

    value = expected("stored_eur_per_kwh", area.objective.stored_eur_per_kwh)
    exchange_mw, charging = expected("exchange_mw", exchange_mw), np.sign(point["storage.p_mw"].sum().round(9))
    efficiency = storage.efficiency.mean() if len(storage) else 1.0
    reference = {
        "exchange_mw": exchange_mw,
        "off_schedule_mw": exchange_mw - point.get(SCHEDULE[0], [np.nan])[0],
        "peak_mw": expected("peak_mw", np.inf),
        "stored_eur_per_kwh": value,
        "batteries_eur_per_kwh": value * efficiency**charging - charging * area.objective.wear_eur_per_kwh,
    }
    return {f"reference.{name}": np.array(number) for name, number in reference.items()}


def bands(area: Area, reference: Signals, present: Signals) -> Bands:
    """The bands at the `present` prices and schedule. `reference` is what `reference_of` has returned."""
    tolerance_mw, peak_mw = source_tolerance_mva(area.grid), float(reference["reference.peak_mw"])
    least_mw, most_mw = exchange_range_mw(area.grid) + np.array([0.5, -0.5]) * tolerance_mw
    scheduled_mw, above, below = (float(present[key][0]) if key in present else 0.0 for key in SCHEDULE)
    buy, sell = (float(present[key][0]) for key in PRICES)
    deviation, beyond_cap = area.objective.deviation_eur_per_kwh, SOURCE_EUR_PER_MVAH / KWH_PER_MWH
    # Each jump of the price: the exchange at which it lies, and its part of the price below and above that.
    steps = [(0.0, sell, buy), (scheduled_mw, -below * deviation, above * deviation)]
    steps += [(least_mw, -beyond_cap, 0.0), (most_mw, 0.0, beyond_cap), (peak_mw, 0.0, beyond_cap)]
    rising = [at_mw for at_mw, under, over in steps if over > under and abs(at_mw) < np.inf]
    meets_schedule = (above or below) and abs(reference["reference.off_schedule_mw"]) <= tolerance_mw
    planned_mw = scheduled_mw if meets_schedule else float(reference["reference.exchange_mw"])

    def price(exchange_mw: float) -> float:
        return sum(over if exchange_mw > at_mw else under for at_mw, under, over in steps)

    def band(eur_per_kwh: float) -> Band:
        lows = [at for at in rising if at <= planned_mw + tolerance_mw and price(at - 1e-9) < eur_per_kwh]
        highs = [at for at in rising if at >= planned_mw - tolerance_mw and price(at + 1e-9) > eur_per_kwh]
        # The schedule stays the target if the plan misses it because of a rating or a limit, and not to save energy.
        if below and price(scheduled_mw - 1e-9) < eur_per_kwh - below * deviation / 2:
            lows.append(scheduled_mw)
        if above and price(scheduled_mw + 1e-9) > eur_per_kwh + above * deviation / 2:
            highs.append(scheduled_mw)
        return Band(max(lows, default=-np.inf), min(highs, default=np.inf))

    return Bands(band(float(reference["reference.batteries_eur_per_kwh"])), band(0.0))
