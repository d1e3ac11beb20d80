"""Turns a run's steps into reports at fixed instants of the wall clock. It does no I/O and reads no clock.

Report number n is for the instant n / rate, in seconds since 1970.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agents.grid.arrays import Bools, Floats

TOLERANCE = 1e-3
"""Two times that differ by less than this many reporting intervals count as the same instant."""


class Report(NamedTuple):
    number: int
    values: Floats | None
    """None if the run's values for that instant did not arrive within the maximum wait."""
    slopes: Floats | None
    """The change of each value in a second of simulated time."""


class _Step(NamedTuple):
    end: float
    """The end of the step, in reporting intervals since the start of the run."""
    values: Floats


class Reporter:
    """Gives each reporting instant the values of the step that it falls in, however early or late that step came.

    A dynamic step has the state at its end, and the values between two of them are interpolated.
    """

    def __init__(self, rate: int, step_s: float, speed: float, max_wait_s: float, angles: Bools | None) -> None:
        """`step_s` is in simulated time, which runs `speed` times as fast as the wall clock.

        A report waits for its step up to `max_wait_s`. `angles` marks the values in radians, in a dynamic run only.
        """
        self._rate, self._step_s, self._per_s = rate, step_s, rate / speed
        self._max_wait, self._angles = max_wait_s * rate + 1, angles
        self._steps: deque[_Step] = deque()
        self._start = 0
        """The number of the report at which the run's time is 0."""
        self._next: int | None = None

    def add(self, time_s: float, values: Floats, now_s: float) -> None:
        """Adds the step that begins `time_s` after the start of the run. `now_s` is in seconds since 1970."""
        end = (time_s + self._step_s) * self._per_s
        if self._steps and end <= self._steps[-1].end:
            return
        begin, now = time_s * self._per_s, now_s * self._rate
        if not self._steps or abs(now - self._start - begin) > self._max_wait:
            # The run has begun, was paused or has fallen behind, or the clock was set.
            self._steps.clear()
            self._start = math.floor(now - begin)
            self._next = math.floor(now) + 1 if self._next is None else max(self._next, math.floor(now) + 1)
        self._steps.append(_Step(end, values))

    def due(self, now_s: float) -> Iterator[Report]:
        """The reports that can be sent at `now_s`, in order. Each is yielded only once."""
        now = now_s * self._rate
        if self._next is None or abs(now - self._next) > 2 * self._max_wait + self._rate:
            self._next = math.floor(now)
        while self._next <= now:
            place = self._next - self._start
            while len(self._steps) > 2 and self._steps[1].end < place - TOLERANCE:
                self._steps.popleft()
            if self._steps and place <= self._steps[-1].end + TOLERANCE:
                report = Report(self._next, *self._at(place))
            elif not self._steps or now - self._start - self._steps[-1].end > self._max_wait:
                report = Report(self._next, None, None)
            else:
                return
            self._next += 1
            yield report

    def _at(self, place: float) -> tuple[Floats, Floats]:
        before, after = self._steps[0], self._steps[min(1, len(self._steps) - 1)]
        if place <= before.end + TOLERANCE:
            return before.values, np.zeros_like(before.values)
        if self._angles is None:
            return after.values, np.zeros_like(after.values)
        change, span = after.values - before.values, after.end - before.end
        change[self._angles] = wrapped(change[self._angles])
        # A value that was NaN a step ago has no slope.
        change = np.nan_to_num(change)
        return after.values - change * (after.end - place) / span, change * self._per_s / span


def wrapped(radians: Floats) -> Floats:
    """The same angles, from −π to π."""
    return (radians + math.pi) % math.tau - math.pi
