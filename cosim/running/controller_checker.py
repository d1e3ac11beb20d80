"""The public checker for a user's own controller."""

import copy
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from agents.grid.arrays import Signals
from agents.interface.controller import Controller, ControllerError
from agents.runtime.host import AgentHost
from agents.runtime.protocol.frames import Answer, Failure, Order, Setup, as_sent, encode
from agents.runtime.transports import Transport
from cosim.core.arguments import check_argument
from cosim.core.step import Conditions, Readings
from cosim.scenario.loading import Source
from cosim.simulation.control import AgentFailed, Control
from cosim.simulation.hooks import StepHook
from cosim.simulation.loading import load_resolved
from cosim.simulation.stepper import Stepper

STEPS = 96


def check_controller(
    controller: type[Controller] | str,
    scenario: Source = "rural-feeder",
    params: Mapping[str, Any] | None = None,
) -> None:
    """Run a controller's class, or its `file.py:Class`, for the first 96 steps of a scenario.

    Raises ControllerError if it breaks the interface, fails on missing measurements, or is not pure: an
    agent that is started anew from its state must decide exactly the same.
    """
    check_argument("controller", controller, type | str, "a class, or its file.py:Class")
    check_argument("params", params, Mapping | None, "a dict of keyword arguments")
    changes: dict[str, Any] = {
        "controller.kind": controller,
        "controller.params": dict(params or {}),
        "controller.transport": "inproc",
        "live": None,
        "simulators": [],
    }
    resolved = load_resolved(scenario, changes)
    stepper, step = Stepper(resolved, [_MissingMeasurements(resolved.model.ports.previous)]), 0
    try:
        control = Control(resolved, _PurityCheck(resolved.scenario.controller.kind))
        for _ in islice(stepper.steps(control.decide), STEPS):
            step += 1
    except AgentFailed as failure:
        cause = " (its grid measurements were NaN)" if _lacks_measurements(step) or step == 0 else ""
        raise ControllerError(f"in step {step}{cause}, {failure}") from None


def _lacks_measurements(step: int) -> bool:
    return step % 16 == 15


class _MissingMeasurements(StepHook):
    """Now and then the grid's measurements are missing, as after a step that diverged."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = keys

    def readings(self, conditions: Conditions, previous: Signals, readings: Readings) -> Readings:
        if not _lacks_measurements(conditions.step):
            return readings
        return Readings({**readings.values, **{key: np.full(len(readings.values[key]), np.nan) for key in self._keys}})


class _PurityCheck(Transport):
    """Sends each turn to the running agent and to one restarted from its state, and compares their answers."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._agents: dict[int, tuple[AgentHost, Setup]] = {}

    def exchange(self, orders: Mapping[int, Order]) -> dict[int, Answer]:
        return {number: self._compare(number, as_sent(order)) for number, order in orders.items()}

    def _compare(self, number: int, turn: Order) -> Answer:
        if isinstance(turn, Setup):
            self._agents[number] = AgentHost([self._kind]), turn
            return self._agents[number][0].handle(turn)
        host, setup = self._agents[number]
        restarted = copy.copy(host)
        restarted.handle(setup, host.state)
        answer, restarted_answer = host.handle(turn), restarted.handle(turn)
        if isinstance(answer, Failure):
            return answer
        same_state = host.state.keys() == restarted.state.keys() and all(
            np.array_equal(values, restarted.state[key], equal_nan=True) for key, values in host.state.items()
        )
        if encode(answer) != encode(restarted_answer) or not same_state:
            return Failure(
                "it is not pure: started anew from its state, it decides differently. "
                "Keep what changes in the state, not on self, and seed what is random"
            )
        return answer
