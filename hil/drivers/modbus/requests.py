"""A server's answer to one request. All of a request is checked before anything is stored.

The lengths and limits are those of the Modbus Application Protocol Specification V1.1b3, section 6.
"""

import struct
from typing import Protocol

from pymodbus.pdu.utils import pack_bitstring, unpack_bitstring

from hil.drivers.modbus.frames import ILLEGAL_FUNCTION, ILLEGAL_VALUE, Refused, to_bytes, to_registers
from hil.drivers.modbus.settings import BIT_TABLES

READS = {1: "coil", 2: "discrete", 3: "holding", 4: "input"}
"""The table that each function reads."""
COIL_STATES = {b"\xff\0": 1, b"\0\0": 0}


class RegisterStore(Protocol):
    """The registers that a server holds, with two bytes for each address.

    Both methods are called from the listener's thread. A call that raises Refused changes nothing.
    """

    def fetch(self, unit: int, table: str, address: int, count: int) -> bytes: ...

    def store(self, unit: int, table: str, address: int, data: bytes) -> None: ...


def execute_request(store: RegisterStore, unit: int, pdu: bytes) -> tuple[bytes, tuple[str, int, int] | None]:
    """Executes one request. Returns the answer's PDU, and the table, address and count of what was read, if any.

    Raises Refused.
    """

    def require(valid: bool) -> None:
        if not valid:
            raise Refused(ILLEGAL_VALUE, f"a malformed request ({pdu[:12].hex(' ')})")

    def span(start: int, most: int) -> tuple[int, int]:
        """The address and the count at that byte."""
        require(len(pdu) >= start + 4)
        address, count = struct.unpack_from(">HH", pdu, start)
        require(1 <= count <= most)
        return address, count

    def payload(start: int, size: int) -> bytes:
        """What follows the byte count at `start`."""
        require(len(pdu) == start + 1 + size and pdu[start] == size)
        return pdu[start + 1 :]

    function = pdu[0]
    if function in READS:
        require(len(pdu) == 5)
        table = READS[function]
        address, count = span(1, 2000 if table in BIT_TABLES else 125)
        data = store.fetch(unit, table, address, count)
        data = pack_bitstring(list(map(bool, to_registers(data)))) if table in BIT_TABLES else data
        return bytes([function, len(data)]) + data, (table, address, count)
    if function == 23:
        (address, count), (target, written) = span(1, 125), span(5, 121)
        data = payload(9, 2 * written)
        # The standard reads after it writes, so the read is tried first.
        store.fetch(unit, "holding", address, count)
        store.store(unit, "holding", target, data)
        return bytes([function, 2 * count]) + store.fetch(unit, "holding", address, count), ("holding", address, count)
    address, echo = int.from_bytes(pdu[1:3]), pdu[:5]
    if function == 5:
        require(pdu[3:] in COIL_STATES)
        table, data = "coil", to_bytes([COIL_STATES[pdu[3:]]])
    elif function == 6:
        require(len(pdu) == 5)
        table, data = "holding", pdu[3:]
    elif function == 15:
        _, count = span(1, 1968)
        table, data = "coil", to_bytes(unpack_bitstring(payload(5, (count + 7) // 8))[:count])
    elif function == 16:
        _, count = span(1, 123)
        table, data = "holding", payload(5, 2 * count)
    elif function == 22:
        require(len(pdu) == 7)
        held, and_mask, or_mask = to_registers(store.fetch(unit, "holding", address, 1) + pdu[3:])
        table, data, echo = "holding", to_bytes([held & and_mask | or_mask & ~and_mask]), pdu
    else:
        raise Refused(ILLEGAL_FUNCTION, f"function {function}, which is not served")
    store.store(unit, table, address, data)
    return echo, None
