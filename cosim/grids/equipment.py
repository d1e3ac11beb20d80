"""Puts a scenario's `add:` and `devices:` on its grid."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandapower as pp

from agents.arrays import Floats, Ints
from agents.grid import Grid
from cosim.chance import Stream
from cosim.errors import Problem
from cosim.grids.library import NO_PROFILE, Shapes, profile_name
from cosim.grids.tables import flags, numbers, q_range_mvar
from cosim.scenario.equipment import DEVICE_KEYS, Addition, DeviceSettings
from cosim.site import missing_elements, spans

BATTERY_HOURS = 2.0
POWER_FACTOR = 0.93
_TABLES = {"pv": "sgen", "wind": "sgen", "battery": "storage", "load": "load", "charger": "load"}
_PROFILES = {"pv": "PV3", "wind": "WP4", "battery": NO_PROFILE, "load": "H0-A", "charger": "HLS_A_11.0"}


def add(net: pp.pandapowerNet, entry: Addition, own: Shapes | None) -> Iterator[Problem]:
    """Add one entry's elements, or yield why not."""
    table = _TABLES[entry.kind]
    problems = list(missing_elements("bus", net.bus.index.to_numpy(), entry.buses, "buses"))
    try:
        profile = profile_name(entry.profile or _PROFILES[entry.kind], table, own)
    except ValueError as error:
        problems.append(Problem(("profile",), str(error)))
        profile = NO_PROFILE
    yield from problems
    buses = entry.buses or _placed(net, entry).tolist()
    if any(problem.key == ("buses",) for problem in problems):
        return
    common = {"name": [f"{entry.kind} at bus {bus}" for bus in buses], "type": entry.kind}
    if table == "sgen":
        new = pp.create_sgens(net, buses, p_mw=entry.p_mw, sn_mva=entry.p_mw, **common)
    elif table == "storage":
        capacity = entry.e_mwh or BATTERY_HOURS * entry.p_mw
        new = pp.create_storages(net, buses, p_mw=0.0, max_e_mwh=capacity, sn_mva=entry.p_mw, **common)
    else:
        angle = np.arccos(1.0 if entry.kind == "charger" else entry.power_factor or POWER_FACTOR)
        new = pp.create_loads(net, buses, p_mw=entry.p_mw, q_mvar=entry.p_mw * np.tan(angle), **common)
    _set_profile(net, table, np.asarray(new), profile)


def _placed(net: pp.pandapowerNet, entry: Addition) -> Ints:
    """The first buses in a seeded order, so that a larger share includes a smaller one."""
    live = net.bus.index[net.bus.in_service]
    own_loads = net.load.bus[~net.load["type"].isin(["load", "charger"])]
    buses = np.intersect1d(live, own_loads) if len(own_loads) else np.setdiff1d(live, net.ext_grid.bus)
    order = np.argsort(Stream(entry.seed, "placement").uniform(buses))
    return np.sort(buses[order[: max(round((entry.share or 0) * len(buses)), 1)]]).astype(np.int64)


def _set_profile(net: pp.pandapowerNet, table: str, index: Ints, profile: str) -> None:
    net[table]["profile"] = net[table].reindex(columns=["profile"])["profile"].astype(object)
    net[table].loc[index, "profile"] = None if profile == NO_PROFILE else profile


def adjust_net(net: pp.pandapowerNet, entry: DeviceSettings, own: Shapes | None) -> Iterator[Problem]:
    """The part of a `devices:` entry that must be in the network before it becomes arrays."""
    table = net[entry.target]
    if problems := list(missing_elements(entry.target, table.index.to_numpy(), entry.index)):
        yield from problems
        return
    index = np.array(entry.index or table.index)
    if entry.profile is not None:
        try:
            _set_profile(net, entry.target, index, profile_name(entry.profile, entry.target, own))
        except ValueError as error:
            yield Problem(("profile",), str(error))
    if entry.target == "trafo" and entry.controllable:
        taps = table.loc[index]
        plain = (taps.tap_changer_type == "Ratio") & (numbers(taps, "tap_step_degree", 0.0) == 0)
        plain &= (taps.tap_min < taps.tap_max) & (numbers(taps, "tap_step_percent", 0.0) != 0)
        if not (plain := plain & ~flags(taps, "tap_dependency_table", False)).all():
            message = f"trafo {spans(index[~plain])} has no plain ratio tap changer; leave it out with `index`"
            yield Problem(("controllable",), message)
    if entry.tap_pos is not None:
        taps = table.loc[index]
        fits = (taps.tap_min <= entry.tap_pos) & (entry.tap_pos <= taps.tap_max) & taps.tap_changer_type.notna()
        if not fits.all():
            wrong = taps[~fits].iloc[0]
            has = f"taps {wrong.tap_min:g} to {wrong.tap_max:g}" if taps.tap_changer_type.notna().all() else "no taps"
            yield Problem(("tap_pos",), f"trafo {wrong.name} has {has}; choose another, or leave it out with `index`")
        table.loc[index, "tap_pos"] = entry.tap_pos


def adjust_grid(net: pp.pandapowerNet, grid: Grid, entries: Sequence[DeviceSettings]) -> Grid:
    """The ratings and curves of all `devices:` entries."""
    columns = {name: {key: values.copy() for key, values in vars(grid[name]).items()} for name in DEVICE_KEYS}
    columns["load"]["controllable"] = np.zeros(len(grid.load), bool)
    sgen = columns["sgen"]
    sgen["q_share"] = np.full(len(grid.sgen), np.nan)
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
            if key == "max_p_mw":
                table["min_p_mw"][rows] = -table[key][rows]
    share = sgen.pop("q_share")
    low, high = q_range_mvar(net.sgen, sgen["sn_mva"])
    sgen["min_q_mvar"] = np.where(np.isnan(share), low, -share * sgen["sn_mva"])
    sgen["max_q_mvar"] = np.where(np.isnan(share), high, share * sgen["sn_mva"])
    chargers = np.flatnonzero(columns["load"].pop("controllable"))
    tables: dict[str, Any] = {name: replace(grid[name], **values) for name, values in columns.items()}
    return replace(grid, **tables, charger=grid.load.take(chargers))


def sized_for(net: pp.pandapowerNet, grid: Grid, peak_mw: Floats, entries: Sequence[DeviceSettings]) -> Grid:
    """An inverter that nobody has rated is large enough for its profile."""
    unrated = ~(numbers(net.sgen, "sn_mva") > 0)
    sn_mva = np.where(unrated, np.maximum(grid.sgen.sn_mva, peak_mw), grid.sgen.sn_mva)
    return adjust_grid(net, replace(grid, sgen=replace(grid.sgen, sn_mva=sn_mva)), entries)


def _padded(curves: Floats, length: int) -> Floats:
    """Curves lengthened by repeating their last point."""
    return curves[..., np.minimum(np.arange(length), curves.shape[-1] - 1)]


def write_back(net: pp.pandapowerNet, grid: Grid) -> None:
    """Make the network say what is simulated."""
    storage = grid.storage
    net.sgen["sn_mva"] = grid.sgen.sn_mva
    energies = {"max_e_mwh": storage.max_e_mwh, "min_e_mwh": storage.min_e_mwh, "soc_percent": storage.soc_percent}
    powers = {"sn_mva": storage.sn_mva, "min_p_mw": storage.min_p_mw, "max_p_mw": storage.max_p_mw}
    net.storage = net.storage.assign(p_mw=0.0, q_mvar=0.0, **powers, **energies)
