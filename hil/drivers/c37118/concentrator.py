"""A minimal phasor data concentrator, with which the emulator reads gridloop's synchrophasors."""

import socket

from agents.runtime.transports.credentials import parse_endpoint
from hil.driver import DeviceError, Driver, LinkLost, Readings
from hil.drivers.c37118 import frames
from hil.drivers.c37118.data import DataLayout
from hil.drivers.c37118.frames import Command, FrameReader, Kind
from hil.drivers.c37118.settings import C37118Settings


class Concentrator(Driver[C37118Settings]):
    """Turns the stream on and reads it. It knows the frames' layout from its points, and asks for no configuration."""

    _socket: socket.socket | None = None

    def open(self) -> None:
        settings = self.settings
        self._layout, self._reader = DataLayout(settings.points, 0.0), FrameReader(frames.MAX_BYTES, self.warn)
        host, port = parse_endpoint(settings.connect or "")
        try:
            self._socket = socket.create_connection((host.strip("[]"), port), settings.timeout_s)
            self._socket.sendall(frames.encode(Kind.COMMAND, settings.idcode, 0, Command.DATA_ON.to_bytes(2)))
        except OSError as error:
            raise LinkLost(f"cannot connect to {settings.connect}: {error.strerror or error}") from error

    def read(self) -> Readings:
        """The values of the latest frame."""
        assert self._socket is not None
        try:
            if not (chunk := self._socket.recv(2**22)):
                raise ConnectionError
            bodies = [frame.body for frame in self._reader.feed(chunk) if frame.kind == Kind.DATA]
            return dict(zip(self.incoming, self._layout.unpack(bodies[-1]).tolist(), strict=True)) if bodies else {}
        except OSError as error:
            raise LinkLost(f"the stream from {self.settings.connect} has ended") from error
        except ValueError as error:
            raise DeviceError(str(error)) from error

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
