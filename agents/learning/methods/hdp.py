"""Heuristic dynamic programming. The critic gives J(x).

the critic's target   J*(x) = U + γ J(x')
the actor descends    U + γ J(x'), through ∂J/∂x' for its continuous part

A discrete choice has no derivative. Each option k is tried on the model instead, giving Qₖ = U + γ J(x'ₖ), and

the actor ascends     Σₖ (max Q − Qₖ) log πₖ, which makes its likeliest option the one of least mean cost
"""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from agents.learning.methods.plant import Actor, Critic, Plant, State

CHOICE_WEIGHT = 0.01
EXPLORATION = 0.03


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
    count, options = action["choice"].shape
    tried = [outcome(action | {"chosen": torch.full((count,), k)}) for k in range(options)]
    costs, rows = torch.stack([cost for cost, _ in tried], -1), torch.arange(count)
    gains = (costs.amax(-1, keepdim=True) - costs).detach()
    (-CHOICE_WEIGHT * (gains * action["choice"].log_softmax(-1)).sum() / (gains.sum() + 1e-12)).backward(
        retain_graph=True
    )
    state["x"].grad = None
    # A trajectory sometimes takes an option that the actor would not, so that the critic knows where it leads.
    chosen = action["choice"].argmax(-1)
    taken = torch.where(torch.rand(count) < EXPLORATION, torch.randint(options, (count,)), chosen)
    after = {key: torch.stack([each[key] for _, each in tried])[taken, rows] for key in tried[0][1]}
    return costs[rows, chosen], after
