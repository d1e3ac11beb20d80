"""What must hold among a scenario's simulators."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from agents.config.suggestions import suggest
from cosim.core.errors import Problem
from cosim.core.quantities import TABLES
from cosim.scenario.model import Scenario

NO_FUTURE = "`oracle` needs the true future, which another simulator gives only step by step; use `mpc`"


def check_simulators(scenario: Scenario) -> Iterator[Problem]:
    """The problems among simulators: repeated names or outputs, unknown sources, and loops without a delay."""
    names = [simulator.name for simulator in scenario.simulators]
    givers: dict[str, str] = {}
    waits_for = TopologicalSorter[str]()
    for number, simulator in enumerate(scenario.simulators):
        here = ("simulators", number)
        if simulator.name in names[:number]:
            yield Problem((*here, "name"), f"{simulator.name} is taken; give each simulator its own name")
        for place, output in enumerate(simulator.outputs):
            if output.to in givers:
                message = f"{output.to} is already given by {givers[output.to]}; keep one, as it has one commander"
                yield Problem((*here, "outputs", place, "to"), message)
            givers[output.to] = simulator.name
        for place, wire in enumerate(simulator.inputs):
            if (source := wire.source[0]) not in (*names, *TABLES):
                message = f"there is no simulator or table {source!r:.60}; {suggest(source, (*names, *TABLES))}"
                yield Problem((*here, "inputs", place, "from"), message)
            elif not wire.delay:
                waits_for.add(simulator.name, source)
    try:
        waits_for.prepare()
    except CycleError as error:
        loop = error.args[1]
        message = f"{' → '.join(loop)} wait for each other; give one of these inputs a `delay`"
        yield Problem(("simulators", names.index(loop[0]), "inputs"), message)
