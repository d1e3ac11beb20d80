"""All devices of a run, from locking them to leaving them safe."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

from hil.driver import SERVER_START_S, DeviceError, Driver
from hil.points import HEARTBEAT, Point
from hil.runtime.device import ATTEMPTS, CONNECT_S, Device, Ending, describe_error
from hil.runtime.device_state import DeviceState, DeviceWiring
from hil.runtime.emulator import emulating
from hil.runtime.journal import ExchangeLog
from hil.safety.locks import locking


class Bench:
    """The test bench: all devices of a run. Call `open`, then `latch` and `offer` in each step, and at last `close`.

    Values are in the points' units at the real device, so without `power_scale`. `now_s` is `time.monotonic()`.
    """

    def __init__(self, wirings: Sequence[DeviceWiring], step_s: float, armed: bool) -> None:
        """`step_s` is the length of a step on the wall clock. Raises DeviceError if a driver cannot be made."""
        self.armed, self.journal, self._held = armed, ExchangeLog(), ExitStack()
        self._trip_lock, self._last_trip, self._is_halted = threading.Lock(), "", False
        self.notes: list[str] = []
        self.devices: list[Device] = []
        self.released: list[Device] = []
        """The devices that `release` has handed back."""
        self.points: list[tuple[DeviceState, Point]] = []
        for wiring in wirings:
            state = DeviceState(wiring, self.journal, step_s, self.trip_all, self.reset)
            try:
                self.devices.append(Device(state, self.journal, armed, len(self.points)))
            except Exception as error:
                raise DeviceError(f"{state.name}: {describe_error(error)}") from error
            self.points += [(state, point) for point in wiring.settings.wired]
        self.states = [device.state for device in self.devices]
        self.incoming = [(state, point) for state in self.states for point in state.input_channels]
        self.outgoing = [(state, point) for state in self.states for point in state.output_channels]
        self._stops = [stop for state in self.states for stop in state.own_stops.values()]
        for state in self.states:
            state.watched = [
                (other, other.input_channels[point])
                for other, point in self.incoming
                if _depends_on(state, other, point)
            ]
            state.stops = self._stops

    @property
    def fault(self) -> str:
        """The first error in the code of a driver or of gridloop, as a sentence. The run must then fail."""
        return next((f"{state.name}: {state.fault}" for state in self.states if state.fault), "")

    @property
    def waiting(self) -> str:
        """The name of an emergency stop that has never been clear, if that keeps a device on its safe values."""
        return next((state.waiting for state in self.states if state.waiting), "")

    def open(self) -> None:
        """Locks and connects the devices. Raises DeviceError if the run must not start; call `close` even then."""
        self._check_arming([device for device in self.devices if type(device.driver).limits is Driver.limits])
        for state in self.states:
            self._held.enter_context(locking(state.name, state.settings.holds))
        self._held.enter_context(emulating([state.wiring for state in self.states if state.settings.emulate]))
        self._start_servers()
        for device in self.devices:
            device.start()
        began_s = time.monotonic()
        for device in self.devices:
            deadline_s = began_s + device.state.timeout_s + CONNECT_S
            while not self._is_ready(device) and not device.fatal and time.monotonic() < deadline_s:
                time.sleep(0.01)
            if device.fatal:
                raise DeviceError(f"{device.name}: {device.last_error}")
            if not device.opened.is_set():
                device.opened.set()
                self.journal.note("disconnected", device.name, device.last_error)
                self.notes.append(f"{device.name} was not there at the start: {device.last_error}.")
        self._check_arming(self.devices)
        if unchecked := [device for device in self.devices if device.unchecked]:
            raise DeviceError("\n".join(f"{each.name}: cannot be armed, as {each.last_error}" for each in unchecked))
        self.notes += [f"{state.name}: {state.rating_mismatch}." for state in self.states if state.rating_mismatch]
        if (why := self._stop_trip_cause()) and any(state.can_trip for state in self.states):
            self.journal.note("waiting", "", message := f"nothing is driven at the start: {why}")
            self.notes.append(f"{message[0].upper()}{message[1:]}.")

    def latch(self, now_s: float) -> list[tuple[float, float]]:
        """The inputs of a step: for each point of `incoming`, its value (NaN if stale) and its age in seconds."""
        for device in self.devices:
            was = device.state.tripped
            device.state.watch(now_s)
            if device.state.tripped != was:
                device.wake()
        return [latched for state in self.states for latched in state.latch(now_s)]

    def offer(self, values: list[float], now_s: float) -> None:
        """Gives the devices' threads the outputs of a step, one for each point of `outgoing`. It does not wait."""
        first = 0
        for device in self.devices:
            device.offer(values[first : (first := first + len(device.state.output_channels))], now_s)

    @property
    def tripped(self) -> bool:
        """Whether any device is tripped."""
        return any(state.tripped for state in self.states)

    def trip_all(self, why: str) -> None:
        """Trips every device. `why` is the cause, as the user is to read it. Any thread may call it."""
        with self._trip_lock:
            self._last_trip = why
            for device in self.devices:
                if device.state.can_trip and not device.state.tripped:
                    device.state.trip(why)
                    device.wake()

    def reset(self) -> str:
        """Lets the tripped devices follow the run again. Returns why that is refused, or an empty string."""
        with self._trip_lock:
            if cause := "the run is ending" if self._is_halted else self._stop_trip_cause():
                return self._refuse_reset("", cause)
            errors = []
            for device in (device for device in self.devices if device.state.tripped):
                if cause := device.state.reset(time.monotonic()):
                    errors.append(f"{device.name}: {self._refuse_reset(device.name, cause)}")
                else:
                    device.wake()
            return "; ".join(errors)

    def halt(self, why: str) -> None:
        """Trips every device because the run is ending. From now on, each reset is refused."""
        self._is_halted = True
        self.trip_all(why)

    def close(self) -> list[str]:
        """Puts the armed devices on their safe values, and disconnects. Returns a sentence for each failure."""
        driven = [
            each for each in self.devices if each.armed and each.state.can_trip and each.state.offered is not None
        ]
        return self._end(driven, "run")

    def make_safe(self) -> list[str]:
        """In place of `open` and a run: writes or serves the safe values. Returns a sentence for each failure."""
        devices, failures = self._lock([device for device in self.devices if device.state.can_trip])
        return failures + self._end(devices, "safe")

    def release(self) -> list[str]:
        """In place of `open` and a run: hands the devices back to their own control. Returns as `make_safe` does.

        That can let power flow, so no emergency stop may be pressed or silent. If one is before the last device is
        released, all get their safe values again.
        """
        chosen = [device for device in self.devices if _can_release(device.state)]
        sources = [device for device in self.devices if chosen and device.state.own_stops]
        held, failures = self._lock(list(dict.fromkeys(chosen + sources)))
        deadline_s = time.monotonic() + max((device.state.timeout_s for device in sources), default=0.0) + CONNECT_S
        for device in sources:
            if device in held:
                device.start()
        while (why := self._stop_trip_cause() if chosen else "") and time.monotonic() < deadline_s:
            time.sleep(0.01)
        if why:
            return [*failures, *self._end([], "nothing"), f"nothing was released: {why}"]
        chosen = [device for device in chosen if device in held]
        if why := self._release_while_permitted(chosen):
            unsafe = self._end([device for device in chosen if device.state.can_trip], "safe")
            return [*failures, *unsafe, f"the release was ended, and the safe values were sent again: {why}"]
        outcomes = {device: device.release_outcome for device in chosen}
        self._end([], "nothing")
        self.released = [device for device, outcome in outcomes.items() if outcome == ""]
        return failures + [_failure(each, "released", cause) for each, cause in outcomes.items() if cause != ""]

    def _start_servers(self) -> None:
        """A server may compute for seconds before it listens. That must not count against any device's timeout."""
        servers = [device for device in self.devices if device.state.settings.serves]
        for device in servers:
            device.start()
        deadline_s = time.monotonic() + SERVER_START_S
        while time.monotonic() < deadline_s and not all(each.opened.is_set() or each.errors for each in servers):
            time.sleep(0.01)

    def _release_while_permitted(self, devices: Sequence[Device]) -> str:
        """Returns when all are done, or at once with the cause if an emergency stop is pressed or silent."""
        if not devices:
            return ""
        # A stop that was pressed during the wait for it has tripped the devices.
        self._last_trip = ""
        if self.tripped:
            self.reset()
        deadline_s = time.monotonic() + max(map(_ending_limit_s, devices))
        for device in devices:
            device.release()
        while True:
            is_over = all(device.release_outcome is not None for device in devices) or time.monotonic() > deadline_s
            if (why := self._last_trip or self._stop_trip_cause()) or is_over:
                return why
            time.sleep(0.01)

    def _lock(self, devices: Sequence[Device]) -> tuple[list[Device], list[str]]:
        """Locks each device and starts its emulator. Returns those that are ours, and a sentence for each other."""
        held, failures = [], []
        for device in devices:
            try:
                self._held.enter_context(locking(device.name, device.state.settings.holds))
                if device.state.settings.emulate:
                    self._held.enter_context(emulating([device.state.wiring]))
                held.append(device)
            except DeviceError as error:
                failures.append(str(error))
        return held, failures

    def _end(self, devices: Sequence[Device], ending: Ending) -> list[str]:
        """Ends all threads and locks. Returns a sentence for each of `devices` whose `ending` has failed."""
        began_s = time.monotonic()
        for device in self.devices:
            device.stop(ending if ending == "run" or device in devices else "nothing")
        for device in devices:
            device.start()
        for device in self.devices:
            device.join(began_s + _ending_limit_s(device) - time.monotonic())
        self._held.close()
        return [_failure(each, "put on its safe values", each.last_error) for each in devices if not each.made_safe]

    def _stop_trip_cause(self) -> str:
        """Why an emergency stop is not clear, as a sentence. Empty if all are clear."""
        return next(filter(None, [stop.trip_cause(time.monotonic()) for stop in self._stops]), "")

    def _refuse_reset(self, device: str, why: str) -> str:
        self.journal.note("refused", device, message := f"no reset: {why}", why)
        return message

    def _is_ready(self, device: Device) -> bool:
        state, now_s = device.state, time.monotonic()
        awaited = (
            channel for point, channel in state.input_channels.items() if point.measure or state.settings.emulate
        )
        return (
            device.opened.is_set()
            and not any(channel.is_stale(now_s) for channel in awaited)
            and not any(stop.trip_cause(now_s) for stop in state.own_stops.values())
        )

    def _check_arming(self, devices: Sequence[Device]) -> None:
        problems = []
        for device in (device for device in devices if device.writes):
            if names := ", ".join(point.name for point in device.state.points_without_limits):
                why = f" (it cannot tell its own: {device.last_error})" if device.errors and device.last_error else ""
                problems.append(f"{device.name}: cannot be armed; give `min`, `max` and `safe` for {names}{why}")
            if device.state.rating_mismatch:
                problems.append(f"{device.name}: cannot be armed, as {device.state.rating_mismatch}")
        if problems:
            raise DeviceError("\n".join(problems))


def _ending_limit_s(device: Device) -> float:
    """How long the safe values or the release of a device may take, with all attempts."""
    return (2 * ATTEMPTS + 1) * device.state.timeout_s + 2 * CONNECT_S


def _failure(device: Device, aim: str, cause: str | None) -> str:
    return f"{device.name} could not be {aim} ({cause or 'it hangs'}); see to it by hand"


def _can_release(state: DeviceState) -> bool:
    return any(not state.settings.serves or point.release is not None for point in state.output_channels)


def _depends_on(state: DeviceState, other: DeviceState, point: Point) -> bool:
    """Whether a point of `other` is a read-back of `state`, or its heartbeat, and so must not go stale."""
    elements = {sent.name.rpartition(".")[0] for sent in state.output_channels} - {""}
    if other is state:
        return bool(point.measure) or point.name == HEARTBEAT
    return bool(point.measure) and point.name.rpartition(".")[0] in elements
