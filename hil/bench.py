"""All devices of a run, from locking them to leaving them safe."""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from hil.device import LEAVE_TRIES, Device, explain
from hil.driver import DeviceError, Driver
from hil.emulator import emulating
from hil.journal import Journal
from hil.locks import holding
from hil.panel import Panel, Wiring
from hil.points import ESTOP, HEARTBEAT, Point

CONNECT_S = 3.0
"""How long a device has to answer at the start, beside its own timeout."""


class Bench:
    def __init__(self, wirings: Sequence[Wiring], step_s: float, armed: bool) -> None:
        """`step_s` is on the wall clock. Raises DeviceError."""
        self.armed, self.journal, self._held = armed, Journal(), ExitStack()
        self.notes: list[str] = []
        self.devices: list[Device] = []
        self.points: list[tuple[Panel, Point]] = []
        for wiring in wirings:
            panel = Panel(wiring, self.journal, step_s, self.alarm)
            try:
                self.devices.append(Device(panel, self.journal, armed, len(self.points)))
            except Exception as error:
                raise DeviceError(f"{panel.name}: {explain(error)}") from error
            self.points += [(panel, point) for point in wiring.settings.wired]
        self.panels = [device.panel for device in self.devices]
        self.incoming = [(panel, point) for panel in self.panels for point in panel.inlets]
        self.outgoing = [(panel, point) for panel in self.panels for point in panel.outlets]
        for panel in self.panels:
            panel.watched = [
                (other, other.inlets[point]) for other, point in self.incoming if _needs(panel, other, point)
            ]
        self._estops = [panel.inlets[point] for panel, point in self.incoming if point.name == ESTOP]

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
        self.notes += [f"{panel.name}: {panel.mismatch}." for panel in self.panels if panel.mismatch]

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

    def alarm(self, why: str | None) -> None:
        """Trips every device, or with None resets them, unless an emergency stop is still pressed."""
        if why is None and any(inlet.reading[0] > 0 or inlet.reading[0] < 0 for inlet in self._estops):
            self.journal.note("refused", "", "no reset while an emergency stop is pressed", "")
            return
        for device in self.devices:
            device.panel.reset() if why is None else device.panel.trip(why)
            device.nudge()

    def close(self) -> list[str]:
        """Returns a sentence for each armed device that could not be put on its safe values."""
        began_s = time.monotonic()
        for device in self.devices:
            device.stop()
        for device in self.devices:
            device.join(began_s + (2 * LEAVE_TRIES + 1) * device.panel.timeout_s + CONNECT_S - time.monotonic())
        self._held.close()
        return [
            f"{device.name} could not be put on its safe values ({device.trouble or 'it hangs'}); see to it by hand"
            for device in self.devices
            if device.writes and device.panel.offered is not None and not device.left_safe
        ]

    def _is_ready(self, device: Device) -> bool:
        panel, now_s = device.panel, time.monotonic()
        awaited = (inlet for point, inlet in panel.inlets.items() if point.measure or panel.settings.emulate)
        return device.opened.is_set() and not any(inlet.is_stale(now_s) for inlet in awaited)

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


def _needs(panel: Panel, other: Panel, point: Point) -> bool:
    """Whether a point of `other` is a read-back of `panel`, or an emergency stop that must not go stale."""
    if point.name == ESTOP:
        return not other.settings.serves
    elements = {sent.name.rpartition(".")[0] for sent in panel.outlets} - {""}
    if other is panel:
        return bool(point.measure) or point.name == HEARTBEAT
    return bool(point.measure) and point.name.rpartition(".")[0] in elements
