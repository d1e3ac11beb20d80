"""Control areas: the part of the grid that one agent controls, and the partition of a grid into areas."""

from collections import deque
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from agents.grid.arrays import Bools, Ints
from agents.grid.metering import Metering
from agents.grid.objective import Objective
from agents.grid.tables import TABLES, Branches, Elements, Grid, Machines, PhaseElements


@dataclass(frozen=True)
class Feeder:
    """What an agent with an area-only model knows of the whole feeder."""

    parents: Ints
    """For each area, the one that feeds it. The root has -1, and is the parent of others with a source of their own."""
    ties: Ints
    """For each area, the branch that feeds it, as a branch of this area's `Circuit`; -1 if it is not among them."""
    constants: dict[str, np.ndarray]
    """What `Controller.feeder_constants` has returned."""


@dataclass(frozen=True)
class Area:
    """What an agent knows before the run starts. Nothing in it changes, and none of it is a measurement."""

    number: int
    owner: Ints
    """For each row of the bus table, the number of the area that has it."""
    grid: Grid
    objective: Objective
    period_s: float
    """The time between two decisions."""
    forecast_step_s: float
    machines: Machines | None = None
    """The synchronous machines of the whole grid; None on a steady-state grid."""
    end_s: float = np.inf
    """When the run ends, in seconds since 1970, UTC. It is infinite if the run has no end."""
    step_s: float = np.inf
    """The time between two changes of the grid's state. It is shorter than `period_s` if a period has several steps."""
    lossy: bool = False
    """Whether the communication network is known to lose packets, or to deliver them too late."""
    feeder: Feeder | None = None
    """Only with an area-only model, where `grid` and `owner` cover just this area and the far ends of its branches."""
    metering: Metering = field(default_factory=Metering)
    """What is measured, and how late. `grid` has the impedances of the controllers' model."""

    @property
    def setpoints_must_last(self) -> bool:
        """Whether set-points may be in force in another state of the grid than the one that they were made for."""
        return self.step_s < self.period_s or self.lossy or self.metering.partial

    @cached_property
    def count(self) -> int:
        """The number of areas."""
        return int(self.owner.max()) + 1 if self.feeder is None else len(self.feeder.parents)

    @cached_property
    def rows(self) -> dict[str, Ints]:
        """For each table, the rows of the whole grid that this area measures."""
        return self.rows_of(self.number)

    @cached_property
    def own(self) -> Elements:
        """This area's elements, in the order of its observations and set-points."""
        custom = {name: table.take(self.rows[name]) for name, table in self.grid.custom.items()}
        tables = {name: self.grid[name].take(self.rows[name]) for name in TABLES}
        if phases := self.grid.phases:
            shunt = self.grid.shunt.take(self.rows["shunt"])
            return PhaseElements(**tables, shunt=shunt, custom=custom, phases=phases)  # type: ignore[arg-type]
        return Elements(**tables, custom=custom)  # type: ignore[arg-type]

    @cached_property
    def neighbours(self) -> list[int]:
        """The other areas that a branch or a switch joins this one to."""
        if self.feeder is not None:
            tied = np.flatnonzero(self.feeder.ties >= 0)
            return sorted(np.where(tied == self.number, self.feeder.parents[self.number], tied).tolist())
        ends = self.owner[connections(self.grid)]
        return sorted(set(ends[(ends == self.number).any(axis=1)].ravel().tolist()) - {self.number})

    @cached_property
    def supply_limit_mva(self) -> float:
        """`Grid.supply_mva` times the loading limit of the supply transformers, else that of the scenario."""
        grid, side = self.grid, self.grid.circuit.busbars(self.grid.switch.closed)
        upstream = side[grid.bus.rows(grid.ext_grid.bus[grid.ext_grid.in_service])]
        limits = np.concatenate(
            [
                table.max_loading_percent[table.in_service & np.isin(side[grid.bus.rows(table.bus)], upstream)]
                for table in (grid.trafo, grid.trafo3w)
            ]
        )
        return grid.supply_mva * float(min(limits, default=self.objective.max_loading_percent)) / 100

    def owner_of(self, bus: Ints) -> Ints:
        """The number of the area of each bus, given by its index."""
        return self.owner[self.grid.bus.rows(bus)]

    def rows_of(self, number: int) -> dict[str, Ints]:
        """For each table, the rows that an area measures. A branch between two areas is measured by both."""
        rows = {}
        for name in (*TABLES, *self.grid.custom, *(["shunt"] if self.grid.phases else [])):
            table = self.grid[name]
            mine = self.owner_of(table.bus) == number
            if isinstance(table, Branches):
                mine |= self.owner_of(table.to_bus) == number
            rows[name] = np.flatnonzero(mine)
        return rows


def connections(grid: Grid) -> Ints:
    """(n, 2) pairs of bus rows that a branch or a closed switch joins, in the switching state of the grid file."""
    circuit = grid.circuit
    couples, closed = circuit.switch_branch < 0, grid.switch.closed
    on = circuit.in_service.copy()
    on[circuit.switch_branch[~couples & ~closed]] = False
    ends = np.concatenate([circuit.ends[on], circuit.switch_at[couples & closed]])
    # An inner node counts as one of the buses that it joins.
    stand_in = np.arange(len(circuit.live))
    inner = ends[ends.max(axis=1) >= len(grid.bus)]
    stand_in[inner.max(axis=1)] = inner.min(axis=1)
    return stand_in[ends]


def spanning_tree(grid: Grid) -> tuple[list[int], list[int]]:
    """The bus rows outwards from the sources, and each row's parent (-1 for a root)."""
    near: list[list[int]] = [[] for _ in grid.bus.index]
    for a, b in connections(grid).tolist():
        near[a].append(b)
        near[b].append(a)
    parent, order = [-2] * len(near), []
    for root in [*grid.bus.rows(grid.ext_grid.bus).tolist(), *range(len(near))]:
        if parent[root] != -2:
            continue
        parent[root] = -1
        queue = deque([root])
        while queue:
            order.append(bus := queue.popleft())
            for other in near[bus]:
                if parent[other] == -2:
                    parent[other] = bus
                    queue.append(other)
    return order, parent


def split(grid: Grid, count: int, can_begin: Bools | None = None) -> Ints:
    """An area number for each bus: `count` connected areas of similar size. Area 0 has the first external grid.

    Each further area is the subtree of the spanning tree that is closest to an equal share of the remaining buses.
    With `can_begin`, only those bus rows may be the first of an area.
    """
    order, parent = spanning_tree(grid)
    owner, allowed = np.zeros(len(order), np.int64), [True] * len(order) if can_begin is None else can_begin.tolist()
    for number in range(count - 1, 0, -1):
        left = [bus for bus in order if owner[bus] == 0]
        size, beginnings = [1] * len(order), list(map(int, allowed))
        for bus in reversed(left):
            if parent[bus] >= 0:
                size[parent[bus]] += size[bus]
                beginnings[parent[bus]] += beginnings[bus]
        fair = len(left) / (number + 1)
        free = sum(allowed[bus] for bus in left)
        cuts = [bus for bus in left[1:] if allowed[bus] and free - beginnings[bus] >= number]
        owner[min(cuts, key=lambda bus: abs(size[bus] - fair))] = number
        for bus in left:
            if parent[bus] >= 0 and owner[parent[bus]] == number:
                owner[bus] = number
    return owner
