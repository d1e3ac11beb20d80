"""A client's end of a connection or a serial line: one request at a time, each with a deadline, and none repeated."""

import socket
import time

import serial
from pymodbus.exceptions import ModbusException
from pymodbus.framer import FramerRTU, FramerSocket
from pymodbus.pdu import DecodePDU, ModbusPDU, bit_message, register_message

from agents.runtime.transports.credentials import parse_endpoint
from hil.driver import DeviceError, LinkLost
from hil.drivers.modbus import frames
from hil.drivers.modbus.settings import BIT_TABLES, ModbusLinkSettings, describe_address

MAX_READ_REGISTERS, MAX_WRITE_REGISTERS = 125, 123
"""The standard's limits for one request."""
_READS: dict[str, type[ModbusPDU]] = {
    "holding": register_message.ReadHoldingRegistersRequest,
    "input": register_message.ReadInputRegistersRequest,
    "coil": bit_message.ReadCoilsRequest,
    "discrete": bit_message.ReadDiscreteInputsRequest,
}
_HINTS = {
    frames.ILLEGAL_FUNCTION: "; check `table`, and for a write try `single_writes`",
    frames.ILLEGAL_ADDRESS: "; check the address, which counts from 0, and the table",
    frames.ILLEGAL_VALUE: "; check the type, the scale and the limits",
    frames.NO_SUCH_UNIT: "; check `unit`",
}


class ModbusLink:
    """A Modbus client's TCP connection or serial line. A failed request raises DeviceError or a subclass."""

    def __init__(self, settings: ModbusLinkSettings) -> None:
        self._settings, self.place = settings, settings.connect or settings.serial
        self._decoder = DecodePDU(is_server=False)
        self._framer = (FramerRTU if settings.serial else FramerSocket)(self._decoder)
        self._socket: socket.socket | None = None
        self._line: serial.Serial | None = None
        self._transaction, self._quiet_until_s = 0, 0.0

    def open(self) -> None:
        """Connects, or opens the serial line. Does nothing if the link is open."""
        if self._socket or self._line:
            return
        if self._settings.connect is None:
            self._line = frames.open_line(self._settings, LinkLost)
            return
        host, port = parse_endpoint(self._settings.connect)
        try:
            self._socket = socket.create_connection((host.strip("[]"), port), self._settings.timeout_s)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise LinkLost(f"cannot connect to {self.place}: {error.strerror or error}") from error

    def close(self) -> None:
        ends, self._socket, self._line = (self._socket, self._line), None, None
        for end in filter(None, ends):
            end.close()

    def read(self, unit: int, table: str, address: int, count: int) -> bytes:
        """Reads `count` registers or bits from `address`. Returns two big-endian bytes for each."""
        what = f"reading {describe_address(unit, table, address, count)}"
        answer, size = self._ask(_READS[table](dev_id=unit, address=address, count=count), what)
        bits = table in BIT_TABLES
        values = answer.bits[:count] if bits else answer.registers
        if len(values) != count or size != 2 + ((count + 7) // 8 if bits else 2 * count):
            raise DeviceError(f"{what}: {self.place} answered with the wrong number of values")
        return frames.to_bytes(values)

    def write(self, unit: int, table: str, address: int, data: bytes) -> None:
        """Writes holding registers or coils from `address`. `data` has two big-endian bytes for each."""
        values = frames.to_registers(data)
        lone = len(values) == 1 and (table == "coil" or self._settings.single_writes)
        request: ModbusPDU
        if table == "coil":
            coils = bit_message.WriteSingleCoilRequest if lone else bit_message.WriteMultipleCoilsRequest
            request = coils(dev_id=unit, address=address, bits=list(map(bool, values)))
        elif lone:
            request = register_message.WriteSingleRegisterRequest(dev_id=unit, address=address, registers=values)
        else:
            request = register_message.WriteMultipleRegistersRequest(dev_id=unit, address=address, registers=values)
        what = f"writing {describe_address(unit, table, address, len(values))}"
        answer, _ = self._ask(request, what)
        if answer.address != address or not (lone or answer.count == len(values)):
            raise DeviceError(f"{what}: {self.place} confirmed another write than ours")

    def _ask(self, request: ModbusPDU, what: str) -> tuple[ModbusPDU, int]:
        """The answer, and its length in bytes."""
        request.transaction_id = self._transaction = self._framer.next_transaction_id(self._transaction)
        try:
            pdu = self._exchange_rtu(self._line, request) if self._line else self._exchange_tcp(request)
            if pdu[0] & 0x7F != request.function_code:
                raise ValueError("the answer to another request")
            answer = self._decoder.decode(pdu)
        except (OSError, ValueError, ModbusException) as error:
            # RTU has no transaction numbers, so a late answer must pass before the next request is sent.
            self._quiet_until_s = time.monotonic() + self._settings.timeout_s
            self.close()
            is_lost = isinstance(error, OSError) and not isinstance(error, TimeoutError)
            raise (LinkLost if is_lost else DeviceError)(f"{what}: {self._explain(error)}") from error
        if answer.isError():
            code = answer.exception_code
            name = frames.EXCEPTIONS.get(code, "not in the standard")
            raise frames.Refused(code, f"{what}: {self.place} sent exception {code} ({name}){_HINTS.get(code, '')}")
        return answer, len(pdu)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            check = "`unit`, `baudrate`, `parity` and the wiring" if self._settings.serial else "`unit` and the device"
            return f"no answer from {self.place} within {self._settings.timeout_s:g} s; check {check}"
        if isinstance(error, OSError):
            return f"lost {self.place}: {error.strerror or error}"
        return f"{self.place} sent {error if isinstance(error, ValueError) else 'an answer that is cut short'}"

    def _exchange_tcp(self, request: ModbusPDU) -> bytes:
        if self._socket is None:
            raise ConnectionError("it is not open")
        deadline_s, buffer = time.monotonic() + self._settings.timeout_s, b""
        self._socket.settimeout(self._settings.timeout_s)
        self._socket.sendall(self._framer.buildFrame(request))
        while (frame := frames.split_tcp(buffer)) is None:
            if (left_s := deadline_s - time.monotonic()) <= 0:
                raise TimeoutError
            self._socket.settimeout(left_s)
            if not (chunk := self._socket.recv(512)):
                raise ConnectionError("it closed the connection")
            buffer += chunk
        transaction, unit, pdu, _ = frame
        # A device that is no gateway may answer 0 and 255 under its own id.
        if transaction != request.transaction_id or (unit != request.dev_id and request.dev_id not in (0, 255)):
            raise ValueError("the answer to another request")
        return pdu

    def _exchange_rtu(self, line: serial.Serial, request: ModbusPDU) -> bytes:
        time.sleep(max(frames.frame_gap_s(self._settings), self._quiet_until_s - time.monotonic()))
        deadline_s, buffer, noise = time.monotonic() + self._settings.timeout_s, b"", b""
        while line.in_waiting and time.monotonic() < deadline_s:
            line.read(line.in_waiting)
        line.write(self._framer.buildFrame(request))
        while time.monotonic() < deadline_s:
            chunk = line.read(line.in_waiting or 1)
            noise, buffer = (noise + chunk)[:12], buffer + chunk
            frame, rest = frames.split_rtu(buffer, (request.dev_id,), self._decoder, ended=not chunk)
            if frame:
                return frame[1:]
            buffer = rest if chunk else buffer
        if noise:
            raise ValueError(f"no sound frame ({noise.hex(' ')}); check `baudrate`, `parity` and the wiring")
        raise TimeoutError
