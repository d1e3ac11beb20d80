"""A point's number as the bytes of its registers. A coil counts as a register that holds 0 or 1."""

import math

from hil.drivers.codec import pack, unpack
from hil.drivers.modbus.settings import ModbusPoint

ORDERS = ("ABCD", "CDAB", "BADC", "DCBA")
ON, OFF = b"\0\1", b"\0\0"


def reordered(data: bytes, order: str) -> bytes:
    """Converts big-endian bytes to the byte order `order`, or back: each order is its own inverse."""
    if order == "ABCD":
        return data
    if order == "DCBA":
        return data[::-1]
    swapped = bytearray(data)
    swapped[::2], swapped[1::2] = data[1::2], data[::2]
    return bytes(swapped if order == "BADC" else swapped[::-1])


def is_quantity(point: ModbusPoint) -> bool:
    """Whether the point carries a grid quantity, for which one bit pattern means NaN.

    In a signal, every pattern is a number: counters wrap, and a PLC's true may be FFFF.
    """
    return "." in point.name


def encode(point: ModbusPoint, raw: float) -> bytes:
    """The bytes of the point's registers for a raw number."""
    if (kind := point.kind) == "bit":
        return ON if raw >= 0.5 else OFF
    return reordered(pack(kind, raw), point.order)


def decode(point: ModbusPoint, data: bytes, order: str | None = None) -> float:
    """The raw number in the bytes of the point's registers. `order` replaces the point's own byte order."""
    if (kind := point.kind) == "bit":
        return float(data != OFF)
    data = reordered(data, order or point.order)
    return math.nan if is_quantity(point) and data == pack(kind, math.nan) else unpack(kind, data)


def to_hex(data: bytes) -> str:
    """Registers as text, such as `3F80 0000`."""
    return data.hex(" ", 2).upper()
