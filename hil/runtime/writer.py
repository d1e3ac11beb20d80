"""The order in which one device is given its values: to arm it, to drive it, to make it safe and to release it.

All values are raw. `resting` has each point's safe value, and its present value where it has no safe one.
"""

import time
from collections.abc import Callable, Mapping

from hil.driver import DeviceError, Driver, LinkLost
from hil.points import STARTUP, Point

Raws = Mapping[Point, float]


class DeviceWriter:
    def __init__(self, driver: Driver, record: Callable[[str, Raws, float], None]) -> None:
        """`record` is told the kind, the values and the duration in ms of each write that succeeds."""
        self._driver, self._record = driver, record
        self._startups = [point for point in driver.outgoing if point.name == STARTUP]
        self._last: Raws = {}
        self.reset()

    def reset(self) -> None:
        """After the driver is opened, nothing is known of what the device holds."""
        self._is_armed = self._is_shut_down = False

    def check_arming(self, resting: Raws) -> None:
        self._driver.check_arming(self._regular(resting))

    def drive(self, raws: Raws, resting: Raws) -> None:
        """Writes live values. A device that is not armed is armed first."""
        if not self._is_armed:
            self._driver.arm(self._regular(resting))
            self._is_shut_down = False
            if self._startups:
                self._start_up(raws, resting)
            self._is_armed = True
        self._write("written", self._driver.write, raws)

    def rest(self, resting: Raws) -> None:
        """Writes the safe set-points, and then once the safe values of the start-up points, last point first."""
        self._is_armed = False
        if self._driver.settings.sends_all:
            self._write("safe", self._driver.rest, resting)
            return
        try:
            self._write("safe", self._driver.rest, resting)
        finally:
            for point in reversed(self._startups):
                if not self._is_shut_down and point.safe is not None:
                    self._write_one("safe", point, resting[point])
            self._is_shut_down = True

    def release(self, resting: Raws) -> None:
        """Writes the `release` values: those of the set-points, and then of the start-up points, last point first."""
        self._driver.release()
        given = {point: point.raw_of(point.release) for point in self._driver.outgoing if point.release is not None}
        self._last = resting
        if setpoints := {point: raw for point, raw in given.items() if point.name != STARTUP}:
            self._write("written", self._driver.write, {**resting, **setpoints})
        for point in reversed(self._startups):
            if point in given:
                self._write_one("written", point, given[point])

    def _start_up(self, raws: Raws, resting: Raws) -> None:
        """The safe values go first, so that a device does not enter its remote mode with an old set-point."""
        try:
            self._write("safe", self._driver.write, resting)
        except LinkLost:
            raise
        except DeviceError:
            pass  # Some devices refuse set-points until they are in that mode.
        for point in self._startups:
            self._write_one("written", point, raws[point])

    def _regular(self, raws: Raws) -> Raws:
        """Without the start-up points, unless the protocol cannot leave them out."""
        if not self._startups or self._driver.settings.sends_all:
            return raws
        return {point: raw for point, raw in raws.items() if point.name != STARTUP}

    def _write(self, kind: str, method: Callable[[Raws], None], raws: Raws) -> None:
        if raws := self._regular(raws):
            self._last, began_s = raws, time.monotonic()
            method(raws)
            self._record(kind, raws, 1000 * (time.monotonic() - began_s))

    def _write_one(self, kind: str, point: Point, raw: float) -> None:
        if self._driver.settings.sends_all:
            self._write(kind, self._driver.write, {**self._last, point: raw})
            return
        began_s = time.monotonic()
        self._driver.write_one(point, raw)
        self._record(kind, {point: raw}, 1000 * (time.monotonic() - began_s))
