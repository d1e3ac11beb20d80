"""`policy`: a reinforcement learner's exported network as a controller."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from agents.grid.areas import Area
from agents.interface.controller import Controller, ControllerError, Decision, Message, Observation, State
from agents.policy.encoding import Encoding
from agents.policy.learner import LearnerAgent
from agents.policy.model import open_policy


class Policy(Controller):
    """Runs the network on the observations that it had in its environment, and carries out its actions as there."""

    distributed = True

    def __init__(self, area: Area, model: bytes, encoding: dict[str, Any], safety: bool | None = None) -> None:
        """The run gives the content of the `model` file and its `Encoding`. `safety` overrides the environment's."""
        super().__init__(area)
        overridden = {} if safety is None else {"safety": safety}
        self._agent = LearnerAgent(area, msgspec.convert(encoding | overridden, Encoding))
        self._model, self.rounds, self.forecasts = open_policy(model), self._agent.rounds, self._agent.forecasts

    def initial_state(self) -> State:
        return self._agent.initial_state()

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        agent = self._agent
        if observation.round:
            return agent.correct(state, inbox)
        state, vector = agent.observe(state, observation, inbox)
        action = self._model.action(vector, self.area.number) if agent.actions.size else np.zeros(0)
        if np.isnan(action).any():
            raise ControllerError("its network gave NaN as an action; train it again")
        return agent.act(state, agent.actions.checked(action))
