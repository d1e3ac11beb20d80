"""Devices with many points, which come from whole tables of the grid or from a file, and their addresses."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from agents.config.base import AnyCase, FilePath
from agents.grid.signals import PHASE_SIGNALS, SIGNAL_TABLE
from hil.points import ESTOP, RESET, TIME, TRIPPED, DeviceSettings, Point

MAX_POINTS = 50_000
_UNITS = {signal.key: signal.unit for signal in (*SIGNAL_TABLE, *PHASE_SIGNALS)}
_FINE_SCALES = {"pu": 0.0001, "kA": 0.001, "Hz": 0.01, "EUR/kWh": 0.0001}
"""The units in which a whole number says next to nothing, each with a scale that suits it."""

Tables = Annotated[
    list[Annotated[str, AnyCase]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]),
]


class ListedPoint(Point):
    """A row of a point list."""

    element_name: str | None = Field(None, max_length=500)
    """A name for the other end of the link to display. Default: the element's name in the grid."""

    @property
    def is_binary(self) -> bool:
        """Whether its value is 0 or 1, as that of a breaker."""
        return self.name in (TRIPPED, ESTOP, RESET) or self.is_switch

    @property
    def is_tap(self) -> bool:
        """Whether it is a tap changer's position."""
        return self.name.endswith(".tap_pos")

    @property
    def value_unit(self) -> str:
        """The unit of its value, such as `MW`. Empty if it has none."""
        key = f"{self.name.partition('.')[0]}.{self.name.rpartition('.')[2]}"
        return "s" if self.name == TIME else _UNITS.get(key, "")

    def check_whole_numbers(self, kind: str) -> None:
        """Raises ValueError if the type `kind`, which holds only whole numbers, would lose the value.

        Whole megawatts suit a transmission grid, so a power may have a `scale` of 1 if that is spelt out.
        """
        unit = self.value_unit
        if unit in _FINE_SCALES and abs(self.scale) >= 1:
            remedy = f"give a `scale` such as {_FINE_SCALES[unit]}"
        elif self.is_power and "scale" not in self.model_fields_set:
            remedy = f"give a `scale`, such as 0.001 for k{unit[1:]}, or 1 if whole {unit} are meant"
        else:
            return
        raise ValueError(f"the type {kind} would round {self.title} to whole {unit}; {remedy}")

    def listed(self) -> dict[str, Any]:
        """Its row of an exported point list, by key. A default that depends on the quantity is spelt out."""
        return self.model_dump(mode="json", exclude_none=True)


class NumberedPoint(ListedPoint):
    """A point whose address is a number."""

    address: int | None = Field(None, ge=0)
    """The point's address. Default, where gridloop is the server: the next free one."""

    @property
    def address_space(self) -> tuple[str, range]:
        """The name of its address space, and the valid addresses. Points in different spaces may share a number."""
        raise NotImplementedError

    @property
    def first_automatic(self) -> int:
        """Where the search for a free address begins."""
        return self.address_space[1].start

    @model_validator(mode="after")
    def _address_is_valid(self) -> Self:
        name, valid = self.address_space
        if self.address is not None and self.address not in valid:
            raise ValueError(f"{self.address} is no {name}; use {valid.start} to {valid[-1]}")
        return self


class PointListSettings(DeviceSettings):
    """A device whose points may also come from a file or from whole tables. Resolving a scenario adds those."""

    point_list: FilePath | None = None
    """A CSV or Excel file with a row for each point, and a column for each of their keys."""
    publish: Tables = Field(default_factory=list)
    """What a server sends of every element: tables such as `bus`, columns such as `line.i_ka`, or `all`."""
    accept: Tables = Field(default_factory=list)
    """The set-points that a server takes for every element that can follow them, such as `switch` or `sgen.q_mvar`."""
    points: Sequence[ListedPoint] = ()
    _given: "PointListSettings | None" = PrivateAttr(None)

    @classmethod
    def point_class(cls) -> type[ListedPoint]:
        """The class of this protocol's points."""
        return get_args(cls.model_fields["points"].annotation)[0]

    @property
    def is_complete(self) -> bool:
        """Whether `points` has all its points."""
        return not (self.point_list or self.publish or self.accept)

    def with_points(self, points: Sequence[ListedPoint]) -> Self:
        """The device with these as all its points, each with an address. Raises pydantic's ValidationError."""
        keys = self.model_dump(exclude={"point_list", "publish", "accept", "points"}, exclude_unset=True)
        made = self.model_validate({**keys, "points": points})
        made._given = self._given or self
        return made

    @model_serializer(mode="wrap")
    def _as_given(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        """A stored scenario keeps the short form, as thousands of points would exceed its size limit."""
        return dump(self._given if self._given and info.mode_is_json() else self)

    @model_validator(mode="after")
    def _has_addresses(self) -> Self:
        if (self.publish or self.accept) and not self.serves:
            raise ValueError("`publish` and `accept` are for a server; list the device's points with their addresses")
        if len(self.points) > MAX_POINTS:
            raise ValueError(f"has more than the limit of {MAX_POINTS:,} points; publish fewer columns")
        numbered = [point for point in self.points if isinstance(point, NumberedPoint)]
        if unplaced := next((point for point in numbered if point.address is None), None):
            if not self.serves:
                raise ValueError(f"{unplaced.title} needs the `address` that it has in the device; add it")
            if self.is_complete:
                # The model is frozen, and its other validators must see the addresses.
                self.__dict__["points"] = _with_addresses(numbered)
                return self
        # Some devices use one number for a value and for the command that sets it.
        for points in [numbered] if self.serves else ([p for p in numbered if bool(p.send) == way] for way in (0, 1)):
            _taken_addresses(points)
        return self


def _taken_addresses(points: Sequence[NumberedPoint]) -> dict[str, dict[int, NumberedPoint]]:
    """The points by the name of their address space and their address. Raises ValueError if two have the same."""
    taken = defaultdict[str, dict[int, NumberedPoint]](dict)
    for point in points:
        name = point.address_space[0]
        if point.address is not None and (other := taken[name].setdefault(point.address, point)) is not point:
            raise ValueError(f"{other.title} and {point.title} both have the {name} {point.address}; change one")
    return taken


def _with_addresses(points: Sequence[NumberedPoint]) -> list[NumberedPoint]:
    """Each point that has no address gets the next free one, in their order."""
    taken, searched, placed = _taken_addresses(points), dict[tuple[str, int], int](), []
    for point in points:
        if point.address is None:
            (name, valid), first = point.address_space, point.first_automatic
            address = searched.get((name, first), first)
            while address in taken[name]:
                address += 1
            if address not in valid:
                raise ValueError(f"no {name} is left for {point.title}; publish fewer points")
            point = taken[name][address] = point.model_copy(update={"address": address})
            searched[name, first] = address
        placed.append(point)
    return placed
