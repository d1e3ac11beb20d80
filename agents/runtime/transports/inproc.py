"""Agents in the run's own process."""

from collections.abc import Mapping

from agents.runtime.host import AgentHost
from agents.runtime.protocol.frames import Answer, Order, Setup, as_sent
from agents.runtime.transports import Transport


class InProcessTransport(Transport):
    """Calls `count` agents of one kind directly, without sockets."""

    def __init__(self, count: int, kind: str) -> None:
        self._hosts = [AgentHost([kind]) for _ in range(count)]

    def exchange(self, orders: Mapping[int, Order]) -> dict[int, Answer]:
        return {
            number: self._hosts[number].handle(as_sent(order) if isinstance(order, Setup) else order)
            for number, order in orders.items()
        }
