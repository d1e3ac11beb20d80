"""Converts raw numbers to and from DNP3's objects, each of which is named by a group and a variation."""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dnp3.application.fragment import ObjectBlock
from dnp3.application.qualifiers import get_prefix_size, get_range_size
from dnp3.core.enums import ControlCode
from dnp3.objects.layout import LAYOUTS, PointKind, TimeKind, ValueCodec, WireLayout

from hil.driver import INVALID, STALE
from hil.drivers.codec import pack, span_of, unpack

FIRST, FINAL, CONFIRM, UNSOLICITED, SEQUENCE = 0x80, 0x40, 0x20, 0x10, 0x0F
"""The parts of a fragment's first byte."""
ONLINE, RESTART, COMMUNICATION_LOST, OVER_RANGE, REFERENCE_ERROR = 0x01, 0x02, 0x04, 0x20, 0x40
"""Quality flags. The last two apply only to analog values."""
RANGE_16, ALL, INDEXED_16 = 0x01, 0x06, 0x28
"""Qualifiers, which say how a header names its points."""
RANGES, COUNTS, INDEXED = (0x00, 0x01, 0x02), (0x07, 0x08, 0x09), (0x17, 0x28, 0x39)
QUALIFIERS = (ALL, *RANGES, *COUNTS, *INDEXED)

BINARY_INPUT, DOUBLE_BIT_INPUT, BINARY_OUTPUT, ANALOG_INPUT, ANALOG_OUTPUT = 1, 3, 10, 30, 40
"""The groups of static data, which also stand for the types of point."""
NAMES = {
    BINARY_INPUT: "binary input",
    DOUBLE_BIT_INPUT: "double-bit input",
    BINARY_OUTPUT: "binary output",
    ANALOG_INPUT: "analog input",
    ANALOG_OUTPUT: "analog output",
}
BINARY_COMMAND, ANALOG_COMMAND, CLASS_DATA, INDICATIONS = 12, 41, 60, 80
EVENT_GROUPS = {BINARY_INPUT: 2, DOUBLE_BIT_INPUT: 4, ANALOG_INPUT: 32}
STATIC_GROUPS = {event: static for static, event in EVENT_GROUPS.items()}
OUTPUT_TYPES = {1: "int32", 2: "int16", 3: "float32", 4: "float64"}
"""The number type for each variation of an analog output's status or command."""
_VARIATIONS = {
    ANALOG_INPUT: {"int32": 1, "int16": 2, "float32": 5, "float64": 6},
    EVENT_GROUPS[ANALOG_INPUT]: {"int32": 3, "int16": 4, "float32": 7, "float64": 8},
    ANALOG_OUTPUT: {name: variation for variation, name in OUTPUT_TYPES.items()},
}
_STATES = {
    ControlCode.LATCH_ON: 1.0,
    ControlCode.CLOSE_PULSE_ON: 1.0,
    ControlCode.LATCH_OFF: 0.0,
    ControlCode.TRIP_PULSE_ON: 0.0,
}
PULSE_MS = 500


class Encoded(NamedTuple):
    """One object: its type, its point's index, and its bytes."""

    group: int
    variation: int
    address: int
    data: bytes


def group_of(kind: str, is_input: bool) -> int:
    """The static group of a point of this `kind`."""
    if kind == "analog":
        return ANALOG_INPUT if is_input else ANALOG_OUTPUT
    return DOUBLE_BIT_INPUT if kind == "double_bit" else BINARY_INPUT if is_input else BINARY_OUTPUT


def variation_of(group: int, number_type: str) -> int:
    """The variation with flags, and for an event with its time, that holds a number of this type."""
    return _VARIATIONS[group][number_type] if group in _VARIATIONS else 2


def number_type_of(layout: WireLayout) -> str:
    """The number type of an analog object, such as `int16`."""
    return f"{'int' if layout.codec is ValueCodec.INT else 'float'}{8 * layout.value_width}"


def encode(group: int, variation: int, raw: float, flags: int, time_ms: int = 0) -> bytes:
    """A value with its flags. A number that does not fit saturates, and is flagged as over range."""
    layout = LAYOUTS[group, variation]
    if layout.point_kind is PointKind.DOUBLE_BIT_INPUT:
        data = bytes([flags | (0x80 if raw >= 0.5 else 0x40 if flags & (ONLINE | COMMUNICATION_LOST) else 0xC0)])
    elif layout.codec is ValueCodec.FLAG_STATE:
        data = bytes([flags | (0x80 if raw >= 0.5 else 0)])
    else:
        low, high = span_of(number_type := number_type_of(layout))
        # `pack` reserves the lowest integer for NaN.
        fits = low + 0.5 <= raw <= high + 0.5
        data = bytes([flags if fits else flags | OVER_RANGE]) + pack(number_type, raw, "<")
    return data + time_ms.to_bytes(6, "little") if layout.time is TimeKind.ABSOLUTE else data


def decode(layout: WireLayout, data: bytes) -> float:
    """The raw number in a static value or an event, or `STALE` or `INVALID` if its flags say so."""
    flags = data[0] if layout.has_flags else ONLINE
    if flags & COMMUNICATION_LOST:
        return STALE
    if flags & (ONLINE | RESTART) != ONLINE:
        return INVALID
    if layout.codec in (ValueCodec.FLAG_STATE, ValueCodec.PACKED):
        if layout.point_kind is PointKind.DOUBLE_BIT_INPUT:
            return {1: 0.0, 2: 1.0}.get(data[0] if layout.is_packed else flags >> 6, INVALID)
        return float(data[0] if layout.is_packed else flags >> 7)
    if flags & (OVER_RANGE | REFERENCE_ERROR):
        return INVALID
    return unpack(number_type_of(layout), data[layout.has_flags :][: layout.value_width], "<")


def binary_command(raw: float, pulsed: bool) -> bytes:
    """A control relay output block, with its status byte, that latches or pulses a state."""
    if pulsed:
        code = ControlCode.CLOSE_PULSE_ON if raw >= 0.5 else ControlCode.TRIP_PULSE_ON
    else:
        code = ControlCode.LATCH_ON if raw >= 0.5 else ControlCode.LATCH_OFF
    return struct.pack("<BBIIB", code, 1, PULSE_MS if pulsed else 0, 0, 0)


def commanded(group: int, variation: int, data: bytes) -> float | None:
    """The raw number that a command asks for. None if a control relay output block names no state."""
    if group == ANALOG_COMMAND:
        return unpack(OUTPUT_TYPES[variation], data[:-1], "<")
    return next((state for code, state in _STATES.items() if data[0] == code and data[1] == 1), None)


def is_pulse(group: int, data: bytes) -> bool:
    """Whether a command is one plain pulse, as from a push button."""
    return group == BINARY_COMMAND and data[:2] == bytes([ControlCode.PULSE_ON, 1])


def block_of(objects: Sequence[Encoded], indexed: bool) -> bytes:
    """Objects of one type under their header. Unless they are `indexed`, their addresses must follow one another."""
    group, variation, first, _ = objects[0]
    if indexed:
        head = struct.pack("<3BH", group, variation, INDEXED_16, len(objects))
        return head + b"".join(each.address.to_bytes(2, "little") + each.data for each in objects)
    return range_header(group, variation, first, objects[-1].address) + b"".join(each.data for each in objects)


def range_header(group: int, variation: int, first: int, last: int) -> bytes:
    return struct.pack("<3B2H", group, variation, RANGE_16, first, last)


def addresses_in(block: ObjectBlock, object_bytes: int = 0) -> Sequence[int]:
    """The indices that a header names with a range, a count or a list. Each in a list is followed by its object."""
    size, prefix = get_range_size(block.header.range_code), get_prefix_size(block.header.prefix_code)
    if prefix:
        places = range(size, len(block.data), prefix + object_bytes)
        return [int.from_bytes(block.data[place : place + prefix], "little") for place in places]
    if block.header.qualifier in RANGES:
        first, last = (int.from_bytes(block.data[at : at + size // 2], "little") for at in (0, size // 2))
        return range(first, last + 1)
    return range(int.from_bytes(block.data[:size], "little"))


def objects_in(block: ObjectBlock) -> Iterator[tuple[int, bytes]]:
    """Each object's index and bytes, in a block whose length dnp3py has checked. Packed bits come as a byte each."""
    layout = LAYOUTS[block.header.group, block.header.variation]
    start, prefix = get_range_size(block.header.range_code), get_prefix_size(block.header.prefix_code)
    for number, address in enumerate(addresses_in(block, layout.width)):
        if bits := layout.bits_per_point:
            place, shift = divmod(number * bits, 8)
            yield address, bytes([block.data[start + place] >> shift & (1 << bits) - 1])
        else:
            place = start + number * (prefix + layout.width) + prefix
            yield address, block.data[place : place + layout.width]
