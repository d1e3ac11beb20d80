"""What it takes to call a simulator, wherever it runs.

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
    """The message goes on from the simulator's name, as in "closed its connection"."""


class Timeout:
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
        """A simulator may save its results even after Ctrl-C, if it is quick."""
        return Timeout(min(self._timeout_s, INTERRUPTED_STOP_S), Interrupts()) if self._interrupts.requested else self


class Peer(Protocol):
    """Each method raises PeerError."""

    def open(self, mosaik: MosaikProxy) -> None:
        """`mosaik` answers the simulator's own requests."""

    async def call(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any: ...

    def close(self) -> None:
        """Let it finalize if it still answers, and leave nothing of it behind."""
