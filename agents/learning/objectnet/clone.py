"""Behaviour cloning, which needs neither a model nor a critic.

the actor descends    ‖A(x) − u‖² over an expert's recorded pairs (x, u)
"""

import torch
from torch import Tensor

from agents.learning.methods.plant import Actor, Critic, Plant, State


class ExpertRecording:
    """A `Source` of recorded states. Each holds the expert's action as `expert.KEY`, and its scale as `size.KEY`."""

    def __init__(self, plant: Plant, states: State) -> None:
        self.plant, self._states = plant, states

    def draw(self, size: int) -> State:
        drawn = torch.randint(len(self._states["x"]), (size,))
        return {key: values[drawn] for key, values in self._states.items()}

    def advance(self, after: State) -> None:
        """A recording does not change."""


def clone(plant: Plant, actor: Actor, critic: Critic, state: State, gamma: float) -> tuple[Tensor, State]:
    """Add this batch's gradients to the actor. Returns its error, and the state."""
    action = actor(state)
    keys = [key for key in action if f"expert.{key}" in state and action[key].numel()]
    error = sum((((action[key] - state[f"expert.{key}"]) / state[f"size.{key}"]) ** 2).mean() for key in keys)
    assert isinstance(error, Tensor)
    error.backward()
    return error.detach(), state
