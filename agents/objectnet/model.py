"""A trained ObjectNet: an ONNX file with its shape and its recipe inside."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import onnxruntime

FORMAT = 1
METADATA_KEY = "gridloop"
CHECKSUM_KEY, UNSEALED = "gridloop.sha256", b"-" * 64
MAX_MODEL_BYTES = 64 * 2**20


class ModelError(ValueError):
    """The bytes are not a model that this release can run."""


def with_checksum(content: bytes) -> bytes:
    """The file with its own hash in place of `UNSEALED`. A changed weight would otherwise pass unnoticed."""
    return content.replace(UNSEALED, hashlib.sha256(content).hexdigest().encode())


def shipped_model() -> bytes:
    return files("agents.objectnet").joinpath("objectnet.onnx").read_bytes()


class ObjectNetModel:
    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise ModelError("it is damaged, or not an ONNX file; make one with `gridloop train`") from error
        try:
            metadata = self._session.get_modelmeta().custom_metadata_map
            self.about = about = json.loads(metadata[METADATA_KEY])
            if about["format"] != FORMAT:
                raise ModelError(f"it has format {about['format']}, and this release reads format {FORMAT}")
            if with_checksum(content.replace(metadata[CHECKSUM_KEY].encode(), UNSEALED)) != content:
                raise ModelError("it is damaged: its content does not match its checksum; copy it again")
            self.gives_costate = bool(about["gives_costate"])
            self.hidden, self.passes = int(about["hidden"]), int(about["passes"])
            self.recipe: dict[str, Any] = about["recipe"]
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ModelError("it is an ONNX file, but not one that `gridloop train` made") from error

    def one_pass(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The area's new field, its part of the pooled one, its generators' outputs, and those for the feeder."""
        return self._session.run(None, inputs)


@lru_cache(4)
def open_model(content: bytes) -> ObjectNetModel:
    return ObjectNetModel(content)
