"""A DNP3 device, as a scenario gives it."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from agents.config.base import AnyCase
from hil.drivers.codec import check_fits
from hil.drivers.point_list import NumberedPoint, PointListSettings
from hil.drivers.tcp import TcpLinkSettings
from hil.drivers.tls import TlsSettings

INDICES, LAST_LINK_ADDRESS = range(65_536), 65_519
_OF_OUTSTATIONS, _OF_MASTERS = ("event_class", "deadband"), ("read_back", "control")


class Dnp3Point(NumberedPoint):
    """A DNP3 point, whose `address` is its index. Inputs go to the master, and outputs go to the outstation."""

    kind: Annotated[Literal["analog", "binary", "double_bit"], AnyCase] | None = None
    """Default: `binary` for a state such as a breaker's, else `analog`. Only an input can be `double_bit`."""
    type: Annotated[Literal["float32", "float64", "int32", "int16"], AnyCase] = "float32"
    """The number type of an analog value."""
    event_class: int | None = Field(None, ge=0, le=3)
    """The event class of an outstation's input. Default: 2 for an analog one, else 1. With 0 it has no events."""
    deadband: float | None = Field(None, ge=0)
    """An outstation's analog input has an event when it has changed by more than this, in its unit. Default: 0."""
    control: Annotated[Literal["latch", "trip_close"], AnyCase] | None = None
    """How a master operates a binary output. Default: `latch`."""
    read_back: bool | None = None
    """Whether a master reads the status of an output. Default: true."""

    @property
    def point_kind(self) -> str:
        return self.kind or ("binary" if self.is_binary else "analog")

    @property
    def is_whole(self) -> bool:
        """Whether its raw number is always an integer."""
        return self.type.startswith("int") or ((self.is_tap or self.is_binary) and (self.scale, self.offset) == (1, 0))

    @property
    def address_space(self) -> tuple[str, range]:
        return f"{'sent' if self.send else 'received'} {self.point_kind} index", INDICES

    def listed(self) -> dict[str, Any]:
        row = super().listed() | {"kind": self.point_kind}
        return {key: value for key, value in row.items() if key != "type" or self.point_kind == "analog"}

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.point_kind != "analog" or self.is_whole:
            self.check_whole_numbers(self.type if self.point_kind == "analog" else self.point_kind)
        if self.point_kind == "analog":
            check_fits(self.type, self.raw_limits)
            if self.control:
                raise ValueError("only a binary output has a `control`; remove it")
        elif self.type != "float32" or self.deadband is not None:
            raise ValueError("only an analog point has a `type` and a `deadband`; remove them, or give `kind: analog`")
        elif not all(raw in (0, 1) for raw in self.raw_limits.values()):
            raise ValueError("a binary point is 0 or 1; change its limits, or give `kind: analog`")
        if self.safe is not None and self.deadband:
            raise ValueError("a `deadband` could hide the change to the `safe` value; remove one of them")
        return self


class Dnp3Settings(TcpLinkSettings, PointListSettings):
    """DNP3 over TCP. With `listen` we are the outstation, and with `connect` the master."""

    libraries: ClassVar = ("dnp3",)

    outstation_address: int = Field(10, ge=0, le=LAST_LINK_ADDRESS)
    """The outstation's link address."""
    master_address: int = Field(1, ge=0, le=LAST_LINK_ADDRESS)
    select: bool = False
    """An outstation demands select before operate, and a master uses it."""
    unsolicited: bool | None = None
    """Whether an outstation lets its master enable unsolicited responses. Default: true."""
    rewrite: bool = False
    """A master repeats unchanged commands in every period, for a device with a watchdog on its set-points."""
    tls: TlsSettings | None = None
    """Encrypts the link, and authenticates both ends."""
    points: list[Dnp3Point] = Field(default_factory=list)

    @property
    def authenticated(self) -> bool:
        return self.tls is not None

    @property
    def driver(self) -> str:
        return "hil.drivers.dnp3.server:Dnp3Server" if self.serves else "hil.drivers.dnp3.master:Dnp3Master"

    def is_input(self, point: Dnp3Point) -> bool:
        """Whether the point goes from the outstation to the master."""
        return bool(point.send) == self.serves

    def counterpart(self) -> Self:
        # Our outstation holds no measurement and no emergency stop, so their source must repeat them.
        return super().counterpart().model_copy(update={"rewrite": self.serves})

    @model_validator(mode="after")
    def _suits_its_end(self) -> Self:
        if self.outstation_address == self.master_address:
            raise ValueError("`outstation_address` and `master_address` are the same; change one")
        if self.serves and self.rewrite:
            raise ValueError("`rewrite` is for a master, which has `connect`; remove it")
        if not self.serves and self.unsolicited is not None:
            raise ValueError("`unsolicited` is for an outstation, which has `listen`; remove it")
        for point in self.points:
            if point.kind == "double_bit" and not self.is_input(point):
                raise ValueError(f"{point.title} is an output, which cannot be `double_bit`; use `binary`")
            usable = () if not point.send else _OF_OUTSTATIONS if self.serves else _OF_MASTERS
            for key in (*_OF_OUTSTATIONS, *_OF_MASTERS):
                if key not in usable and getattr(point, key) is not None:
                    end = "an outstation" if key in _OF_OUTSTATIONS else "a master"
                    raise ValueError(f"{point.title}: only a point that we send as {end} has `{key}`; remove it")
        return self
