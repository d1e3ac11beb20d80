"""What the devices' threads have to tell: events, and every exchange."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")
REPEAT_S = 10.0


class Notice(NamedTuple):
    kind: str
    device: str
    detail: str


class Exchange(NamedTuple):
    wall_ns: int
    device: str
    kind: str
    """`read`, `heard`, `served`, `written`, `withheld`, `safe` or `error`."""
    raws: Mapping[int, float | None]
    """By the point's number."""
    round_trip_ms: float | None
    error: str | None


class ExchangeLog:
    def __init__(self) -> None:
        self.notices: deque[Notice] = deque()
        self.recent: deque[tuple[float, Notice]] = deque(maxlen=100)
        self.exchanges: deque[Exchange] = deque()
        self._logged_s: dict[tuple[str, str, str], float] = {}

    def note(self, kind: str, device: str, detail: str, topic: str | None = None) -> None:
        """Of one `topic`, only one notice in a while is kept."""
        if topic is not None:
            if time.monotonic() < self._logged_s.get((kind, device, topic), -REPEAT_S) + REPEAT_S:
                return
            self._logged_s[kind, device, topic] = time.monotonic()
        self.notices.append(notice := Notice(kind, device, detail))
        self.recent.append((time.time(), notice))

    def record(
        self,
        device: str,
        kind: str,
        raws: Mapping[int, float | None],
        round_trip_ms: float | None = None,
        error: str | None = None,
    ) -> None:
        self.exchanges.append(Exchange(time.time_ns(), device, kind, raws, round_trip_ms, error))


def drain(queue: deque[T]) -> Iterator[T]:
    """What is in it now. Other threads may go on adding."""
    return (queue.popleft() for _ in range(len(queue)))
