"""What client and server share on the wire: where a frame ends, the exception codes, and the serial line."""

import logging
import os
import struct
from collections.abc import Collection, Sequence

import serial
from pymodbus.framer import FramerRTU
from pymodbus.pdu import DecodePDU

from hil.driver import DeviceError
from hil.drivers.modbus.settings import ModbusLinkSettings

ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE, NO_SUCH_UNIT = 1, 2, 3, 11
EXCEPTIONS = {
    ILLEGAL_FUNCTION: "illegal function",
    ILLEGAL_ADDRESS: "illegal data address",
    ILLEGAL_VALUE: "illegal data value",
    4: "server device failure",
    5: "acknowledge",
    6: "server device busy",
    7: "negative acknowledge",
    8: "memory parity error",
    10: "gateway path unavailable",
    NO_SUCH_UNIT: "gateway target device failed to respond",
}
SILENCE_S = 0.05
"""Ends an RTU frame. The standard's 3.5 characters do not survive a USB adapter, which delivers in bursts."""
_MBAP = struct.Struct(">HHHB")

logging.getLogger("pymodbus").setLevel(logging.CRITICAL + 1)


class Refused(DeviceError):
    """A Modbus exception, sent or received. The link itself works."""

    def __init__(self, code: int, why: str) -> None:
        super().__init__(why)
        self.code = code


def to_registers(data: bytes) -> list[int]:
    """The unsigned 16-bit registers in big-endian bytes."""
    return list(struct.unpack(f">{len(data) // 2}H", data))


def to_bytes(registers: Sequence[int]) -> bytes:
    """The big-endian bytes of unsigned 16-bit registers."""
    return struct.pack(f">{len(registers)}H", *registers)


def split_tcp(buffer: bytes) -> tuple[int, int, bytes, bytes] | None:
    """The first frame's transaction id, unit id and PDU, and the bytes after it. None if it is not complete yet.

    Raises ValueError if the bytes are not Modbus TCP.
    """
    if len(buffer) < _MBAP.size:
        return None
    transaction, protocol, length, unit = _MBAP.unpack_from(buffer)
    if protocol or not 2 <= length <= 254:
        raise ValueError(f"something that is not Modbus TCP ({buffer[:12].hex(' ')})")
    end = 6 + length
    return (transaction, unit, buffer[_MBAP.size : end], buffer[end:]) if len(buffer) >= end else None


def split_rtu(buffer: bytes, units: Collection[int], decoder: DecodePDU, ended: bool) -> tuple[bytes, bytes]:
    """The first valid frame for those units, without its CRC, and what follows it.

    Noise is skipped. What may yet become a frame is waited for, unless the line has fallen silent (`ended`).
    """
    for start, unit in enumerate(buffer):
        if unit not in units:
            continue
        rest = buffer[start:]
        try:
            size = decoder.calculateRtuFrameSize(rest)
        except (LookupError, struct.error):
            size = len(rest) + 1
        if size > len(rest) and not ended:
            return b"", rest
        if 4 <= size <= len(rest) and FramerRTU.check_CRC(rest[: size - 2], int.from_bytes(rest[size - 2 : size])):
            return rest[: size - 2], rest[size:]
    return b"", b""


def frame_gap_s(settings: ModbusLinkSettings) -> float:
    """The pause before sending: 3.5 characters of 11 bits, and at least what the standard fixes for fast lines."""
    return max(3.5 * 11 / settings.baudrate, 0.00175)


def open_line(settings: ModbusLinkSettings, failure: type[DeviceError]) -> serial.Serial:
    """Opens the device's serial line for this process alone. Raises `failure`, with the cause, if it cannot."""
    try:
        return serial.Serial(
            settings.serial,
            settings.baudrate,
            parity=settings.parity[0].upper(),
            stopbits=settings.stopbits,
            timeout=max(SILENCE_S, frame_gap_s(settings)),
            write_timeout=settings.timeout_s,
            exclusive=True,
        )
    # pyserial lets the platform's own errors through, and termios.error is no OSError.
    except Exception as error:
        if isinstance(error.__context__, BlockingIOError):
            why = "another program has it"
        else:
            why = os.strerror(code) if (code := getattr(error, "errno", None)) else str(error)
        raise failure(f"cannot open the serial line {settings.serial}: {why}") from error
