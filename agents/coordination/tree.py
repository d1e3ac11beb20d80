"""A tree of areas."""

from collections.abc import Sequence
from typing import Self

ROOT = -1
"""The parent of the root. As the receiver of a payload, it means whichever agent acts as the root."""


class Tree:
    """A tree whose nodes are the areas 0 to `count` - 1. Each list has an entry for each area."""

    def __init__(self, parents: Sequence[int]) -> None:
        """`parents` has each area's parent, and `ROOT` for exactly one."""
        self.parents, self.count = list(parents), len(parents)
        self.children: list[list[int]] = [[] for _ in parents]
        for number, parent in enumerate(parents):
            if parent != ROOT:
                self.children[parent].append(number)
        self.depths = [0] * self.count
        """The number of edges to the root."""
        order = [self.parents.index(ROOT)]
        for number in order:
            order += self.children[number]
            for child in self.children[number]:
                self.depths[child] = self.depths[number] + 1
        if len(order) < self.count:
            raise ValueError(f"the parents {self.parents} do not form one tree")
        self.heights = [0] * self.count
        """The number of edges to the furthest area below."""
        self.subtrees = [{number} for number in range(self.count)]
        """The area itself, and all below it."""
        for number in reversed(order[1:]):
            parent = self.parents[number]
            self.heights[parent] = max(self.heights[parent], self.heights[number] + 1)
            self.subtrees[parent] |= self.subtrees[number]
        self.height = max(self.heights)

    @classmethod
    def balanced(cls, count: int, most_children: int) -> Self:
        """The tree of least height with area 0 as its root. A parent has a lower number than its children."""
        return cls([ROOT, *((number - 1) // most_children for number in range(1, count))])
