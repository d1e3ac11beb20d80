"""An outstation's points: their present values, and the events that the master has not confirmed. It does no I/O."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from hil.driver import STALE
from hil.drivers.dnp3.objects import COMMUNICATION_LOST, ONLINE, RESTART, group_of
from hil.drivers.dnp3.settings import Dnp3Point, Dnp3Settings
from hil.points import Point

MAX_EVENTS = 10_000
"""The size of the event buffer for binary inputs. When it overflows, the oldest event is lost."""


@dataclass(eq=False, slots=True)
class Entry:
    """One point, with its raw number and its flags."""

    point: Dnp3Point
    group: int
    address: int
    event_class: int
    raw: float = 0.0
    flags: int = RESTART
    reported: float = 0.0
    """The raw number of its last event."""


class Value(NamedTuple):
    """A point's state at one time, which is in ms since 1970."""

    entry: Entry
    raw: float
    flags: int
    time_ms: int = 0


class Database:
    """An outstation's points and events.

    A binary input keeps all its events. An analog input, or an input with a `safe` value, keeps only its latest.
    """

    def __init__(self, settings: Dnp3Settings, first: Mapping[Point, float]) -> None:
        self._entries: dict[Point, Entry] = {}
        self.groups: dict[int, dict[int, Entry]] = {}
        """The points by their static group and their index, in the order of both."""
        placed = [(group_of(p.point_kind, settings.is_input(p)), p.address or 0, p) for p in settings.points]
        for group, address, point in sorted(placed, key=lambda each: each[:2]):
            default = 0 if not point.send else 2 if point.point_kind == "analog" else 1
            entry = Entry(point, group, address, default if point.event_class is None else point.event_class)
            self._entries[point] = self.groups.setdefault(group, {})[address] = entry
        self.withdraw(point for point in settings.points if not point.send)
        for known, raw in first.items():
            entry = self._entries[known]
            entry.raw, entry.reported, entry.flags = raw, raw, ONLINE
        self._latest: dict[Entry, Value] = {}
        self._history: dict[int, Value] = {}
        self._serials = count()
        self.overflowed = False
        self.fetched: dict[Point, float] = {}
        """For each input, the last raw number that the master has received."""
        self._guarded: dict[Entry, float] = {}
        """The points with a `safe` value that the master has received.

        Each has the time of its oldest change that the master has not yet received, or infinity if there is none.
        """

    def update(self, values: Mapping[Point, float], time_ms: int, now_s: float) -> None:
        """Stores new raw numbers. For NaN, the last number is kept and flagged. `now_s` is monotonic."""
        for point, raw in values.items():
            entry, flags = self._entries[point], ONLINE
            if raw != raw:
                raw, flags = entry.raw, COMMUNICATION_LOST if raw is STALE else 0
            if raw == entry.raw and flags == entry.flags:
                continue
            is_event = flags != entry.flags or abs((raw - entry.reported) * point.scale) > (entry.point.deadband or 0)
            entry.raw, entry.flags = raw, flags
            if entry in self._guarded:
                self._guarded[entry] = min(self._guarded[entry], now_s)
            if is_event and entry.event_class:
                entry.reported = raw
                self._add(Value(entry, raw, flags, time_ms))

    def withdraw(self, outputs: Iterable[Point]) -> None:
        """Flags outputs as holding no command. They stay online, as some masters operate no others."""
        for point in outputs:
            self._entries[point].raw, self._entries[point].flags = 0.0, ONLINE | RESTART

    def events(self, classes: Collection[int]) -> list[Value]:
        """The waiting events of these classes, the oldest first."""
        waiting = (*self._history.values(), *self._latest.values())
        return sorted((each for each in waiting if each.entry.event_class in classes), key=lambda each: each.time_ms)

    def waiting_classes(self, sent: Iterable[Value] = ()) -> set[int]:
        """The classes that have events other than those in `sent`."""
        known = set(map(id, sent))
        waiting = (*self._history.values(), *self._latest.values())
        return {each.entry.event_class for each in waiting if id(each) not in known}

    def deliver(self, values: Collection[Value], now_s: float) -> None:
        """Records that the master has received these static values and events, and discards the events."""
        if self._history:
            known = set(map(id, values))
            self._history = {serial: each for serial, each in self._history.items() if id(each) not in known}
        self.overflowed &= len(self._history) >= MAX_EVENTS
        inputs = [value for value in values if value.entry.point.send]
        for value in inputs:
            if self._latest.get(entry := value.entry) is value:
                del self._latest[entry]
            if entry.point.safe is not None:
                self._guarded[entry] = math.inf if (value.raw, value.flags) == (entry.raw, entry.flags) else now_s
        # A new dictionary, as another thread reads it.
        self.fetched = self.fetched | {
            each.entry.point: each.raw if each.flags & ONLINE else math.nan for each in inputs
        }

    @property
    def is_guarded(self) -> bool:
        """Whether the master has received a point with a `safe` value."""
        return bool(self._guarded)

    @property
    def behind_s(self) -> float:
        """The time of the oldest undelivered change of a point with a `safe` value, or infinity if there is none."""
        return min(self._guarded.values(), default=math.inf)

    def _add(self, event: Value) -> None:
        point = event.entry.point
        if point.point_kind == "analog" or point.safe is not None:
            self._latest[event.entry] = event
            return
        self._history[next(self._serials)] = event
        if len(self._history) > MAX_EVENTS:
            del self._history[next(iter(self._history))]
            self.overflowed = True
