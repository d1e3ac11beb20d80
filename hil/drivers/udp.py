"""Packed numbers over UDP, as real-time simulators and Simulink send them."""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from selectors import EVENT_READ, DefaultSelector
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from agents.config.base import AnyCase
from agents.runtime.transports.credentials import is_loopback, parse_endpoint
from hil.driver import CannotListen, Driver, LinkLost, Readings
from hil.drivers.codec import NumberType, check_fits, pack, size_of, unpack
from hil.points import DeviceSettings, Endpoint, Peers, Point, check_listening, mirrored, peer_allowed
from hil.safety.locks import place_of

MAX_BYTES = 65_507
POLL_S = 0.1
ICMP_WAIT_S = 0.02
"""How long a safe value waits for the answer that the port is closed."""


class UdpPoint(Point):
    """A number in a UDP datagram."""

    type: NumberType = "float64"
    """Those that are sent make one datagram, and the others one, each in this order and without padding."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_fits(self.type, self.raw_limits)
        return self


class UdpSettings(DeviceSettings):
    """Packed numbers in datagrams."""

    listen: Endpoint | None = None
    """Where the device's datagrams arrive."""
    connect: Endpoint | None = None
    """Where ours go."""
    peers: Peers = Field(default_factory=list)
    """The addresses or networks that may send. Needed off loopback."""
    endian: Annotated[Literal["little", "big"], AnyCase] = "little"
    sequence: Annotated[Literal["uint8", "uint16", "uint32", "uint64"], AnyCase] | None = None
    """The type of a counter that begins each datagram, both ways. One that is not newer is dropped."""
    points: list[UdpPoint] = Field(min_length=1, max_length=MAX_BYTES // 8 - 1)

    @property
    def driver(self) -> str:
        return f"{__name__}:Udp"

    @property
    def sends_all(self) -> bool:
        return True

    @property
    def holds(self) -> Sequence[str]:
        return [f"udp {place_of(self.connect)}"] if self.connect else []

    def counterpart(self) -> "UdpSettings":
        if not all(is_loopback(parse_endpoint(end)[0]) for end in filter(None, (self.listen, self.connect))):
            raise ValueError("an emulated device is on loopback; use 127.0.0.1")
        ends: dict[str, object] = {"listen": self.connect, "connect": self.listen, "peers": []}
        keys: dict[str, Any] = dict(self) | ends | {"points": list(map(mirrored, self.points))}
        return EmulatedUdpSettings.model_construct(**keys)

    @model_validator(mode="after")
    def _has_its_ends(self) -> Self:
        check_listening(self.listen, self.peers)
        if self.connect is None and any(point.send for point in self.points):
            raise ValueError("has points to send, so it needs `connect`, the device's HOST:PORT")
        if self.listen is None and not all(point.send for point in self.points):
            raise ValueError("has points to receive, so it needs `listen`, our HOST:PORT")
        return self


def _address(endpoint: str) -> tuple[socket.AddressFamily, tuple]:
    host, port = parse_endpoint(endpoint)
    found = socket.getaddrinfo(host.strip("[]"), port, socket.AF_INET6 if ":" in host else socket.AF_INET)[0]
    return found[0], found[4]


class Udp(Driver[UdpSettings]):
    """The UDP driver. Nothing confirms a datagram, and a closed port shows only by its host's ICMP message."""

    confirms = False
    _in: socket.socket | None = None
    _out: socket.socket | None = None
    _listener: threading.Thread | None = None
    _newest: int | None = None
    _sent, _newest_s, _last, _fault = 0, 0.0, b"", ""

    def open(self) -> None:
        settings = self.settings
        self._endian = "<" if settings.endian == "little" else ">"
        self._types: dict[Point, str] = {point: point.type for point in settings.points}
        head = size_of(settings.sequence) if settings.sequence else 0
        self._offsets = list(accumulate((size_of(self._types[point]) for point in self.incoming), initial=head))
        if settings.connect:
            family, address = _address(settings.connect)
            self._out = socket.socket(family, socket.SOCK_DGRAM)
            self._out.settimeout(settings.timeout_s)
            # Only a connected socket is told of ICMP errors.
            with self._sending():
                self._out.connect(address)
        if settings.listen:
            family, address = _address(settings.listen)
            self._in = socket.socket(family, socket.SOCK_DGRAM)
            self._in.settimeout(POLL_S)
            try:
                self._in.bind(address)
            except OSError as error:
                raise CannotListen(f"cannot listen on {settings.listen}: {error.strerror}") from error
            self._listener = threading.Thread(target=self._listen, args=(self._in,), daemon=True)
            self._listener.start()

    def read(self) -> Readings:
        if self._out is not None:
            self._check_port(0.0)
        return {}

    def write(self, values: Mapping[Point, float]) -> None:
        assert self._out is not None
        parts = [pack(self._types[point], values[point], self._endian) for point in self.outgoing]
        if kind := self.settings.sequence:
            self._sent += 1
            parts.insert(0, (self._sent % 256 ** size_of(kind)).to_bytes(size_of(kind), self.settings.endian))
        with self._sending():
            self._out.send(b"".join(parts))
        self._check_port(0.0)

    def rest(self, safe: Mapping[Point, float]) -> None:
        # A datagram may be lost, and this one may be the last.
        for _ in range(3):
            self.write(safe)
        self._check_port(ICMP_WAIT_S)

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        if not self._last or point not in self.incoming:
            return "", self._fault
        place = self.incoming.index(point)
        data, other = self._last[self._offsets[place] : self._offsets[place + 1]], "<" if self._endian == ">" else ">"
        swapped = not plausible(unpack(self._types[point], data, self._endian))
        swapped = swapped and plausible(unpack(self._types[point], data, other))
        return data.hex(" "), f"try endian: {'little' if other == '<' else 'big'}" if swapped else ""

    def close(self) -> None:
        sockets, self._in, self._out = (self._in, self._out), None, None
        if self._listener is not None:
            self._listener.join(1.0)
        for each in filter(None, sockets):
            each.close()

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except ConnectionError as error:
            raise LinkLost(f"the UDP port {self.settings.connect} is closed") from error
        except OSError as error:
            raise LinkLost(f"{self.settings.connect} cannot be reached: {error.strerror or error}") from error

    def _check_port(self, wait_s: float) -> None:
        """Raises LinkLost if an earlier datagram was refused. What the device sends to this socket is discarded."""
        assert self._out is not None
        with self._sending(), DefaultSelector() as selector:
            selector.register(self._out, EVENT_READ)
            if selector.select(wait_s):
                self._out.recv(MAX_BYTES)

    def _listen(self, own: socket.socket) -> None:
        while self._in is own:
            try:
                data, sender = own.recvfrom(MAX_BYTES)
            except OSError:
                continue
            if not peer_allowed(self.settings.peers, sender[0]):
                self._drop(f"a datagram came from {sender[0]}, which is not among the `peers`")
            elif len(data) != self._offsets[-1]:
                self._drop(f"a datagram has {len(data)} bytes, but the points make {self._offsets[-1]}")
            elif self._is_newer(data[: self._offsets[0]]):
                self._last, fields = data, zip(self.incoming, self._offsets, self._offsets[1:], strict=False)
                self.heard({point: unpack(self._types[point], data[a:b], self._endian) for point, a, b in fields})

    def _drop(self, why: str) -> None:
        self._fault = why
        self.warn(why)

    def _is_newer(self, head: bytes) -> bool:
        """Counters wrap, and after a silence the sender may have started again."""
        number, size, now_s = int.from_bytes(head, self.settings.endian), 256 ** len(head), time.monotonic()
        known = head and self._newest is not None and now_s - self._newest_s < self.settings.timeout_s
        if (known and not 0 < (number - (self._newest or 0)) % size < size // 2) or (head and number == self._newest):
            return False
        self._newest, self._newest_s = number, now_s
        return True


class EmulatedUdpSettings(UdpSettings):
    """The settings of the device's end of a UDP link, for the emulator."""

    @property
    def driver(self) -> str:
        return f"{__name__}:EmulatedUdp"


class EmulatedUdp(Udp):
    """The device's end. Like a real device, it goes on listening and sending while the run's port is closed."""

    @contextmanager
    def _sending(self) -> Iterator[None]:
        with suppress(ConnectionError):
            yield
