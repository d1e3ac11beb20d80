"""The driver that streams synchrophasors to each concentrator that asks for them."""

import asyncio
import math
import threading
import time
from collections.abc import Mapping

import numpy as np

from hil.driver import Driver, Readings
from hil.drivers.c37118 import frames
from hil.drivers.c37118.data import DataLayout
from hil.drivers.c37118.frames import TIME_BASE, Command, Frame, FrameReader, Kind, Status
from hil.drivers.c37118.reporting import Report, Reporter
from hil.drivers.c37118.settings import CLOCK, C37118Settings
from hil.drivers.event_loop import EventLoop
from hil.drivers.streams import serve
from hil.drivers.tcp import listening_socket
from hil.points import Point

COMMAND_BYTES = 256
"""The size of the longest frame that is accepted. Each supported command has 18 bytes."""
BACKLOG_BYTES = 2**20
"""A connection is closed when this many bytes wait to be sent on it, beyond the operating system's buffer."""
IDLE_S = 60.0
"""A connection on which data is off is closed after this long without a command."""
HEADER = b"Simulated by gridloop. Voltages are RMS values from phase to neutral, in volts."


class PhasorSource(Driver[C37118Settings]):
    """The driver that acts as a PMU.

    A grid quantity is reported for the time stamp of its frame. A signal such as the heartbeat, and a point with a
    `safe` value, always has its latest value.
    """

    _loop: EventLoop | None = None

    def open(self) -> None:
        settings, points, first = self.settings, self.settings.points, self.first_values()
        nominal_hz, step_s, speed, is_dynamic = settings.timing
        self._rate, self._layout = settings.rate or nominal_hz, DataLayout(points, nominal_hz)
        self._configuration = frames.configuration(self._layout.channels, settings.idcode, nominal_hz, self._rate)
        angles = self._layout.angles if is_dynamic else None
        # Half, so that the safe values are sent within the `timeout` after the last step.
        self._reporter = Reporter(self._rate, step_s, speed, settings.timeout_s / 2, angles)
        self._is_immediate = np.array([point.safe is not None or "." not in point.name for point in points])
        self._guarded = {k: point for k, point in enumerate(points) if point.safe is not None}
        self._latest = np.array([first.get(point, math.nan) for point in points])
        self._lock, self._streams, self._streamed_s = threading.Lock(), set[asyncio.StreamWriter](), math.inf
        listener, self._loop = listening_socket(settings.listen or ""), EventLoop(settings.name)
        self._loop.spawn(serve(listener, settings, self._serve_connection, self.warn))
        self._loop.spawn(self._send_periodically())

    def read(self) -> Readings:
        assert self._loop is not None
        self._loop.check()
        if time.monotonic() - self._streamed_s > self.settings.timeout_s:
            self.lost("no concentrator takes its frames")
        return {}

    def write(self, values: Mapping[Point, float]) -> None:
        latest = np.array([values[point] for point in self.settings.points], float)
        with self._lock:
            self._latest = latest
            if not math.isnan(time_s := values[CLOCK]):
                self._reporter.add(time_s, latest, time.time())
        if loop := self._loop:
            loop.call(self._send_due)

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()

    async def _send_periodically(self) -> None:
        while True:
            await asyncio.sleep((1 - time.time() * self._rate % 1) / self._rate)
            self._send_due()

    def _send_due(self) -> None:
        with self._lock:
            reports, latest = list(self._reporter.due(time.time())), self._latest
        if not (reports and self._streams):
            return
        for report in reports:
            frame = self._data_frame(report, latest)
            for writer in list(self._streams):
                if writer.transport.get_write_buffer_size() > BACKLOG_BYTES:
                    self.warn("closed the connection of a concentrator that does not read its frames")
                    writer.transport.abort()
                if not writer.is_closing():
                    writer.write(frame)
        if self._guarded:
            self.fetched = {point: float(latest[k]) for k, point in self._guarded.items()}
            self._streamed_s = time.monotonic()

    def _data_frame(self, report: Report, latest: np.ndarray) -> bytes:
        unknown = np.full(len(latest), np.nan)
        values = np.where(self._is_immediate, latest, unknown if report.values is None else report.values)
        slopes = np.where(np.isnan(values), np.nan, 0.0 if report.slopes is None else report.slopes)
        body = self._layout.pack(values, slopes, Status.ERROR if report.values is None else Status.ABSENT)
        time_us = (2 * report.number * TIME_BASE + self._rate) // (2 * self._rate)
        return frames.encode(Kind.DATA, self.settings.idcode, time_us, body)

    async def _serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> None:
        incoming = FrameReader(COMMAND_BYTES, lambda what: self.warn(f"{host} sent {what}"))
        try:
            while True:
                async with asyncio.timeout(None if writer in self._streams else IDLE_S):
                    chunk = await reader.read(4096)
                if not chunk:
                    return
                for frame in incoming.feed(chunk):
                    if problem := self._handle_command(frame, writer):
                        self.warn(f"{host} sent {problem}")
                    await asyncio.wait_for(writer.drain(), IDLE_S)
        finally:
            self._stop_stream(writer)

    def _handle_command(self, frame: Frame, writer: asyncio.StreamWriter) -> str:
        """Carries out a command frame. Returns what is wrong with the frame, or an empty string."""
        idcode, now_us = self.settings.idcode, time.time_ns() // 1000
        if frame.kind != Kind.COMMAND or len(frame.body) < 2:
            return "a frame that is not a command"
        if frame.idcode != idcode:
            return f"a command for the ID code {frame.idcode}, but our `idcode` is {idcode}"
        match command := int.from_bytes(frame.body[:2]):
            case Command.DATA_ON:
                self._streams.add(writer)
            case Command.DATA_OFF:
                self._stop_stream(writer)
            case Command.SEND_HEADER:
                writer.write(frames.encode(Kind.HEADER, idcode, now_us, HEADER))
            case Command.SEND_CONFIGURATION_1:
                writer.write(frames.encode(Kind.CONFIGURATION_1, idcode, now_us, self._configuration))
            case Command.SEND_CONFIGURATION_2:
                writer.write(frames.encode(Kind.CONFIGURATION_2, idcode, now_us, self._configuration))
            case _:
                return f"the command {command}, which we lack; ask for configuration frame 2"
        return ""

    def _stop_stream(self, writer: asyncio.StreamWriter) -> None:
        if writer in self._streams:
            self._streams.remove(writer)
            if self.fetched and self._loop is not None:
                self.lost("a concentrator has ended its stream")
