"""`reconfigure`: a central controller that chooses a radial switching state in each control period."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents.estimation import StateEstimator
from agents.estimation.snapshot import sensors_of
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.signals import LOCKS, PRICES
from agents.grid.state import default_state
from agents.grid.tables import Grid
from agents.interface.controller import (
    FORECASTS,
    Controller,
    Decision,
    Event,
    Message,
    Observation,
    State,
    last_valid,
)
from agents.powerflow.interface import Flows
from agents.reconfigure import search
from agents.reconfigure.graph import Elements, Lines, SwitchingGraph, positions_of
from agents.reconfigure.locks import Locks
from agents.reconfigure.operating_point import loss_eur_per_kwh, operating_point, slacks
from agents.reconfigure.problem import Prices, Problem, solve
from agents.reconfigure.proposal import open_model, shipped_model

METHODS = ("bliss", "branch_exchange")
PAYBACK_H = 24.0
FORECAST_POINTS = 8
"""The number of forecast times over which the savings of a change are averaged."""
TIMEOUT_PERIODS, MIN_TIMEOUT_S = 3, 60.0


class Reconfigure(Controller):
    """Restores supply, relieves the limits and cuts the losses by switching. All devices follow their local rules."""

    observes_locks = True
    gives_setpoints = False

    def __init__(
        self,
        area: Area,
        model: bytes | None = None,
        method: str = "bliss",
        lines: Lines = "switched",
        payback_h: float = PAYBACK_H,
        shed: bool = False,
    ) -> None:
        """`payback_h` is the time within which the savings must pay for the operations.

        With `shed`, load is left without supply where that costs less than the limits that it would break.
        """
        super().__init__(area)
        grid = area.grid
        self._elements, self._estimator = Elements(grid, lines), StateEstimator(area)
        self._network = open_model(model or shipped_model()) if method == "bliss" else None
        self._payback_h, self._shed = payback_h, shed
        self._unmeasured = default_state(grid) | {key: np.zeros(len(grid[key.split(".")[0]])) for key in LOCKS}
        self._unmeasured |= {"sgen.q_mvar": grid.sgen.q_mvar, "storage.p_mw": np.zeros(len(grid.storage))}
        self.forecasts = tuple(dict.fromkeys((*FORECASTS, *self._estimator.forecasts)))

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if params.get("method", METHODS[0]) not in METHODS:
            yield "method", f"must be {' or '.join(METHODS)}"
        lines, payback_h = params.get("lines", "all"), params.get("payback_h", PAYBACK_H)
        if lines not in ("switched", "all") and not (isinstance(lines, list) and all(type(x) is int for x in lines)):
            yield "lines", "must be switched, all, or a list of the lines' indices, such as [3, 4, 9]"
        if type(payback_h) not in (int, float) or not 0 < payback_h < np.inf:
            yield "payback_h", "must be a number of hours above 0, such as 24"
        if not isinstance(params.get("shed", False), bool):
            yield "shed", "must be true or false"

    @classmethod
    def invalid_params_on(cls, grid: Grid, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        lines = params.get("lines")
        if isinstance(lines, list) and (missing := sorted(set(lines) - set(grid.line.index.tolist()))):
            yield "lines", f"the grid has no line {missing[0]}; remove it"

    def initial_state(self) -> dict[str, np.ndarray]:
        return self._unmeasured | Locks.initial(self._elements.own).arrays() | self._estimator.initial_state()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        area, locks, time_s = self.area, Locks.of(state), observation.time_s
        present = self._estimator.update(state, self._without_flows(observation, locks))
        known = last_valid({key: state[key] for key in self._unmeasured}, present.observation)
        kept = known | present.state({})
        if not observation.valid("line.in_service").any():  # No reading has arrived yet.
            return Decision(kept | locks.arrays())
        reported = np.concatenate([known[key] for key in LOCKS]) > 0
        read_s = time_s - observation.ages_s.get("line.in_service", 0.0)
        timeout_s = max(TIMEOUT_PERIODS * area.period_s, MIN_TIMEOUT_S)
        locks = locks.observed(positions_of(known), reported, read_s, timeout_s)
        if read_s <= locks.sent_s.max():  # The readings are older than the last command.
            return Decision(kept | locks.arrays())

        point = operating_point(known | {key: observation[key] for key in PRICES})
        graph = SwitchingGraph(self._elements, locks.seen, locks.locked(read_s), slacks(area.grid, point)[0])
        problem = Problem(graph, present.flows, point, self._prices(point))
        positions = self._choose(problem, observation)
        kept |= locks.commanded(positions, time_s).arrays()
        logged = {"power_flows": problem.power_flows}
        if (positions == locks.seen).all():
            return Decision(kept, estimates=logged)
        # With every position in it, a packet gives a radial state by itself, even if it is late or others are lost.
        # It also keeps a line open after its repair, which might otherwise close a loop.
        event = Event("reconfiguring", detail=_reason(problem))
        return Decision(kept, setpoints=self._elements.signals(positions), events=[event], estimates=logged)

    def _without_flows(self, observation: Observation, locks: Locks) -> Observation:
        """The observation for the estimator. During a change, it is unknown in which state the flows were measured."""
        if not (self._estimator.active and locks.asked.any()):
            return observation
        blank = {key: np.nan * observation[key] for key in sensors_of(self.area.grid) if key in observation.values}
        return replace(observation, values=observation.values | blank)

    def _prices(self, point: Signals) -> Prices:
        objective = self.area.objective
        operation_eur_per_h = objective.switch_eur_per_operation / self._payback_h
        return Prices(loss_eur_per_kwh(self.area.grid, point), objective.unserved_eur_per_kwh, operation_eur_per_h)

    def _choose(self, problem: Problem, observation: Observation) -> Bools:
        """The positions to command. They are the present ones if no change pays."""
        graph, present = problem.graph, problem.graph.closed
        if self._network is None:
            best = search.branch_exchange(problem)
        else:
            best = search.bliss(problem, self._network, np.random.default_rng(abs(round(observation.time_s))))
        sheds = self._shed or np.isinf(problem.cost(best))
        best = search.shed(problem, best) if sheds else best
        if not graph.is_radial(present) or (present.sum() < graph.size - 1 and not sheds):
            return graph.positions(best)
        gain_eur_per_h = problem.cost(present) - problem.cost(best)
        now, then = problem.solved(present), problem.solved(best)
        is_urgent = now.penalty_eur_per_h > then.penalty_eur_per_h or now.unserved_mw > then.unserved_mw
        changes = gain_eur_per_h > 0 and (is_urgent or self._pays(problem, best, observation.forecast))
        return graph.positions(best if changes else present)

    def _pays(self, problem: Problem, state: Bools, forecast: Signals) -> bool:
        """Whether the state saves more than its operations cost, at the forecast's mean over the payback time."""
        graph, slot_h = problem.graph, self.area.forecast_step_s / 3600
        slots = min(len(forecast[FORECASTS[0]]), int(np.ceil(self._payback_h / slot_h)))
        gains = []
        for slot in np.unique(((np.arange(FORECAST_POINTS) + 0.5) * slots / FORECAST_POINTS).astype(int)):
            point = operating_point({**problem.point, **{key: np.atleast_1d(forecast[key][slot]) for key in FORECASTS}})
            before, after = (self._hourly_eur(problem.flows, point, graph.positions(x)) for x in (graph.closed, state))
            gains.append(before - after)
        return bool(sum(gains) / len(gains) > problem.prices.operation_eur_per_h * problem.operations(state))

    def _hourly_eur(self, flows: Flows, point: dict[str, Floats], positions: Bools) -> float:
        return solve(flows, point | self._elements.signals(positions), self._prices(point)).running_eur_per_h


def _reason(problem: Problem) -> str:
    """Why the present state is left."""
    graph = problem.graph
    if (graph.positions(graph.closed) != graph.present).any() or not graph.is_radial(graph.closed):
        return "to open a loop, or to take repaired equipment back into service"
    if graph.closed.sum() < graph.size - 1:
        return "to restore supply"
    return "to relieve a limit" if problem.solved(graph.closed).penalty_eur_per_h else "to cut the losses"
