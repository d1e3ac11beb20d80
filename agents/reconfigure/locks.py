"""Which positions the controller must leave as they are, from what it has observed and commanded."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from agents.grid.arrays import Bools, Floats
from agents.interface.controller import State

RETRY_TIMEOUTS = 4
"""The number of timeouts after which a command that had no effect is tried again."""


@dataclass(frozen=True)
class Locks:
    """The controller's memory of each position. Times are in seconds since 1970."""

    seen: Bools
    reported: Bools
    """An outage or another disturbance is reported to hold it."""
    manual: Bools
    """Someone else has moved it, such as an operator, and has not moved it back."""
    asked: Bools
    """The controller has commanded it to move, and has not yet seen it move."""
    waiting_since_s: Floats
    """The time since which it has been commanded to move in every period; NaN if it is not commanded."""
    stuck_until_s: Floats
    sent_s: Floats
    """(2, positions): when a packet last had it open, and when closed. Such a packet may still be on its way."""

    @classmethod
    def initial(cls, positions: Bools) -> Self:
        none, never = np.zeros(len(positions), bool), np.full(len(positions), np.nan)
        return cls(positions, none, none, none, never, never, np.full((2, len(none)), -np.inf))

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(*(state[f"locks.{field.name}"] for field in fields(cls)))

    def arrays(self) -> dict[str, np.ndarray]:
        """Its part of the controller's state."""
        return {f"locks.{name}": values for name, values in vars(self).items()}

    def locked(self, time_s: float) -> Bools:
        """The positions that cannot or must not be moved at that time."""
        return self.reported | self.manual | (self.stuck_until_s > time_s)

    def observed(self, positions: Bools, reported: Bools, time_s: float, timeout_s: float) -> Self:
        """The memory after readings that were taken at `time_s`.

        A position is stuck if it has not followed its command within the timeout, as in an unreported outage. It is
        stuck at once if other positions have followed, because one packet carries all commands.
        """
        moved, waiting = positions != self.seen, ~np.isnan(self.waiting_since_s)
        recent = np.where(positions, *self.sent_s[::-1]) > time_s - RETRY_TIMEOUTS * timeout_s
        unexplained = moved & ~(self.asked | recent | reported | self.reported)
        due_s = self.waiting_since_s[moved & waiting & ~reported].max(initial=time_s - timeout_s)
        stuck = ~moved & (self.waiting_since_s <= due_s)
        return replace(
            self,
            seen=positions,
            reported=reported,
            manual=self.manual ^ unexplained,
            asked=self.asked & ~moved,
            waiting_since_s=np.where(moved | stuck, np.nan, self.waiting_since_s),
            stuck_until_s=np.where(stuck, time_s + RETRY_TIMEOUTS * timeout_s, self.stuck_until_s),
        )

    def commanded(self, positions: Bools, time_s: float) -> Self:
        """The memory after the controller has decided on these positions."""
        moving = positions != self.seen
        since_s = np.where(moving, np.fmin(self.waiting_since_s, time_s), np.nan)
        sent_s = np.where(np.array([~positions, positions]) & moving.any(), time_s, self.sent_s)
        return replace(self, asked=self.asked | moving, waiting_since_s=since_s, sent_s=sent_s)
