"""The ObjectNet as a feeder's actor and critic. It reads the same features as an agent does in a run."""

from typing import Any

import torch
from torch import Tensor

from agents.learning.feeder import Feeder
from agents.learning.plant import State
from agents.objectnet import features
from agents.objectnet.network import ObjectNet

SATURATED = 6.0
"""Outputs past this size are lightly penalised, so that their gradients never vanish for good."""


class _OnFeeder:
    def __init__(self, net: ObjectNet, feeder: Feeder) -> None:
        self.net, self.feeder = net, feeder
        wires = feeder.wires
        self._fixed = {name: getattr(wires, name) for name in ("load_at", "generator_at", "wire_at", "wire_far")}
        for kind in ("load", "generator", "wire", "bus"):
            self._fixed[f"{kind}_weight"] = getattr(wires, f"{kind}_weight")[:, None, None]

    def _evaluate(self, state: State) -> tuple[Tensor, tuple[Any, ...]]:
        """The outputs (batch, generators, n), and what they were made from."""
        feeder, area = self.feeder, self.feeder.area
        own, seen = feeder.elements(state), feeder.seen(state)
        fleet = features.batteries(own, seen, feeder.hours)
        total = features.totals(features.partial_sums(torch, feeder.wires, seen, fleet), area.grid.supply_mva)
        objects = features.objects(torch, own, feeder.wires, seen, fleet, total["soc"])
        x = {kind: values.transpose(0, 1) for kind, values in objects.items()} | self._fixed
        x["feeder"] = features.feeder(torch, area, seen, total)
        return self.net(x).transpose(0, 1), (own, seen, fleet, total)


class FeederActor(_OnFeeder):
    def __call__(self, state: State) -> dict[str, Tensor]:
        outputs, inputs = self._evaluate(state)
        own, seen, fleet, total = inputs
        action = features.setpoints(torch, self.feeder.area, own, seen, fleet, total, outputs)
        action["regulariser"] = 1e-4 * (outputs.abs() - SATURATED).clip(min=0).square().mean((1, 2))
        return action


class FeederCritic(_OnFeeder):
    def __call__(self, state: State) -> Tensor:
        """λ for each battery's charge."""
        outputs, _ = self._evaluate(state)
        return outputs[:, len(self.feeder.area.grid.sgen) :, 0] * self.feeder.unit(state)


def new_actor(passes: int = 2) -> ObjectNet:
    """It starts out as the balancing rule, roughly: follow the surplus, and do little more."""
    net = ObjectNet(features.SIZES, features.OUTPUTS, passes=passes)
    net.readout.out.bias.data[:3] = torch.tensor([1.5, -2.5, -3.5])
    return net


def new_critic(passes: int = 1) -> ObjectNet:
    return ObjectNet(features.SIZES, 1, passes=passes)
