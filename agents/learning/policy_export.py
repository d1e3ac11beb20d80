"""From a reinforcement learner's torch network to an ONNX graph."""

import copy
import logging
import warnings
from typing import Any

import onnx
import torch
from torch import nn

from agents.interface.model_file import ModelError


class _MeanAction(nn.Module):
    """The deterministic action of a Stable-Baselines3 policy."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        return self.policy._predict(observation, deterministic=True)


def to_onnx(network: Any, observations: int) -> onnx.ModelProto:
    """The graph from an input of (1, observations) to the action. The network itself is not changed.

    `network` is a Stable-Baselines3 model or policy, or a torch module. Raises ModelError if it does not fit.
    """
    module = network if isinstance(network, nn.Module) else network.policy
    # A policy keeps the tensors of its last action distribution, which cannot be copied while they have gradients.
    kept = [vars(each.action_dist) for each in module.modules() if hasattr(each, "action_dist")]
    memo = {
        id(value): None
        for attributes in kept
        for value in attributes.values()
        if isinstance(value, torch.distributions.Distribution) or getattr(value, "grad_fn", None) is not None
    }
    module = copy.deepcopy(module, memo).cpu()
    module = (_MeanAction(module) if hasattr(module, "_predict") else module).eval()
    example = torch.zeros(1, observations, dtype=next(module.parameters(), torch.zeros(0)).dtype)
    try:
        with torch.no_grad():
            module(example)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"it cannot be run on the environment's {observations} observations: {error}") from error
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # A distribution's check of its arguments depends on their values, which the exporter cannot follow.
    validated = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(module, (example,), dynamo=True, verbose=False)
    finally:
        torch.distributions.Distribution.set_default_validate_args(validated)
    assert program is not None
    return program.model_proto
