"""Application service data units (ASDU) to and from bytes. It does no I/O.

hat-drivers puts each object into a frame of its own. Here a frame has as many as fit, which thousands of points need.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from hil.driver import INVALID, STALE
from hil.drivers.codec import span_of

ADDRESSES, EVERY_STATION = range(1, 2**24), 0xFFFF
LONGEST, MAX_OBJECTS, TIME_BYTES = 249, 127, 7
OVERFLOW, BLOCKED, NOT_TOPICAL, NOT_VALID = 0x01, 0x10, 0x40, 0x80
"""The quality flags OV, BL, NT and IV."""
SELECT, NEGATIVE, TEST = 0x80, 0x40, 0x80
STATION = 20
"""The qualifier of a station interrogation."""
END_OF_INITIALISATION, INTERROGATION, READ, CLOCK_SYNCHRONISATION, TEST_COMMAND = 70, 100, 102, 103, 107
_HEAD, _FLOAT, _INT16 = struct.Struct("<BBBBH"), struct.Struct("<fB"), struct.Struct("<hB")


class Cause(IntEnum):
    """The cause of transmission."""

    SPONTANEOUS = 3
    INITIALISED = 4
    REQUEST = 5
    ACTIVATION = 6
    ACTIVATION_CONFIRMATION = 7
    DEACTIVATION = 8
    DEACTIVATION_CONFIRMATION = 9
    ACTIVATION_TERMINATION = 10
    INTERROGATED = 20
    UNKNOWN_TYPE = 44
    UNKNOWN_CAUSE = 45
    UNKNOWN_COMMON_ADDRESS = 46
    UNKNOWN_OBJECT_ADDRESS = 47


class Format(NamedTuple):
    """A kind of value: its type identifications, each without and with a time tag, and its range of raw numbers."""

    monitored: tuple[int, int]
    commanded: tuple[int, int]
    codes: str
    size: int
    """The size of a monitored value with its quality, in bytes."""
    span: tuple[float, float]


FORMATS = {
    "single": Format((1, 30), (45, 58), "M_SP_NA M_SP_TB C_SC_NA C_SC_TA", 1, (0, 1)),
    "double": Format((3, 31), (46, 59), "M_DP_NA M_DP_TB C_DC_NA C_DC_TA", 1, (0, 1)),
    "step": Format((5, 32), (47, 60), "M_ST_NA M_ST_TB C_RC_NA C_RC_TA", 2, (-64, 63)),
    "normalized": Format((9, 34), (48, 61), "M_ME_NA M_ME_TD C_SE_NA C_SE_TA", 3, (-1, 1 - 2**-15)),
    "scaled": Format((11, 35), (49, 62), "M_ME_NB M_ME_TE C_SE_NB C_SE_TB", 3, span_of("int16")),
    "float": Format((13, 36), (50, 63), "M_ME_NC M_ME_TF C_SE_NC C_SE_TC", 5, span_of("float32")),
}
TYPE_NAMES = {
    number: (code, kind)
    for kind, each in FORMATS.items()
    for number, code in zip(each.monitored + each.commanded, each.codes.split(), strict=True)
}
"""For each type identification of a value: its name in the standard, and its format."""
MONITORED = {number: kind for kind, each in FORMATS.items() for number in each.monitored}
COMMANDED = {number: kind for kind, each in FORMATS.items() for number in each.commanded}
_SIZES = {
    **{each.monitored[timed]: each.size + TIME_BYTES * timed for each in FORMATS.values() for timed in (0, 1)},
    **{
        each.commanded[timed]: (1 if kind == "step" else each.size) + TIME_BYTES * timed
        for kind, each in FORMATS.items()
        for timed in (0, 1)
    },
    END_OF_INITIALISATION: 1,
    INTERROGATION: 1,
    READ: 0,
    CLOCK_SYNCHRONISATION: 7,
    TEST_COMMAND: 9,
}


class Asdu(NamedTuple):
    """A decoded ASDU. `objects` has the address and the bytes of each. It is empty for an unsupported type."""

    type: int
    cause: int
    negative: bool
    test: bool
    originator: int
    common_address: int
    objects: list[tuple[int, bytes]]
    data: bytes

    def mirrored(self, cause: Cause, negative: bool = False, common_address: int | None = None) -> bytes:
        """The same ASDU with another cause, as the answer to it."""
        flags = (NEGATIVE if negative else 0) | (TEST if self.test else 0)
        station = common_address or self.common_address
        return _HEAD.pack(self.type, self.data[1], cause | flags, self.originator, station) + self.data[_HEAD.size :]


def decode(data: bytes) -> Asdu:
    """Raises ValueError if the ASDU is malformed."""
    if len(data) < _HEAD.size:
        raise ValueError(f"an ASDU of only {len(data)} bytes")
    number, structure, cause, originator, common_address = _HEAD.unpack_from(data)
    body, count, objects = data[_HEAD.size :], structure & MAX_OBJECTS, []
    if (size := _SIZES.get(number)) is not None:
        is_sequence = structure > MAX_OBJECTS
        if not count or len(body) != (3 + count * size if is_sequence else count * (3 + size)):
            raise ValueError(f"an ASDU of type {number} with {len(body)} bytes for {count} objects")
        if is_sequence:
            first = int.from_bytes(body[:3], "little")
            objects = [(first + k, body[3 + k * size : 3 + (k + 1) * size]) for k in range(count)]
        else:
            starts = range(0, len(body), 3 + size)
            objects = [(int.from_bytes(body[at : at + 3], "little"), body[at + 3 : at + 3 + size]) for at in starts]
    negative, test = bool(cause & NEGATIVE), bool(cause & TEST)
    return Asdu(number, cause & 0x3F, negative, test, originator, common_address, objects, data)


def encode(
    number: int, cause: Cause, common_address: int, objects: Sequence[bytes], originator: int = 0
) -> Iterator[bytes]:
    """The fewest ASDUs of the type `number` that hold the objects, each of which begins with its address."""
    most = min(MAX_OBJECTS, (LONGEST - _HEAD.size) // (3 + _SIZES[number]))
    for start in range(0, len(objects), most):
        part = objects[start : start + most]
        yield _HEAD.pack(number, len(part), cause, originator, common_address) + b"".join(part)


def address_bytes(address: int | None) -> bytes:
    return (address or 0).to_bytes(3, "little")


def time_tag(time: datetime) -> bytes:
    """The time in the seven-byte format CP56Time2a."""
    ms, day = 1000 * time.second + time.microsecond // 1000, time.day | time.isoweekday() << 5
    return struct.pack("<HBBBBB", ms, time.minute, time.hour, day, time.month, time.year % 100)


def pack_value(kind: str, raw: float, flags: int = 0) -> bytes:
    """A monitored value with its quality. NaN is flagged as invalid. Past its range it saturates, with the flag OV."""
    low, high = FORMATS[kind].span
    if math.isnan(raw):
        raw, flags = 0.0, flags | NOT_VALID
    if kind == "single":
        return bytes([flags | bool(raw)])
    if kind == "double":
        return bytes([flags | (3 if flags & NOT_VALID else 2 if raw else 1)])
    if not low <= raw <= high:
        # 1 is the usual full scale of a normalized value, though the format ends one step below it.
        raw, flags = min(max(raw, low), high), flags if kind == "normalized" and high < raw <= 1 else flags | OVERFLOW
    if kind == "float":
        return _FLOAT.pack(raw, flags)
    if kind == "step":
        return bytes([round(raw) & 0x7F, flags])
    return _INT16.pack(round(raw * 2**15 if kind == "normalized" else raw), flags)


def unpack_value(kind: str, data: bytes) -> float:
    """The raw number of a monitored value, or INVALID or STALE if its quality says so."""
    size = FORMATS[kind].size
    flags = data[size - 1]
    if flags & NOT_VALID or (size > 1 and flags & OVERFLOW):
        return INVALID
    if flags & (NOT_TOPICAL | BLOCKED):
        return STALE
    return float((data[0] & 0x3F) - (data[0] & 0x40)) if kind == "step" else _number(kind, data)


def pack_command(kind: str, raw: float, select: bool) -> bytes:
    """Encodes a command other than a step command. The raw number saturates at the limits of its format."""
    data = pack_value(kind, raw)
    return data[:-1] + bytes([(data[0] if len(data) == 1 else 0) | (SELECT if select else 0)])


def unpack_command(kind: str, data: bytes) -> tuple[float, bool]:
    """A command's raw number, and whether it is a select.

    A step command is 1 for higher or -1 for lower. A forbidden state is NaN.
    """
    if kind == "step":
        return {1: -1.0, 2: 1.0}.get(data[0] & 3, INVALID), bool(data[0] & SELECT)
    return _number(kind, data), bool(data[FORMATS[kind].size - 1] & SELECT)


def _number(kind: str, data: bytes) -> float:
    if kind == "single":
        return float(data[0] & 1)
    if kind == "double":
        return {1: 0.0, 2: 1.0}.get(data[0] & 3, INVALID)
    if kind == "float":
        return _FLOAT.unpack_from(data)[0]
    return _INT16.unpack_from(data)[0] / (2**15 if kind == "normalized" else 1)
