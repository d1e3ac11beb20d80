"""The newest message of one kind from each area, side by side in one vector.

A message starts with a time stamp, so that one which is late or repeated never replaces a newer one.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.interface.controller import Observation

_ROUNDS = 64


def stamp(observation: Observation) -> float:
    """The period and the round as one number, which a double holds exactly."""
    return float(round(observation.time_s * 1000) * _ROUNDS + observation.round)


class Mailbox:
    """The layout of the vector of all areas' messages. The vector itself is in the agent's state."""

    def __init__(self, sizes: Sequence[int]) -> None:
        """`sizes` are those of each area's message, without its stamp."""
        edges = [0, *accumulate(size + 1 for size in sizes)]
        self.slots = [slice(*edge) for edge in pairwise(edges)]
        self.starts = np.array(edges[:-1]) + 1
        """Where each area's content begins."""
        self._size = edges[-1]

    def blank(self) -> Floats:
        """The vector before any message."""
        values = np.zeros(self._size)
        values[self.starts - 1] = -_ROUNDS * 2.0**46
        return values

    def positions(self, area: int, count: int, skip: int = 0) -> Ints:
        """The positions of `count` numbers of an area's content, after the first `skip`."""
        return self.starts[area] + skip + np.arange(count)

    def with_message(self, values: Floats, area: int, message: Floats) -> Floats:
        """`values` with this message in the area's slot, unless the one there is as new or newer."""
        slot = self.slots[area]
        if message[0] > values[slot.start]:
            values = values.copy()
            values[slot] = message
        return values

    def ages_s(self, values: Floats, time_s: float) -> Floats:
        """For each area, how long before this period it sent its message."""
        return (round(time_s * 1000) - values[self.starts - 1] // _ROUNDS) / 1000
