"""What the protocols over TCP share: the keys of a link, and the socket that a server listens on."""

import socket
from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from agents.runtime.transports.credentials import is_loopback, parse_endpoint
from hil.driver import CannotListen
from hil.points import DeviceSettings, Endpoint, Peers, check_listening, mirrored
from hil.safety.locks import place_of

CLIENT_PERIOD_S = 1.0


class TcpLinkSettings(DeviceSettings):
    """A device at the other end of a TCP connection. Give one of `listen` and `connect`."""

    listen: Endpoint | None = None
    """gridloop is the server, on this HOST:PORT."""
    connect: Endpoint | None = None
    """gridloop is the client of this HOST:PORT."""
    peers: Peers = Field(default_factory=list)
    """The addresses or networks that may connect. Needed to listen off loopback without authentication."""

    @property
    def serves(self) -> bool:
        return bool(self.listen)

    @property
    def authenticated(self) -> bool:
        """Whether a client must prove who it is, so that no `peers` are needed."""
        return False

    @property
    def period_s(self) -> float:
        return self.period or (0.0 if self.serves else CLIENT_PERIOD_S)

    @property
    def holds(self) -> Sequence[str]:
        # A listening port needs no lock, as no second process can bind it.
        return [f"{self.protocol} at {place_of(self.connect)}"] if self.connect else []

    def counterpart(self) -> Self:
        if not is_loopback(parse_endpoint(self.listen or self.connect or "")[0]):
            raise ValueError("an emulated device is on loopback; use `listen` or `connect` with 127.0.0.1")
        ends = {"listen": self.connect, "connect": self.listen, "timeout": self.timeout_s}
        return self.model_copy(update={**ends, "peers": [], "points": list(map(mirrored, self.points))})

    @model_validator(mode="after")
    def _one_end(self) -> Self:
        if bool(self.listen) == bool(self.connect):
            raise ValueError("give exactly one of `listen` and `connect`")
        if self.peers and not self.listen:
            raise ValueError("`peers` are those who may connect to `listen`; remove them")
        if not self.authenticated:
            check_listening(self.listen, self.peers)
        return self


def listening_socket(listen: str) -> socket.socket:
    """A TCP socket that listens on HOST:PORT. Raises CannotListen."""
    host, port = parse_endpoint(listen)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise CannotListen(f"cannot listen on {listen}: {str(error.strerror).partition(' (while')[0]}") from error
