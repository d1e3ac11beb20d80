"""The grid as a graph whose spanning trees are its radial switching states.

*Positions* are the signals of `SWITCHING` as one vector of booleans, which are True for closed. An *element* is a
branch of `Circuit`, or a switch between two buses. It conducts if all its positions are closed.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.grid.circuit import components
from agents.grid.signals import SWITCHING
from agents.grid.tables import Grid
from agents.powerflow.topology import own_topology

Lines = Literal["switched", "all"] | Sequence[int]
MIN_PU = 1e-9
"""The impedance of a closed switch, and of a source."""


def positions_of(signals: Signals) -> Bools:
    """The positions in these signals."""
    return np.concatenate([signals[key] for key in SWITCHING]) > 0.5


class Elements:
    """A grid's elements, and which of them may be opened and closed.

    The controller may operate the ties, which the grid file has open, and the `lines`, but never a transformer.
    `lines` is a list of indices, "all", or "switched": the lines with a switch, or all if no line has one.
    """

    def __init__(self, grid: Grid, lines: Lines = "switched") -> None:
        self.grid, circuit, own = grid, grid.circuit, own_topology(grid)
        couplers, branches, count = np.flatnonzero(circuit.switch_branch < 0), len(circuit.ends), len(grid.line)
        of_switch = circuit.switch_branch.copy()
        of_switch[couplers] = branches + np.arange(len(couplers))
        self.ends: Ints = np.vstack([circuit.ends, circuit.switch_at[couplers]])
        self.of_position: Ints = np.append(np.arange(count + len(grid.trafo)), of_switch)
        self.own = positions_of(own)
        self._cuts = np.cumsum([len(own[key]) for key in SWITCHING])[:-1]
        number = np.arange(len(self.ends))
        self.is_line, self.is_coupler = number < count, number >= branches
        self.usable = circuit.live[self.ends].all(axis=1)
        self.usable[self._cuts[1] : branches] &= circuit.in_service[self._cuts[1] :]

        has_switch, normally_closed = np.isin(number, of_switch), self.count(~self.own) == 0
        if isinstance(lines, str):
            chosen = self.is_line & (has_switch | (lines == "all") | ~(has_switch & self.is_line).any())
            # A double circuit is one connection, and no loop.
            pairs = np.sort(circuit.busbars(grid.switch.closed)[self.ends], axis=1)
            pair = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
            chosen &= np.bincount(pair, normally_closed & self.is_line)[pair] < 2
        else:
            chosen = np.isin(number, grid.line.rows(np.array(lines, np.int64)))
        is_transformer = ~self.is_line & (number < self._cuts[1] + 3 * len(grid.trafo3w))
        is_tie = ~normally_closed & ~is_transformer & (self.is_line | has_switch)
        self.operable: Bools = self.usable & (chosen | is_tie)

        y = circuit.y
        self.z_pu = np.append(1 / y[:, 1, 1], np.full(len(couplers), MIN_PU))
        self.rise_pu = np.append(np.abs(y[:, 1, 0] / y[:, 1, 1]) - 1, np.zeros(len(couplers))) * ~self.is_line
        """The voltage at its second end above that at its first, at no load and at the grid's own taps."""
        self.rating_pu = np.append(1 / circuit.percent.max(axis=1).clip(min=1e-12), np.full(len(couplers), 1e12)) * 100
        self.limit = np.append(grid.max_loading_percent / 100, np.full(len(couplers), np.inf))

    def count(self, positions: Bools) -> Floats:
        """For each element, the number of its positions that are True in this mask."""
        return np.bincount(self.of_position, positions, len(self.ends))

    def signals(self, positions: Bools) -> dict[str, Floats]:
        """The positions as the signals of `SWITCHING`."""
        return dict(zip(SWITCHING, np.split(positions.astype(float), self._cuts), strict=True))


class SwitchingGraph:
    """The graph of the states that can be reached from the `present` positions without moving a `locked` one.

    Node 0 feeds all slacks. The other nodes are the busbars that any choice can supply. The *fixed* edges come first
    and are always closed; parallel ones are merged, and no others form a loop. The `free` edges may open or close. A
    *state* is a mask of the closed edges.
    """

    def __init__(self, elements: Elements, present: Bools, locked: Bools, slack_bus: Ints) -> None:
        """`slack_bus` has the bus row of each slack in service."""
        self.elements, self.present = elements, present
        grid, operable = elements.grid, elements.operable[elements.of_position]
        self._base = np.where(locked | operable, present, elements.own)
        conducts = elements.usable & (elements.count(~self._base) == 0)
        is_free = elements.operable & (elements.count(locked & ~present) == 0) & (elements.count(~locked) > 0)
        is_fixed = conducts & ~is_free

        fused = 1 + components(len(grid.circuit.live), elements.ends[is_fixed & elements.is_coupler])
        size, ends = len(fused) + 1, fused[elements.ends]
        sources = np.column_stack([0 * slack_bus, fused[slack_bus]])
        supplied = components(size, np.vstack([sources, ends[is_fixed | is_free]])) == 0
        group = components(size, np.vstack([sources, ends[is_fixed]]))
        is_free &= supplied[ends[:, 0]]
        self._must_open = is_free & (group[ends[:, 0]] == group[ends[:, 1]])
        self._free = np.flatnonzero(is_free & ~self._must_open)
        number = np.where(supplied, supplied.cumsum() - 1, -1)
        self.size, self.node = int(supplied.sum()), number[fused]
        """For each node of `Circuit`, its node here; -1 if it cannot be supplied."""

        fixed = np.flatnonzero(is_fixed & ~elements.is_coupler & supplied[ends[:, 0]])
        self.element: Ints = np.concatenate([np.full(len(sources), -1), fixed, self._free])
        """The element of each edge; -1 for a source."""
        self.ends: Ints = number[np.vstack([sources, ends[fixed], ends[self._free]])]
        self.source: Ints = np.arange(len(self.element))
        """For the edge of a source, its place in `slack_bus`."""
        self.z_pu = np.append(elements.z_pu, MIN_PU)[self.element]
        self.rating_pu = np.append(elements.rating_pu, 1e12)[self.element]
        self._merge_fixed(len(sources) + len(fixed))
        self.limit = np.append(elements.limit, np.inf)[self.element]
        self.free: Bools = np.arange(len(self.element)) >= len(self.element) - len(self._free)
        self.closed: Bools = np.append(np.ones(len(self.element) - len(self._free), bool), conducts[self._free])
        """The present state."""
        self.closing_operations = np.where(self.closed, -1.0, elements.count(~present)[self.element]) * self.free
        """How many more operations it takes to have an edge closed than to have it open."""

        # An element is opened where the grid's data have it open, else at a switch, else by its `in_service`.
        movable = np.flatnonzero(~locked)
        ranked = movable[np.lexsort((-movable, elements.own[movable]))]
        owners, first = np.unique(elements.of_position[ranked], return_index=True)
        self._opener = np.full(len(elements.ends), -1)
        self._opener[owners] = ranked[first]
        self._conducts = conducts
        self.neighbours: list[list[tuple[int, int]]] = [[] for _ in range(self.size)]
        """For each node, its edges, each with the node at its other end."""
        for edge, (a, b) in enumerate(self.ends.tolist()):
            self.neighbours[a].append((edge, b))
            self.neighbours[b].append((edge, a))

    def _merge_fixed(self, count: int) -> None:
        """Merge the parallel ones of the first `count` edges, and leave out those that still close a loop."""
        _, first, pair = np.unique(np.sort(self.ends[:count], axis=1), axis=0, return_index=True, return_inverse=True)
        admittance = np.zeros(len(first), complex)
        np.add.at(admittance, pair.ravel(), 1 / self.z_pu[:count])
        self.z_pu[first], self.rating_pu[first] = 1 / admittance, np.bincount(pair.ravel(), self.rating_pu[:count])
        kept = np.append(np.flatnonzero(self._forest(np.sort(first))), np.arange(count, len(self.ends)))
        for name in ("element", "ends", "source", "z_pu", "rating_pu"):
            setattr(self, name, getattr(self, name)[kept])

    def _forest(self, edges: Ints) -> Bools:
        """Kruskal's algorithm: the mask of those of the edges that close no loop with earlier ones."""
        leader, taken = list(range(self.size)), np.zeros(len(self.ends), bool)

        def find(node: int) -> int:
            while leader[node] != node:
                leader[node] = leader[leader[node]]
                node = leader[node]
            return node

        for edge, (a, b) in zip(edges.tolist(), self.ends[edges].tolist(), strict=True):
            if (a := find(a)) != (b := find(b)):
                leader[a], taken[edge] = b, True
        return taken

    def nearest_tree(self) -> Bools:
        """The radial state that supplies every node and differs least from the present one."""
        return self._forest(np.lexsort((np.abs(self.z_pu), ~self.closed, self.free)))

    def is_radial(self, state: Bools) -> bool:
        """Whether the state has no loop. It may leave nodes without supply."""
        return bool(self._forest(np.flatnonzero(state)).sum() == state.sum())

    def positions(self, state: Bools) -> Bools:
        """The positions of a state, with as few operations as possible."""
        closing, opening = np.zeros(len(self._must_open), bool), self._must_open.copy()
        closing[self._free], opening[self._free] = state[self.free], ~state[self.free]
        positions = self._base | closing[self.elements.of_position]
        positions[self._opener[opening & self._conducts]] = False
        return positions
