"""The one small interface between a learning method and what it learns to control."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

State: TypeAlias = dict[str, Tensor]
"""A batch of states. `state["x"]`, (batch, n), is the part that actions change and gradients pass through.
`state["over"]`, if present, marks those from which no further step may be taken."""

Actor: TypeAlias = Callable[[State], Any]
"""An action that is a dict may hold `choice`, the logits of a discrete choice; the plant then takes `chosen`."""
Critic: TypeAlias = Callable[[State], Tensor]


class Plant(Protocol):
    """A differentiable model of what is controlled, which steps a batch of states."""

    def start(self, count: int) -> State:
        """`count` initial states, drawn at random."""

    def step(self, state: State, action: Any) -> tuple[Tensor, State]:
        """The cost U(x, u), (batch,), and the next state f(x, u, w). Both are differentiable."""

    def unit(self, state: State) -> Tensor:
        """The typical size of ∂J/∂x, by which a critic's errors are normalised."""


class Source(Protocol):
    """Where a learner's batches come from."""

    plant: Plant

    def draw(self, size: int) -> State: ...

    def advance(self, after: State) -> None: ...


class Trajectories:
    """Many running trajectories of one plant, so that a batch holds the states that the actor leads to."""

    def __init__(self, plant: Plant, count: int = 512, restart: float = 0.005) -> None:
        self.plant, self._restart = plant, restart
        self._states = plant.start(count)
        self._spare, self._used = plant.start(count), 0

    def draw(self, size: int) -> State:
        self._drawn = torch.randperm(len(self._states["x"]))[:size]
        return {key: values[self._drawn] for key, values in self._states.items()}

    def advance(self, after: State) -> None:
        """Stores the next states of the last batch. Trajectories that have ended restart, as do a few at random."""
        ended = (torch.rand(len(self._drawn)) < self._restart) | ~after["x"].isfinite().all(-1).cpu()
        if "over" in after:
            ended |= after["over"].cpu()
        fresh = self._drawn[ended]
        if self._used + len(fresh) > len(self._spare["x"]):
            self._spare, self._used = self.plant.start(len(self._states["x"])), 0
        for key, values in self._states.items():
            values[self._drawn] = after[key].detach()
            if len(fresh):
                values[fresh] = self._spare[key][self._used : self._used + len(fresh)]
        self._used += len(fresh)
