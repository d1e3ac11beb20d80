"""The JSON Schema and the reference page, both generated from the models."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from agents.grid.signals import PHASE_SIGNALS, SIGNAL_TABLE, Use
from cosim.disturbances import KINDS, Disturbance
from cosim.disturbances.base import is_number
from cosim.disturbances.distributions import FORMS
from cosim.scenario.model import Scenario
from hil.drivers import PROTOCOLS
from hil.drivers.custom import OwnSettings
from hil.points import DeviceSettings, Point

_BOUNDS = {"minimum": "≥", "ge": "≥", "exclusiveMinimum": ">", "gt": ">", "maximum": "≤", "le": "≤"}
_DEVICES: dict[str, type[DeviceSettings]] = {**PROTOCOLS, "file.py:Class": OwnSettings}
_SHARED = [key for key in Disturbance.model_fields if key != "target"]
_USES = {
    Use.OBSERVED_NOW: ("observed", "controllers see its value in this step."),
    Use.OBSERVED_STATE: ("state", "controllers see its value at the start of this step."),
    Use.OBSERVED_BEFORE: ("delayed", "controllers see its value in the step before."),
    Use.METERED: ("metered", "the same, but only under `metering`."),
    Use.LOCK: ("lock", "a controller with `observes_locks` sees its value in this step."),
    Use.COMMANDED: ("commanded", "it is a set-point."),
    Use.COMMANDED_DROOP: ("droop", "a controller can send it with `sgen.q_mvar`, which then depends on the voltage."),
    Use.SWITCHED: ("switched", "it is a position that can be commanded, and then stays."),
    Use.ESTIMATED: ("estimated", "a controller can report its estimate of it."),
    Use.RECORDED: ("recorded", "it is a column of the results."),
    Use.RECORDED_WITH_CARS: ("recorded with cars", "the same, with `dimming` or with chargers that have `cars`."),
    Use.RECORDED_WITH_SWITCHING: ("recorded with switching", "the same, if a switch can move in the run."),
    Use.SENT: ("sent", "it can go to hardware or to another simulator."),
    Use.MEASURED: ("measured", "a hardware measurement can replace the simulated device's value."),
    Use.PROFILED: ("profiled", "hardware or another simulator can replace its profile."),
}


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a scenario file."""
    models = [(model, "validation") for model in (Scenario, *KINDS.values(), *_DEVICES.values())]
    parts = models_json_schema(models)[1]["$defs"]  # type: ignore[arg-type]
    parts["Distribution"] = {
        "type": "object",
        "properties": {name: {"description": form} for name, form in FORMS.items()},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    for kind, model in KINDS.items():
        keys = parts[model.__name__]["properties"]
        keys["kind"] = {"const": kind, "description": model.__doc__}
        keys["target"] = {"enum": list(model.targets), "description": keys["target"]["description"]}
        for key, field in model.model_fields.items():
            if is_number(field.annotation):
                about = {name: keys[key].pop(name) for name in ("description", "default") if name in keys[key]}
                keys[key] = {"anyOf": [keys[key], {"$ref": "#/$defs/Distribution"}], **about}
    root = parts.pop("Scenario")
    own = {"type": "object", "properties": {"kind": {"type": "string", "pattern": ":"}}, "required": ["kind"]}
    kinds = [{"$ref": f"#/$defs/{model.__name__}"} for model in KINDS.values()]
    root["properties"]["disturbances"]["items"] = {"anyOf": [*kinds, own]}
    for protocol, settings in PROTOCOLS.items():
        parts[settings.__name__]["properties"]["protocol"]["const"] = protocol
    parts[OwnSettings.__name__]["properties"]["protocol"]["pattern"] = ":"
    devices = [{"$ref": f"#/$defs/{model.__name__}"} for model in _DEVICES.values()]
    root["properties"]["hardware"]["items"] = {"anyOf": devices}
    root["properties"]["controller"] = {"anyOf": [root["properties"]["controller"], {"type": "string"}]}
    parts["BrokerSettings"]["type"] = parts["HelicsSettings"]["type"] = ["object", "string"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": parts}


def reference_page() -> str:
    """The reference of all scenario keys and signals, as Markdown."""
    schema = json_schema()
    lines = [
        "# Reference",
        "",
        "Every key of a scenario file, and every signal. `gridloop schema --markdown` generates this page.",
        "",
    ]
    blocks = {
        key: name
        for key, about in schema["properties"].items()
        if (name := _block(about)) and key not in ("disturbances", "hardware")
    }
    lines += _table({key: about for key, about in schema["properties"].items() if "description" in about}, schema)
    described: set[str] = set()
    for key, name in blocks.items():
        block = schema["$defs"][name]
        lines += [f"## `{key}`", "", *([block["description"], ""] if "description" in block else [])]
        lines += _table(block["properties"], block)
        lines += _inner(key, block, schema["$defs"], described)
    first = schema["$defs"][next(iter(KINDS.values())).__name__]
    lines += ["## `disturbances`", "", Disturbance.__doc__ or "", ""]
    lines += _table({key: first["properties"][key] for key in _SHARED if key != "kind"}, {})
    for kind, model in KINDS.items():
        block = schema["$defs"][model.__name__]
        targets = ", ".join(f"`{target}`" for target in model.targets)
        lines += [f"### `{kind}`", "", f"{block['description']} Its `target`: {targets}.", ""]
        lines += _table({k: v for k, v in block["properties"].items() if k not in Disturbance.model_fields}, block)
    return "\n".join([*lines, *_hardware(schema["$defs"]), *_signals()])


def _signals() -> Iterator[str]:
    def uses(use: Use) -> str:
        return ", ".join(word for each, (word, _) in _USES.items() if each in use)

    yield from ["## Signals", "", "Every quantity of a run. The uses mean:", ""]
    yield from [*(f"- **{word}**: {meaning}" for word, meaning in _USES.values()), ""]
    yield from ["| Signal | Unit | Meaning | On a steady-state grid | On a dynamic grid |", "|---|---|---|---|---|"]
    for signal in SIGNAL_TABLE:
        yield f"| `{signal.key}` | {signal.unit} | {signal.meaning} | {uses(signal.steady)} | {uses(signal.dynamic)} |"
    yield from ["", "A [three-phase grid](three-phase.md) has those of a steady-state grid, and these:", ""]
    yield from ["| Signal | Unit | Meaning | Uses |", "|---|---|---|---|"]
    for signal in PHASE_SIGNALS:
        yield f"| `{signal.key}` | {signal.unit} | {signal.meaning} | {uses(signal.steady)} |"
    yield ""


def _hardware(models: dict[str, Any]) -> Iterator[str]:
    def keys(block: dict[str, Any], base: type[BaseModel], shared: bool) -> list[str]:
        chosen = {key: about for key, about in block["properties"].items() if (key in base.model_fields) == shared}
        return _table(chosen, block) if chosen else []

    own = models[OwnSettings.__name__]
    yield from ["## `hardware`", "", *keys(own, DeviceSettings, True)]
    yield from ["Each of the `points`:", "", *keys(models[_block(own["properties"]["points"]) or ""], Point, True)]
    for protocol, settings in _DEVICES.items():
        block = models[settings.__name__]
        yield from [f"### `{protocol}`", "", *([block["description"], ""] if "description" in block else [])]
        yield from keys(block, DeviceSettings, False)
        if table := keys(models[_block(block["properties"]["points"]) or ""], Point, False):
            yield from ["Its `points` also have:", "", *table]


def _inner(path: str, block: dict[str, Any], models: dict[str, Any], described: set[str]) -> Iterator[str]:
    """The blocks within a block, each where it first appears."""
    for key, about in block["properties"].items():
        if (name := _block(about)) and name not in described and "properties" in (inner := models[name]):
            described.add(name)
            yield from [f"### `{path}.{key}`", "", *([inner["description"], ""] if "description" in inner else [])]
            yield from _table(inner["properties"], inner)
            yield from _inner(f"{path}.{key}", inner, models, described)


def _block(about: Any) -> str | None:
    """The model that a key holds, or holds a list of."""
    if isinstance(about, dict) and "$ref" in about:
        return about["$ref"].rpartition("/")[2]
    inner = about.values() if isinstance(about, dict) else about if isinstance(about, list) else ()
    return next(filter(None, map(_block, inner)), None)


def _table(keys: dict[str, Any], block: dict[str, Any]) -> list[str]:
    rows = ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
    for key, about in keys.items():
        default = "" if about.get("default") is None else f"`{json.dumps(about['default']).strip(chr(34))}`"
        value = " or ".join(dict.fromkeys(_values(about)))
        meaning = " ".join(about.get("description", "").split()).replace("|", "\\|")
        rows.append(
            f"| `{key}` | {value} | {'required' if key in block.get('required', ()) else default} | {meaning} |"
        )
    return [*rows, ""]


def _values(about: dict[str, Any]) -> Iterator[str]:
    names = {"string": "text", "array": "list", "object": "keys", "boolean": "true or false"}
    for option in about.get("anyOf", ()):
        yield from _values(option)
    if "$ref" in about and about["$ref"].endswith("Settings"):
        yield "keys"
    if "enum" in about:
        yield ", ".join(f"`{value}`" for value in about["enum"])
    elif "const" in about:
        yield f"`{about['const']}`"
    elif "examples" in about:
        yield about["x-kind"]
    elif about.get("type", "null") != "null":
        bounds = [f"{sign} {about[name]:g}" for name, sign in _BOUNDS.items() if abs(about.get(name, 1e9)) < 1e5]
        yield " ".join([names.get(about["type"], about["type"]), *bounds])
