"""EN 50160's limits on slow voltage variations, judged on ten-minute RMS values for each bus and week.

Low voltage: 95 % of a week's values within ±10 %, and all within +10 % and −15 %.
Medium voltage: 99 % not above +10 %, 99 % not below −10 %, and all within ±15 %.
The standard has no such limits above 36 kV, and none for a bus without supply. So a run in which load is cut off
can fail but cannot pass. A step that diverges fails.
"""

import numpy as np

from agents.grid.arrays import Bools, Floats
from cosim.results.batches import slices

WINDOW_MS = 600_000
WINDOWS_A_WEEK = 1008
LONGEST_STEP_MS = 3_600_000


class VoltageQuality:
    """Accumulates the EN 50160 statistics of each bus up to 36 kV, as the steps come in."""

    ACCUMULATED: tuple[str, ...] = (
        "_elapsed_ms",
        "_unjudged_ms",
        "_diverged",
        "_partial_window",
        "_week",
        "_extremes",
        "_worst_share",
        "_weeks_pass",
    )

    def __init__(self, vn_kv: Floats, step_ms: int) -> None:
        self._rows = np.flatnonzero((vn_kv <= 36) & (step_ms <= LONGEST_STEP_MS))
        self._low_voltage, self._step_ms = vn_kv[self._rows] <= 1, step_ms
        self._elapsed_ms = self._unjudged_ms = 0
        self._applies, self._diverged = bool((vn_kv <= 36).any()), False
        self._partial_window = np.zeros(len(self._rows))
        """The integral of v² over the window that is not yet full."""
        self._week = np.zeros((3, len(self._rows)))
        """This week's windows: all, those above +10 % and those below −10 %."""
        self._extremes = np.full((2, len(self._rows)), np.nan)
        self._worst_share, self._weeks_pass = 1.0, True

    def add(self, vm_pu: Floats, diverged: Bools | bool = False, cut_off: Bools | bool = False) -> None:
        """`vm_pu` is (steps, buses), and holds through its step. The flags mark the steps that cannot be judged."""
        self._diverged |= bool(np.any(diverged))
        self._unjudged_ms += int(np.sum(diverged | cut_off)) * self._step_ms
        start, end = self._elapsed_ms, self._elapsed_ms + len(vm_pu) * self._step_ms
        self._elapsed_ms = end
        if not len(self._rows) or not len(vm_pu):
            return
        first, complete = start // WINDOW_MS, end // WINDOW_MS
        # A row for each window that these steps reach, with the steps in it and the time that each spends there.
        edges = (np.arange(first, -(-end // WINDOW_MS) + 1) * WINDOW_MS).clip(start, end) - start
        low, high = edges[:-1, None], edges[1:, None]
        firsts, lasts = low // self._step_ms, (high - 1) // self._step_ms
        steps = firsts + np.arange((lasts - firsts).max(initial=0) + 1)
        times_ms = np.diff((np.hstack([steps, steps[:, -1:] + 1]) * self._step_ms).clip(low, high)).astype(float)
        steps, squares = np.minimum(steps, lasts), np.empty((len(steps), len(self._rows)))
        vm_pu = vm_pu if len(self._rows) == vm_pu.shape[1] else vm_pu.take(self._rows, axis=1)
        for part in slices(len(steps), steps.shape[1] * len(self._rows)):
            pieces = vm_pu.take(steps[part].T, axis=0)
            pieces *= pieces
            pieces *= times_ms[part].T[:, :, None]
            if not part.start:
                pieces[0, 0] += self._partial_window
            pieces.sum(axis=0, out=squares[part])
        self._partial_window = squares[-1].copy() if end % WINDOW_MS else np.zeros(len(self._rows))
        while first < complete:
            count = min(complete - first, WINDOWS_A_WEEK - first % WINDOWS_A_WEEK)
            first += count
            self._count(squares[:count], week_ends=first % WINDOWS_A_WEEK == 0)
            squares = squares[count:]

    def _count(self, squares: Floats, week_ends: bool) -> None:
        """`squares` is (windows, buses): the integral of v² over each window."""
        lowest, highest = np.sqrt(np.array([np.fmin.reduce(squares), np.fmax.reduce(squares)]) / WINDOW_MS)
        self._extremes = np.fmax(self._extremes, [-lowest, highest])
        missing = np.isnan(squares)
        self._week[0] += len(squares) - (missing.sum(axis=0) if missing.any() else 0)
        outside = np.flatnonzero((highest > 1.1) | (lowest < 0.9))
        rms = np.sqrt(squares[:, outside] / WINDOW_MS)
        self._week[1:, outside] += [(rms > 1.1).sum(axis=0), (rms < 0.9).sum(axis=0)]
        if week_ends:
            self._worst_share, self._weeks_pass = self._weekly_verdict()
            self._week[:] = 0

    def _weekly_verdict(self) -> tuple[float, bool]:
        """Over all weeks so far: the lowest share of values within ±10 %, and whether each week has passed."""
        above, below = self._week[1:] / self._week[0].clip(min=1)
        passes = np.where(self._low_voltage, above + below <= 0.05, np.maximum(above, below) <= 0.01)
        return min(self._worst_share, float(1 - (above + below).max())), self._weeks_pass and bool(passes.all())

    def summary(self) -> dict[str, float | bool | None]:
        """The summary's `en50160` figures. An incomplete last week is judged on the values that it has."""
        figures: dict[str, float | bool | None] = dict.fromkeys(("min_pu", "max_pu", "within_10_percent", "passed"))
        figures["unjudged_share"] = self._unjudged_ms / max(self._elapsed_ms, 1)
        if self._diverged and self._applies:
            return figures | {"passed": False}
        if np.isnan(self._extremes).all():
            return figures
        share, weeks_pass = self._weekly_verdict()
        lowest, highest = -self._extremes[0], self._extremes[1]
        outside_absolute_limits = (lowest < 0.85) | (highest > np.where(self._low_voltage, 1.1, 1.15))
        passed = weeks_pass and not outside_absolute_limits.any()
        return figures | {
            "min_pu": float(np.nanmin(lowest)),
            "max_pu": float(np.nanmax(highest)),
            "within_10_percent": share,
            "passed": None if passed and self._unjudged_ms else passed,
        }
