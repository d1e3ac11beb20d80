"""Adversarial training: a network learns the bounded disturbance that costs most, and the actor learns against it.

the adversary ascends   what the actor descends, by the same backward pass with its sign reversed
"""

from typing import Any

import torch
from torch import Tensor, nn

from agents.grid.signals import PRICES
from agents.learning.methods.plant import Actor, State
from agents.objectnet import forecast_features


class Adversary(nn.Module):
    """Scales all loads, and all available generation, by up to `bound` either way."""

    def __init__(self, bound: float) -> None:
        super().__init__()
        self.bound = bound
        self.net = nn.Sequential(nn.Linear(forecast_features.SIZE + 2, 32), nn.SiLU(), nn.Linear(32, 2))

    def forward(self, state: State) -> Tensor:
        """(batch, 2): the factors on load and on generation."""
        prices = [4 * state[key] for key in PRICES]
        x = torch.cat([state["outlook"][:, :-1], state["x"][:, :1].detach(), *prices], -1)
        return 1 + self.bound * torch.tanh(self.net(x))


def with_adversary(adversary: Adversary, actor: Actor, share: float) -> Actor:
    """The actor, with the adversary scaling load and generation in a `share` of each batch."""

    def act(state: State) -> Any:
        scale = adversary(state)
        scale = 2 * scale.detach() - scale
        scale = torch.where(torch.rand(len(scale), 1) < share, scale, 1.0)
        return actor(state | {"adversary_scale": scale}) | {"adversary_scale": scale}

    return act
