"""From a torch ObjectNet to the ONNX file that agents run."""

import copy
import json
import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from agents.objectnet.features import SIZES
from agents.objectnet.model import FORMAT, METADATA_KEY
from agents.objectnet.network import AreaPass, ObjectNet


def export(net: ObjectNet, recipe: Mapping[str, Any]) -> bytes:
    counts = {"bus": 3, "wire": 4, "load": 5, "generator": 6}
    x = {"feeder": torch.zeros(SIZES["feeder"]), "pooled": torch.zeros(net.hidden)}
    along: dict[str, str] = {}
    for kind, count in counts.items():
        inputs = {kind: torch.zeros(count, SIZES[kind]), f"{kind}_weight": torch.zeros(count, 1)}
        if kind != "bus":
            inputs[f"{kind}_at"] = torch.zeros(count, dtype=torch.int64)
        if kind in ("bus", "wire"):
            inputs["y" if kind == "bus" else "y_far"] = torch.zeros(count, net.hidden)
        x |= inputs
        along |= dict.fromkeys(inputs, kind)
    dims = {kind: torch.export.Dim(kind) for kind in counts}

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        # Only the dynamo exporter will do: the old one silently exports index_add wrongly.
        program = torch.onnx.export(
            AreaPass(copy.deepcopy(net).cpu()).eval(),
            kwargs={"x": x},
            input_names=list(x),
            output_names=["y_new", "pooled_part", "outputs"],
            dynamic_shapes={"x": {name: {0: dims[along[name]]} if name in along else {} for name in x}},
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model: Any = program.model_proto
    # The exporter notes stack traces, with the paths of this machine, on every part of the graph.
    graph = model.graph
    for part in (
        model,
        graph,
        *graph.node,
        *graph.value_info,
        *graph.input,
        *graph.output,
        *graph.initializer,
    ):
        del part.metadata_props[:]
    about = {"format": FORMAT, "hidden": net.hidden, "passes": net.passes, "recipe": dict(recipe)}
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(about))
    return model.SerializeToString()
