"""The ObjectNet as a grid's actor and critic. It reads the same features as an agent does in a run."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from agents.learning.methods.plant import State
from agents.learning.objectnet.feeder import Feeder
from agents.objectnet import actions, direct_actions, features, schedule
from agents.objectnet.features import MEMORY
from agents.objectnet.network import ObjectNet

SATURATED = 7.0
"""Outputs past this size are lightly penalised, so that their gradients do not stay at zero."""
RULE_WEIGHT = 0.01
"""On the size of each shift of the rule's levels. The critic is less exact than the rule, so only a steady gradient
should move them."""
FEEDER_STATES = 2
"""Beside the memory, the critic has one feeder-wide output for the buildings' temperatures, and one for the peak."""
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
        signals, total = feeder.derived(own, seen)
        plan, sizes = schedule.parts(state["schedule"]), self.net.sizes
        objects = features.objects(torch, own, feeder.wires, signals, total["soc"])
        x = {kind: values[..., : sizes[kind]].transpose(0, 1) for kind, values in objects.items()} | self._fixed
        x["feeder"] = features.feeder(torch, area, feeder.constants, signals, total, plan)[:, : sizes["feeder"]]
        outputs, whole = self.net(x)
        return outputs.transpose(0, 1), whole, (own, signals, total, plan)

    def _by_state(self, state: State) -> tuple[Tensor, Tensor]:
        """A critic's output for each entry of `state["x"]`, and its feeder-wide ones; 0 after the run's end."""
        outputs, whole, _ = self._evaluate(state)
        grid, going = self.feeder.area.grid, state["left"][:, None] > 0
        devices = outputs[:, len(grid.sgen) :, 0][:, : len(grid.storage) + len(grid.charger)]
        heat, peak = pad(whole, (0, MEMORY + FEEDER_STATES - whole.shape[-1]))[:, MEMORY:].split(1, -1)
        # A state that has no effect would keep any λ, as nothing discounts it.
        batteries, cars = devices.split([len(grid.storage), len(grid.charger)], -1)
        cars, peak = cars * (state["charger.plug_mw"] > 0), peak * bool(self.feeder.area.objective.peak_eur_per_kw)
        parts = [batteries, cars, heat.expand(-1, len(grid.heat_pump)), peak, whole[:, :MEMORY]]
        return torch.cat(parts, -1) * going, whole * going


class FeederActor(_OnFeeder):
    """An ObjectNet as the `Actor` of a feeder: from a batch of states to the devices' set-points."""

    def __call__(self, state: State) -> dict[str, Tensor]:
        """`state["nudge"]`, if there, is added to every generator's outputs, and its rest to the feeder-wide ones."""
        outputs, whole, (own, signals, total, plan) = self._evaluate(state)
        if "nudge" in state:
            each, rest = state["nudge"].split([outputs.shape[-1], whole.shape[-1]], -1)
            outputs, whole = outputs + each[:, None], whole + rest
        constants = self.feeder.constants
        if corrects_rule(self.net):
            action = actions.setpoints(torch, constants, own, signals, total, plan, outputs, whole)
        else:
            action = direct_actions.direct_setpoints(torch, constants, own, signals, total, outputs)
        for key in action.keys() & {"sgen.q_mvar", "storage.q_mvar"}:
            action[key] = action[key].detach() + Q_GRADIENT_SCALE * (action[key] - action[key].detach())
        action["memory"] = actions.next_memory(torch, signals["memory"], whole)
        action["regulariser"] = 1e-5 * (outputs.abs() - SATURATED).clip(min=0).square().sum(-1).mean(-1)
        action["regulariser"] += RULE_WEIGHT * whole[:, actions.SHIFTS].abs().sum(-1)
        if self.feeder.choices > 1:
            action["choice"] = whole[:, actions.TAPS]
        return action


class CostateCritic(_OnFeeder):
    """An ObjectNet as the `Critic` of DHP, which gives λ = ∂J/∂x, (batch, n)."""

    def __call__(self, state: State) -> Tensor:
        """λ for each battery's charge, each charger's backlog, each building's temperature, the peak and the memory."""
        return self._by_state(state)[0] * self.feeder.unit(state)


class ValueCritic(_OnFeeder):
    """An ObjectNet as the `Critic` of HDP and GDHP, which gives the cost-to-go J, (batch,)."""

    def __call__(self, state: State) -> Tensor:
        """J: a part from each battery, charger and building by its size, and one from the feeder as a whole."""
        parts, whole = self._by_state(state)
        return (parts * self.feeder.unit(state))[:, : -MEMORY - 1].sum(-1) + whole[:, 0]


def corrects_rule(net: ObjectNet) -> bool:
    """False for a direct network, whose outputs are `direct_actions`."""
    return net.sizes == features.SIZES


def new_actor(passes: int = 2, direct: bool = False) -> ObjectNet:
    """An untrained actor. It follows the scheduling rule, unless it is `direct`; see `direct_actions`."""
    if direct:
        net = ObjectNet(features.DIRECT_SIZES, direct_actions.OUTPUTS, actions.TAPS.stop, passes=passes)
        # It starts close to the balancing rule.
        battery = [direct_actions.FOLLOW, direct_actions.MORE, direct_actions.LESS]
        net.readout.out.bias.data[battery] = torch.tensor([1.5, -2.5, -3.5])
    else:
        net = ObjectNet(features.SIZES, actions.OUTPUTS, actions.FEEDER_OUTPUTS, passes=passes)
    net.whole.bias.data[actions.TAPS.start] = 1.0
    torch.nn.init.normal_(net.whole.weight[:MEMORY], std=0.3)
    return net


def new_critic(passes: int = 1, direct: bool = False) -> ObjectNet:
    """An untrained critic, for `CostateCritic` or `ValueCritic`. With `direct` it reads a direct actor's inputs."""
    if direct:
        return ObjectNet(features.DIRECT_SIZES, 1, MEMORY, passes=passes)
    return ObjectNet(features.SIZES, 1, MEMORY + FEEDER_STATES, passes=passes)
