"""A trained ObjectNet: an ONNX file with its shape and its recipe inside."""

import json
from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import onnxruntime

FORMAT = 1
METADATA_KEY = "gridloop"
MAX_MODEL_BYTES = 64 * 2**20


class ModelError(ValueError):
    """The bytes are not a model that this release can run."""


def shipped_model() -> bytes:
    return files("agents.objectnet").joinpath("objectnet.onnx").read_bytes()


class Model:
    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise ModelError("it is damaged, or not an ONNX file; make one with `gridloop train`") from error
        try:
            about = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
            if about["format"] != FORMAT:
                raise ModelError(f"it has format {about['format']}, and this release reads format {FORMAT}")
            self.hidden, self.passes = int(about["hidden"]), int(about["passes"])
            self.recipe: dict[str, Any] = about["recipe"]
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise ModelError("it is an ONNX file, but not one that `gridloop train` made") from error

    def one_pass(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The area's new field, its part of the pooled field, and its generators' outputs."""
        return self._session.run(None, inputs)


@lru_cache(4)
def open_model(content: bytes) -> Model:
    return Model(content)
