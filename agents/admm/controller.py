"""`admm`: the optimum of this step alone, as `opf` finds it, but by agents that know only their own areas."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from agents.admm.area_state import MEASUREMENT_ROUNDS, area_state
from agents.admm.commands import area_commands
from agents.admm.distributed_opf import MAX_ITERATIONS, DistributedOpf
from agents.admm.objectives import cost_constants, step_cost
from agents.grid.areas import Area
from agents.grid.signals import PEAK, PRICES, SCHEDULE
from agents.grid.state import default_state
from agents.interface.controller import Controller, Decision, Message, Observation, State

ITERATIONS_LIMIT = 1000


class Admm(Controller):
    """The distributed AC optimal power flow of a radial grid. `iterations` limits ADMM in each control period."""

    distributed = True
    forecasts = ()
    follows_schedule = True

    def __init__(self, area: Area, iterations: int = MAX_ITERATIONS) -> None:
        super().__init__(area)
        self._opf = DistributedOpf(area, step_cost, always=True, iterations=iterations, first_round=MEASUREMENT_ROUNDS)
        self.rounds = self._opf.rounds
        self._unmeasured = default_state(area.own) | {key: np.zeros(1) for key in PRICES}
        if area.objective.peak_eur_per_kw:
            self._unmeasured[PEAK] = np.zeros(len(area.own.ext_grid))
        if area.objective.deviation_eur_per_kwh:
            self._unmeasured |= {key: np.zeros(1) for key in SCHEDULE}

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        iterations = params.get("iterations", MAX_ITERATIONS)
        if type(iterations) is not int or not 1 <= iterations <= ITERATIONS_LIMIT:
            yield "iterations", f"must be a whole number from 1 to {ITERATIONS_LIMIT:,}, not {iterations!r:.40}"

    @classmethod
    def area_only(cls, params: Mapping[str, Any]) -> bool:
        return True

    @classmethod
    def feeder_constants(cls, whole: Area, params: Mapping[str, Any]) -> dict[str, float]:
        return cost_constants(whole)

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        state, own = dict(state), self.area.own
        if (present := area_state(self.area, self._unmeasured, state, observation)) is None:
            return Decision(state)
        plan = present | {
            "sgen.p_mw": present["sgen.p_available_mw"],
            "sgen.q_mvar": own.sgen.q_mvar * present["sgen.in_service"],
            "storage.p_mw": np.zeros(len(own.storage)),
        }
        outbox, wake_round, outcome = self._opf.step(state, plan, observation, inbox)
        if outcome is None:
            return Decision(state, outbox, idle=True, wake_round=wake_round)
        setpoints = area_commands(self.area, plan, outcome)
        return Decision(state, outbox, setpoints, outcome.events, outcome.signals, idle=True, wake_round=wake_round)
