"""The frames of OPC UA over TCP. The library would wait for one of any size, and only logs one that is not valid."""

import asyncio
import struct
from collections.abc import Callable, Container

from asyncua.client.ua_client import UASocketProtocol

HEAD = struct.Struct("<3scI")
"""A frame's type, whether further frames of its message follow (`C`), and its size with this head."""
TO_SERVER, TO_CLIENT = (b"HEL", b"OPN", b"MSG", b"CLO"), (b"ACK", b"OPN", b"MSG", b"CLO", b"ERR")


def fault_in(head: bytes, types: Container[bytes], max_bytes: int) -> str:
    """What is wrong with a frame that begins with `head`, as in "a frame of 0 bytes". Empty if it may be read."""
    kind, _, size = HEAD.unpack(head)
    if kind not in types:
        return f"a frame that is not OPC UA: {head.hex(' ')}"
    return "" if HEAD.size < size <= max_bytes else f"a frame of {size} bytes, where the limit is {max_bytes}"


class ServerFrames(asyncio.Protocol):
    """Hands a server's frames to the library's client one by one. A bad one is reported, and ends the connection."""

    def __init__(self, library: UASocketProtocol, max_message_bytes: int, warn: Callable[[str], None]) -> None:
        self._library, self._max_bytes, self._warn = library, max_message_bytes, warn
        self._unread, self._room_bytes = bytearray(), max_message_bytes

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._library.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._library.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        while len(self._unread) >= HEAD.size and not self._transport.is_closing():
            kind, chunk, size = HEAD.unpack(head := bytes(self._unread[: HEAD.size]))
            if fault := fault_in(head, TO_CLIENT, self._room_bytes):
                self._warn(fault)
                self._transport.close()
            elif size > len(self._unread):
                return
            else:
                self._room_bytes = self._room_bytes - size if chunk == b"C" else self._max_bytes
                self._library.data_received(bytes(self._unread[:size]))
                del self._unread[:size]
                # The library closes on a frame that it cannot read, and keeps one that it takes for a part.
                if kind != b"ERR" and (self._transport.is_closing() or self._library.receive_buffer):
                    self._warn(f"a frame that is not valid: {head.hex(' ')}")
                    self._transport.close()
