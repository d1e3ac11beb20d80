"""The ObjectNet as a grid's actor and critic. It reads the same features as an agent does in a run."""

from typing import Any

import torch
from torch import Tensor

from agents.learning.methods.plant import State
from agents.learning.objectnet.feeder import Feeder
from agents.objectnet import actions, features
from agents.objectnet.features import MEMORY
from agents.objectnet.network import ObjectNet

SATURATED = 7.0
"""Outputs past this size are lightly penalised, so that their gradients do not stay at zero."""
Q_GRADIENT_SCALE = 8.0
"""Scales the gradient of reactive power, whose effect on losses is small but steady. Its optimum stays the same."""


def _with_prefix(state: State, prefix: str) -> State:
    """The entries whose keys have the prefix, under their keys without it."""
    return {key.removeprefix(prefix): values for key, values in state.items() if key.startswith(prefix)}


class _OnFeeder:
    def __init__(self, net: ObjectNet, feeder: Feeder) -> None:
        self.net, self.feeder = net, feeder
        wires = feeder.wires
        self._fixed = {name: getattr(wires, name) for name in ("load_at", "generator_at", "wire_at", "wire_far")}
        for kind in ("load", "generator", "wire", "bus"):
            self._fixed[f"{kind}_weight"] = getattr(wires, f"{kind}_weight")[:, None, None]

    def _evaluate(self, state: State) -> tuple[Tensor, Tensor, tuple[Any, ...]]:
        """The outputs (batch, generators, n) and (batch, n), and what they were made from."""
        feeder, area = self.feeder, self.feeder.area
        own, seen = feeder.elements(state), feeder.seen(state | _with_prefix(state, "received."))
        seen |= {key: seen[key] * error for key, error in _with_prefix(state, "error.").items()}
        fleet = features.batteries(own, seen, feeder.hours)
        total = features.totals(features.partial_sums(torch, feeder.wires, seen, fleet), area.grid.supply_mva)
        objects = features.objects(torch, own, feeder.wires, seen, fleet, total["soc"])
        x = {kind: values.transpose(0, 1) for kind, values in objects.items()} | self._fixed
        outputs, whole = self.net(x | {"feeder": features.feeder(torch, area, seen, total)})
        return outputs.transpose(0, 1), whole, (own, seen, fleet, total)


class FeederActor(_OnFeeder):
    """An ObjectNet as the `Actor` of a feeder: from a batch of states to the devices' set-points."""

    def __call__(self, state: State) -> dict[str, Tensor]:
        """`state["nudge"]`, if there, is added to every generator's outputs."""
        outputs, whole, (own, seen, fleet, total) = self._evaluate(state)
        if "nudge" in state:
            outputs = outputs + state["nudge"][:, None]
        action = actions.setpoints(torch, self.feeder.area, own, seen, fleet, total, outputs)
        q = action["sgen.q_mvar"]
        action["sgen.q_mvar"] = q.detach() + Q_GRADIENT_SCALE * (q - q.detach())
        action["memory"] = actions.next_memory(torch, seen["memory"], whole)
        action["regulariser"] = 1e-5 * (outputs.abs() - SATURATED).clip(min=0).square().sum(-1).mean(-1)
        if self.feeder.choices > 1:
            action["choice"] = whole[:, MEMORY:]
        return action


class CostateCritic(_OnFeeder):
    """An ObjectNet as the `Critic` of DHP, which gives λ = ∂J/∂x, (batch, n)."""

    def __call__(self, state: State) -> Tensor:
        """λ for each battery's charge, each charger's backlog and the memory."""
        outputs, whole, _ = self._evaluate(state)
        stateful = outputs[:, len(self.feeder.area.grid.sgen) :, 0][:, : state["x"].shape[-1] - MEMORY]
        return torch.cat([stateful, whole], -1) * self.feeder.unit(state)


class ValueCritic(_OnFeeder):
    """An ObjectNet as the `Critic` of HDP and GDHP, which gives the cost-to-go J, (batch,)."""

    def __call__(self, state: State) -> Tensor:
        """J: a part from each battery and charger by its size, and one from the feeder as a whole."""
        outputs, whole, _ = self._evaluate(state)
        sizes = self.feeder.unit(state)[:, :-MEMORY]
        return (outputs[:, len(self.feeder.area.grid.sgen) :, 0][:, : sizes.shape[-1]] * sizes).sum(-1) + whole[:, 0]


def new_actor(passes: int = 2) -> ObjectNet:
    """An untrained actor. It starts close to the balancing rule: follow the surplus, and keep the taps."""
    net = ObjectNet(features.SIZES, actions.OUTPUTS, actions.FEEDER_OUTPUTS, passes=passes)
    net.readout.out.bias.data[[actions.FOLLOW, actions.MORE, actions.LESS]] = torch.tensor([1.5, -2.5, -3.5])
    net.whole.bias.data[MEMORY] = 1.0
    torch.nn.init.normal_(net.whole.weight[:MEMORY], std=0.3)
    return net


def new_critic(passes: int = 1) -> ObjectNet:
    """An untrained critic, for `CostateCritic` or `ValueCritic`."""
    return ObjectNet(features.SIZES, 1, MEMORY, passes=passes)
