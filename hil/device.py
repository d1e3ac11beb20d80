"""One device's own thread, which does all its I/O, so that none of it can hold up a step."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from agents.catalog import describe
from hil.driver import CannotListen, DeviceError, Readings
from hil.journal import Journal
from hil.pacer import Spread
from hil.panel import Panel
from hil.points import Point

RETRY_S = 0.25
REFRESH_S = 1.1
"""Between slow steps, heartbeats and ramps go on at this pace."""
LEAVE_TRIES = 3


def explain(error: Exception) -> str:
    if isinstance(error, DeviceError):
        return str(error)
    return error.strerror if isinstance(error, OSError) and error.strerror else describe(error)


class Device:
    def __init__(self, panel: Panel, journal: Journal, armed: bool, first: int) -> None:
        """Its points are numbered from `first`."""
        self.panel, self._journal, self.name = panel, journal, panel.name
        settings = self._settings = panel.settings
        self._numbers = {point: first + place for place, point in enumerate(settings.wired)}
        self.writes = armed and bool(panel.outlets) and not settings.serves
        self.driver = settings.driver()(settings, self._heard, self._warn, panel.wiring.simulated)
        self.round_trip_ms, self.errors = Spread(), 0
        self.withheld: dict[str, tuple[float, float, float]] = {}
        """Unarmed: the least, the greatest and the last value that each point would have been given."""
        self.trouble, self.fatal = "it has not answered yet", False
        self.opened, self.left_safe = threading.Event(), False
        self._poll_s = min(settings.period_s or 0.1, settings.timeout_s / 3)
        self._is_open = self._is_armed = self._closing = self._rested = False
        self._read_s = self._written_s = -math.inf
        self._sent_offer: object = None
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True, name=f"device {self.name}")

    def start(self) -> None:
        self._thread.start()

    def nudge(self) -> None:
        self._wake.set()

    def offer(self, values: list[float], now_s: float) -> None:
        self.panel.offered = values, now_s
        if values and now_s - self._written_s >= self._settings.period_s:
            self._wake.set()

    def stop(self) -> None:
        self._closing = True
        self._wake.set()

    def join(self, timeout_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(timeout_s, 0))

    def _heard(self, readings: Readings) -> None:
        self._journal.record(self.name, "heard", self._numbered(readings))
        self.panel.take(readings, time.monotonic())

    def _warn(self, words: str) -> None:
        self._journal.note("dropped", self.name, words, "")

    def _numbered(self, raws: Readings) -> dict[int, float | None]:
        return {self._numbers[point]: None if raw is None else float(raw) for point, raw in raws.items()}

    def _run(self) -> None:
        while not self._closing:
            try:
                wait_s = self._cycle()
            except Exception as error:
                self._fail(error)
                wait_s = RETRY_S
                time.sleep(RETRY_S / 2)
            self._wake.wait(wait_s)
            self._wake.clear()
        self._leave()

    def _open(self) -> None:
        if not self._is_open:
            self.driver.open()
            self.panel.learn(self.driver.nameplate, self.driver.limits)
            self._is_open, self._is_armed, self._read_s = True, False, -math.inf

    def _cycle(self) -> float:
        """Returns how long there is nothing to do."""
        panel, period_s = self.panel, self._settings.period_s
        self._open()
        panel.watch(time.monotonic())
        # A trip goes before all else, and does not wait for the period.
        if panel.tripped and not self._rested:
            self._send()
        if (now_s := time.monotonic()) - self._read_s >= self._poll_s:
            self._read_s = now_s
            if readings := self.driver.read():
                self._timed("read", readings, now_s)
                panel.take(readings, now_s, self.writes and self._is_armed)
        panel.watch(time.monotonic())
        due_s = math.inf
        if panel.offered is not None and panel.outlets:
            pause_s = period_s if panel.offered is not self._sent_offer else max(period_s, REFRESH_S)
            if time.monotonic() - self._written_s >= pause_s:
                self._send()
            due_s = self._written_s + (period_s if time.monotonic() < self._written_s + period_s else REFRESH_S)
        if self.trouble and self.opened.is_set():
            self._journal.note("connected", self.name, "it answers again")
        self.trouble, panel.failing_s = "", math.inf
        self.opened.set()
        return max(min(self._read_s + self._poll_s, due_s) - time.monotonic(), 0.001 * bool(period_s))

    def _send(self, leaving: bool = False) -> None:
        panel, driver, began_s = self.panel, self.driver, time.monotonic()
        if panel.offered is None:
            return
        resting, self._sent_offer, self._written_s = bool(panel.tripped) or leaving, panel.offered, began_s
        raws = panel.outputs(began_s, resting)
        if self._settings.serves:
            driver.write(raws)
            self._journal.record(self.name, "served", self._numbered(raws))
        elif not self.writes:
            self._journal.record(self.name, "withheld", self._numbered(raws))
            for point, outlet in panel.outlets.items():
                if math.isfinite(value := outlet.value):
                    least, most, _ = self.withheld.get(point.name, (value, value, value))
                    self.withheld[point.name] = min(least, value), max(most, value), value
        elif panel.unlimited or (panel.mismatch and not resting):
            panel.trip(panel.mismatch or f"{panel.unlimited[0].name} has no limits")
        elif resting:
            self._is_armed = False
            self._call("safe", driver.rest, raws)
        else:
            if not self._is_armed:
                safe = {point: point.raw_of(outlet.limits.safe) for point, outlet in panel.outlets.items()}
                driver.arm({point: raws[point] if math.isnan(raw) else raw for point, raw in safe.items()})
                self._is_armed = True
            self._call("written", driver.write, raws)
        self._rested = resting

    def _call(self, kind: str, method: Callable[[Mapping[Point, float]], None], raws: Mapping[Point, float]) -> None:
        began_s = time.monotonic()
        method(raws)
        self._journal.record(self.name, kind, self._numbered(raws), 1000 * (time.monotonic() - began_s))

    def _timed(self, kind: str, raws: Readings, began_s: float) -> None:
        self.round_trip_ms.add(ms := 1000 * (time.monotonic() - began_s))
        self._journal.record(self.name, kind, self._numbered(raws), ms)

    def _fail(self, error: Exception) -> None:
        cause, self.errors, self._is_open = explain(error), self.errors + 1, False
        self._journal.record(self.name, "error", {}, None, cause)
        if self.panel.failing_s == math.inf and self.opened.is_set():
            self._journal.note("disconnected", self.name, cause)
        self.trouble, self.fatal = cause, isinstance(error, CannotListen)
        self.panel.failing_s = min(self.panel.failing_s, time.monotonic())
        self.panel.watch(time.monotonic())
        with suppress(Exception):
            self.driver.close()

    def _leave(self) -> None:
        if self.panel.offered is not None and self.panel.guarded and (self.writes or self._settings.serves):
            for _ in range(LEAVE_TRIES):
                try:
                    self._open()
                    self._send(leaving=True)
                except Exception as error:
                    self._fail(error)
                else:
                    self.left_safe = True
                    # A device that fetches its values needs the time to do so.
                    time.sleep(self._settings.timeout_s * self._settings.serves)
                    break
        with suppress(Exception):
            self.driver.close()
