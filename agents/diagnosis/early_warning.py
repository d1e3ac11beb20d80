"""Type 3: one warning when the next hour looks bad, and one event when it no longer does."""

import json
from collections.abc import Callable

from agents.diagnosis.lookahead import PredictedExcess
from agents.grid.tables import Grid
from agents.interface.controller import Event

TOLERANCE = 0.15
"""A warning is due if the predicted excess is above this."""
HOLD_S, MEMORY_S = 1800.0, 86400.0
CLEAR_EXCESS = 2.0


class EarlyWarning:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._due_s, self._failed_s = grid, -HOLD_S, -MEMORY_S
        self._about: Event | None = None
        self.excess = float("nan")

    def step(
        self, elapsed_s: float, past: PredictedExcess | None, acts: bool, outlook: Callable[[], list[PredictedExcess]]
    ) -> list[Event]:
        """A controller that `acts` is trusted to hold the limits, unless it has failed to in the last day."""
        if past is not None and past.size > CLEAR_EXCESS:
            self._failed_s = elapsed_s
        coming = [] if acts and elapsed_s - self._failed_s >= MEMORY_S else outlook()
        self.excess = max((each.size for each in coming), default=float("nan"))
        if first := next((each for each in coming if each.size > TOLERANCE), None):
            self._due_s = elapsed_s
            if self._about is None:
                quantity = "vm_pu" if first.target == "bus" else "loading_percent"
                detail = json.dumps({"ahead_min": first.ahead_s // 60, quantity: round(first.value, 4)})
                self._about = Event("warning", first.target, int(self._grid[first.target].index[first.row]), detail)
                return [self._about]
        elif self._about is not None and elapsed_s - self._due_s >= HOLD_S:
            about, self._about = self._about, None
            return [Event("warning_over", about.target, about.index)]
        return []
