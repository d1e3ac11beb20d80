"""A generator controller's weights, or a learned plant's: JSON, with its format, its recipe and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np

from agents.grid.arrays import Floats
from agents.objectnet.model import ModelError

FORMAT = 1
SHIPPED = ("pss", "dhp", "dhp-exciter", "ctrnn")
OPTIONAL = ("schedule",)
"""Weights that a model may lack."""


@dataclass(frozen=True)
class GeneratorModel:
    kind: str
    weights: Mapping[str, Floats]
    recipe: dict[str, Any] = field(default_factory=dict)

    def encode(self) -> bytes:
        weights = {name: _short(values) for name, values in self.weights.items()}
        head = {"format": FORMAT, "kind": self.kind, "recipe": self.recipe, "sha256": _checksum(weights)}
        rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(values)}" for name, values in weights.items())
        return f'{json.dumps(head, indent=1)[:-2]},\n "weights": {{\n{rows}\n }}\n}}\n'.encode()

    def shaped(self, shapes: Mapping[str, tuple[int, ...]]) -> Mapping[str, Floats]:
        """The weights, which must have these shapes. A length of -1 may be any."""
        for name, shape in shapes.items():
            if name in OPTIONAL and name not in self.weights:
                continue
            found = self.weights[name].shape if name in self.weights else None
            if (
                found is None
                or len(found) != len(shape)
                or any(a not in (b, -1) for a, b in zip(shape, found, strict=True))
            ):
                raise ModelError(f"its `{name}` is missing or has the wrong shape; make it anew with `gridloop train`")
        return self.weights


def shipped_model(name: str) -> bytes:
    return files("agents.generators").joinpath(f"{name}.json").read_bytes()


@lru_cache(8)
def open_model(content: bytes, kind: str) -> GeneratorModel:
    try:
        data = json.loads(content)
        if data["format"] != FORMAT:
            raise ModelError(f"it has format {data['format']!r:.20}, and this release reads format {FORMAT}")
        if data["kind"] != kind:
            raise ModelError(f"it is a model for {data['kind']!r:.20}, not for {kind}; name another")
        if data["sha256"] != _checksum(data["weights"]):
            raise ModelError("it is damaged: its content does not match its checksum; copy it again")
        weights = {name: np.array(values, float) for name, values in data["weights"].items()}
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise ModelError("some of its weights are not finite; train it again")
        return GeneratorModel(kind, weights, dict(data["recipe"]))
    except ModelError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise ModelError(
            f"it is damaged, or not a .json model; make one with `gridloop train --method {kind}`"
        ) from error


def _short(values: Floats) -> Any:
    array = np.asarray(values, float)
    return np.reshape([float(f"{value:.7g}") for value in array.ravel()], array.shape).tolist()


def _checksum(weights: Any) -> str:
    return hashlib.sha256(json.dumps(weights).encode()).hexdigest()
