"""`dhp`: the controller trained by dual heuristic programming.

Each machine has one agent. All have the same weights, and exchange their measurements.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from agents.generators import actor, gain_schedule
from agents.generators.agent import UNITS, WASHOUT_S, MachineAgent, readings, share_of
from agents.generators.online import Adaptation
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import EVERYONE, SIGNAL_LIMIT_PU, SIGNALS, Decision, Message, Observation, State


class Dhp(MachineAgent):
    """The agent of `dhp`. With `governor` false it commands only the exciter.

    `learn` is the rate of online learning, and `limit` bounds each weight that is learned online.
    """

    kind = "dhp"
    shapes: ClassVar[Mapping[str, tuple[int, ...]]] = {
        **actor.SHAPES,
        "response": (-1, 2),
        "response_step_s": (),
        "schedule": gain_schedule.SHAPE,
    }

    def __init__(
        self, area: Area, model: bytes | None = None, governor: bool = True, learn: float = 0.0, limit: float = 2.0
    ) -> None:
        super().__init__(area, model)
        self._nameplate = actor.nameplates(self.everyone)[area.rows["gen"]]
        self._shares, self._washout = share_of(area.period_s, actor.LAGS_S)[:, None], share_of(area.period_s, WASHOUT_S)
        self._commanded = np.column_stack([self.machines.has_exciter, self.machines.has_governor & governor])
        self._loading_pu = gain_schedule.loading_pu(self.everyone)
        self._adaptation = Adaptation(self.weights, area.period_s, learn, limit) if learn else None

    @classmethod
    def invalid_params(cls, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if not isinstance(params.get("governor", True), bool):
            yield "governor", "write true or false"
        for name in params.keys() & {"learn", "limit"}:
            if not isinstance(params[name], int | float) or not 0 <= params[name] <= 100:
                yield name, "write a number from 0 to 100"

    def initial_state(self) -> dict[str, Floats]:
        """`usual` is the washout filter's state, `last` the last signals, and `told` what the peers have sent."""
        count, peers = len(self.machines), self.area.count
        return {
            "usual": np.zeros((count, len(UNITS))),
            "lags": np.zeros((count, len(actor.LAGS_S), actor.SENSED)),
            "last": np.zeros((count, len(SIGNALS))),
            # For each area, the sum of its machines' readings and their number, and how old that is.
            "told": np.zeros((peers, len(UNITS) + 1)),
            "told_age_s": np.full(peers, np.inf),
        } | (self._adaptation.start(count) if self._adaptation else {})

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        if not len(self.machines):
            return Decision(state)
        period_s, reading = self.area.period_s, readings(observation.values, self.machines)
        valid = ~np.isnan(reading).any(axis=1, keepdims=True)
        own = np.where(valid, reading - state["usual"], 0.0)
        # The freshest measurement is one step old, and only what is older counts as delayed.
        own_age_s = max(observation.ages_s["gen.speed_pu"] - period_s, 0.0)
        own_sums = np.append(own.sum(axis=0), valid.sum())

        received, received_age_s = state["told"].copy(), state["told_age_s"] + period_s
        for message in inbox:
            if (age_s := message.age_s - period_s + float(message["age_s"])) < received_age_s[message.sender] + 1e-9:
                received[message.sender], received_age_s[message.sender] = message["sums"], age_s
        fresh = received_age_s < actor.OLDEST_S
        # The other machines of its own area are peers too.
        others = received[fresh].sum(axis=0) + own_sums - np.hstack([own, valid])
        peers, has_peers = others[:, :-1] / others[:, -1:].clip(min=1), others[:, -1] > 0
        context = actor.context_of(
            self._nameplate, own_age_s, received_age_s[fresh].mean() if fresh.any() else 0.0, has_peers
        )

        net = actor.with_context_bias(np, self.weights, context)
        lags, logits = actor.forward(np, net, state["lags"], self._shares, own, peers, state["last"])
        learned: dict[str, Floats] = {}
        if self._adaptation:
            trusted = valid & has_peers[:, None] & (own_age_s == 0)
            learned, logits = self._adaptation.step(state, own, peers, logits, trusted)
        signals = np.tanh(logits) * self._commanded * (valid & (own_age_s < actor.OLDEST_S))
        gain = gain_schedule.scheduled_gain(self.weights.get("schedule"), self._loading_pu, state["usual"])
        after = {"usual": state["usual"] + self._washout * own, "lags": lags, "last": signals}
        return Decision(
            after | {"told": received, "told_age_s": received_age_s} | learned,
            {EVERYONE: {"sums": own_sums, "age_s": own_age_s}} if self.area.count > 1 else {},
            dict(zip(SIGNALS, SIGNAL_LIMIT_PU * (gain * signals).T, strict=True)),
        )
