"""Filters the noise from the readings of the sources' voltage set-points, which seldom change.

Between two generators, 0.003 pu of noise would otherwise drive more reactive power than most loads draw.
"""

from collections import deque

import numpy as np

from agents.grid.arrays import Floats

NOISE_WINDOW, MIN_GAIN, QUICK_GAIN, JUMP_SIGMAS = 64, 0.02, 0.3, 4.5


class StepAwareMean:
    """A running mean of each source's voltage that restarts at a step change. A reading without noise is unchanged."""

    def __init__(self, count: int) -> None:
        self._changes: deque[Floats] = deque(maxlen=NOISE_WINDOW)
        self._last = self._mean = np.full(count, np.nan)
        self._count, self._quick, self._sigma = np.zeros((3, count))

    def __call__(self, readings: Floats) -> Floats:
        self._changes.append(np.nan_to_num(np.abs(readings - self._last)))
        self._last, deviation = readings, readings - self._mean
        self._sigma = sigma = np.sort(self._changes, axis=0)[len(self._changes) // 2] / 0.954
        self._quick = self._quick + QUICK_GAIN * (deviation - self._quick)
        quick_sigma = sigma * np.sqrt(QUICK_GAIN / (2 - QUICK_GAIN))
        stays = (np.abs(deviation) < JUMP_SIGMAS * sigma) & (np.abs(self._quick) < JUMP_SIGMAS * quick_sigma)
        self._count, self._quick = self._count * stays + 1, np.where(stays, self._quick, 0)
        self._mean = np.where(stays, self._mean + deviation * np.maximum(1 / self._count, MIN_GAIN), readings)
        return self._mean

    def std(self) -> Floats:
        """The largest standard deviation of a mean, in pu.

        It is doubled, because this error does not average out over the steps that an alarm sums.
        """
        return 2 * (self._sigma / np.sqrt(self._count.clip(1, 2 / MIN_GAIN))).max(initial=0)
