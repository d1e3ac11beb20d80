"""`experience`: agents that choose their controller by context.

Round 0     each area sends its readings to agent 0
Round 1     agent 0 runs the loop, and tells all which controller is in place, on which plant model
From 2 on   the rounds of that controller: a distributed one runs in every area, and a central one at agent 0

An agent that does not hear from agent 0 goes on with what it has. A single agent does it all in one round.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from agents.experience.adapted_controller import AdaptedController
from agents.experience.aggregation import Aggregation
from agents.experience.catalogue import LOCAL, Catalogue
from agents.experience.context_estimator import METHODS, weights_of
from agents.experience.loop import Installed, Loop, fit, naming_failures, part, under
from agents.experience.parameter_tracker import ParameterTracker
from agents.experience.plant import ContextPlant
from agents.experience.prices import PriceLog
from agents.experience.rollout import POWERS
from agents.grid.areas import Area
from agents.grid.arrays import Floats
from agents.interface.controller import (
    ESTIMATES,
    EVERYONE,
    FORECASTS,
    TOTAL_FORECASTS,
    Controller,
    Decision,
    Message,
    Observation,
    State,
)

LEADER, OWN_ROUNDS = 0, 2


class Experience(Controller):
    distributed = True
    forecasts = FORECASTS + TOTAL_FORECASTS
    own: ClassVar[tuple[type[Controller], ...]] = ()
    """In a subclass: the classes of your own that the repository's entries may name."""

    def __init__(
        self,
        area: Area,
        repository: Mapping[str, Any],
        model: bytes | None = None,
        discerner: str = METHODS[0],
        far: float = 1.0,
        trial_h: float = 48.0,
    ) -> None:
        """Beyond the distance `far` from every entry it falls back to `local`. A trial simulates `trial_h` hours."""
        super().__init__(area)
        self._stock = stock = Catalogue(repository, self.own)
        self._whole = whole = replace(area, number=LEADER, owner=np.zeros_like(area.owner))
        self._gathering, self._prices = Aggregation(area), PriceLog(area)
        self._loop = Loop(whole, stock, ParameterTracker(whole, weights_of(model), discerner), far, trial_h)
        self._fitted = lru_cache(2)(self._fit)
        self.rounds = OWN_ROUNDS + self._most_rounds() if area.count > 1 else 0

    @staticmethod
    def misfits(params: Mapping[str, Any]) -> list[tuple[str, str]]:
        """Each parameter that is wrong, with the cause and the remedy."""
        found = [("discerner", f"must be {' or '.join(METHODS)}")] * (
            params.get("discerner", METHODS[0]) not in METHODS
        )
        for name, most in (("far", np.inf), ("trial_h", 14 * 24)):
            if type(value := params.get(name, 1)) not in (int, float) or not 0 < value <= most:
                found.append((name, "must be a number above 0" + f" and at most {most}" * (most < np.inf)))
        return found

    def _most_rounds(self) -> int:
        rounds, plant = [0], ContextPlant.of(self.area.grid)
        for number, kind in enumerate(self._stock.classes):
            if kind.distributed:
                with naming_failures(self._stock.label(number)):
                    rounds.append(fit(self._stock, self.area, Installed(number, plant).packed()).controller.rounds)
        return max(rounds)

    def _fit(self, installed: bytes) -> AdaptedController:
        return fit(self._stock, self._whole if self._is_central(each := np.frombuffer(installed)) else self.area, each)

    def _is_central(self, installed: Floats) -> bool:
        return self.area.count == 1 or not self._stock.classes[int(installed[0])].distributed

    def initial_state(self) -> dict[str, Floats]:
        installed = Installed(LOCAL, ContextPlant.of(self.area.grid)).packed()
        word = {"time_s": np.array(-np.inf), "installed": installed, "asked": np.ones(())}
        loop = self._loop.initial_state() if self.area.number == LEADER else {}
        return {"prices": self._prices.blank(), "inner_of": np.array(-1), **under("word", word), **under("loop", loop)}

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        new, leads = dict(state), self.area.number == LEADER
        for message in inbox:
            self._file(new, message)
        if observation.round == 0:
            new["prices"] = self._prices.noted(new["prices"], observation)
            report = self._gathering.report(observation, bool(new["word.asked"]))
            if not leads:
                return Decision(new, outbox={LEADER: under("report", report)})
            _put(new, f"report{LEADER}", report)
        if leads and observation.round == min(self.rounds, 1):
            return self._lead(new, observation)
        if observation.round < OWN_ROUNDS:
            return Decision(new)
        if self._is_central(new["word.installed"]):
            _put(new, "mail", {})
            return self._obey(new, observation) if observation.round == self.rounds else Decision(new)
        return self._take_part(new, observation)

    def _file(self, state: dict[str, Floats], message: Message) -> None:
        """The newest report and word are kept. The controller's own messages wait for its next round."""
        for name, shelf in (("report", f"report{message.sender}"), ("word", "word")):
            if (data := part(message.data, name)) and data["time_s"] > state.get(f"{shelf}.time_s", -np.inf):
                _put(state, shelf, data)
        if data := part(message.data, "inner"):
            count = int(state.get("mail.count", 0))
            head = np.array([message.sender, message.age_s, message["of"]])
            state |= under(f"mail.{count}", data) | {f"mail.head{count}": head, "mail.count": np.array(count + 1)}

    def _lead(self, state: dict[str, Floats], observation: Observation) -> Decision:
        reports = {k: report for k in range(self.area.count) if (report := part(state, f"report{k}"))}
        now, whole = self._gathering.whole(observation, reports)
        loop, events = self._loop.period(part(state, "loop"), now, whole, state["prices"])
        word = {"time_s": np.array(now.time_s), "installed": loop["installed"], "asked": loop["asked"]}
        if self._is_central(loop["installed"]):
            fitted = self._fitted(loop["installed"].tobytes())
            word["asked"] = np.maximum(word["asked"], any(key in POWERS for key in fitted.controller.forecasts))
            if all(key in now.forecast for key in fitted.controller.forecasts):
                decision = fitted.period(_inner(state, fitted, loop["installed"]), now, state["prices"])
                _put(state, "inner", decision.state)
                word |= under(
                    "order", {key: np.asarray(x) for key, x in {**decision.setpoints, **decision.estimates}.items()}
                )
                events += decision.events
        _put(state, "word", word)
        state |= under("loop", loop)
        if self.area.count == 1:
            return replace(self._obey(state, observation), events=events)
        return Decision(state, outbox={EVERYONE: under("word", word)}, events=events)

    def _obey(self, state: dict[str, Floats], observation: Observation) -> Decision:
        """This area's share of what a central controller has decided in this period."""
        orders = part(state, "word.order") if state["word.time_s"] == observation.time_s else {}
        own = {key: values[self.area.rows[key.partition(".")[0]]] for key, values in orders.items()}
        estimates = {key: own.pop(key) for key in ESTIMATES if key in own}
        return Decision(state, setpoints=own, estimates=estimates)

    def _take_part(self, state: dict[str, Floats], observation: Observation) -> Decision:
        installed, number = state["word.installed"], observation.round - OWN_ROUNDS
        fitted = self._fitted(installed.tobytes())
        # If it is new here in the middle of a period, it waits for the next.
        if number > fitted.controller.rounds or (number and state["inner_of"] != installed[0]):
            return Decision(state)
        heads = [state[f"mail.head{k}"] for k in range(int(state.get("mail.count", 0)))]
        inbox = [
            Message(int(sender), float(age_s), part(state, f"mail.{k}"))
            for k, (sender, age_s, of) in enumerate(heads)
            if of == installed[0]
        ]
        shown = fitted.shown(observation, state["prices"])
        decision = fitted.step(_inner(state, fitted, installed), shown, number, sorted(inbox, key=lambda x: x.sender))
        _put(state, "mail", {})
        _put(state, "inner", decision.state)
        outbox = {to: under("inner", data) | {"of": installed[0]} for to, data in decision.outbox.items()}  # type: ignore[arg-type]
        return replace(decision, state=state, outbox=outbox)


def _put(state: dict[str, Floats], name: str, values: Mapping[str, Any]) -> None:
    """In place of all that it holds under `name.`."""
    for key in [key for key in state if key.startswith(f"{name}.")]:
        del state[key]
    state |= under(name, values)


def _inner(state: dict[str, Floats], fitted: AdaptedController, installed: Floats) -> State:
    """A controller keeps its memory when only its plant model changes."""
    if state["inner_of"] == installed[0]:
        return part(state, "inner")
    state["inner_of"] = np.array(int(installed[0]))
    return fitted.initial_state()
