"""The Modbus server, whose registers a device such as a PLC reads and writes."""

import math
from collections.abc import Callable, Mapping, Sequence

from hil.drivers.modbus.diagnostics import other_order
from hil.drivers.modbus.frames import ILLEGAL_ADDRESS, Refused
from hil.drivers.modbus.listener import ModbusListener, ServingDriver
from hil.drivers.modbus.registers import OFF, decode, encode, is_quantity, to_hex
from hil.drivers.modbus.settings import ADDRESSES, ModbusPoint, ModbusSettings, describe_address
from hil.points import ESTOP, Point


class ModbusServer(ServingDriver[ModbusSettings]):
    """The driver for a device that is a Modbus client. It refuses a request that addresses no point."""

    _written: Mapping[ModbusPoint, bytes] = {}
    _fault = ""

    def open(self) -> None:
        self._written = {}
        self._tables: dict[tuple[int, str], list[tuple[int, int, ModbusPoint]]] = {}
        for point in self.settings.points:
            spans = self._tables.setdefault(self.settings.address_of(point)[:2], [])
            spans.append((point.register, point.register + point.count, point))
        self._service = ModbusListener(self.settings, self, self._drop)

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        assert isinstance(point, ModbusPoint)
        if point.send:
            return to_hex(self._held(point, self._values)), ""
        if (data := self._written.get(point)) is None:
            return (
                "",
                self._fault or f"nobody has written {describe_address(*self.settings.address_of(point), point.count)}",
            )
        return to_hex(data), "" if plausible(decode(point, data)) else other_order(point, data, plausible)

    def fetch(self, unit: int, table: str, address: int, count: int) -> bytes:
        values, data = self._values, bytearray(2 * count)
        for point in self._points_in("a read", unit, table, address, count):
            start, end = max(point.register, address), min(point.register + point.count, address + count)
            part = self._held(point, values)[2 * (start - point.register) : 2 * (end - point.register)]
            data[2 * (start - address) : 2 * (end - address)] = part
        return bytes(data)

    def store(self, unit: int, table: str, address: int, data: bytes) -> None:
        count, parts = len(data) // 2, dict[ModbusPoint, bytes]()
        for point in self._points_in("a write", unit, table, address, count):
            start = point.register - address
            if point.send or not 0 <= start <= count - point.count:
                whole = describe_address(unit, table, point.register, point.count)
                why = "which we send" if point.send else f"which must be written whole, as {whole}"
                asked = describe_address(unit, table, address, count)
                raise Refused(ILLEGAL_ADDRESS, f"a write of {asked}: it meets {point.name}, {why}")
            parts[point] = data[2 * start : 2 * (start + point.count)]
        self._written = {**self._written, **parts}
        self.stop_writes += any(point.name == ESTOP for point in parts)
        self.heard({point: decode(point, part) for point, part in parts.items()})

    def sent_in(self, unit: int, table: str, address: int, count: int) -> Sequence[Point]:
        return [point for point in self._points_in("a read", unit, table, address, count) if point.send]

    def _points_in(self, what: str, unit: int, table: str, address: int, count: int) -> list[ModbusPoint]:
        spans = self._tables.get((unit, table), ())
        points = [point for start, end, point in spans if start < address + count and address < end]
        if not points or address + count > ADDRESSES:
            raise Refused(
                ILLEGAL_ADDRESS, f"{what} of {describe_address(unit, table, address, count)}, where there is no point"
            )
        return points

    def _held(self, point: ModbusPoint, values: Mapping[Point, float]) -> bytes:
        if point.send:
            return encode(point, values.get(point, math.nan))
        if point in self._written:
            return self._written[point]
        # Were these 0, a client that writes only on change would never write 0, and one that writes back what it
        # has read would clear the emergency stop.
        if point.name == ESTOP:
            return encode(point, point.raw_of(1.0))
        return encode(point, math.nan) if is_quantity(point) else OFF * point.count

    def _drop(self, why: str) -> None:
        self._fault = why
        self.warn(why)
