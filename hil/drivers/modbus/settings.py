"""A Modbus device, as a scenario gives it."""

import os
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agents.config.base import AnyCase, lowered
from agents.runtime.transports.credentials import is_loopback, parse_endpoint
from hil.drivers.codec import check_fits, size_of
from hil.drivers.tcp import CLIENT_PERIOD_S
from hil.points import DeviceSettings, Endpoint, Peers, Point, check_listening, mirrored
from hil.safety.locks import place_of

ADDRESSES = 65_536
BIT_TABLES, READ_ONLY_TABLES = ("coil", "discrete"), ("input", "discrete")
NOUNS = {"holding": "holding register", "input": "input register", "coil": "coil", "discrete": "discrete input"}
EMULATED_PERIOD_S = 0.1


def _upper(value: Any) -> Any:
    return value.strip().upper() if isinstance(value, str) else value


def _parity(value: Any) -> Any:
    return {"n": "none", "e": "even", "o": "odd"}.get(lowered(str(value)), lowered(value))


def describe_address(unit: int, table: str, address: int, count: int = 1) -> str:
    """A range of addresses as text, such as "holding registers 4 to 5 of unit 1", for messages."""
    span = f"s {address} to {address + count - 1}" if count > 1 else f" {address}"
    return f"{NOUNS[table]}{span} of unit {unit}"


with warnings.catch_warnings():
    # Every model class has a `register` from its metaclass, which pydantic takes for a clash.
    warnings.filterwarnings("ignore", 'Field name "register"')

    class ModbusPoint(Point):
        register: int = Field(ge=0, lt=ADDRESSES)
        """Its first address, counted from 0: a manual's 40001 is 0."""
        table: Annotated[Literal["holding", "input", "coil", "discrete"], AnyCase] = "holding"
        type: (
            Annotated[
                Literal["bit", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"], AnyCase
            ]
            | None
        ) = None
        """Default: `int16` in a register, and `bit` in a coil or a discrete input."""
        order: Annotated[Literal["ABCD", "CDAB", "BADC", "DCBA"], BeforeValidator(_upper)] = "ABCD"
        """Of the bytes on the wire, where A is the most significant."""
        unit: int | None = Field(None, ge=0, le=255)
        """Default: the device's."""
        read_back: bool = True
        """Whether a client also reads a point that it sends."""

        @property
        def kind(self) -> str:
            return self.type or ("bit" if self.table in BIT_TABLES else "int16")

        @property
        def count(self) -> int:
            """How many addresses it takes."""
            return 1 if self.kind == "bit" else size_of(self.kind) // 2

        @model_validator(mode="after")
        def _fits(self) -> Self:
            if (self.kind == "bit") != (self.table in BIT_TABLES):
                raise ValueError(f"a {NOUNS[self.table]} cannot hold the type {self.kind}; change `type` or `table`")
            if self.register + self.count > ADDRESSES:
                raise ValueError(f"a {self.kind} at {self.register} would end past the last register, 65535")
            if self.kind != "bit":
                check_fits(self.kind, self.raw_limits)
            elif not all(0 <= raw <= 1 for raw in self.raw_limits.values()):
                raise ValueError("a bit is 0 or 1; change `min`, `safe` and `max`, or `scale`")
            return self


class ModbusLinkSettings(DeviceSettings):
    """How a Modbus device is reached. Give one of `listen`, `connect` and `serial`."""

    listen: Endpoint | None = None
    """We are the server, on this HOST:PORT."""
    connect: Endpoint | None = None
    """We are the client of this HOST:PORT."""
    serial: str | None = Field(None, min_length=1)
    """A line for Modbus RTU, such as `/dev/ttyUSB0` or `COM3`."""
    role: Annotated[Literal["client", "server"], AnyCase] | None = None
    """Ours on a serial line. Default: `client`."""
    baudrate: int = Field(19_200, ge=50, le=12_000_000)
    parity: Annotated[Literal["none", "even", "odd"], BeforeValidator(_parity)] = "none"
    stopbits: Literal[1, 2] = 1
    peers: Peers = Field(default_factory=list)
    """The addresses or networks that may connect. Needed to listen off loopback."""
    unit: int = Field(1, ge=0, le=255)
    """The unit id, or slave address."""
    single_writes: bool = False
    """A client writes a lone register with function 6, not 16."""

    @property
    def serves(self) -> bool:
        return bool(self.listen) or self.role == "server"

    @property
    def period_s(self) -> float:
        return self.period or (0.0 if self.serves else CLIENT_PERIOD_S)

    @property
    def units(self) -> set[int]:
        return {self.unit}

    @property
    def holds(self) -> Sequence[str]:
        if self.serial:
            return [f"the serial line {os.path.realpath(self.serial) if os.name == 'posix' else self.serial.upper()}"]
        # A port that we listen on is its own lock.
        return [f"unit {unit} at {place_of(self.connect)}" for unit in sorted(self.units)] if self.connect else []

    def other_end(self) -> dict[str, object]:
        """The settings in which the emulator's end of the link differs from this end."""
        address = self.listen or self.connect
        if address is None or not is_loopback(parse_endpoint(address)[0]):
            raise ValueError("an emulated device is on loopback; use `listen` or `connect` with 127.0.0.1")
        period = min(self.period or EMULATED_PERIOD_S, max(round(self.timeout_s / 3, 3), 0.001))
        ends = {"listen": self.connect, "connect": self.listen, "role": None}
        return {**ends, "peers": [], "period": period if self.serves else None}

    @model_validator(mode="after")
    def _one_link(self) -> Self:
        if sum(map(bool, (self.listen, self.connect, self.serial))) != 1:
            raise ValueError("give exactly one of `listen`, `connect` and `serial`")
        if self.role and not self.serial and (self.role == "server") != bool(self.listen):
            raise ValueError("`listen` makes us the server and `connect` the client; remove `role`")
        if self.peers and not self.listen:
            raise ValueError("`peers` are those who may connect to `listen`; remove them")
        if self.serial and not all(1 <= unit <= 247 for unit in self.units):
            raise ValueError("a `unit` on a serial line is from 1 to 247")
        check_listening(self.listen, self.peers)
        return self


class ModbusSettings(ModbusLinkSettings):
    """Registers and coils, over TCP or RTU."""

    rewrite: bool = False
    """A client writes every period, also what has not changed, for a device with a watchdog on its set-points."""
    points: list[ModbusPoint] = Field(min_length=1)

    @property
    def driver(self) -> str:
        return f"{__package__}.server:ModbusServer" if self.serves else f"{__package__}.client:ModbusClient"

    @property
    def units(self) -> set[int]:
        return {self.address_of(point)[0] for point in self.points}

    def address_of(self, point: ModbusPoint) -> tuple[int, str, int]:
        """Its unit, table and register."""
        return self.unit if point.unit is None else point.unit, point.table, point.register

    def counterpart(self) -> "ModbusSettings":
        # Our server treats a controller that stops writing as failed.
        changes = {"rewrite": self.serves, "points": list(map(mirrored, self.points))}
        return self.model_copy(update=self.other_end() | changes)

    @model_validator(mode="after")
    def _points_fit(self) -> Self:
        for point in self.points:
            if point.table in READ_ONLY_TABLES and bool(point.send) != self.serves:
                raise ValueError(
                    f"{point.name} must be written by {'the device' if self.serves else 'us'}, but Modbus cannot write "
                    f"{NOUNS[point.table]}s; use `table: {'coil' if point.kind == 'bit' else 'holding'}`"
                )
        for first, second in pairwise(sorted(self.points, key=self.address_of)):
            one, other = self.address_of(first), self.address_of(second)
            if one[:2] == other[:2] and first.register + first.count > second.register:
                raise ValueError(
                    f"{first.name} and {second.name} overlap at {describe_address(*other)}; "
                    f"the next free address is {first.register + first.count}"
                )
        return self
