"""Where and when a run takes place, as a disturbance needs to know it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandapower as pp

from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.tables import Grid, Table
from cosim.core.clock import Clock
from cosim.core.errors import Problem
from cosim.grids.layout import coordinates, tree
from cosim.models.base import GridModel
from cosim.models.steady_state.runpp_solver import why_runpp


@dataclass(frozen=True)
class GridContext:
    model: GridModel
    clock: Clock
    agents: int
    """How many agents the scenario may speak of. A central controller is agent 0, and ignores the others."""

    @property
    def grid(self) -> Grid:
        return self.model.grid

    @property
    def net(self) -> pp.pandapowerNet:
        return self.model.net

    def table(self, target: str) -> Table:
        """The price counts as a table of one row, and the agents as one of a row each."""
        if (rows := {"price": 1, "agent": self.agents}.get(target)) is None:
            return self.grid[target]
        return Table(np.arange(rows), np.zeros(rows, int), np.ones(rows, bool))

    @cached_property
    def why_runpp(self) -> str | None:
        return why_runpp(self.net, self.grid)

    @cached_property
    def bus_xy(self) -> Floats:
        """(buses, 2): east and north, in whatever unit the grid has; its tree if it has no coordinates."""
        xy = coordinates(self.net)
        return tree(self.grid) if xy is None else xy

    def sources(self, pattern: str) -> Bools:
        """The inverters whose type or profile has a name that matches."""
        names = self.net.sgen.reindex(columns=["type", "profile"]).astype(str)
        return np.any([names[column].str.contains(pattern, case=False).to_numpy(bool) for column in names], axis=0)

    @cached_property
    def solar(self) -> Bools:
        """The inverters that clouds shade: PV, SimBench's sums of low-voltage PV, and those of no named source."""
        unnamed = self.net.sgen["type"].astype(str).str.lower().isin(["", "wye", "delta", "none", "nan", "<na>"])
        return self.sources("pv|solar|^lv_") | unnamed.to_numpy(bool)


def missing_elements(table: str, known: Ints, wanted: Sequence[int] | None, key: str = "index") -> Iterator[Problem]:
    """A problem for the wanted elements that the grid lacks."""
    plural = table + ("es" if table in ("bus", "switch") else "s")
    if not len(known):
        yield Problem((key if wanted else "target",), f"the grid has no {plural}; choose another target")
    elif missing := sorted(set(wanted or ()) - set(known.tolist())):
        whole = "run" if table == "agent" else "grid"
        yield Problem(
            (key,),
            f"the {whole} has no {table} {spans(missing)} (its {plural} are {spans(known)})",
        )


def spans(numbers: Sequence[int] | Ints, most: int = 8) -> str:
    """Such as "0 to 12, 15"."""
    ordered = np.sort(numbers)
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    parts = [f"{run[0]}" if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:most]]
    return ", ".join(parts + ["…"] * (len(runs) > most))
