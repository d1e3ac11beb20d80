"""Puts the ratings, limits and curves of a scenario's `devices:` on a grid's arrays, and checks them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.grid.tables import Grid
from cosim.core.elements import spans
from cosim.core.errors import Problem
from cosim.grids.columns import ADDED_AT_ZERO, PlainNet, numbers
from cosim.grids.defaults import q_range_mvar
from cosim.scenario.equipment import DEVICE_KEYS, ElementSettings
from cosim.timeseries.profiles import Profiles


def adjust_grid(net: PlainNet, grid: Grid, entries: Sequence[ElementSettings]) -> Grid:
    """A copy of `grid` with the ratings and curves of all `devices:` entries."""
    columns = {name: {key: values.copy() for key, values in vars(grid[name]).items()} for name in DEVICE_KEYS}
    columns["load"]["controllable"] = np.isin(grid.load.index, grid.charger.index)
    sgen, storage = columns["sgen"], columns["storage"]
    sgen["q_share"] = np.full(len(grid.sgen), np.nan)
    storage["q_share"], storage["sn_mva"] = np.full((2, len(grid.storage)), np.nan)
    for entry in entries:
        table = columns[entry.target]
        rows = np.isin(grid[entry.target].index, entry.index) if entry.index else slice(None)
        for key, value in entry.given.items():
            if key in ("volt_var", "volt_watt"):
                points = np.array(value).T
                length = max(points.shape[-1], table[key].shape[-1])
                table[key], value = _padded(table[key], length), _padded(points, length)
            if key in table:
                table[key][rows] = value
            if key == "max_p_mw" and entry.target == "storage":
                table["min_p_mw"][rows] = -table[key][rows]
    _rate_batteries(storage)
    for table, frame, rating in ((sgen, net["sgen"], sgen["sn_mva"]), (storage, net["storage"], storage["rating_mva"])):
        share, (low, high) = table.pop("q_share"), q_range_mvar(frame, rating)
        table["min_q_mvar"] = np.where(np.isnan(share), low, -share * rating)
        table["max_q_mvar"] = np.where(np.isnan(share), high, share * rating)
    # A battery without a set-point keeps the grid's own reactive power.
    storage["min_q_mvar"] = np.minimum(storage["min_q_mvar"], storage["q_mvar"])
    storage["max_q_mvar"] = np.maximum(storage["max_q_mvar"], storage["q_mvar"])
    chargers = np.flatnonzero(columns["load"].pop("controllable"))
    tables: dict[str, Any] = {name: replace(grid[name], **values) for name, values in columns.items()}
    return replace(grid, **tables, charger=grid.load.take(chargers))


def _rate_batteries(storage: dict[str, Floats]) -> None:
    """Turn the column `sn_mva`, NaN where it is not given, into the rating. The power limits must fit within it."""
    given = np.maximum(storage.pop("sn_mva"), np.abs(storage["q_mvar"]))
    most_mw = np.sqrt(given**2 - storage["q_mvar"] ** 2)
    storage["rating_mva"] = np.where(np.isnan(given), storage["rating_mva"], given)
    storage["min_p_mw"] = np.fmax(storage["min_p_mw"], -most_mw)
    storage["max_p_mw"] = np.fmin(storage["max_p_mw"], most_mw)


def sized_for(net: PlainNet, grid: Grid, profiles: Profiles, entries: Sequence[ElementSettings]) -> Grid:
    """A copy of `grid` in which each inverter without a rating is rated for the peak of its profile.

    An inverter with a profile is marked as not firm (not dispatchable).
    """
    sgen, key = grid.sgen, "sgen.p_available_mw"
    unrated = ~(numbers(net["sgen"], "sn_mva") > 0)
    sn_mva = np.where(unrated, np.maximum(sgen.sn_mva, np.minimum(profiles.peak(key), sgen.max_p_mw)), sgen.sn_mva)
    firm = sgen.firm & np.isin(np.arange(len(sgen)), profiles.without_series(key))
    return adjust_grid(net, replace(grid, sgen=replace(sgen, sn_mva=sn_mva, firm=firm)), entries)


def _padded(curves: Floats, length: int) -> Floats:
    """Curves lengthened by repeating their last point."""
    return curves[..., np.minimum(np.arange(length), curves.shape[-1] - 1)]


def check_limit_ranges(grid: Grid, entries: Sequence[ElementSettings]) -> Iterator[Problem]:
    """A problem for each entry that leaves an element with a lower limit above its upper limit."""
    for number, entry in enumerate(entries):
        if (column := {"bus": "vm_pu", "ext_grid": "p_mw"}.get(entry.target)) is None:
            continue
        table = grid[entry.target]
        low, high = getattr(table, f"min_{column}"), getattr(table, f"max_{column}")
        if (wrong := (low > high) & np.isin(table.index, entry.index or table.index)).any():
            message = (
                f"{entry.target} {spans(table.index[wrong])} would have a min_{column} of {low[wrong][0]:g}, above "
                f"its max_{column} of {high[wrong][0]:g}; change one of the two"
            )
            yield Problem(("devices", number), message)


def check_comfort_bands(grid: Grid) -> Iterator[Problem]:
    """A problem if a thermostat's set-point is outside its building's comfort band."""
    pumps = grid.heat_pump
    if (wrong := (pumps.setpoint_c < pumps.min_temperature_c) | (pumps.setpoint_c > pumps.max_temperature_c)).any():
        message = "needs min_temperature_c <= setpoint_c <= max_temperature_c; correct these under `add` or `devices`"
        yield Problem(("add",), f"heat_pump {spans(pumps.index[wrong])} {message}")


def check_profiled(
    net: PlainNet,
    grid: Grid,
    profiles: Profiles,
    entries: Sequence[ElementSettings],
    scaled_to_zero: Mapping[str, Ints],
) -> Iterator[Problem]:
    """A problem wherever a profile multiplies a power of 0. `scaled_to_zero` is what `zero_scaled` gave."""
    for name, key in (("load", "load.p_mw"), ("sgen", "sgen.p_available_mw"), ("gen", "gen.p_mw")):
        table, scale = grid[name], np.full(len(grid[name]), np.nan)
        for binding in profiles.bindings.get(key, ()):
            scale[binding.rows] = binding.scale
        needs_power = table.in_service & (numbers(net[name], ADDED_AT_ZERO) != 1)
        idle = table.index[(scale == 0) & needs_power]
        if len(index := np.intersect1d(idle, scaled_to_zero.get(name, ()))):
            yield Problem(
                ("grid",),
                f"{name} {spans(index)} has a `scaling` of 0, so its profile would give nothing; "
                f"override it with `devices: [{{target: {name}, scaling: 1}}]`",
            )
        elif not any(entry.target == name and entry.scaling == 0 for entry in entries):
            for number, entry in enumerate(entries):
                given = entry.target == name and entry.profile is not None
                if given and len(idle) and np.isin(entry.index or table.index[needs_power], idle).all():
                    message = (
                        f"it multiplies the {name}'s own p_mw, which is 0; give the {name} its peak power in the grid"
                    )
                    yield Problem(("devices", number, "profile"), message)
