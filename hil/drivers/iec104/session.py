"""An outstation's side of one master's connection: requests, spontaneous reports and test frames."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Protocol

from hil.drivers.iec104 import asdu
from hil.drivers.iec104.asdu import Asdu, Cause
from hil.drivers.iec104.controls import Controls, Refused
from hil.drivers.iec104.link import Link
from hil.drivers.iec104.reports import Report, asdus_of
from hil.drivers.iec104.settings import Iec104Settings
from hil.points import Point

LONGEST_TEST_PERIOD_S, DELIVERY_POLL_S = 1.0, 0.01
MAX_WAITING_EVENTS = 10_000
"""A master that is this many changes of switches and taps behind is disconnected."""
_BROADCASTS = (asdu.INTERROGATION, asdu.CLOCK_SYNCHRONISATION)
_MEASURED = ("float", "scaled", "normalized")


class Station(Protocol):
    """What a session needs of its outstation."""

    settings: Iec104Settings
    controls: Controls

    def present(self, points: Iterable[Point] | None = None) -> list[Report]: ...
    def confirmed(self, session: "Session", raws: dict[Point, float]) -> None: ...
    def stopped(self, session: "Session", why: str) -> None: ...


class Session:
    """The connection to one master. It runs in the outstation's event loop."""

    def __init__(self, station: Station, link: Link, host: str, refuse: Callable[[str], None]) -> None:
        self.host, self._station, self._link, self._refuse = host, station, link, refuse
        settings = self._settings = station.settings
        self._timeout_s = settings.timeout_s
        self._sent_points = {point.address: point for point in settings.points if point.send}
        self._guarded = [point for point in self._sent_points.values() if point.safe is not None]
        self.has_guarded_values = False
        """Whether the master was sent a point with a safe value since it started the data transfer."""
        self._waiting: dict[Hashable, Report] = {}
        self._unconfirmed: list[Report] = []
        self._events, self._has_ended = 0, False
        self._report_due, self._test_due = asyncio.Event(), asyncio.Event()
        # Values are picked and sent under this lock, so that an older one never follows a newer one.
        self._in_order = asyncio.Lock()
        link.on_start_or_stop(self._start_or_stop)

    async def run(self) -> None:
        """Serves the master until the connection ends."""
        tasks = [asyncio.create_task(work()) for work in (self._answer_requests, self._report, self._test)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            await min(done, key=tasks.index)
        except ConnectionError as error:
            self._station.stopped(self, f"the master at {self.host} {str(error) or 'has closed the connection'}")
        finally:
            self._has_ended = True
            for task in tasks:
                task.cancel()
            await self._link.close()
            await asyncio.gather(*tasks, return_exceptions=True)

    def report(self, changes: Iterable[Report]) -> None:
        """Queues values to send. A slow master gets each change of a switch or tap, but only the newest measurement."""
        if self._link.is_started:
            for change in changes:
                if change.kind in _MEASURED:
                    self._waiting[change.point.address] = change
                else:
                    self._events += 1
                    self._waiting[change.point.address, self._events] = change
            self._report_due.set()

    async def deliver(self) -> None:
        """Returns when the master has confirmed all values, or takes none. The caller sets the deadline."""
        while self._link.is_started and (self._waiting or self._in_order.locked() or self._unconfirmed):
            if self._has_ended:
                return
            self._test_due.set()
            await asyncio.sleep(DELIVERY_POLL_S)

    def _start_or_stop(self, is_started: bool) -> None:
        if is_started:
            self.report(self._station.present(self._guarded))
        else:
            self._waiting.clear()
            self._station.stopped(self, f"the master at {self.host} has stopped the data transfer")
            self.has_guarded_values = False

    async def _report(self) -> None:
        while await self._report_due.wait():
            async with self._in_order:
                self._report_due.clear()
                changes, self._waiting, self._events = list(self._waiting.values()), {}, 0
                await self._send_values(changes, Cause.SPONTANEOUS)

    async def _send_values(self, reports: list[Report], cause: Cause, originator: int = 0) -> None:
        is_guarded = bool(self._guarded) and any(report.point.safe is not None for report in reports)
        self.has_guarded_values |= is_guarded
        await self._link.send(asdus_of(reports, cause, self._settings, originator))
        if self._link.is_started:
            self._unconfirmed += reports
            if is_guarded:
                self._test_due.set()

    async def _test(self) -> None:
        """Sends test frames, to learn which values the master has received.

        A master may acknowledge values as late as t2, but answers a test frame at once.
        """
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._timeout_s / 3, LONGEST_TEST_PERIOD_S)):
                    await self._test_due.wait()
            self._test_due.clear()
            sent = self._unconfirmed.copy()
            try:
                async with asyncio.timeout(self._timeout_s):
                    await self._link.test()
            except TimeoutError:
                raise ConnectionError(f"has not answered within the `timeout` of {self._timeout_s:g} s") from None
            del self._unconfirmed[: len(sent)]
            if self._events > MAX_WAITING_EVENTS + len(self._sent_points):
                raise ConnectionError("cannot keep up with the changes")
            if newest := {report.point.address: report for report in sent}:
                self._station.confirmed(self, {report.point: report.raw for report in newest.values()})

    async def _answer_requests(self) -> None:
        while True:
            request = await self._link.receive()
            try:
                await self._answer(request)
            except Refused as error:
                self._refuse(f"refused {error}")
                await self._link.send([request.mirrored(error.cause, negative=True)])

    async def _answer(self, request: Asdu) -> None:
        station = self._settings.common_address
        self._check(request)
        if request.type in asdu.COMMANDED:
            await self._link.send(map(request.mirrored, self._station.controls.answer(request, self, time.monotonic())))
        elif request.type == asdu.READ:
            if (point := self._sent_points.get(address := request.objects[0][0])) is None:
                raise Refused(f"a read of address {address}, where we send nothing", Cause.UNKNOWN_OBJECT_ADDRESS)
            async with self._in_order:
                await self._send_values(self._station.present([point]), Cause.REQUEST, request.originator)
        elif request.type == asdu.INTERROGATION and request.objects[0][1][0] != asdu.STATION:
            raise Refused("the interrogation of a group, as there are none")
        else:
            await self._link.send([request.mirrored(Cause.ACTIVATION_CONFIRMATION, common_address=station)])
            if request.type == asdu.INTERROGATION:
                async with self._in_order:
                    await self._send_values(self._station.present(), Cause.INTERROGATED, request.originator)
                await self._link.send([request.mirrored(Cause.ACTIVATION_TERMINATION, common_address=station)])

    def _check(self, request: Asdu) -> None:
        """Raises Refused unless the request is supported, and addressed to this station."""
        station = self._settings.common_address
        if not self._link.is_started:
            raise Refused("a request before the start of the data transfer")
        if request.type in asdu.COMMANDED:
            causes = [Cause.ACTIVATION, Cause.DEACTIVATION]
        elif request.type in (*_BROADCASTS, asdu.TEST_COMMAND, asdu.READ):
            causes = [Cause.REQUEST if request.type == asdu.READ else Cause.ACTIVATION]
        else:
            raise Refused(f"a request of type {request.type}, which we do not support", Cause.UNKNOWN_TYPE)
        if request.common_address not in (station, asdu.EVERY_STATION if request.type in _BROADCASTS else station):
            why = f"a request for common address {request.common_address}, as ours is {station}"
            raise Refused(why, Cause.UNKNOWN_COMMON_ADDRESS)
        if request.cause not in causes or request.negative:
            raise Refused(f"a request with the cause of transmission {request.cause}", Cause.UNKNOWN_CAUSE)
        if len(request.objects) > 1:
            raise Refused(f"a request with {len(request.objects)} objects, where one is allowed")
