"""The adaptation loop: detect a change, identify the context, select candidates, simulate them, install the best."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from agents.experience import event_messages
from agents.experience.adapted_controller import AdaptedController
from agents.experience.catalogue import LOCAL, Catalogue, Choice
from agents.experience.context import context_of, position, switching_of
from agents.experience.parameter_tracker import ParameterTracker
from agents.experience.plant import ContextPlant, forced_states, with_overrides
from agents.experience.prices import DAY_S, PriceLog
from agents.experience.rollout import POWERS, Rollout
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.state import default_state
from agents.interface.controller import Event, Observation, State, last_valid

MAX_CONTEXT_DRIFT = 0.25
"""How far the context may drift from that of the last trial before other controllers are tried."""
RETURN_SHARE = 0.9
"""A fallback ends at this share of the limit that began it."""
MAX_VOLTAGE_ERROR_PU, ERROR_PERIODS = 0.015, 8
FIRST_WAIT_S, LONGEST_WAIT_S = DAY_S / 4, 4 * DAY_S
"""A candidate that was not better is tried again, after twice as long each time."""
TRIALS_AT_ONCE, TRIALS_A_DAY = 5.0, 3.0
"""The rate limit on trials, as a token bucket: its size, and its refill per day."""
LARGE_GAP, MIN_INTERVAL_S, SPARE_TRIALS = 0.2, 7200.0, 2
"""A model error up to LARGE_GAP starts a trial only MIN_INTERVAL_S after the last, and if SPARE_TRIALS then remain."""
_STATES = ("line.in_service", "trafo.in_service", "switch.closed")


@dataclass(frozen=True)
class Installed:
    """A controller's number in the catalogue, and the plant model that it is built on."""

    controller: int
    plant: ContextPlant

    def packed(self) -> Floats:
        return np.append(self.controller, self.plant.packed())


class CandidateFailed(Exception):
    """A controller of the repository raised an exception. That ends the run, as it does for any controller."""


@contextmanager
def naming_failures(candidate: str) -> Iterator[None]:
    """Adds the candidate's name to its exception, and keeps the place in its code."""
    try:
        yield
    except Exception as error:
        message = f"the candidate {candidate} raised {type(error).__name__}: {error}"
        raise CandidateFailed(message).with_traceback(error.__traceback__) from None


def instantiate(catalogue: Catalogue, area: Area, installed: Floats) -> AdaptedController:
    """Builds the controller of a packed `Installed` for an area."""
    number = int(installed[0])
    return AdaptedController(
        area, catalogue.classes[number], catalogue.params(number), ContextPlant.unpacked(area.grid, installed[1:])
    )


def strip_prefix(state: State, name: str) -> dict[str, np.ndarray]:
    """The entries whose key begins with `name.`, without that prefix."""
    return {key[len(name) + 1 :]: values for key, values in state.items() if key.startswith(f"{name}.")}


def add_prefix(name: str, values: Mapping[str, Floats]) -> dict[str, Floats]:
    """The entries with `name.` before each key."""
    return {f"{name}.{key}": each for key, each in values.items()}


class Loop:
    """The adaptation loop of the leading agent. A trial is the simulation of the candidates on the best model.

    In its state, `installed` is the running controller with its plant model, and `model` is the best known model. The
    areas send their loads' forecasts only when `asked`: after an unexpected reading, or when a trial is due. The trial
    runs in the next period if its reason still holds, so one wrong reading changes nothing.
    """

    def __init__(self, area: Area, catalogue: Catalogue, tracker: ParameterTracker, far: float, trial_h: float) -> None:
        self._area, self._catalogue, self._tracker, self._far, self._trial_h = area, catalogue, tracker, far, trial_h
        self._prices, cuts = PriceLog(area), np.cumsum([len(area.grid.line), len(area.grid.trafo)])
        self._switching: Callable[[bytes], float] = lru_cache(8)(
            lambda states: switching_of(
                area.grid, dict(zip(_STATES, np.split(np.frombuffer(states), cuts), strict=True))
            )
        )

    def initial_state(self) -> dict[str, Floats]:
        """The state before the first period.

        `picture.*` is the state estimate, `survey.*` the parameter tracker's state, `misfit_pu` the smoothed voltage
        error of the model, `fallen` 1 during a fallback, and `unheard` the periods since all areas last reported. Times
        are in s, and `tried_at` is the position of the context at the last trial. `whole_s` is when all areas last
        reported, and `trials` the number of trials that the rate limit allows now.
        """
        estimate, plant = default_state(self._area.grid), ContextPlant.of(self._area.grid)
        numbers = {"time_s": -np.inf, "whole_s": -np.inf, "asked": 1, "due_s": -np.inf, "wait_s": FIRST_WAIT_S}
        numbers |= {"tried_s": -np.inf, "trials": TRIALS_AT_ONCE, "fallen": 0, "misfit_pu": 0, "unheard": 0}
        return {
            **{key: np.array(float(value)) for key, value in numbers.items()},
            **add_prefix("picture", estimate),
            **add_prefix("survey", self._tracker.initial_state(estimate)),
            "soc_percent": np.full(len(plant.capacity), np.nan),
            "model": plant.packed(),
            "installed": Installed(LOCAL, plant).packed(),
            "tried_at": np.array(np.inf),
        }

    def period(
        self, old: State, now: Observation, complete: bool, price_log: Floats
    ) -> tuple[dict[str, Floats], list[Event]]:
        """The new state and the events of one period. `complete` says whether every area has reported in it."""
        grid, state = self._area.grid, dict(old)
        model, events = ContextPlant.unpacked(grid, state["model"]), self._take_readings(state, now, complete)
        estimate, tracked = strip_prefix(state, "picture"), strip_prefix(state, "survey")
        tariff = bool(model.own_prices[0]) or PriceLog.shows_a_tariff(price_log)
        if not now.forecast:
            return state, events
        ready, gap = bool(state["asked"]) and POWERS[0] in now.forecast, self._tracker.gap(tracked, estimate, model)
        urgent = (gap > LARGE_GAP or tariff != bool(model.own_prices[0])) and state["trials"] >= 1
        interval_passed = now.time_s >= state["tried_s"] + MIN_INTERVAL_S and state["trials"] >= 1 + SPARE_TRIALS
        if (changed := urgent or (gap > 0 and interval_passed)) and ready:
            events += event_messages.changes(
                grid, model, model := self._tracker.plant(tracked, estimate, model, tariff)
            )
            state |= {"model": model.packed(), "wait_s": np.array(FIRST_WAIT_S)}

        context = self._context(model, estimate, now, price_log)
        choices, was_fallback = self._catalogue.select(context), bool(state["fallen"])
        if why := self._fallback_reason(state, context, choices[0]):
            if not was_fallback:
                events.append(Event("fallback", detail=f"to local, as {why}"))
            fallback = {
                "fallen": np.ones(()),
                "installed": Installed(LOCAL, model).packed(),
                "tried_at": np.array(np.inf),
            }
            return state | fallback | {"asked": np.array(changed and not ready, float)}, events
        state["fallen"] = np.zeros(())

        candidates = self._candidates(state["installed"], model, choices)
        moved = np.linalg.norm(position(context) - state["tried_at"]) > MAX_CONTEXT_DRIFT
        violates_limits = tracked["strained"] and not np.array_equal(state["installed"][1:], state["model"])
        again = interval_passed and (now.time_s >= state["due_s"] or moved or violates_limits)
        if (due := bool(candidates) and (changed or again or np.isinf(state["tried_at"]).any())) and ready:
            trial = Rollout(self._area, model, replace(now, values=now.values | estimate), price_log, self._trial_h)
            events.append(self._compare(state, trial, candidates, context, now.time_s))
        state["asked"] = np.array(((due or changed) and not ready) or tracked["surprised"], float)
        return state, events

    def _take_readings(self, state: dict[str, Floats], now: Observation, complete: bool) -> list[Event]:
        area, before, tracked = self._area, strip_prefix(state, "picture"), strip_prefix(state, "survey")
        estimate, passed_s = last_valid(before, now), now.time_s - state["time_s"]
        if passed_s < 1.5 * area.period_s:
            both = complete and state["whole_s"] == state["time_s"]
            then = before | {"storage.soc_percent": state["soc_percent"]}
            tracked = self._tracker.updated(tracked, then, now, ContextPlant.unpacked(area.grid, state["model"]), both)
        switches = {"switch": self._tracker.reported(tracked, before, estimate)}
        state |= add_prefix("picture", estimate) | add_prefix("survey", tracked | switches)
        state["misfit_pu"] = (
            state["misfit_pu"]
            + (min(tracked["misfit_pu"], 2 * MAX_VOLTAGE_ERROR_PU) - state["misfit_pu"]) / ERROR_PERIODS
        )
        state["trials"] = np.minimum(state["trials"] + TRIALS_A_DAY * passed_s / DAY_S, TRIALS_AT_ONCE)
        state |= {"time_s": np.array(now.time_s), "soc_percent": now["storage.soc_percent"]}
        state |= (
            {"whole_s": state["time_s"], "unheard": np.zeros(())} if complete else {"unheard": state["unheard"] + 1}
        )
        if state["unheard"] != max(round(DAY_S / area.period_s), 2):
            return []
        return [
            Event(
                "notice", detail="for a day, no period had all areas' readings in time; lines and switches go unchecked"
            )
        ]

    def _context(self, model: ContextPlant, estimate: Signals, now: Observation, price_log: Floats) -> Floats:
        states = (
            with_overrides(estimate, forced_states(self._area.grid, model.switched))
            if model.switched.any()
            else estimate
        )
        switching = self._switching(np.concatenate([states[key] for key in _STATES], dtype=float).tobytes())
        forecast = self._prices.corrected(price_log, now.time_s, now.forecast) if model.own_prices[0] else now.forecast
        return context_of(self._area, model, switching, forecast)

    def _fallback_reason(self, state: State, context: Floats, nearest: Choice) -> str:
        share = RETURN_SHARE if state["fallen"] else 1.0
        if state["misfit_pu"] > share * MAX_VOLTAGE_ERROR_PU:
            return (
                f"no known context explains the voltages, which the best model misses by over {MAX_VOLTAGE_ERROR_PU} pu"
            )
        if nearest.distance > share * self._far:
            distance = (
                f"the nearest entry, {nearest.entry}, is {nearest.distance:.2f} away, past the limit of {self._far:g}"
            )
            return f"the context is far from all known ones: {distance} ({event_messages.described(context)})"
        return ""

    def _candidates(self, installed: Floats, model: ContextPlant, choices: list[Choice]) -> dict[str, Installed]:
        """The candidates by label. The controller in place is one of them, on the new model."""
        found, in_place = {}, int(installed[0])
        if in_place != LOCAL and not np.array_equal(installed[1:], model.packed()):
            found[f"{self._catalogue.label(in_place)} on the new model"] = Installed(in_place, model)
        for choice in choices:
            if choice.controller != in_place:
                label = (
                    f"{self._catalogue.label(choice.controller)} from entry {choice.entry} ({choice.distance:.2f} away)"
                )
                found[label] = Installed(choice.controller, model)
        return found

    def _compare(
        self, state: dict[str, Floats], trial: Rollout, candidates: dict[str, Installed], context: Floats, time_s: float
    ) -> Event:
        costs = {}
        kept = trial.cost_eur(partial(instantiate, self._catalogue, installed=state["installed"]))
        for label, candidate in candidates.items():
            with naming_failures(label):
                costs[label] = trial.cost_eur(partial(instantiate, self._catalogue, installed=candidate.packed()))
        in_place = self._catalogue.label(int(state["installed"][0]))
        best = min(costs, key=costs.__getitem__)
        outcome = f"{costs[best]:,.2f} EUR against {kept:,.2f} in {self._trial_h:g} simulated hours"
        if costs[best] < kept:
            state["installed"] = candidates[best].packed()
            event = Event("install", detail=f"{best}, in place of {in_place}: {outcome}")
        else:
            event = Event("keep", detail=f"{in_place} stays; {best} is no better: {outcome}")
        outdated = not np.array_equal(state["installed"][1:], state["model"])
        wait_s = min(float(state["wait_s"]), LONGEST_WAIT_S) if outdated else LONGEST_WAIT_S
        state |= {"due_s": np.array(time_s + wait_s), "wait_s": np.array(2 * wait_s)}
        state |= {"tried_at": position(context), "tried_s": np.array(time_s), "trials": state["trials"] - 1}
        return event
