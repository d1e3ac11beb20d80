"""`experience`: agents that choose their controller by context.

Round 0     each area sends its readings to agent 0
Round 1     agent 0 runs the loop, and broadcasts which controller is installed, on which plant model
From 2 on   the rounds of that controller: a distributed one runs in every area, and a central one at agent 0

An agent that receives nothing from agent 0 keeps its controller. A single agent needs only one round.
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
from agents.experience.loop import Installed, Loop, add_prefix, instantiate, naming_failures, strip_prefix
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
    """Identifies the grid's context, and installs the stored controller that costs least in a simulation of it."""

    needs_complete_metering = True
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
        """`repository` holds the stored contexts and controllers, and `discerner` names the context estimator.

        If the context is further than `far` from every entry, the agent falls back to `local`. Each candidate is
        simulated for `trial_h` hours.
        """
        super().__init__(area)
        self._catalogue = catalogue = Catalogue(repository, self.own)
        self._whole_grid = whole_grid = replace(area, number=LEADER, owner=np.zeros_like(area.owner))
        self._aggregation, self._prices = Aggregation(area), PriceLog(area)
        tracker = ParameterTracker(whole_grid, weights_of(model), discerner)
        # No packet is lost in the simulations that compare the candidates.
        self._loop = Loop(replace(whole_grid, lossy=False), catalogue, tracker, far, trial_h)
        self._adapted_controller = lru_cache(2)(self._instantiate)
        self.rounds = OWN_ROUNDS + self._most_rounds() if area.count > 1 else 0

    @staticmethod
    def invalid_params(params: Mapping[str, Any]) -> list[tuple[str, str]]:
        """The name of each invalid parameter, with the value that it needs."""
        found = []
        if params.get("discerner", METHODS[0]) not in METHODS:
            found.append(("discerner", f"must be {' or '.join(METHODS)}"))
        for name, most in (("far", np.inf), ("trial_h", 14 * 24)):
            if type(value := params.get(name, 1)) not in (int, float) or not 0 < value <= most:
                found.append((name, "must be a number above 0" + (f" and at most {most}" if most < np.inf else "")))
        return found

    def _most_rounds(self) -> int:
        rounds, plant = [0], ContextPlant.of(self.area.grid)
        for number, kind in enumerate(self._catalogue.classes):
            if kind.distributed:
                with naming_failures(self._catalogue.label(number)):
                    rounds.append(
                        instantiate(self._catalogue, self.area, Installed(number, plant).packed()).controller.rounds
                    )
        return max(rounds)

    def _instantiate(self, installed: bytes) -> AdaptedController:
        return instantiate(
            self._catalogue, self._whole_grid if self._is_central(each := np.frombuffer(installed)) else self.area, each
        )

    def _is_central(self, installed: Floats) -> bool:
        return self.area.count == 1 or not self._catalogue.classes[int(installed[0])].distributed

    def initial_state(self) -> dict[str, Floats]:
        """The state before the first period.

        `word.*` is the leader's last broadcast, and `loop.*` its adaptation loop. `inner_of` is the number of the
        controller whose state is in `inner.*`, and `mail.*` holds the messages that wait for that controller.
        """
        installed = Installed(LOCAL, ContextPlant.of(self.area.grid)).packed()
        broadcast = {"time_s": np.array(-np.inf), "installed": installed, "asked": np.ones(())}
        loop = self._loop.initial_state() if self.area.number == LEADER else {}
        return {
            "prices": self._prices.blank(),
            "inner_of": np.array(-1),
            **add_prefix("word", broadcast),
            **add_prefix("loop", loop),
        }

    def step(self, state: State, observation: Observation, inbox: Sequence[Message]) -> Decision:
        new, leads = dict(state), self.area.number == LEADER
        for message in inbox:
            self._store(new, message)
        if observation.round == 0:
            new["prices"] = self._prices.recorded(new["prices"], observation)
            report = self._aggregation.report(observation, bool(new["word.asked"]))
            if not leads:
                return Decision(new, outbox={LEADER: add_prefix("report", report)})
            _replace_prefixed(new, f"report{LEADER}", report)
        if leads and observation.round == min(self.rounds, 1):
            return self._lead(new, observation)
        if observation.round < OWN_ROUNDS:
            return Decision(new)
        if self._is_central(new["word.installed"]):
            _replace_prefixed(new, "mail", {})
            return replace(self._own_setpoints(new, observation), idle=True)
        return self._run_distributed(new, observation)

    def _store(self, state: dict[str, Floats], message: Message) -> None:
        """Keeps the newest report and broadcast. Messages of the installed controller wait for its next round."""
        for name, prefix in (("report", f"report{message.sender}"), ("word", "word")):
            if (data := strip_prefix(message.data, name)) and data["time_s"] > state.get(f"{prefix}.time_s", -np.inf):
                _replace_prefixed(state, prefix, data)
        if data := strip_prefix(message.data, "inner"):
            count = int(state.get("mail.count", 0))
            header = np.array([message.sender, message.age_s, message["of"]])
            state |= add_prefix(f"mail.{count}", data) | {
                f"mail.head{count}": header,
                "mail.count": np.array(count + 1),
            }

    def _lead(self, state: dict[str, Floats], observation: Observation) -> Decision:
        reports = {k: report for k in range(self.area.count) if (report := strip_prefix(state, f"report{k}"))}
        now, complete = self._aggregation.combine(observation, reports)
        loop, events = self._loop.period(strip_prefix(state, "loop"), now, complete, state["prices"])
        broadcast = {"time_s": np.array(now.time_s), "installed": loop["installed"], "asked": loop["asked"]}
        logged = {}
        if self._is_central(loop["installed"]):
            active = self._adapted_controller(loop["installed"].tobytes())
            broadcast["asked"] = np.maximum(
                broadcast["asked"], any(key in POWERS for key in active.controller.forecasts)
            )
            if all(key in now.forecast for key in active.controller.forecasts):
                decision = active.period(_inner_state(state, active, loop["installed"]), now, state["prices"])
                _replace_prefixed(state, "inner", decision.state)
                logged = {key: x for key, x in decision.estimates.items() if key not in ESTIMATES}
                ordered = {
                    **decision.setpoints,
                    **{key: x for key, x in decision.estimates.items() if key in ESTIMATES},
                }
                broadcast |= add_prefix("order", {key: np.asarray(x) for key, x in ordered.items()})
                events += decision.events
        _replace_prefixed(state, "word", broadcast)
        state |= add_prefix("loop", loop)
        if self.area.count == 1:
            own = self._own_setpoints(state, observation)
            return replace(own, events=events, estimates={**own.estimates, **logged})
        return Decision(state, outbox={EVERYONE: add_prefix("word", broadcast)}, events=events, estimates=logged)

    def _own_setpoints(self, state: dict[str, Floats], observation: Observation) -> Decision:
        """This area's share of what a central controller has decided in this period."""
        commands = strip_prefix(state, "word.order") if state["word.time_s"] == observation.time_s else {}
        own = {key: values[..., self.area.rows[key.partition(".")[0]]] for key, values in commands.items()}
        estimates = {key: own.pop(key) for key in ESTIMATES if key in own}
        return Decision(state, setpoints=own, estimates=estimates)

    def _run_distributed(self, state: dict[str, Floats], observation: Observation) -> Decision:
        installed, number = state["word.installed"], observation.round - OWN_ROUNDS
        active = self._adapted_controller(installed.tobytes())
        # A controller that is installed in the middle of a period starts in the next one.
        if number > active.controller.rounds or (number and state["inner_of"] != installed[0]):
            return Decision(state, idle=True)
        headers = [state[f"mail.head{k}"] for k in range(int(state.get("mail.count", 0)))]
        inbox = [
            Message(int(sender), float(age_s), strip_prefix(state, f"mail.{k}"))
            for k, (sender, age_s, of) in enumerate(headers)
            if of == installed[0]
        ]
        adapted = active.adapted(observation, state["prices"])
        decision = active.step(
            _inner_state(state, active, installed), adapted, number, sorted(inbox, key=lambda x: x.sender)
        )
        _replace_prefixed(state, "mail", {})
        _replace_prefixed(state, "inner", decision.state)
        outbox = {to: add_prefix("inner", data) | {"of": installed[0]} for to, data in decision.outbox.items()}  # type: ignore[arg-type]
        wake_round = decision.wake_round + OWN_ROUNDS if decision.wake_round else 0
        return replace(decision, state=state, outbox=outbox, wake_round=wake_round)


def _replace_prefixed(state: dict[str, Floats], name: str, values: Mapping[str, Any]) -> None:
    """Replaces all entries of the state whose key begins with `name.`."""
    for key in [key for key in state if key.startswith(f"{name}.")]:
        del state[key]
    state |= add_prefix(name, values)


def _inner_state(state: dict[str, Floats], active: AdaptedController, installed: Floats) -> State:
    """The installed controller's state. It is kept when only the plant model changes."""
    if state["inner_of"] == installed[0]:
        return strip_prefix(state, "inner")
    state["inner_of"] = np.array(int(installed[0]))
    return active.initial_state()
