"""The commands that a server holds for a master which sends each of them once, as a control centre does."""

import math
import threading
from collections.abc import Hashable

from hil.driver import Driver, Readings
from hil.drivers.point_list import ListedPoint
from hil.points import ESTOP, RESET, Point
from hil.safety.interlock import PointLimits


class SingleShot(float):
    """A command that is applied in exactly one step, however long the steps are."""


class HeldCommands:
    """The commands that are in force at a server. Any thread may call its methods.

    A set-point holds while the connection that gave it lasts, and a tap position holds for the rest of the run.
    A command to a switch is applied once: the switch latches, and others may operate it afterwards. Measurements, the
    heartbeat and the emergency stop are not held, so their source must repeat them.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver, self._lock = driver, threading.Lock()
        self._held: dict[Point, float | None] = {p: None for p in driver.incoming if p.command and "." in p.name}
        self._sources: dict[Point, Hashable] = {}

    @staticmethod
    def refusal(point: Point, raw: float) -> str:
        """Why a command must get a negative answer. Empty if it is valid."""
        value = point.value_of(raw)
        if _is_switch(point) and value not in (0, 1):
            return f"{point.title} is {value:.6g}, but must be 1 to close or 0 to open"
        why = "" if point.name == ESTOP else PointLimits.of(point, PointLimits()).refusal(value, point.offset)
        return why and f"{point.title} {why}"

    def take(self, point: Point, raw: float, source: Hashable) -> None:
        """Carries out a command that came on the connection `source`."""
        with self._lock:
            if point in self._held and math.isfinite(raw) and not _is_switch(point):
                self._held[point] = raw
            self._sources[point] = source
        if point.name == RESET and raw:
            # A reset is a change from 0, and a control centre sends only the pulse.
            self._driver.heard({point: point.raw_of(0.0)})
        self._driver.heard({point: SingleShot(raw) if _is_switch(point) and math.isfinite(raw) else raw})

    def source_lost(self, source: Hashable) -> None:
        """Withdraws the set-points of a connection that has ended, and the emergency stop if it gave that."""
        with self._lock:
            given = [point for point, own in self._sources.items() if own == source]
            for point in given:
                del self._sources[point]
                if point in self._held and not (isinstance(point, ListedPoint) and point.is_tap):
                    self._held[point] = None
        if any(point.name == ESTOP for point in given):
            self._driver.stop_source_lost()

    def readings(self) -> Readings:
        """For the driver's `read`: each command that holds, and None for one that is not given."""
        with self._lock:
            return dict(self._held)


def _is_switch(point: Point) -> bool:
    return bool(point.command) and point.is_switch
