"""The set-point hold: a device keeps its last set-point for two control periods, and then follows its local rule."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.signals import SETPOINTS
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
        self._default = {
            key: np.where(rows, np.nan, (fixed or {}).get(key, np.nan)) for key, rows in controllable.items()
        }
        self._until = {key: np.zeros(len(rows), np.int64) for key, rows in controllable.items()}
        self._last: dict[str, Floats] = {}
        self.in_force: Signals = self._default
        """What `update` last returned. Its arrays are never changed afterwards."""

    @classmethod
    def of_grid(cls, grid: Grid, period_steps: int) -> Self:
        """The hold of all built-in devices of a steady-state grid."""
        tables = {key: grid[key.partition(".")[0]] for key in SETPOINTS}
        rows = {key: getattr(table, "controllable", np.ones(len(table), bool)) for key, table in tables.items()}
        fixed: dict[str, Floats | float] = {"sgen.p_mw": np.inf, "sgen.q_mvar": grid.sgen.q_mvar}
        return cls(rows, period_steps, fixed | {"storage.p_mw": grid.storage.p_mw})

    def release(self, released: Mapping[str, Bools]) -> None:
        """Let the set-points of the marked elements expire at the next `update`."""
        for key in released.keys() & self._until.keys():
            self._until[key][released[key]] = 0

    def update(self, step: int, setpoints: Signals) -> Signals:
        """Take the set-points that arrive in this step, where NaN is none. Returns all that are then in force."""
        for key in setpoints.keys() & self._until.keys():
            given = self.controllable[key] & ~np.isnan(setpoints[key])
            self._last[key] = np.where(given, setpoints[key], self._last.get(key, np.nan))
            self._until[key][given] = step + self._valid_steps
        self.in_force = self._default | {
            key: np.where(self._until[key] > step, last, self._default[key]) for key, last in self._last.items()
        }
        return self.in_force
