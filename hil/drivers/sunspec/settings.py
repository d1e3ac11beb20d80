"""A SunSpec device, as a scenario gives it. Its points follow from the element that it stands for."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from agents.config.base import AnyCase, Seconds, written
from agents.config.suggestions import suggest
from hil.drivers.modbus.settings import ModbusLinkSettings
from hil.points import HEARTBEAT, ROLES, Point

OUTPUTS = {"sgen": ("p_mw", "q_mvar"), "storage": ("p_mw", "soc_percent", "q_mvar"), "load": ("p_mw", "q_mvar")}
SETPOINTS = {"sgen": ("p_mw", "q_mvar"), "storage": ("p_mw", "q_mvar"), "load": ()}
ON_REQUEST = {("storage", "q_mvar")}
"""The quantities that are wired only where they are listed, as many devices do not have them."""
SERVED_TIMEOUT_S = 5.0
"""The default timeout of a served device. It sees its client only by its polls, which may be seconds apart."""
LONGEST_REVERT_S = 65_534
"""The 100 series counts it in 16 bits."""


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Quantities = Annotated[list[Annotated[str, AnyCase]], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Family = Literal[700, 100]


def quantity_of(point: Point) -> str:
    """The last part of a point's name, such as `p_mw`."""
    return point.name.rpartition(".")[2]


@lru_cache(maxsize=256)
def _wired(element: str, chosen: tuple[tuple[str, str], ...], given: tuple[Point, ...]) -> tuple[Point, ...]:
    points, changes = [], {(str(point.role), point.name): point for point in given}
    for role, quantity in chosen:
        name = quantity if quantity == HEARTBEAT else f"{element}.{quantity}"
        point = changes.get((role, name)) or Point.model_validate({role: name})
        if point.is_power and point.scale == 1:
            # SunSpec counts a battery's discharge as positive, and pandapower its charge.
            point = point.model_copy(update={"scale": -1e-6 if element.startswith("storage") else 1e-6})
        points.append(point)
    return tuple(points)


class SunSpecSettings(ModbusLinkSettings):
    """An inverter, a battery or a meter."""

    element: Annotated[str, AnyCase]
    """What it stands for: `sgen.N`, `storage.N` or `load.N`."""
    send: Quantities | None = None
    """The quantities that go to the other end, such as `[p_mw]`, or `[]` for none. Default: all that it has,
    but for a battery's `q_mvar`."""
    measure: Quantities | None = None
    """Likewise, those that a client reads."""
    command: Quantities | None = None
    """Likewise, those that a served device takes."""
    models: Annotated[list[Family], BeforeValidator(_listed, json_schema_input_type=Family | list[Family])] = Field(
        [700, 100], min_length=1
    )
    """The series of models that is served, or that a client may use."""
    revert: Seconds = written("60s")
    """How long a device keeps a client's set-points if the run is killed. 0 leaves its timers off."""
    read_back: bool = True
    """`false` checks a device by its output, for one whose set-point registers do not show what was written."""
    rewrite_enable: bool | None = None
    """Write the enable point again after each set-point. Default: only in model 123 of a Fronius inverter."""
    points: list[Point] = Field(default_factory=list)
    """Changes to the limits or the scale of the element's points."""

    @property
    def driver(self) -> str:
        return f"{__package__}.server:ServedSunSpec" if self.serves else f"{__package__}.client:SunSpecClient"

    @property
    def table(self) -> str:
        return self.element.partition(".")[0]

    @property
    def simulated(self) -> str:
        return self.element

    @property
    def timeout_s(self) -> float:
        return self.timeout or max(super().timeout_s, SERVED_TIMEOUT_S if self.serves else 0.0)

    @property
    def wired(self) -> Sequence[Point]:
        chosen = tuple((role, quantity) for role in ROLES for quantity in self._chosen(role))
        return _wired(self.element, chosen, tuple(self.points))

    def counterpart(self) -> "SunSpecSettings":
        if self.serves:
            measure = [quantity for quantity in self._chosen("send") if quantity in OUTPUTS[self.table]]
            roles = {"send": self._chosen("command"), "measure": measure, "command": None}
        else:
            roles = {"send": None, "measure": None, "command": self._chosen("send")}
        other = self.model_copy(update={**self.other_end(), **roles, "points": []})
        if self.serves or self.table != "storage" or "q_mvar" not in self._chosen("measure"):
            return other
        return other.model_copy(update={"send": list(other._offered("send"))})

    def _offered(self, role: str) -> tuple[str, ...]:
        outputs, setpoints = OUTPUTS[self.table], SETPOINTS[self.table]
        if not self.serves:
            return {"send": setpoints, "measure": outputs}.get(role, ())
        more = () if self.table == "load" else ("vm_pu", HEARTBEAT) if 700 in self.models else ("vm_pu",)
        return {"send": outputs + more, "command": setpoints}.get(role, ())

    def _chosen(self, role: str) -> list[str]:
        given = getattr(self, role)
        if given is None:
            return [quantity for quantity in self._offered(role) if (self.table, quantity) not in ON_REQUEST]
        return [quantity for quantity in self._offered(role) if quantity in given]

    @field_validator("element")
    @classmethod
    def _one_element(cls, element: str) -> str:
        if not (found := re.fullmatch(rf"({'|'.join(OUTPUTS)})\.(\d{{1,18}})", element, re.ASCII)):
            raise ValueError(f"{element!r:.60} is no inverter, battery or meter; write sgen.5, storage.0 or load.2")
        return f"{found[1]}.{int(found[2])}"

    @model_validator(mode="after")
    def _has_its_points(self) -> Self:
        for role in ROLES:
            for quantity in getattr(self, role) or ():
                if quantity not in (offered := self._offered(role)):
                    hint = suggest(quantity, offered) if offered else f"remove `{role}`"
                    raise ValueError(f"{self.element} has no {quantity} to `{role}` here; {hint}")
        known = [f"{point.role}: {point.name}" for point in self.wired]
        if not known:
            raise ValueError("has all its points left out; keep one")
        given = [f"{point.role}: {point.name}" for point in self.points]
        for name in given:
            if name not in known:
                raise ValueError(f"has no point `{name}` to change; its points are {', '.join(known)}")
            if given.count(name) > 1:
                raise ValueError(f"changes `{name}` twice; keep one")
        if self.revert % 1 or self.revert > LONGEST_REVERT_S:
            raise ValueError("`revert` is in whole seconds, and at most 18h")
        if not self.serves and self._chosen("send") and 0 < self.revert < 3 * max(self.period_s, 1.0):
            raise ValueError("the device would revert between two writes; make `revert` at least three periods and 3s")
        return self
