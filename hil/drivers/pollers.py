"""Tracks the clients of one of our servers: which values each one holds, and when one is gone.

A client is a persistent connection or, as some connect anew for each request, a host. Times are monotonic seconds.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from hil.points import Point

REGULAR_REPEATS = 3
"""A client that makes one request this often is a regular one, and not a single query by a diagnostic tool."""


@dataclass
class _RepeatCounter:
    is_regular: bool = False
    counts: Counter[Hashable] = field(default_factory=Counter)

    def add(self, request: Hashable) -> None:
        if not self.is_regular:
            self.counts[request] += 1
            self.is_regular = self.counts[request] >= REGULAR_REPEATS


@dataclass
class _Poller:
    reads: _RepeatCounter = field(default_factory=_RepeatCounter)
    held: dict[Point, tuple[float, float]] = field(default_factory=dict)
    """The time of its last read of each point, and the raw value that it got."""
    polled_s: float = math.inf
    """When it last read. Infinite once it has been reported as lost."""


class Pollers:
    """The clients that read points with a safe value. One client's reads never count for another."""

    def __init__(self, timeout_s: float, lost: Callable[[str], None]) -> None:
        self._timeout_s, self._lost = timeout_s, lost
        self._polled_s = math.inf
        self._connections: defaultdict[Hashable, _Poller] = defaultdict(_Poller)
        self._hosts: defaultdict[str, _Poller] = defaultdict(_Poller)

    def polled(
        self, connection: Hashable, host: str, read: Hashable, raws: Mapping[Point, float], now_s: float
    ) -> None:
        """Notes a read, whose answer had the values `raws`."""
        own, shared, self._polled_s = self._connections[connection], self._hosts[host], now_s
        was_persistent = own.reads.is_regular
        for poller in (own,) if was_persistent else (own, shared):
            poller.reads.add(read)
            poller.held.update({point: (now_s, raw) for point, raw in raws.items()})
            poller.polled_s = now_s
        if own.reads.is_regular and not was_persistent:
            shared.held = {point: entry for point, entry in shared.held.items() if point not in own.held}
            shared.polled_s = math.inf
            shared.reads = shared.reads if shared.held else _RepeatCounter()

    def oldest_values(self) -> dict[Point, float]:
        """For each point, the raw value at the regular client whose last read of it is the oldest."""
        entries = [entry for poller in self._regular() for entry in poller.held.items()]
        return {point: raw for point, (_, raw) in sorted(entries, key=lambda entry: -entry[1][0])}

    def closed(self, connection: Hashable, host: str) -> None:
        """The client of a persistent connection keeps its values, until its host connects again and reads them."""
        poller = self._connections.pop(connection, None)
        if poller is not None and poller.reads.is_regular:
            self._hosts[host].held.update(poller.held)
            self._hosts[host].reads.is_regular = True
            if poller.polled_s < math.inf:
                self._lost("the client that reads its values has closed the connection")

    def check(self, now_s: float) -> None:
        """Reports a client that has stopped reading."""
        silent = [poller for poller in self._regular() if now_s - poller.polled_s > self._timeout_s]
        for poller in silent:
            poller.polled_s = math.inf
        if silent or now_s - self._polled_s > self._timeout_s:
            self._lost(f"its client has not read the values within the `timeout` of {self._timeout_s:g} s")

    def _regular(self) -> list[_Poller]:
        return [poller for poller in (*self._connections.values(), *self._hosts.values()) if poller.reads.is_regular]


class StopSource:
    """The connection on which the emergency stop was last written. It is lost when a regular client closes it."""

    def __init__(self, lost: Callable[[], None]) -> None:
        self._lost = lost
        self._connection: Hashable = None
        self._requests: defaultdict[Hashable, _RepeatCounter] = defaultdict(_RepeatCounter)

    def requested(self, connection: Hashable, request: Hashable, wrote_stop: bool) -> None:
        """Notes a request that was carried out, and whether it wrote the emergency stop."""
        self._requests[connection].add(request)
        if wrote_stop:
            self._connection = connection

    def closed(self, connection: Hashable) -> None:
        if self._requests.pop(connection, _RepeatCounter()).is_regular and connection is self._connection:
            self._lost()
