"""The profiles that come with a grid: constant powers, and the standard profiles that its elements name."""

from collections.abc import Iterable
from functools import lru_cache, partial

import numpy as np

from agents.grid.signals import GRID_WIDE
from agents.grid.tables import Grid
from cosim.grids.columns import PlainNet, numbers, texts
from cosim.grids.standard_profiles import StandardProfiles, read_standard_profiles
from cosim.models.array_cache import cached
from cosim.timeseries.profiles import Binding, Profiles

_SOURCES = {
    "load.p_mw": ("p_mw", ["_pload"]),
    "load.q_mvar": ("q_mvar", ["_qload"]),
    "sgen.p_available_mw": ("p_mw", [""]),
    "gen.p_mw": ("p_mw", ["", "_pload"]),
}
"""For each signal, its column in the network, and the endings of its profiles' names."""


def own_profiles(net: PlainNet, grid: Grid, shapes: StandardProfiles | None) -> Profiles:
    """The grid's profiles, in their own year. `shapes` are those that come with the grid."""
    profiles = Profiles({"ext_grid.vm_pu": grid.ext_grid.vm_pu, **dict.fromkeys(GRID_WIDE, np.zeros(1))})
    for key, (column, suffixes) in _SOURCES.items():
        table = key.split(".")[0]
        profiles.constant[key] = own = numbers(net[table], column) * grid[table].in_service
        names = np.array(texts(net[table], "profile"), object)
        left = names != ""
        for suffix in suffixes:
            for source in _holding(names[left], suffix, shapes):
                columns = np.array([source.columns.get(f"{name}{suffix}", -1) for name in names], int)
                rows = np.flatnonzero(left & (columns >= 0))
                profiles.bind(key, Binding(source.series, rows, columns[rows], own[rows]))
                left[rows] = False
    return profiles


def _holding(names: Iterable[str], suffix: str, own: StandardProfiles | None) -> list[StandardProfiles]:
    """The sets of profiles that hold these names: the grid's `own`, then SimBench's standard ones."""
    wanted = {f"{name}{suffix}" for name in names} - set(own.columns if own else ())
    return [each for each in (own, _standard(bool(suffix), tuple(sorted(wanted))) if wanted else None) if each]


@lru_cache(16)
def _standard(loads: bool, names: tuple[str, ...]) -> StandardProfiles | None:
    return cached(
        ("standard profiles", loads, names), StandardProfiles | None, partial(read_standard_profiles, loads, names)
    )
