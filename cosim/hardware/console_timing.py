"""Connects the console to a real-time run: pausing its clock, stopping its devices, and reporting their status."""

import time
from collections.abc import Callable

from cosim.hardware.deadlines import DeadlineTransport
from cosim.operation.status import DeviceStatus, RealtimeStatus
from cosim.operation.timing import Timing
from hil.runtime.bench import Bench
from hil.runtime.device import Device
from hil.runtime.pacer import Pacer


class RealTimeTiming(Timing):
    """The timing of a run that keeps to the wall clock."""

    can_pace = False

    def __init__(self, bench: Bench, pacer: Pacer, deadlines: Callable[[], DeadlineTransport | None]) -> None:
        self._bench, self._pacer, self._deadlines = bench, pacer, deadlines
        self.can_pause = not (bench.armed and bench.devices)
        self.can_estop = any(state.can_trip for state in bench.states)

    def wait(self, step: int) -> None:
        self._pacer.wait(step)

    def hold(self, step: int) -> None:
        self._pacer.postpone(step)
        # Without this, the devices would take the pause for a run that has stalled, and trip.
        for state in self._bench.states:
            if state.offered is not None:
                state.offered = state.offered[0], time.monotonic()

    def emergency_stop(self) -> None:
        self._bench.trip_all("the emergency stop of the console")

    def halt(self) -> None:
        self._bench.halt("the stop from the console")

    def late_agents(self) -> set[int]:
        if (deadlines := self._deadlines()) is None:
            return set()
        recent = deadlines.period - 1
        return {agent for agent, each in deadlines.misses.items() if each.periods and each.last_period >= recent}

    def status(self) -> RealtimeStatus:
        pacer, deadlines, late_ms = self._pacer, self._deadlines(), self._pacer.late_ms.summary()
        return RealtimeStatus(
            armed=self._bench.armed,
            wall_step_ms=1000 * pacer.step_s,
            missed=pacer.missed,
            late_p99_ms=late_ms["p99"],
            late_max_ms=late_ms["max"],
            agents_missed=deadlines.missed if deadlines else 0,
            devices=list(map(_device_status, self._bench.devices)),
        )


def _device_status(device: Device) -> DeviceStatus:
    state, now_s = device.state, time.monotonic()
    stale = [point.title for point, channel in state.input_channels.items() if state.is_stale(channel, now_s)]
    return DeviceStatus(device.name, state.tripped, device.last_error, state.waiting, stale)
