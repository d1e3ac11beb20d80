"""An agent's work before and after a learner's network runs. The environments and the controller `policy` share it."""

from collections.abc import Sequence

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import EVERYONE, Decision, Event, Message, Observation, State
from agents.policy.actions import ActionDecoder
from agents.policy.encoding import Encoding
from agents.policy.observations import MESSAGE, ObservationEncoder, Vector
from agents.policy.safety import SafetyStep


class LearnerAgent:
    """One area's agent without its network. It is pure: all that it remembers is in the state.

    In a control period, call `observe`, and then `act` with the network's answer. If `rounds` is 1, the agents have
    then sent each other their plans, and `correct` follows in the next round.
    """

    def __init__(self, area: Area, encoding: Encoding) -> None:
        self.area, self._encoding, self.forecasts = area, encoding, encoding.named("forecast.")
        self.observations, self.actions = ObservationEncoder(area, encoding), ActionDecoder(area, encoding)
        self._safety = SafetyStep(area) if encoding.safety else None
        if self._safety is not None:
            self.forecasts = tuple(dict.fromkeys((*self.forecasts, *self._safety.estimator.forecasts)))
        self.rounds = int(encoding.safety and area.count > 1)

    def __deepcopy__(self, memo: dict[int, object]) -> "LearnerAgent":
        return self

    def __reduce__(self) -> tuple[type, tuple[Area, Encoding]]:
        return LearnerAgent, (self.area, self._encoding)

    def initial_state(self) -> State:
        """The state before the first control period."""
        state = self.observations.initial_state()
        if self._safety is not None:
            state |= self._safety.initial_state() | {"action": np.zeros(self.actions.size)}
        return state

    def observe(self, state: State, observation: Observation, inbox: Sequence[Message]) -> tuple[State, Vector]:
        """The next state, and the network's input."""
        if self._safety is not None:
            state = self._safety.observed(self._safety.merged(state, inbox), observation)
        return self.observations.encode(state, observation, inbox)

    def act(self, state: State, shares: Floats) -> Decision:
        """The decision for the action `shares`, which is a result of `actions.checked`."""
        estimate = self.observations.estimate(state) if self._safety or self.actions.needs_estimate else {}
        setpoints = self.actions.setpoints(shares, estimate)
        if self._safety is None:
            return Decision(state, self._outbox(shares), setpoints)
        plan = self._safety.own_plan(estimate, setpoints)
        state = {**self._safety.merged(state, [Message(self.area.number, 0.0, plan)]), "action": shares}
        return Decision(state, {EVERYONE: plan}) if self.rounds else self.correct(state, [])

    def correct(self, state: State, inbox: Sequence[Message]) -> Decision:
        """The decision after the safety step, on the newest plans that the other agents have sent."""
        assert self._safety is not None
        state, events = self._safety.merged(state, inbox), list[Event]()
        # The safety step does not know users' own device kinds, which keep their set-points.
        setpoints = self.actions.setpoints(state["action"], self.observations.estimate(state))
        state, safe = self._safety.corrected(state, events)
        return Decision(state, self._outbox(state["action"]), setpoints | safe, events)

    def _outbox(self, shares: Floats) -> dict[int, dict[str, Floats]]:
        """The learner's own message. It leaves in the last round, and so is due in the next control period."""
        at = self.actions.slices.get(MESSAGE)
        return {other: {MESSAGE: shares[at]} for other in self.area.neighbours} if at else {}
