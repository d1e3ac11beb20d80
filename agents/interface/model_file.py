"""What all trained models' files share: a format number, the recipe that made them, and a SHA-256 checksum.

An ObjectNet is an ONNX file that has these as metadata. Every other model is a `WeightsFile`, which is JSON.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from agents.grid.arrays import Floats

FORMAT = 1
MAX_MODEL_BYTES = 64 * 2**20


class ModelError(ValueError):
    """The bytes are not a model that this release can run. The message does not name the file."""


def checksum(content: bytes) -> str:
    """SHA-256 as 64 hexadecimal digits. Without it, a changed weight would pass unnoticed."""
    return hashlib.sha256(content).hexdigest()


def check_format(found: object) -> None:
    """Raises ModelError unless this release reads a file with that format number."""
    if found != FORMAT:
        raise ModelError(f"it has format {found!r:.20}, and this release reads format {FORMAT}")


def check_checksum(content: bytes, stated: object) -> None:
    """Raises ModelError unless `stated` is the checksum of `content`."""
    if checksum(content) != stated:
        raise ModelError("it is damaged: its content does not match its checksum; copy it again")


@dataclass(frozen=True)
class WeightsFile:
    """Named arrays of a generator controller, a learned plant, the diagnoser or the context estimator."""

    kind: str
    weights: Mapping[str, Floats]
    recipe: dict[str, Any] = field(default_factory=dict)
    """How it was trained."""

    def encode(self) -> bytes:
        """The file's content, with a line an array and 7 significant digits a weight."""
        weights = {name: _rounded(values) for name, values in self.weights.items()}
        digest = checksum(json.dumps(weights).encode())
        head = {"format": FORMAT, "kind": self.kind, "recipe": self.recipe, "sha256": digest}
        rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(values)}" for name, values in weights.items())
        return f'{json.dumps(head, indent=1)[:-2]},\n "weights": {{\n{rows}\n }}\n}}\n'.encode()

    def shaped(self, shapes: Mapping[str, tuple[int, ...]], optional: Collection[str] = ()) -> Mapping[str, Floats]:
        """The weights, which must have these shapes. A length of -1 may be any. Raises ModelError."""
        for name, shape in shapes.items():
            if name in optional and name not in self.weights:
                continue
            found = self.weights[name].shape if name in self.weights else None
            if (
                found is None
                or len(found) != len(shape)
                or any(a not in (b, -1) for a, b in zip(shape, found, strict=True))
            ):
                raise ModelError(f"its `{name}` is missing or has the wrong shape; make it anew with `gridloop train`")
        return self.weights


@lru_cache(8)
def open_weights(content: bytes, kind: str) -> WeightsFile:
    """Reads what `WeightsFile.encode` wrote for a model of this kind. Raises ModelError."""
    try:
        data = json.loads(content)
        check_format(data["format"])
        if data["kind"] != kind:
            raise ModelError(f"it is a model for {data['kind']!r:.20}, not for {kind}; name another")
        check_checksum(json.dumps(data["weights"]).encode(), data["sha256"])
        weights = {name: np.array(values, float) for name, values in data["weights"].items()}
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise ModelError("some of its weights are not finite; train it again")
        return WeightsFile(kind, weights, dict(data["recipe"]))
    except ModelError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise ModelError(
            f"it is damaged, or not a .json model; make one with `gridloop train --method {kind}`"
        ) from error


def _rounded(values: Floats) -> Any:
    array = np.asarray(values, float)
    return np.reshape([float(f"{value:.7g}") for value in array.ravel()], array.shape).tolist()
