"""An episode: a run that pauses in each control period, between the agents' observations and their actions."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agents.grid.arrays import Floats
from agents.interface.controller import Decision
from agents.policy.learner import LearnerAgent
from agents.policy.observations import Vector
from agents.runtime.protocol.frames import Ready, Reply
from cosim.core.step import Commands, Outcome
from cosim.diagnosis.diagnosis_log import DiagnosisLog
from cosim.hooks.diagnosis import DiagnosisHook
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.control import ControlLinks
from cosim.simulation.stepper import Stepper


class PeriodCost(NamedTuple):
    """What a control period has cost."""

    eur: dict[str, float]
    """The cost by part, such as `energy`."""
    violation: bool
    """Whether a limit was violated in any step of the period."""

    @property
    def reward(self) -> float:
        return -sum(self.eur.values())

    def info(self) -> dict[str, Any]:
        """The `info` of a step."""
        return {"cost_eur": dict(self.eur), "violation": self.violation}


class LearnerEpisode:
    """One episode, from its first observation on. It can be deep-copied and pickled at any step.

    Readings reach the agents as in a run, through the sensors and the simulated network. `observations` has each area's
    vector, and `running` has the areas whose agent has not crashed. The others keep their last vector.
    """

    def __init__(self, resolved: ResolvedScenario, agents: Sequence[LearnerAgent], uses_network: bool) -> None:
        self.resolved, self._agents, self._uses_network = resolved, agents, uses_network
        diagnosis = resolved.scenario.diagnosis
        self._hooks = [DiagnosisHook(DiagnosisLog(resolved, diagnosis))] if diagnosis and diagnosis.replace else []
        self._stepper, self._metrics = Stepper(resolved, self._hooks), resolved.metrics()
        needs = [Ready(agent.rounds, agent.forecasts, 1) for agent in agents]
        self._links = ControlLinks(resolved, [agent.area for agent in agents], needs, 1, uses_network)
        self._period_steps = resolved.period_steps
        self._states = [agent.initial_state() for agent in agents]
        self._actions: list[Mapping[int, Floats]] = []
        self.observations: list[Vector] = [np.zeros(agent.observations.size, np.float32) for agent in agents]
        self._begin_step(0, resolved.initial_outcome())
        self._observe()

    @property
    def over(self) -> bool:
        return self._conditions.step == self.resolved.clock.steps

    def advance(self, actions: Mapping[int, Floats]) -> PeriodCost:
        """Run a control period. `actions` has a checked action for each running area that has something to set."""
        self._actions.append(actions)
        self._decide(actions)
        eur, violation, first = dict[str, float](), False, self._conditions.step
        for step in range(first, min(first + self._period_steps, self.resolved.clock.steps)):
            self._links.deliver(self._commands)
            outcome = self._stepper.advance(self._conditions, self._commands)
            for hook in self._hooks:
                hook.recorded(self._conditions, self._commands, outcome)
            costs, violated = self._metrics.book_step(outcome.values)
            eur = {part: eur[part] + cost for part, cost in costs.items()} if eur else costs
            violation |= violated
            self._begin_step(step + 1, outcome)
        self._observe()
        return PeriodCost(eur, violation)

    def _begin_step(self, step: int, previous: Outcome) -> None:
        self._conditions, self._commands = self._stepper.conditions(step), Commands()
        self._readings = self._stepper.read(self._conditions, previous)
        self._links.begin_step(self._conditions)

    def _observe(self) -> None:
        self._links.begin_period(self._readings.values)
        turns = self._links.turns(0)
        self.running = list(turns)
        for number, turn in turns.items():
            agent = self._agents[number]
            assert turn.observation is not None
            state = agent.initial_state() if turn.reset and self._uses_network else self._states[number]
            self._states[number], self.observations[number] = agent.observe(state, turn.observation, turn.inbox)

    def _decide(self, actions: Mapping[int, Floats]) -> None:
        agents, states, no_action = self._agents, self._states, np.zeros(0)
        self._answer(0, {k: agents[k].act(states[k], actions.get(k, no_action)) for k in self.running})
        if agents[0].rounds:
            self._answer(1, {k: agents[k].correct(states[k], turn.inbox) for k, turn in self._links.turns(1).items()})

    def _answer(self, phase: int, decisions: Mapping[int, Decision]) -> None:
        replies = {}
        for number, decision in decisions.items():
            self._states[number] = decision.state  # type: ignore[assignment]
            replies[number] = Reply(decision.outbox, decision.setpoints)  # type: ignore[arg-type]
        self._links.take_replies(phase, replies, self._commands)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LearnerEpisode":
        """The copy has its own state, and shares what no step changes."""
        resolved, areas = self.resolved, [agent.area for agent in self._agents]
        shared = resolved, resolved.grid_context, resolved.grid, resolved.model, resolved.clock, *areas, *self._actions
        memo.update({id(each): each for each in shared})
        twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """The solvers cannot be pickled, so the episode is stored as its actions, and is played again."""
        return _played_again, (self.resolved, self._agents, self._uses_network, self._actions)


def _played_again(
    resolved: ResolvedScenario, agents: Sequence[LearnerAgent], uses_network: bool, actions: list[Mapping[int, Floats]]
) -> LearnerEpisode:
    episode = LearnerEpisode(resolved, agents, uses_network)
    for each in actions:
        episode.advance(each)
    return episode
