"""Backpropagation through time, which needs no critic.

the actor descends    Σ γᵗ U(xₜ, A(xₜ)) over the horizon, through every step of the model
"""

import torch
from torch import Tensor

from agents.learning.methods.plant import Actor, Critic, Plant, State

HORIZON = 64


def bptt(
    plant: Plant, actor: Actor, critic: Critic, state: State, gamma: float, horizon: int = HORIZON
) -> tuple[Tensor, State]:
    """Add this batch's gradients to the actor. Returns no error, and the state at the horizon."""
    total, going = torch.zeros(()), torch.ones(len(state["x"]), dtype=torch.bool)
    for t in range(horizon):
        cost, state = plant.step(state, actor(state))
        total = total + gamma**t * cost * going
        going = going & ~state.get("over", ~going)
    total.mean().backward()
    return torch.tensor(torch.nan), state | ({"over": ~going} if "over" in state else {})
