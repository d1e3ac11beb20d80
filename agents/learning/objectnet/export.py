"""From torch ObjectNets to the ONNX file that agents run, and back."""

import base64
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from agents.interface.model_file import ModelError
from agents.learning.objectnet.policy import corrects_rule, new_actor, new_critic
from agents.learning.onnx_export import onnx_content
from agents.objectnet.model import METADATA_KEY, ObjectNetModel
from agents.objectnet.network import AreaPass, ObjectNet


def weights(net: nn.Module) -> np.ndarray:
    """A network's parameters as one flat vector."""
    return parameters_to_vector(net.parameters()).detach().cpu().numpy()


def set_weights(net: nn.Module, values: np.ndarray) -> None:
    """Sets a network's parameters from a vector of `weights`. Raises ModelError if its size differs."""
    if values.shape != weights(net).shape:
        raise ModelError("its networks have another shape than this release's")
    with torch.no_grad():
        sizes = [parameter.numel() for parameter in net.parameters()]
        for parameter, part in zip(net.parameters(), torch.tensor(values).split(sizes), strict=True):
            parameter.copy_(part.view_as(parameter))


def restore(model: ObjectNetModel) -> tuple[ObjectNet, ObjectNet]:
    """The actor and the critic in torch again, from the plain numbers that the file keeps of them."""
    try:
        direct = not model.corrects_rule
        nets = new_actor(model.passes, direct), new_critic(int(model.about["critic_passes"]), direct)
        for net, text in zip(nets, model.about["weights"], strict=True):
            set_weights(net, np.frombuffer(base64.b64decode(text), "<f4"))
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(f"its weights cannot be read: {error}") from error
    return nets


def export(actor: ObjectNet, critic: ObjectNet, gives_costate: bool, recipe: Mapping[str, Any]) -> bytes:
    """The content of a model's ONNX file, with recipe and checksum. With `gives_costate` it also runs the critic."""
    net = copy.deepcopy(AreaPass(actor, critic if gives_costate else None)).cpu().eval()
    counts = {"bus": 3, "wire": 4, "load": 5, "generator": 6}
    x = {"feeder": torch.zeros(actor.sizes["feeder"]), "pooled": torch.zeros(net.hidden)}
    along: dict[str, str] = {}
    for kind, count in counts.items():
        inputs = {kind: torch.zeros(count, actor.sizes[kind]), f"{kind}_weight": torch.zeros(count, 1)}
        if kind != "bus":
            inputs[f"{kind}_at"] = torch.zeros(count, dtype=torch.int64)
        if kind in ("bus", "wire"):
            inputs["y" if kind == "bus" else "y_far"] = torch.zeros(count, net.hidden)
        x |= inputs
        along |= dict.fromkeys(inputs, kind)
    dims = {kind: torch.export.Dim(kind) for kind in counts}
    shapes = {name: {0: dims[along[name]]} if name in along else {} for name in x}
    about = {
        "hidden": net.hidden,
        "passes": actor.passes,
        "critic_passes": critic.passes,
        "corrects_rule": corrects_rule(actor),
        "gives_costate": gives_costate,
        "recipe": dict(recipe),
        "weights": [base64.b64encode(weights(each).astype("<f4").tobytes()).decode() for each in (actor, critic)],
    }
    return onnx_content(net, x, shapes, ["y_new", "pooled_part", "outputs", "whole"], METADATA_KEY, about)
