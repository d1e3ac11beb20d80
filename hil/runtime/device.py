"""One device's own thread, which does all its I/O, so that none of it can hold up a step."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from agents.interface.registry import format_exception
from hil.driver import CannotListen, DeviceError, Driver, LinkLost, Readings
from hil.drivers import driver_class
from hil.points import TRIPPED, Point
from hil.runtime.device_state import DeviceState
from hil.runtime.journal import ExchangeLog
from hil.runtime.pacer import LatencyHistogram
from hil.runtime.writer import DeviceWriter, Raws

RETRY_S = 0.25
REFRESH_S = 1.1
"""The interval at which values are written again between slow steps, so that heartbeats and ramps go on."""
ATTEMPTS = 3
CONNECT_S = 3.0
"""How long a device has to answer, or to connect to our server, beside its own timeout."""
Ending = Literal["run", "safe", "nothing"]
"""What the thread writes last: safe values if a run drove the device, safe values in any case, or nothing."""


def describe_error(error: BaseException) -> str:
    """An exception as a short text for the user."""
    if isinstance(error, DeviceError):
        return str(error)
    return error.strerror if isinstance(error, OSError) and error.strerror else format_exception(error)


class Device:
    """One device in a run: its driver, its `state`, and the thread that reads and writes it."""

    def __init__(self, state: DeviceState, journal: ExchangeLog, armed: bool, first: int) -> None:
        """In the exchange log, the device's points are numbered from `first`."""
        self.state, self._journal, self.name = state, journal, state.name
        settings = self._settings = state.settings
        self._numbers = {point: first + place for place, point in enumerate(settings.wired)}
        self.armed, self.writes = armed, armed and bool(state.output_channels) and not settings.serves
        self.driver = driver_class(settings)(settings, self._received, self._warn, state.wiring.simulated)
        self.driver.lost, self.driver.stop_source_lost = self._client_lost, self._stop_source_lost
        self._writer, self._written = DeviceWriter(self.driver, self._wrote, self._is_permitted), dict[Point, float]()
        self.round_trip_ms, self.errors = LatencyHistogram(), 0
        self.dropped = 0
        """How many frames and requests its driver has dropped or refused."""
        self.withheld: dict[str, tuple[float, float, float]] = {}
        """In an unarmed run: the least, the greatest and the last value that each point would have been given."""
        self.last_error = "it has not answered yet"
        """Empty while the link works."""
        self.fatal = False
        """Whether the last error keeps a run from starting."""
        self.opened = threading.Event()
        self.made_safe = False
        """Whether the thread has ended with the device on its safe values."""
        self.unchecked = self.writes and type(self.driver).check_arming is not Driver.check_arming
        """Whether its driver has a check before arming that has not passed yet."""
        self.rested = False
        """Whether the last values that went out, or are served, are the safe ones."""
        self.release_outcome: str | None = None
        """None until a `release` is over. Then empty if it has worked, and else the cause of its failure."""
        self._release_due = False
        self._poll_s = min(settings.period_s or 0.1, settings.timeout_s / 3)
        self._is_open = self._is_driven = False
        self._ending: Ending | None = None
        self._sending = threading.RLock()
        self._read_s = self._written_s = -math.inf
        self._sent_offer: object = None
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True, name=f"device {self.name}")

    @property
    def delivered(self) -> dict[Point, float]:
        """The values that last went out without an error, or that a client fetched, in the points' units."""
        raws = self.driver.fetched if self._settings.serves else self._written
        return {point: point.value_of(raw) for point, raw in raws.items()}

    def start(self) -> None:
        """Starts the thread, unless it has been started."""
        if self._thread.ident is None:
            self._thread.start()

    def wake(self) -> None:
        """Has the thread look at the state now, and not at the end of its period."""
        self._wake.set()

    def offer(self, values: list[float], now_s: float) -> None:
        """Hands over a step's values, one for each outgoing point. `now_s` is `time.monotonic()`."""
        self.state.offered = values, now_s
        if values and now_s - self._written_s >= self._settings.period_s:
            self._wake.set()

    def release(self) -> None:
        """Has the thread hand the device back to its own control. It then goes on reading, until `stop`."""
        self.unchecked, self._release_due = False, True
        self.start()
        self.wake()

    def stop(self, ending: Ending = "run") -> None:
        """Asks the thread to write what `ending` says, and then to end. Only the first call counts."""
        self._ending = self._ending or ending
        self._wake.set()

    def join(self, timeout_s: float) -> None:
        """Waits up to `timeout_s` for the thread to end."""
        if self._thread.is_alive():
            self._thread.join(max(timeout_s, 0))

    def _received(self, readings: Readings) -> None:
        try:
            self._journal.record(self.name, "heard", self._numbered(readings))
            self.state.receive(readings, time.monotonic())
        except Exception as error:
            self._note_fault(error)

    def _client_lost(self, why: str) -> None:
        """The safe values are served before this returns, so a client that connects again reads no live value."""
        if not self._ending:
            self.state.lose_link(why)
            if self.state.tripped and not self.rested:
                self._send()

    def _stop_source_lost(self) -> None:
        if not self._ending:
            self.state.withdraw_stops(time.monotonic())

    def _is_permitted(self) -> bool:
        """Whether the next write may let power flow. The device's own stops are read first: only this thread can."""
        if self.state.own_stops:
            self._read(driven=False)
        self.state.watch(now_s := time.monotonic())
        return not (self._ending or self.state.tripped or any(stop.trip_cause(now_s) for stop in self.state.stops))

    def _warn(self, message: str) -> None:
        self.dropped += 1
        self._journal.note("dropped", self.name, message, "")

    def _numbered(self, raws: Readings) -> dict[int, float | None]:
        return {self._numbers[point]: None if raw is None else float(raw) for point, raw in raws.items()}

    def _run(self) -> None:
        while not self._ending:
            if self._release_due:
                self._release()
                continue
            began_s = time.monotonic()
            try:
                wait_s = self._cycle()
            # A driver that calls sys.exit must not end this thread, which writes the safe values.
            except BaseException as error:
                self._fail(error, began_s)
                wait_s = RETRY_S
                time.sleep(RETRY_S / 2)
            self._wake.wait(wait_s)
            self._wake.clear()
        self._shut_down()

    def _open(self) -> None:
        if not self._is_open:
            self.driver.open()
            self.state.apply_nameplate(self.driver.nameplate, self.driver.limits)
            self._writer.reset()
            self._is_open, self._read_s = True, -math.inf

    def _cycle(self) -> float:
        """Reads, checks and writes whatever is due. Returns the seconds until the next thing is due."""
        state, period_s = self.state, self._settings.period_s
        self._open()
        if self.unchecked and not state.points_without_limits:
            self._writer.check_arming(state.idle_raws())
            self.unchecked = False
        # A trip goes before all else, and does not wait for the period.
        if not state.tripped:
            state.watch(time.monotonic())
        if state.tripped and not self.rested:
            self._send()
        if time.monotonic() - self._read_s >= self._poll_s:
            self._read(self._is_driven)
        # Asked first, as nothing trips before the first step, and its values must not go out unwatched.
        has_begun = state.offered is not None
        state.watch(time.monotonic())
        due_s = math.inf
        if has_begun and state.output_channels:
            pause_s = period_s if state.offered is not self._sent_offer else max(period_s, REFRESH_S)
            if time.monotonic() - self._written_s >= pause_s or (state.tripped and not self.rested):
                self._send()
            due_s = self._written_s + (period_s if time.monotonic() < self._written_s + period_s else REFRESH_S)
        if self.last_error and self.opened.is_set():
            self._journal.note("connected", self.name, "it answers again")
        self.last_error, state.failing_s = "", math.inf
        self.opened.set()
        return max(min(self._read_s + self._poll_s, due_s) - time.monotonic(), 0.001 * bool(period_s))

    def _read(self, driven: bool) -> None:
        self._read_s = now_s = time.monotonic()
        if readings := self.driver.read():
            self._timed("read", readings, now_s)
            self.state.receive(readings, now_s, driven)

    def _send(self, leaving: bool = False) -> None:
        with self._sending:
            state, began_s = self.state, time.monotonic()
            if state.offered is None:
                return
            if self.writes and (
                why := state.rating_mismatch
                or next((f"{p.title} has no limits" for p in state.points_without_limits), "")
            ):
                state.trip(why)
            is_safe_write = bool(state.tripped or state.waiting) or leaving
            self._sent_offer, self._written_s, self.rested = state.offered, began_s, self.rested and is_safe_write
            raws = state.outputs(began_s, is_safe_write)
            if self._settings.serves:
                self._serve(raws)
            elif not self.writes:
                self._withhold(raws)
            elif state.points_without_limits:
                return
            elif is_safe_write:
                self._is_driven = False
                self._writer.rest(raws)
            else:
                for channel in state.output_channels.values():
                    channel.note_write(began_s, state.timeout_s)
                self._is_driven = self._writer.drive(raws, raws | state.safe_raws())
            self.rested = is_safe_write

    def _serve(self, raws: Raws) -> None:
        if not self.armed and (safe := self.state.safe_raws()):
            self._withhold({point: raws[point] for point in safe})
            raws = {**raws, **safe}
        self.driver.write(raws)
        self._journal.record(self.name, "served", self._numbered(raws))

    def _withhold(self, raws: Raws) -> None:
        self._journal.record(self.name, "withheld", self._numbered(raws))
        for point in raws:
            if math.isfinite(value := self.state.output_channels[point].value):
                least, most, _ = self.withheld.get(point.title, (value, value, value))
                self.withheld[point.title] = min(least, value), max(most, value), value

    def _wrote(self, kind: str, raws: Raws, round_trip_ms: float) -> None:
        self._written = {**self._written, **raws}
        self._journal.record(self.name, kind, self._numbered(raws), round_trip_ms)

    def _timed(self, kind: str, raws: Readings, began_s: float) -> None:
        self.round_trip_ms.add(ms := 1000 * (time.monotonic() - began_s))
        self._journal.record(self.name, kind, self._numbered(raws), ms)

    def _note_fault(self, error: BaseException) -> None:
        self.state.fault = self.state.fault or f"an error in its driver or in gridloop: {format_exception(error)}"
        self._journal.note("error", self.name, self.state.fault, "")
        self.state.trip(self.state.fault)
        self.wake()

    def _fail(self, error: BaseException, began_s: float) -> None:
        """Handles an exception of the driver, and closes it.

        The link counts as failing from `began_s`, as a request may have waited a whole timeout for its answer.
        """
        state, cause = self.state, describe_error(error)
        self.errors, self._is_open, self.rested = self.errors + 1, False, False
        # The link counts as working again only when a write has worked too.
        self._written_s = -math.inf
        self._journal.record(self.name, "error", {}, None, cause)
        if not isinstance(error, DeviceError | OSError):
            self._note_fault(error)
        elif state.failing_s == math.inf and self.opened.is_set():
            self._journal.note("disconnected", self.name, cause)
        self.last_error, self.fatal = state.fault or cause, isinstance(error, CannotListen) or bool(state.fault)
        state.failing_s = min(state.failing_s, began_s)
        try:
            if isinstance(error, LinkLost | ConnectionError):
                state.lose_link(cause)
                state.withdraw_stops(time.monotonic())
            state.watch(time.monotonic())
        except Exception as second:
            self._note_fault(second)
        with suppress(Exception):
            self.driver.recover()

    def _shut_down(self) -> None:
        driven = self.state.offered is not None and self.state.can_trip and (self.writes or self._settings.serves)
        if self._ending == "safe" or (self._ending == "run" and driven):
            self.made_safe = self._attempt(self._serve_safe if self._settings.serves else self._write_safe)
        with suppress(Exception):
            self.driver.close()

    def _release(self) -> None:
        self._release_due = False
        worked = self._attempt(self._serve_release if self._settings.serves else self._write_release)
        if not self.state.own_stops and not self._settings.serves:
            # If the safe values must follow, the driver starts from what the device then holds.
            self._is_open = False
            with suppress(Exception):
                self.driver.close()
        self.release_outcome = "" if worked else self.last_error or "it was not permitted"

    def _attempt(self, action: Callable[[], bool]) -> bool:
        """Opens the driver and returns the result of `action`. After an exception it tries again, a few times."""
        for _ in range(ATTEMPTS):
            began_s = time.monotonic()
            try:
                self._open()
                if worked := action():
                    self.last_error = ""
                return worked
            except BaseException as error:
                self._fail(error, began_s)
        return False

    def _require_safe_values(self) -> None:
        if unsafe := [point.title for point in self.state.points_without_limits if point not in self.state.safe_raws()]:
            raise DeviceError(f"there is no `safe` value for {', '.join(unsafe)}")

    def _write_safe(self) -> bool:
        state = self.state
        self._require_safe_values()
        self._writer.rest(state.outputs(time.monotonic(), True) if state.offered else state.idle_raws())
        return True

    def _write_release(self) -> bool:
        if any(point.release is not None for point in self.state.output_channels):
            self._require_safe_values()
        return self._writer.release(self.state.idle_raws())

    def _serve_safe(self) -> bool:
        safe = self.state.safe_raws()
        if self._ending != "run":
            self.driver.write(self.state.idle_raws())
            return self._wait_until_fetched(safe, CONNECT_S)
        self._send(leaving=True)
        # A client that never read a point holds no value of ours.
        held = {point: raw for point, raw in safe.items() if point in self.driver.fetched and point.name != TRIPPED}
        return self._wait_until_fetched(held, 0.0)

    def _serve_release(self) -> bool:
        if not self._is_permitted():
            return False
        raws = {point: point.raw_of(point.release) for point in self.state.output_channels if point.release is not None}
        self.driver.write(self.state.idle_raws() | raws)
        return self._wait_until_fetched(raws, CONNECT_S)

    def _wait_until_fetched(self, raws: Raws, extra_s: float) -> bool:
        """Serves for one timeout, and for up to `extra_s` more, and returns whether the clients have read `raws`."""
        ending, least_s = self._ending, time.monotonic() + self.state.timeout_s
        while True:
            unread = ", ".join(point.title for point, raw in raws.items() if self.driver.fetched.get(point) != raw)
            if self._ending != ending or time.monotonic() >= least_s + (extra_s if unread else 0.0):
                break
            time.sleep(0.02)
        if unread:
            self.last_error = f"{'a client has not' if self.driver.fetched else 'no client has'} read {unread}"
        return not unread
