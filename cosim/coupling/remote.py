"""A simulator at the other end of a socket. A message is four bytes of length, then `[type, id, content]` in JSON."""

import contextlib
import itertools
import json
import socket
import time
from collections.abc import Iterator, Sequence
from typing import Any

from mosaik_api_v3 import MosaikProxy
from mosaik_api_v3.connection import FAILURE, REQUEST, SUCCESS

from cosim.coupling.peer import PeerError, Timeout
from cosim.scenario.simulators import SimulatorSettings, host_and_port

MAX_MESSAGE_BYTES = 2**27
_REQUESTS = ("get_progress", "get_related_entities", "get_data", "set_data", "set_event")
_NOT_MOSAIK = "sent something that is not mosaik's protocol"


class RemoteSimulator:
    """The `Peer` for a simulator that listens at an address. It may be started before or after the run."""

    def __init__(self, settings: SimulatorSettings, timeout: Timeout) -> None:
        self._settings, self._timeout = settings, timeout
        self._socket: socket.socket | None = None
        self._numbers = itertools.count()
        self._busy = False

    def open(self, mosaik: MosaikProxy) -> None:
        self._mosaik, self._socket = mosaik, self._connect_socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def call(self, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._busy, polls, number = True, self._timeout.polls(), next(self._numbers)
        self._send([REQUEST, number, [method, args, kwargs]], polls)
        while (message := self._receive(polls))[0] == REQUEST:
            self._send(await self._serve(*message[1:]), polls)
        kind, answered, content = message
        if answered != number or kind not in (SUCCESS, FAILURE):
            raise PeerError(_NOT_MOSAIK)
        self._busy = False
        if kind == FAILURE:
            cause = ": ".join(map(str, content[:2])) if isinstance(content, list) else content
            raise PeerError(f"raised {cause!s:.1000}")
        return content

    def close(self) -> None:
        if self._socket is None:
            return
        with self._socket, contextlib.suppress(PeerError):
            if not self._busy:
                self._send([REQUEST, next(self._numbers), ["stop", [], {}]], self._timeout.for_stopping().polls())

    def _connect_socket(self) -> socket.socket:
        address = host_and_port(self._settings.connect or "")
        polls = self._timeout.polls(f"could not be reached at {self._settings.connect}")
        while True:
            wait_s = next(polls)
            try:
                return socket.create_connection(address, timeout=min(2.0, self._settings.timeout))
            except socket.gaierror as error:
                raise PeerError(f"could not be reached, as there is no host {address[0]}") from error
            except OSError:
                time.sleep(wait_s)

    def _lost(self) -> PeerError:
        return PeerError("closed its connection")

    async def _serve(self, number: Any, request: Any) -> list[Any]:
        try:
            method, args, kwargs = request
            if method not in _REQUESTS:
                raise ValueError(f"mosaik has no request {method!r:.60}")
            return [SUCCESS, number, await getattr(self._mosaik, method)(*args, **kwargs)]
        except Exception as error:
            return [FAILURE, number, [type(error).__name__, str(error)]]

    def _send(self, message: list[Any], polls: Iterator[float]) -> None:
        assert self._socket is not None
        try:
            body = json.dumps(message, default=lambda array: array.tolist()).encode()
        except (AttributeError, TypeError) as error:
            raise PeerError(f"cannot be sent an input that is not JSON ({error})") from error
        left = memoryview(len(body).to_bytes(4, "big") + body)
        while left:
            self._socket.settimeout(next(polls))
            try:
                left = left[self._socket.send(left) :]
            except TimeoutError:
                continue
            except OSError as error:
                raise self._lost() from error

    def _receive(self, polls: Iterator[float]) -> tuple[Any, Any, Any]:
        if (size := int.from_bytes(self._read(4, polls), "big")) > MAX_MESSAGE_BYTES:
            raise PeerError(_NOT_MOSAIK)
        try:
            kind, number, content = json.loads(self._read(size, polls))
        except (ValueError, TypeError, RecursionError) as error:
            raise PeerError(_NOT_MOSAIK) from error
        return kind, number, content

    def _read(self, size: int, polls: Iterator[float]) -> bytearray:
        assert self._socket is not None
        data = bytearray()
        while len(data) < size:
            self._socket.settimeout(next(polls))
            try:
                part = self._socket.recv(min(size - len(data), 2**20))
            except TimeoutError:
                continue
            except OSError as error:
                raise self._lost() from error
            if not part:
                raise self._lost()
            data += part
        return data
