"""The scenario's `metering:`: what is measured, how late, and how wrong the controllers' grid model is."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from agents.config.base import Seconds, Settings, written

ALL, DEVICES = "all", "devices"


def _written_meter(entry: Any) -> Any:
    """The text of an entry. It may be given as a mapping, like the elements of `devices` and of `disturbances`."""
    if not isinstance(entry, dict):
        return [entry]
    if (other := entry.keys() - {"target", "index", "name", "quantity"}) or "target" not in entry:
        cause = f"has no `{sorted(map(str, other))[0]:.40}`" if other else "needs a `target`"
        raise ValueError(f"an entry {cause}; write it like {{target: bus, index: [4, 7], quantity: vm_pu}}")
    if "index" in entry and "name" in entry:
        raise ValueError("an entry has both `index` and `name`; keep one")
    elements = entry.get("index", entry.get("name", "*"))
    elements = elements if isinstance(elements, list) else [elements]
    return [f"{entry['target']}.{each}.{entry.get('quantity', '*')}" for each in elements]


def _measured(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() in (ALL, DEVICES):
        return value.strip().lower()
    if not isinstance(value, list | tuple):
        raise ValueError("write `all`, `devices`, or a list such as [devices, bus.12.vm_pu, load.3]")
    meters = [meter for entry in value for meter in _written_meter(entry)]
    if wrong := [meter for meter in meters if not isinstance(meter, str)]:
        raise ValueError(f"{wrong[0]!r:.40} names no table; write an entry like bus.12.vm_pu")
    return meters


class MeteringSettings(Settings):
    """What controllers, diagnosis and learners know of the grid. It does not bind `oracle`."""

    measured: Annotated[
        Literal["all", "devices"] | list[str],
        BeforeValidator(_measured, json_schema_input_type=Literal["all", "devices"] | list[str | dict[str, Any]]),
    ] = "all"
    """`devices` is the transformers, the external grids and the devices' own terminals. A list has `devices`, TABLE,
    TABLE.COLUMN, TABLE.INDEX or TABLE.INDEX.COLUMN. Switching states and tap positions are always reported."""
    delay: Seconds = Field(written("0s"), ge=0, le=86400)
    """No measurement is younger than this. It is a whole number of steps."""
    model_error: float = Field(0.0, ge=-0.5, le=1)
    """The share by which the lines' true impedances are above those in the controllers' model."""

    @property
    def partial(self) -> bool:
        """Whether it differs from complete and timely metering with an exact model."""
        return self.measured != ALL or bool(self.delay or self.model_error)
