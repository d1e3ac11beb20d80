"""Checks a scenario against the descriptions of its FMUs. No FMU's code is loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cosim.core.errors import Key, Problem
from cosim.fmi.archive import FmuError
from cosim.fmi.variables import Variable
from cosim.scenario.model import Scenario
from cosim.scenario.simulators import Input, Output, wired_outputs

if TYPE_CHECKING:
    from cosim.fmi.description import Description

_MEGA_PER_UNIT = {
    prefix + unit: factor for prefix, factor in (("", 1e-6), ("k", 1e-3)) for unit in ("W", "var", "VAr", "VA", "V.A")
}


def check_fmus(scenario: Scenario, step_ms: int) -> list[Problem]:
    problems: list[Problem] = []
    for number, simulator in enumerate(scenario.simulators):
        # A missing extra is reported with the simulator's own keys.
        if simulator.fmu is not None and find_spec("fmpy"):
            with _collected(problems, ("simulators", number, "fmu"), f"{simulator.fmu}: "):
                problems += _check_fit(scenario, number, _described(simulator.fmu), step_ms)
    return problems


def fmu_notes(scenario: Scenario, step_ms: int) -> Iterator[str]:
    """A note for each FMU that takes longer steps than it proposes, unless the scenario has chosen them."""
    for simulator in scenario.simulators:
        if simulator.fmu is not None and simulator.step is None:
            description = _described(simulator.fmu)
            period_ms, steps = description.timing(None, step_ms)
            step_s, preferred_s = period_ms / 1000 / steps, description.preferred_step_s
            if preferred_s and step_s > 1.001 * preferred_s and not description.internal_step_s:
                yield (
                    f"The FMU {simulator.name} proposes steps of {preferred_s:g} s, and takes steps of {step_s:g} s; "
                    "if it has no step size control of its own, give it a `step`."
                )


def _described(path: str) -> "Description":
    from cosim.fmi.description import describe  # It needs an optional extra.

    return describe(path)


def _check_fit(scenario: Scenario, number: int, description: "Description", step_ms: int) -> list[Problem]:
    simulator, variables, here = scenario.simulators[number], description.variables, ("simulators", number)
    problems: list[Problem] = []
    with _collected(problems, (*here, "fmu" if simulator.step is None else "step")):
        description.timing(simulator.step, step_ms)
    for name, value in simulator.params.items():
        with _collected(problems, (*here, "params", name)):
            variables.parameter(name).start_values(value)
    for place, given in enumerate(simulator.inputs):
        with _collected(problems, (*here, "inputs", place, "attribute")):
            _check_unit(variable := variables.input(given.attribute), given)
            if given.default is not None:
                variable.converted(given.default)
    for key, attribute, wire in wired_outputs(simulator.name, scenario.simulators):
        with _collected(problems, key):
            _check_unit(variables.output(attribute), wire)
    return problems


def _check_unit(variable: Variable, wire: Input | Output) -> None:
    """Refuses a wire without a `scale` between units that plainly differ."""
    if wire.quantity is None or abs(wire.scale) != 1:
        return
    differ = f"{variable.name} is in {variable.unit}, and {wire.quantity} is not"
    if wire.quantity.column.endswith(("_mw", "_mvar")) and (factor := _MEGA_PER_UNIT.get(variable.unit)):
        scale = wire.scale * (factor if isinstance(wire, Output) else 1 / factor)
        raise FmuError(f"{differ}; give the wire `scale: {scale:g}`")
    if wire.quantity.column == "vm_pu" and variable.unit in ("V", "kV"):
        raise FmuError(f"{differ}; convert with the nominal voltage, by the wire's `scale`")
    if wire.quantity.column.endswith("_c") and variable.unit == "K" and not wire.offset:
        raise FmuError(f"{differ}; give the wire `offset: 273.15`")


@contextmanager
def _collected(problems: list[Problem], key: Key, subject: str = "") -> Iterator[None]:
    try:
        yield
    except FmuError as error:
        problems.append(Problem(key, f"{subject}{error}"))
