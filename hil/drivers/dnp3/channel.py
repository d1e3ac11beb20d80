"""A master's connection to its outstation, on which it makes one request at a time."""

import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dnp3.application.fragment import ResponseFragment
from dnp3.application.parser import ParseError, parse_response
from dnp3.core.enums import FunctionCode

from agents.runtime.transports.credentials import parse_endpoint
from hil.driver import DeviceError, LinkLost
from hil.drivers.dnp3 import objects
from hil.drivers.dnp3.link import Link
from hil.drivers.dnp3.objects import CONFIRM, FINAL, FIRST, SEQUENCE, UNSOLICITED
from hil.drivers.dnp3.settings import Dnp3Settings

MAX_FRAGMENTS = 2000
"""The most fragments in one response. This is enough for 65,536 points of each type."""


class Channel:
    """A connection that is open from its creation until `close`. It confirms each response that requests it."""

    def __init__(
        self, settings: Dnp3Settings, unsolicited: Callable[[ResponseFragment], None], drop: Callable[[str], None]
    ) -> None:
        """`unsolicited` is called with each unsolicited response, and `drop` for each discarded message."""
        self._settings, self._unsolicited, self._drop = settings, unsolicited, drop
        self._link = Link(settings.master_address, settings.outstation_address, True, self._send, drop)
        self._sequence, self._fragments = 0, deque[bytes]()
        host, port = parse_endpoint(settings.connect or "")
        try:
            self._socket = socket.create_connection((host.strip("[]"), port), settings.timeout_s)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if settings.tls:
                self._socket = settings.tls.context(False).wrap_socket(self._socket, server_hostname=host.strip("[]"))
        except OSError as error:
            raise LinkLost(f"cannot connect to {settings.connect}: {error.strerror or error}") from error

    def ask(self, function: FunctionCode, body: bytes) -> list[ResponseFragment]:
        """Sends a request, and returns the fragments of its response. Each must arrive within `timeout`."""
        self._sequence = self._sequence + 1 & SEQUENCE
        self._link.send(bytes([FIRST | FINAL | self._sequence, function]) + body)
        responses = [self._response(FIRST | self._sequence)]
        while not responses[-1].is_final:
            if len(responses) >= MAX_FRAGMENTS:
                raise DeviceError(f"{self._settings.connect} sends a response that does not end")
            responses.append(self._response(responses[-1].sequence + 1 & SEQUENCE))
        return responses

    def close(self) -> None:
        self._socket.close()

    def _response(self, wanted: int) -> ResponseFragment:
        """The next fragment whose first byte has the `wanted` sequence number and flag `FIRST`."""
        deadline_s = time.monotonic() + self._settings.timeout_s
        while True:
            data = self._next_fragment(deadline_s)
            try:
                response = parse_response(data)
            except ParseError:
                self._drop("a fragment that is not a response")
                continue
            if not data[0] & UNSOLICITED and data[0] & (FIRST | SEQUENCE) != wanted:
                self._drop("a response with a wrong sequence number")
            elif response.truncation:
                self._drop(f"a malformed response ({response.truncation.reason.value.replace('_', ' ')})")
            elif any(_lacks_indices(block.header.group, block.header.qualifier) for block in response.objects):
                self._drop("a response with values that name no point")
            else:
                if data[0] & CONFIRM:
                    self._link.send(bytes([FIRST | FINAL | data[0] & (UNSOLICITED | SEQUENCE), FunctionCode.CONFIRM]))
                if not data[0] & UNSOLICITED:
                    return response
                self._unsolicited(response)

    def _next_fragment(self, deadline_s: float) -> bytes:
        while not self._fragments:
            with self._using_socket():
                if (left_s := deadline_s - time.monotonic()) <= 0:
                    raise TimeoutError
                self._socket.settimeout(left_s)
                if not (chunk := self._socket.recv(65_536)):
                    raise ConnectionError
            self._fragments += self._link.receive(chunk)
        return self._fragments.popleft()

    def _send(self, data: bytes) -> None:
        with self._using_socket():
            self._socket.settimeout(self._settings.timeout_s)
            self._socket.sendall(data)

    @contextmanager
    def _using_socket(self) -> Iterator[None]:
        settings = self._settings
        try:
            yield
        except TimeoutError:
            hint = "" if self._link.frames else "; check `outstation_address` and `master_address`"
            raise DeviceError(f"{settings.connect} gave no answer within {settings.timeout_s:g} s{hint}") from None
        except OSError as error:
            cause = f" ({error.reason})" if isinstance(error, ssl.SSLError) else ""
            raise LinkLost(f"{settings.connect} has closed the connection{cause}") from error


def _lacks_indices(group: int, qualifier: int) -> bool:
    is_of_points = group in objects.NAMES or group in objects.STATIC_GROUPS
    return is_of_points and qualifier not in (*objects.RANGES, *objects.INDEXED)
