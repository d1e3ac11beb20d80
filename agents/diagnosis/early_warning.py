"""Early warning: one event when a limit violation is predicted for the next hour, and one when it no longer is."""

import json
from collections.abc import Callable

from agents.diagnosis.lookahead import PredictedExcess
from agents.grid.tables import Grid
from agents.interface.controller import Event

TOLERANCE = 0.15
"""A warning is due if the predicted excess is above this."""
HOLD_S, MEMORY_S = 1800.0, 86400.0
"""How long a warning stays after it was last due, and how long a controller's failure to hold a limit counts."""
CLEAR_EXCESS = 2.0
"""A measured excess above this shows that the controller has failed to hold the limits."""


class EarlyWarning:
    """Raises and ends the warning. An excess is in 0.001 pu of voltage or in percentage points of loading."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._due_s, self._failed_s = grid, -HOLD_S, -MEMORY_S
        self._warning: Event | None = None
        self.excess = float("nan")

    def step(
        self,
        elapsed_s: float,
        past: PredictedExcess | None,
        controller_acts: bool,
        predict: Callable[[], list[PredictedExcess]],
    ) -> list[Event]:
        """The events of this step. `past` is the measured excess, and `predict` gives those of the next hour.

        A controller that acts is assumed to hold the limits, unless it has failed to do so in the last day.
        """
        if past is not None and past.size > CLEAR_EXCESS:
            self._failed_s = elapsed_s
        predicted = [] if controller_acts and elapsed_s - self._failed_s >= MEMORY_S else predict()
        self.excess = max((each.size for each in predicted), default=float("nan"))
        if first := next((each for each in predicted if each.size > TOLERANCE), None):
            self._due_s = elapsed_s
            if self._warning is None:
                quantity = "vm_pu" if first.target == "bus" else "loading_percent"
                detail = json.dumps({"ahead_min": first.ahead_s // 60, quantity: round(first.value, 4)})
                self._warning = Event("warning", first.target, int(self._grid[first.target].index[first.row]), detail)
                return [self._warning]
        elif self._warning is not None and elapsed_s - self._due_s >= HOLD_S:
            warning, self._warning = self._warning, None
            return [Event("warning_over", warning.target, warning.index)]
        return []
