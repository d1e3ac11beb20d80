"""Learning with fixed weights (Tuci, Quinn and Harvey): a CTRNN finds out what a light means, and then uses it.

An agent starts near the middle of a corridor from −1 to 1. A target lies at one end, drawn anew in each trial, and is
sensed only by standing on it. For all trials of one life, a light stands either at the target or opposite it. Nothing
tells the agent the rule or that a trial has begun, and only the network's activations last from one trial to the next.

    python benchmarks/classic/landmark.py              scores the genes in `landmark.json`
    python benchmarks/classic/landmark.py --evolve     evolves them again, and prints them
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from agents.generators.ctrnn_ode import Neurons
from agents.grid.arrays import Floats
from agents.learning.generators.evolution import evolve

PAIRS, SENSORS = 3, 3
"""The neurons are pairs of mirror images. The sensors see light to the left and to the right, and the target."""
GENES = PAIRS * (2 * PAIRS + SENSORS + 2)
PERIOD_S, TRIAL_PERIODS, SPEED_PER_S, END = 0.2, (25, 36), 1.0, 0.8
"""Sensors and motor are sampled with the period. An end of the corridor is all beyond ±END."""
FIRST_LATER = 2
"""The later trials are those from the third on."""
SEEDS, GENERATIONS, POPULATION = 8, 400, 48
GENES_FILE = Path(__file__).with_suffix(".json")


class Lives(NamedTuple):
    """What is drawn for some lives. In the first half of them the light is at the target."""

    y: Floats
    """(lives, nodes): the activations at birth."""
    target: Floats
    light: Floats
    start: Floats
    """(lives, trials) each: the target's and the light's end, as −1 or 1, and where the agent is put."""
    periods: np.ndarray
    """(trials,): the trials' lengths differ, so that no network can pass by the clock."""


def draw(lives: int, trials: int, seed: int) -> Lives:
    rng = np.random.default_rng(seed)
    target = rng.choice([-1.0, 1.0], (lives, trials))
    light = target * np.repeat([1, -1], lives // 2)[:, None]
    y, start = rng.uniform(-0.5, 0.5, (lives, 2 * PAIRS)), rng.uniform(-0.2, 0.2, target.shape)
    return Lives(y, target, light, start, rng.integers(*TRIAL_PERIODS, trials))


def network(genes: Floats) -> tuple[Neurons, Floats]:
    """The neurons, and the (sensors, nodes) input weights. The first pair are the motors, to the left and the right."""
    same, across, inputs, bias, slowness = np.split(genes.reshape(-1, PAIRS), np.cumsum([PAIRS, PAIRS, SENSORS, 1]))
    weights = 4 * np.block([[same, across], [across, same]])
    tau_s = PERIOD_S + np.exp((slowness + np.linspace(-2, 2, PAIRS)).clip(max=4))
    neurons = Neurons(weights, np.tile(3 * bias, 2) - weights.sum(axis=0) / 2, np.tile(tau_s, 2))
    return neurons, 6 * np.hstack([inputs, inputs[[1, 0, 2]]])


@njit(inline="always")
def sense(x, target, light):
    """The three sensors. The light is half as bright at the far end of the corridor as beside it."""
    brightness = 0.75 + 0.25 * x * light
    return brightness * (light < 0), brightness * (light > 0), 1.0 * (x * target > END)


@njit(inline="always")
def move(x, left, right):
    return np.minimum(np.maximum(x + PERIOD_S * SPEED_PER_S * (right - left), -1.0), 1.0)


@njit(fastmath=True)
def simulate(weights, bias, tau_s, inputs, lives):
    """(2, lives, trials): whether the first end reached was the target's, and the mean position towards the target.

    This is the fast form for evolution, with one exponential Euler step a period.
    """
    nodes, share = len(weights), 1 - np.exp(-PERIOD_S / tau_s[0])
    found, out = np.zeros((2, *lives.target.shape)), np.empty(nodes)
    for life in range(len(lives.y)):
        y = lives.y[life].copy()
        for trial, periods in enumerate(lives.periods):
            x, target, first_end = lives.start[life, trial], lives.target[life, trial], 0.0
            for _ in range(periods):
                for i in range(nodes):
                    out[i] = 1 / (1 + np.exp(-y[i] - bias[0, i]))
                left, right, floor = sense(x, target, lives.light[life, trial])
                x = move(x, out[0], out[PAIRS])
                for i in range(nodes):
                    drive = left * inputs[0, i] + right * inputs[1, i] + floor * inputs[2, i]
                    for j in range(nodes):
                        drive += out[j] * weights[j, i]
                    y[i] += share[i] * (drive - y[i])
                if first_end == 0 and abs(x) > END:
                    first_end = x
                found[1, life, trial] += x * target / periods
            found[0, life, trial] = first_end * target > 0
    return found


def correct(genes: Floats, lives: Lives, forget: bool = False) -> Floats:
    """(lives, trials): whether the first end reached was the target's, with the product's Runge-Kutta integration.

    With `forget`, each trial starts from the activations at birth.
    """
    (neurons, inputs), y, first_end = network(genes), lives.y, np.zeros(lives.target.shape)
    for trial, periods in enumerate(lives.periods):
        x, y = lives.start[:, trial], lives.y if forget else y
        for _ in range(periods):
            drive = np.column_stack(sense.py_func(x, lives.target[:, trial], lives.light[:, trial])) @ inputs
            x = move.py_func(x, *neurons.outputs(y)[:, [0, PAIRS]].T)
            y = neurons.run(y, lambda _, drive=drive: drive, np.array([0, PERIOD_S]))[..., 0]
            first_end[:, trial] += x * (first_end[:, trial] == 0) * (np.abs(x) > END)
    return 1.0 * (first_end * lives.target > 0)


def by_rule(scores: Floats) -> Floats:
    """The mean score of the later trials, with the light at the target and with it opposite."""
    return scores[:, FIRST_LATER:].reshape(2, -1).mean(axis=1)


def scores_of(genes: Floats, lives: Lives) -> Floats:
    neurons, inputs = network(genes)
    return simulate(neurons.weights, neurons.bias, neurons.tau_s, inputs, lives)


def evolve_landmark(seed: int, first_weight: float, generations: int = GENERATIONS) -> Floats:
    """The genes. Lives with the light at the target count `first_weight` times at first, and soon only once."""

    def costs(population: Floats, generation: int) -> Floats:
        lives = draw(8, 8, 10_000 * (seed + 1) + generation)
        weight = np.interp(generation / generations, [0.05, 0.15], [first_weight, 1])
        scores = np.array([by_rule(scores_of(genes, lives).sum(axis=0)) for genes in population])
        return 2e-3 * (population**2).mean(axis=1) - scores @ [weight, 1] / (weight + 1)

    return evolve(costs, np.zeros(GENES), 0.7, POPULATION, generations, seed)[1]


def evolve_all() -> Floats:
    """Evolves from each seed, with and without the early weight. Returns the best genes on lives kept for choosing."""
    lives, evolved = draw(200, 12, seed=0), []
    for first_weight in (3, 1):
        for seed in range(SEEDS):
            genes = evolve_landmark(seed, first_weight).round(3)
            shares = by_rule(scores_of(genes, lives)[0])
            evolved.append((shares.min(), genes))
            print(f"First weight {first_weight}, seed {seed}: {shares[0]:.1%} and {shares[1]:.1%} correct", flush=True)
    return max(evolved, key=lambda each: each[0])[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--evolve", action="store_true", help="evolve the genes again, in about a minute")
    if parser.parse_args().evolve:
        print(json.dumps((genes := evolve_all()).tolist()), flush=True)
    else:
        genes = np.array(json.loads(GENES_FILE.read_text()))
    lives = draw(400, 20, seed=1)
    for name, forget in (("As evolved", False), ("With its activations reset before each trial", True)):
        at_target, opposite = by_rule(correct(genes, lives, forget))
        print(f"{name}: {at_target:.1%} of later trials correct with the light at the target, {opposite:.1%} opposite")


if __name__ == "__main__":
    main()
