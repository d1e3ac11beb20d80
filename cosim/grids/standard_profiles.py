"""SimBench's standard profiles of loads and generation."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from agents.config.suggestions import suggest
from cosim.core.series import Series

# SimBench labels its rows in German local time. They are evenly spaced from this moment.
_SIMBENCH_START_MS = int(pd.Timestamp("2016-01-01", tz="Europe/Berlin").timestamp() * 1000)
_SIMBENCH_STEP_MS, SIMBENCH_STEPS = 900_000, 35_136
NO_PROFILE = "none"


@dataclass(frozen=True)
class StandardProfiles:
    """Named profiles, in per unit of an element's own power. `columns` gives each name's column of `series`."""

    columns: dict[str, int]
    series: Series


def profiles_of(table: pd.DataFrame) -> StandardProfiles:
    """A table with a row for each quarter of an hour of SimBench's year, as profiles."""
    edges = _SIMBENCH_START_MS + np.arange(len(table) + 1) * _SIMBENCH_STEP_MS
    columns = {name: number for number, name in enumerate(table.columns)}
    return StandardProfiles(columns, Series(edges, np.ascontiguousarray(table.to_numpy(float))))


def _standard_file(loads: bool) -> Path:
    import simbench  # It imports pandapower.

    return Path(simbench.complete_data_path(2), "LoadProfile.csv" if loads else "RESProfile.csv")


@cache
def standard_columns(loads: bool) -> list[str]:
    """The names of the profiles of loads, or else of generation."""
    return list(pd.read_csv(_standard_file(loads), sep=";", nrows=0).columns[1:])


def read_standard_profiles(loads: bool, names: Iterable[str]) -> StandardProfiles | None:
    """SimBench's load profiles, or its generation profiles, that have these names. None if it has none of them."""
    if not (columns := sorted(set(names).intersection(standard_columns(loads)))):
        return None
    return profiles_of(pd.read_csv(_standard_file(loads), sep=";", usecols=columns, engine="pyarrow"))


def profile_name(name: str, table: str, own: StandardProfiles | None) -> str:
    """The exact name of one of the grid's own or SimBench's standard profiles. Raises ValueError if there is none."""
    columns = [*(own.columns if own else ()), *standard_columns(False), *standard_columns(True)]
    of_loads = [column.removesuffix("_pload") for column in columns if column.endswith("_pload")]
    of_sources = [column for column in columns if not column.endswith(("_pload", "_qload"))]
    names = {"load": of_loads, "sgen": of_sources, "gen": of_sources + of_loads}.get(table, [])
    return exact_name(name, [NO_PROFILE, *names], "SimBench", f"{table} profile")


def exact_name(code: str, codes: list[str], library: str, what: str = "grid") -> str:
    """The one of a library's `codes` that is `code` in any letter case. Raises ValueError if there is none."""
    for known in codes:
        if known.lower() == code.lower():
            return known
    listing = f"`gridloop list {what.split()[-1]}s` shows all"
    raise ValueError(f"{library} has no {what} {code!r} ({listing}); {suggest(code, codes, 8)}")
