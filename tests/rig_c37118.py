"""A phasor data concentrator for the table of endings. Its commands are pyc37's."""

import socket
import struct

from pyc37.frame import CommandFrame
from rig_device import POINT, SAFE_W, Device


def next_frame(stream):
    head = stream.read(4)
    return head + stream.read(struct.unpack(">HH", head)[1] - 4)


class Concentrator(Device):
    """Its set-point is the one analog value of the stream, and so the last number before the checksum."""

    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "c37118", "listen": self.address, "rate": 10}
        self.entry["points"] = [POINT | {"release": SAFE_W / 1e6}]

    def connect(self):
        self._repeat(self._receive)

    def _receive(self, stop):
        with socket.create_connection(("127.0.0.1", self.port), 5) as link, link.makefile("rb") as stream:
            link.sendall(CommandFrame(1, "start").convert2bytes())
            while not stop.is_set():
                self.hold(round(*struct.unpack(">f", next_frame(stream)[-6:-2])))
