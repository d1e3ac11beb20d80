"""The values that an outstation holds, and which of them have changed enough to be reported. It does no I/O."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hil.driver import STALE
from hil.drivers.iec104 import asdu
from hil.drivers.iec104.settings import Iec104Point, Iec104Settings
from hil.points import Point


class Report(NamedTuple):
    """One value as it goes on the wire. `data` has its address, value and quality, and `time` its time tag."""

    point: Iec104Point
    kind: str
    raw: float
    data: bytes
    time: bytes


class _Object:
    __slots__ = ("address", "deadband", "kind", "number", "present", "reported")

    def __init__(self, point: Iec104Point, time: bytes) -> None:
        self.kind, self.address, self.number = point.kind, asdu.address_bytes(point.address), math.nan
        self.deadband = (point.deadband or 0.0) / abs(point.scale)
        self.present = Report(point, self.kind, math.nan, self.address + asdu.pack_value(self.kind, math.nan), time)
        self.reported = self.present


class ProcessImage:
    """The present value of each point that an outstation sends. All begin as invalid."""

    def __init__(self, points: Iterable[Iec104Point], time: bytes) -> None:
        self._objects: dict[Point, _Object] = {point: _Object(point, time) for point in points}

    def update(self, values: Mapping[Point, float], time: bytes) -> list[Report]:
        """Takes raw values with their time tag, and returns those to report spontaneously."""
        changes = []
        for point, raw in values.items():
            own = self._objects[point]
            if raw is STALE:
                data = own.address + asdu.pack_value(own.kind, own.number, asdu.NOT_TOPICAL)
            else:
                data, own.number = own.address + asdu.pack_value(own.kind, raw), raw
            old = own.reported
            own.present = Report(old.point, own.kind, raw, data, time)
            # The last byte has the quality. A safe value is reported even within the deadband.
            is_near = data[-1] == old.data[-1] and abs(raw - old.raw) <= own.deadband and not _is_safe(point, raw)
            if (data != old.data or (raw != old.raw and _is_safe(point, raw))) and not is_near:
                own.reported = own.present
                changes.append(own.present)
        return changes

    def present(self, points: Iterable[Point] | None = None) -> list[Report]:
        """The present values of `points`, or of all."""
        return [self._objects[point].present for point in (self._objects if points is None else points)]


def _is_safe(point: Point, raw: float) -> bool:
    return point.safe is not None and raw == point.raw_of(point.safe)


def asdus_of(
    reports: Iterable[Report], cause: asdu.Cause, settings: Iec104Settings, originator: int
) -> Iterator[bytes]:
    """The ASDUs for these values. By the standard, only spontaneous ones have time tags."""
    timed = {"changes": cause == asdu.Cause.SPONTANEOUS, "always": True, "never": False}[settings.time_tags]
    by_kind = defaultdict[str, list[bytes]](list)
    for report in reports:
        by_kind[report.kind].append(report.data + report.time if timed else report.data)
    for kind, objects in by_kind.items():
        yield from asdu.encode(asdu.FORMATS[kind].monitored[timed], cause, settings.common_address, objects, originator)
