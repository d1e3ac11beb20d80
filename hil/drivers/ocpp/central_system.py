"""The WebSocket server that chargers connect to. The devices of one process that give the same `listen` share one."""

import asyncio
import base64
import hmac
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, ClassVar
from urllib.parse import unquote

from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import NegotiationError
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from hil.driver import CannotListen, DeviceError
from hil.drivers.event_loop import EventLoop
from hil.drivers.ocpp import messages
from hil.drivers.ocpp.connection import MAX_FRAME_BYTES, SILENT_LOGGER
from hil.drivers.ocpp.messages import Payload
from hil.drivers.ocpp.settings import OcppSettings
from hil.drivers.ocpp.station import Station
from hil.drivers.tcp import listening_socket
from hil.points import peer_allowed

HANDSHAKE_S = (2.0, 10.0)
"""A new connection has the device's `timeout` to send its request, but within these bounds."""
CLOSE_S, MIN_REQUEST_WAIT_S = 0.5, 2.0


@dataclass(frozen=True, eq=False)
class Connector:
    """A device of the scenario, as the central system knows it."""

    settings: OcppSettings
    password: str | None
    report: Callable[[Payload], None]
    """Is called with each message that has meter values for this connector."""
    warn: Callable[[str], None]


class CentralSystem:
    """A server that listens from the first `join` until the last `leave`.

    Any thread may call these two methods, and read `stations`.
    """

    _open: ClassVar[dict[str, "CentralSystem"]] = {}
    _lock = threading.Lock()

    def __init__(self, first: Connector) -> None:
        self._settings, self._connectors = first.settings, [first]
        self.stations: dict[str, Station] = {}
        """The chargers that are connected, by identity."""
        self.last_refusal = ""
        self._transactions = defaultdict[str, dict[int, object]](dict)
        self._tls = first.settings.tls.server_context() if first.settings.tls else None
        self._socket = listening_socket(first.settings.listen)
        self.loop = EventLoop(first.settings.name)
        self.loop.spawn(self._serve())

    @classmethod
    def join(cls, connector: Connector) -> "CentralSystem":
        """The central system on the connector's `listen`, which now admits its charger. Raises CannotListen."""
        with cls._lock:
            if (listen := connector.settings.listen) not in cls._open:
                cls._open[listen] = cls(connector)
            else:
                cls._open[listen]._add(connector)
            return cls._open[listen]

    def leave(self, connector: Connector) -> None:
        with self._lock:
            self._connectors = [each for each in self._connectors if each is not connector]
            if not self._connectors:
                del self._open[connector.settings.listen]
                self.loop.close()
                self._socket.close()
            elif not self._of(connector.settings.station) and (left := self.stations.get(connector.settings.station)):
                self.loop.call(left.connection.websocket.transport.abort)

    def _add(self, new: Connector) -> None:
        for other in self._connectors:
            same_charger = other.settings.station == new.settings.station
            for key in ("tls", *(("password_file", "peers", "versions") if same_charger else ())):
                if getattr(other.settings, key) != getattr(new.settings, key):
                    shared = "its charger" if same_charger else new.settings.listen
                    raise CannotListen(f"shares {shared} with {other.settings.name}, so give both the same `{key}`")
        self._connectors = [*self._connectors, new]

    def _of(self, identity: str) -> list[Connector]:
        return [each for each in self._connectors if each.settings.station == identity]

    def _warn(self, why: str, identity: str = "") -> None:
        """Each dropped message counts once, for the first device that it may have been meant for."""
        for connector in (self._of(identity) or self._connectors)[:1]:
            connector.warn(why)

    def _refuse(self, why: str, identity: str = "") -> None:
        self.last_refusal = f"refused a connection {why}"
        self._warn(self.last_refusal, identity)

    async def _serve(self) -> None:
        refuse, self._failure = self._refuse, asyncio.get_running_loop().create_future()

        class CountedConnection(ServerConnection):
            async def handshake(self, *arguments: Any, **keys: Any) -> None:
                try:
                    await super().handshake(*arguments, **keys)
                except BaseException as error:
                    cause = str(error.__cause__ or error) or "it came too late"
                    refuse(f"that is no OCPP over WebSocket: {cause!r:.160}")
                    raise

        with self._socket:
            async with serve(
                self._connected,
                sock=self._socket,
                ssl=self._tls,
                process_request=self._admit,
                select_subprotocol=self._choose_version,
                create_connection=CountedConnection,
                compression=None,
                max_size=MAX_FRAME_BYTES,
                open_timeout=min(max(self._settings.timeout_s, HANDSHAKE_S[0]), HANDSHAKE_S[1]),
                close_timeout=CLOSE_S,
                server_header=None,
                logger=SILENT_LOGGER,
            ):
                await self._failure

    def _admit(self, websocket: ServerConnection, request: Request) -> Response | None:
        identity, host = _identity(request), websocket.remote_address[0]
        if not (connectors := self._of(identity)):
            status, why = HTTPStatus.NOT_FOUND, f"as no device has the `station` {identity!r:.60}"
        else:
            settings, password = connectors[0].settings, connectors[0].password
            if (settings.peers or not settings.authenticated) and not peer_allowed(settings.peers, host):
                status, why = HTTPStatus.FORBIDDEN, "which is not among the `peers`"
            elif not settings.authenticated and _is_from_another_site(request):
                status, why = HTTPStatus.FORBIDDEN, "as a web page has opened it; that needs a `password_file`"
            elif password is not None and not _gives_password(request, identity, password):
                status, why = HTTPStatus.UNAUTHORIZED, f"which did not log in as {identity} with its password"
            else:
                return None
        self._refuse(f"from {host}, {why}", identity)
        response = websocket.respond(status, status.phrase)
        if status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = 'Basic realm="OCPP"'
        return response

    def _choose_version(self, websocket: ServerConnection, offered: Sequence[Subprotocol]) -> Subprotocol:
        assert websocket.request is not None
        versions = self._of(_identity(websocket.request))[0].settings.versions
        for version in versions:
            if (subprotocol := Subprotocol(f"ocpp{version}")) in offered:
                return subprotocol
        raise NegotiationError(f"it offers {', '.join(offered) or 'no version'}, not OCPP {' or '.join(versions)}")

    async def _connected(self, websocket: ServerConnection) -> None:
        assert websocket.request is not None
        identity = _identity(websocket.request)

        def report(number: int | None, payload: Payload) -> None:
            if number is None:
                self._warn("meter values came for no known connector", identity)
            for connector in self._of(identity):
                if connector.settings.connector == number:
                    connector.report(payload)

        station = Station(websocket, self._transactions[identity], report, lambda why: self._warn(why, identity))
        # A charger that has lost its power or its network leaves its old connection open.
        if old := self.stations.get(identity):
            old.connection.websocket.transport.abort()
        self.stations[identity] = station
        requesting = asyncio.create_task(self._request_state(station, identity))
        try:
            await station.connection.serve()
        except Exception as error:
            if not self._failure.done():
                self._failure.set_exception(error)
        finally:
            requesting.cancel()
            websocket.transport.close()
            if self.stations.get(identity) is station:
                del self.stations[identity]

    async def _request_state(self, station: Station, identity: str) -> None:
        """Requests the status and the meter values, which a charger that merely reconnects does not send by itself."""
        await station.wait_until_ready()
        for connector in self._of(identity):
            wait_s = max(connector.settings.timeout_s / 3, MIN_REQUEST_WAIT_S)
            for message in ("StatusNotification", "MeterValues"):
                request = messages.trigger(station.version, connector.settings.connector, message)
                with suppress(DeviceError, TimeoutError):
                    await asyncio.wait_for(station.connection.call(*request), wait_s)


def _identity(request: Request) -> str:
    return unquote(request.path.partition("?")[0].rstrip("/").rpartition("/")[2])


def _is_from_another_site(request: Request) -> bool:
    """Whether a web page of another site has opened the connection.

    Any page can make a browser connect to loopback. An `Origin` header alone does not prove that, as some chargers send
    the server's own host in it.
    """
    origins = (origin.partition("://") for origin in request.headers.get_all("Origin"))
    return any(scheme != "file" and host not in request.headers.get_all("Host") for scheme, _, host in origins)


def _gives_password(request: Request, identity: str, password: str) -> bool:
    """Whether the request has the charger's password.

    An OCPP 1.6 charger is configured with its password as hexadecimal digits, and may send the bytes that they encode.
    """
    secrets = [password.encode()]
    with suppress(ValueError):
        secrets.append(bytes.fromhex(password))
    valid = [base64.b64encode(f"{identity}:".encode() + secret) for secret in secrets if secret]
    scheme, _, given = "".join(request.headers.get_all("Authorization")).partition(" ")
    return scheme.lower() == "basic" and any(hmac.compare_digest(given.encode("ascii", "replace"), v) for v in valid)
