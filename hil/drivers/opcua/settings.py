"""An OPC UA server or client, as a scenario gives it."""

import re
from collections import Counter
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, PrivateAttr, field_validator, model_validator

from agents.config.base import FilePath, Settings
from agents.runtime.transports.credentials import is_loopback, parse_endpoint
from hil.drivers.point_list import ListedPoint, PointListSettings
from hil.drivers.tcp import TcpLinkSettings
from hil.points import mirrored

NAMESPACE, NAMESPACE_INDEX = "urn:gridloop:grid", 2
SERVED_TIMEOUT_S = 5.0
"""The default timeout of our server. Clients commonly take its values once a second."""
_NODE_ID = re.compile(
    r"(?:ns=(?P<index>\d{1,3});|nsu=(?P<uri>[^;]+);)?"
    r"(?P<identifier>i=\d{1,9}|i=[0-3]\d{9}|s=.+|g=[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})",
    re.ASCII,
)


def split_node_id(text: str) -> tuple[int | str, str]:
    """The namespace, as its index or its URI, and the rest of a node id, such as `s=Pump`. Raises ValueError."""
    if not (found := _NODE_ID.fullmatch(text)):
        raise ValueError(f"{text!r:.60} is no node id; write it like ns=3;s=Meter.Power, ns=4;i=17 or nsu=URI;i=17")
    return found["uri"] or int(found["index"] or 0), found["identifier"]


class OpcUaPoint(ListedPoint):
    """A variable of an OPC UA server."""

    node: str | None = Field(None, max_length=1000)
    """Its node id, such as `ns=3;s=Meter.Power` or `nsu=URI;i=17`. Default, where we are the server: its quantity,
    as in `ns=2;s=bus.4.vm_pu` or `ns=2;s=sgen.3.q_mvar.command`."""
    read_back: bool = True
    """`false` for a variable that a client writes, but that cannot be read or clears itself."""

    @property
    def variable_name(self) -> str:
        """Its quantity and its label. An incoming point has its role too, as a quantity may also be sent."""
        return self.title if self.send else f"{self.title}.{self.role}"

    @property
    def node_id(self) -> str:
        return self.node or f"ns={NAMESPACE_INDEX};s={self.variable_name}"

    def listed(self) -> dict[str, Any]:
        return super().listed() | {"node": self.node_id}

    @field_validator("node")
    @classmethod
    def _is_node_id(cls, node: str | None) -> str | None:
        if node is not None:
            split_node_id(node := node.strip())
        return node


class OpcUaSecurity(Settings):
    """Messages are signed and encrypted. The files are PEM or DER."""

    certificate: FilePath
    """gridloop's own application certificate. It has an RSA key, and a URI among its alternative names."""
    key: FilePath
    """Its private key, without a password."""
    trusted: Annotated[
        list[FilePath],
        BeforeValidator(lambda v: [v] if isinstance(v, str) else v, json_schema_input_type=str | list[str]),
    ] = Field(default_factory=list)
    """The certificates of the clients that may connect, or of the server. A server with a `username` needs none."""


class OpcUaSettings(TcpLinkSettings, PointListSettings):
    """gridloop is the server with `listen`, and the client with `connect`, which may be an `opc.tcp://` URL."""

    libraries: ClassVar = ("asyncua",)

    path: str = Field("", pattern=r"^(/[!-~]*)?$")
    """The end of the server's URL, after its port."""
    security: OpcUaSecurity | None = None
    """Default: none, so that anyone on the network can read and change the messages."""
    username: str | None = Field(None, min_length=1)
    """The user name with which gridloop logs in as a client, or with which clients log in to it. Default: anonymous."""
    password_file: FilePath | None = None
    """A file with that user's password."""
    points: list[OpcUaPoint] = Field(default_factory=list)
    _plays_device: bool = PrivateAttr(False)

    @property
    def plays_device(self) -> bool:
        """Whether these are the emulator's settings. A device's variables hold 0 until they are written."""
        return self._plays_device

    @property
    def driver(self) -> str:
        return "hil.drivers.opcua.server:OpcUaServer" if self.serves else "hil.drivers.opcua.client:OpcUaClient"

    @property
    def authenticated(self) -> bool:
        return self.security is not None

    @property
    def timeout_s(self) -> float:
        return self.timeout or max(super().timeout_s, SERVED_TIMEOUT_S if self.serves else 0.0)

    @property
    def url(self) -> str:
        return f"opc.tcp://{self.listen or self.connect}{self.path}"

    def counterpart(self) -> Self:
        if self.security:
            raise ValueError("an emulated device has no certificate; remove `security` or `emulate`")
        points = [mirrored(point.model_copy(update={"node": point.node_id})) for point in self.points]
        other = super().counterpart().model_copy(update={"points": points})
        other._plays_device = True
        return other

    @model_validator(mode="before")
    @classmethod
    def _url_as_address_and_path(cls, data: Any) -> Any:
        for key in ("listen", "connect") if isinstance(data, dict) else ():
            if found := re.fullmatch(r"opc\.tcp://([^/]+)(/.*)?", str(data.get(key)).strip(), re.IGNORECASE):
                address = found[1] if re.search(r":\d+$", found[1]) else f"{found[1]}:4840"
                if found[2] and data.get("path"):
                    raise ValueError(f"the URL in `{key}` has a path already; remove `path`")
                data = {**data, key: address, "path": found[2] or data.get("path")}
        return data

    @model_validator(mode="after")
    def _has_its_nodes(self) -> Self:
        if not self.serves and (unplaced := next((point for point in self.points if point.node is None), None)):
            raise ValueError(f"{unplaced.title} needs the `node` that it has in the device; add it")
        if self.serves and not all(point.read_back for point in self.points):
            raise ValueError("`read_back` is for a client; remove it")
        nodes = Counter(point.node_id for point in self.points if self.serves or point.send)
        if shared := next((node for node, count in nodes.items() if count > 1), None):
            raise ValueError(f"two points have the node {shared}; give each its own `node`")
        return self

    @model_validator(mode="after")
    def _is_secure(self) -> Self:
        if bool(self.username) != bool(self.password_file):
            raise ValueError("give both `username` and `password_file`, or neither")
        if self.security is None:
            if self.username and not is_loopback(parse_endpoint(self.listen or self.connect or "")[0]):
                raise ValueError("the password would cross the network as plain text; add `security`")
        elif not self.security.trusted and not (self.serves and self.username):
            whose = "the clients' certificates, or add a `username`" if self.serves else "the server's certificate"
            raise ValueError(f"`security` trusts nobody; under `trusted`, give {whose}")
        return self
