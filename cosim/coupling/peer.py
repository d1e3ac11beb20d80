"""The interface for calling another simulator, in this process, in a child process or over a socket.

A call blocks mosaik's event loop until it is answered. So simulators take their turns in one order however they
were started, and the deadline of one never runs while another is at work.
"""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from mosaik_api_v3 import MosaikProxy

from agents.config.base import show_seconds
from cosim.core.interrupts import Interrupts, Stopped

POLL_S = 0.05
INTERRUPTED_STOP_S = 2.0


class PeerError(Exception):
    """A simulator's failure. The message is written to follow its name, as in "closed its connection"."""


class Timeout:
    """The deadline of each call to a simulator. Ctrl-C also ends a wait."""

    def __init__(self, timeout_s: float, interrupts: Interrupts) -> None:
        self._timeout_s, self._interrupts = timeout_s, interrupts

    def polls(self, missed: str = "gave no answer") -> Iterator[float]:
        """How long to wait for each try. Raises PeerError at the deadline, and Stopped on Ctrl-C."""
        deadline = time.monotonic() + self._timeout_s
        while time.monotonic() < deadline:
            if self._interrupts.requested:
                raise Stopped
            yield POLL_S
        raise PeerError(f"{missed} within its `timeout` of {show_seconds(self._timeout_s)}")

    def for_stopping(self) -> "Timeout":
        """The timeout for stopping. After Ctrl-C, a simulator gets a short time to save its results."""
        return Timeout(min(self._timeout_s, INTERRUPTED_STOP_S), Interrupts()) if self._interrupts.requested else self


class Peer(Protocol):
    """The connection to another simulator. Each method may raise PeerError."""

    def open(self, mosaik: MosaikProxy) -> None:
        """Starts or connects to the simulator. `mosaik` answers the simulator's own requests."""

    async def call(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def close(self) -> None:
        """Calls the simulator's `finalize` if it still answers, and frees its thread, socket or process."""
