"""Reinforcement by a gated dipole: an agent learns to avoid pain, and to escape from it.

Each trial is a rest, then a warning, and then pain unless the agent answered the warning with the one action that
avoids it. Pain lasts until the agent takes the one action that ends it. The agent chooses among four actions by its
preferences in the present situation. Pain is the signal of the product's gated dipole, and nothing else teaches: the
ON channel weakens the action that was just taken, and the OFF channel strengthens it.

    python benchmarks/classic/shuttle_box.py
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from agents.diagnosis.dipole import OFF, ON, Dipole

REST, WARNING, PAIN = range(3)
ACTIONS, REST_TURNS = 4, 6
TURN_STEPS, PAIN_SIGNAL, RATE = 5.0, 0.1, 2.0
"""A turn, in which the agent takes one action, lasts this many of the dipole's steps."""
UNAVOIDABLE = 0.3
"""The share of the trials with pain and no warning, so that an agent that avoids still has to escape."""


class Behaviour(NamedTuple):
    """Of all agents' turns in the last quarter of their lives. By chance, each is 1 / ACTIONS."""

    avoids: float
    """The share of warnings that were answered rightly."""
    escapes: float
    """The share of turns in pain that ended it."""


def live(agents: int, turns: int, seed: int, on: bool = True, off: bool = True) -> Behaviour:
    """What the agents come to do. `on` and `off` say which of the dipole's channels teach."""
    rng, dipole, each = np.random.default_rng(seed), Dipole(), np.arange(agents)
    right = rng.integers(ACTIONS, size=(agents, 3))
    preferences, state = np.zeros((agents, 3, ACTIONS)), dipole.steady(np.zeros(agents))
    situation, rested, seen = np.full(agents, REST), np.zeros(agents, int), []
    for _ in range(turns):
        chances = softmax(preferences[each, situation], axis=1)
        action = (chances.cumsum(axis=1)[:, :-1] < rng.random((agents, 1))).sum(axis=1)
        is_right, rested = action == right[each, situation], (rested + 1) * (situation == REST)
        after_rest = np.where(rested < REST_TURNS, REST, np.where(rng.random(agents) < UNAVOIDABLE, PAIN, WARNING))
        after = np.where(situation == REST, after_rest, np.where(is_right, REST, PAIN))
        state = dipole.advance(state, PAIN_SIGNAL * (after == PAIN), TURN_STEPS)
        preferences[each, situation, action] += RATE * (off * state[OFF] - on * state[ON])
        seen.append((situation, is_right))
        situation = after
    situations, were_right = np.array(seen[-turns // 4 :]).swapaxes(0, 1)
    return Behaviour(*(float(were_right[situations == kind].mean()) for kind in (WARNING, PAIN)))


def main() -> None:
    for name, on, off in (
        ("ON and OFF", True, True),
        ("ON", True, False),
        ("OFF", False, True),
        ("None", False, False),
    ):
        avoids, escapes = live(agents=200, turns=300, seed=1, on=on, off=off)
        print(f"{name}: avoids after {avoids:.1%} of the warnings, and escapes in {escapes:.1%} of the turns in pain")


if __name__ == "__main__":
    main()
