"""Grids and standard profiles by name. SimBench's grids are cached on disk, as one takes seconds to extract."""

import copy
import inspect
import io
import os
import random
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import simbench

from agents.config.suggestions import suggest
from cosim.core.cache import cache_root, read_cached, write_cached
from cosim.core.series import Series
from cosim.grids.files import check_net, read_grid
from cosim.grids.jsonfile import parse_json
from cosim.grids.variants import VARIANTS

# SimBench labels its rows in German local time. They are evenly spaced from this moment.
_SIMBENCH_START_MS = int(pd.Timestamp("2016-01-01", tz="Europe/Berlin").timestamp() * 1000)
_SIMBENCH_STEP_MS, _SIMBENCH_STEPS = 900_000, 35_136
NO_PROFILE = "none"


@dataclass(frozen=True)
class StandardProfiles:
    """Named profiles, in per unit of an element's own power. `columns` gives each name's column of `series`."""

    columns: dict[str, int]
    series: Series


def open_grid(name: str) -> tuple[pp.pandapowerNet, StandardProfiles | None]:
    """A new copy of the network, and the profiles that come with it. Raises ValueError with the remedy."""
    net, profiles = _open(name, file_version(name))
    return copy.deepcopy(net), profiles


def file_version(name: str) -> object:
    """The size and the modification time of a grid's file, as a cache key. None for a library's grid."""
    status = os.stat(name) if os.path.isfile(name) else None
    return status and (status.st_size, status.st_mtime_ns)


@lru_cache(4)
def _open(name: str, file_state: object) -> tuple[pp.pandapowerNet, StandardProfiles | None]:
    library, _, code = name.partition(":")
    if library == "simbench":
        return _simbench(_exact_name(code, simbench.collect_all_simbench_codes(), "SimBench"))
    if library == "pandapower":
        with warnings.catch_warnings(action="ignore"):
            net = bundled_networks()[_exact_name(code, list(bundled_networks()), "pandapower")]()
        check_net(net)
        return net, None
    net = read_grid(Path(name))
    table = _profile_table(net.pop("profiles")) if "profiles" in net else None
    if table is None or table.empty:
        return net, None
    if len(table) != _SIMBENCH_STEPS or table.isna().any(axis=None):
        raise ValueError(f"{name}: its `profiles` are not SimBench's whole year; delete them, and use `profiles:`")
    return net, _standard_profiles(table)


def _exact_name(code: str, codes: list[str], library: str, what: str = "grid") -> str:
    for known in codes:
        if known.lower() == code.lower():
            return known
    listing = f"`gridloop list {what.split()[-1]}s` shows all"
    raise ValueError(f"{library} has no {what} {code!r} ({listing}); {suggest(code, codes, 8)}")


def bundled_networks() -> dict[str, Callable[[], pp.pandapowerNet]]:
    """A function that makes each of pandapower's networks, by the network's name. It gives the same one each time."""

    def makes_a_net(function: Callable[..., object]) -> bool:
        required = [
            p
            for p in inspect.signature(function).parameters.values()
            if p.default is p.empty and p.kind != p.VAR_KEYWORD
        ]
        return function.__module__.startswith("pandapower.networks") and not required

    functions = inspect.getmembers(pandapower.networks, inspect.isfunction)
    return {
        f"{name}-{variant}" if variant else name: partial(_repeatable, function, arguments)
        for name, function in functions
        if makes_a_net(function) and name[0] != "_"
        for variant, arguments in {"": {}, **VARIANTS.get(name, {})}.items()
    }


def _repeatable(function: Callable[..., pp.pandapowerNet], arguments: dict[str, object]) -> pp.pandapowerNet:
    """Kerber's networks draw their house connections' cables from Python's shared generator. It is seeded with 0."""
    state = random.getstate()
    random.seed(0)
    try:
        return function(**arguments)
    finally:
        random.setstate(state)


def cache_folder() -> Path:
    """The folder that holds the extracted SimBench grids, for the installed versions of the libraries."""
    return cache_root() / f"simbench-{version('simbench')}-pandapower-{version('pandapower')}"


def _simbench(code: str) -> tuple[pp.pandapowerNet, StandardProfiles]:
    grid_file, profile_file = cache_folder() / f"{code}.json", cache_folder() / f"{code}.parquet"
    text, profiles = read_cached(grid_file), read_cached(profile_file)
    if text is None or profiles is None:
        text, table = _extract(code)
        profiles = table.to_parquet()
        write_cached(profile_file, profiles)
        write_cached(grid_file, text)
    # The first run also reads from the cached text, so that its rounding equals that of later runs.
    return parse_json(text), _standard_profiles(pd.read_parquet(io.BytesIO(profiles)))


def _standard_profiles(table: pd.DataFrame) -> StandardProfiles:
    edges = _SIMBENCH_START_MS + np.arange(len(table) + 1) * _SIMBENCH_STEP_MS
    columns = {name: number for number, name in enumerate(table.columns)}
    return StandardProfiles(columns, Series(edges, np.ascontiguousarray(table.to_numpy(float))))


def _profile_table(profiles: dict[str, pd.DataFrame]) -> pd.DataFrame:
    parts = [profiles.get(name, pd.DataFrame()) for name in ("load", "renewables", "powerplants")]
    table = pd.concat(parts, axis=1).drop(columns="time", errors="ignore")
    return table.loc[:, ~table.columns.duplicated()]


def _extract(code: str) -> tuple[bytes, pd.DataFrame]:
    net = simbench.get_simbench_net(code)
    table = _profile_table(net.pop("profiles"))
    # Without a type of tap changer, pandapower silently ignores SimBench's tap positions.
    net.trafo["tap_changer_type"] = "Ratio"
    net.name = code
    return pp.to_json(net).encode(), table


def _standard_file(loads: bool) -> Path:
    return Path(simbench.complete_data_path(2), "LoadProfile.csv" if loads else "RESProfile.csv")


@cache
def _standard_columns(loads: bool) -> list[str]:
    return list(pd.read_csv(_standard_file(loads), sep=";", nrows=0).columns[1:])


@lru_cache(16)
def _read_standard_profiles(loads: bool, columns: tuple[str, ...]) -> StandardProfiles:
    return _standard_profiles(pd.read_csv(_standard_file(loads), sep=";", usecols=list(columns), engine="pyarrow"))


def profile_name(name: str, table: str, own: StandardProfiles | None) -> str:
    """The exact name of one of the grid's own or SimBench's standard profiles. Raises ValueError if there is none."""
    columns = [*(own.columns if own else ()), *_standard_columns(False), *_standard_columns(True)]
    of_loads = [column.removesuffix("_pload") for column in columns if column.endswith("_pload")]
    of_sources = [column for column in columns if not column.endswith(("_pload", "_qload"))]
    names = {"load": of_loads, "sgen": of_sources, "gen": of_sources + of_loads}.get(table, [])
    return _exact_name(name, [NO_PROFILE, *names], "SimBench", f"{table} profile")


def standard_profiles_for(names: Iterable[object], suffix: str, own: StandardProfiles | None) -> list[StandardProfiles]:
    """The sets of profiles that hold these names: the grid's `own`, then SimBench's standard ones.

    `suffix` is `_pload` or `_qload` for loads, and empty for generation.
    """
    wanted = {f"{name}{suffix}" for name in names} - set(own.columns if own else ())
    standard = tuple(sorted(wanted.intersection(_standard_columns(bool(suffix))))) if wanted else ()
    return ([own] if own else []) + ([_read_standard_profiles(bool(suffix), standard)] if standard else [])
