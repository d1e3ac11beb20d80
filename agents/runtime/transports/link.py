"""What a run and a node share: a link that may lose messages, and the thread that keeps their heartbeats going."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable

TICK_S = 0.1


class Link(ABC):
    """A connection that carries whole messages and may lose some.

    It never blocks a sender, and reconnects by itself.
    """

    limits_size = False
    """Whether a broker on the way may refuse a large message."""

    def __init__(self) -> None:
        self.events: deque[tuple[str, str]] = deque(maxlen=100)
        """The link's recent events, each as a kind and a message."""
        self.trouble = ""
        """Why messages may not be arriving at present; empty if no cause is known."""
        self.fatal = False
        """Whether that cause is permanent."""
        self.dropped = 0

    @abstractmethod
    def send(self, address: str, data: bytes) -> None:
        """A run addresses a peer, NAME/BOOT. A node addresses a run, or with "" every run."""

    @abstractmethod
    def receive(self, timeout_s: float) -> tuple[str, bytes] | None:
        """The sender and the bytes of the next message, or None after `timeout_s`.

        For a run the sender is the peer, whose name is authenticated if the link is secured.
        """

    @abstractmethod
    def close(self) -> None:
        """Closes the link, after a short wait for messages that are still to be sent."""


class UptimeClock:
    """A clock in seconds that stops while this process is suspended, so that its peers do not seem to time out."""

    def __init__(self) -> None:
        self._last, self._total_s = time.monotonic(), 0.0

    def __call__(self) -> float:
        last, self._last = self._last, time.monotonic()
        self._total_s += min(self._last - last, 1.0)
        return self._total_s


class HeartbeatThread:
    """Calls `keep_alive` from a thread whenever nobody holds `lock`, which guards the link and the state machine."""

    def __init__(self, keep_alive: Callable[[], None]) -> None:
        self.lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=(keep_alive,), daemon=True, name="heartbeat")

    def start(self) -> None:
        self._thread.start()

    def _run(self, keep_alive: Callable[[], None]) -> None:
        while not self._stop.wait(2 * TICK_S):
            if self.lock.acquire(blocking=False):
                try:
                    keep_alive()
                finally:
                    self.lock.release()

    def stop(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(5.0)
