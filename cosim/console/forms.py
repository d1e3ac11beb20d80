"""What the operator's controls offer in a run, with the labels and the settings that its page needs."""

import inspect
from typing import Any

from agents.grid.signals import SIGNAL_TABLE
from cosim.disturbances import KINDS
from cosim.operation.status import Operable

_NOT_ASKED = ("kind", "name", "target", "index", "at", "rate", "between")
"""The keys without a field in the form.

The page sets the first four itself. The others say when a scenario's disturbance begins.
"""


def controls(operable: Operable) -> dict[str, Any]:
    """`operable`, with the unit and the meaning of each set-point, and a form for each kind of disturbance."""
    meanings = {each.key: {"unit": each.unit, "meaning": each.meaning} for each in SIGNAL_TABLE}
    return {
        "setpoints": {key: {"index": index, **meanings.get(key, {})} for key, index in operable.setpoints.items()},
        "taps": operable.taps,
        "trips": operable.trips,
        "disturbances": {kind: {"targets": targets, **_form(kind)} for kind, targets in operable.disturbances.items()},
    }


def _form(kind: str) -> dict[str, Any]:
    """The form for a kind of disturbance, made from the same schema as the reference of scenario keys."""
    schema = KINDS[kind].model_json_schema()
    names = sorted((name for name in schema["properties"] if name not in _NOT_ASKED), key="duration".__eq__)
    fields = [_field(name, schema["properties"][name], name in schema.get("required", ())) for name in names]
    return {"meaning": (inspect.getdoc(KINDS[kind]) or "").partition(". ")[0].rstrip(".") + ".", "fields": fields}


def _field(name: str, schema: dict[str, Any], required: bool) -> dict[str, Any]:
    plain = schema.get("anyOf", [schema])[0]
    meaning = "How long it lasts, such as 30s or 2h." if name == "duration" else schema.get("description", "")
    return {
        "name": name,
        "meaning": meaning.replace("`", ""),
        "choices": [True, False] if plain.get("type") == "boolean" else plain.get("enum"),
        "default": schema.get("default"),
        "required": required,
    }
