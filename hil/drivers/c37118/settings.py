"""A source of synchrophasors, as a scenario gives it, and the place of each of its points in a frame."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from agents.config.base import lowered
from hil.drivers.c37118 import frames
from hil.drivers.point_list import ListedPoint, PointListSettings
from hil.drivers.tcp import TcpLinkSettings
from hil.points import TIME, Point

_PHASORS = (
    {f"V{phase.upper()}": (f"vm_{phase}_pu", f"va_{phase}_degree") for phase in "abc"},
    {"V1": ("vm_pu", "va_synchronous_degree")},
    {"V1": ("vm_pu", "va_degree")},
)
"""A bus's phasors on a three-phase, a dynamic and a steady-state grid, each with its magnitude and angle columns."""
FREQUENCY, LAST_IDCODE = "f_hz", 65_534
CLOCK = ListedPoint(send=TIME, label="of the phasors")
"""The point that tells the driver the simulated time of its values. It is not sent in any frame."""


class Timing(NamedTuple):
    """What the stream must know of its run. `step_s` is in simulated time, which runs at `speed` on the wall clock."""

    nominal_hz: int = 50
    step_s: float = 1.0
    speed: float = 1.0
    is_dynamic: bool = False


class Block(NamedTuple):
    """One PMU's part of a frame: the points of one element, by the name of their channel."""

    station: str
    phasors: dict[str, tuple[Point, Point]]
    frequency: Point | None
    analogs: dict[str, Point]

    @property
    def channels(self) -> frames.Channels:
        return frames.Channels(self.station, list(self.phasors), list(self.analogs))


def phasors_among(columns: Collection[str]) -> dict[str, tuple[str, str]]:
    """The phasors that these columns of a bus make, by name, each with its magnitude's and its angle's column."""
    found = ({name: pair for name, pair in each.items() if set(pair) <= set(columns)} for each in _PHASORS)
    return next(filter(None, found), {})


def blocks_of(points: Sequence[Point]) -> list[Block]:
    """A block for each element, such as `bus.4`, and one named `run` for signals such as the heartbeat."""
    elements, blocks = defaultdict[str, dict[str, Point]](dict), []
    for point in points:
        element, _, column = point.name.rpartition(".")
        if elements[element or "run"].setdefault(point.label or column, point) is not point:
            raise ValueError(f"{point.title} is there twice; keep one, or give each its own `label`")
    for station, own in elements.items():
        pairs = phasors_among(own) if station.startswith("bus.") else {}
        phasors = {name: (own.pop(magnitude), own.pop(angle)) for name, (magnitude, angle) in pairs.items()}
        blocks.append(Block(station, phasors, own.pop(FREQUENCY, None), own))
    return blocks


def _listed(buses: object) -> object:
    return buses if isinstance(buses, list) else "all" if lowered(buses) == "all" else [buses]


class C37118Settings(TcpLinkSettings, PointListSettings):
    """Synchrophasors by IEEE C37.118.2 over TCP, for a phasor data concentrator that connects to `listen`."""

    buses: Annotated[
        Literal["all"] | list[int | str],
        BeforeValidator(_listed, json_schema_input_type=int | str | list[int | str]),
    ] = Field(default_factory=list)
    """The buses whose voltage phasors and frequency are sent, by index or by name, or `all`."""
    rate: int | None = Field(None, ge=10, le=240)
    """Frames in a second of the wall clock. Default: the grid's rated frequency."""
    idcode: int = Field(1, ge=1, le=LAST_IDCODE)
    """The ID code of the stream and of its first PMU. Further PMUs are numbered consecutively."""
    points: list[ListedPoint] = Field(default_factory=list)
    """Further values, which are sent as analog channels."""
    _timing: Timing = PrivateAttr(Timing())

    @property
    def timing(self) -> Timing:
        return self._timing

    def timed(self, timing: Timing) -> Self:
        """The device for a run with this timing."""
        made = self.model_copy()
        made._timing = timing
        return made

    @property
    def is_complete(self) -> bool:
        return super().is_complete and bool(self.points)

    @property
    def driver(self) -> str:
        return "hil.drivers.c37118." + ("source:PhasorSource" if self.serves else "concentrator:Concentrator")

    @property
    def wired(self) -> Sequence[Point]:
        return [*self.points, CLOCK] if self.serves and self.points else self.points

    @model_validator(mode="after")
    def _only_sends(self) -> Self:
        if self.connect:
            raise ValueError("gridloop is the PMU, to which the concentrator connects; use `listen` for `connect`")
        if self.accept or not all(point.send for point in self.points):
            raise ValueError("C37.118 carries only measurements from gridloop; take commands over another protocol")
        if self.period:
            raise ValueError("the frames' `rate` sets the pace; remove `period`")
        if not (self.buses or self.points or self.publish or self.point_list):
            raise ValueError("has nothing to send; give `buses`, such as [4, 7] or all")
        blocks = blocks_of(self.points)
        if (size := frames.configuration_bytes([block.channels for block in blocks])) > frames.MAX_BYTES:
            raise ValueError(
                f"its configuration frame would have {size:,} bytes, past the limit of {frames.MAX_BYTES:,}; "
                "divide the buses among several devices"
            )
        if self.idcode + len(blocks) - 1 > LAST_IDCODE:
            raise ValueError(f"its {len(blocks)} PMUs would pass the last ID code, {LAST_IDCODE}; lower `idcode`")
        return self
