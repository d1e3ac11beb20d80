"""Connections as asyncio streams, for a driver's event loop: a server that admits only its peers, and a client."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import closing

from agents.runtime.transports.credentials import parse_endpoint
from hil.driver import LinkLost
from hil.drivers.tcp import TcpLinkSettings
from hil.points import peer_allowed

MAX_CONNECTIONS = 32
HANDSHAKE_S = 10.0
Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter, str], Awaitable[None]]


async def serve(
    listener: socket.socket,
    settings: TcpLinkSettings,
    handle: Handler,
    warn: Callable[[str], None],
    tls: ssl.SSLContext | None = None,
) -> None:
    """Calls `handle` with the streams and the host of each admitted connection, until it is cancelled.

    A connection is closed when `handle` returns, or raises OSError or EOFError. Any other exception is raised here.
    """
    failure = asyncio.get_running_loop().create_future()
    connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host = (writer.get_extra_info("peername") or ["0.0.0.0"])[0]
        if (settings.peers or not settings.authenticated) and not peer_allowed(settings.peers, host):
            return warn(f"refused a connection from {host}, which is not among the `peers`")
        if len(connections) > MAX_CONNECTIONS:
            return warn(f"refused a connection from {host}, as {MAX_CONNECTIONS} are open")
        if tls is not None:
            try:
                await writer.start_tls(tls, ssl_handshake_timeout=HANDSHAKE_S)
            except OSError as error:
                return warn(f"refused a connection from {host}, as TLS failed: {_cause(error)}")
        return await handle(reader, writer, host)

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Starts the connection's task. If asyncio's server started it, cancelling it would be logged as an error."""
        if failure.done():
            writer.close()
        else:
            connections[task := asyncio.create_task(admit(reader, writer))] = writer
            task.add_done_callback(ended)

    def ended(task: asyncio.Task[None]) -> None:
        connections.pop(task).close()
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, OSError | EOFError) and not failure.done():
            failure.set_exception(error)

    with closing(listener), closing(await asyncio.start_server(connected, sock=listener)):
        await failure


async def connect(
    endpoint: str, tls: ssl.SSLContext | None = None
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """A connection to HOST:PORT. Raises LinkLost. The caller sets the deadline."""
    host, port = parse_endpoint(endpoint)
    try:
        return await asyncio.open_connection(host.strip("[]"), port, ssl=tls)
    except OSError as error:
        raise LinkLost(f"cannot connect to {endpoint}: {_cause(error)}") from error


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return getattr(error, "verify_message", "") or str(error.reason).replace("_", " ").lower()
    if isinstance(error, ConnectionRefusedError):
        return "nothing listens there"
    return error.strerror or "the other end has closed the connection"
