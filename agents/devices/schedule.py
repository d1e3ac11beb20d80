"""Schedules of set-points: an array of shape (periods, elements) has a row for this control period and the next ones.

Each row takes effect at the start of its period, as a new set-point would. A newer packet replaces the schedule.
"""

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.signals import DROOP, DROOP_SETPOINT

MAX_PERIODS = 16
"""The most rows of a schedule."""


class Schedule:
    """The set-points of one packet, which was sent in the step `sent_step`, as the devices take them over time."""

    def __init__(self, setpoints: Signals, sent_step: int, period_steps: int) -> None:
        self._setpoints, self._sent_step, self._period_steps = (
            with_droop_in_each_row(setpoints),
            sent_step,
            period_steps,
        )
        self._periods, self._taken = max([len(x) if x.ndim == 2 else 1 for x in setpoints.values()], default=0), 0

    def due(self, step: int) -> dict[str, Floats]:
        """The set-points that begin in this step; empty if none does. Of rows that came late, the newest counts."""
        setpoints: dict[str, Floats] = {}
        while self._taken < self._periods and step >= self._sent_step + self._taken * self._period_steps:
            setpoints = merged(setpoints, self._row(self._taken))
            self._taken += 1
        return setpoints

    def _row(self, period: int) -> dict[str, Floats]:
        if not period:
            return {key: rows[0] if rows.ndim == 2 else rows for key, rows in self._setpoints.items()}
        return {key: rows[period] for key, rows in self._setpoints.items() if rows.ndim == 2 and period < len(rows)}


def present(setpoints: Signals) -> dict[str, Floats]:
    """The set-points of this control period alone."""
    return {key: values[0] if np.ndim(values) == 2 else values for key, values in setpoints.items()}


def with_droop_in_each_row(setpoints: Signals) -> Signals:
    """The same set-points. A droop setting with fewer rows than its reactive power repeats its last row."""
    if DROOP[0] not in setpoints or setpoints[DROOP_SETPOINT].ndim == 1:
        return setpoints
    periods = np.arange(len(setpoints[DROOP_SETPOINT]))
    repeated = {key: np.atleast_2d(setpoints[key]).take(periods, 0, mode="clip") for key in DROOP if key in setpoints}
    return {**setpoints, **repeated}


def merged(earlier: Signals, later: Signals) -> dict[str, Floats]:
    """The set-points of both. A number in `later` replaces its element's earlier set-point, schedule and droop."""
    if not earlier:
        return dict(later)
    earlier, later = with_droop_in_each_row(earlier), with_droop_in_each_row(later)
    result = {**later, **earlier}
    for key in result:
        if (leader := DROOP_SETPOINT if key in DROOP else key) in later:
            given = ~np.isnan(np.atleast_2d(later[leader])).all(axis=0)
            old, new = (np.atleast_2d(each.get(key, np.full(len(given), np.nan))) for each in (earlier, later))
            both = np.full((2, max(len(old), len(new)), len(given)), np.nan)
            both[0, : len(old)], both[1, : len(new)] = old, new
            rows = np.where(given, both[1], both[0])
            result[key] = rows if len(rows) > 1 else rows[0]
    return result


def without_droop(setpoints: Signals, rows: list[int]) -> dict[str, Floats]:
    """The set-points of one step, without the droop of these inverters. Their reactive power is then constant."""
    result = dict(setpoints)
    for key in result.keys() & DROOP:
        result[key] = result[key].copy()
        result[key][rows] = np.nan
    return result
