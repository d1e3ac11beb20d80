"""The disturbance library. A new kind is one file, and one entry here."""

from typing import Annotated, Any

from pydantic import PlainValidator, SerializeAsAny, ValidationError, ValidationInfo

from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.disturbances.clouds import Clouds
from cosim.disturbances.load_noise import LoadNoise
from cosim.errors import suggest
from cosim.scenario.values import lowered

KINDS: dict[str, type[Disturbance]] = {"load_noise": LoadNoise, "clouds": Clouds}

__all__ = ["KINDS", "AnyDisturbance", "Block", "Disturbance", "Episode"]


def _of_its_kind(value: Any, info: ValidationInfo) -> Disturbance:
    if isinstance(value, Disturbance):
        return value
    if not isinstance(value, dict):
        raise ValueError("expected keys with values, such as {kind: clouds, rate: 6/d, duration: 30min}")
    kind = lowered(str(value.get("kind")))
    if kind not in KINDS:
        cause = f"there is no disturbance {value['kind']!r:.60}" if "kind" in value else "is required"
        context = {"error": ValueError(f"{cause}; {suggest(kind, KINDS)}")}
        raise ValidationError.from_exception_data(
            "disturbance", [{"type": "value_error", "loc": ("kind",), "input": kind, "ctx": context}]
        )
    return KINDS[kind].model_validate({**value, "kind": kind}, context=info.context)


AnyDisturbance = Annotated[Disturbance, PlainValidator(_of_its_kind), SerializeAsAny()]
