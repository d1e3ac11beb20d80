"""Globalised dual heuristic programming. The critic gives J(x), and λ(x) as its gradient.

the critic's error    ‖J(x) − (U + γ J(x'))‖ + ‖∂J/∂x − d(U + γ J(x'))/dx‖
the actor descends    U + γ J(x'), as in HDP

A discrete part of the state, such as a tap position, is kept outside x: it has a value, and no derivative.
"""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from agents.learning.methods.hdp import cost_to_go
from agents.learning.methods.plant import Actor, Critic, Plant, State


def gdhp(plant: Plant, actor: Actor, critic: Critic, state: State, gamma: float) -> tuple[Tensor, State]:
    """Add this batch's gradients to the actor and the critic. Returns the critic's error and the next state."""
    x = state["x"].clone().requires_grad_()
    target, after = cost_to_go(plant, actor, critic, state | {"x": x}, gamma)
    target.mean().backward()
    assert x.grad is not None
    costate_target, unit = x.grad * len(x), plant.unit(state)

    value = critic(state | {"x": x})
    (costate,) = torch.autograd.grad(value.sum(), x, create_graph=True)
    error = huber_loss(value, target.detach()) + huber_loss(costate / unit, costate_target / unit)
    error.backward()
    return error.detach(), after
