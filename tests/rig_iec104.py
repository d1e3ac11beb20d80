"""IEC 60870-5-104 peers for the table of endings, written from the frame layout alone."""

import socket
import struct
from contextlib import suppress

from rig_device import POINT, POLL_S, Device, TcpDevice

STARTDT, TESTFR = 0x07, 0x43
CONFIRMATION = {STARTDT: 0x0B, TESTFR: 0x83}


def asdu(number, cause, address, data=b"", station=1):
    """One object."""
    return struct.pack("<BBBBH", number, 1, cause, 0, station) + address.to_bytes(3, "little") + data


class Frames:
    """One end of a connection. It answers test frames, and acknowledges each ASDU at once."""

    def __init__(self, link):
        self.link, self._buffer, self._sent, self._received, self.acknowledges = link, b"", 0, 0, True
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def control(self, function):
        self.link.sendall(bytes([0x68, 4, function, 0, 0, 0]))

    def send(self, data):
        self.link.sendall(struct.pack("<BBHH", 0x68, 4 + len(data), self._sent << 1, self._received << 1) + data)
        self._sent = (self._sent + 1) % 2**15

    def acknowledge(self):
        self.link.sendall(struct.pack("<BBHH", 0x68, 4, 1, self._received << 1))

    def receive(self):
        """The next frame's ASDU, which is empty in a frame that has none."""
        while len(self._buffer) < 2 or len(self._buffer) < 2 + self._buffer[1]:
            if not (chunk := self.link.recv(4096)):
                raise ConnectionError
            self._buffer += chunk
        size = 2 + self._buffer[1]
        frame, self._buffer = self._buffer[:size], self._buffer[size:]
        if frame[6:]:
            self._received = (self._received + 1) % 2**15
            if self.acknowledges:
                self.acknowledge()
        elif frame[2] in CONFIRMATION:
            self.control(CONFIRMATION[frame[2]])
        return frame[6:]

    def asdus(self, stop):
        self.link.settimeout(POLL_S)
        while not stop.is_set():
            with suppress(TimeoutError):
                if data := self.receive():
                    yield data


class ControlCentre(Device):
    """It interrogates, and holds the last valid value of the one point."""

    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "iec104", "listen": self.address, "points": [POINT]}

    def connect(self):
        self._repeat(self._listen)

    def _listen(self, stop):
        with socket.create_connection(("127.0.0.1", self.port), 5) as link:
            (frames := Frames(link)).control(STARTDT)
            frames.send(asdu(100, 6, 0, b"\x14"))
            for data in frames.asdus(stop):
                if data[0] in (13, 36) and not data[13]:
                    self.hold(round(*struct.unpack_from("<f", data, 9)))


class RemoteTerminalUnit(TcpDevice):
    """It confirms each request, and holds its set-point."""

    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "iec104", "connect": self.address, "period": "100ms"}
        self.entry["points"] = [POINT | {"address": 1}]

    def _serve(self, link, stop):
        with link:
            for data in (frames := Frames(link)).asdus(stop):
                if data[0] == 50:
                    self.hold(round(*struct.unpack_from("<f", data, 9)))
                for cause in (7, 10):
                    frames.send(data[:2] + bytes([cause]) + data[3:])
