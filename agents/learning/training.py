"""Trains an ObjectNet on feeders, and keeps the weights that do best on the validation weeks."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from agents.learning.dhp import dhp
from agents.learning.feeder import RESCALED, Feeder, History
from agents.learning.learner import Learner, Settings, Stream
from agents.learning.plant import Trajectories, rollout
from agents.learning.policy import FeederActor, FeederCritic, new_actor, new_critic
from agents.objectnet.network import ObjectNet

METHODS = {"dhp": dhp}
VALIDATIONS = 10
EPISODE_H = 48
EPISODES = 24


@dataclass(frozen=True)
class Point:
    """One point of the learning curve."""

    update: int
    minutes: float
    critic_error: float
    validation_eur_per_day: float


def train(
    histories: Sequence[History],
    method: str,
    seed: int,
    updates: float,
    minutes: float,
    watch: Callable[[float, Sequence[Point]], None],
) -> tuple[ObjectNet, list[Point]]:
    """Stops at `updates` or `minutes`, whichever comes first. `watch` is told the progress, from 0 to 1."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    actor, critic = new_actor(), new_critic()
    feeders = [Feeder(history, rng) for history in histories]
    streams = [Stream(Trajectories(f), FeederActor(actor, f), FeederCritic(critic, f)) for f in feeders]
    learner = Learner(METHODS[method], actor, critic, Settings())

    began, progress = time.monotonic(), 0.0
    curve: list[Point] = []
    errors: list[float] = []
    best, best_score = copy.deepcopy(actor), np.inf
    while True:
        if progress >= len(curve) / VALIDATIONS:
            eur, score = np.mean([_validate(feeder, actor) for feeder in feeders], axis=0)
            error = float(np.mean(errors)) if errors else np.nan
            curve.append(Point(learner.updates, (time.monotonic() - began) / 60, error, float(eur)))
            errors.clear()
            if score < best_score:
                best, best_score = copy.deepcopy(actor), score
            if progress >= 1:
                return best, curve
        errors.append(learner.update([streams[learner.updates % len(streams)]], progress))
        progress = min(max(learner.updates / updates, (time.monotonic() - began) / 60 / minutes), 1.0)
        watch(progress, curve)


def _validate(feeder: Feeder, actor: ObjectNet) -> tuple[float, float]:
    """The mean cost of a day in the validation weeks: in EUR, and in the feeder's own unit."""
    history = feeder.history
    allowed = history.validation if history.validation.any() else history.training
    steps = min(round(EPISODE_H / feeder.hours), int(allowed.sum()))
    while not len(starts := np.flatnonzero(np.convolve(allowed, np.ones(steps), "valid") == steps)):
        steps //= 2
    starts = starts[np.linspace(0, len(starts) - 1, EPISODES).astype(int)]
    soc = np.tile(feeder.area.grid.storage.soc_percent / 100, (EPISODES, 1))
    state = feeder.start_at(starts, np.ones((EPISODES, len(RESCALED))), soc, np.random.default_rng(0))
    cost = rollout(feeder, FeederActor(actor, feeder), state, steps) * 24 / (steps * feeder.hours)
    return float((cost * feeder.eur(state)).mean()), float(cost.mean())
