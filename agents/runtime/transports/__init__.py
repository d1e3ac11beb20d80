"""How a run reaches its agents. A transport carries orders and answers, and decides nothing."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from agents.interface.controller import Event
from agents.runtime.protocol.frames import Answer, Order


class TransportError(Exception):
    """An agent did not answer or could not be restored, or the link could not be opened."""


class Transport(ABC):
    """The connection from a run to all its agents."""

    dropped_frames = 0
    """The number of received frames that could not be decoded."""
    notes: Sequence[str] = ()

    @abstractmethod
    def exchange(self, orders: Mapping[int, Order]) -> dict[int, Answer]:
        """Sends the orders, and returns the answers in the same sequence. With a Failure, others may be missing."""

    def incidents(self) -> Sequence[Event]:
        """What has happened to the nodes since the last call."""
        return ()

    def close(self) -> None:  # noqa: B027
        """Releases the agents."""
