"""The schedule of the power at the substation: by time of day or from a file, before any redispatch order."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator

from agents.grid.arrays import Floats, Ints
from agents.grid.signals import SCHEDULE
from cosim.core.clock import Clock
from cosim.core.values import time_of_day
from cosim.timeseries.profiles import Binding, DailyTariff, Profiles, Source, tariff_series

FREE = "free"
NO_PRICE = "a deviation from it has no price; add one, as in `objective: {deviation_eur_per_kwh: 1}`"
POWER, IN_FORCE, _ = SCHEDULE


def _parse(value: Any) -> dict[str, float | str]:
    powers: dict[str, float | str] = {}
    for hour, power in (value if isinstance(value, dict) else {"00:00": value}).items():
        if (key := time_of_day(hour)) in powers:
            raise ValueError(f"{key} is given twice; keep one")
        if str(power).strip().lower() == FREE:
            powers[key] = FREE
        elif isinstance(power, int | float) and not isinstance(power, bool) and abs(power) < 1e6:
            powers[key] = float(power)
        else:
            raise ValueError(f"{power!r:.60} is not a power; write MW with a decimal point, such as -0.05, or `{FREE}`")
    if set(powers.values()) <= {FREE}:
        raise ValueError("give a power, or a power for each time of day")
    return dict(sorted(powers.items()))


DailySchedule = Annotated[
    dict[str, float | str], PlainValidator(_parse, json_schema_input_type=float | dict[str, float | Literal["free"]])
]


def bind_schedule(profiles: Profiles, daily: dict[str, float | str] | None, clock: Clock, until_ms: int) -> None:
    """Adds the schedule by time of day to `profiles`. Without one, a schedule from a file is always in force."""
    if daily is None:
        profiles.constant[IN_FORCE] = np.full(1, float(POWER in profiles.bindings))
        return
    powers = {hour: 0.0 if power == FREE else float(power) for hour, power in daily.items()}
    in_force = {hour: float(power != FREE) for hour, power in daily.items()}
    for key, values in ((POWER, powers), (IN_FORCE, in_force)):
        series: Source = DailyTariff(values, clock) if clock.endless else tariff_series(values, clock, until_ms)
        profiles.bind(key, Binding.grid_wide(series))


def scheduled(profiles: Profiles, edges_ms: Ints) -> dict[str, Floats]:
    """The signals of `SCHEDULE` between consecutive edges, each as (intervals, 1).

    In an interval that is free in part, the power is the mean over the rest.
    """
    share = profiles.sample(IN_FORCE, edges_ms).round(9)
    p_mw = np.divide(profiles.sample(POWER, edges_ms), share, np.zeros(share.shape), where=share > 0)
    return dict(zip(SCHEDULE, (p_mw, share, share.copy()), strict=True))
