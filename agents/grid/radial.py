"""Radial grids, and their areas as a tree: each area is fed over one line or transformer, its *tie*, by its parent."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from agents.grid.areas import spanning_tree, split
from agents.grid.arrays import Bools, Ints
from agents.grid.circuit import components
from agents.grid.tables import Grid


class NotRadial(ValueError):
    """The grid or its areas do not form a tree. The message has the cause and a remedy."""


@dataclass(frozen=True)
class AreaTree:
    """For each area, its parent and its tie.

    The root has the parent -1. Another area that a source of its own feeds has the root as its parent, and no tie.
    """

    parents: Ints
    ties: Ints
    """The tie's branch in `Circuit`, or -1."""


def check_radial(grid: Grid) -> None:
    """Raises NotRadial if the closed branches form a loop, or join two slacks. Parallel branches count as one."""
    busbar = grid.circuit.busbars(grid.switch.closed)
    group = list(range(len(busbar)))

    def group_of(node: int) -> int:
        while group[node] != node:
            group[node] = node = group[group[node]]
        return node

    closed, seen = np.flatnonzero(_closed(grid)), set()
    for branch, ends in zip(closed.tolist(), np.sort(busbar[grid.circuit.ends[closed]]).tolist(), strict=True):
        if ends[0] != ends[1] and tuple(ends) not in seen:
            seen.add(tuple(ends))
            first, second = map(group_of, ends)
            if first == second:
                raise NotRadial(f"{_name(grid, branch)} closes a loop; open a switch or a line in each loop")
            group[first] = second
    fed: dict[int, int] = {}
    for row in _slack_rows(grid).tolist():
        if busbar[other := fed.setdefault(group_of(busbar[row]), row)] != busbar[row]:
            buses = " and ".join(map(str, grid.bus.index[[other, row]]))
            raise NotRadial(f"the slacks at bus {buses} feed the same network; open a switch or a line between them")


def radial_split(grid: Grid, count: int) -> Ints:
    """As `split`, but areas meet only at single lines or transformers. Raises NotRadial if too few of those exist."""
    circuit, wires = grid.circuit, len(grid.line) + len(grid.trafo)
    busbar, closed = circuit.busbars(grid.switch.closed), _closed(grid)
    parallel = Counter(map(frozenset, busbar[circuit.ends[closed]].tolist()))
    single = {
        frozenset(ends)
        for ends in circuit.ends[:wires][closed[:wires]].tolist()
        if parallel[joined := frozenset(busbar[ends].tolist())] == 1 and len(joined) == 2
    }
    can_begin = [parent < 0 or frozenset((bus, parent)) in single for bus, parent in enumerate(spanning_tree(grid)[1])]
    if count > sum(can_begin):
        raise NotRadial(f"the grid has room for only {sum(can_begin)} areas that meet at single branches; use fewer")
    return split(grid, count, np.array(can_begin))


def area_tree(grid: Grid, owner: Ints) -> AreaTree:
    """The tree of the areas `owner` on a radial grid. Raises NotRadial if they form none."""
    circuit, count = grid.circuit, int(owner.max()) + 1
    sides = node_owners(grid, owner)[circuit.ends]
    crosses, closed = sides[:, 0] != sides[:, 1], _closed(grid)
    couplers = circuit.switch_at[(circuit.switch_branch < 0) & grid.switch.closed]
    if (cut := owner[couplers[:, 0]] != owner[couplers[:, 1]]).any():
        buses = " and ".join(map(str, grid.bus.index[couplers[cut][0]]))
        raise NotRadial(f"a closed switch couples bus {buses}, which are in two areas; put them into one")
    if (others := np.flatnonzero(crosses)[np.flatnonzero(crosses) >= len(grid.line) + len(grid.trafo)]).size:
        raise NotRadial(f"{_name(grid, others[0])} lies in two areas; put its buses into one")

    part = components(len(circuit.live), np.concatenate([circuit.ends[closed & ~crosses], couplers]))
    parents, ties = np.full((2, count), -1)
    waiting, reached = set(np.flatnonzero(closed & crosses).tolist()), set(part[_slack_rows(grid)].tolist())
    while fed := [
        (tie, end) for tie in sorted(waiting) for end in (0, 1) if part[circuit.ends[tie, 1 - end]] in reached
    ]:
        for tie, end in fed:
            if ties[area := sides[tie, end]] >= 0:
                both = f"{_name(grid, ties[area])} and {_name(grid, tie)}"
                raise NotRadial(f"{both} both feed area {area}; draw it so that one branch feeds it")
            parents[area], ties[area] = sides[tie, 1 - end], tie
            waiting.discard(tie)
            reached.add(part[circuit.ends[tie, end]])

    ancestors = np.arange(count)
    for _ in range(count):
        ancestors = np.where(ancestors < 0, -1, parents[ancestors])
    if (ancestors >= 0).any():
        raise NotRadial(f"area {ancestors.max()} feeds an area that feeds it; draw each area as one connected part")
    root, *separate = np.flatnonzero(parents < 0)
    parents[separate] = root
    return AreaTree(parents, ties)


def node_owners(grid: Grid, owner: Ints) -> Ints:
    """The area of each node of `Circuit`. An inner node belongs to a bus that it joins."""
    owners = np.append(owner, np.full(len(grid.circuit.live) - len(owner), -1))
    inner = grid.circuit.ends[grid.circuit.ends.max(axis=1) >= len(owner)]
    owners[inner.max(axis=1)] = owners[inner.min(axis=1)]
    return owners


def _closed(grid: Grid) -> Bools:
    """The branches of `Circuit` that conduct in the grid file's switching state."""
    circuit = grid.circuit
    closed = circuit.in_service & circuit.live[circuit.ends].all(axis=1)
    closed[circuit.switch_branch[(circuit.switch_branch >= 0) & ~grid.switch.closed]] = False
    return closed


def _slack_rows(grid: Grid) -> Ints:
    """The bus rows of the slacks in service."""
    return grid.bus.rows(np.concatenate([each.bus[each.slack & each.in_service] for each in (grid.ext_grid, grid.gen)]))


def _name(grid: Grid, branch: int) -> str:
    """A branch of `Circuit` as the user knows it."""
    for table, times in (("line", 1), ("trafo", 1), ("trafo3w", 3), ("impedance", 1)):
        if branch < times * len(grid[table]):
            return f"{table} {grid[table].index[branch % len(grid[table])]}"
        branch -= times * len(grid[table])
    return "a branch"
