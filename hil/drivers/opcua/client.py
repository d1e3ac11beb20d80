"""The OPC UA client, which polls and writes the variables of a device's server."""

import math
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from asyncua import Client, ua
from asyncua.crypto import security_policies

from hil.driver import DeviceError, Driver, LinkLost, Readings
from hil.drivers.codec import check_fits
from hil.drivers.event_loop import EventLoop
from hil.drivers.opcua.certificates import Certificates, thumbprint
from hil.drivers.opcua.frames import ServerFrames
from hil.drivers.opcua.settings import OpcUaPoint, OpcUaSettings, split_node_id
from hil.drivers.opcua.values import NUMBER_TYPES, SCALAR_TYPES, describe, is_scalar, node_id, raw_in, variant_of
from hil.drivers.passwords import read_password
from hil.points import Point

T = TypeVar("T")
MIN_CONNECT_S, MIN_SESSION_S, RETRY_S = 3.0, 30.0, 0.05
MAX_NODES_PER_REQUEST, MAX_MESSAGE_BYTES = 1000, 2**22
_POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
    security_policies.SecurityPolicyBasic256Sha256,
)
"""The supported security policies, the strongest first."""
_STATE = ua.NodeId(ua.ObjectIds.Server_ServerStatus_State)
_LIMITS = (
    ua.NodeId(ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead),
    ua.NodeId(ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite),
)
_REMEDIES = {
    "BadUserAccessDenied": "check `username` and `password_file`",
    "BadIdentityTokenRejected": "check `username` and `password_file`",
    "BadIdentityTokenInvalid": "check `username` and `password_file`",
    "BadSecurityChecksFailed": "have the server trust our certificate",
    "BadCertificateUntrusted": "have the server trust our certificate",
}


class OpcUaClient(Driver[OpcUaSettings]):
    """The driver for a device that is an OPC UA server. A value is written in the type that its variable has."""

    _loop: EventLoop | None = None
    _client: Client | None = None

    def open(self) -> None:
        settings = self.settings
        self._last: dict[Point, ua.DataValue] = {}
        self._polled = [point for point in settings.points if point.read_back or not point.send]
        self._batch_size, self._bad_frame = MAX_NODES_PER_REQUEST, ""
        certificates = Certificates.read(settings.security) if settings.security else None
        password, self._loop = read_password(settings.password_file), EventLoop(settings.name)
        self._run(self._connect(certificates, password), max(settings.timeout_s, MIN_CONNECT_S))
        limits = [raw_in(value) for value in self._read(_LIMITS)]
        self._batch_size = int(min([MAX_NODES_PER_REQUEST, *(limit for limit in limits if limit >= 1)]))
        self._nodes = self._find_nodes()
        self._types = self._find_types()

    def read(self) -> Readings:
        state, *values = self._read([_STATE, *(self._nodes[point] for point in self._polled)])
        if (number := raw_in(state)) > ua.ServerState.Running:
            raise DeviceError(f"the server is not running, but in the state {number:g}")
        self._last = dict(zip(self._polled, values, strict=True))
        return {point: raw_in(value) for point, value in self._last.items()}

    def write(self, values: Mapping[Point, float]) -> None:
        """Writes the variables. If one write is refused, the others are still made."""
        assert self._client is not None
        refused = []
        for points in self._batches(list(values)):
            items = [self._write_item(point, values[point]) for point in points]
            statuses = self._one_each(self._client.uaclient.write(ua.WriteParameters(NodesToWrite=items)), points)
            refused += [(point, status) for point, status in zip(points, statuses, strict=True) if not status.is_good()]
        if refused:
            point, status = refused[0]
            raise DeviceError(f"the server refused a write of {_place(point)}: {status.name}")

    def rest(self, safe: Mapping[Point, float]) -> None:
        self.write(safe)
        expected = {
            point: float(variant_of(point, raw, self._types[point]).Value)
            for point, raw in safe.items()
            if isinstance(point, OpcUaPoint) and point.read_back and point.safe is not None
        }
        deadline_s = time.monotonic() + self.settings.timeout_s
        while True:
            held = dict(zip(expected, self._read([self._nodes[point] for point in expected]), strict=True))
            wrong = [
                point for point, raw in expected.items() if not math.isclose(raw_in(held[point]), raw, rel_tol=1e-6)
            ]
            if not wrong:
                return
            if time.monotonic() > deadline_s:
                raise DeviceError(f"{_place(wrong[0])} reads back as {describe(held[wrong[0]])}, not as its safe value")
            time.sleep(RETRY_S)

    def rest_one(self, point: Point, raw: float) -> None:
        self.rest({point: raw})

    def inspect(self, point: Point, plausible: Callable[[float], bool]) -> tuple[str, str]:
        if (value := self._last.get(point)) is None:
            return "", ""
        is_bad = value.StatusCode is not None and value.StatusCode.is_bad()
        return describe(value), "" if is_bad or is_scalar(value) else "the variable holds no single number"

    def close(self) -> None:
        loop, client, self._loop, self._client = self._loop, self._client, None, None
        if loop is not None:
            if client is not None:
                # A server has few sessions, and keeps one that is not closed until it times out.
                with suppress(Exception):
                    loop.run(client.disconnect(), min(self.settings.timeout_s, 1.0))
                loop.call(client.disconnect_socket)
            loop.close()

    def _run(self, coroutine: Coroutine[Any, Any, T], timeout_s: float | None = None) -> T:
        """Runs a request in the event loop.

        The library raises many kinds of exception for what a server sends, so each becomes a DeviceError.
        """
        assert self._loop is not None
        try:
            return self._loop.run(coroutine, timeout_s or self.settings.timeout_s, self.settings.url)
        except DeviceError:
            raise
        except Exception as error:
            raise self._as_device_error(error) from error

    def _as_device_error(self, error: Exception) -> DeviceError:
        url = self.settings.url
        match error:
            case _ if self._bad_frame:
                return LinkLost(self._bad_frame)
            case ua.UaStatusCodeError():
                name = ua.StatusCode(error.code).name
                kind = LinkLost if name.startswith(("BadSession", "BadSecureChannel", "BadShutdown")) else DeviceError
                return kind("; ".join(filter(None, [f"{url} answered {name}", _REMEDIES.get(name)])))
            case ConnectionRefusedError():
                return LinkLost(f"cannot connect to {url}: nothing listens there")
            case TimeoutError():
                return DeviceError(f"{url} gave no answer in time")
            case OSError():
                return LinkLost(f"no connection to {url}: {error.strerror or error}")
        self.warn(message := f"{url} sent what is not valid OPC UA: {error!r:.120}")
        return DeviceError(message)

    def _drop(self, frame: str) -> None:
        self._bad_frame = f"{self.settings.url} sent {frame}"
        self.warn(self._bad_frame)

    async def _connect(self, certificates: Certificates | None, password: str | None) -> None:
        settings = self.settings
        # Our own polls watch the link, with their own deadline.
        client = Client(settings.url, timeout=max(settings.timeout_s, MIN_CONNECT_S), watchdog_intervall=3600)
        client.name = client.description = "gridloop"
        client.application_uri = certificates.application_uri if certificates else "urn:gridloop:client"
        client.session_timeout = int(1000 * max(3 * settings.timeout_s, MIN_SESSION_S))
        client.max_messagesize, self._client = MAX_MESSAGE_BYTES, client
        unchecked = client.uaclient._make_protocol
        client.uaclient._make_protocol = lambda: ServerFrames(unchecked(), MAX_MESSAGE_BYTES, self._drop)
        endpoints = await client.connect_and_get_server_endpoints()
        if certificates is not None:
            await self._secure(client, certificates, endpoints)
        elif all(endpoint.SecurityMode != ua.MessageSecurityMode.None_ for endpoint in endpoints):
            raise DeviceError(f"{settings.url} takes only secure connections; add `security`")
        if settings.username and password:
            client.set_user(settings.username)
            client.set_password(password)
        await client.connect()

    async def _secure(self, client: Client, ours: Certificates, endpoints: Sequence[ua.EndpointDescription]) -> None:
        mode = ua.MessageSecurityMode.SignAndEncrypt
        offered = {each.SecurityPolicyUri: each.ServerCertificate for each in endpoints if each.SecurityMode == mode}
        if (policy := next((each for each in _POLICIES if each.URI in offered), None)) is None:
            raise DeviceError(f"{self.settings.url} offers no SignAndEncrypt with Basic256Sha256 or a later policy")
        if (theirs := ours.match(offered[policy.URI])) is None:
            raise DeviceError(f"the server's certificate {thumbprint(offered[policy.URI])} is not among the `trusted`")
        await client.set_security(policy, ours.own, ours.key, server_certificate=theirs, mode=mode)

    def _find_nodes(self) -> dict[Point, ua.NodeId]:
        assert self._client is not None
        uris, nodes = list(self._run(self._client.get_namespace_array()) or ()), dict[Point, ua.NodeId]()
        for point in self.settings.points:
            namespace, identifier = split_node_id(point.node_id)
            if isinstance(namespace, str):
                if namespace not in uris:
                    raise DeviceError(f"the server has no namespace {namespace}; it has {uris!r:.300}")
                namespace = uris.index(namespace)
            nodes[point] = node_id(namespace, identifier)
        return nodes

    def _find_types(self) -> dict[Point, ua.VariantType]:
        """The type of each outgoing point. For an enumeration or another derived type, it is taken from the value."""
        nodes, types = list(self._nodes.values()), dict[Point, ua.VariantType]()
        declared_types = {ua.NodeId(kind.value): kind for kind in SCALAR_TYPES}
        found = zip(self.settings.points, self._read(nodes, ua.AttributeIds.DataType), self._read(nodes), strict=True)
        for point, declared, value in found:
            if declared.Value is None or not isinstance(declared.Value.Value, ua.NodeId):
                raise DeviceError(f"the server has no variable {_place(point)}: {describe(declared)}; check its `node`")
            if point.send:
                present = value.Value.VariantType if value.Value is not None and is_scalar(value) else None
                if (kind := declared_types.get(declared.Value.Value, present)) is None:
                    raise DeviceError(f"{_place(point)} holds no single number; check its `node`")
                try:
                    check_fits(NUMBER_TYPES.get(kind, "float64"), point.raw_limits)
                    if kind not in (ua.VariantType.Float, ua.VariantType.Double):
                        point.check_whole_numbers(kind.name)
                except ValueError as error:
                    raise DeviceError(f"{_place(point)}: {str(error).replace('`type` or ', '')}") from error
                types[point] = kind
        return types

    def _write_item(self, point: Point, raw: float) -> ua.WriteValue:
        # Many servers refuse a write that has a status or a time stamp.
        value = ua.DataValue(variant_of(point, raw, self._types[point]), None)
        return ua.WriteValue(NodeId=self._nodes[point], AttributeId=ua.AttributeIds.Value, Value=value)

    def _read(self, nodes: Sequence[ua.NodeId], attribute: int = ua.AttributeIds.Value) -> list[ua.DataValue]:
        assert self._client is not None
        values = []
        for batch in self._batches(nodes):
            items = [ua.ReadValueId(NodeId=node, AttributeId=attribute) for node in batch]
            values += self._one_each(self._client.uaclient.read(ua.ReadParameters(NodesToRead=items)), batch)
        return values

    def _one_each(self, request: Coroutine[Any, Any, list[T]], items: Sequence[object]) -> list[T]:
        if len(results := self._run(request) or []) != len(items):
            self.warn(message := f"{self.settings.url} gave {len(results)} results for {len(items)} nodes")
            raise DeviceError(message)
        return results

    def _batches(self, items: Sequence[T]) -> Iterator[Sequence[T]]:
        return (items[first : first + self._batch_size] for first in range(0, len(items), self._batch_size))


def _place(point: Point) -> str:
    assert isinstance(point, OpcUaPoint)
    return f"{point.node_id} ({point.title})"
