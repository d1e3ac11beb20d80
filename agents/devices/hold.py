"""The set-point hold: a device keeps its last set-point for two control periods, and then follows its local rule."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Self

import numpy as np

from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.signals import DROOP, DROOP_SETPOINT, SETPOINTS
from agents.grid.tables import Grid

VALID_PERIODS = 2
"""For how many control periods a set-point stays in force."""


class SetpointHold:
    """The set-points in force, by key and element. NaN means that the element follows its local rule."""

    def __init__(
        self, controllable: Mapping[str, Bools], period_steps: int, fixed: Mapping[str, Floats | float] | None = None
    ) -> None:
        """An element that is not `controllable` ignores set-points. It keeps its value in `fixed`, else NaN."""
        self.controllable, self._valid_steps = controllable, VALID_PERIODS * period_steps
        self.in_force: Signals = {
            key: np.where(rows, np.nan, (fixed or {}).get(key, np.nan)) for key, rows in controllable.items()
        }
        """What `update` last returned. Its arrays are never changed afterwards."""
        # All keys share one array, so that one operation a step finds the set-points that have expired.
        self._default = np.concatenate(list(self.in_force.values()))
        self._last, self._until = self._default.copy(), np.zeros(len(self._default), np.int64)
        ends = accumulate(len(rows) for rows in controllable.values())
        self._parts = {
            key: slice(end - len(controllable[key]), end) for key, end in zip(controllable, ends, strict=True)
        }
        self._commanded = False
        self.has_droop = False
        """Whether a droop has ever arrived. Most runs have none, and their steps are faster without it."""

    @classmethod
    def of_grid(cls, grid: Grid, period_steps: int) -> Self:
        """The hold of all built-in devices of a steady-state grid."""
        tables = {key: grid[key.partition(".")[0]] for key in (*SETPOINTS, *DROOP)}
        rows = {key: getattr(table, "controllable", np.ones(len(table), bool)) for key, table in tables.items()}
        fixed: dict[str, Floats | float] = {"sgen.p_mw": np.inf, "sgen.q_mvar": grid.sgen.q_mvar}
        return cls(rows, period_steps, fixed | {"storage.p_mw": grid.storage.p_mw})

    def release(self, released: Mapping[str, Bools]) -> None:
        """Let the set-points of the marked elements expire at the next `update`."""
        for key, rows in released.items():
            for each in self._held_with(key) if key in self._parts else ():
                self._until[self._parts[each]][rows] = 0

    def update(self, step: int, setpoints: Signals) -> Signals:
        """Take the set-points that arrive in this step, where NaN is none. Returns all that are then in force."""
        self.has_droop = self.has_droop or DROOP[0] in setpoints
        for key, values in setpoints.items():
            if key in self._parts and key not in DROOP:
                given, self._commanded = self.controllable[key] & ~np.isnan(values), True
                for each in self._held_with(key):
                    np.copyto(self._last[self._parts[each]], setpoints.get(each, np.nan), where=given)
                    self._until[self._parts[each]][given] = step + self._valid_steps
        if self._commanded:
            held = np.where(self._until > step, self._last, self._default)
            self.in_force = {key: held[part] for key, part in self._parts.items()}
        return self.in_force

    def _held_with(self, key: str) -> tuple[str, ...]:
        """The key, and those that are replaced and expire with it. So no droop outlives its reactive power."""
        return (key, *DROOP) if key == DROOP_SETPOINT and self.has_droop else (key,)
