"""The outstation, which a control centre interrogates and commands."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from hil.driver import DeviceError, Driver, Readings
from hil.drivers.commands import HeldCommands
from hil.drivers.event_loop import EventLoop
from hil.drivers.iec104.asdu import TYPE_NAMES, time_tag
from hil.drivers.iec104.controls import Controls
from hil.drivers.iec104.link import Link
from hil.drivers.iec104.reports import ProcessImage, Report
from hil.drivers.iec104.session import Session
from hil.drivers.iec104.settings import Iec104Point, Iec104Settings
from hil.drivers.streams import serve
from hil.drivers.tcp import listening_socket
from hil.points import Point

DELIVERY_S = 1.0
"""How long the masters have to take the last values before their connections are closed."""


class Outstation(Driver[Iec104Settings]):
    """The driver that serves values to masters, and takes their commands. Each connection is a `Session`."""

    _loop: EventLoop | None = None
    _fault = ""

    def open(self) -> None:
        settings = self.settings
        self._held, self._lock = HeldCommands(self), threading.Lock()
        self.controls = Controls(settings, self._held)
        self._image = ProcessImage((point for point in settings.points if point.send), time_tag(datetime.now(UTC)))
        self._sessions: set[Session] = set()
        self._at_masters: dict[Hashable, dict[Point, float]] = {}
        """The values that each master holds, by its session or, once that has ended, by its host."""
        self.write(self.first_values())
        tls = settings.tls.context(server=True) if settings.tls else None
        listener = listening_socket(settings.listen or "")
        self._loop = EventLoop(settings.name)
        self._loop.spawn(serve(listener, settings, self._serve, self._drop, tls))

    def read(self) -> Readings:
        assert self._loop is not None
        self._loop.check()
        return self._held.readings()

    def write(self, values: Mapping[Point, float]) -> None:
        with self._lock:
            self.controls.note_write(values)
            changes = self._image.update(values, time_tag(datetime.now(UTC)))
            if changes and (loop := self._loop):
                loop.call(self._report, changes)

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        assert isinstance(point, Iec104Point)
        request = self.controls.last.get(point)
        given = f"{TYPE_NAMES[request.type][0]} {request.objects[0][1].hex(' ')}" if request else point.kind
        return f"{point.address}: {given}", "" if point.send or request else self._fault

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            with suppress(DeviceError):
                loop.run(self._deliver(), DELIVERY_S)
            loop.close()

    def present(self, points: Iterable[Point] | None = None) -> list[Report]:
        """The present values of `points`, or of all, from one step."""
        with self._lock:
            return self._image.present(points)

    def confirmed(self, session: Session, raws: dict[Point, float]) -> None:
        """Records values that a master has received. One master's confirmation never counts for another."""
        if session not in self._at_masters:
            self._at_masters[session] = self._at_masters.pop(session.host, {})
        self._at_masters[session] = self._at_masters.pop(session) | raws
        # Where masters hold different values, that of the master with the oldest confirmation counts.
        self.fetched = {point: raw for held in reversed(self._at_masters.values()) for point, raw in held.items()}

    def stopped(self, session: Session, why: str) -> None:
        """Handles a master that has disconnected, or has stopped the data transfer.

        It is assumed to hold its last values of the points with a `safe` value until its host connects again.
        """
        held = self._at_masters.pop(session, {})
        if guarded := {point: raw for point, raw in held.items() if point.safe is not None}:
            self._at_masters = {session.host: guarded | self._at_masters.pop(session.host, {}), **self._at_masters}
        self.controls.master_lost(session)
        if session.has_guarded_values:
            self.lost(why)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> None:
        link = Link(reader, writer, False, lambda what: self._drop(f"{host} sent {what}"))
        self._sessions.add(session := Session(self, link, host, self._drop))
        try:
            await session.run()
        finally:
            self._sessions.discard(session)

    async def _deliver(self) -> None:
        await asyncio.gather(*(session.deliver() for session in self._sessions))

    def _report(self, changes: list[Report]) -> None:
        for session in self._sessions:
            session.report(changes)

    def _drop(self, why: str) -> None:
        self._fault = why
        self.warn(why)
