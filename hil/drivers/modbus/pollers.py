"""Tells when a client that reads a server's set-points is gone. Times are monotonic seconds."""

import math
from collections import Counter
from collections.abc import Callable, Hashable

STEADY_POLLS = 3
"""A connection that repeats one read this often is a lasting one. Other clients connect anew for each request."""


class Pollers:
    def __init__(self, timeout_s: float, lost: Callable[[str], None]) -> None:
        self._timeout_s, self._lost = timeout_s, lost
        self._polled_s = math.inf
        self._reads: dict[Hashable, Counter[Hashable]] = {}
        self._lasting: dict[Hashable, float] = {}
        """When each lasting connection last read. Another client's reads must not hide that it has stopped."""

    def polled(self, connection: Hashable, read: Hashable, now_s: float) -> None:
        self._polled_s = now_s
        if connection not in self._lasting:
            reads = self._reads.setdefault(connection, Counter())
            reads[read] += 1
            if reads[read] < STEADY_POLLS:
                return
            del self._reads[connection]
        self._lasting[connection] = now_s

    def closed(self, connection: Hashable) -> None:
        self._reads.pop(connection, None)
        if self._lasting.pop(connection, None) is not None:
            self._lost("the client that reads its values has closed the connection")

    def check(self, now_s: float) -> None:
        silent = [each for each, polled_s in self._lasting.items() if now_s - polled_s > self._timeout_s]
        for connection in silent:
            del self._lasting[connection]
        if silent or now_s - self._polled_s > self._timeout_s:
            self._lost(f"its client has not read the values within the `timeout` of {self._timeout_s:g} s")
