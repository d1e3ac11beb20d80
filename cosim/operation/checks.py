"""Checks an operator's actions against a run's grid, and lists what can be operated."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic import ValidationError

from agents.config.suggestions import suggest
from agents.grid.signals import SETPOINTS, SWITCHING
from cosim.core.elements import missing_elements
from cosim.core.errors import InputError, Problem
from cosim.core.quantities import Quantity
from cosim.disturbances import KINDS, Disturbance
from cosim.operation import actions
from cosim.operation.status import Operable
from cosim.scenario.element_names import with_indices
from cosim.scenario.loading import explain
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.controller_setup import declared_class

INJECTABLE = (
    *("load_noise", "clouds", "wind", "outage", "short_circuit", "switch", "step", "ev_charging", "price_spike"),
    *("voltage_sag", "sensor", "actuator", "partition", "crash"),
)
"""The kinds of disturbance that need no preparation before the run, and that name no file and no code."""
VOLTAGE_RANGE_PU = (0.5, 1.5)


class Setpoint(NamedTuple):
    """A checked override. The `value` None releases it."""

    quantity: Quantity
    value: float | None


Checked = Setpoint | Disturbance | actions.Trip | actions.Restore | actions.Clear


def checked(action: actions.Change, resolved: ResolvedScenario) -> Checked:
    """The action in the form that `Interventions` takes. Raises InputError if it does not fit the run."""
    match action:
        case actions.Override():
            return _setpoint(action.quantity, action.value, resolved)
        case actions.Release():
            return _setpoint(action.quantity, None, resolved)
        case actions.Switch():
            return _setpoint(f"switch.{action.index}.closed", float(action.closed), resolved)
        case actions.Tap():
            return _setpoint(f"trafo.{action.index}.tap_pos", float(action.position), resolved)
        case actions.Disturb():
            return _disturbance(action.disturbance, resolved)
        case actions.Trip() | actions.Restore():
            _require(action.target, action.index, resolved)
    return action


def operable(resolved: ResolvedScenario) -> Operable:
    """What `checked` accepts in this run."""
    context, trafo = resolved.grid_context, resolved.grid.trafo
    wired = _wired(resolved)
    setpoints = {}
    for key in context.ports.setpoints:
        table, column = key.split(".")
        index = context.table(table).index[_controllable(key, resolved)].tolist()
        if free := [each for each in index if Quantity(table, each, column) not in wired]:
            setpoints[key] = free
    taps = trafo.rows(np.array(setpoints.get("trafo.tap_pos", []), int))
    kinds = {
        kind: [target for target in KINDS[kind].targets if len(context.table(target))] for kind in _injectable(resolved)
    }
    return Operable(
        setpoints,
        {int(trafo.index[row]): (int(trafo.tap_min[row]), int(trafo.tap_max[row])) for row in taps},
        {target: context.table(target).index.tolist() for target in get_args(actions.Branch)},
        {kind: targets for kind, targets in kinds.items() if targets},
    )


def _require(table: str, index: int, resolved: ResolvedScenario) -> None:
    for problem in missing_elements(table, resolved.grid_context.table(table).index, [index]):
        raise InputError(problem.message)


def _controllable(key: str, resolved: ResolvedScenario) -> np.ndarray:
    table = resolved.grid_context.table(key.partition(".")[0])
    every = np.ones(len(table), bool)
    return getattr(table, "controllable", every) if key in SETPOINTS else every


def _wired(resolved: ResolvedScenario) -> dict[Quantity, str]:
    """The quantities that come from other simulators, with their names. Their values would replace an override."""
    return {wire.quantity: each.name for each in resolved.scenario.simulators for wire in each.outputs}


def _setpoint(text: str, value: float | None, resolved: ResolvedScenario) -> Setpoint:
    context = resolved.grid_context
    try:
        quantity = Quantity.parse(text, context.ports.setpoints)
    except ValueError as error:
        known = ", ".join(key.replace(".", ".N.") for key in context.ports.setpoints)
        raise InputError(f"{text!r:.60} is not a set-point of {context.model_title}; use one of {known}") from error
    _require(quantity.table, quantity.element, resolved)
    row = int(context.table(quantity.table).rows(np.array([quantity.element]))[0])
    if not _controllable(quantity.key, resolved)[row]:
        element = f"{quantity.table} {quantity.element}"
        raise InputError(f"{element} takes no set-points; give it `controllable: true` under `devices`")
    if simulator := _wired(resolved).get(quantity):
        raise InputError(f"{quantity} is given by the simulator {simulator}, and cannot be overridden")
    if value is None:
        return Setpoint(quantity, None)
    trafo, (low_pu, high_pu) = resolved.grid.trafo, VOLTAGE_RANGE_PU
    if quantity.key in SWITCHING and value not in (0, 1):
        raise InputError(f"{quantity} is 1 for closed or 0 for open, and not {value:g}")
    if quantity.key == "trafo.tap_pos" and not (value % 1 == 0 and trafo.tap_min[row] <= value <= trafo.tap_max[row]):
        raise InputError(f"{quantity} is a whole number from {trafo.tap_min[row]:g} to {trafo.tap_max[row]:g}")
    if quantity.column == "vm_pu" and not low_pu <= value <= high_pu:
        raise InputError(f"{quantity} is in per unit, from {low_pu:g} to {high_pu:g}")
    return Setpoint(quantity, value)


def _injectable(resolved: ResolvedScenario) -> list[str]:
    # The caps of `dimming` are applied before an injected car is there.
    return [x for x in INJECTABLE if x not in resolved.model.lacks and not (x == "ev_charging" and resolved.dims)]


def _disturbance(given: dict[str, Any], resolved: ResolvedScenario) -> Disturbance:
    kind, kinds = str(given.get("kind", "")).strip().lower(), _injectable(resolved)
    if kind not in kinds:
        raise InputError(f"{kind!r:.60} cannot be injected into this run; {suggest(kind, kinds)}")
    if timing := [key for key in ("at", "rate") if key in given]:
        raise InputError(f"an injected disturbance begins once, in the next step; remove `{timing[0]}`")
    try:
        disturbance = KINDS[kind].model_validate(given | {"kind": kind})
    except ValidationError as error:
        raise InputError([Problem(each["loc"], explain(each)) for each in error.errors()]) from error
    try:
        scenario = with_indices(
            resolved.scenario.model_copy(update={"disturbances": [disturbance]}), resolved.grid_context.net
        )
        problems = list(_problems(scenario, resolved))
    except InputError as error:
        problems = error.problems
    if problems:
        raise InputError([Problem(each.key[2:], each.message) for each in problems])
    return scenario.disturbances[0]


def _problems(scenario: Scenario, resolved: ResolvedScenario) -> Iterator[Problem]:
    (disturbance,), context, here = scenario.disturbances, resolved.grid_context, ("disturbances", 0)
    if disturbance.name is not None and disturbance.index is None:
        yield Problem((*here, "name"), f"no {disturbance.target} has that name; correct it, or use `index`")
    yield from (Problem((*here, *each.key), each.message) for each in disturbance.check(context))
    yield from (each for each in resolved.model.check(scenario, context) if each.key[:2] == here)
    if disturbance.target == "agent" and not declared_class(scenario.controller).uses_network:
        yield Problem(here, f"the controller {scenario.controller.kind} uses no network, so this would have no effect")
