"""Made-up elements whose coordinates jump, and what their sensors read. No grid and no profile goes into them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agents.experience import measurement_models
from agents.experience.context_estimator import ContextEstimate, Judge, cycle
from agents.experience.measurement_models import SUBJECTS, accelerations
from agents.grid.arrays import Bools, Floats

CYCLES = 300
JUMP_CHANCE, GLITCH_CHANCE = 0.012, 0.004
POLE_JUMP_STEPS, POLE_STEP_S = 50, 0.02
POLE_LENGTH_M, POLE_MASS_KG = (0.5, 2.0), (0.1, 1.0)


@dataclass(frozen=True)
class TrainingSet:
    """Both are (cycles, elements, ...)."""

    truth: Floats
    readings: Floats


def _held(values: Floats, changes: Bools, first: float = 0.0) -> Floats:
    """Each of `values` from where `changes` is true until it next is."""
    last = np.maximum.accumulate(np.where(changes, np.arange(len(values))[:, None], -1))
    return np.where(last < 0, first, np.take_along_axis(values, last, 0))


def _log_uniform(rng: Generator, low: float, high: float, shape: int | tuple[int, ...]) -> Floats:
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def _wear(rng: Generator, worst: float, jumps: Bools) -> Floats:
    """A coordinate that jumps to anywhere up to `worst`, or back to 0. That of one element in ten creeps there."""
    goal = _held(worst * rng.random(jumps.shape) * (rng.random(jumps.shape) < 0.7), jumps)
    pace = np.where(rng.random(jumps.shape[1]) < 0.1, 0.01, 1.0)
    for k in range(1, len(goal)):
        goal[k] = goal[k - 1] + pace * (goal[k] - goal[k - 1])
    return goal


def batteries(rng: Generator, count: int) -> TrainingSet:
    shape = CYCLES, count
    jumps, which = rng.random(shape) < JUMP_CHANCE, rng.random(shape)
    capacity, round_trip = _wear(rng, -1.4, jumps & (which < 0.6)), _wear(rng, -0.9, jumps & (which > 0.4))
    level = _held(_log_uniform(rng, 0.002, 0.2, shape) * rng.choice([-1, 1], shape), rng.random(shape) < 0.1, 0.02)
    drawn = level * np.exp(0.3 * rng.normal(size=shape))
    change = drawn * np.exp(np.sign(drawn) * round_trip / measurement_models.EFFICIENCY_SCALE - capacity)
    # Half of the charge readings are exact. The error of the others is in two changes in a row.
    error = rng.normal(size=(CYCLES + 1, count)) * _log_uniform(rng, 1e-4, 1e-2, count) * (rng.random(count) < 0.5)
    change += np.diff(error, axis=0) + rng.normal(0, 0.1, shape) * (rng.random(shape) < GLITCH_CHANCE)
    drawn *= 1 + rng.normal(size=shape) * _log_uniform(rng, 0.005, 0.05, count)
    return TrainingSet(np.stack([capacity, round_trip], -1), np.stack([drawn, change], -1))


def lines(rng: Generator, count: int) -> TrainingSet:
    shape = CYCLES, count
    truth = _wear(rng, 1.6, rng.random(shape) < JUMP_CHANCE) * np.where(rng.random(count) < 0.1, -0.4, 1)
    assumed = np.hypot(0.045, _log_uniform(rng, 0.002, 0.5, count) * np.exp(0.5 * rng.normal(size=shape)))
    read = truth + assumed * rng.normal(size=shape) * _log_uniform(rng, 0.4, 2.0, count)
    read += rng.normal(size=shape) * (rng.random(shape) < GLITCH_CHANCE)
    return TrainingSet(truth[..., None], np.stack([read, 1 / assumed], -1))


def switches(rng: Generator, count: int) -> TrainingSet:
    shape = CYCLES, count
    truth = np.cumsum(rng.random(shape) < 2 * JUMP_CHANCE, 0) % 2
    read = truth ^ (rng.random(shape) < _log_uniform(rng, 1e-4, 0.1, count))
    return TrainingSet(truth[..., None] * 1.0, np.stack([read, np.full(shape, 1 / measurement_models.STATE_NOISE)], -1))


def pole_carts(rng: Generator, count: int) -> TrainingSet:
    """The pole is kept up by a fixed rule, and the cart is pushed at random. A step is two cycles."""
    steps = CYCLES // 2
    sizes = [
        _log_uniform(rng, *span, (steps // POLE_JUMP_STEPS, count)) / usual
        for span, usual in (
            (POLE_LENGTH_M, measurement_models.USUAL_LENGTH_M),
            (POLE_MASS_KG, measurement_models.USUAL_MASS_KG),
        )
    ]
    truth = np.repeat(np.log(np.stack(sizes, -1)), POLE_JUMP_STEPS, 0)
    angle, rate, readings = rng.normal(0, 0.05, count), np.zeros(count), []
    for c in truth:
        motion = np.column_stack([angle, rate, 60 * angle + 12 * rate + rng.uniform(-10, 10, count)])
        both = accelerations(np, c, motion)
        angle, rate = angle + POLE_STEP_S * rate, rate + POLE_STEP_S * both[:, 0]
        both += rng.normal(0, measurement_models.ACCELERATION_NOISE, both.shape)
        readings += [np.column_stack([motion, np.full(count, k), both[:, k]]) for k in range(2)]
    return TrainingSet(np.repeat(truth, 2, 0), np.array(readings))


LESSONS: dict[str, Callable[[Generator, int], TrainingSet]] = {
    "battery": batteries,
    "line": lines,
    "switch": switches,
    "pole_cart": pole_carts,
}


def errors(subject: str, judge: Judge, lesson: TrainingSet) -> Floats:
    """(cycles, elements, n): how far each coordinate is off after each cycle."""
    belief, found = ContextEstimate.at(0 * lesson.truth[0]), []
    for reading in lesson.readings:
        belief = cycle(np, judge, belief, *SUBJECTS[subject].mismatch(np, belief.c, reading))
        found.append(belief.c)
    return np.array(found) - lesson.truth
