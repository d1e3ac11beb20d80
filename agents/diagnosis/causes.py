"""The causes of a symptom: faults of a grid's elements and of its sensors."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from agents.diagnosis.channels import Channels
from agents.interface.controller import Event

Kind = Literal["sensor", "outage", "switching", "impedance", "actuator", "capacity", "unknown"]


@dataclass(frozen=True)
class Cause:
    """One fault. `target` is the table of the element, and `row` its position in that table."""

    kind: Kind
    target: str
    row: int
    channel: int = -1
    """The channel whose reading is invalid under this fault, or -1."""
    changes: tuple[tuple[str, int, float], ...] = ()
    """The states that differ from the reported ones: each a signal key, a row and the true value."""

    @classmethod
    def sensor(cls, channels: Channels, channel: int) -> Self:
        key, row = channels.place(channel)
        return cls("sensor", key.split(".")[0], row, int(channel))

    @classmethod
    def outage(cls, target: str, row: int) -> Self:
        return cls("outage", target, int(row), changes=((f"{target}.in_service", int(row), 0.0),))

    @property
    def identity(self) -> tuple[str, str, int, int]:
        """A key that is equal for two estimates of the same fault."""
        return self.kind, self.target, self.row, self.channel

    def named(self, channels: Channels) -> dict[str, Any]:
        """The cause as the fields of an event, with pandapower's indices in place of rows."""

        def index(key: str, row: int) -> int:
            return int(channels.grid[key.split(".")[0]].index[row])

        named: dict[str, Any] = {"cause": self.kind, "target": self.target, "index": index(self.target, self.row)}
        if self.kind == "sensor":
            named["quantity"] = channels.place(self.channel)[0].split(".")[1]
        elif self.kind != "outage" and self.changes:
            named["found"] = {key.replace(".", f".{index(key, row)}."): value for key, row, value in self.changes}
        return named

    def event(self, channels: Channels, kind: str, details: Mapping[str, Any]) -> Event:
        """The event of this `kind`, "alarm" or "clear", with the cause and the `details` as JSON."""
        named = self.named(channels)
        return Event(kind, named.pop("target"), named.pop("index"), json.dumps({**named, **details}))
