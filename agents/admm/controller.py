"""`admm`: the optimum of this step alone, as `opf` finds it, but by agents that know only their own areas."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from agents.admm.distributed_opf import MAX_ITERATIONS, DistributedOpf
from agents.admm.objectives import cost_constants, step_cost
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.signals import PEAK, PRICES
from agents.grid.state import default_state
from agents.interface.controller import Controller, Decision, Message, Observation, State, last_valid
from agents.limits import as_commands

MOST_ITERATIONS = 1000
MEASUREMENT_ROUNDS = 5
"""For how many rounds an agent waits for this period's measurements, before it goes by older ones."""


class Admm(Controller):
    """The distributed AC optimal power flow of a radial grid. `iterations` is the most that ADMM may take a period."""

    distributed = True
    forecasts = ()

    def __init__(self, area: Area, iterations: int = MAX_ITERATIONS) -> None:
        super().__init__(area)
        self._opf = DistributedOpf(area, step_cost, always=True, iterations=iterations, first_round=MEASUREMENT_ROUNDS)
        self.rounds, self._keys = self._opf.rounds, list(self.initial_state())

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        iterations = params.get("iterations", MAX_ITERATIONS)
        if type(iterations) is not int or not 1 <= iterations <= MOST_ITERATIONS:
            yield "iterations", f"must be a whole number from 1 to {MOST_ITERATIONS:,}, not {iterations!r:.40}"

    @classmethod
    def area_only(cls, params: Mapping[str, Any]) -> bool:
        return True

    @classmethod
    def feeder_constants(cls, whole: Area, params: Mapping[str, Any]) -> dict[str, float]:
        return cost_constants(whole)

    def initial_state(self) -> dict[str, Floats]:
        own = self.area.own
        peak = {PEAK: np.zeros(len(own.ext_grid))} if self.area.objective.peak_eur_per_kw else {}
        return default_state(own) | {key: np.zeros(1) for key in PRICES} | peak

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        state, own = dict(state), self.area.own
        if state.get("planned_s") != observation.time_s:
            if observation.ages_s.get("load.p_mw", 0) >= self.area.step_s and observation.round < MEASUREMENT_ROUNDS:
                return Decision(state)
            state |= last_valid({key: state[key] for key in self._keys}, observation)
            state["planned_s"] = np.array(observation.time_s)
        plan = {key: state[key] for key in self._keys} | {
            "sgen.p_mw": state["sgen.p_available_mw"],
            "sgen.q_mvar": own.sgen.q_mvar * state["sgen.in_service"],
            "storage.p_mw": np.zeros(len(own.storage)),
        }
        outbox, idle, outcome = self._opf.step(state, plan, observation, inbox)
        if outcome is None:
            return Decision(state, outbox, idle=idle)
        point, events, iterations = outcome
        setpoints = {} if point is None else as_commands(self.area.grid, point, plan)
        logged = {"admm.iterations": iterations} if self.area.number == 0 else {}
        return Decision(state, outbox, setpoints, events, logged, idle)
