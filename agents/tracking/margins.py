"""Margins from the grid's limits, from how far the measured voltages and loadings have been from the predicted ones.

They allow for a wrong model of the lines, for devices that respond late, and for noise in the measured powers.
"""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.objective import PHASE_VOLTAGES
from agents.powerflow.interface import Flow
from agents.powerflow.limits import LOADING, VOLTAGE

MEMORY_PERIODS = 200
STDS = 4.0
"""A margin is the mean error plus this many of its standard deviations."""
MAX_PU = {VOLTAGE: 0.02, LOADING: 0.2}
"""A larger error counts as this, so that a faulty sensor has a bounded effect."""


class Margins:
    """The mean and the variance of the prediction errors, in pu. Their keys in the state begin with `margins.`."""

    def __init__(self, area: Area, periods: int) -> None:
        """A measurement may be up to `periods` control periods old."""
        grid, self._periods = area.grid, periods
        self._voltages = PHASE_VOLTAGES if grid.phases else ("bus.vm_pu",)
        self._ends = np.cumsum([len(self._voltages) * len(grid.bus), len(grid.line) + len(grid.trafo)])
        self._most = np.repeat(list(MAX_PU.values()), np.diff(self._ends, prepend=0))

    def initial_state(self) -> dict[str, Floats]:
        predicted = np.full((self._periods, self._ends[1]), np.nan)
        return {"margins.predicted": predicted, "margins.moments": np.zeros((3, self._ends[1]))}

    def updated(self, state: Signals, measured: Signals, row: int) -> dict[str, Floats]:
        """The state after the measurements that were taken `row` periods before the last one."""
        error = (self._quantities(measured) - state["margins.predicted"][row]).clip(-self._most, self._most)
        moments = np.nan_to_num([~np.isnan(error), error, error**2])
        return {"margins.moments": state["margins.moments"] * (1 - 1 / MEMORY_PERIODS) + moments}

    def of(self, state: Signals, flow: Flow) -> Floats:
        """The margin of each of the power flow's limits, in that limit's `unit`."""
        count, total, squares = state["margins.moments"]
        mean = total / count.clip(min=1e-12)
        spread = STDS * np.sqrt((squares / count.clip(min=1e-12) - mean**2).clip(min=0))
        sides = np.array([spread - mean, spread + mean]).clip(0, self._most)
        voltages, loadings = np.split(sides, self._ends[:1], axis=1)
        limits, margins_pu = flow.limits, np.zeros(len(flow.limits.kind))
        for kind, by_row in ((VOLTAGE, voltages.reshape(2, len(self._voltages), -1).max(axis=1)), (LOADING, loadings)):
            known = (limits.kind == kind) & (limits.row < by_row.shape[1])
            margins_pu[known] = by_row[(limits.sign[known] > 0).astype(int), limits.row[known]]
        return margins_pu / limits.unit

    def predicted(self, state: Signals, flow: Flow, point: Signals) -> dict[str, Floats]:
        """The state with the prediction for this period's operating `point`."""
        s, v = flow.solve(point)
        row = np.full(self._ends[1], np.nan) if v is None else self._quantities(flow.results(point, s, v))
        return {"margins.predicted": np.vstack([row, state["margins.predicted"][:-1]])}

    def _quantities(self, signals: Signals) -> Floats:
        loadings = signals["line.loading_percent"] / 100, signals["trafo.loading_percent"] / 100
        return np.concatenate([*(signals[key] for key in self._voltages), *loadings])
