"""The master, which interrogates and commands an outstation, such as a remote terminal unit."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from hil.driver import DeviceError, Driver, LinkLost, Readings
from hil.drivers.event_loop import EventLoop
from hil.drivers.iec104 import asdu
from hil.drivers.iec104.asdu import Asdu, Cause
from hil.drivers.iec104.link import Link
from hil.drivers.iec104.settings import Iec104Point, Iec104Settings
from hil.drivers.streams import connect
from hil.points import Point

_REFUSALS: dict[int, str] = {
    Cause.UNKNOWN_TYPE: "it does not know that type there; check `type`",
    Cause.UNKNOWN_CAUSE: "it does not know the cause of transmission",
    Cause.UNKNOWN_COMMON_ADDRESS: "it has another `common_address`",
    Cause.UNKNOWN_OBJECT_ADDRESS: "it has no such `address`",
}


class Master(Driver[Iec104Settings]):
    """The driver that is the master of a real outstation.

    An outstation sends a value only when it changes, so its values count as fresh as long as it answers test frames.
    """

    _loop: EventLoop | None = None

    def open(self) -> None:
        settings = self.settings
        self._points = {point.address: point for point in settings.points if not point.send}
        self._values: dict[Point, float] = {}
        self._on_the_wire: dict[Point, str] = {}
        self._commanded: dict[Point, bytes] = {}
        self._awaited: tuple[tuple[int, int], asyncio.Future[Asdu]] | None = None
        self._interrogated_s = math.inf
        self._loop = EventLoop(settings.name)
        self._run(self._connect())
        self._interrogate()

    def read(self) -> Readings:
        if time.monotonic() > self._interrogated_s + (self.settings.interrogation or math.inf):
            self._interrogate()
        self._run(self._while_connected(self._link.test()))
        return self._values.copy()

    def write(self, values: Mapping[Point, float]) -> None:
        """Sends the commands. If one is refused, the later ones are still sent."""
        refusals = []
        for point, raw in values.items():
            assert isinstance(point, Iec104Point)
            if refusal := self._command(point, raw):
                refusals.append(refusal)
        if refusals:
            raise DeviceError(refusals[0])

    def write_one(self, point: Point, raw: float) -> None:
        self._commanded.pop(point, None)
        self.write({point: raw})

    def rest(self, safe: Mapping[Point, float]) -> None:
        self.write(safe)
        self._run(self._while_connected(self._link.test()))

    def rest_one(self, point: Point, raw: float) -> None:
        self.write({point: raw})

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        assert isinstance(point, Iec104Point)
        if point.send or point in self._on_the_wire:
            return f"{point.address}: {self._on_the_wire.get(point, point.kind)}", ""
        return "", f"the outstation has sent no value of a supported type for address {point.address}"

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()

    def _run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        assert self._loop is not None
        return self._loop.run(coroutine, self.settings.timeout_s, f"the outstation at {self.settings.connect}")

    def _interrogate(self) -> None:
        if why := self._request(asdu.INTERROGATION, 0, bytes([asdu.STATION]), "it gave no reason"):
            raise DeviceError(f"the outstation refused the station interrogation: {why}")
        self._interrogated_s = time.monotonic()

    def _command(self, point: Iec104Point, raw: float) -> str:
        """Sends a command, unless it is unchanged. Returns why it was refused, or an empty string."""
        kind, selects = "float" if point.kind == "step" else point.kind, self.settings.selects(point)
        data = asdu.pack_command(kind, raw, select=False)
        if self._commanded.pop(point, None) != data or self.settings.rewrite:
            guess = f"check its range, and whether it {'forbids' if selects else 'needs'} `select`"
            for each in (asdu.pack_command(kind, raw, select=True), data) if selects else (data,):
                if why := self._request(asdu.FORMATS[kind].commanded[0], point.address or 0, each, guess):
                    return f"the outstation refused {point.title} at address {point.address}: {why}"
        self._commanded[point] = data
        return ""

    def _request(self, number: int, address: int, data: bytes, guess: str) -> str:
        """Sends a request, and waits for its confirmation.

        Returns the cause of a negative confirmation, or `guess` if that names no cause. Returns an empty string for a
        positive one.
        """

        async def ask() -> Asdu:
            self._awaited = (number, address), asyncio.get_running_loop().create_future()
            objects = [asdu.address_bytes(address) + data]
            await self._link.send(asdu.encode(number, Cause.ACTIVATION, self.settings.common_address, objects))
            return await self._awaited[1]

        answer: Asdu = self._run(self._while_connected(ask()))
        return _REFUSALS.get(answer.cause, guess if answer.negative else "")

    async def _connect(self) -> None:
        settings = self.settings
        streams = await connect(settings.connect or "", settings.tls.context(server=False) if settings.tls else None)
        self._link = Link(*streams, True, lambda what: self.warn(f"the outstation sent {what}"))
        self._listening = asyncio.create_task(self._listen())
        await self._while_connected(self._link.start())

    async def _while_connected(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """The coroutine's result. Raises LinkLost as soon as the connection ends."""
        task = asyncio.create_task(coroutine)
        try:
            await asyncio.wait([task, self._listening], return_when=asyncio.FIRST_COMPLETED)
            if task.done() and not isinstance(task.exception(), ConnectionError):
                return task.result()
            raise LinkLost(f"the outstation at {self.settings.connect} {await asyncio.shield(self._listening)}")
        finally:
            task.cancel()

    async def _listen(self) -> str:
        """Handles the outstation's ASDUs until the connection ends. Returns why it has ended."""
        try:
            while True:
                self._take(await self._link.receive())
        except ConnectionError as error:
            return str(error)
        finally:
            await self._link.close()

    def _take(self, received: Asdu) -> None:
        if received.common_address != self.settings.common_address or received.test or not received.objects:
            return  # A gateway also sends the values of its other stations, and types that no point can have.
        if kind := asdu.MONITORED.get(received.type):
            self._take_values(received, kind)
        elif received.type == asdu.END_OF_INITIALISATION and self._interrogated_s < math.inf:
            raise ConnectionError("has restarted")
        elif self._awaited and self._awaited[0] == (received.type, received.objects[0][0]):
            is_answer = received.cause == Cause.ACTIVATION_CONFIRMATION or received.cause in _REFUSALS
            if is_answer and not self._awaited[1].done():
                self._awaited[1].set_result(received)

    def _take_values(self, received: Asdu, kind: str) -> None:
        code, readings = asdu.TYPE_NAMES[received.type][0], dict[Point, float]()
        for address, data in received.objects:
            if (point := self._points.get(address)) is None:
                continue
            self._on_the_wire[point] = f"{code} {data[: asdu.FORMATS[kind].size].hex(' ')}"
            if point.type in (None, kind):
                readings[point] = asdu.unpack_value(kind, data)
            else:
                self.warn(f"{point.title} came as {code}, and not as {point.type}; give it `type: {kind}`")
        if readings:
            self._values |= readings
            self.heard(readings)
