"""The far ends for the drivers' tests. The Modbus device here shares no code with gridloop or pymodbus."""

import os
import select
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress

from lab import until
from pydantic import TypeAdapter
from support import program

from hil.drivers import AnyDevice, driver_class

SETTINGS = TypeAdapter(AnyDevice)


def settings(protocol="modbus", **keys):
    return SETTINGS.validate_python({"name": "bench", "protocol": protocol, **keys})


def driver_of(made, simulated=None):
    """It keeps what it hears in `.news`, and its warnings in `.warnings`."""
    news, warnings = [], []
    driver = driver_class(made)(made, news.append, warnings.append, simulated)
    driver.news, driver.warnings = news, warnings
    return driver


@contextmanager
def opened(made, simulated=None):
    driver = driver_of(made, simulated)
    try:
        driver.open()
        yield driver
    finally:
        driver.close()


def named(readings):
    return {f"{point.role} {point.name}": raw for point, raw in readings.items()}


def serial_pair(processes):
    """The two ends of a null-modem cable, and the process that is the cable."""
    ends = [str(processes.folder / name) for name in ("ours", "theirs")]
    cable = processes.start(program("socat"), *(f"pty,raw,echo=0,link={end}" for end in ends))
    until(lambda: all(map(os.path.exists, ends)), what="socat")
    return *ends, cable


@contextmanager
def babbling(end, noise):
    """Answers each request with noise, on a listening socket or a serial line's file descriptor."""
    stop = threading.Event()

    def babble():
        while not stop.is_set():
            if not select.select([end], [], [], 0.01)[0]:
                continue
            if isinstance(end, int):
                os.read(end, 300)
                os.write(end, noise)
            else:
                with end.accept()[0] as connection, suppress(OSError):
                    connection.settimeout(1)
                    connection.recv(300)
                    connection.sendall(noise)

    (thread := threading.Thread(target=babble, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def with_crc(frame):
    crc = 0xFFFF
    for byte in frame:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return frame + crc.to_bytes(2, "little")


def ask(connection, pdu, unit=1):
    connection.sendall(struct.pack(">HHHB", 7, 0, len(pdu) + 1, unit) + pdu)
    return connection.recv(300)[7:]


def reading(address, count):
    return struct.pack(">BHH", 3, address, count)


def writing(address, data):
    return struct.pack(">BHHB", 16, address, len(data) // 2, len(data)) + data


class Slave:
    """A Modbus device on a port or a serial line. It refuses addresses that were not `put`.

    `mangle` turns each answer into the pieces that are sent, and may take its time over them.
    """

    def __init__(self, port=0, line=None):
        self.port, self.line, self.cells, self.requests, self.locked = port, line, {}, [], set()
        self.mangle = lambda frame: [frame]

    def __enter__(self):
        self._stop = threading.Event()
        if self.line:
            self._end = os.open(self.line, os.O_RDWR | os.O_NOCTTY)
        else:
            self._end = socket.create_server(("127.0.0.1", self.port))
            self.port = self._end.getsockname()[1]
        self.keys = {"connect": f"127.0.0.1:{self.port}"}
        self._thread = threading.Thread(target=self._rtu if self.line else self._tcp, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        if not self._stop.is_set():
            self._stop.set()
            self._thread.join()
            os.close(self._end) if self.line else self._end.close()

    def put(self, address, data, table="holding", unit=1):
        self.cells.update({(unit, table, address + k // 2): data[k : k + 2] for k in range(0, len(data), 2)})

    def get(self, address, count=1, table="holding", unit=1):
        return b"".join(self.cells[unit, table, address + k] for k in range(count))

    @property
    def writes(self):
        return [request for request in self.requests if request[0] > 4]

    def _answer(self, unit, pdu):
        function, address, number = struct.unpack_from(">BHH", pdu)
        table = {1: "coil", 2: "discrete", 4: "input", 5: "coil", 15: "coil"}.get(function, "holding")
        count = 1 if function in (5, 6) else number
        self.requests.append((function, address, count))
        if any((unit, table, address + k) not in self.cells for k in range(count)):
            return bytes([function | 0x80, 2])
        if function <= 4:
            data = self.get(address, count, table, unit)
            if function <= 2:
                data = sum(bit << k for k, bit in enumerate(data[1::2])).to_bytes((count + 7) // 8, "little")
            return bytes([function, len(data)]) + data
        if self.locked & set(range(address, address + count)):
            return bytes([function | 0x80, 3])
        data = pdu[6:] if function > 6 else pdu[3:5]
        if table == "coil":
            data = b"".join(bytes([0, int.from_bytes(data, "little") >> k & 1]) for k in range(count))
        self.put(address, data, table, unit)
        return pdu[:5]

    def _ready(self, end):
        while not self._stop.is_set():
            if select.select([end], [], [], 0.01)[0]:
                return True
        return False

    def _tcp(self):
        while self._ready(self._end):
            with self._end.accept()[0] as connection, suppress(OSError):
                while self._ready(connection) and (request := connection.recv(300)):
                    answer = self._answer(request[6], request[7:])
                    for piece in self.mangle(request[:4] + struct.pack(">HB", len(answer) + 1, request[6]) + answer):
                        connection.sendall(piece)

    def _rtu(self):
        with suppress(OSError):
            while self._ready(self._end):
                time.sleep(0.002)
                request = os.read(self._end, 300)
                if len(request) >= 8 and request == with_crc(request[:-2]):
                    for piece in self.mangle(with_crc(request[:1] + self._answer(request[0], request[1:-2]))):
                        os.write(self._end, piece)
