"""Hebbian behaviour from fixed weights: a CTRNN whose node B follows A only after both were driven alike.

Each trial starts from random activations, and has one lesson and one test, so that no network can pass by the clock.
This evolves a network and prints its genes, which are those in `hebbian.json`:

    python benchmarks/classic/hebbian.py
"""

import json

import numpy as np

from agents.generators.ctrnn_ode import Neurons
from agents.grid.arrays import Floats
from agents.learning.generators.evolution import evolve

NODES = 6
GENES = NODES * (NODES + 2)
PERIODS_S = (2.0, 4.0)
MIN_RATIO = 1.2
"""Between two periods that count as different."""
LESSON_S, TEST_S, SAMPLE_S, AMPLITUDE = 24.0, 12.0, 0.25, 5.0


def network(genes: Floats) -> Neurons:
    """Biases are counted from where each node is most sensitive, which makes the search much easier."""
    parts = genes.reshape(-1, NODES + 2, NODES)
    weights = 5 * parts[:, :NODES]
    bias = 3 * parts[:, NODES : NODES + 1] - weights.sum(axis=1, keepdims=True) / 2
    slowness = np.array([-1.0, -1.0, -0.5, 0.0, 0.5, 1.5])
    return Neurons(weights, bias, 0.2 + np.exp((parts[:, NODES + 1 :] + slowness).clip(max=4)))


def correlations(genes: Floats, trials: int, seed: int, tolerance: float = 1e-5, noise: float = 0.0) -> Floats:
    """(networks, 2, trials): of A's and B's outputs in the test, after the same period and after different ones.

    `noise` is a noise on the outputs, under which a faint response counts as none.
    """
    rng, neurons = np.random.default_rng(seed), network(genes)
    pairs = rng.uniform(*PERIODS_S, (20 * trials, 2))
    pairs = pairs[pairs.max(axis=1) > MIN_RATIO * pairs.min(axis=1)][:trials]
    rates = np.zeros((2 * trials, NODES))
    rates[:, :2] = 2 * np.pi / np.vstack([pairs[:, [0, 0]], pairs])
    y = rng.uniform(-1, 1, (2 * trials, NODES)) - neurons.bias
    y = neurons.run(y, lambda t: AMPLITUDE * np.sin(rates * t), np.array([0, SAMPLE_S, LESSON_S]), tolerance)[..., -1]
    rates[:, 1] = 0.0
    times_s = LESSON_S + np.arange(0, TEST_S + SAMPLE_S, SAMPLE_S)
    y = neurons.run(y, lambda t: AMPLITUDE * np.sin(rates * t), times_s, tolerance)
    outputs = neurons.outputs(np.moveaxis(y, -1, 0))[..., :2]
    a, b = np.moveaxis(outputs - outputs.mean(axis=0), -1, 0)
    spread = np.sqrt((a.var(axis=0) + noise**2) * (b.var(axis=0) + noise**2))
    return ((a * b).mean(axis=0) / np.maximum(spread, 1e-300)).reshape(-1, 2, trials)


def fitness(correlation: Floats) -> Floats:
    """The wanted correlation squared, less the unwanted one squared. To follow upside down is not to follow."""
    return (correlation[:, 0] * np.abs(correlation[:, 0]) - correlation[:, 1] ** 2).mean(axis=1)


def evolve_hebbian(generations: int, seed: int, population: int = 48) -> Floats:
    """The best genes. The output noise only guides the search, and falls to zero after 60 % of the generations."""

    def costs(genes: Floats, generation: int) -> Floats:
        noise = 0.1 * max(1 - generation / (0.6 * generations), 0.0) ** 2
        found = correlations(genes, 6, 10_000 * (seed + 1) + generation, 3e-3, noise)
        return 1e-3 * (genes**2).mean(axis=1) - fitness(found)

    return evolve(costs, np.zeros(GENES), 0.8, population, generations, seed)[1]


def main() -> None:
    genes = evolve_hebbian(generations=300, seed=0)
    found = correlations(genes[None], trials=200, seed=1)
    wanted, unwanted = (found[0] ** 2).mean(axis=1)
    print(f"In 200 new trials: fitness {fitness(found)[0]:.3f}, wanted r² {wanted:.3f}, unwanted r² {unwanted:.3f}")
    print(json.dumps(genes.round(3).tolist()))


if __name__ == "__main__":
    main()
