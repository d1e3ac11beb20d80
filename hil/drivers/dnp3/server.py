"""The driver that serves a DNP3 outstation to a master."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hil.driver import Driver, Readings
from hil.drivers.commands import HeldCommands
from hil.drivers.dnp3.database import Database
from hil.drivers.dnp3.link import Link
from hil.drivers.dnp3.outstation import Outstation
from hil.drivers.dnp3.settings import Dnp3Settings
from hil.drivers.event_loop import EventLoop
from hil.drivers.streams import serve
from hil.drivers.tcp import listening_socket
from hil.points import Point

KEEP_ALIVE_S, DEAD_S = 10.0, 30.0
"""A silent connection is asked for its link status after `KEEP_ALIVE_S`, and closed after `DEAD_S`."""


@dataclass(eq=False)
class _Connection:
    link: Link
    writer: asyncio.StreamWriter
    heard_s: float
    asked_s: float = -math.inf


class Dnp3Server(Driver[Dnp3Settings]):
    """An outstation for one master. A new connection replaces the old one once its first valid frame arrives."""

    _loop: EventLoop | None = None

    def open(self) -> None:
        settings = self.settings
        self._lock, self._held = threading.Lock(), HeldCommands(self)
        self._database = Database(settings, self.first_values())
        self._outstation = Outstation(settings, self._database, self._drop)
        self._master: _Connection | None = None
        self._heard_s, self._fault = math.inf, ""
        tls = settings.tls.context(server=True) if settings.tls else None
        listener, self._loop = listening_socket(settings.listen or ""), EventLoop(settings.name)
        self._loop.spawn(serve(listener, settings, self._serve_connection, self._drop, tls))

    def read(self) -> Readings:
        assert self._loop is not None
        self._loop.check()
        self._loop.call(self._supervise)
        return self._held.readings()

    def write(self, values: Mapping[Point, float]) -> None:
        with self._lock:
            self._database.update(values, time.time_ns() // 1_000_000, time.monotonic())
        if loop := self._loop:
            loop.call(self._send_pending)

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        return "", "" if point.send else self._fault

    def _drop(self, why: str) -> None:
        self._fault = why
        self.warn(why)

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> None:
        settings = self.settings
        link = Link(settings.outstation_address, settings.master_address, False, writer.write, self._drop)
        own = _Connection(link, writer, time.monotonic())
        try:
            if self._master is None:  # A master may wait for the first unsolicited response.
                self._adopt(own)
                self._send_pending()
            while True:
                async with asyncio.timeout(own.heard_s + max(DEAD_S, settings.timeout_s) - time.monotonic()):
                    await writer.drain()
                    chunk = await reader.read(4096)
                if not chunk or writer.is_closing():
                    return
                self._receive(own, chunk)
        finally:
            self._end(own)

    def _receive(self, own: _Connection, chunk: bytes) -> None:
        frames = own.link.frames
        requests = list(own.link.receive(chunk))
        if own.link.frames == frames:
            return
        if own is not self._master:
            self._adopt(own)
        own.heard_s = self._heard_s = time.monotonic()
        for request in requests:
            with self._lock:
                response = self._outstation.answer(request, own.heard_s)
                commands, self._outstation.commands = self._outstation.commands, []
                self._database.update(dict(commands), 0, own.heard_s)
            for point, raw in commands:
                self._held.take(point, raw, own)
            if response:
                own.link.send(response)
        self._send_pending()

    def _adopt(self, connection: _Connection) -> None:
        if self._master is not None:
            self._end(self._master)
        self._master = connection
        self._outstation.connected()

    def _send_pending(self) -> None:
        if self._master is not None and not self._master.writer.is_closing():
            with self._lock:
                response = self._outstation.pending_response(time.monotonic())
            self.fetched = self._database.fetched
            if response:
                self._master.link.send(response)

    def _end(self, connection: _Connection) -> None:
        connection.writer.transport.abort()
        if connection is not self._master:
            return
        self._master = None
        self._held.source_lost(connection)
        held = self._held.readings()
        with self._lock:
            self._database.withdraw(point for point in self.incoming if held.get(point) is None)
        if self._database.is_guarded and self._loop is not None:
            self.lost("the master has closed the connection")

    def _supervise(self) -> None:
        """Sends keep-alive messages, and detects a lost master.

        A master that has received a point with a `safe` value must answer, and read each change of that point, within
        `timeout`.
        """
        now_s, timeout_s, master = time.monotonic(), self.settings.timeout_s, self._master
        with self._lock:
            is_guarded, behind_s = self._database.is_guarded, self._database.behind_s
        pause_s = min(timeout_s / 3, KEEP_ALIVE_S) if is_guarded else KEEP_ALIVE_S
        if master is not None and now_s - max(master.heard_s, master.asked_s) > pause_s:
            master.asked_s = now_s
            master.link.request_status()
        if is_guarded and now_s - min(self._heard_s, behind_s) > timeout_s:
            self.lost(f"its master has not read the values within the `timeout` of {timeout_s:g} s")
        self._send_pending()
