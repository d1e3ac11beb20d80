"""The order in which one device is given its values: to arm it, to drive it, to make it safe and to release it.

All values are raw. `safe` has each point's safe value, and its present value where it has no safe one.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial

from hil.driver import DeviceError, Driver, LinkLost
from hil.points import STARTUP, Point

Raws = Mapping[Point, float]


class DeviceWriter:
    """Calls a driver's write methods in the right order, with the start-up points apart from the set-points."""

    def __init__(
        self, driver: Driver, record: Callable[[str, Raws, float], None], is_permitted: Callable[[], bool]
    ) -> None:
        """`record` is told the kind, the values and the duration in ms of each write that succeeds.

        Arming and releasing take several writes. `is_permitted` is asked before each that can let power flow.
        """
        self._driver, self._record, self._is_permitted = driver, record, is_permitted
        self._startups = [point for point in driver.outgoing if point.name == STARTUP]
        self._last: Raws = {}
        self.reset()

    def reset(self) -> None:
        """After the driver is opened, nothing is known of what the device holds."""
        self._is_armed = False

    def check_arming(self, safe: Raws) -> None:
        self._driver.check_arming(self._without_startups(safe))

    def drive(self, raws: Raws, safe: Raws) -> bool:
        """Writes live values, and returns whether it was permitted to. A device that is not armed is armed first."""
        if not self._is_armed:
            self._driver.arm(self._without_startups(safe))
            if self._startups:
                self._write_safe_before_start_up(safe)
            if not (self._write_startups({point: raws[point] for point in self._startups}) and self._is_permitted()):
                return False
            self._is_armed = True
        self._write("written", self._driver.write, raws)
        return True

    def rest(self, safe: Raws) -> None:
        """Writes the safe set-points, and then the safe values of the start-up points, last point first.

        A write that fails does not keep the later ones from the device. Its error is raised at the end.
        """
        self._is_armed = False
        writes = [partial(self._write, "safe", self._driver.rest, safe)]
        if not self._driver.settings.sends_all:
            undone = (point for point in reversed(self._startups) if point.safe is not None)
            writes += [partial(self._write_one, "safe", self._driver.rest_one, each, safe[each]) for each in undone]
        errors = []
        for write in writes:
            try:
                write()
            except Exception as error:
                errors.append(error)
        if errors:
            # An error in the code fails the run, so no error of the device may hide it.
            raise next((error for error in errors if not isinstance(error, DeviceError | OSError)), errors[0])

    def release(self, safe: Raws) -> bool:
        """Writes the `release` values: those of the set-points, and then of the start-up points, last point first.

        Returns whether it was permitted to write all of them.
        """
        if not self._is_permitted():
            return False
        self._driver.release()
        given = {point: point.raw_of(point.release) for point in self._driver.outgoing if point.release is not None}
        self._last = safe
        if setpoints := {point: raw for point, raw in given.items() if point.name != STARTUP}:
            if not self._is_permitted():
                return False
            self._write("written", self._driver.write, {**safe, **setpoints})
        return self._write_startups({point: given[point] for point in reversed(self._startups) if point in given})

    def _write_safe_before_start_up(self, safe: Raws) -> None:
        """The safe values go first, so that a device does not enter its remote mode with an old set-point."""
        try:
            self._write("safe", self._driver.write, safe)
        except LinkLost:
            raise
        except DeviceError:
            pass  # Some devices refuse set-points until they are in that mode.

    def _write_startups(self, raws: Raws) -> bool:
        """Writes start-up points one by one, and returns whether it was permitted to write all of them."""
        for point, raw in raws.items():
            if not self._is_permitted():
                return False
            self._write_one("written", self._driver.write_one, point, raw)
        return True

    def _without_startups(self, raws: Raws) -> Raws:
        """Without the start-up points, unless the protocol cannot leave them out."""
        if not self._startups or self._driver.settings.sends_all:
            return raws
        return {point: raw for point, raw in raws.items() if point.name != STARTUP}

    def _write(self, kind: str, method: Callable[[Raws], None], raws: Raws) -> None:
        if raws := self._without_startups(raws):
            self._last, began_s = raws, time.monotonic()
            method(raws)
            self._record(kind, raws, 1000 * (time.monotonic() - began_s))

    def _write_one(self, kind: str, method: Callable[[Point, float], None], point: Point, raw: float) -> None:
        if self._driver.settings.sends_all:
            self._write(kind, self._driver.write, {**self._last, point: raw})
            return
        began_s = time.monotonic()
        method(point, raw)
        self._record(kind, {point: raw}, 1000 * (time.monotonic() - began_s))
