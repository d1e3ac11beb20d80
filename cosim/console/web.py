"""HTTP for the console: a server whose requests are bounded, and a handler that applies the access rules."""

import errno
import logging
from collections import Counter
from typing import Any

import msgspec
from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from cosim.console.access import Access, Refused, Role
from cosim.core.errors import InputError

LOG = logging.getLogger(__name__)
MAX_BODY_BYTES, MAX_HEADER_BYTES = 2**16, 2**15
MAX_CONNECTIONS, MAX_CONNECTIONS_PER_PEER = 200, 50
REQUEST_DEADLINE_S = 10.0
"""The time allowed for a request's headers, including any idle time before them, and again for its body."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class BoundedServer(HTTPServer):
    """Limits its connections, also those of each peer, so that one computer cannot shut the operator out."""

    def initialize(self, *arguments: Any, **options: Any) -> None:
        super().initialize(*arguments, **options)
        self._peers: dict[IOStream, str] = {}

    def handle_stream(self, stream: IOStream, address: tuple[Any, ...]) -> None:
        self._peers = {other: peer for other, peer in self._peers.items() if not other.closed()}
        if len(self._peers) >= MAX_CONNECTIONS or Counter(self._peers.values())[address[0]] >= MAX_CONNECTIONS_PER_PEER:
            stream.close()
        else:
            self._peers[stream] = address[0]
            super().handle_stream(stream, address)


def listen(application: Application, access: Access) -> int:
    """Serves the application on the running event loop, and returns the port. Raises InputError."""
    host, port = access.address.host, access.address.port
    try:
        sockets = bind_sockets(port, host.strip("[]"))
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES):
            raise InputError(f"--port {port}: is in use, or reserved; choose another, or leave it out") from error
        raise InputError(f"--host {host}: is not an address of this computer; 0.0.0.0 stands for all") from error
    server = BoundedServer(
        application,
        ssl_options=access.tls,
        max_header_size=MAX_HEADER_BYTES,
        max_body_size=MAX_BODY_BYTES,
        max_buffer_size=MAX_HEADER_BYTES + 2 * MAX_BODY_BYTES,
        idle_connection_timeout=REQUEST_DEADLINE_S,
        body_timeout=REQUEST_DEADLINE_S,
    )
    server.add_sockets(sockets)
    return int(sockets[0].getsockname()[1])


class Guarded(RequestHandler):
    """The base of every handler. The first part of the path is the token, and `access` is an application setting."""

    role: Role
    changes = False
    """Whether the handler changes the run."""

    def set_default_headers(self) -> None:
        self.clear_header("Server")
        for name, value in _HEADERS.items():
            self.set_header(name, value)

    def compute_etag(self) -> None:
        """Nothing is cached."""

    def prepare(self) -> None:
        token, headers = self.request.path.lstrip("/").partition("/")[0], self.request.headers
        try:
            self.role = self.settings["access"].admit(
                token, headers.get("Host", ""), headers.get("Origin"), self.changes
            )
        except Refused as refusal:
            self.refuse(403, str(refusal))

    def answer(self, content: Any) -> None:
        """Sends JSON, in which NaN is null."""
        self.set_header("Content-Type", "application/json")
        self.finish(msgspec.json.encode(content))

    def refuse(self, status: int, message: str) -> None:
        """Sends an error as plain text."""
        self.set_status(status)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(message)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", [None, None])[1]
        if isinstance(error, InputError | msgspec.DecodeError):
            self.refuse(400, str(error))
        else:
            self.refuse(status_code, (isinstance(error, HTTPError) and error.log_message) or self._reason)

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Logs only the server's own errors, and without the path, which has the token."""
        if not isinstance(error, HTTPError | InputError | msgspec.DecodeError):
            LOG.error("The console could not answer a request.", exc_info=error)
