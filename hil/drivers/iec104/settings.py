"""An IEC 60870-5-104 link, as a scenario gives it."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agents.config.base import AnyCase, Seconds, lowered
from hil.drivers.iec104.asdu import ADDRESSES, FORMATS, TYPE_NAMES
from hil.drivers.point_list import ListedPoint, NumberedPoint, PointListSettings
from hil.drivers.tcp import TcpLinkSettings
from hil.drivers.tls import TlsSettings
from hil.points import ESTOP, HEARTBEAT

FIRST_COMMAND = 100_001
T1_S = 15.0
"""The standard's default for the time within which a frame must be answered."""


def _format(value: Any) -> Any:
    """A type identification, such as `M_ME_NC_1` or 13, stands for its format."""
    text = str(lowered(value)).removesuffix("_1")
    return next((name for number, (code, name) in TYPE_NAMES.items() if text in (str(number), code.lower())), text)


class Iec104Point(NumberedPoint):
    """An information object."""

    type: (
        Annotated[
            Literal["float", "scaled", "normalized", "single", "double", "step"],
            BeforeValidator(_format, json_schema_input_type=str | int),
        ]
        | None
    ) = None
    """`float`, `scaled`, `normalized`, `single`, `double` or `step`, or a type identification such as `M_ME_NC_1`.
    Default: `single` for a switch, `step` for a tap changer, and else `float`."""
    deadband: float | None = Field(None, ge=0)
    """An outstation reports a value when it has changed by more than this, in its unit. Default: on any change."""
    select: bool | None = None
    """Whether this command uses select before operate. Default: as the device's `select`."""

    @property
    def kind(self) -> str:
        """Its format on the wire."""
        return self.type or ("single" if self.is_binary else "step" if self.is_tap else "float")

    @property
    def address_space(self) -> tuple[str, range]:
        return "information object address", ADDRESSES

    @property
    def first_automatic(self) -> int:
        return 1 if self.send else FIRST_COMMAND

    def listed(self) -> dict[str, Any]:
        return super().listed() | {"type": self.kind}

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.kind not in ("float", "normalized"):
            self.check_whole_numbers(self.kind)
        low, high = FORMATS[self.kind].span
        for key, raw in self.raw_limits.items():
            if not low <= raw <= (1 if self.kind == "normalized" else high):
                cause = f"`{key}` is {raw:g} as a raw number, past what the type {self.kind} holds"
                raise ValueError(f"{cause}; change `type` or `scale`")
        return self


class Iec104Settings(TcpLinkSettings, PointListSettings):
    """IEC 60870-5-104. With `listen` we are the outstation, and with `connect` the master."""

    libraries = ("hat",)

    common_address: int = Field(1, ge=1, le=65_534)
    """The common address of the station."""
    select: bool = False
    """An outstation demands select before operate, and a master uses it."""
    time_tags: Annotated[Literal["changes", "always", "never"], AnyCase] = "changes"
    """Which of an outstation's values have time tags.

    Use `always` or `never` if a master needs one type per address.
    """
    rewrite: bool = False
    """A master sends its commands every period, and not only when they change."""
    interrogation: Seconds | None = Field(None, gt=0)
    """A master repeats its station interrogation this often. Default: only when it connects."""
    tls: TlsSettings | None = None
    """Authenticates both ends."""
    points: list[Iec104Point] = Field(default_factory=list)

    @property
    def driver(self) -> str:
        return f"{__package__}.outstation:Outstation" if self.serves else f"{__package__}.master:Master"

    @property
    def authenticated(self) -> bool:
        return self.tls is not None

    @property
    def holds(self) -> Sequence[str]:
        return [f"station {self.common_address} of {name}" for name in super().holds]

    @property
    def timeout_s(self) -> float:
        """The timeout. For an outstation without safety-related points, it is at least the standard's t1."""
        urgent = (p.safe is not None or p.measure or p.command in (ESTOP, HEARTBEAT) for p in self.points)
        return super().timeout_s if self.timeout or not self.serves or any(urgent) else max(super().timeout_s, T1_S)

    def selects(self, point: Iec104Point) -> bool:
        """Whether a command uses select before operate."""
        return self.select if point.select is None else point.select

    def counterpart(self) -> Self:
        if self.tls:
            raise ValueError("an emulated device has no certificate; remove `tls` or `emulate`")
        return super().counterpart().model_copy(update={"rewrite": self.serves})

    def with_points(self, points: Sequence[ListedPoint]) -> Self:
        """The device with these points.

        Step commands need the tap position, so a tap changer whose position is not sent gets the type `float` by
        default.
        """
        sent = {point.send for point in points}
        return super().with_points(
            [
                point.model_copy(update={"type": "float"})
                if isinstance(point, Iec104Point) and self._lacks_position(point, sent) and not point.type
                else point
                for point in points
            ]
        )

    def _lacks_position(self, point: Iec104Point, sent: set[str | None]) -> bool:
        is_command = bool(point.send) != self.serves
        return is_command and point.kind == "step" and not (self.serves and point.name in sent)

    @model_validator(mode="after")
    def _keys_fit_the_role(self) -> Self:
        if self.serves and (self.rewrite or self.interrogation):
            raise ValueError("`rewrite` and `interrogation` are for a master, which has `connect`; remove them")
        if not self.serves and self.time_tags != "changes":
            raise ValueError("`time_tags` is for an outstation, which has `listen`; remove it")
        sent = {point.send for point in self.points}
        for point in self.points:
            if point.deadband is not None and not (self.serves and point.send):
                raise ValueError(f"{point.title} is not reported by us as an outstation; remove its `deadband`")
            if point.select is not None and bool(point.send) == self.serves:
                raise ValueError(f"{point.title} is no command on the wire; remove its `select`")
            if point.type and self.is_complete and self._lacks_position(point, sent):
                remedy = f"also send {point.name}, or " if self.serves else ""
                raise ValueError(f"a step command for {point.title} needs the position; {remedy}give it `type: float`")
        return self
