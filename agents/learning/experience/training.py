"""Trains the context estimator's networks by DHP.

The state is an element's estimate, the action is the correction, and the cost of a cycle is the error that is left.
The critic's λ says what each part of the estimate will cost in later cycles, so the network converges in few.
Only the critic sees the true coordinates.
"""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from agents.experience.context_estimator import (
    KIND,
    ContextEstimate,
    cycle,
    features,
    least_squares,
    network,
    noise_model_of,
)
from agents.experience.measurement_models import Subject
from agents.grid.arrays import Floats
from agents.interface.model_file import WeightsFile
from agents.learning.experience.synthetic_data import CYCLES, TASKS, Task, TrainingSet, errors
from agents.learning.methods.dhp import dhp
from agents.learning.methods.learner import Learner, LearnerSettings, TrainingStream
from agents.learning.methods.plant import State, Trajectories

GAMMA, UPDATES, WIDTH, BATCH = 0.8, 3000, 24, 512
ELEMENTS, VALIDATION_ELEMENTS, VALIDATIONS = 4000, 300, 6
FINE = 0.005
"""The cost of an error is quadratic below this size, and linear above it."""
CONSISTENCY_WEIGHT = 0.005
"""The weight on the covariance P matching the actual error. The detection of a change relies on that."""
RULES = tuple(itertools.product((5.0, 20.0, 100.0, 1000.0), (2.0, 3.0, 4.5, 8.0, 1e9), (0.1, 0.3, 1.0)))
"""The settings of least squares that are tried, on the same validation elements."""


class EstimationPlant:
    """The estimation of a training set's coordinates, as a `Plant`."""

    def __init__(self, subject: Subject, data: TrainingSet) -> None:
        self._subject, self.n = subject, subject.coordinates
        self._truth, self._readings = torch.tensor(data.truth), torch.tensor(data.readings)

    def start(self, count: int) -> State:
        state = {"cycle": torch.randint(CYCLES // 2, (count,)), "element": torch.randint(ELEMENTS, (count,))}
        return state | {
            "x": torch.tensor(ContextEstimate.at(self.truth(state).numpy()).packed(np)),
            "over": state["cycle"] < 0,
        }

    def truth(self, state: State) -> Tensor:
        return self._truth[state["cycle"], state["element"]]

    def seen(self, state: State) -> tuple[ContextEstimate, Tensor, Tensor]:
        estimate = ContextEstimate.unpacked(torch, state["x"], self.n)
        return estimate, *self._subject.mismatch(torch, estimate.c, self._readings[state["cycle"], state["element"]])

    def step(self, state: State, action: ContextEstimate) -> tuple[Tensor, State]:
        error, variance = action.c - self.truth(state), action.covariance.diagonal(dim1=1, dim2=2) + FINE**2
        cost = (error**2 + FINE**2).sqrt() + CONSISTENCY_WEIGHT * (
            variance.log() / 2 + 2 * torch.log1p(error**2 / variance / 3)
        )
        over = (state["cycle"] >= CYCLES - 2) | (error.abs().amax(-1) > 4)
        return cost.sum(-1), state | {"x": action.packed(torch), "cycle": state["cycle"] + 1, "over": over}

    def unit(self, state: State) -> Tensor:
        return torch.tensor([1.0] * self.n + [0.02] * (state["x"].shape[1] - self.n), dtype=torch.float64)

    def for_the_critic(self, state: State) -> Tensor:
        estimate, r, slope = self.seen(state)
        error = estimate.c - self.truth(state)
        spread = estimate.covariance.diagonal(dim1=1, dim2=2).sqrt()
        more = [torch.asinh(error / FINE) / 3, torch.asinh(error / spread) / 2, torch.tanh(state["x"][:, self.n :])]
        return torch.cat([features(torch, estimate, r, slope), *more], -1)


def _layers(*sizes: int) -> nn.ModuleList:
    layers = nn.ModuleList(nn.Linear(a, b, dtype=torch.float64) for a, b in itertools.pairwise(sizes))
    for parameter in layers[-1].parameters():
        nn.init.zeros_(parameter)
    return layers


def train_task(task: Task, seed: int, updates: int = UPDATES, gamma: float = GAMMA) -> dict[str, Floats]:
    """The network's weights and the least-squares settings that do best on the validation elements."""
    torch.manual_seed(seed)
    rng = np.random.default_rng([seed, task.stream])
    plant, validation = EstimationPlant(task.subject, task.draw(rng, ELEMENTS)), task.draw(rng, VALIDATION_ELEMENTS)
    first = plant.start(1)
    actor = _layers(features(torch, *plant.seen(first)).shape[1], WIDTH, WIDTH, plant.n + 1)
    critic = _layers(plant.for_the_critic(first).shape[1], 2 * WIDTH, 2 * WIDTH, first["x"].shape[1])
    nn.init.constant_(list(actor.parameters())[-1], -0.4)
    parameters = list(actor.parameters())
    noise_model = network(list(zip(parameters[::2], parameters[1::2], strict=True)))

    def costate(state: State) -> Tensor:
        x = plant.for_the_critic(state)
        for layer in critic[:-1]:
            x = nn.functional.silu(layer(x))
        return critic[-1](x) * plant.unit(state)

    learner = Learner(dhp, actor, critic, LearnerSettings(gamma, actor_rate=5e-3, critic_rate=8e-3, critic_first=50))
    source = Trajectories(plant, 4 * BATCH, restart=0.0)
    stream, kept = (
        TrainingStream(source, lambda state: cycle(torch, noise_model, *plant.seen(state)), costate, BATCH),
        [],
    )
    for update in range(1, updates + 1):
        learner.update([stream], update / updates)
        if update * VALIDATIONS % updates < VALIDATIONS:
            kept.append({f"{task.name}.{key}": values.numpy().copy() for key, values in actor.state_dict().items()})
    best = min(
        kept, key=lambda weights: np.abs(errors(task.subject, noise_model_of(weights, task.name), validation)).mean()
    )
    rule = min(RULES, key=lambda rule: np.abs(errors(task.subject, least_squares(*rule), validation)).mean())
    return best | {f"{task.name}.least_squares": np.array(rule)}


def train(seed: int = 0, updates: int = UPDATES, progress: Callable[[int, int], None] = lambda *_: None) -> WeightsFile:
    """The weights of all tasks. `progress` gets how many are done, and of how many."""
    weights: dict[str, Floats] = {}
    for number, task in enumerate(TASKS.values()):
        weights |= train_task(task, seed, updates)
        progress(number + 1, len(TASKS))
    return WeightsFile(KIND, weights, {"method": "dhp", "seed": seed, "updates": updates, "gamma": GAMMA})
