"""The grid and the clock of a run, without its controller or disturbances."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.grid.arrays import Bools, Floats
from agents.grid.tables import Grid, Table
from cosim.core.clock import Clock
from cosim.core.ports import Ports
from cosim.grids.columns import PlainNet, matches
from cosim.grids.layout import coordinates, tree


@dataclass(frozen=True)
class GridContext:
    """A run's grid and clock, as disturbances, checks and the recorder need them."""

    net: PlainNet
    grid: Grid
    clock: Clock
    agents: int
    """The number of agents that the scenario may refer to. A central controller is agent 0, and ignores the others."""
    ports: Ports
    model_title: str
    """The kind of grid model, such as "a steady-state grid", for messages."""
    f_hz: float
    """The rated frequency."""

    def table(self, target: str) -> Table:
        """The table that `target` names. `price`, `schedule` and `weather` have one row, `agent` one an agent."""
        if (rows := {"price": 1, "schedule": 1, "weather": 1, "agent": self.agents}.get(target)) is None:
            return self.grid[target]
        return Table(np.arange(rows), np.zeros(rows, int), np.ones(rows, bool))

    @cached_property
    def bus_xy(self) -> Floats:
        """(buses, 2): the coordinates east and north, in the grid's unit. A tree layout if the grid has none."""
        xy = coordinates(self.net)
        return tree(self.grid) if xy is None else xy

    def sources(self, pattern: str) -> Bools:
        """For each inverter, whether its type or profile name matches the regular expression, in any letter case."""
        return matches(self.net["sgen"], "type", pattern) | matches(self.net["sgen"], "profile", pattern)

    @cached_property
    def solar(self) -> Bools:
        """For each inverter, whether clouds shade it: PV, SimBench's aggregated low-voltage PV, or no stated type."""
        return self.sources("pv|solar|^lv_") | matches(self.net["sgen"], "type", "^(|wye|delta|none|nan|<na>)$")
