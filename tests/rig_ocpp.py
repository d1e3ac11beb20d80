"""A charger on a plain socket, with its own WebSocket framing."""

import json
import select
import socket
import struct

from rig_device import POINT, POLL_S, Device

BOOT = [2, "boot", "BootNotification", {"chargePointVendor": "Plain", "chargePointModel": "Socket"}]


class PlainWebSocket:
    def __init__(self, port, station="CP1", *headers, version="1.6", source="127.0.0.1"):
        self.link = socket.create_connection(("127.0.0.1", port), 10, (source, 0))
        lines = [f"GET /ocpp/{station} HTTP/1.1", f"Host: 127.0.0.1:{port}", "Upgrade: websocket", *headers]
        lines += ["Connection: Upgrade", "Sec-WebSocket-Version: 13", f"Sec-WebSocket-Key: {22 * 'A'}=="]
        self.link.sendall("\r\n".join([*lines, f"Sec-WebSocket-Protocol: ocpp{version}", "", ""]).encode())
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += self._take(1)
        self.status = int(head.split()[1])

    def close(self):
        self.link.close()

    def send(self, message, opcode=1):
        data = message if isinstance(message, bytes) else json.dumps(message).encode()
        size = bytes([0x80 | len(data)]) if len(data) < 126 else struct.pack(">BH", 0xFE, len(data) % 2**16)
        size = size if len(data) < 2**16 else struct.pack(">BQ", 0xFF, len(data))
        self.link.sendall(bytes([0x80 | opcode]) + size + bytes(4) + data)

    def receive(self):
        """The next message. None for a ping, which is answered."""
        opcode, size = self._take(2)
        data = self._take(int.from_bytes(self._take(2)) if size == 126 else size)
        if opcode == 0x88:
            raise ConnectionError
        return json.loads(data) if opcode == 0x81 else self.send(data, 10)

    def _take(self, count):
        data = b""
        while len(data) < count:
            if not (chunk := self.link.recv(count - len(data))):
                raise ConnectionError
            data += chunk
        return data


class Charger(Device):
    """It takes charging profiles, and no other request."""

    def __init__(self):
        super().__init__()
        self.entry = {"protocol": "ocpp", "listen": self.address, "station": "CP1", "period": "100ms"}
        self.entry["points"] = [POINT]

    def connect(self):
        self._repeat(self._serve)

    def _serve(self, stop):
        socket_ = PlainWebSocket(self.port)
        with socket_.link:
            socket_.send(BOOT)
            while not stop.is_set():
                if select.select([socket_.link], [], [], POLL_S)[0] and (message := socket_.receive() or [0])[0] == 2:
                    socket_.send(self._answer(*message[1:]))

    def _answer(self, number, action, payload):
        if action == "SetChargingProfile":
            self.hold(payload["csChargingProfiles"]["chargingSchedule"]["chargingSchedulePeriod"][0]["limit"])
        elif action == "ClearChargingProfile":
            self.hold(None)
        else:
            return [4, number, "NotImplemented", "", {}]
        return [3, number, {"status": "Accepted"}]
