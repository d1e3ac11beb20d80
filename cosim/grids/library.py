"""Grids by name: SimBench's, which are cached on disk because one takes seconds to extract, and pandapower's."""

import copy
import inspect
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import platformdirs
import simbench

from cosim.errors import suggest
from cosim.profiles import Series

CACHE_VARIABLE = "GRIDLOOP_CACHE"
# SimBench labels its rows in German local time. They are evenly spaced from this moment.
_SIMBENCH_START_MS = int(pd.Timestamp("2016-01-01", tz="Europe/Berlin").timestamp() * 1000)
_SIMBENCH_STEP_MS = 900_000


@dataclass(frozen=True)
class Shapes:
    """Named profiles, as shares of an element's own power."""

    columns: dict[str, int]
    series: Series


def open_grid(name: str) -> tuple[pp.pandapowerNet, Shapes | None]:
    """A new copy of the network, and the profiles that come with it. Raises ValueError with the remedy."""
    net, shapes = _open(name)
    return copy.deepcopy(net), shapes


@lru_cache(4)
def _open(name: str) -> tuple[pp.pandapowerNet, Shapes | None]:
    library, _, code = name.partition(":")
    if library == "simbench":
        return _simbench(_spelt(code, simbench.collect_all_simbench_codes(), "SimBench"))
    if library == "pandapower":
        return bundled_networks()[_spelt(code, list(bundled_networks()), "pandapower")](), None
    raise ValueError("name a grid as simbench:CODE or pandapower:NAME")


def _spelt(code: str, codes: list[str], library: str) -> str:
    for known in codes:
        if known.lower() == code.lower():
            return known
    raise ValueError(f"{library} has no grid {code!r}; {suggest(code, codes, 8)}")


def bundled_networks() -> dict[str, Callable[[], pp.pandapowerNet]]:
    """pandapower's functions that make a network without arguments. Those that draw it at random are left out."""

    def makes_a_net(function: Callable[..., object]) -> bool:
        required = [
            p
            for p in inspect.signature(function).parameters.values()
            if p.default is p.empty and p.kind != p.VAR_KEYWORD
        ]
        return function.__module__.startswith("pandapower.networks") and not required

    functions = inspect.getmembers(pandapower.networks, inspect.isfunction)
    return {name: f for name, f in functions if makes_a_net(f) and "kerber" not in f.__module__ and name[0] != "_"}


def cache_folder() -> Path:
    base = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("gridloop"))
    return base / f"simbench-{version('simbench')}-pandapower-{version('pandapower')}"


def _simbench(code: str) -> tuple[pp.pandapowerNet, Shapes]:
    grid_file, profile_file = cache_folder() / f"{code}.json", cache_folder() / f"{code}.parquet"
    try:
        net, table = pp.from_json_string(grid_file.read_text()), pd.read_parquet(profile_file)
    except (OSError, ValueError):
        text, table = _extract(code)
        # The first start reads back what it wrote, so that it rounds like every later one.
        net = pp.from_json_string(text.decode())
        with suppress(OSError):
            _store(profile_file, table.to_parquet())
            _store(grid_file, text)
    edges = _SIMBENCH_START_MS + np.arange(len(table) + 1) * _SIMBENCH_STEP_MS
    columns = {name: number for number, name in enumerate(table.columns)}
    return net, Shapes(columns, Series(edges, np.ascontiguousarray(table.to_numpy(float))))


def _extract(code: str) -> tuple[bytes, pd.DataFrame]:
    net = simbench.get_simbench_net(code)
    profiles = net.pop("profiles")
    table = pd.concat([profiles[name].drop(columns="time") for name in ("load", "renewables", "powerplants")], axis=1)
    # Without a type of tap changer, pandapower silently ignores SimBench's tap positions.
    net.trafo["tap_changer_type"] = "Ratio"
    net.name = code
    return pp.to_json(net).encode(), table.loc[:, ~table.columns.duplicated()]


def _store(path: Path, content: bytes) -> None:
    """Whole or not at all, even with several runs starting at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)
