"""The optimiser around a learning method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn, optim

from agents.learning.plant import Actor, Critic, Plant, State, Trajectories

Method = Callable[[Plant, Actor, Critic, State, float], tuple[Tensor, State]]


@dataclass(frozen=True)
class Settings:
    gamma: float = 1.0
    """A battery's worth is hours away, so any discount makes it look worthless."""
    batch: int = 64
    actor_rate: float = 3e-3
    critic_rate: float = 5e-3
    critic_first: int = 200
    """Updates in which the critic learns alone."""


@dataclass(frozen=True)
class Stream:
    """One plant, with the actor and critic that read its states."""

    trajectories: Trajectories
    actor: Actor
    critic: Critic


class Learner:
    def __init__(self, method: Method, actor: nn.Module, critic: nn.Module, settings: Settings) -> None:
        self._method, self._settings, self._nets = method, settings, (actor, critic)
        self.optimiser = optim.Adam([{"params": net.parameters()} for net in self._nets], fused=True)
        self.updates = 0

    def update(self, streams: Sequence[Stream], progress: float) -> float:
        """One step on a batch from each stream. `progress`, 0 to 1, sets the rates. Returns the critic's error."""
        settings = self._settings
        decay = 0.5 * (1 + math.cos(math.pi * min(progress, 1.0)))
        actor, critic = self.optimiser.param_groups
        actor["lr"] = settings.actor_rate * decay * (self.updates >= settings.critic_first)
        critic["lr"] = settings.critic_rate * decay
        self.optimiser.zero_grad()
        total = 0.0
        for stream in streams:
            state = stream.trajectories.draw(settings.batch)
            plant = stream.trajectories.plant
            error, after = self._method(plant, stream.actor, stream.critic, state, settings.gamma)
            stream.trajectories.advance(after)
            total += float(error)
        for net in self._nets:
            nn.utils.clip_grad_norm_(net.parameters(), 1.0, foreach=True)
        self.optimiser.step()
        self.updates += 1
        return total / len(streams)
