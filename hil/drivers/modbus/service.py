"""A server's end: one thread that answers a port or a serial line from a bank of registers."""

import selectors
import socket
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Protocol

import serial
from pymodbus.exceptions import ModbusException
from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU

from agents.transports.access import parse_endpoint
from hil.driver import CannotListen, DeviceError, Driver, Readings, S
from hil.drivers.modbus import frames
from hil.drivers.modbus.frames import Refused
from hil.drivers.modbus.settings import BIT_TABLES, LinkSettings
from hil.points import Point, admits

MOST_CONNECTIONS = 32
POLL_S = 0.05
_TABLES = {2: "discrete", 4: "input"} | dict.fromkeys((1, 5, 15), "coil") | dict.fromkeys((3, 6, 16, 22, 23), "holding")
"""By function code."""


class Bank(Protocol):
    """Two bytes an address. Both calls come from the service's thread, and may raise Refused."""

    def fetch(self, unit: int, table: str, address: int, count: int) -> bytes: ...

    def store(self, unit: int, table: str, address: int, data: bytes) -> None: ...


class _Datastore:
    """A bank, as pymodbus's requests call it."""

    def __init__(self, bank: Bank) -> None:
        self._bank = bank

    async def async_getValues(self, unit: int, function: int, address: int, count: int = 1) -> Sequence[int]:
        values = frames.words(self._bank.fetch(unit, _TABLES[function], address, count))
        return list(map(bool, values)) if _TABLES[function] in BIT_TABLES else values

    async def async_setValues(self, unit: int, function: int, address: int, values: Sequence[int]) -> None:
        self._bank.store(unit, _TABLES[function], address, frames.joined(values))


class Service:
    """It serves from when it is made until `close`."""

    def __init__(self, settings: LinkSettings, bank: Bank, warn: Callable[[str], None]) -> None:
        self._settings, self._warn = settings, warn
        self._units: Collection[int] = settings.units
        self._datastore: Any = _Datastore(bank)
        self._decoder = DecodePDU(is_server=True)
        self._closing = threading.Event()
        self._failure: Exception | None = None
        end = frames.open_line(settings, CannotListen) if settings.serial else self._bind(settings.listen or "")
        self._thread = threading.Thread(target=self._run, args=(end,), name=f"{settings.name} server", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raises what has ended the service, if anything has."""
        if isinstance(self._failure, OSError):
            raise DeviceError(f"lost {self._settings.serial or self._settings.listen}: {self._failure}")
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._closing.set()
        self._thread.join(self._settings.timeout_s + 1.0)

    @staticmethod
    def _bind(listen: str) -> socket.socket:
        host, port = parse_endpoint(listen)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            return socket.create_server((host.strip("[]"), port), family=family)
        except OSError as error:
            raise CannotListen(f"cannot listen on {listen}: {str(error.strerror).partition(' (while')[0]}") from error

    def _run(self, end: socket.socket | serial.Serial) -> None:
        try:
            with end:
                self._serve_port(end) if isinstance(end, socket.socket) else self._serve_line(end)
        except Exception as error:
            self._failure = error

    def _answer(self, unit: int, pdu: bytes) -> bytes:
        function = pdu[0]
        try:
            if unit not in self._units:
                raise Refused(frames.NO_SUCH_UNIT, f"a request for unit {unit}, as we are {sorted(self._units)}")
            if function not in _TABLES:
                raise Refused(frames.ILLEGAL_FUNCTION, f"function {function}, which is not served")
            try:
                request = self._decoder.decode(pdu)
            except ModbusException:
                raise Refused(frames.ILLEGAL_VALUE, f"a malformed request ({pdu[:12].hex(' ')})") from None
            # The datastore never waits, so the coroutine ends in its first step and needs no event loop.
            request.datastore_update(self._datastore, unit).send(None)
        except StopIteration as done:
            return bytes([done.value.function_code]) + self._decoder.encode(done.value)
        except Refused as refusal:
            self._warn(f"refused {refusal}")
            return bytes([function | 0x80, refusal.code])
        raise AssertionError("a request waited")

    def _serve_line(self, line: serial.Serial) -> None:
        framer, buffer = FramerRTU(self._decoder), b""
        while not self._closing.is_set():
            chunk = line.read(line.in_waiting or 1)
            frame, buffer = frames.split_rtu(buffer + chunk, self._units, self._decoder, ended=not chunk)
            # An exception is an answer, such as the echo of our own, and answering it would never end.
            if frame and frame[1] < 0x80:
                answer = self._answer(frame[0], frame[1:])
                time.sleep(frames.frame_gap_s(self._settings))
                line.write(framer.encode(answer, frame[0], 0))

    def _serve_port(self, listener: socket.socket) -> None:
        buffers: dict[socket.socket, bytes] = {}
        """The connection that has been silent longest comes first."""

        def drop(connection: socket.socket) -> None:
            buffers.pop(connection, None)
            selector.unregister(connection)
            connection.close()

        with selectors.DefaultSelector() as selector, ExitStack() as closing:
            closing.callback(lambda: list(map(drop, list(buffers))))
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ)
            while not self._closing.is_set():
                for key, _ in selector.select(POLL_S):
                    ready: Any = key.fileobj
                    if ready in buffers:
                        try:
                            buffers[ready] = self._converse(ready, buffers.pop(ready), key.data)
                        except OSError:
                            drop(ready)
                    elif ready is listener and (accepted := self._accept(listener)):
                        # A PLC that restarts leaves its old connection open, and must not be locked out by it.
                        if len(buffers) >= MOST_CONNECTIONS:
                            drop(next(iter(buffers)))
                        buffers[accepted[0]] = b""
                        selector.register(accepted[0], selectors.EVENT_READ, accepted[1])

    def _accept(self, listener: socket.socket) -> tuple[socket.socket, str] | None:
        with suppress(OSError):
            connection, (host, *_) = listener.accept()
            if admits(self._settings.peers, host):
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return connection, host
            self._warn(f"refused a connection from {host}, which is not among the `peers`")
            connection.close()
        return None

    def _converse(self, connection: socket.socket, buffer: bytes, host: str) -> bytes:
        """Returns the start of the next request. Raises OSError to hang up, as on a client that reads no answers."""
        if not (chunk := connection.recv(512)):
            raise ConnectionError
        buffer += chunk
        while True:
            try:
                frame = frames.split_tcp(buffer)
            except ValueError as error:
                self._warn(f"{host} sent {error}")
                raise ConnectionError from error
            if frame is None:
                return buffer
            transaction, unit, pdu, buffer = frame
            # Over TCP, 0 and 255 both mean the server itself.
            meant = self._settings.unit if unit in (0, 255) and unit not in self._units else unit
            connection.sendall(FramerSocket(self._decoder).encode(self._answer(meant, pdu), unit, transaction))


class ServingDriver(Driver[S]):
    """A driver that is a `Bank`. Its `open` starts `_service`, and it answers requests from `_values`."""

    _service: Service | None = None
    _values: Mapping[Point, float] = {}

    def read(self) -> Readings:
        assert self._service is not None
        self._service.check()
        return {}

    def write(self, values: Mapping[Point, float]) -> None:
        # One assignment, so a request sees one step. Packing waits until somebody asks.
        self._values = dict(values)

    def close(self) -> None:
        service, self._service = self._service, None
        if service is not None:
            service.close()
