"""The Modbus client, which reads and writes a device's registers."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from hil.driver import DeviceError, Driver, Readings
from hil.drivers.modbus.diagnostics import suggest_fix
from hil.drivers.modbus.frames import Refused
from hil.drivers.modbus.link import MAX_READ_REGISTERS, MAX_WRITE_REGISTERS, ModbusLink
from hil.drivers.modbus.registers import decode, encode, to_hex
from hil.drivers.modbus.settings import ModbusPoint, ModbusSettings
from hil.drivers.read_back import wait_until_safe
from hil.points import Point
from hil.safety.interlock import reads_back_as


class ModbusClient(Driver[ModbusSettings]):
    """The driver for a device that is a Modbus server. It writes only what has changed, unless `rewrite` is set."""

    @cached_property
    def _link(self) -> ModbusLink:
        return ModbusLink(self.settings)

    def open(self) -> None:
        self._known: dict[ModbusPoint, bytes] = {}
        """What the device holds, by the last read or write."""
        self._sent: dict[ModbusPoint, tuple[bytes, float]] = {}
        self._polls = self._requests(
            (each for each in self.settings.points if each.read_back or not each.send), MAX_READ_REGISTERS
        )
        self._link.open()

    def read(self) -> Readings:
        return self._read(self._polls)

    def arm(self, safe: Mapping[Point, float]) -> None:
        self._sent.clear()

    def write(self, values: Mapping[Point, float]) -> None:
        self._write_due(values, overwrite=False)

    def write_one(self, point: Point, raw: float) -> None:
        assert isinstance(point, ModbusPoint)
        self._link.write(*self.settings.address_of(point), encode(point, raw))
        # In its former mode, the device may have confirmed set-points and dropped them.
        self._known.clear()
        self._sent.clear()

    def rest(self, safe: Mapping[Point, float]) -> None:
        points = [each for each in self.settings.points if each in safe and each.read_back and each.safe is not None]

        def differing() -> dict[Point, float]:
            held = self._read(self._requests(points, MAX_READ_REGISTERS))
            return {point: raw for point, raw in held.items() if not reads_back_as(point, raw, safe[point])}

        self._write_due(safe, overwrite=True)
        if not differing():
            return
        # A value was left out if the device held it at the last read, and it may have changed since.
        self._write_due(safe, overwrite=True)
        wait_until_safe(differing, self.settings.timeout_s)

    def rest_one(self, point: Point, raw: float) -> None:
        self.rest({point: raw})

    def close(self) -> None:
        self._link.close()

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        assert isinstance(point, ModbusPoint)
        if point.send and not point.read_back:
            return "", ""
        unit, count = self.settings.address_of(point)[0], point.count

        def read(table: str, register: int) -> bytes | None:
            try:
                return self._link.read(unit, table, register, count)
            except DeviceError:
                return None

        try:
            self._link.open()
            data = self._link.read(unit, point.table, point.register, count)
        except Refused as error:
            return "", suggest_fix(point, None, plausible, read) or str(error)
        except DeviceError as error:
            return "", str(error)
        return to_hex(data), "" if plausible(decode(point, data)) else suggest_fix(point, data, plausible, read)

    def _read(self, requests: Iterable[list[ModbusPoint]]) -> dict[Point, float]:
        readings: dict[Point, float] = {}
        for request in requests:
            first = request[0].register
            data = self._link.read(
                *self.settings.address_of(request[0]), request[-1].register + request[-1].count - first
            )
            for point in request:
                part = self._known[point] = data[2 * (point.register - first) :][: 2 * point.count]
                sent, raw = self._sent.get(point, (b"", 0.0))
                # Rounding to the register's type is no difference between what was written and what is read back.
                readings[point] = raw if part == sent else decode(point, part)
        return readings

    def _write_due(self, values: Mapping[Point, float], overwrite: bool) -> None:
        """Writes the raw values that are due. Only with `overwrite` does it overwrite a change by another client.

        Otherwise that change stays, so that the read-back shows it.
        """
        due: dict[ModbusPoint, bytes] = {}
        for point in (point for point in self.settings.points if point in values):
            data = encode(point, values[point])
            repeated = not overwrite and point in self._sent and self._sent[point][0] == data
            if self.settings.rewrite or not (repeated or self._known.get(point) == data):
                due[point] = data
            else:
                self._sent[point] = data, values[point]
        errors = []
        # A safe value that is refused must not keep the others from the device, so each goes alone.
        for request in self._requests(due, 1 if overwrite else MAX_WRITE_REGISTERS):
            try:
                self._link.write(*self.settings.address_of(request[0]), b"".join(due[point] for point in request))
            except Refused as error:
                errors.append(error)
                continue
            for point in request:
                self._known[point], self._sent[point] = due[point], (due[point], values[point])
        if errors:
            raise errors[0]

    def _requests(self, points: Iterable[ModbusPoint], most: int) -> list[list[ModbusPoint]]:
        """Groups adjacent points into requests of at most `most` addresses, without splitting a point.

        A request never spans a gap between points, as many devices refuse that.
        """
        requests: list[list[ModbusPoint]] = []
        following = None
        for point in sorted(points, key=self.settings.address_of):
            unit, table, start = address = self.settings.address_of(point)
            if address != following or start + point.count - requests[-1][0].register > most:
                requests.append([])
            requests[-1].append(point)
            following = unit, table, start + point.count
        return requests
