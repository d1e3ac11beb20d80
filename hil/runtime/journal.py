"""The events and exchanges that the devices' threads report to the run."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

T = TypeVar("T")
REPEAT_S = 10.0


class Notice(NamedTuple):
    """An event of a device, such as a trip. `device` is empty if it concerns none in particular."""

    kind: str
    device: str
    detail: str


class Exchange(NamedTuple):
    """One read, write or error of a device, as a row of the table `exchanges`."""

    wall_ns: int
    device: str
    kind: str
    """`read`, `heard`, `served`, `written`, `withheld`, `safe` or `error`."""
    raws: Mapping[int, float | None]
    """By the point's number."""
    round_trip_ms: float | None
    error: str | None


class ExchangeLog:
    """Queues of events and exchanges. Any thread may add to them, and the run takes them out."""

    def __init__(self) -> None:
        self.notices: deque[Notice] = deque()
        self.recent: deque[tuple[float, Notice]] = deque(maxlen=100)
        self.exchanges: deque[Exchange] = deque()
        self._logged_s: dict[tuple[str, str, str], float] = {}

    def note(self, kind: str, device: str, detail: str, topic: str | None = None) -> None:
        """Adds an event. Of those with the same kind, device and `topic`, one in `REPEAT_S` seconds is kept."""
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
        """Adds an exchange, with the present time. `raws` has raw numbers by the point's number."""
        self.exchanges.append(Exchange(time.time_ns(), device, kind, raws, round_trip_ms, error))


def drain(queue: deque[T]) -> Iterator[T]:
    """Takes out the items that are in the queue now. Other threads may go on adding."""
    return (queue.popleft() for _ in range(len(queue)))
