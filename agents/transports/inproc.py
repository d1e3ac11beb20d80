"""Agents in the run's own process."""

from collections.abc import Sequence

from agents.host import Host
from agents.protocol import Frame, Setup, decode, encode


class InProcess:
    def __init__(self, count: int, kind: str) -> None:
        self.hosts = [Host(kind) for _ in range(count)]

    def exchange(self, frames: Sequence[Frame]) -> list[Frame]:
        # The set-up goes through the encoding, so that an agent gets the same read-only copy as a node does.
        return [
            host.handle(decode(encode(frame)) if isinstance(frame, Setup) else frame)
            for host, frame in zip(self.hosts, frames, strict=True)
        ]

    def close(self) -> None:
        self.hosts.clear()
