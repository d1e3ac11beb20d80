"""Puts a scenario's `add:` and `devices:` on its pandapower network."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandapower as pp

from agents.grid.arrays import Ints
from agents.grid.tables import Grid
from cosim.core.elements import missing_elements, spans
from cosim.core.errors import Problem
from cosim.core.random_streams import Stream
from cosim.grids.carriers import CAR_CHARGER
from cosim.grids.columns import ADDED_AT_ZERO, numbers
from cosim.grids.controllers import TAP_BAND, movable_taps
from cosim.grids.heat_pumps import create_heat_pumps, heat_pump_frame
from cosim.grids.names import NameIndex
from cosim.grids.standard_profiles import NO_PROFILE, StandardProfiles, profile_name
from cosim.grids.three_phase.feeder import feeder_of
from cosim.scenario.building import BUILDING_KEYS
from cosim.scenario.equipment import Addition, ElementSettings
from cosim.scenario.limits import LIMIT_KEYS

BATTERY_HOURS = 2.0
POWER_FACTOR = 0.93
_TABLES = {"pv": "sgen", "wind": "sgen", "battery": "storage", "load": "load", "charger": "load", "heat_pump": "load"}
_PROFILES = {"pv": "PV3", "wind": "WP4", "load": "H0-A", "charger": "HLS_A_11.0"}


def add(net: pp.pandapowerNet, entry: Addition, grid_profiles: StandardProfiles | None) -> Iterator[Problem]:
    """Add the elements of one `add:` entry to `net`, or yield the problems that prevent it."""
    table = _TABLES[entry.kind]
    try:
        entry = entry.model_copy(update={"buses": entry.buses and _bus_indices(net, entry.buses)})
    except ValueError as error:
        yield Problem(("buses",), str(error))
        return
    problems = list(missing_elements("bus", net.bus.index.to_numpy(), entry.buses, "buses"))
    try:
        profile = profile_name(entry.profile or _PROFILES.get(entry.kind, NO_PROFILE), table, grid_profiles)
    except ValueError as error:
        problems.append(Problem(("profile",), str(error)))
        profile = NO_PROFILE
    yield from problems
    buses = entry.buses or buses_for_share(net, entry).tolist()
    if any(problem.key == ("buses",) for problem in problems):
        return
    common: dict[str, Any] = {"name": [f"{entry.kind} at bus {bus}" for bus in buses], "type": entry.kind}
    if table != "load":
        # In service, a rating of 0 would count as missing, and get a default.
        common["in_service"] = entry.p_mw > 0
    if table == "sgen":
        new = pp.create_sgens(net, buses, p_mw=entry.p_mw, sn_mva=entry.p_mw, **common)
    elif table == "storage":
        capacity = entry.e_mwh or BATTERY_HOURS * entry.p_mw
        new = pp.create_storages(net, buses, p_mw=0.0, max_e_mwh=capacity, sn_mva=entry.p_mw, **common)
    elif entry.cars is not None:
        common["type"] = CAR_CHARGER
        new, profile = pp.create_loads(net, buses, p_mw=0.0, sn_mva=entry.p_mw, **common), NO_PROFILE
    elif entry.kind == "heat_pump":
        new = pp.create_loads(net, buses, p_mw=0.0, **common)
        given = entry.model_dump(include=set(BUILDING_KEYS), exclude_none=True)
        create_heat_pumps(net, np.asarray(new), entry.p_mw, entry.seed, given)
    else:
        angle = np.arccos(1.0 if entry.kind == "charger" else entry.power_factor or POWER_FACTOR)
        new = pp.create_loads(net, buses, p_mw=entry.p_mw, q_mvar=entry.p_mw * np.tan(angle), **common)
        if entry.p_mw == 0:
            net.load.loc[new, ADDED_AT_ZERO] = 1.0
    _set_profile(net, table, np.asarray(new), profile)
    if entry.phase is not None:
        _set_text(net, table, np.asarray(new), "phase", entry.phase)


def _bus_indices(net: pp.pandapowerNet, buses: Sequence[int | str]) -> list[int]:
    """Digits in quotes are a name in an OpenDSS feeder, and an index in any other grid."""
    if feeder_of(net) is None:
        buses = [int(bus) if isinstance(bus, str) and bus.isdecimal() else bus for bus in buses]
    return NameIndex(net, "bus").indices(buses)


def buses_for_share(net: pp.pandapowerNet, entry: Addition) -> Ints:
    """The buses for an entry's `share`: the first in a seeded order, so a larger share includes a smaller one."""
    in_service = net.bus.index[net.bus.in_service]
    own_loads = net.load.bus[~net.load["type"].isin(["load", "charger", CAR_CHARGER, "heat_pump"])]
    buses = np.intersect1d(in_service, own_loads) if len(own_loads) else np.setdiff1d(in_service, net.ext_grid.bus)
    order = np.argsort(Stream(entry.seed, "placement").uniform(buses))
    return np.sort(buses[order[: max(round((entry.share or 0) * len(buses)), 1)]]).astype(np.int64)


def _set_profile(net: pp.pandapowerNet, table: str, index: Ints, profile: str) -> None:
    _set_text(net, table, index, "profile", None if profile == NO_PROFILE else profile)


def _set_text(net: pp.pandapowerNet, table: str, index: Ints, column: str, text: str | None) -> None:
    net[table][column] = net[table].reindex(columns=[column])[column].astype(object)
    net[table].loc[index, column] = text


def adjust_net(
    net: pp.pandapowerNet, entry: ElementSettings, grid_profiles: StandardProfiles | None
) -> Iterator[Problem]:
    """The part of a `devices:` entry that must be in the network before it becomes arrays."""
    table = heat_pump_frame(net) if entry.target == "heat_pump" else net[entry.target]
    if problems := list(missing_elements(entry.target, table.index.to_numpy(), entry.index)):
        yield from problems
        return
    index = np.array(entry.index or table.index)
    if entry.target == "heat_pump":
        for key, value in entry.given.items():
            table[key] = numbers(table, key)
            table.loc[index, key] = float(value)  # type: ignore[arg-type]
    if entry.scaling is not None:
        table.loc[index, "scaling"] = entry.scaling
    if entry.max_p_mw is not None and entry.target == "storage":
        table.loc[index, "sn_mva"] = np.hypot(entry.max_p_mw, table.q_mvar[index] * table.scaling[index])
    if entry.phase is not None:
        _set_text(net, entry.target, index, "phase", entry.phase)
    if entry.max_e_mwh is not None:
        table.loc[index, "max_e_mwh"] = entry.max_e_mwh
    if entry.profile is not None:
        try:
            _set_profile(net, entry.target, index, profile_name(entry.profile, entry.target, grid_profiles))
        except ValueError as error:
            yield Problem(("profile",), str(error))
    wants_taps = entry.target == "trafo" and entry.controllable
    if wants_taps and len(fixed := np.setdiff1d(index, table.index[movable_taps(net)])):
        message = f"trafo {spans(fixed)} has no plain ratio tap changer; leave it out with `index`"
        yield Problem(("controllable",), message)
    if entry.tap_pos is not None:
        taps = table.loc[index]
        fits = (taps.tap_min <= entry.tap_pos) & (entry.tap_pos <= taps.tap_max) & taps.tap_changer_type.notna()
        if not fits.all():
            wrong = taps[~fits].iloc[0]
            has = f"taps {wrong.tap_min:g} to {wrong.tap_max:g}" if taps.tap_changer_type.notna().all() else "no taps"
            yield Problem(("tap_pos",), f"trafo {wrong.name} has {has}; choose another, or leave it out with `index`")
        table.loc[index, "tap_pos"] = entry.tap_pos


def complete_batteries(net: pp.pandapowerNet) -> Iterator[str]:
    """Gives `BATTERY_HOURS` to each battery that lacks a power rating or a capacity, and yields the notes on that."""
    storage = net.storage
    powers = np.abs([numbers(storage, column) for column in ("sn_mva", "min_p_mw", "max_p_mw", "p_mw")])
    power_mw = np.nan_to_num(powers, posinf=0).max(axis=0)
    e_mwh = np.nan_to_num(numbers(storage, "max_e_mwh"), posinf=0)
    # Limits of 0 either way are a rating.
    unrated, no_capacity = (power_mw == 0) & (powers[1:3] != 0).any(axis=0), e_mwh <= 0
    storage["sn_mva"] = np.where(unrated & ~no_capacity, e_mwh / BATTERY_HOURS, powers[0])
    storage["max_e_mwh"] = np.where(no_capacity, power_mw * BATTERY_HOURS, e_mwh)
    hours = f"so it is taken to last {BATTERY_HOURS:g} h at full power"
    for rows, lack, keys in (
        (unrated & ~no_capacity, f"no power rating, {hours}", "`max_p_mw`"),
        (no_capacity & ~unrated, f"no capacity, {hours}", "`max_e_mwh`"),
        (
            no_capacity & unrated,
            "neither a power rating nor a capacity, so it stays idle",
            "`max_p_mw` and `max_e_mwh`",
        ),
    ):
        if len(index := storage.index[rows & storage.in_service]):
            yield f"The grid gives storage {spans(index)} {lack}; set {keys} under `devices`."


def zero_scaled(net: pp.pandapowerNet, entries: Sequence[ElementSettings]) -> dict[str, Ints]:
    """The elements in service that have a `scaling` of 0 which the scenario has not asked for, by table."""
    found = {}
    for name in ("load", "sgen", "gen"):
        table = net[name]
        asked = [
            i for entry in entries if entry.target == name and entry.scaling == 0 for i in entry.index or table.index
        ]
        found[name] = np.setdiff1d(table.index[table.in_service & (table.scaling == 0)], asked)
    return found


def write_back(net: pp.pandapowerNet, grid: Grid) -> None:
    """Copy the ratings and limits of `grid` into `net`, so that the stored network is the one that is simulated."""
    sgen, storage, trafo = grid.sgen, grid.storage, grid.trafo
    net.sgen = net.sgen.assign(sn_mva=sgen.sn_mva, min_q_mvar=sgen.min_q_mvar, max_q_mvar=sgen.max_q_mvar)
    columns = ("min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar", "min_e_mwh", "max_e_mwh", "soc_percent")
    own = {column: getattr(storage, column) for column in columns}
    net.storage = net.storage.assign(sn_mva=storage.rating_mva, **own)
    net.gen["controllable"] = grid.gen.controllable
    for column, side in zip(TAP_BAND, (-1, 1), strict=True):
        net.trafo[column] = np.where(trafo.controllable, trafo.vm_pu + side * trafo.deadband_pu, np.nan)
    for name, keys in LIMIT_KEYS.items():
        for key in keys:
            limit = getattr(grid[name], key)
            net[name][key] = np.where(np.isfinite(limit), limit, np.nan)
