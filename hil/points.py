"""A device and its points, as a scenario's `hardware:` gives them. Each protocol adds its own keys."""

import ipaddress
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agents.config.base import AnyCase, Seconds, Settings
from agents.runtime.transports.credentials import check_name, is_loopback, parse_endpoint

ROLES = ("send", "command", "measure")
_NUMBERS = ("min", "safe", "max", "value", "release")
HEARTBEAT, ESTOP, RESET, TRIPPED, TIME = "heartbeat", "estop", "reset", "tripped", "time_s"
CONSTANT, STARTUP = "constant", "startup"
SIGNALS = {
    "send": (HEARTBEAT, TRIPPED, TIME, CONSTANT, STARTUP),
    "command": (HEARTBEAT, ESTOP, RESET),
    "measure": (HEARTBEAT,),
}
"""What a point can carry beside the grid's quantities."""
POWERS = ("_mw", "_mvar", "_mwh")
MIN_TIMEOUT_S = 1.0

Endpoint = Annotated[str, AfterValidator(lambda address: "{}:{}".format(*parse_endpoint(address)))]
"""`HOST:PORT`."""


def _network(peer: str) -> str:
    try:
        return str(ipaddress.ip_network(peer.strip(), strict=False))
    except ValueError:
        raise ValueError(
            f"{peer!r:.60} is not an IP address or a network; write it like 10.0.0.5 or 10.0.0.0/24"
        ) from None


Peers = Annotated[
    list[Annotated[str, AfterValidator(_network)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]


def check_listening(listen: str | None, peers: Sequence[str]) -> None:
    """Raises ValueError if `listen` (HOST:PORT) is open to other machines and no `peers` are listed."""
    if listen and not peers and not is_loopback(parse_endpoint(listen)[0]):
        raise ValueError(f"{listen} is open to other machines, with no authentication; list the allowed `peers`")


def peer_allowed(peers: Sequence[str], host: str) -> bool:
    """Whether the IP address `host` is in one of the networks `peers`. An empty list allows only loopback."""
    address = ipaddress.ip_address(host.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ipaddress.ip_network(peer) for peer in peers) if peers else address.is_loopback


class Point(Settings):
    """One value. Give one of `send`, `command` and `measure`."""

    send: Annotated[str, AnyCase] | None = None
    """A simulated quantity that goes to the device, such as `bus.4.vm_pu`; or `heartbeat`, `tripped`, `time_s`;
    or `constant` or `startup`, with a `value`."""
    command: Annotated[str, AnyCase] | None = None
    """A set-point that comes from it, such as `sgen.3.q_mvar`; or `estop`, `reset`, `heartbeat`."""
    measure: Annotated[str, AnyCase] | None = None
    """A real output that takes the model's place, such as `storage.0.p_mw`; or `heartbeat`."""
    scale: float = 1.0
    """value = raw × scale + offset, in the quantity's unit."""
    offset: float = 0.0
    min: float | None = None
    """Like `max`, `safe` and `rate`, in the quantity's unit at the real device, so without `power_scale`."""
    max: float | None = None
    safe: float | None = None
    """What is sent after a trip, at the end, and in place of NaN."""
    rate: float | None = Field(None, gt=0)
    """The most that it may change in a second of the wall clock."""
    value: float | None = None
    """What a `constant` is sent with every write, or a `startup` point once each time that the device is armed."""
    release: float | None = None
    """What `gridloop hil release` sends, to hand the device back to its own control."""
    label: str | None = Field(None, max_length=60)
    """Added to its name in messages. It tells two equal constants apart."""

    @property
    def role(self) -> Literal["send", "command", "measure"]:
        """Which of the keys `send`, `command` and `measure` is given."""
        return "send" if self.send else "command" if self.command else "measure"

    @property
    def name(self) -> str:
        """The quantity or signal that the point carries, such as `bus.4.vm_pu` or `estop`."""
        return self.send or self.command or self.measure or ""

    @property
    def title(self) -> str:
        """The point's name in messages, with its `label`."""
        return f"{self.name} ({self.label})" if self.label else self.name

    @property
    def is_power(self) -> bool:
        """Whether the quantity is a power or an energy, to which `power_scale` applies."""
        return self.name.endswith(POWERS)

    @property
    def is_switch(self) -> bool:
        """Whether it is the position of a switch or a breaker."""
        return self.name.endswith((".in_service", ".closed"))

    @property
    def raw_limits(self) -> dict[str, float]:
        """Those of `min`, `safe`, `max`, `value` and `release` that are given, as raw numbers by key."""
        return {name: self.raw_of(value) for name in _NUMBERS if (value := getattr(self, name)) is not None}

    def value_of(self, raw: float) -> float:
        """The value, in the quantity's unit at the real device, of a raw number on the wire."""
        return raw * self.scale + self.offset

    def raw_of(self, value: float) -> float:
        """The raw number on the wire, not rounded, for a value in the quantity's unit at the real device."""
        return (value - self.offset) / self.scale

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(bool(getattr(self, role)) for role in ROLES) != 1:
            raise ValueError("give exactly one of `send`, `command` and `measure`")
        if not self.scale:
            raise ValueError("a `scale` of 0 would lose the value; remove it")
        limits = [limit for limit in (self.min, self.safe, self.max) if limit is not None]
        if limits != sorted(limits):
            raise ValueError("`min`, `safe` and `max` must be in that order; correct them")
        if self.send in (CONSTANT, STARTUP):
            if self.value is None:
                raise ValueError(f"a `{self.send}` point needs the `value` to send")
            if (self.min, self.max, self.rate) != (None, None, None):
                raise ValueError(f"a `{self.send}` point has a fixed `value`; remove `min`, `max` and `rate`")
        elif self.value is not None:
            raise ValueError("only `send: constant` and `send: startup` take a `value`; remove it")
        if self.release is not None and not self.send:
            raise ValueError("only a `send` point takes a `release` value; remove it")
        return self


class DeviceSettings(Settings):
    """The keys that a device has with every protocol."""

    libraries: ClassVar[tuple[str, ...]] = ()
    """The top-level modules of the optional extra that the driver needs. The extra has the protocol's name."""

    name: Annotated[str, AfterValidator(check_name)]
    """Names it in messages and in the run folder."""
    protocol: str
    """One that `gridloop list protocols` shows, or your own driver as `file.py:Class` or `module:Class`."""
    period: Seconds | None = Field(None, gt=0)
    """The least time between two writes, on the wall clock. Default: 1 s as the client of a device, else a step."""
    timeout: Seconds | None = Field(None, gt=0)
    """An older reading is stale. Default: three periods, and at least 1 s."""
    power_scale: float = Field(1.0, gt=0)
    """The simulated power for each unit of the real one."""
    emulate: bool = False
    """Start a process that plays the device, on loopback."""
    points: Sequence[Point] = ()

    @property
    def driver(self) -> str:
        """Its driver, as `module:Class`."""
        return self.protocol

    @property
    def wired(self) -> Sequence[Point]:
        """All points of the device: those of the file, and those that the protocol itself defines."""
        return self.points

    @property
    def serves(self) -> bool:
        """Whether gridloop is the server, from which the device reads its values. Otherwise gridloop writes them."""
        return False

    @property
    def sends_all(self) -> bool:
        """Whether the outgoing points always go together, as in one datagram, so that none can be left out."""
        return self.serves

    @property
    def holds(self) -> Sequence[str]:
        """The names to lock during a run: one for each port, line or topic. Equal things must get equal names."""
        return ()

    @property
    def simulated(self) -> str | None:
        """The element, as TABLE.INDEX, that the whole device stands for."""
        return None

    @property
    def period_s(self) -> float:
        """The least time between two writes, in seconds of the wall clock. 0 means every step."""
        return self.period or 0.0

    @property
    def timeout_s(self) -> float:
        """The age, in seconds of the wall clock, at which a reading is stale."""
        return self.timeout or max(3 * self.period_s, MIN_TIMEOUT_S)

    def counterpart(self) -> "DeviceSettings":
        """The other end of the link, for the emulator. Its `wired` are these in the same order, with `send`
        turned into `measure`, and the other two into `send`. Raises ValueError if there can be none on loopback."""
        raise ValueError(f"a {self.protocol} device cannot be emulated; remove `emulate`")

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if len(set(self.points)) < len(self.points):
            raise ValueError("has the same point twice; keep one, or give each its own `label`")
        if self.sends_all and any(point.send == STARTUP and point.safe is None for point in self.points):
            raise ValueError("sends all its points all the time, so give a `startup` point the `safe` value before it")
        return self


def mirrored(point: Point) -> Point:
    """The point as the device's end of the link sees it: in the opposite direction, and without limits."""
    roles = {"send": None, "measure": point.name} if point.send else {"send": point.name, "measure": None}
    return point.model_copy(update={**roles, **dict.fromkeys(("command", "min", "max", "safe", "rate", "release"))})
