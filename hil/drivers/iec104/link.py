"""One connection. hat-drivers keeps its sequence numbers, windows and timers, over streams that we open."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, cast

from hat import aio
from hat.drivers import net
from hat.drivers.iec60870.apci import Connection, common, encoder

from hil.drivers.iec104 import asdu
from hil.drivers.iec104.settings import T1_S

T2_S, SEND_WINDOW, RECEIVE_WINDOW = 1.0, 12, 8
"""The standard's parameters t2, k and w. t2 is short, so that it is below any t1 of the other end."""
NEVER_S = 1e9
_U = common.ApduFunction

# What hat-drivers would log with a traceback is counted as a dropped frame.
logging.getLogger("hat.drivers.iec60870.apci").setLevel(logging.ERROR)


class _Frames:
    """The transport of hat-drivers' connection. It also tells why a connection has ended."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self.async_group = reader, writer, aio.Group()
        ends = (net.TcpAddress(*(writer.get_extra_info(key) or ("", 0))[:2]) for key in ("sockname", "peername"))
        self.info = net.TcpConnectionInfo(None, *ends)
        self.confirmed = {_U.TESTFR_CON: asyncio.Event(), _U.STARTDT_CON: asyncio.Event()}
        self.malformed, self.hung_up = "", False

    async def read(self) -> common.APDU:
        try:
            head = await self._reader.readexactly(2)
            if head[0] != 0x68 or not 4 <= head[1] <= 4 + asdu.LONGEST:
                raise ValueError
            frame = encoder.decode(head + await self._reader.readexactly(head[1]))
            if isinstance(frame, common.APDUI) == (head[1] == 4):
                raise ValueError
        except (OSError, EOFError) as error:
            self.hung_up = True
            raise ConnectionError from error
        except ValueError as error:
            self.malformed = f"a malformed or oversized frame, which begins with {head.hex(' ')}"
            raise ConnectionError from error
        if isinstance(frame, common.APDUU) and frame.function in self.confirmed:
            self.confirmed[frame.function].set()
        return frame

    async def write(self, frame: common.APDU) -> None:
        try:
            if self._writer.is_closing():
                raise ConnectionError
            self._writer.write(encoder.encode(frame))
            await self._writer.drain()
        except OSError as error:
            self.hung_up = True
            raise ConnectionError from error

    async def drain(self) -> None:
        """Does nothing, as `write` has already waited for the buffer to drain."""


class Link:
    """Sends and receives ASDUs. Its methods raise ConnectionError once the connection has ended."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, is_master: bool, drop: Callable[[str], None]
    ) -> None:
        """`drop` is called with what was wrong with each frame that is dropped."""
        self._frames, self._writer, self._drop = _Frames(reader, writer), writer, drop
        # t3 is off, as `test` is called far more often. The short queue keeps old values from piling up.
        timers, windows = (T1_S, T2_S, NEVER_S), (SEND_WINDOW, RECEIVE_WINDOW)
        self._connection = Connection(cast(Any, self._frames), is_master, *timers, *windows, SEND_WINDOW, 1024)
        self.on_start_or_stop = self._connection.register_enabled_cb

    @property
    def is_started(self) -> bool:
        """Whether the master has started the data transfer."""
        return self._connection.is_enabled

    async def start(self) -> None:
        """Starts the data transfer, as the master."""
        await self._ask(_U.STARTDT_ACT, _U.STARTDT_CON)

    async def test(self) -> None:
        """Returns when a test frame is answered. The other end has then read all that `send` has sent."""
        await self._ask(_U.TESTFR_ACT, _U.TESTFR_CON)

    async def send(self, asdus: Iterable[bytes]) -> None:
        """Sends ASDUs, and returns when all have been written to the connection."""
        for data in asdus:
            await self._connection.send(data)
        await self._connection.drain()

    async def receive(self) -> asdu.Asdu:
        """The next ASDU that is well formed. After a bad frame the next cannot be found, so the connection ends."""
        while True:
            try:
                return asdu.decode(bytes(await self._connection.receive()))
            except ValueError as error:
                self._drop(str(error))
            except ConnectionError:
                if self._frames.hung_up:
                    raise ConnectionError("has closed the connection") from None
                why = self._frames.malformed or "a wrong sequence number, or no acknowledgement in time"
                self._drop(why)
                raise ConnectionError(f"sent {why}") from None

    async def close(self) -> None:
        self._writer.transport.abort() if self._writer.transport.get_write_buffer_size() else self._writer.close()
        with suppress(asyncio.CancelledError):
            await self._connection.async_close()

    async def _ask(self, request: common.ApduFunction, answer: common.ApduFunction) -> None:
        (confirmed := self._frames.confirmed[answer]).clear()
        await self._frames.write(common.APDUU(request))
        await confirmed.wait()
