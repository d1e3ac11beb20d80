"""Runs one agent for a run: keeps its state, and holds what it answers to the interface."""

import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from agents.areas import Area
from agents.catalog import BUILT_IN, controller_class, describe
from agents.controller import (
    ESTIMATES,
    EVERYONE,
    FORECASTS,
    SETPOINTS,
    TOTAL_FORECASTS,
    Controller,
    ControllerError,
    Decision,
    Event,
    Observation,
    State,
)
from agents.protocol import Failure, Frame, Ready, Reply, Setup, Turn, plain_array


class Host:
    controller: Controller
    state: State
    _observation: Observation

    def __init__(self, own_kind: str | None) -> None:
        """It serves the built-in controllers and `own_kind`: a run cannot make it import anything else."""
        self._own_kind = own_kind

    def handle(self, frame: Frame) -> Frame:
        try:
            if isinstance(frame, Turn):
                return self._turn(frame)
            if isinstance(frame, Setup):
                return self._setup(frame)
            return Failure(f"did not expect {type(frame).__name__}")
        except ControllerError as error:
            return Failure(str(error))
        except (Exception, SystemExit) as error:
            return Failure(describe(error), traceback.format_exc())

    def _setup(self, setup: Setup) -> Ready:
        if setup.kind not in BUILT_IN and setup.kind != self._own_kind:
            raise ControllerError(f"this node does not serve {setup.kind}; start it with --controller")
        self.controller = controller_class(setup.kind)(setup.area, **setup.params)
        if not hasattr(self.controller, "area"):
            raise ControllerError("its __init__ must call super().__init__(area)")
        if unknown := set(self.controller.forecasts) - {*FORECASTS, *TOTAL_FORECASTS}:
            known = ", ".join(FORECASTS + TOTAL_FORECASTS)
            raise ControllerError(f"there is no forecast of {', '.join(sorted(unknown))}; there are {known}")
        self.state = plain_arrays(self.controller.initial_state(), "state")
        return Ready(int(self.controller.rounds), tuple(self.controller.forecasts))

    def _turn(self, turn: Turn) -> Reply:
        if turn.observation is not None:
            # Off the wire they are read-only anyway, and a controller must work alike on every transport.
            for values in (*turn.observation.values.values(), *turn.observation.forecast.values()):
                values.setflags(write=False)
        self._observation = turn.observation or replace(self._observation, round=self._observation.round + 1)
        decision = self.controller.step(self.state, self._observation, turn.inbox)
        self.state, reply = checked(decision, self.controller.area)
        return reply


def checked(decision: Decision, area: Area) -> tuple[State, Reply]:
    """A decision as plain arrays. Raises ControllerError if it breaks the interface."""
    if not isinstance(decision, Decision):
        raise ControllerError(f"step must return a Decision, not {type(decision).__name__}")
    outbox = {}
    for receiver, data in decision.outbox.items():
        if receiver != EVERYONE and receiver not in range(area.count):
            raise ControllerError(f"there is no agent {receiver} to send to (they are 0 to {area.count - 1})")
        outbox[int(receiver)] = plain_arrays(data, "message")
    setpoints = _by_element(decision.setpoints, SETPOINTS, "set-point", area)
    estimates = _by_element(decision.estimates, ESTIMATES, "estimate", area)
    events = [
        Event(str(e.kind), e.target and str(e.target), None if e.index is None else int(e.index), str(e.detail))
        for e in decision.events
    ]
    return plain_arrays(decision.state, "state"), Reply(outbox, setpoints, events, estimates)


def _by_element(given: Any, keys: tuple[str, ...], what: str, area: Area) -> dict[str, np.ndarray]:
    arrays = plain_arrays(given, what)
    for key, values in arrays.items():
        if key not in keys:
            raise ControllerError(f"{key} is not a {what}; there are {', '.join(keys)}")
        count = len(area.own[key.split(".")[0]])
        if values.shape not in ((), (count,)) or values.dtype.kind == "c":
            raise ControllerError(f"{key} needs one real number or {count}, not the shape {values.shape}")
        arrays[key] = np.full(count, values, float)
    return arrays


def plain_arrays(values: Any, what: str) -> dict[str, np.ndarray]:
    if not isinstance(values, Mapping):
        raise ControllerError(f"a {what} must be a dict of arrays, not {type(values).__name__}")
    arrays = {}
    for key, value in values.items():
        try:
            arrays[str(key)] = plain_array(value)
        except (TypeError, ValueError) as error:
            raise ControllerError(f"the {what} {key!r}: {error}") from error
    return arrays
