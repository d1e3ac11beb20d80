"""The cost-to-go of a periodic Markov decision process, by policy iteration with the doubling trick."""

import numpy as np

from agents.grid.arrays import Floats, Ints

DOUBLINGS = 14
"""With 14 doublings, the cost-to-go covers 16,384 periods."""
MAX_ROUNDS = 30


def doubled_cost_to_go(transition: Floats, cost: Floats, doublings: int = DOUBLINGS) -> Floats:
    """J = …(I + M⁴)(I + M²)(I + M)·U: the expected cost of 2^`doublings` steps from each state.

    `transition` is M, with the discount in it and a row for each present state. `cost` is U, that of one step.
    """
    for _ in range(doublings):
        cost, transition = cost + transition @ cost, transition @ transition
    return cost


def cost_to_end(transitions: Floats, costs: Floats, steps: Ints, at_end: Floats) -> Floats:
    """The least expected cost from each state over these `steps` of the period, after which `at_end` is charged."""
    for step in steps[::-1]:
        at_end = (costs[step] + transitions[step] @ at_end).min(axis=1)
    return at_end


def optimal_cost_to_go(transitions: Floats, costs: Floats) -> Floats:
    """The least expected cost from each state at the start of each step of a period, as (steps, states).

    `transitions` is (steps, states, actions, next states), with the discount in it. `costs` is (steps, states,
    actions). The best actions of all steps make one chain from period to period, which the doubling trick evaluates.
    """
    states = np.arange(costs.shape[1])
    values, later = np.zeros(costs.shape[:2]), np.zeros(len(states))
    for _ in range(MAX_ROUNDS):
        transition, cost, value = np.eye(len(states)), np.zeros(len(states)), later
        for step in reversed(range(len(costs))):
            by_action = costs[step] + transitions[step] @ value
            best = by_action.argmin(axis=1)
            values[step] = value = by_action[states, best]
            chosen = transitions[step, states, best]
            transition, cost = chosen @ transition, costs[step, states, best] + chosen @ cost
        if np.abs(value - later).max() <= 1e-10 * np.abs(value).max():
            break
        later = doubled_cost_to_go(transition, cost)
    return values
