"""The frames of IEEE C37.118.2, with polar phasors and all numbers as 32-bit floats. It does no I/O."""

import struct
from binascii import crc_hqx
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

SYNC, VERSION = 0xAA, 1
"""Version 1 marks the frames that the editions of 2005 and 2011 have in common."""
TIME_BASE = 1_000_000
MAX_BYTES, NAME_BYTES = 65_535, 16
POLAR_FLOATS = 0b1111
_HEAD = struct.Struct(">BBHHII")
_MIN_BYTES = _HEAD.size + 2


class Kind(IntEnum):
    DATA = 0
    HEADER = 1
    CONFIGURATION_1 = 2
    CONFIGURATION_2 = 3
    COMMAND = 4


class Command(IntEnum):
    DATA_OFF = 1
    DATA_ON = 2
    SEND_HEADER = 3
    SEND_CONFIGURATION_1 = 4
    SEND_CONFIGURATION_2 = 5


class Status(IntEnum):
    """The STAT word of a PMU's block. Its two highest bits say whether the data can be used."""

    GOOD = 0x0000
    ABSENT = 0x8000
    ERROR = 0xC000


class Frame(NamedTuple):
    kind: int
    idcode: int
    body: bytes


class Channels(NamedTuple):
    """The names in one PMU's block: its own, and those of its voltage phasors and its analog values."""

    station: str
    phasors: Sequence[str]
    analogs: Sequence[str]

    @property
    def data_format(self) -> str:
        """For `struct`: STAT, each phasor's magnitude and angle, the frequency, its rate of change, and the analogs."""
        return f"H{2 * len(self.phasors) + 2 + len(self.analogs)}f"


def encode(kind: Kind, idcode: int, time_us: int, body: bytes) -> bytes:
    """A whole frame, with its checksum. `time_us` is in microseconds since 1970, UTC."""
    second, fraction = divmod(time_us, TIME_BASE)
    frame = _HEAD.pack(SYNC, kind << 4 | VERSION, _MIN_BYTES + len(body), idcode, second, fraction) + body
    return frame + crc_hqx(frame, 0xFFFF).to_bytes(2)


def configuration(blocks: Sequence[Channels], idcode: int, nominal_hz: float, rate: int) -> bytes:
    """The body of a configuration frame. The PMUs have the ID codes from `idcode` on. `rate` is in frames a second."""
    parts = [struct.pack(">IH", TIME_BASE, len(blocks))]
    for number, (station, phasors, analogs) in enumerate(blocks):
        parts += [_name(station), struct.pack(">5H", idcode + number, POLAR_FLOATS, len(phasors), len(analogs), 0)]
        parts += map(_name, (*phasors, *analogs))
        # Floats need no conversion factors. Some concentrators apply them anyway, so each stands for 1.
        parts += [(100_000).to_bytes(4) * len(phasors), (1).to_bytes(4) * len(analogs)]
        parts.append(struct.pack(">HH", nominal_hz == 50, 0))
    return b"".join(parts) + rate.to_bytes(2)


def configuration_bytes(blocks: Sequence[Channels]) -> int:
    """The size of the configuration frame, which is the largest frame of a stream."""
    return _MIN_BYTES + 8 + sum(30 + 20 * (len(block.phasors) + len(block.analogs)) for block in blocks)


def _name(text: str) -> bytes:
    return text.encode("ascii", "replace")[:NAME_BYTES].ljust(NAME_BYTES)


class FrameReader:
    """Finds the frames in a stream of bytes. After a bad frame it goes on at the next byte that can begin one."""

    def __init__(self, most_bytes: int, drop: Callable[[str], None]) -> None:
        """`drop` is called with a description of what was discarded, once for each stretch of bad bytes."""
        self._most_bytes, self._drop = most_bytes, drop
        self._buffer, self._is_searching = b"", False

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        """The frames that `chunk` completes."""
        self._buffer += chunk
        while len(self._buffer) >= 4:
            size = int.from_bytes(self._buffer[2:4])
            if self._buffer[0] != SYNC:
                self._skip("bytes that are not a C37.118 frame")
            elif not _MIN_BYTES <= size <= self._most_bytes:
                self._skip(f"a frame of {size} bytes, where {_MIN_BYTES} to {self._most_bytes} are possible")
            elif len(self._buffer) < size:
                return
            elif crc_hqx(self._buffer[:size], 0xFFFF):
                self._skip("a frame with a wrong checksum")
            else:
                frame, self._buffer, self._is_searching = self._buffer[:size], self._buffer[size:], False
                yield Frame(frame[1] >> 4, int.from_bytes(frame[4:6]), frame[_HEAD.size : -2])
        self._is_searching &= bool(self._buffer)

    def _skip(self, what: str) -> None:
        if not self._is_searching:
            self._drop(what)
        start = self._buffer.find(SYNC, 1)
        self._buffer, self._is_searching = self._buffer[start:] if start > 0 else b"", True
