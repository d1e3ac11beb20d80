"""The baseline of experience.py: the shipped agents, fine-tuned online by DHP after a change of context.

Each control period brings one update of the actor and the critic, on a batch from the days up to then. It has every
advantage that costs nothing: it is told when the change came, it learns through the true new plant at once, and
from exact readings. What it adapts are the weights; the agents' features and safety step keep the grid's data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from experience_cases import DAY, Case

from agents.experience.adapted_controller import AdaptedController
from agents.grid.objective import OVERLOAD_EUR_PER_PU, VOLTAGE_EUR_PER_PU, excess_vm_pu, overload_pu
from agents.grid.signals import PRICES
from agents.learning.methods.dhp import dhp
from agents.learning.methods.learner import Learner, LearnerSettings, TrainingDiverged, TrainingStream
from agents.learning.methods.plant import State, Trajectories
from agents.learning.objectnet.export import restore
from agents.learning.objectnet.feeder import Feeder
from agents.learning.objectnet.policy import CostateCritic, FeederActor
from agents.learning.objectnet.training import GAMMA
from agents.objectnet.model import open_model, shipped_model
from agents.objectnet.network import AreaPass
from agents.powerflow.topology import TOPOLOGY
from cosim.training.history import history_of

BATCH = 32


@dataclass(frozen=True)
class Tuning:
    rate: float
    """The actor's. The critic's is twice that."""
    penalty: float = 0.0
    """The share of the objective's penalty that it learns from. The safety step mends only part of a broken limit."""


class Changed(Feeder):
    """The true plant and prices, under an actor that has the grid's data and the forecast's prices."""

    def __init__(self, case: Case, tuning: Tuning) -> None:
        rng, history, now = np.random.default_rng(case.week), history_of(case.resolved, False), case.conditions[case.at]
        clock, self._at = case.resolved.clock, case.at
        self._paid = {key: torch.tensor(history.series[key]) for key in PRICES}
        foreseen = case.resolved.profiles.prices(clock.edges_ms(0, clock.steps))
        self.view = Feeder(replace(history, series=history.series | foreseen), rng)
        true = replace(history, area=replace(history.area, grid=case.truth.grid(history.area.grid)))
        super().__init__(replace(true, series=history.series | foreseen), rng, {k: now.values[k] for k in TOPOLOGY[:3]})
        self._penalty = tuning.penalty

    def reach(self, step: int) -> None:
        """It may learn on the steps before this one, each at the newest price that was seen at its time of day."""
        for newest in range(max(self._at, step - DAY), step):
            for key, paid in self._paid.items():
                self.conditions.series[key][newest % DAY :: DAY] = paid[newest]
        self.history.training[:] = np.arange(len(self.history.training)) < step - 1
        self._starts = np.flatnonzero(self.history.training)

    def start(self, count: int) -> State:
        soc = self._rng.random((count, 1)) + self._rng.normal(0, 0.02, (count, len(self.area.grid.storage)))
        return self.start_at(self._rng.choice(self._starts, count), soc.clip(0, 1))

    def _exogenous(self, state: State) -> State:
        new, step = self.view._exogenous(state), state["step"].clip(max=len(self.history.training) - 1)
        new |= {key: self.conditions.series[key][step] for key in PRICES}
        for key in ("load.p_mw", "load.q_mvar", "sgen.p_available_mw", "storage.in_service"):
            new[key] = new[key] * self.conditions.supplied[key.partition(".")[0]]
        return new

    def _limits_eur_per_h(self, state: State, own: Any, solved: Any, q: torch.Tensor) -> torch.Tensor:
        excess = (excess_vm_pu(solved.vm_pu, own.bus.min_vm_pu, own.bus.max_vm_pu) * self._energised).sum(-1)
        loading = solved.loading_percent[:, : len(self._wire_mva)]
        overload = overload_pu(loading, self._wire_percent).sum(-1)
        penalty = (VOLTAGE_EUR_PER_PU * excess + OVERLOAD_EUR_PER_PU * overload) * self.area.grid.supply_mva
        return super()._limits_eur_per_h(state, own, solved, q) + self._penalty * penalty


class InTorch:
    """Stands in for the ONNX file, which would take longer to write than the weights take to learn."""

    def __init__(self, net: AreaPass) -> None:
        self._net, shipped = net, open_model(shipped_model())
        self.passes, self.hidden, self.gives_costate = shipped.passes, shipped.hidden, shipped.gives_costate
        self.corrects_rule = shipped.corrects_rule

    @torch.no_grad()
    def one_pass(self, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        return [each.numpy() for each in self._net({key: torch.tensor(values) for key, values in inputs.items()})]


def fine_tuned(case: Case, tuning: Tuning, stops: list[int]) -> Iterator[AdaptedController]:
    """The agents after each of these numbers of periods. Use each before asking for the next."""
    torch.set_num_threads(1)
    torch.manual_seed(case.week)
    plant, (actor, critic) = Changed(case, tuning), restore(open_model(shipped_model()))
    learner = Learner(dhp, actor, critic, LearnerSettings(GAMMA, tuning.rate, 2 * tuning.rate, critic_first=0))
    plant.reach(case.at)
    source = Trajectories(plant, 2 * BATCH, restart=0.1)
    stream = TrainingStream(source, FeederActor(actor, plant.view), CostateCritic(critic, plant.view), BATCH)
    for stop in stops:
        while learner.updates < stop:
            plant.reach(case.at + learner.updates + 1)
            try:
                learner.update([stream], 0.0)
            except TrainingDiverged:
                break
        fitted = case.objectnet()
        fitted.controller._policy.model = InTorch(AreaPass(actor, critic))
        yield fitted
