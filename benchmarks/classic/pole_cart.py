"""The context estimator on a pole-cart: it finds the pole's length and mass, which jump every 50 steps.

    python benchmarks/classic/pole_cart.py [--train]

`--train` first makes the weights in `pole_cart.json` anew.
"""

import argparse
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.random import Generator

from agents.experience.context_estimator import KIND, METHODS, noise_model_of
from agents.experience.measurement_models import Subject
from agents.grid.arrays import Array, Floats
from agents.interface.model_file import WeightsFile, open_weights
from agents.learning.experience.synthetic_data import CYCLES, Task, TrainingSet, errors, log_uniform

WEIGHTS = Path(__file__).with_suffix(".json")
GRAVITY, CART_KG, USUAL_LENGTH_M, USUAL_MASS_KG = 9.81, 1.0, 1.0, 0.3
ACCELERATION_NOISE = 0.002
_NUDGE = 1e-5
POLE_JUMP_STEPS, POLE_STEP_S = 50, 0.02
POLE_LENGTH_M, POLE_MASS_KG = (0.5, 2.0), (0.1, 1.0)


def accelerations(xp: ModuleType, c: Array, motion: Array) -> Array:
    """Of the pole and of the cart, without friction. `motion` is the pole's angle, its rate, and the force."""
    half, mass = USUAL_LENGTH_M / 2 * xp.exp(c[:, :1]), USUAL_MASS_KG * xp.exp(c[:, 1:])
    sin, cos, rate, force = xp.sin(motion[:, :1]), xp.cos(motion[:, :1]), motion[:, 1:2], motion[:, 2:3]
    push = (force + mass * half * rate**2 * sin) / (CART_KG + mass)
    pole = (GRAVITY * sin - cos * push) / (half * (4 / 3 - mass * cos**2 / (CART_KG + mass)))
    return xp.concatenate([pole, push - mass * half * pole * cos / (CART_KG + mass)], -1)


def pole_cart(xp: ModuleType, c: Array, reading: Array) -> tuple[Array, Array]:
    """c: the logarithms of the pole's length and mass, over the usual ones. Read: the motion, whether this is the
    cart's acceleration (1) or the pole's (0), and that acceleration."""

    def predicted(at: Array) -> Array:
        both = accelerations(xp, at, reading)
        return xp.where(reading[:, 3:4] > 0, both[:, 1:], both[:, :1]) / ACCELERATION_NOISE

    here = predicted(c)
    slopes = [(predicted(c + nudge) - here) / _NUDGE for nudge in _NUDGE * xp.eye(2, dtype=c.dtype)]
    return reading[:, 4:] / ACCELERATION_NOISE - here, xp.concatenate(slopes, -1)


def pole_carts(rng: Generator, count: int) -> TrainingSet:
    """The pole is kept up by a fixed rule, and the cart is pushed at random. A step is two cycles."""
    steps = CYCLES // 2
    sizes = [
        log_uniform(rng, *span, (steps // POLE_JUMP_STEPS, count)) / usual
        for span, usual in (
            (POLE_LENGTH_M, USUAL_LENGTH_M),
            (POLE_MASS_KG, USUAL_MASS_KG),
        )
    ]
    truth = np.repeat(np.log(np.stack(sizes, -1)), POLE_JUMP_STEPS, 0)
    angle, rate, readings = rng.normal(0, 0.05, count), np.zeros(count), []
    for c in truth:
        motion = np.column_stack([angle, rate, 60 * angle + 12 * rate + rng.uniform(-10, 10, count)])
        both = accelerations(np, c, motion)
        angle, rate = angle + POLE_STEP_S * rate, rate + POLE_STEP_S * both[:, 0]
        both += rng.normal(0, ACCELERATION_NOISE, both.shape)
        readings += [np.column_stack([motion, np.full(count, k), both[:, k]]) for k in range(2)]
    return TrainingSet(np.repeat(truth, 2, 0), np.array(readings))


TASK = Task("pole_cart", Subject(2, pole_cart), pole_carts, stream=3)


def log_errors(data: TrainingSet, method: str = METHODS[0]) -> Floats:
    """(cycles, elements, 2): the logarithm of the estimated over the true length and mass."""
    weights = open_weights(WEIGHTS.read_bytes(), KIND).weights
    return errors(TASK.subject, noise_model_of(weights, TASK.name, method), data)


def after_jumps(found: Floats) -> Floats:
    """(jumps, steps, elements): the larger relative error of length and mass, from `log_errors`."""
    return np.abs(np.expm1(found[1::2])).max(axis=-1).reshape(-1, POLE_JUMP_STEPS, found.shape[1])


def train() -> None:
    import torch

    from agents.learning.experience.training import GAMMA, UPDATES, train_task

    torch.set_num_threads(1)
    recipe = {"method": "dhp", "seed": 0, "updates": UPDATES, "gamma": GAMMA}
    WEIGHTS.write_bytes(WeightsFile(KIND, train_task(TASK, seed=0), recipe).encode())


def main() -> None:
    """On elements with a seed that training never had."""
    data, steps = pole_carts(np.random.default_rng(2016), 1000), (1, 2, 3, 5, 10)
    print("% of 3,000 jumps with length and mass within 5 % from this step on\n")
    print(f"| Method | Mean error | {' | '.join(map(str, steps))} | Worst |\n{'|---' * (len(steps) + 3)}|")
    for method in METHODS:
        off = after_jumps(found := log_errors(data, method))
        shares = " | ".join(f"{100 * (off[:, step - 1 :].max(axis=1) <= 0.05).mean():.1f}" for step in steps)
        print(f"| {method} | {np.abs(found).mean():.4f} | {shares} | {100 * off[:, steps[-1] - 1 :].max():.1f} % off |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--train", action="store_true")
    if parser.parse_args().train:
        train()
    main()
