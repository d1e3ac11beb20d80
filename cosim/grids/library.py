"""Grids by name. SimBench's grids are cached on disk, as one takes seconds to extract."""

import copy
import inspect
import io
import random
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path

import pandapower as pp
import pandapower.networks
import pandas as pd
import simbench

from cosim.core.cache import cache_root, read_cached, write_cached
from cosim.grids.files import check_net, read_grid
from cosim.grids.jsonfile import parse_json
from cosim.grids.standard_profiles import SIMBENCH_STEPS, StandardProfiles, exact_name, profiles_of
from cosim.grids.three_phase.asymmetric import fold_asymmetric
from cosim.grids.variants import VARIANTS
from cosim.grids.version import file_version


def open_grid(name: str, phases: int = 1) -> tuple[pp.pandapowerNet, StandardProfiles | None]:
    """A new copy of the network, and the profiles that come with it. Raises ValueError with the remedy.

    With `phases` 3 it may be an OpenDSS feeder, and its asymmetric elements become ordinary ones with a `phase`.
    """
    net, profiles = _open(name, file_version(name), phases)
    net = copy.deepcopy(net)
    if phases == 3:
        fold_asymmetric(net)
    return net, profiles


@lru_cache(4)
def _open(name: str, file_state: object, phases: int) -> tuple[pp.pandapowerNet, StandardProfiles | None]:
    library, _, code = name.partition(":")
    if library == "simbench":
        return _simbench(exact_name(code, simbench.collect_all_simbench_codes(), "SimBench"))
    if library == "pandapower":
        with warnings.catch_warnings(action="ignore"):
            net = bundled_networks()[exact_name(code, list(bundled_networks()), "pandapower")]()
        check_net(net, phases)
        return net, None
    net = read_grid(Path(name), phases)
    table = _profile_table(net.pop("profiles")) if "profiles" in net else None
    if table is None or table.empty:
        return net, None
    if len(table) != SIMBENCH_STEPS or table.isna().any(axis=None):
        raise ValueError(f"{name}: its `profiles` are not SimBench's whole year; delete them, and use `profiles:`")
    return net, profiles_of(table)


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
    return parse_json(text), profiles_of(pd.read_parquet(io.BytesIO(profiles)))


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
