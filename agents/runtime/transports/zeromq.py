"""Links over ZeroMQ: the run is a ROUTER, and each node a DEALER. With a key, both use CURVE."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from socket import gethostbyname
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from agents.runtime.protocol.frames import MAX_FRAME_BYTES
from agents.runtime.transports import TransportError
from agents.runtime.transports.credentials import NAME, RUN, Key
from agents.runtime.transports.link import Link

LINGER_MS = 500
STALLED_MS = 5000
"""A connection whose bytes are not acknowledged for this long is made anew, not left to TCP's back-off."""
RETRY_S = 1.0
_FAILED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
_PEER = re.compile(rf"{NAME}/[0-9a-f]{{8,32}}".encode())


class _Socket(Link):
    def __init__(self, kind: int, host: str) -> None:
        super().__init__()
        self._context = zmq.Context()
        self._socket = socket = self._context.socket(kind)
        socket.maxmsgsize, socket.tcp_maxrt, socket.ipv6 = MAX_FRAME_BYTES, STALLED_MS, host.startswith("[")
        self._monitor = socket.get_monitor_socket(_FAILED | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._timeout_s = -1.0

    def _receive(self, timeout_s: float) -> zmq.Frame | None:
        if timeout_s != self._timeout_s:
            self._timeout_s, self._socket.rcvtimeo = timeout_s, round(1000 * timeout_s)
        try:
            return self._socket.recv(copy=False)
        except zmq.Again:
            while self._monitor.poll(0):
                self._on_handshake(recv_monitor_message(self._monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED)
            return None

    def _rest(self, part: zmq.Frame) -> list[zmq.Frame]:
        parts = []
        while part.more:
            parts.append(part := self._socket.recv(copy=False))
        return parts

    def _on_handshake(self, succeeded: bool) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._socket.disable_monitor()
        self._context.destroy(LINGER_MS)


class Router(_Socket):
    """A run's link. It listens on a port, or with None on a free one."""

    def __init__(self, host: str, port: int | None, secret: str = "", peers: Mapping[str, str] | None = None) -> None:
        """With a `secret`, it admits only the public keys of `peers`, each under its own name."""
        super().__init__(zmq.ROUTER, host)
        self._socket.router_handover = True
        self._authenticator = _authenticator(self._context, peers or {}) if secret else None
        if secret:
            self._socket.curve_server, self._socket.curve_secretkey = True, secret.encode()
        try:
            # ZeroMQ binds to no host names.
            self._socket.bind(f"tcp://{host if host.startswith('[') else gethostbyname(host)}:{port or '*'}")
        except (zmq.ZMQError, OSError) as error:
            self.close()
            raise TransportError(f"cannot listen on {host}:{port}: {error.strerror}; choose another") from error
        bound = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self.address = bound.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        """Where a node on this machine connects."""

    def send(self, address: str, data: bytes) -> None:
        # A ROUTER drops what it cannot deliver.
        self._socket.send(address.encode(), zmq.SNDMORE)
        self._socket.send(data)

    def receive(self, timeout_s: float) -> tuple[str, bytes] | None:
        if (first := self._receive(timeout_s)) is None:
            return None
        parts, peer = self._rest(first), first.bytes
        if len(parts) == 1 and _PEER.fullmatch(peer):
            name = peer.decode().partition("/")[0]
            if self._authenticator is None or parts[0]["User-Id"] == name:
                return peer.decode(), parts[0].bytes
        self.dropped += 1
        return None

    def _on_handshake(self, succeeded: bool) -> None:
        if not succeeded and not self.trouble:
            self.trouble = "a connection was refused, as it did not have a key of this run's set"
            self.events.append(("refused", self.trouble))

    def close(self) -> None:
        if self._authenticator is not None:
            self._authenticator.stop()
        super().close()


class Dealer(_Socket):
    """A node's link. It connects to a run as `peer`, NAME/BOOT."""

    def __init__(self, host: str, port: int, peer: str, key: Key | None) -> None:
        super().__init__(zmq.DEALER, host)
        socket, self._address, self._retry_s = self._socket, f"tcp://{host}:{port}", 0.0
        socket.routing_id, socket.sndhwm, socket.connect_timeout = peer.encode(), 16, STALLED_MS // 2
        if key is not None and key.secret:
            socket.curve_secretkey, socket.curve_publickey = key.secret.encode(), zmq.curve_public(key.secret.encode())
            socket.curve_serverkey = key.peers[RUN].encode()
        socket.connect(self._address)

    def send(self, address: str, data: bytes) -> None:
        with suppress(zmq.Again):
            self._socket.send(data, zmq.DONTWAIT)

    def receive(self, timeout_s: float) -> tuple[str, bytes] | None:
        if self._retry_s and time.monotonic() > self._retry_s:
            self._retry_s = 0.0
            self._socket.connect(self._address)
        if (part := self._receive(timeout_s)) is None:
            return None
        if part.more:
            self.dropped += bool(self._rest(part))
            return None
        return "", part.bytes

    def _on_handshake(self, succeeded: bool) -> None:
        trouble = "" if succeeded else f"{self._address} refused the connection; is this node's key of the run's set?"
        if trouble and not self.trouble:
            self.events.append(("refused", trouble))
        self.trouble = trouble
        if not succeeded and not self._retry_s:
            # ZeroMQ gives up for good after some refusals, but the next run there may know this key.
            with suppress(zmq.ZMQError):
                self._socket.disconnect(self._address)
            self._retry_s = time.monotonic() + RETRY_S


def _authenticator(context: zmq.Context, peers: Mapping[str, str]) -> Any:
    # Imported here, as it would cost a node the memory of asyncio.
    from zmq.auth.thread import ThreadAuthenticator
    from zmq.utils import z85

    names = {public.encode(): name for name, public in peers.items()}

    class KeyAuthenticator(ThreadAuthenticator):
        def callback(self, domain: str, key: bytes) -> bool:
            return key in names

        def curve_user_id(self, client_public_key: bytes) -> str:
            return names[z85.encode(client_public_key)]

    authenticator = KeyAuthenticator(context)
    authenticator.configure_curve_callback("*", authenticator)
    authenticator.start()
    return authenticator
