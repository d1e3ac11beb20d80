"""What the devices of the table of endings have in common."""

import socket
import struct
import threading
from contextlib import ExitStack, suppress

from ports import free_port
from sunspec2.modbus.client import SunSpecModbusClientError
from sunspec2.modbus.modbus import ModbusClientError

LIVE_W, SAFE_W, RATED_W = 3000, 500, 5000
TIMEOUT_S, POLL_S = 1.5, 0.05
POINT = {"send": "sgen.0.p_mw", "scale": 1e-6, "min": 0, "safe": SAFE_W / 1e6, "max": RATED_W / 1e6}


class Device:
    """`history` has each set-point that it has held, in W. None is its own control, as after power-up."""

    def __init__(self):
        self.history, self.port, self._on = [None], free_port(), ExitStack()
        self.address = f"127.0.0.1:{self.port}"

    @property
    def held(self):
        return self.history[-1]

    def hold(self, watts):
        if watts != self.held:
            self.history.append(watts)

    def connect(self):
        raise NotImplementedError

    def disconnect(self):
        self._on.close()

    def forget(self):
        self.hold(None)

    def _repeat(self, work):
        """`work(stop)` is called in a thread until `disconnect`, and again after each failure of its link."""
        stop = threading.Event()

        def run():
            while not stop.wait(POLL_S):
                with suppress(OSError, struct.error, ModbusClientError, SunSpecModbusClientError):
                    work(stop)

        (thread := threading.Thread(target=run, daemon=True)).start()
        self._on.callback(lambda: (stop.set(), thread.join(10)))


class TcpDevice(Device):
    """It listens on its port, and gives one connection at a time to its `_serve(link, stop)`."""

    def connect(self):
        listener = self._on.enter_context(socket.create_server(("127.0.0.1", self.port)))
        listener.settimeout(POLL_S)
        self._repeat(lambda stop: self._serve(listener.accept()[0], stop))
