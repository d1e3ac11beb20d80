"""Heuristic dynamic programming. The critic gives J(x).

the critic's target   J*(x) = U + γ J(x')
the actor descends    U + γ J(x'), through ∂J/∂x' for its continuous part

A discrete choice has no derivative. Each option is tried on the model instead, and the actor's probabilities
weigh the results.
"""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from agents.learning.plant import Actor, Critic, Plant, State


def hdp(plant: Plant, actor: Actor, critic: Critic, state: State, gamma: float) -> tuple[Tensor, State]:
    """Add this batch's gradients to the actor and the critic. Returns the critic's error and the next state."""
    target, after = cost_to_go(plant, actor, critic, state, gamma)
    target.mean().backward()
    error = huber_loss(critic(state), target.detach())
    error.backward()
    return error.detach(), after


def cost_to_go(plant: Plant, actor: Actor, critic: Critic, state: State, gamma: float) -> tuple[Tensor, State]:
    """U + γ J(x'), with gradients to the actor and to x but none to the critic; and the next state."""

    def outcome(action: object) -> tuple[Tensor, State]:
        cost, after = plant.step(state, action)
        x = after["x"].detach().requires_grad_()
        value = critic(after | {"x": x})
        (costate,) = torch.autograd.grad(value.sum(), x)
        return cost + gamma * (value.detach() + (costate * (after["x"] - x.detach())).sum(-1)), after

    action = actor(state)
    if not (isinstance(action, dict) and "choice" in action):
        return outcome(action)
    chances = action["choice"].softmax(-1)
    count, options = chances.shape
    costs, afters = zip(*(outcome(action | {"chosen": torch.full((count,), k)}) for k in range(options)), strict=True)
    # A trajectory sometimes takes an option that the actor would not, so that the critic knows where it leads.
    taken = torch.multinomial(chances.detach() + 0.01, 1)[:, 0]
    after = {key: torch.stack([each[key] for each in afters])[taken, torch.arange(count)] for key in afters[0]}
    return (chances * torch.stack(costs, -1)).sum(-1), after
