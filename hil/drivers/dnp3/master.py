"""The DNP3 master, which polls an outstation and operates its outputs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from dnp3.application.fragment import ResponseFragment
from dnp3.core.enums import CommandStatus, FunctionCode
from dnp3.core.flags import IIN
from dnp3.objects.layout import LAYOUTS, ValueCodec

from hil.driver import DeviceError, Driver, LinkLost
from hil.drivers.codec import pack
from hil.drivers.dnp3 import objects
from hil.drivers.dnp3.channel import Channel
from hil.drivers.dnp3.objects import ALL, CLASS_DATA, STATIC_GROUPS, Encoded
from hil.drivers.dnp3.settings import Dnp3Point, Dnp3Settings
from hil.drivers.read_back import wait_until_safe
from hil.points import Point
from hil.safety.interlock import reads_back_as

HEADERS = 32
"""The most ranges in one read, so that it fits the smallest fragment size that an outstation may have."""
_EVENT_POLL = b"".join(bytes([CLASS_DATA, variation, ALL]) for variation in (2, 3, 4))
_CLEAR_RESTART = bytes([objects.INDICATIONS, 1, 0x00, 7, 7, 0])


class Dnp3Master(Driver[Dnp3Settings]):
    """Each poll reads the events of all classes, and then every point in the variation of its `type`.

    So a point is fresh even if the outstation has no events for it, and no default variation cuts off its decimals.
    """

    _channel: Channel | None = None

    def open(self) -> None:
        polled = (point for point in self.settings.points if point.read_back is not False)
        self._points = {(self._group(point), point.address or 0): point for point in polled}
        self._sent: dict[Point, bytes] = {}
        self._wire: dict[Point, str] = {}
        self._has_polled, self._is_running = False, False
        self._channel = Channel(self.settings, self._take_events, self.warn)

    def read(self) -> dict[Point, float]:
        readings, indications = dict[Point, float](), IIN(0)
        for body in self._polls():
            for response in self._ask(FunctionCode.READ, body):
                self._take_events(response)
                readings |= self._values(response, events=False)
                indications |= response.header.iin
        if self._has_polled and indications & IIN.EVENT_BUFFER_OVERFLOW:
            self.warn("the outstation has lost events, as its buffer was full; shorten `period`")
        self._has_polled = True
        if missing := next((point for point in self._points.values() if point not in readings), None):
            self.heard({point: raw for point, raw in readings.items() if not point.send})
            raise DeviceError(self._describe_missing(missing, indications))
        # An output that nobody has operated has no valid status, and that is no fault.
        return {p: raw for p, raw in readings.items() if not (p.send and math.isnan(raw) and p not in self._sent)}

    def arm(self, safe: Mapping[Point, float]) -> None:
        self._sent.clear()
        if not self._is_running:
            self._ask(FunctionCode.WRITE, _CLEAR_RESTART)

    def write(self, values: Mapping[Point, float]) -> None:
        """Operates the outputs. If one command is refused, the others are still sent."""
        refusals = []
        for point, raw in values.items():
            assert isinstance(point, Dnp3Point)
            command = self._command(point, raw)
            if self.settings.rewrite or self._sent.get(point) != command:
                self._sent.pop(point, None)
                if refusal := self._operate(command):
                    refusals.append(f"the outstation refused {point.title} ({self._name(point)}): {refusal}")
                else:
                    self._sent[point] = command
        if refusals:
            raise DeviceError(refusals[0])

    def write_one(self, point: Point, raw: float) -> None:
        # In its previous operating mode, the device may have confirmed set-points and ignored them, so all are resent.
        self._sent.clear()
        self.write({point: raw})

    def rest(self, safe: Mapping[Point, float]) -> None:
        self.write(safe)
        if not (wrong := self._differing(safe)):
            return
        # Another master, or the device itself, has changed it since it was sent.
        for point in wrong:
            del self._sent[point]
        self.write({point: safe[point] for point in wrong})
        wait_until_safe(lambda: self._differing(safe), self.settings.timeout_s)

    def rest_one(self, point: Point, raw: float) -> None:
        self.rest({point: raw})

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        return self._wire.get(point, ""), ""

    def _group(self, point: Dnp3Point) -> int:
        return objects.group_of(point.point_kind, self.settings.is_input(point))

    def _name(self, point: Dnp3Point) -> str:
        return f"{objects.NAMES[self._group(point)]} {point.address}"

    def _describe_missing(self, point: Dnp3Point, indications: IIN) -> str:
        if indications & IIN.OBJECT_UNKNOWN and point.point_kind == "analog" and not point.is_whole:
            remedy = "if it has only whole numbers, give `type: int32` and a `scale`"
        else:
            remedy = "check its `address` and `kind`"
        remedy += ", or give `read_back: false`" if point.send else ""
        return f"the outstation does not report {point.title} ({self._name(point)}); {remedy}"

    def _polls(self) -> Iterator[bytes]:
        ranges: list[list[int]] = []
        for (group, address), point in sorted(self._points.items(), key=lambda item: item[0]):
            variation = objects.variation_of(group, point.type) if point.point_kind == "analog" else 0
            if ranges and ranges[-1][:2] == [group, variation] and ranges[-1][3] == address - 1:
                ranges[-1][3] = address
            else:
                ranges.append([group, variation, address, address])
        for first in range(0, len(ranges) or 1, HEADERS):
            headers = b"".join(objects.range_header(*each) for each in ranges[first : first + HEADERS])
            yield headers if first else _EVENT_POLL + headers

    def _ask(self, function: FunctionCode, body: bytes) -> Sequence[ResponseFragment]:
        assert self._channel is not None
        responses = self._channel.ask(function, body)
        has_restarted = bool(responses[-1].header.iin & IIN.DEVICE_RESTART)
        if has_restarted and self._is_running:
            raise LinkLost("the outstation has restarted")
        self._is_running = not has_restarted
        return responses

    def _take_events(self, response: ResponseFragment) -> None:
        """Passes on a response's events.

        Events from before the first poll are ignored: their age is unknown, and an old reset or set-point must not act.
        """
        for point, raw in self._values(response, events=True) if self._has_polled else ():
            self.heard({point: raw})

    def _values(self, response: ResponseFragment, events: bool) -> Iterator[tuple[Point, float]]:
        for block in response.objects:
            group, layout = block.header.group, LAYOUTS.get((block.header.group, block.header.variation))
            if layout is None or group not in (STATIC_GROUPS if events else objects.NAMES):
                continue
            for address, data in objects.objects_in(block):
                point = self._points.get((STATIC_GROUPS.get(group, group), address))
                # An integer in place of a float has lost its decimals.
                if point is not None and (layout.codec is not ValueCodec.INT or point.is_whole):
                    self._wire[point] = f"g{group}v{block.header.variation} {data.hex(' ')}"
                    yield point, objects.decode(layout, data)

    def _differing(self, safe: Mapping[Point, float]) -> dict[Point, float]:
        held = {point: raw for point, raw in self.read().items() if point in safe and point.safe is not None}
        return {point: raw for point, raw in held.items() if not reads_back_as(point, raw, safe[point])}

    def _command(self, point: Dnp3Point, raw: float) -> bytes:
        if point.point_kind == "analog":
            kind = objects.ANALOG_COMMAND, objects.variation_of(objects.ANALOG_OUTPUT, point.type)
            data = pack(point.type, raw, "<") + b"\0"
        else:
            kind, data = (objects.BINARY_COMMAND, 1), objects.binary_command(raw, point.control == "trip_close")
        return objects.block_of([Encoded(*kind, point.address or 0, data)], indexed=True)

    def _operate(self, command: bytes) -> str:
        """Sends a command. Returns why the outstation has refused it, or an empty string."""
        select = self.settings.select
        for function in (FunctionCode.SELECT, FunctionCode.OPERATE) if select else (FunctionCode.DIRECT_OPERATE,):
            response = self._ask(function, command)[-1]
            echo = b"".join(block.to_bytes() for block in response.objects)
            if echo[:-1] != command[:-1]:
                return "it does not know such a command; check the point's `type`, and `select`"
            if status := echo[-1] & 0x7F:
                name = next((each.name for each in CommandStatus if each == status), "unknown")
                return f"status {status}, {name.lower().replace('_', ' ')}"
        return ""
