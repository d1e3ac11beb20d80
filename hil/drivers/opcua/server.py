"""The OPC UA server, whose clients browse the grid, subscribe to its values and write set-points."""

import asyncio
import gc
import hmac
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.internal_server import InternalServer
from asyncua.server.user_managers import UserManager

from hil.driver import SERVER_START_S, Driver, Readings
from hil.drivers.commands import HeldCommands
from hil.drivers.event_loop import EventLoop
from hil.drivers.opcua.certificates import Certificates
from hil.drivers.opcua.channel import Channel
from hil.drivers.opcua.nodes import GridNodes, StepValues
from hil.drivers.opcua.session import Session
from hil.drivers.opcua.settings import OpcUaPoint, OpcUaSettings
from hil.drivers.opcua.values import describe
from hil.drivers.passwords import read_password
from hil.drivers.pollers import Pollers
from hil.drivers.streams import serve
from hil.drivers.tcp import listening_socket
from hil.points import Point

CHECK_S = 0.05
MAX_MESSAGE_BYTES = 2**23
MAX_QUEUED = 100
"""How many values of one variable, and how many notifications, are queued for a slow subscriber."""
_SECURE = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]


class _OneUser(UserManager):
    """Admits the scenario's user or, if it has none, anyone. Nobody is an administrator."""

    def __init__(self, username: str | None, password: str | None) -> None:
        self._username, self._password = username, (password or "").encode()

    def get_user(
        self, iserver: Any, username: Any = None, password: Any = None, certificate: Any = None
    ) -> User | None:
        given = password if isinstance(password, bytes) else (password or "").encode()
        is_known = username == self._username and hmac.compare_digest(given, self._password)
        return User(UserRole.User, username) if is_known else None


class _Services(InternalServer):
    """The library's services with our sessions, none of which another connection can take over."""

    def __init__(self, users: UserManager, owner: "OpcUaServer") -> None:
        super().__init__(users)
        self._owner = owner
        self.max_monitored_item_queue_size = self.max_unacked_messages_per_subscription = MAX_QUEUED

    def create_session(self, name: Any, user: Any = None, external: bool = False) -> Session:
        self._owner.sessions.add(session := Session(self, name, self._owner))
        return session

    def lookup_external_session(self, auth_token: ua.NodeId) -> None:
        return None


class OpcUaServer(Driver[OpcUaSettings]):
    """The driver that serves OPC UA clients. All values in one response are from the same step."""

    _loop: EventLoop | None = None
    _fault = ""
    nodes: GridNodes
    followed: Mapping[ua.NodeId, OpcUaPoint]

    def open(self) -> None:
        settings = self.settings
        self._certificates = Certificates.read(settings.security) if settings.security else None
        users = _OneUser(settings.username, read_password(settings.password_file))
        self.commands, self.sessions = HeldCommands(self), set[Session]()
        self._pollers = Pollers(settings.timeout_s, lambda why: self.lost(why))
        self.latest = StepValues(self.first_values())
        self._written, self._listener = asyncio.Event(), listening_socket(settings.listen or "")
        self._loop = EventLoop(settings.name)
        gc.disable()  # Repeated garbage collections over the new nodes would more than double the start-up time.
        try:
            self._loop.run(self._start(users), SERVER_START_S, "our OPC UA server")
            gc.collect(1)  # Now, as it would later hold up the threads of other devices.
        finally:
            gc.enable()
        self._loop.spawn(serve(self._listener, settings, self._serve, self.refused))
        self._loop.spawn(self._notify())
        if self.followed:
            self._loop.spawn(self._watch_clients())

    def read(self) -> Readings:
        assert self._loop is not None
        self._loop.check()
        return self.commands.readings()

    def write(self, values: Mapping[Point, float]) -> None:
        self.latest = self.latest.followed_by(dict(values))
        if loop := self._loop:
            loop.call(self._written.set)

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        assert isinstance(point, OpcUaPoint)
        if point.send:
            return point.node_id, ""
        value = self.nodes.value_of(point)
        if value.Value is None or value.Value.Value is None:
            return point.node_id, self._fault
        return f"{point.node_id}: {describe(value)}", ""

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()
            self._listener.close()

    def got(self, session: Session, raws: Mapping[Point, float], request: object) -> None:
        """Records values that a client has read, or holds by a subscription."""
        if guarded := {point: raw for point, raw in raws.items() if point.safe is not None}:
            self._pollers.polled(session, session.host, request, guarded, time.monotonic())
        if raws:
            self.fetched = {**self.fetched, **raws, **self._pollers.oldest_values()}

    def refused(self, why: str) -> None:
        self._fault = why
        self.warn(why)

    async def ended(self, session: Session) -> None:
        """Withdraws the set-points of a session that has ended."""
        self.sessions.discard(session)
        before = self.commands.readings()
        self.commands.source_lost(session)
        self._pollers.closed(session, session.host)
        for point, raw in self.commands.readings().items():
            if raw is None and before[point] is not None:
                await self.nodes.clear(point)

    async def _start(self, users: UserManager) -> None:
        settings, certificates = self.settings, self._certificates
        self._server = server = Server(_Services(users, self))
        server.name, server.manufacturer_name, server.product_uri = f"gridloop {settings.name}", "", "urn:gridloop"
        server.application_type, server.limits.max_message_size = ua.ApplicationType.Server, MAX_MESSAGE_BYTES
        await server.init()
        await server.set_build_info(server.product_uri, "", "gridloop", version("gridloop"), "", datetime.now(UTC))
        await server.set_application_uri(certificates.application_uri if certificates else "urn:gridloop:server")
        if certificates:
            await server.load_certificate(certificates.own, "der")
            await server.load_private_key(certificates.key, None, "der")
        server.set_endpoint(settings.url)
        server.set_security_policy(_SECURE if certificates else [ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.UserNameIdentityToken if settings.username else ua.AnonymousIdentityToken])
        self.nodes = GridNodes(server)
        await self.nodes.add(settings.points)
        if settings.plays_device:
            await self.nodes.show(StepValues(dict.fromkeys(self.incoming, 0.0)), self.incoming)
        sent = ((node, point) for node, point in self.nodes.points.items() if point.send)
        self.followed = {node: point for node, point in sent if (point.safe, point.release) != (None, None)}
        # This is `Server.start` without its socket, which would admit any peer and frames of any size.
        await server._setup_server_nodes()
        await server.iserver.start()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str) -> None:
        def warn(what: str) -> None:
            self.refused(f"{host} {what}")

        await Channel(self._server, writer, self._certificates, warn).serve(reader)

    async def _notify(self) -> None:
        """Updates the monitored variables after each write. A session updates any other variable when it reads it."""
        while await self._written.wait():
            self._written.clear()
            await self.nodes.show(self.latest, self.nodes.monitored())

    async def _watch_clients(self) -> None:
        """Detects clients that have stopped reading.

        A subscriber counts as reading continuously, except while a safe value has not yet reached it.
        """
        while True:
            await asyncio.sleep(CHECK_S)
            latest = self.latest.raws
            safe: dict[Point, float | None] = {p: p.raw_limits.get("safe") for p in self.followed.values()}
            due = {point: raw for point, raw in safe.items() if raw is not None and raw == latest.get(point)}
            for session in list(self.sessions):
                held = session.subscribed_values()
                if all(point not in due or due[point] == raw for point, raw in held.items()):
                    self.got(session, held, "subscription")
            self._pollers.check(time.monotonic())
