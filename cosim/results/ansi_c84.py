"""ANSI C84.1's ranges of service voltage, checked for each phase on the same ten-minute RMS values as EN 50160.

On a base of 120 V, Range A is 114 to 126 V and Range B is 110 to 127 V. Above 1 kV they begin at 117 and at 114 V.
The standard gives no number for how seldom a voltage may be outside Range A, so a run passes only if it never is.
"""

import numpy as np

from agents.grid.arrays import Floats
from agents.grid.tables import Grid
from cosim.results.en50160 import WINDOW_MS, VoltageQuality

BASE_V = 120.0
LOWEST_V, LOWEST_ABOVE_1_KV_V, HIGHEST_V = np.array([[114.0, 110.0], [117.0, 114.0], [126.0, 127.0]])[:, :, None]
"""The limits in volts on the 120 V base, each for Range A and for Range B."""


class PhaseVoltageQuality(VoltageQuality):
    """EN 50160 and ANSI C84.1 on a three-phase grid. `add` takes phase a of all buses, then b, and then c."""

    ACCUMULATED = (*VoltageQuality.ACCUMULATED, "_windows", "_outside")

    def __init__(self, grid: Grid, step_ms: int) -> None:
        assert grid.phases is not None
        super().__init__(np.where(grid.phases.bus_nodes.T >= 0, grid.bus.vn_kv, np.nan).ravel(), step_ms)
        self._windows, self._outside = np.zeros(len(self._rows)), np.zeros((2, len(self._rows)))

    def _count(self, squares: Floats, week_ends: bool) -> None:
        super()._count(squares, week_ends)
        volts = BASE_V * np.sqrt(squares / WINDOW_MS)[:, None]
        lowest = np.where(self._low_voltage, LOWEST_V, LOWEST_ABOVE_1_KV_V)
        self._outside += ((volts < lowest) | (volts > HIGHEST_V)).sum(axis=0)
        self._windows += (~np.isnan(squares)).sum(axis=0)

    def ansi_summary(self) -> dict[str, float | bool | None]:
        """The summary's `ansi_c84`: the lowest share of a phase's values within each range, and the verdict."""
        figures: dict[str, float | bool | None] = dict.fromkeys(("within_range_a", "within_range_b", "passed"))
        if self._diverged and self._applies:
            return figures | {"passed": False}
        if not self._windows.any():
            return figures
        within_a, within_b = (1 - self._outside / self._windows.clip(min=1)).min(axis=1).tolist()
        passed = None if within_a == 1 and self._unjudged_ms else within_a == 1
        return {"within_range_a": within_a, "within_range_b": within_b, "passed": passed}
