"""A trained ObjectNet: an ONNX file with its shape and its recipe inside."""

import json
from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
import onnxruntime

from agents.interface.model_file import ModelError, check_checksum, check_format, checksum

METADATA_KEY = "gridloop"
CHECKSUM_KEY, CHECKSUM_PLACEHOLDER = "gridloop.sha256", b"-" * 64


def with_checksum(content: bytes) -> bytes:
    """The file with its own checksum in place of the placeholder."""
    return content.replace(CHECKSUM_PLACEHOLDER, checksum(content).encode())


def shipped_model() -> bytes:
    """The content of the ONNX file that comes with gridloop."""
    return files("agents.objectnet").joinpath("objectnet.onnx").read_bytes()


class ObjectNetModel:
    """A trained ObjectNet, run by ONNX Runtime on one thread. Raises ModelError for any other content."""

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
            check_format(about["format"])
            stated = metadata[CHECKSUM_KEY]
            check_checksum(content.replace(stated.encode(), CHECKSUM_PLACEHOLDER), stated)
            self.gives_costate = bool(about["gives_costate"])
            self.hidden, self.passes = int(about["hidden"]), int(about["passes"])
            self.recipe: dict[str, Any] = about["recipe"]
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ModelError("it is an ONNX file, but not one that `gridloop train` made") from error

    def one_pass(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """One pass over an area: its buses' hidden states, their pooled sum, and the generator and feeder outputs."""
        return self._session.run(None, inputs)


@lru_cache(4)
def open_model(content: bytes) -> ObjectNetModel:
    """The model in a file's content. The agents of one process share it. Raises ModelError."""
    return ObjectNetModel(content)
