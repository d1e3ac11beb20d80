"""`objectnet`: the agent of one area, in a tree of areas with one coordinator at its root.

A control period has these stages, each one exchange along the tree:

    up                                            down
    the area's report and partial sums            the feeder-wide inputs of the network
    after each pass but the last: the pooled sum  its total, and the field at the far end of each wire
    the last pass's outputs                       the set-points, after the coordinator's safety step

If a measurement or a message is missing, the coordinator evaluates the network on its own state estimate, and answers
with the set-points at once.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from agents.coordination.exchange import TIMEOUT_ROUNDS, Exchange, Gathered, Place, Result
from agents.coordination.messages import NOTHING
from agents.coordination.tree import ROOT, Tree
from agents.estimation.history import FORECASTS
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.grid.state import default_state
from agents.interface.controller import Controller, Decision, Event, Message, Observation, State
from agents.objectnet.area_policy import AreaPolicy
from agents.objectnet.commands import read_commands
from agents.objectnet.coordinator import RECORD, Coordinator, Evaluation, Outcome
from agents.objectnet.model import NO_NETWORK, open_model, shipped_model
from agents.objectnet.neighbours import NeighbourAgent, feeder_constants
from agents.objectnet.passes import AreaPasses
from agents.objectnet.reports import Report, ReportFormat, measured_s

SAFETY = COORDINATOR, NEIGHBOURS = "coordinator", "neighbours"
MAX_CHILDREN = 16
"""Each level of the tree adds two rounds to a stage, so the tree is kept low."""


class ObjectNetAgent(Controller):
    """The agent of one area. `model` is the content of a model file; the default is the shipped model.

    Without `network` no model is run, and the agents follow the scheduling rule that it would correct. With the
    `safety` of neighbours there is no coordinator, and a `NeighbourAgent` does the work.
    """

    distributed = True
    forecasts = AreaPolicy.forecasts

    def __init__(self, area: Area, model: bytes | None = None, network: bool = True, safety: str = COORDINATOR) -> None:
        super().__init__(area)
        opened = open_model(shipped_model() if model is None else model) if network else NO_NETWORK
        self._policy = AreaPolicy(area, opened)
        self._passes, self._last_stage = AreaPasses(self._policy), self._policy.model.passes
        self._place = Place(Tree.balanced(area.count, MAX_CHILDREN), area.number, take_over=True)
        self._element_forecasts = FORECASTS if area.metering.partial else ()
        self._state_keys = list(default_state(area.own))
        self._format: ReportFormat
        self._measured: tuple[dict[str, Floats], Observation] | None = None
        self.forecasts = self._policy.forecasts + self._element_forecasts
        self.rounds = self._place.rounds(self._last_stage + 1, waiting_stages=1) if area.count > 1 else 0
        self._neighbour_agent = NeighbourAgent(area, self._policy) if safety == NEIGHBOURS else None
        if self._neighbour_agent:
            self.rounds = self._neighbour_agent.rounds

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if (safety := params.get("safety", COORDINATOR)) not in SAFETY:
            yield "safety", f"must be {COORDINATOR} or {NEIGHBOURS}, not {safety!r:.40}"

    @classmethod
    def area_only(cls, params: Mapping[str, Any]) -> bool:
        return params.get("safety") == NEIGHBOURS

    @classmethod
    def feeder_constants(cls, whole: Area, params: Mapping[str, Any]) -> Mapping[str, Floats | float]:
        return feeder_constants(whole)

    @cached_property
    def _coordinator(self) -> Coordinator:
        """Most agents never need one."""
        return Coordinator(self.area, self._policy.model, self._format)

    def initial_state(self) -> dict[str, Floats]:
        """`memory` is the networks' memory for the period at `memory_s`.

        `measured_round` is the round in which measurements last arrived, and `coordinates` is 1 while the agent is the
        coordinator.
        """
        numbers = {"memory_s": -np.inf, "measured_round": 0.0, "coordinates": float(self.area.number == 0)}
        return {"memory": self._policy.initial_memory()} | {key: np.array(value) for key, value in numbers.items()}

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        if self._neighbour_agent:
            return self._neighbour_agent.step(state, observation, inbox)
        state = dict(state)
        if not hasattr(self, "_format"):
            self._format = ReportFormat(observation, len(state["memory"]), self._element_forecasts)
        if self.area.count == 1:
            reports = {0: self._format.read(self._report(state, observation))}
            alone = self._coordinator.decide(state, observation, reports, state["memory"], None)
            setpoints, estimates = self._conclude(state, observation, alone.memory, alone.commands.get(0))
            return Decision(state, {}, setpoints, alone.events, estimates)

        exchange = Exchange(self._place, state, observation, inbox)
        self._keep_for_take_over(state, inbox, exchange)
        if self._has_waited_for_measurements(state, observation) and exchange.wants_part:
            exchange.offer(self._partial_sums(observation), {ROOT: self._report(state, observation)})
        outcome = None
        while True:
            if gathered := exchange.gathered(wait_for_overdue=exchange.stage == 0):
                outcome = self._coordinate(state, observation, exchange, gathered)
            if not (result := exchange.result()) or result.last:
                break
            self._make_pass(state, observation, exchange, result)
        outbox = exchange.close()
        if not result:
            return Decision(state, outbox, idle=True, wake_round=exchange.wake_round)

        events = self._role_events(state, outcome is not None)
        if outcome:
            events += outcome.events
            for receiver in self._deputies(observation, outcome):
                outbox[receiver] = outbox.get(receiver, {}) | {RECORD: state[RECORD]}
        setpoints, estimates = self._conclude(state, observation, result.values, result.payloads.get(ROOT))
        return Decision(state, outbox, setpoints, events, estimates, idle=True)

    def _keep_for_take_over(self, state: dict[str, Floats], inbox: Sequence[Message], exchange: Exchange) -> None:
        """Keeps the newest record of the feeder, and each area's newest late report. Both begin with their time."""
        arrived = [(RECORD, message[RECORD]) for message in inbox if RECORD in message.data]
        for key, vector in (*arrived, *((f"late.{sender}", report) for sender, report in exchange.late)):
            if key not in state or vector[0] > state[key][0]:
                state[key] = vector

    def _has_waited_for_measurements(self, state: dict[str, Floats], observation: Observation) -> bool:
        """On a slow link, measurements are awaited until the round in which they came last time."""
        if measured_s(self.area, observation) < observation.time_s:
            return observation.round >= float(state["measured_round"])
        if float(state.get("measured_s", -np.inf)) != observation.time_s:
            state["measured_s"] = np.array(observation.time_s)
            state["measured_round"] = np.array(min(observation.round, TIMEOUT_ROUNDS))
        return True

    def _report(self, state: State, observation: Observation) -> Floats:
        return self._format.write(self.area, observation, float(state["memory_s"]), state["memory"])

    def _partial_sums(self, observation: Observation) -> Floats | None:
        """None unless the area's present state is measured in full. Only the coordinator can estimate what is not."""
        if self.area.metering.partial or measured_s(self.area, observation) < observation.time_s:
            return None
        own, first = self._own_state(observation)
        return None if np.isnan(np.concatenate(list(own.values()))).any() else self._policy.partial_sums(own, first)

    def _own_state(self, observation: Observation) -> tuple[dict[str, Floats], Observation]:
        """The area's state, and the first observation with these measurements.

        Both stay the same objects from round to round, so that the policy derives its signals from them only once.
        """
        last = self._measured
        if last is None or last[1].values is not observation.values or last[1].time_s != observation.time_s:
            last = self._measured = {key: observation.values[key] for key in self._state_keys}, observation
        return last

    def _make_pass(
        self, state: dict[str, Floats], observation: Observation, exchange: Exchange, result: Result
    ) -> None:
        """Makes the pass that this stage's result allows, and offers this area's part of the next stage."""
        if result.stage == 0:
            state["feeder"] = result.values
            own, first = self._own_state(observation)
            done = self._passes.first(state, self._policy.inputs(own, result.values, first))
        else:
            done = self._passes.next(state, result.values, result.payloads)
        if exchange.stage < self._last_stage:
            exchange.offer(done.pooled, self._passes.borders(done))
        else:
            state["feeder_outputs"] = done.feeder_outputs
            exchange.offer(NOTHING, {ROOT: done.outputs.ravel()})

    def _coordinate(
        self, state: dict[str, Floats], observation: Observation, exchange: Exchange, gathered: Gathered
    ) -> Outcome | None:
        """Ends a stage as the coordinator. The outcome is that of the period, if this stage was its last."""
        if gathered.complete and 0 < gathered.stage < self._last_stage:
            exchange.announce(gathered.sums)
            return None
        vectors = {number: state.pop(key) for number in range(self.area.count) if (key := f"late.{number}") in state}
        reports = {number: self._format.read(x) for number, x in (vectors | exchange.payloads_for_root(0)).items()}
        memory, evaluation = _newest_memory(reports), None
        if gathered.complete and gathered.stage == 0:
            exchange.announce(self._policy.feeder(gathered.sums, memory, observation))
            return None
        if gathered.complete:
            outputs = self._coordinator.joined_outputs(gathered.payloads)
            evaluation = Evaluation(state["feeder"], outputs, state["feeder_outputs"])
        outcome = self._coordinator.decide(state, observation, reports, memory, evaluation)
        exchange.announce(outcome.memory, outcome.commands, last=True)
        return outcome

    def _deputies(self, observation: Observation, outcome: Outcome) -> set[int]:
        """Who gets the record of the feeder: the agent that would take over, and in turn one of the rest."""
        others = sorted(outcome.commands.keys() - {self.area.number})
        return {others[0], others[round(observation.time_s / self.area.period_s) % len(others)]} if others else set()

    def _role_events(self, state: dict[str, Floats], coordinates: bool) -> list[Event]:
        if coordinates == bool(state["coordinates"]):
            return []
        state["coordinates"], number = np.array(float(coordinates)), self.area.number
        if coordinates:
            return [Event("takeover", "agent", number, f"agent {number} takes over as the coordinator")]
        return [Event("handback", "agent", number, f"agent {number} is no longer the coordinator")]

    def _conclude(
        self, state: dict[str, Floats], observation: Observation, memory: Floats, commands: Floats | None
    ) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Keeps the memory for the next period, and returns this area's set-points and estimates."""
        state |= {"memory": memory, "memory_s": np.array(observation.time_s + self.area.period_s)}
        return ({}, {}) if commands is None else read_commands(self.area, commands)


def _newest_memory(reports: Mapping[int, Report]) -> Floats:
    """A coordinator that has been away gets the memory back from the others."""
    return max(reports.values(), key=lambda report: report.memory_s).memory
