"""The optimiser around a learning method."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn, optim

from agents.learning.methods.plant import Actor, Critic, Plant, Source, State

Method = Callable[[Plant, Actor, Critic, State, float], tuple[Tensor, State]]
MAX_GRADIENT_NORM, MAX_FAILURES = 1e8, 20


class TrainingDiverged(Exception):
    """Training cannot go on."""


@dataclass(frozen=True)
class LearnerSettings:
    """The discount factor of a step, `gamma`, and Adam's learning rates at the start of a training."""

    gamma: float = 1.0
    actor_rate: float = 3e-3
    critic_rate: float = 5e-3
    critic_first: int = 200
    """Updates in which the critic learns alone, though for no more than 15 % of a short training."""


@dataclass(frozen=True)
class TrainingStream:
    """One plant, with the actor and critic that read its states."""

    source: Source
    actor: Actor
    critic: Critic
    batch: int = 64


class Learner:
    """Updates an actor and a critic by one method, with Adam, clipped gradients and a cosine decay of the rates."""

    def __init__(self, method: Method, actor: nn.Module, critic: nn.Module, settings: LearnerSettings) -> None:
        self._method, self._settings = method, settings
        self.optimiser = optim.Adam([{"params": net.parameters()} for net in (actor, critic)], fused=True)
        self.updates = self._failures = 0

    def update(self, streams: Sequence[TrainingStream], progress: float) -> float:
        """One step on a batch from each stream. `progress`, 0 to 1, sets the rates. Returns the critic's error."""
        settings = self._settings
        decay = 0.5 * (1 + math.cos(math.pi * min(progress, 1.0)))
        actor, critic = self.optimiser.param_groups
        actor["lr"] = settings.actor_rate * decay * (self.updates >= settings.critic_first or progress > 0.15)
        critic["lr"] = settings.critic_rate * decay
        self.optimiser.zero_grad()
        total = 0.0
        for stream in streams:
            state = stream.source.draw(stream.batch)
            plant = stream.source.plant
            error, after = self._method(plant, stream.actor, stream.critic, state, settings.gamma)
            stream.source.advance(after)
            total += float(error)
        norms = [nn.utils.clip_grad_norm_(group["params"], 1.0, foreach=True) for group in (actor, critic)]
        # A batch with a huge gradient is skipped. Many in a row mean that the weights have diverged.
        self._failures = 0 if all(norm < MAX_GRADIENT_NORM for norm in norms) else self._failures + 1
        if self._failures > MAX_FAILURES:
            raise TrainingDiverged(f"its gradients were not finite, or huge, in {self._failures} updates in a row")
        if not self._failures:
            self.optimiser.step()
        self.updates += 1
        return total / len(streams)
