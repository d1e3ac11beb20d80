"""All devices of a run, from locking them to leaving them safe."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

from hil.driver import DeviceError, Driver
from hil.points import HEARTBEAT, Point
from hil.runtime.device import CONNECT_S, LEAVE_TRIES, Device, Ending, explain
from hil.runtime.device_state import DeviceState, DeviceWiring
from hil.runtime.emulator import emulating
from hil.runtime.journal import ExchangeLog
from hil.safety.locks import holding


class Bench:
    def __init__(self, wirings: Sequence[DeviceWiring], step_s: float, armed: bool) -> None:
        """`step_s` is on the wall clock. Raises DeviceError."""
        self.armed, self.journal, self._held = armed, ExchangeLog(), ExitStack()
        self._alarm_lock, self._last_alarm, self._is_halted = threading.Lock(), "", False
        self.notes: list[str] = []
        self.devices: list[Device] = []
        self.released: list[Device] = []
        """The devices that `release` has handed back."""
        self.points: list[tuple[DeviceState, Point]] = []
        for wiring in wirings:
            panel = DeviceState(wiring, self.journal, step_s, self.alarm)
            try:
                self.devices.append(Device(panel, self.journal, armed, len(self.points)))
            except Exception as error:
                raise DeviceError(f"{panel.name}: {explain(error)}") from error
            self.points += [(panel, point) for point in wiring.settings.wired]
        self.panels = [device.panel for device in self.devices]
        self.incoming = [(panel, point) for panel in self.panels for point in panel.inlets]
        self.outgoing = [(panel, point) for panel in self.panels for point in panel.outlets]
        self._stops = [stop for panel in self.panels for stop in panel.own_stops.values()]
        for panel in self.panels:
            panel.watched = [
                (other, other.inlets[point]) for other, point in self.incoming if _needs(panel, other, point)
            ]
            panel.stops = self._stops

    @property
    def fault(self) -> str:
        """The first error in the code of a driver or of gridloop, as a sentence. The run must then fail."""
        return next((f"{panel.name}: {panel.fault}" for panel in self.panels if panel.fault), "")

    @property
    def waiting(self) -> str:
        """The emergency stop that has not yet been heard as released, if a device is at rest for that."""
        return next((panel.waiting for panel in self.panels if panel.waiting), "")

    def open(self) -> None:
        """Nothing is written yet. Raises DeviceError if the run must not start; `close` is still to be called."""
        self._check_arming([device for device in self.devices if type(device.driver).limits is Driver.limits])
        for panel in self.panels:
            self._held.enter_context(holding(panel.name, panel.settings.holds))
        self._held.enter_context(emulating([panel.wiring for panel in self.panels if panel.settings.emulate]))
        for device in self.devices:
            device.start()
        began_s = time.monotonic()
        for device in self.devices:
            deadline_s = began_s + device.panel.timeout_s + CONNECT_S
            while not self._is_ready(device) and not device.fatal and time.monotonic() < deadline_s:
                time.sleep(0.01)
            if device.fatal:
                raise DeviceError(f"{device.name}: {device.trouble}")
            if not device.opened.is_set():
                device.opened.set()
                self.journal.note("disconnected", device.name, device.trouble)
                self.notes.append(f"{device.name} was not there at the start: {device.trouble}.")
        self._check_arming(self.devices)
        if unchecked := [device for device in self.devices if device.unchecked]:
            raise DeviceError("\n".join(f"{each.name}: cannot be armed, as {each.trouble}" for each in unchecked))
        self.notes += [f"{panel.name}: {panel.mismatch}." for panel in self.panels if panel.mismatch]
        if (why := self._objection()) and any(panel.guarded for panel in self.panels):
            self.journal.note("waiting", "", words := f"nothing is driven at the start: {why}")
            self.notes.append(f"{words[0].upper()}{words[1:]}.")

    def latch(self, now_s: float) -> list[tuple[float, float]]:
        """For each of `incoming`, its value at the device, or NaN, and its age."""
        for device in self.devices:
            was = device.panel.tripped
            device.panel.watch(now_s)
            if device.panel.tripped != was:
                device.nudge()
        return [latched for panel in self.panels for latched in panel.latch(now_s)]

    def offer(self, values: list[float], now_s: float) -> None:
        """One for each of `outgoing`."""
        first = 0
        for device in self.devices:
            device.offer(values[first : (first := first + len(device.panel.outlets))], now_s)

    @property
    def tripped(self) -> bool:
        return any(panel.tripped for panel in self.panels)

    def alarm(self, why: str | None) -> str:
        """Trips every device, or with None resets them. Returns why a reset is refused, if it is."""
        with self._alarm_lock:
            if why is None and (objection := "the run is ending" if self._is_halted else self._objection()):
                return self._refuse_reset("", objection)
            self._last_alarm = why or self._last_alarm
            refusals = []
            for device in self.devices:
                was = device.panel.tripped
                if why is not None:
                    device.panel.trip(why)
                elif cause := device.panel.reset(time.monotonic()):
                    refusals.append(f"{device.name}: {self._refuse_reset(device.name, cause)}")
                if device.panel.tripped != was:
                    device.nudge()
            return "; ".join(refusals)

    def halt(self, why: str) -> None:
        """Trips every device because the run is ending. From now on, each reset is refused."""
        self._is_halted = True
        self.alarm(why)

    def close(self) -> list[str]:
        """Returns a sentence for each armed device that could not be put on its safe values."""
        driven = [each for each in self.devices if each.armed and each.panel.guarded and each.panel.offered is not None]
        return self._end(driven, "run")

    def make_safe(self) -> list[str]:
        """In place of `open` and a run: writes or serves the safe values. Returns a sentence for each failure."""
        devices, failures = self._hold([device for device in self.devices if device.panel.guarded])
        return failures + self._end(devices, "safe")

    def release(self) -> list[str]:
        """In place of `open` and a run: hands the devices back to their own control. Returns as `make_safe` does.

        That can let power flow, so no emergency stop may be pressed or silent. If one is before the last device is
        released, all get their safe values again.
        """
        chosen = [device for device in self.devices if _can_release(device.panel)]
        sources = [device for device in self.devices if chosen and device.panel.own_stops]
        held, failures = self._hold(list(dict.fromkeys(chosen + sources)))
        deadline_s = time.monotonic() + max((device.panel.timeout_s for device in sources), default=0.0) + CONNECT_S
        for device in sources:
            if device in held:
                device.start()
        while (why := self._objection() if chosen else "") and time.monotonic() < deadline_s:
            time.sleep(0.01)
        if why:
            return [*failures, *self._end([], "nothing"), f"nothing was released: {why}"]
        chosen = [device for device in chosen if device in held]
        if why := self._release_while_permitted(chosen):
            unsafe = self._end([device for device in chosen if device.panel.guarded], "safe")
            return [*failures, *unsafe, f"the release was ended, and the safe values were sent again: {why}"]
        outcomes = {device: device.release_outcome for device in chosen}
        self._end([], "nothing")
        self.released = [device for device, outcome in outcomes.items() if outcome == ""]
        return failures + [_failure(each, "released", cause) for each, cause in outcomes.items() if cause != ""]

    def _release_while_permitted(self, devices: Sequence[Device]) -> str:
        """Returns when all are done, or at once with the cause if an emergency stop is pressed or silent."""
        if not devices:
            return ""
        # A stop that was pressed during the wait for it has tripped the devices.
        self._last_alarm = ""
        if self.tripped:
            self.alarm(None)
        deadline_s = time.monotonic() + max(map(_ending_limit_s, devices))
        for device in devices:
            device.release()
        while True:
            is_over = all(device.release_outcome is not None for device in devices) or time.monotonic() > deadline_s
            if (why := self._last_alarm or self._objection()) or is_over:
                return why
            time.sleep(0.01)

    def _hold(self, devices: Sequence[Device]) -> tuple[list[Device], list[str]]:
        """Locks each device and starts its emulator. Returns those that are ours, and a sentence for each other."""
        held, failures = [], []
        for device in devices:
            try:
                self._held.enter_context(holding(device.name, device.panel.settings.holds))
                if device.panel.settings.emulate:
                    self._held.enter_context(emulating([device.panel.wiring]))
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
        return [_failure(each, "put on its safe values", each.trouble) for each in devices if not each.ended_well]

    def _objection(self) -> str:
        """Why not every emergency stop counts as released. Empty if all do."""
        return next(filter(None, [stop.objection(time.monotonic()) for stop in self._stops]), "")

    def _refuse_reset(self, device: str, why: str) -> str:
        self.journal.note("refused", device, words := f"no reset: {why}", why)
        return words

    def _is_ready(self, device: Device) -> bool:
        panel, now_s = device.panel, time.monotonic()
        awaited = (inlet for point, inlet in panel.inlets.items() if point.measure or panel.settings.emulate)
        return (
            device.opened.is_set()
            and not any(inlet.is_stale(now_s) for inlet in awaited)
            and not any(stop.objection(now_s) for stop in panel.own_stops.values())
        )

    def _check_arming(self, devices: Sequence[Device]) -> None:
        problems = []
        for device in (device for device in devices if device.writes):
            if names := ", ".join(point.name for point in device.panel.unlimited):
                why = f" (it cannot tell its own: {device.trouble})" * (device.errors > 0 and bool(device.trouble))
                problems.append(f"{device.name}: cannot be armed; give `min`, `max` and `safe` for {names}{why}")
            if device.panel.mismatch:
                problems.append(f"{device.name}: cannot be armed, as {device.panel.mismatch}")
        if problems:
            raise DeviceError("\n".join(problems))


def _ending_limit_s(device: Device) -> float:
    """How long the safe values or the release of a device may take, with all attempts."""
    return (2 * LEAVE_TRIES + 1) * device.panel.timeout_s + 2 * CONNECT_S


def _failure(device: Device, aim: str, cause: str | None) -> str:
    return f"{device.name} could not be {aim} ({cause or 'it hangs'}); see to it by hand"


def _can_release(panel: DeviceState) -> bool:
    return any(not panel.settings.serves or point.release is not None for point in panel.outlets)


def _needs(panel: DeviceState, other: DeviceState, point: Point) -> bool:
    """Whether a point of `other` is a read-back of `panel`, or its heartbeat, and so must not go stale."""
    elements = {sent.name.rpartition(".")[0] for sent in panel.outlets} - {""}
    if other is panel:
        return bool(point.measure) or point.name == HEARTBEAT
    return bool(point.measure) and point.name.rpartition(".")[0] in elements
