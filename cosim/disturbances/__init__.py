"""The disturbance library. A new kind is one file, and one entry here."""

import inspect
from typing import Annotated, Any

from pydantic import PlainValidator, SerializeAsAny, ValidationError, ValidationInfo

from agents.config.base import resolve_class
from agents.config.suggestions import suggest
from agents.interface.registry import load_class
from cosim.disturbances.actuator import Actuator
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.disturbances.clouds import Clouds
from cosim.disturbances.crash import Crash
from cosim.disturbances.degrade import Degrade
from cosim.disturbances.dimming import Dimming
from cosim.disturbances.ev_charging import EvCharging
from cosim.disturbances.learned import Learned
from cosim.disturbances.load_noise import LoadNoise
from cosim.disturbances.outage import Outage
from cosim.disturbances.partition import Partition
from cosim.disturbances.price_spike import PriceSpike
from cosim.disturbances.redispatch import Redispatch
from cosim.disturbances.sensor import Sensor
from cosim.disturbances.short_circuit import ShortCircuit
from cosim.disturbances.step import Step
from cosim.disturbances.switch import Switch
from cosim.disturbances.tariff import NewTariff
from cosim.disturbances.voltage_sag import VoltageSag
from cosim.disturbances.wind import Wind

KINDS: dict[str, type[Disturbance]] = {
    "load_noise": LoadNoise,
    "clouds": Clouds,
    "wind": Wind,
    "learned": Learned,
    "outage": Outage,
    "short_circuit": ShortCircuit,
    "switch": Switch,
    "degrade": Degrade,
    "step": Step,
    "ev_charging": EvCharging,
    "dimming": Dimming,
    "price_spike": PriceSpike,
    "tariff": NewTariff,
    "redispatch": Redispatch,
    "voltage_sag": VoltageSag,
    "sensor": Sensor,
    "actuator": Actuator,
    "partition": Partition,
    "crash": Crash,
}

__all__ = ["KINDS", "AnyDisturbance", "Block", "Disturbance", "Episode", "register"]


def register(kind: str, disturbance: type[Disturbance]) -> None:
    """Let the scenarios that this process loads name `disturbance` as `kind`."""
    if KINDS.get(kind.lower(), disturbance).__module__.startswith(__name__):
        raise ValueError(f"{kind} is built in; choose another name")
    KINDS[kind.lower()] = disturbance


def _class_of(kind: str) -> type[Disturbance]:
    if ":" in kind:
        found = load_class(kind, Disturbance)  # type: ignore[type-abstract]
    elif kind in KINDS:
        found = KINDS[kind]
    else:
        raise ValueError(
            f"{f'there is no disturbance {kind!r:.60}' if kind else 'is required'}; {suggest(kind, KINDS)}"
        )
    if inspect.isabstract(found) or not hasattr(found, "targets"):
        raise ValueError(f"{found.__name__} needs `targets` and an `apply` method; add them")
    return found


def _of_its_kind(value: Any, info: ValidationInfo) -> Disturbance:
    if isinstance(value, Disturbance):
        return value
    if not isinstance(value, dict):
        raise ValueError("expected keys with values, such as {kind: clouds, rate: 6/d, duration: 30min}")
    kind = str(value.get("kind") or "").strip()
    kind = resolve_class(kind, info) if ":" in kind else kind.lower()
    try:
        disturbance = _class_of(kind)
    except ValueError as error:
        raise ValidationError.from_exception_data(
            "disturbance", [{"type": "value_error", "loc": ("kind",), "input": kind, "ctx": {"error": error}}]
        ) from error
    return disturbance.model_validate({**value, "kind": kind}, context=info.context)


AnyDisturbance = Annotated[Disturbance, PlainValidator(_of_its_kind), SerializeAsAny()]
