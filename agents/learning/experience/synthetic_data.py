"""Synthetic elements whose coordinates jump, and what their sensors read. No grid and no profile goes into them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from agents.experience import measurement_models
from agents.experience.context_estimator import ContextEstimate, NoiseModel, cycle
from agents.experience.measurement_models import SUBJECTS, Subject
from agents.grid.arrays import Bools, Floats

CYCLES = 300
JUMP_CHANCE, GLITCH_CHANCE = 0.012, 0.004


@dataclass(frozen=True)
class TrainingSet:
    """The true coordinates, (cycles, elements, n), and the readings, (cycles, elements, ...)."""

    truth: Floats
    readings: Floats


def _held(values: Floats, changes: Bools, first: float = 0.0) -> Floats:
    """Each of `values` from where `changes` is true until it next is."""
    last = np.maximum.accumulate(np.where(changes, np.arange(len(values))[:, None], -1))
    return np.where(last < 0, first, np.take_along_axis(values, last, 0))


def log_uniform(rng: Generator, low: float, high: float, shape: int | tuple[int, ...]) -> Floats:
    """Random numbers from `low` to `high` whose logarithm is uniform."""
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def _wear(rng: Generator, worst: float, jumps: Bools) -> Floats:
    """A coordinate that jumps to anywhere up to `worst`, or back to 0. For one element in ten it drifts slowly."""
    goal = _held(worst * rng.random(jumps.shape) * (rng.random(jumps.shape) < 0.7), jumps)
    pace = np.where(rng.random(jumps.shape[1]) < 0.1, 0.01, 1.0)
    for k in range(1, len(goal)):
        goal[k] = goal[k - 1] + pace * (goal[k] - goal[k - 1])
    return goal


def batteries(rng: Generator, count: int) -> TrainingSet:
    shape = CYCLES, count
    jumps, which = rng.random(shape) < JUMP_CHANCE, rng.random(shape)
    capacity, round_trip = _wear(rng, -1.4, jumps & (which < 0.6)), _wear(rng, -0.9, jumps & (which > 0.4))
    level = _held(log_uniform(rng, 0.002, 0.2, shape) * rng.choice([-1, 1], shape), rng.random(shape) < 0.1, 0.02)
    drawn = level * np.exp(0.3 * rng.normal(size=shape))
    change = drawn * np.exp(np.sign(drawn) * round_trip / measurement_models.EFFICIENCY_SCALE - capacity)
    # Half of the charge readings are exact. The error of the others is in two changes in a row.
    error = rng.normal(size=(CYCLES + 1, count)) * log_uniform(rng, 1e-4, 1e-2, count) * (rng.random(count) < 0.5)
    change += np.diff(error, axis=0) + rng.normal(0, 0.1, shape) * (rng.random(shape) < GLITCH_CHANCE)
    drawn *= 1 + rng.normal(size=shape) * log_uniform(rng, 0.005, 0.05, count)
    return TrainingSet(np.stack([capacity, round_trip], -1), np.stack([drawn, change], -1))


def lines(rng: Generator, count: int) -> TrainingSet:
    shape = CYCLES, count
    truth = _wear(rng, 1.6, rng.random(shape) < JUMP_CHANCE) * np.where(rng.random(count) < 0.1, -0.4, 1)
    assumed = np.hypot(0.045, log_uniform(rng, 0.002, 0.5, count) * np.exp(0.5 * rng.normal(size=shape)))
    read = truth + assumed * rng.normal(size=shape) * log_uniform(rng, 0.4, 2.0, count)
    read += rng.normal(size=shape) * (rng.random(shape) < GLITCH_CHANCE)
    return TrainingSet(truth[..., None], np.stack([read, 1 / assumed], -1))


def switches(rng: Generator, count: int) -> TrainingSet:
    shape = CYCLES, count
    truth = np.cumsum(rng.random(shape) < 2 * JUMP_CHANCE, 0) % 2
    read = truth ^ (rng.random(shape) < log_uniform(rng, 1e-4, 0.1, count))
    return TrainingSet(truth[..., None] * 1.0, np.stack([read, np.full(shape, 1 / measurement_models.STATE_NOISE)], -1))


@dataclass(frozen=True)
class Task:
    """One network to train: the name of its weights, its measurement model, and what draws its training sets."""

    name: str
    subject: Subject
    draw: Callable[[Generator, int], TrainingSet]
    stream: int
    """Gives each task other random numbers from the same seed."""


TASKS = {
    name: Task(name, SUBJECTS[name], draw, stream)
    for stream, (name, draw) in enumerate((("battery", batteries), ("line", lines), ("switch", switches)))
}


def errors(subject: Subject, noise_model: NoiseModel, data: TrainingSet) -> Floats:
    """(cycles, elements, n): the estimate minus the true value, after each cycle."""
    estimate, found = ContextEstimate.at(0 * data.truth[0]), []
    for reading in data.readings:
        estimate = cycle(np, noise_model, estimate, *subject.mismatch(np, estimate.c, reading))
        found.append(estimate.c)
    return np.array(found) - data.truth
