"""The kinds of device whose hosting capacity can be found, and the service that each must still give."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Grid

COLD_K = 0.1
"""A building counts as too cold when it is more than this below its comfort band."""


@dataclass(frozen=True)
class HostedKind:
    """A kind of new device, with the definition of its shortfall.

    A controller that may curtail or defer without bound keeps any grid within its limits. So a capacity holds only up
    to a stated shortfall: the service that is lost (energy or comfort), as a share of what the new devices should give.
    """

    title: str
    unit_mw: float
    """The rating of a usual device, by which a capacity is also given as a number of devices."""
    shortfall: str
    """What is lost, in words."""
    max_shortfall_percent: float
    """The default bound on the shortfall."""
    service: Callable[[Grid, Signals, int, float], tuple[Floats, Floats]]
    """Takes the grid, (steps, elements) outcomes, the number of new devices and the step's length in hours. Returns
    for each step the service that all devices of the kind lose, and the service that is asked of the new ones. The new
    devices are the last rows of their table."""
    keys: tuple[str, ...] = ()
    """The keys of the outcomes that `service` reads, other than the powers of loads and inverters."""
    figure: str = ""
    """The figure of a run's summary that has the lost service in kWh, if there is one."""


def curtailed_mw(grid: Grid, steps: Signals, new: int = 0) -> Floats:
    """For each step, the available power that was not delivered, by the `new` inverters and by all with a profile."""
    counted = ~grid.sgen.firm | (np.arange(len(grid.sgen)) >= len(grid.sgen) - new)
    return np.nansum((steps["sgen.p_available_mw"] - steps["sgen.p_mw"]) * counted, axis=1)


def _pv_mwh(grid: Grid, steps: Signals, new: int, hours: float) -> tuple[Floats, Floats]:
    available = steps["sgen.p_available_mw"][:, len(grid.sgen) - new :]
    return curtailed_mw(grid, steps, new) * hours, np.nansum(available, axis=1) * hours


def _building_hours(grid: Grid, steps: Signals, new: int, hours: float) -> tuple[Floats, Floats]:
    cold = steps["heat_pump.temperature_c"] < grid.heat_pump.min_temperature_c - COLD_K
    return cold.sum(axis=1) * hours, np.full(len(cold), new * hours)


def _cars_mwh(grid: Grid, steps: Signals, new: int, hours: float) -> tuple[Floats, Floats]:
    lacking = steps.get("load.uncharged_mwh", np.zeros_like(steps["load.p_demand_mw"]))
    needed = steps["load.p_demand_mw"] * hours + lacking
    return lacking.sum(axis=1), needed[:, len(grid.load) - new :].sum(axis=1)


KINDS = {
    "pv": HostedKind("PV", 0.010, "curtailed energy", 3.0, _pv_mwh, figure="energy_kwh.curtailed"),
    "heat_pump": HostedKind(
        "heat pumps", 0.004, "time below the comfort band", 1.0, _building_hours, ("heat_pump.temperature_c",)
    ),
    "charger": HostedKind(
        "chargers", 0.011, "energy that cars lack", 1.0, _cars_mwh, ("load.uncharged_mwh",), "energy_kwh.uncharged"
    ),
}


def addition(kind: str, given: Mapping[str, Any], p_mw: float) -> dict[str, Any]:
    """The `add` entry of devices that are rated `p_mw` each. `given` has its other keys."""
    entry = {"kind": kind, **given, "p_mw": p_mw}
    if kind == "charger" and "profile" not in given and (cars := given.get("cars", True)) is not False:
        # A higher rating is more chargers with more cars, and not faster charging of the same cars.
        habits = {} if cars is True else cars
        entry["cars"] = {"unit_mw": KINDS[kind].unit_mw} | habits if isinstance(habits, dict) else habits
    return entry
