"""Trains an ObjectNet on many grids at once, and keeps the weights that do best on the validation weeks."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from agents.learning.methods.adversary import Adversary, with_adversary
from agents.learning.methods.bptt import bptt
from agents.learning.methods.dhp import dhp
from agents.learning.methods.gdhp import gdhp
from agents.learning.methods.hdp import hdp
from agents.learning.methods.learner import Learner, LearnerSettings, Method, TrainingDiverged, TrainingStream
from agents.learning.methods.plant import Actor, Source, State, Trajectories
from agents.learning.objectnet.clone import ExpertRecording, clone
from agents.learning.objectnet.domain_randomisation import RandomisedPlant
from agents.learning.objectnet.export import restore
from agents.learning.objectnet.feeder import Feeder
from agents.learning.objectnet.history import History, stretches
from agents.learning.objectnet.policy import CostateCritic, FeederActor, ValueCritic, new_actor, new_critic
from agents.objectnet.model import ObjectNetModel

# Each trajectory ends with its run, so λ needs no discount. One would draw a stored kWh's value to the fixed
# credit, and the agents would keep their batteries full. J would grow with the run's length, so it is discounted.
GAMMA = 1.0
METHODS: dict[str, tuple[Method, LearnerSettings]] = {
    "dhp": (dhp, LearnerSettings(GAMMA, actor_rate=1e-3, critic_rate=4e-3)),
    "hdp": (hdp, LearnerSettings(0.99, actor_rate=1e-3)),
    "gdhp": (gdhp, LearnerSettings(0.99)),
    "bptt": (bptt, LearnerSettings(GAMMA, critic_first=0, actor_rate=5e-3)),
    "clone": (clone, LearnerSettings(critic_first=0)),
}
VALIDATE_AT = (0.0, 0.4, 0.8, 1.0)
EPISODE_H, EPISODES = 96, 7
OBJECTS_A_BATCH = 10_000
OUTAGE_SHARE = 0.08
ADVERSARY_SHARE = 0.25


@dataclass(frozen=True)
class Recipe:
    """The options of `gridloop train` for ObjectNet agents. They are stored in the model and in a checkpoint."""

    method: str = "dhp"
    seed: int = 0
    updates: int | None = None
    minutes: float | None = None
    """Training ends at whichever of the two comes first."""
    actor_passes: int = 2
    critic_passes: int = 1
    rate: float = 1.0
    """A factor on the method's learning rates."""
    noise: bool = False
    devil: float = 0.0
    """The share by which an adversary may scale load and generation. 0 is no adversary."""


@dataclass(frozen=True)
class CurvePoint:
    """One point of the learning curve."""

    update: int
    minutes: float
    error: float
    """The critic's mean training error, or for cloning the actor's."""
    validation_eur_per_day: float
    score: float
    """The validation cost in each grid's `Feeder.unit_eur`. The weights with the lowest score are kept."""


class Training:
    """One training of an actor and a critic. `best` has the two at the least validation cost so far."""

    def __init__(
        self,
        recipe: Recipe,
        histories: Sequence[History],
        start: ObjectNetModel | None = None,
        recordings: Sequence[tuple[History, Callable[[Feeder], State]]] = (),
    ) -> None:
        """`start` is a model to go on from. `recordings` are an expert's, for cloning."""
        torch.manual_seed(recipe.seed)
        self.recipe, self._rng = recipe, np.random.default_rng(recipe.seed)
        # Corrections of the scheduling rule cannot express what an arbitrary expert does.
        direct = recipe.method == "clone"
        self.actor, self.critic = (
            new_actor(recipe.actor_passes, direct),
            new_critic(min(recipe.critic_passes, recipe.actor_passes), direct),
        )
        self._untrained = start is None
        self.gives_costate = recipe.method == "dhp"
        method, settings = METHODS[recipe.method]
        if start is not None:
            self.actor, critic = restore(start)
            self.critic = (
                critic
                if self.gives_costate and start.gives_costate
                else new_critic(min(recipe.critic_passes, start.passes), not start.corrects_rule)
            )
        rate = recipe.rate * (1.0 if start is None else 0.25)
        settings = replace(
            settings, actor_rate=settings.actor_rate * rate, critic_rate=settings.critic_rate * recipe.rate
        )
        self.adversary = Adversary(recipe.devil)
        self.learner = Learner(method, nn.ModuleList([self.actor, self.adversary]), self.critic, settings)
        self.best = copy.deepcopy(nn.ModuleList([self.actor, self.critic]))
        self.curve: list[CurvePoint] = []
        self.minutes = 0.0

        self.feeders = [Feeder(history, self._rng) for history in histories]
        self._streams: list[TrainingStream] = []
        self._shares: list[float] = []
        for history, states in recordings:
            feeder = Feeder(history, None)
            self._add(feeder, ExpertRecording(feeder, states(feeder)), 1.0)
        for feeder in () if recordings else self.feeders:
            outages = [Feeder(feeder.history, self._rng, topology) for topology in feeder.history.outages]
            for plant, share in [(feeder, 1.0), *((other, OUTAGE_SHARE / len(outages)) for other in outages)]:
                self._add(plant, Trajectories(RandomisedPlant(plant) if recipe.noise else plant), share)

    def _add(self, feeder: Feeder, source: Source, share: float) -> None:
        grid = feeder.area.grid
        objects = 3 * len(grid.bus) + len(grid.load) + len(grid.sgen) + len(grid.storage)
        actor: Actor = FeederActor(self.actor, feeder)
        actor = with_adversary(self.adversary, actor, ADVERSARY_SHARE) if self.recipe.devil else actor
        critic = (CostateCritic if self.gives_costate else ValueCritic)(self.critic, feeder)
        self._streams.append(TrainingStream(source, actor, critic, int(np.clip(OBJECTS_A_BATCH // objects, 24, 64))))
        self._shares.append(share)

    @property
    def progress(self) -> float:
        """From 0 to 1, by updates or by minutes."""
        recipe = self.recipe
        return min(
            max(self.learner.updates / (recipe.updates or np.inf), self.minutes / (recipe.minutes or np.inf)), 1.0
        )

    def run(self, after_update: Callable[[], None]) -> None:
        """Trains to the end. Raises TrainingDiverged. However it ends, `best` and `curve` hold what was reached."""
        began = time.monotonic() - 60 * self.minutes
        errors: list[float] = []
        shares = np.array(self._shares) / sum(self._shares)
        passed = np.searchsorted(VALIDATE_AT, self.progress, "right") if self.curve else 0
        passed = min(passed, len(VALIDATE_AT) - 1)
        while True:
            if passed < (passed := np.searchsorted(VALIDATE_AT, self.progress, "right")):
                self._validate(float(np.mean(errors)) if errors else np.nan)
                errors.clear()
            if self.progress >= 1:
                return
            errors.append(self.learner.update([self._streams[self._rng.choice(len(shares), p=shares)]], self.progress))
            self.minutes = (time.monotonic() - began) / 60
            after_update()

    def _validate(self, error: float) -> None:
        costs = [episodes(feeder, FeederActor(self.actor, feeder))[1] for feeder in self.feeders]
        eur = float(np.mean([cost.mean() for cost in costs]))
        score = float(
            np.mean([cost.mean() / feeder.unit_eur for cost, feeder in zip(costs, self.feeders, strict=True)])
        )
        if not np.isfinite(score):
            raise TrainingDiverged("its cost on the validation weeks is not finite")
        if all(score < point.score for point in self.curve):
            self.best = copy.deepcopy(nn.ModuleList([self.actor, self.critic]))
        elif self._untrained and all(self.curve[0].score <= point.score for point in self.curve):
            self.best[1] = copy.deepcopy(self.critic)  # The rule is still the best actor, and needs a trained critic.
        self.curve.append(CurvePoint(self.learner.updates, self.minutes, error, eur, score))


def validation_episodes(history: History) -> tuple[np.ndarray, int]:
    """The first steps of the episodes that compare models, spread over the validation weeks, and their length."""
    allowed = history.validation if history.validation.any() else history.training
    starts, steps = stretches(allowed, round(EPISODE_H * 3600 / history.area.period_s))
    midnights = starts[np.diff(history.day, prepend=-1)[starts] != 0]
    starts = midnights if len(midnights) else starts
    return np.unique(starts[np.linspace(0, len(starts) - 1, EPISODES).astype(int)]), steps


@torch.no_grad()
def episodes(feeder: Feeder, actor: Actor) -> tuple[np.ndarray, np.ndarray, list[dict[str, torch.Tensor]]]:
    """The `validation_episodes`, each as a run with the safety step: their first steps, EUR a day and actions."""
    starts, steps = validation_episodes(feeder.history)
    state, total, actions = feeder.start_at(starts, left=np.full(len(starts), steps)), torch.zeros(len(starts)), []
    for _ in range(steps):
        actions.append(actor(state) | {"regulariser": 0.0})
        cost, after = feeder.step(state, actions[-1], all_safe=True)
        total, state = total + cost + state["idle"], after
    return starts, total.cpu().numpy() * feeder.unit_eur * 24 / (steps * feeder.hours), actions
