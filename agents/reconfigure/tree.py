"""A radial switching state in depth-first order, in which sums along feeders need no loop in Python."""

import numpy as np

from agents.grid.arrays import Bools, Ints
from agents.reconfigure.graph import SwitchingGraph


class Tree:
    """A state that is a spanning tree. A *place* is a node's number in depth-first order, from the root at 0.

    The places from i to `end[i] - 1` are those that are fed through place i. Arrays by place also describe the edge
    that feeds it, and their first entry stands for no edge.
    """

    def __init__(self, graph: SwitchingGraph, state: Bools) -> None:
        closed, visits, stack = state.tolist(), list[tuple[int, int, int]](), [(0, -1, 0)]
        while stack:
            node, fed_by, _ = visit = stack.pop()
            for edge, other in graph.neighbours[node]:
                if closed[edge] and edge != fed_by:
                    stack.append((other, edge, len(visits)))
            visits.append(visit)
        end = list(range(1, len(visits) + 1))
        for place in range(len(visits) - 1, 0, -1):
            parent = visits[place][2]
            end[parent] = max(end[parent], end[place])
        self.node, self.edge, self.parent = np.array(visits).T
        self.state, self.end, self.places = state, np.array(end), np.arange(len(end))
        self.place: Ints = np.argsort(self.node)
        self.direction = np.where(graph.ends[self.edge, 1] == self.node, 1.0, -1.0) * (self.places > 0)
        """1 where the place is the second end of the edge that feeds it, and -1 where it is the first."""
        self.open: Ints = np.flatnonzero(~state)
        self.open_ends: Ints = self.place[graph.ends[self.open]]
        at = self.open_ends[..., None]
        above = (self.places <= at) & (at < self.end)
        self.loops = above[:, 0] * 1.0 - above[:, 1]
        """(open edges, places): the change of the current towards each place, if 1 flows through that open edge."""
        self._by_end = np.argsort(self.end, kind="stable")
        self._ended = np.searchsorted(self.end[self._by_end], self.places, "right")

    def below(self, values: np.ndarray) -> np.ndarray:
        """For each place, the sum over itself and all places that it feeds."""
        sums = np.append(0, values.cumsum())
        return sums[self.end] - sums[:-1]

    def above(self, values: np.ndarray) -> np.ndarray:
        """For each place along the last axis, the sum over the path from the root to it."""
        left = np.concatenate([0 * values[..., :1], values[..., self._by_end].cumsum(-1)], -1)
        return values.cumsum(-1) - left[..., self._ended]

    def exchanged(self, close: int, open_: int) -> Bools:
        """The state after one edge has closed, and another of its loop has opened."""
        state = self.state.copy()
        state[[close, open_]] = True, False
        return state
