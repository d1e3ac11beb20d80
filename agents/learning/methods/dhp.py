"""Dual heuristic programming. The critic gives λ(x) = ∂J/∂x.

    the critic's target   λ*(x) = dU/dx + γ λ(x')ᵀ dx'/dx     both derivatives total, so through the actor
    the actor descends    ∂U/∂u + γ λ(x')ᵀ ∂x'/∂u

With λ(x') held constant, both are derivatives of one number, U + γ λ(x')ᵀ x', so one backward pass gives
them.
"""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from agents.learning.methods.plant import Actor, Critic, Plant, State


def dhp(plant: Plant, actor: Actor, critic: Critic, state: State, gamma: float) -> tuple[Tensor, State]:
    """Add this batch's gradients to the actor and the critic. Returns the critic's error and the next state."""
    x = state["x"].clone().requires_grad_()
    tracked = state | {"x": x}
    cost, after = plant.step(tracked, actor(tracked))
    with torch.no_grad():
        costate_after = critic(after)
    (cost + gamma * (costate_after * after["x"]).sum(-1)).mean().backward()

    assert x.grad is not None
    target, unit = x.grad * len(x), plant.unit(state)
    error = huber_loss(critic(state) / unit, target / unit)
    error.backward()
    return error.detach(), after
