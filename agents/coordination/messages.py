"""The messages of an exchange along a tree. Each is one vector, so that it is cheap to send and to keep."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from agents.grid.arrays import Floats

PART, REPEAT, PROBE, WAIT, RESULT, LAST = range(6)
"""The kinds of message.

PART     Upwards: a subtree's part of a stage.
REPEAT   Upwards: the same part again, because the answer is overdue.
PROBE    Upwards: the same part, sent to an agent that the sender would prefer to its present parent.
WAIT     Downwards: the result is not ready.
RESULT   Downwards: the result of a stage.
LAST     Downwards: the result that ends the control period.
"""
NOTHING = np.zeros(0)
_HEADER = 7


class TreeMessage(NamedTuple):
    """One message between an agent and its parent."""

    time_s: float
    """The start of the control period."""
    kind: int
    stage: int
    values: Floats = NOTHING
    """Upwards the sums over a subtree, and downwards the result for all."""
    payloads: Mapping[tuple[int, int], Floats] = {}
    """Vectors that pass through unchanged, by (receiver, sender)."""
    areas: Sequence[int] = ()
    """Upwards: the areas that take part through the sender in this period."""
    summed: int = 0
    """Upwards: how many areas have added their part of this period to `values`."""

    def packed(self) -> Floats:
        """The message as a read-only vector: a header, the areas, each payload's address and size, then the numbers."""
        header = [
            self.time_s,
            self.kind,
            self.stage,
            self.summed,
            len(self.areas),
            len(self.payloads),
            len(self.values),
        ]
        header += self.areas
        for address, payload in self.payloads.items():
            header += (*address, len(payload))
        vector = np.concatenate([header, self.values, *self.payloads.values()], dtype=float)
        vector.flags.writeable = False
        return vector

    @classmethod
    def unpacked(cls, vector: Floats) -> Self:
        """The inverse of `packed`."""
        kind, stage, summed, areas, count, size = map(int, vector[1:_HEADER].tolist())
        start = _HEADER + areas + 3 * count
        numbers = list(map(int, vector[_HEADER:start].tolist()))
        values, payloads = vector[start : (start := start + size)], {}
        for at in range(areas, len(numbers), 3):
            payloads[numbers[at], numbers[at + 1]] = vector[start : (start := start + numbers[at + 2])]
        return cls(float(vector[0]), kind, stage, values, payloads, numbers[:areas], summed)
