"""A trained ObjectNet: an ONNX file with its shape and its recipe inside."""

import json
from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from typing import Any

import numpy as np

from agents.interface.model_file import ModelError
from agents.interface.onnx_file import description, open_session
from agents.objectnet.actions import FEEDER_OUTPUTS, OUTPUTS

METADATA_KEY = "gridloop"


def shipped_model() -> bytes:
    """The content of the ONNX file that comes with gridloop."""
    return files("agents.objectnet").joinpath("objectnet.onnx").read_bytes()


class ObjectNetModel:
    """A trained ObjectNet, run by ONNX Runtime on one thread. Raises ModelError for any other content."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._session = open_session(content, "make one with `gridloop train`")
        try:
            self.about = about = description(self._session, content, METADATA_KEY)
            self.gives_costate = bool(about["gives_costate"])
            self.corrects_rule = bool(about.get("corrects_rule"))
            """False for a direct model, whose outputs are `direct_actions`."""
            self.hidden, self.passes = int(about["hidden"]), int(about["passes"])
            self.recipe: dict[str, Any] = about["recipe"]
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise ModelError("it is an ONNX file, but not one that `gridloop train` made") from error

    def one_pass(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """One pass over an area: its buses' hidden states, their pooled sum, and the generator and feeder outputs."""
        return self._session.run(None, inputs)


class NoNetwork:
    """Stands for a model whose outputs are all zero, so that the agents follow the scheduling rule alone."""

    hidden = passes = 1
    gives_costate, corrects_rule = False, True

    def one_pass(self, inputs: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Zeros, in the shapes of `ObjectNetModel.one_pass`."""
        shapes = inputs["y"].shape, self.hidden, (len(inputs["generator_at"]), OUTPUTS), FEEDER_OUTPUTS
        return [np.zeros(shape, np.float32) for shape in shapes]


NO_NETWORK = NoNetwork()


@lru_cache(4)
def open_model(content: bytes) -> ObjectNetModel:
    """The model in a file's content. The agents of one process share it. Raises ModelError."""
    return ObjectNetModel(content)
