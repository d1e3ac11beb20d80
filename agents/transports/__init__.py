"""How a run reaches its agents. A transport carries frames and decides nothing."""

from collections.abc import Sequence
from typing import Protocol

from agents.protocol import Frame


class TransportError(Exception):
    """An agent died, stayed silent or could not be understood."""


class Transport(Protocol):
    def exchange(self, frames: Sequence[Frame]) -> list[Frame]:
        """Give each agent its frame, and return their answers in the same order."""

    def close(self) -> None:
        """End the agents."""
