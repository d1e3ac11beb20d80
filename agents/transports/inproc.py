"""Agents in the run's own process."""

from collections.abc import Mapping

from agents.host import Host
from agents.transports import Transport
from agents.wire.frames import Answer, Order, Setup, as_sent


class InProcess(Transport):
    def __init__(self, count: int, kind: str) -> None:
        self._hosts = [Host([kind]) for _ in range(count)]

    def exchange(self, orders: Mapping[int, Order]) -> dict[int, Answer]:
        return {
            number: self._hosts[number].handle(as_sent(order) if isinstance(order, Setup) else order)
            for number, order in orders.items()
        }
