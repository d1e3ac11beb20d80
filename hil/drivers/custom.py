"""A device whose driver is the user's own class."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from agents.config.base import resolve_class
from agents.interface.registry import load_class, wire_name
from hil.driver import Driver
from hil.points import DeviceSettings, Point


class OwnPoint(Point):
    """A point of a device with a driver of your own."""

    address: int | str | None = None
    """Where it is, in your driver's terms."""


class OwnSettings(DeviceSettings):
    """A device with a driver of your own, whose class is named as the `protocol`."""

    params: dict[str, Any] = Field(default_factory=dict)
    """For your driver."""
    points: list[OwnPoint] = Field(min_length=1)

    @property
    def holds(self) -> Sequence[str]:
        return [f"{wire_name(self.protocol)} {sorted(self.params.items())} at {point.address}" for point in self.points]

    @field_validator("protocol")
    @classmethod
    def _loads(cls, protocol: str, info: ValidationInfo) -> str:
        load_class(protocol := resolve_class(protocol, info), Driver)
        return protocol
