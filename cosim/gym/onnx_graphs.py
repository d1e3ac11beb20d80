"""Joins the networks of a policy's areas into one ONNX file."""

from collections.abc import Mapping

import msgspec
import onnx
from onnx import TensorProto, compose, helper

from agents.interface.model_file import ModelError
from agents.interface.onnx_file import CHECKSUM_KEY, CHECKSUM_PLACEHOLDER, with_checksum
from agents.policy.model import AREA_INPUT, METADATA_KEY, PolicyDescription


def policy_file(networks: Mapping[int, onnx.ModelProto], about: PolicyDescription) -> bytes:
    """The bytes of a policy's ONNX file. `networks` has a network by area number, and `about` becomes its metadata."""
    model = onnx.ModelProto()
    model.CopyFrom(networks[0] if len(about.areas) == 1 else _joined(networks))
    _remove_notes(model.graph)
    del model.metadata_props[:]
    model.metadata_props.add(key=METADATA_KEY, value=msgspec.json.encode(about).decode())
    model.metadata_props.add(key=CHECKSUM_KEY, value=CHECKSUM_PLACEHOLDER.decode())
    return with_checksum(model.SerializeToString())


def _remove_notes(graph: onnx.GraphProto) -> None:
    """Removes the stack traces, with their local file paths, that an exporter notes on each part of a graph."""
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]
        part.doc_string = ""
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        _remove_notes(attribute.g)


def _joined(networks: Mapping[int, onnx.ModelProto]) -> onnx.ModelProto:
    """A graph that runs only the network of the area that its second input names. The others give no values."""
    opsets = {(each.domain, each.version) for network in networks.values() for each in network.opset_import}
    if len(opsets) != len(dict(opsets)):
        raise ModelError("the networks have different ONNX opsets; export them all in the same way")
    nodes, functions = [], []
    for number, network in networks.items():
        prefix = f"area_{number}/"
        network = compose.add_prefix(network, prefix)
        functions += network.functions
        idle = _branch(prefix + "idle", [_constant(prefix + "idle", TensorProto.FLOAT, [0], [])])
        nodes += [
            _constant(prefix + "number", TensorProto.INT64, [], [number]),
            helper.make_node("Equal", [AREA_INPUT, prefix + "number"], [prefix + "chosen"]),
            helper.make_node(
                "If", [prefix + "chosen"], [f"action_{number}"], then_branch=_run(network.graph), else_branch=idle
            ),
        ]
    nodes.append(helper.make_node("Concat", [f"action_{number}" for number in networks], ["action"], axis=0))
    inputs = [
        helper.make_tensor_value_info("observation", TensorProto.FLOAT, ["observations"]),
        helper.make_tensor_value_info(AREA_INPUT, TensorProto.INT64, []),
    ]
    output = helper.make_tensor_value_info("action", TensorProto.FLOAT, ["actions"])
    return helper.make_model(
        helper.make_graph(nodes, "policy", inputs, [output]),
        opset_imports=[helper.make_opsetid(*each) for each in sorted(opsets)],
        ir_version=max(network.ir_version for network in networks.values()),
        functions=functions,
    )


def _run(graph: onnx.GraphProto) -> onnx.GraphProto:
    """The branch that gives `graph` the observation in its own shape and type, and flattens its action."""
    given, action = graph.input[0].name, graph.output[0].name
    tensor = graph.input[0].type.tensor_type
    shape = [-1] if len(tensor.shape.dim) == 1 else [1, -1]
    nodes = [
        _constant(f"{given}/shape", TensorProto.INT64, [len(shape)], shape),
        helper.make_node("Reshape", ["observation", f"{given}/shape"], [f"{given}/shaped"]),
        helper.make_node("Cast", [f"{given}/shaped"], [given], to=tensor.elem_type),
        *graph.node,
        _constant(f"{action}/shape", TensorProto.INT64, [1], [-1]),
        helper.make_node("Reshape", [action, f"{action}/shape"], [f"{action}/flat"]),
        helper.make_node("Cast", [f"{action}/flat"], [f"{action}/float"], to=TensorProto.FLOAT),
    ]
    branch = _branch(f"{action}/float", nodes)
    branch.initializer.extend(graph.initializer)
    return branch


def _branch(output: str, nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
    return helper.make_graph(nodes, output, [], [helper.make_tensor_value_info(output, TensorProto.FLOAT, [None])])


def _constant(name: str, kind: int, shape: list[int], values: list[int]) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=helper.make_tensor(name, kind, shape, values))
