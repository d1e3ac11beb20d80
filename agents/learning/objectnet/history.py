"""The time series on which a feeder is trained."""

from dataclasses import dataclass

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Ints, Signals


@dataclass(frozen=True)
class History:
    """What happens to a grid, one row for each step of `area.period_s`."""

    area: Area
    time_s: Floats
    series: dict[str, Floats]
    """Loads, generation, cars, schedules, upstream voltage, weather, caps and prices, with their disturbances."""
    undisturbed_mw: Floats
    """(steps, 2): total load and generation without disturbances, which is what a forecast knows."""
    day: Ints
    day_s: Floats
    """The local day of each step, and its local time of day."""
    forecast_factor: Floats
    """(steps, 2, days): the error of each step's forecast of load and generation, by days ahead."""
    slots: int
    training: Bools
    """The steps that may be learned from. Their forecasts stay inside the training weeks too."""
    validation: Bools
    outages: tuple[Signals, ...] = ()
    """Some of the switching states that occur, other than the grid's own."""


def stretches(allowed: Bools, steps: int) -> tuple[Ints, int]:
    """The first steps of all runs of `steps` allowed steps, and that length, which is halved until a run exists."""
    steps = min(steps, int(allowed.sum()))
    while not len(starts := np.flatnonzero(np.convolve(allowed, np.ones(steps), "valid") == steps)):
        steps //= 2
    return starts, steps
