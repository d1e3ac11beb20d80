"""Checks the scenario's `controller:` against the class that it names, and fills in its defaults."""

import inspect
import math
from collections.abc import Iterator
from importlib.util import find_spec

from agents.config.base import show_seconds
from agents.config.extras import how_to_install
from agents.config.suggestions import suggest
from agents.experience.agent import Experience
from agents.interface.controller import ControllerError
from agents.interface.model_file import ModelError
from agents.interface.registry import BUILT_IN, controller_class
from cosim.core.errors import InputError, Problem
from cosim.models.base import GridModel
from cosim.scenario.controller import MAX_AGENTS, AreaSettings, ControllerSettings
from cosim.scenario.model import Scenario
from cosim.simulation.controller_setup import (
    LEARNED,
    context_estimator_of,
    experience_of,
    only_on_nodes,
    recipe_of,
)
from cosim.simulation.policy_setup import GIVEN_BY_THE_RUN, POLICY, check_policy_file, trained_areas
from cosim.simulation.validation.areas import check_areas
from cosim.simulation.validation.simulators import NO_FUTURE

DEFAULT_AGENTS = 3


def check_controller(scenario: Scenario) -> Iterator[Problem]:
    """The problems with the controller's class, period, parameters and model."""
    settings = scenario.controller
    if round((settings.period or 0) * 1000) % round(scenario.time.step * 1000):
        step = show_seconds(scenario.time.step)
        yield Problem(("controller", "period"), f"must be a whole number of steps of {step}")
    if only_on_nodes(settings):
        return
    if settings.kind == "neural_mpc" and find_spec("torch") is None:
        yield Problem(("controller", "kind"), f"needs torch; {how_to_install('train')}")
        return
    try:
        kind = controller_class(settings.kind)
    except ControllerError as error:
        yield Problem(("controller", "kind"), str(error))
        return
    if inspect.isabstract(kind):
        yield Problem(("controller", "kind"), f"{kind.__name__} has no `step` method; add one")
    accepted = dict(list(inspect.signature(kind).parameters.items())[1:])
    takes_model = accepted.pop("model", None) if settings.kind in LEARNED or issubclass(kind, Experience) else None
    if issubclass(kind, Experience):
        accepted.pop("repository", None)
        yield from _check_repository(settings)
    if settings.kind == POLICY:
        accepted = {name: parameter for name, parameter in accepted.items() if name not in GIVEN_BY_THE_RUN}
    if kind.knows_future and scenario.time.duration == math.inf:
        cause = f"{settings.kind.rpartition(':')[2]} plans the whole run ahead, and this one lasts forever"
        yield Problem(("controller", "kind"), f"{cause}; use mpc, or give `time.duration` a length")
    if kind.needs_complete_metering and scenario.metering.partial:
        remedy = "remove `metering`, or use balance, mpc or objectnet"
        yield Problem(("metering",), f"{kind.__name__} needs timely measurements of every load; {remedy}")
    elif kind.area_only(settings.params) and scenario.metering.partial:
        cause = "an agent with only its own area's model cannot estimate the grid's state"
        yield Problem(("metering",), f"{cause}; remove `metering`, or use a controller that has the whole grid")
    if kind.knows_future:
        accepted.pop("future", None)
        if scenario.metering.partial and settings.kind not in BUILT_IN:
            message = f"cannot bind {kind.__name__}, which has `knows_future`; remove one of the two"
            yield Problem(("metering",), message)
        if scenario.simulators:
            yield Problem(("controller", "kind"), NO_FUTURE)
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values()):
        for name in settings.params.keys() - accepted.keys():
            remedy = suggest(name, accepted) if accepted else "it takes none"
            yield Problem(("controller", "params", name), f"{kind.__name__} has no such parameter; {remedy}")
        for name, parameter in accepted.items():
            if parameter.default is parameter.empty and name not in settings.params:
                yield Problem(("controller", "params"), f"{kind.__name__} needs {name}; add it")
    if settings.kind == "neural_mpc" and (settings.period or scenario.time.step) < 900:
        yield Problem(("controller", "period"), "neural_mpc plans in the forecast's slots; give it 15min or more")
    if settings.kind == POLICY:
        yield from check_policy_file(settings)
    elif settings.model is not None and not takes_model:
        yield Problem(
            ("controller", "model"),
            f"applies only to {', '.join(LEARNED)}, policy and experience, not to {settings.kind}; remove it",
        )
    elif settings.model is not None:
        try:
            context_estimator_of(settings) if issubclass(kind, Experience) else recipe_of(settings)
        except ModelError as error:
            yield Problem(("controller", "model"), f"{settings.model}: {error}")
    for name, message in kind.invalid_params(settings.params):
        yield Problem(("controller", "params", name), message)


def _check_repository(settings: ControllerSettings) -> Iterator[Problem]:
    try:
        if (contents := experience_of(settings)) and not contents.entries:
            causes = " ".join(contents.notes) or "`gridloop experience fill` fills it"
            yield Problem(("controller", "repository"), f"has no entry that can be used; {causes}")
    except InputError as error:
        yield Problem(("controller", "repository"), str(error))


def _check_three_phase(settings: ControllerSettings) -> Iterator[Problem]:
    """The problems of a controller that needs a balanced model of the grid."""
    kind, cause = controller_class(settings.kind), "does not work on a three-phase grid"
    if issubclass(kind, Experience):
        yield Problem(("controller", "kind"), f"{settings.kind} {cause}; use objectnet")
    elif settings.kind == "objectnet" and kind.area_only(settings.params):
        yield Problem(("controller", "params", "safety"), f"neighbours {cause}; use coordinator")
    elif kind.area_only(settings.params):
        yield Problem(("controller", "kind"), f"{kind.__name__} has `area_only`, which {cause}; remove it")
    elif settings.kind == "opf" and settings.params.get("branch_limit") == "power":
        yield Problem(("controller", "params", "branch_limit"), f"power {cause}; use current")


def filled_controller(scenario: Scenario, model: GridModel, problems: list[Problem]) -> tuple[ControllerSettings, int]:
    """The controller's settings with their defaults, and the number of agents that the scenario may refer to."""
    settings, grid = scenario.controller, model.grid
    if any(problem.key[:2] == ("controller", "kind") for problem in problems):
        return settings, MAX_AGENTS
    problems += check_areas(settings, grid)
    if not only_on_nodes(settings) and not any(problem.key[:2] == ("controller", "params") for problem in problems):
        unfit = controller_class(settings.kind).invalid_params_on(grid, settings.params)
        problems += [Problem(("controller", "params", name), message) for name, message in unfit]
    if len(grid.heat_pump) and not only_on_nodes(settings) and issubclass(controller_class(settings.kind), Experience):
        message = f"{settings.kind} has no model of a heat_pump; use objectnet, or remove the heat pumps from `add`"
        problems.append(Problem(("controller", "kind"), message))
    if grid.phases and not only_on_nodes(settings):
        problems += _check_three_phase(settings)
    areas, model_areas = settings.areas, model.own_areas()
    if model_areas and len(model_areas) <= MAX_AGENTS and settings.agents in (None, len(model_areas)):
        given_areas = areas or [AreaSettings()] * len(model_areas)
        if len(given_areas) == len(model_areas) and not any(area.buses for area in given_areas):
            areas = [
                area.model_copy(update={"buses": buses}) for area, buses in zip(given_areas, model_areas, strict=True)
            ]
    trained = trained_areas(settings) if settings.kind == POLICY else None
    agents = addressable = len(areas) if areas else settings.agents or trained or min(DEFAULT_AGENTS, len(grid.bus))
    if trained == 1 or (not only_on_nodes(settings) and not controller_class(settings.kind).distributed):
        named = [k for each in scenario.disturbances if each.target == "agent" for k in each.index or ()]
        named += [end for link in scenario.network.links for end in link.between if isinstance(end, int)]
        agents, addressable = 1, min(max([0, *named]) + 1, MAX_AGENTS)
        areas = settings.areas and [AreaSettings(node=settings.areas[0].node)]
    if agents > len(grid.bus):
        problems.append(Problem(("controller", "agents"), f"the grid has only {len(grid.bus)} buses; use fewer"))
    filled = {"agents": agents, "areas": areas, "period": settings.period or scenario.time.step}
    return settings.model_copy(update=filled), addressable
