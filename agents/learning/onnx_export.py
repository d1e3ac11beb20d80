"""From a torch module to the content of a model's ONNX file."""

import json
import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from agents.interface.model_file import FORMAT
from agents.interface.onnx_file import CHECKSUM_KEY, CHECKSUM_PLACEHOLDER, with_checksum


def onnx_content(
    net: nn.Module, x: dict[str, Tensor], shapes: dict[str, Any], outputs: list[str], key: str, about: Mapping[str, Any]
) -> bytes:
    """The file of a module that takes the inputs `x`, with its checksum, and with `about` as the metadata `key`.

    `shapes` has the axes of each input whose length may vary.
    """
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        # Only the dynamo exporter will do: the old one silently exports index_add wrongly.
        program = torch.onnx.export(
            net,
            kwargs={"x": x},
            input_names=list(x),
            output_names=outputs,
            dynamic_shapes={"x": {name: shapes[name] for name in x}},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: Any = program.model_proto
    # The exporter notes stack traces, with local file paths, on every part of the graph.
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    model.metadata_props.add(key=key, value=json.dumps({"format": FORMAT, **about}))
    model.metadata_props.add(key=CHECKSUM_KEY, value=CHECKSUM_PLACEHOLDER.decode())
    return with_checksum(model.SerializeToString())
