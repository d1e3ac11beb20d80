"""Keeps steps to the wall clock. Each has its own absolute deadline, so lateness never adds up."""

import gc
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

SPIN_S = 0.0005
"""A sleep may overshoot by about this much, so a wait ends with a busy loop of this length."""
SWITCH_S = 0.0001
"""The interpreter's thread switch interval. Python's default of 5 ms is half of a fast step."""


class LatencyHistogram:
    """Counts durations in ms, rounded to three digits, so that percentiles need little memory."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()

    def add(self, ms: float) -> None:
        self._counts[float(f"{round(ms, 3):.3g}")] += 1

    def summary(self) -> dict[str, float | None]:
        """The median (`p50`), the 99th percentile (`p99`) and the `max`, in ms. Each is None with no data."""
        counts = sorted(self._counts.copy().items())
        total, passed = sum(count for _, count in counts), 0
        found: dict[str, float | None] = dict.fromkeys(("p50", "p99", "max"))
        for ms, count in counts:
            passed += count
            for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1.0)):
                if found[name] is None and passed >= share * total:
                    found[name] = ms
        return found


class Pacer:
    """Starts each step at its time on the wall clock, `step_s` seconds apart, and counts those that overrun."""

    def __init__(self, step_s: float) -> None:
        self.step_s = step_s
        self.late_ms = LatencyHistogram()
        self.missed = self.wall_start_ns = 0
        self._zero_s: float | None = None

    def wait(self, step: int) -> float:
        """Waits until the step is due, and returns by how many ms it is late. Step 0 starts at once, untimed."""
        if self._zero_s is None:
            return 0.0
        due_s = self._zero_s + step * self.step_s
        if (left_s := due_s - time.perf_counter()) > SPIN_S:
            time.sleep(left_s - SPIN_S)
        while (now_s := time.perf_counter()) < due_s:
            pass
        return 1000 * (now_s - due_s)

    def postpone(self, step: int) -> None:
        """If this step is overdue, moves it to now, and all later ones with it."""
        if self._zero_s is not None:
            self._zero_s = max(self._zero_s, time.perf_counter() - step * self.step_s)

    def done(self, step: int, late_ms: float) -> bool:
        """Notes the end of a step, and returns whether it has run into the next step's time."""
        if self._zero_s is None:
            self._zero_s, self.wall_start_ns = time.perf_counter(), time.time_ns()
            return False
        self.late_ms.add(late_ms)
        missed = time.perf_counter() > self._zero_s + (step + 1) * self.step_s
        self.missed += missed
        return missed


@contextmanager
def realtime_context() -> Iterator[None]:
    """Lowers latency: the garbage collector skips all existing objects, and threads switch more often."""
    before_s = sys.getswitchinterval()
    gc.freeze()
    sys.setswitchinterval(SWITCH_S)
    try:
        yield
    finally:
        sys.setswitchinterval(before_s)
        gc.unfreeze()
