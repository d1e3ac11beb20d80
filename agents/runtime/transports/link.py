"""What a run and a node share: a link that may lose bytes, and the thread that keeps their heartbeats going."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

TICK_S = 0.1


class Link(ABC):
    """It never blocks a sender, and mends its connection by itself."""

    limits_size = False
    """Whether a broker on the way may refuse a large message."""

    def __init__(self) -> None:
        self.news: deque[tuple[str, str]] = deque(maxlen=100)
        """What has happened to it, as a kind and a sentence."""
        self.trouble = ""
        """Why it may not be getting through at present."""
        self.fatal = False
        """Whether waiting cannot mend that."""
        self.dropped = 0

    @abstractmethod
    def send(self, address: str, data: bytes) -> None:
        """A run addresses a peer, NAME/BOOT. A node addresses a run, or with "" every run."""

    @abstractmethod
    def receive(self, timeout_s: float) -> tuple[str, bytes] | None:
        """A run is also told the peer, whose name the link vouches for as far as it is secured."""

    @abstractmethod
    def close(self) -> None:
        """What is still to be sent gets a moment to leave."""


class UptimeClock:
    """Seconds in which this process was running, so that one that was suspended does not blame its peers."""

    def __init__(self) -> None:
        self._last, self._total_s = time.monotonic(), 0.0

    def __call__(self) -> float:
        last, self._last = self._last, time.monotonic()
        self._total_s += min(self._last - last, 1.0)
        return self._total_s


class HeartbeatThread:
    """Calls `attend` from a thread whenever nobody holds `lock`, which guards the link and the state machine."""

    def __init__(self, attend: Callable[[], None]) -> None:
        self.lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=(attend,), daemon=True, name="heartbeat")

    def start(self) -> None:
        self._thread.start()

    def _run(self, attend: Callable[[], None]) -> None:
        while not self._stop.wait(2 * TICK_S):
            if self.lock.acquire(blocking=False):
                try:
                    attend()
                finally:
                    self.lock.release()

    def stop(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(5.0)
