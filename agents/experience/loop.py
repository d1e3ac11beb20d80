"""The loop, on the whole grid's readings: notice, discern, select, simulate, install."""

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

MOVED = 0.25
"""How far the context may drift from that of the last trial before other controllers are tried."""
RETURN_SHARE = 0.9
"""A fallback ends this far inside the limit that began it."""
MOST_MISFIT_PU, MISFIT_PERIODS = 0.015, 8
FIRST_WAIT_S, LONGEST_WAIT_S = DAY_S / 4, 4 * DAY_S
"""A candidate that has lost is tried again, after twice as long each time."""
TRIALS_AT_ONCE, TRIALS_A_DAY = 5.0, 3.0
LARGE_GAP, REST_S, SPARE_TRIALS = 0.2, 7200.0, 2
"""A smaller error of the model waits this long after a trial, and leaves this many trials for a larger one."""
_STATES = ("line.in_service", "trafo.in_service", "switch.closed")


@dataclass(frozen=True)
class Installed:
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


def fit(stock: Catalogue, area: Area, installed: Floats) -> AdaptedController:
    number = int(installed[0])
    return AdaptedController(
        area, stock.classes[number], stock.params(number), ContextPlant.unpacked(area.grid, installed[1:])
    )


def part(state: State, name: str) -> dict[str, np.ndarray]:
    """What a state holds under `name.`."""
    return {key[len(name) + 1 :]: values for key, values in state.items() if key.startswith(f"{name}.")}


def under(name: str, values: Mapping[str, Floats]) -> dict[str, Floats]:
    return {f"{name}.{key}": each for key, each in values.items()}


class Loop:
    """`installed` is the controller in place with its plant model, and `model` is the best one known.

    The areas send their loads' forecasts only when they are `asked`, which is after a reading that surprised, or when
    a trial is due. That is held in the next period if its reason then stands, so one wrong reading changes nothing.
    """

    def __init__(self, area: Area, stock: Catalogue, survey: ParameterTracker, far: float, trial_h: float) -> None:
        self._area, self._stock, self._survey, self._far, self._trial_h = area, stock, survey, far, trial_h
        self._prices, cuts = PriceLog(area), np.cumsum([len(area.grid.line), len(area.grid.trafo)])
        self._switching: Callable[[bytes], float] = lru_cache(8)(
            lambda states: switching_of(
                area.grid, dict(zip(_STATES, np.split(np.frombuffer(states), cuts), strict=True))
            )
        )

    def initial_state(self) -> dict[str, Floats]:
        picture, plant = default_state(self._area.grid), ContextPlant.of(self._area.grid)
        numbers = {"time_s": -np.inf, "whole_s": -np.inf, "asked": 1, "due_s": -np.inf, "wait_s": FIRST_WAIT_S}
        numbers |= {"tried_s": -np.inf, "trials": TRIALS_AT_ONCE, "fallen": 0, "misfit_pu": 0, "unheard": 0}
        return {
            **{key: np.array(float(value)) for key, value in numbers.items()},
            **under("picture", picture),
            **under("survey", self._survey.initial_state(picture)),
            "soc_percent": np.full(len(plant.capacity), np.nan),
            "model": plant.packed(),
            "installed": Installed(LOCAL, plant).packed(),
            "tried_at": np.array(np.inf),
        }

    def period(self, old: State, now: Observation, whole: bool, log: Floats) -> tuple[dict[str, Floats], list[Event]]:
        """`whole` is whether every area was heard from in this period. `now.forecast` has what has come of it."""
        grid, state = self._area.grid, dict(old)
        model, events = ContextPlant.unpacked(grid, state["model"]), self._take_readings(state, now, whole)
        picture, beliefs = part(state, "picture"), part(state, "survey")
        tariff = bool(model.own_prices[0]) or PriceLog.shows_a_tariff(log)
        if not now.forecast:
            return state, events
        ready, gap = bool(state["asked"]) and POWERS[0] in now.forecast, self._survey.gap(beliefs, picture, model)
        urgent = (gap > LARGE_GAP or tariff != bool(model.own_prices[0])) and state["trials"] >= 1
        rested = now.time_s >= state["tried_s"] + REST_S and state["trials"] >= 1 + SPARE_TRIALS
        if (changed := urgent or (gap > 0 and rested)) and ready:
            events += event_messages.changes(grid, model, model := self._survey.plant(beliefs, picture, model, tariff))
            state |= {"model": model.packed(), "wait_s": np.array(FIRST_WAIT_S)}

        context = self._context(model, picture, now, log)
        choices, fell = self._stock.select(context), bool(state["fallen"])
        if why := self._why_far(state, context, choices[0]):
            events += [Event("fallback", detail=f"to local, as {why}")] * (not fell)
            fallen = {
                "fallen": np.ones(()),
                "installed": Installed(LOCAL, model).packed(),
                "tried_at": np.array(np.inf),
            }
            return state | fallen | {"asked": np.array(changed and not ready, float)}, events
        state["fallen"] = np.zeros(())

        candidates = self._candidates(state["installed"], model, choices)
        moved = np.linalg.norm(position(context) - state["tried_at"]) > MOVED
        strained = beliefs["strained"] and not np.array_equal(state["installed"][1:], state["model"])
        again = rested and (now.time_s >= state["due_s"] or moved or strained)
        if (due := bool(candidates) and (changed or again or np.isinf(state["tried_at"]).any())) and ready:
            trial = Rollout(self._area, model, replace(now, values=now.values | picture), log, self._trial_h)
            events.append(self._hold(state, trial, candidates, context, now.time_s))
        state["asked"] = np.array(((due or changed) and not ready) or beliefs["surprised"], float)
        return state, events

    def _take_readings(self, state: dict[str, Floats], now: Observation, whole: bool) -> list[Event]:
        area, before, beliefs = self._area, part(state, "picture"), part(state, "survey")
        picture, passed_s = last_valid(before, now), now.time_s - state["time_s"]
        if passed_s < 1.5 * area.period_s:
            both = whole and state["whole_s"] == state["time_s"]
            then = before | {"storage.soc_percent": state["soc_percent"]}
            beliefs = self._survey.updated(beliefs, then, now, ContextPlant.unpacked(area.grid, state["model"]), both)
        state |= under("picture", picture) | under(
            "survey", beliefs | {"switch": self._survey.reported(beliefs, before, picture)}
        )
        state["misfit_pu"] = (
            state["misfit_pu"] + (min(beliefs["misfit_pu"], 2 * MOST_MISFIT_PU) - state["misfit_pu"]) / MISFIT_PERIODS
        )
        state["trials"] = np.minimum(state["trials"] + TRIALS_A_DAY * passed_s / DAY_S, TRIALS_AT_ONCE)
        state |= {"time_s": np.array(now.time_s), "soc_percent": now["storage.soc_percent"]}
        state |= {"whole_s": state["time_s"], "unheard": np.zeros(())} if whole else {"unheard": state["unheard"] + 1}
        if state["unheard"] != max(round(DAY_S / area.period_s), 2):
            return []
        return [
            Event(
                "notice", detail="for a day, no period had all areas' readings in time; lines and switches go unchecked"
            )
        ]

    def _context(self, model: ContextPlant, picture: Signals, now: Observation, log: Floats) -> Floats:
        states = (
            with_overrides(picture, forced_states(self._area.grid, model.switched)) if model.switched.any() else picture
        )
        switching = self._switching(np.concatenate([states[key] for key in _STATES], dtype=float).tobytes())
        forecast = self._prices.corrected(log, now.time_s, now.forecast) if model.own_prices[0] else now.forecast
        return context_of(self._area, model, switching, forecast)

    def _why_far(self, state: State, context: Floats, nearest: Choice) -> str:
        share = RETURN_SHARE if state["fallen"] else 1.0
        if state["misfit_pu"] > share * MOST_MISFIT_PU:
            return f"no known context explains the voltages, which the best model misses by over {MOST_MISFIT_PU} pu"
        if nearest.distance > share * self._far:
            distance = (
                f"the nearest entry, {nearest.entry}, is {nearest.distance:.2f} away, past the limit of {self._far:g}"
            )
            return f"the context is far from all known ones: {distance} ({event_messages.described(context)})"
        return ""

    def _candidates(self, installed: Floats, model: ContextPlant, choices: list[Choice]) -> dict[str, Installed]:
        """By the words that name each. The controller in place is one of them, on the new model."""
        found, in_place = {}, int(installed[0])
        if in_place != LOCAL and not np.array_equal(installed[1:], model.packed()):
            found[f"{self._stock.label(in_place)} on the new model"] = Installed(in_place, model)
        for choice in choices:
            if choice.controller != in_place:
                words = f"{self._stock.label(choice.controller)} from entry {choice.entry} ({choice.distance:.2f} away)"
                found[words] = Installed(choice.controller, model)
        return found

    def _hold(
        self, state: dict[str, Floats], trial: Rollout, candidates: dict[str, Installed], context: Floats, time_s: float
    ) -> Event:
        costs = {}
        kept = trial.cost_eur(partial(fit, self._stock, installed=state["installed"]))
        for words, candidate in candidates.items():
            with naming_failures(words):
                costs[words] = trial.cost_eur(partial(fit, self._stock, installed=candidate.packed()))
        in_place = self._stock.label(int(state["installed"][0]))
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
