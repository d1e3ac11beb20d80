"""Converts raw numbers to and from the integer and floating-point types that devices use."""

import math
import struct
from typing import Annotated, Literal

from agents.config.base import AnyCase

FORMATS = {
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
    "float64": "d",
}
NumberType = Annotated[
    Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"], AnyCase
]
_LARGEST_FLOAT32 = 3.4028234e38


def size_of(kind: str) -> int:
    """The size in bytes of a number type, such as `int16`."""
    return struct.calcsize(f"<{FORMATS[kind]}")


def span_of(kind: str) -> tuple[float, float]:
    """The least and the greatest number of that type."""
    if kind.startswith("float"):
        return (-_LARGEST_FLOAT32, _LARGEST_FLOAT32) if kind == "float32" else (-math.inf, math.inf)
    bits = 8 * size_of(kind)
    return (0, 2**bits - 1) if kind.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def pack(kind: str, raw: float, endian: str = ">") -> bytes:
    """The bytes of `raw` as the type `kind`. A number out of range saturates, and never wraps.

    In an integer type, NaN becomes SunSpec's "not implemented": 0x80… if it is signed, and else 0xFF….
    """
    low, high = span_of(kind)
    if kind.startswith("float"):
        number = raw if math.isnan(raw) else min(max(raw, low), high)
    elif math.isnan(raw):
        number = low or high
    else:
        number = round(min(max(raw, low + bool(low)), high))
    return struct.pack(endian + FORMATS[kind], number)


def unpack(kind: str, data: bytes, endian: str = ">") -> float:
    """The raw number in `data`, of the type `kind`. `endian` is `>` for big-endian, or `<`."""
    return float(struct.unpack(endian + FORMATS[kind], data)[0])


def check_fits(kind: str, raws: dict[str, float]) -> None:
    """Raises ValueError if a raw number does not fit the type `kind`. `raws` has them by key, such as `max`."""
    low, high = span_of(kind)
    for name, raw in raws.items():
        if not low - 0.5 <= raw <= high + 0.5:
            raise ValueError(f"`{name}` is {raw:g} as a raw number, past what {kind} holds; change `type` or `scale`")
