"""Where and when a run takes place, as a disturbance needs to know it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandapower as pp

from agents.arrays import Bools, Ints
from agents.grid import Grid
from cosim.clock import Clock
from cosim.errors import Problem


@dataclass(frozen=True)
class Site:
    grid: Grid
    clock: Clock
    net: pp.pandapowerNet

    def sources(self, pattern: str) -> Bools:
        """The inverters whose type or profile has a name that matches."""
        names = self.net.sgen.reindex(columns=["type", "profile"]).astype(str)
        return np.any([names[column].str.contains(pattern, case=False).to_numpy(bool) for column in names], axis=0)

    @cached_property
    def solar(self) -> Bools:
        """The inverters that clouds shade: PV, and those whose type names no source."""
        unnamed = self.net.sgen["type"].astype(str).str.lower().isin(["", "wye", "delta", "none", "nan", "<na>"])
        return self.sources("pv|solar") | unnamed.to_numpy(bool)


def missing_elements(table: str, known: Ints, wanted: Sequence[int] | None, key: str = "index") -> Iterator[Problem]:
    """A problem for the wanted elements that the grid lacks."""
    plural = table + ("es" if table in ("bus", "switch") else "s")
    if not len(known):
        yield Problem((key if wanted else "target",), f"the grid has no {plural}; choose another target")
    elif missing := sorted(set(wanted or ()) - set(known.tolist())):
        yield Problem((key,), f"the grid has no {table} {spans(missing)} (its {plural} are {spans(known)})")


def spans(numbers: Sequence[int] | Ints, most: int = 8) -> str:
    """Such as "0 to 12, 15"."""
    ordered = np.sort(numbers)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    parts = [f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:most]]
    return ", ".join(parts + ["…"] * (len(runs) > most))
