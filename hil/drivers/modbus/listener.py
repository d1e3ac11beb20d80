"""The Modbus server's thread, which answers requests on a port or a serial line from a register store."""

import math
import selectors
import socket
import threading
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

import serial
from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU

from hil.driver import CannotListen, Driver, LinkLost, Readings, S
from hil.drivers.modbus import frames
from hil.drivers.modbus.frames import Refused
from hil.drivers.modbus.requests import RegisterStore, execute_request
from hil.drivers.modbus.settings import ModbusLinkSettings
from hil.drivers.pollers import Pollers, StopSource
from hil.drivers.tcp import listening_socket
from hil.points import Point, peer_allowed

MAX_CONNECTIONS = 32
POLL_S = 0.05


class ModbusListener:
    """Answers Modbus requests in a thread of its own, from when it is made until `close`."""

    def __init__(self, settings: ModbusLinkSettings, store: "ServingDriver", warn: Callable[[str], None]) -> None:
        self._settings, self._store, self._warn = settings, store, warn
        self._units: Collection[int] = settings.units
        self._pollers, self._stop_source = Pollers(settings.timeout_s, store.lost), StopSource(store.stop_source_lost)
        store.write(store.first_values())
        self._decoder = DecodePDU(is_server=True)
        self._closing = threading.Event()
        self._failure: Exception | None = None
        end = frames.open_line(settings, CannotListen) if settings.serial else listening_socket(settings.listen or "")
        self._thread = threading.Thread(target=self._run, args=(end,), name=f"{settings.name} server", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raises the error that has ended the listener's thread, if there is one."""
        if isinstance(self._failure, OSError):
            raise LinkLost(f"lost {self._settings.serial or self._settings.listen}: {self._failure}")
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        self._closing.set()
        self._thread.join(self._settings.timeout_s + 1.0)

    def _run(self, end: socket.socket | serial.Serial) -> None:
        try:
            with end:
                self._serve_tcp(end) if isinstance(end, socket.socket) else self._serve_rtu(end)
        except Exception as error:
            self._failure = error

    def _answer(self, connection: Hashable, host: str, unit: int, pdu: bytes) -> bytes:
        self._pollers.check(now_s := time.monotonic())
        try:
            if unit not in self._units:
                raise Refused(frames.NO_SUCH_UNIT, f"a request for unit {unit}, as we are {sorted(self._units)}")
            with self._store.lock:
                stop_writes = self._store.stop_writes
                answer, read = execute_request(self._store, unit, pdu)
                # The first three bytes are the function and the address.
                self._stop_source.requested(connection, (unit, pdu[:3]), self._store.stop_writes > stop_writes)
                if read:
                    raws = self._store.values_in(unit, *read)
                    if guarded := {point: raw for point, raw in raws.items() if point.safe is not None}:
                        self._pollers.polled(connection, host, (unit, read), guarded, now_s)
                    self._store.fetched = {**self._store.fetched, **raws, **self._pollers.oldest_values()}
        except Refused as error:
            self._warn(f"refused {error}")
            return bytes([pdu[0] | 0x80, error.code])
        return answer

    def _serve_rtu(self, line: serial.Serial) -> None:
        framer, buffer = FramerRTU(self._decoder), b""
        while not self._closing.is_set():
            self._pollers.check(time.monotonic())
            chunk = line.read(line.in_waiting or 1)
            frame, buffer = frames.split_rtu(buffer + chunk, self._units, self._decoder, ended=not chunk)
            # An exception is an answer, such as the echo of our own, and answering it would never end.
            if frame and frame[1] < 0x80:
                answer = self._answer(None, "", frame[0], frame[1:])
                time.sleep(frames.frame_gap_s(self._settings))
                line.write(framer.encode(answer, frame[0], 0))

    def _serve_tcp(self, listener: socket.socket) -> None:
        buffers: dict[socket.socket, bytes] = {}
        """The connection that has been silent longest comes first."""

        def drop(connection: socket.socket) -> None:
            buffers.pop(connection, None)
            host = selector.unregister(connection).data
            connection.close()
            self._pollers.closed(connection, host)
            self._stop_source.closed(connection)

        with selectors.DefaultSelector() as selector, ExitStack() as closing:
            closing.callback(lambda: list(map(drop, list(buffers))))
            listener.setblocking(False)
            selector.register(listener, selectors.EVENT_READ)
            while not self._closing.is_set():
                self._pollers.check(time.monotonic())
                for key, _ in selector.select(POLL_S):
                    ready: Any = key.fileobj
                    if ready in buffers:
                        try:
                            buffers[ready] = self._handle_requests(ready, buffers.pop(ready), key.data)
                        except OSError:
                            drop(ready)
                    elif ready is listener and (accepted := self._accept(listener)):
                        # A PLC that restarts leaves its old connection open, and must not be locked out by it.
                        if len(buffers) >= MAX_CONNECTIONS:
                            drop(next(iter(buffers)))
                        buffers[accepted[0]] = b""
                        selector.register(accepted[0], selectors.EVENT_READ, accepted[1])

    def _accept(self, listener: socket.socket) -> tuple[socket.socket, str] | None:
        with suppress(OSError):
            connection, (host, *_) = listener.accept()
            if peer_allowed(self._settings.peers, host):
                connection.setblocking(False)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return connection, host
            self._warn(f"refused a connection from {host}, which is not among the `peers`")
            connection.close()
        return None

    def _handle_requests(self, connection: socket.socket, buffer: bytes, host: str) -> bytes:
        """Returns the start of the next request. Raises OSError if the connection must be closed."""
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
            answer = self._answer(connection, host, meant, pdu)
            connection.sendall(FramerSocket(self._decoder).encode(answer, unit, transaction))


class ServingDriver(Driver[S], RegisterStore):
    """The base of the drivers that serve. Their `open` starts the listener, and they answer from `_values`."""

    _service: ModbusListener | None = None
    _values: Mapping[Point, float] = {}
    stop_writes = 0
    """How often a client has written the emergency stop."""

    @cached_property
    def lock(self) -> threading.Lock:
        """Held during a request, so that `fetched` has the values of its answer."""
        return threading.Lock()

    def sent_in(self, unit: int, table: str, address: int, count: int) -> Sequence[Point]:
        """The outgoing points that a read of these addresses gets."""
        return self.outgoing

    def values_in(self, unit: int, table: str, address: int, count: int) -> dict[Point, float]:
        """The raw values that a read of these addresses gets."""
        return {point: self._values.get(point, math.nan) for point in self.sent_in(unit, table, address, count)}

    def read(self) -> Readings:
        assert self._service is not None
        self._service.check()
        return {}

    def write(self, values: Mapping[Point, float]) -> None:
        # The values are encoded only when a client reads them.
        with self.lock:
            self._values = dict(values)

    def close(self) -> None:
        service, self._service = self._service, None
        if service is not None:
            service.close()
