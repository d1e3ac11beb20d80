"""Checks the scenario's `controller:` against the class that it names, and fills in its defaults."""

import inspect
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from agents.config.base import show_seconds
from agents.config.suggestions import suggest
from agents.experience.agent import Experience
from agents.experience.context_estimator import weights_of
from agents.generators import model as for_machines
from agents.interface.controller import Controller, ControllerError
from agents.interface.model_file import MAX_MODEL_BYTES, ModelError, open_weights
from agents.interface.registry import BUILT_IN, NotInstalled, controller_class
from agents.objectnet.model import open_model, shipped_model
from cosim.core.errors import InputError, Problem
from cosim.coupling.check import NO_FUTURE
from cosim.experience import repository
from cosim.models.base import GridModel
from cosim.scenario.areas import check_areas
from cosim.scenario.controller import MAX_AGENTS, OWN, SHIPPED, AreaSettings, ControllerSettings
from cosim.scenario.model import Scenario

DEFAULT_AGENTS = 3
OBJECTNETS, TUNED = ("objectnet", "neural_mpc"), ("pss", "dhp", "ctrnn")
LEARNED = OBJECTNETS + TUNED


def check_controller(scenario: Scenario) -> Iterator[Problem]:
    settings = scenario.controller
    if round((settings.period or 0) * 1000) % round(scenario.time.step * 1000):
        step = show_seconds(scenario.time.step)
        yield Problem(("controller", "period"), f"must be a whole number of steps of {step}")
    if only_on_nodes(settings):
        return
    if settings.kind == "neural_mpc" and find_spec("torch") is None:
        yield Problem(("controller", "kind"), "needs torch; in gridloop's folder, run: pip install '.[train]'")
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
    if kind.knows_future:
        accepted.pop("future", None)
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
    if settings.model is not None and not takes_model:
        yield Problem(
            ("controller", "model"),
            f"applies only to {', '.join(LEARNED)} and experience, not to {settings.kind}; remove it",
        )
    elif settings.model is not None:
        try:
            _discerner_of(settings) if issubclass(kind, Experience) else recipe_of(settings)
        except ModelError as error:
            yield Problem(("controller", "model"), f"{settings.model}: {error}")
    if settings.kind in TUNED or issubclass(kind, Experience):
        for name, message in kind.misfits(settings.params):  # type: ignore[attr-defined]
            yield Problem(("controller", "params", name), message)


def _check_repository(settings: ControllerSettings) -> Iterator[Problem]:
    try:
        if (contents := experience_of(settings)) and not contents.entries:
            causes = " ".join(contents.notes) or "`gridloop experience fill` fills it"
            yield Problem(("controller", "repository"), f"has no entry that can be used; {causes}")
    except InputError as error:
        yield Problem(("controller", "repository"), str(error))


def experience_of(settings: ControllerSettings) -> repository.Contents | None:
    """None unless the controller is `experience`, or a class derived from it. Raises InputError."""
    if settings.kind != "experience" and (settings.kind in BUILT_IN or only_on_nodes(settings)):
        return None
    kind = controller_class(settings.kind)
    return repository.read(settings.repository or [SHIPPED], kind.own) if issubclass(kind, Experience) else None


def _discerner_of(settings: ControllerSettings) -> bytes | None:
    """Raises ModelError."""
    content = read_model(settings.model) if settings.model else None
    weights_of(content)
    return content


def params_of(settings: ControllerSettings) -> dict[str, Any]:
    """The keyword arguments that each agent is made with."""
    if contents := experience_of(settings):
        return settings.params | {"repository": contents.packed(), "model": _discerner_of(settings)}
    return settings.params | ({"model": model_of(settings)} if settings.kind in LEARNED else {})


def model_of(settings: ControllerSettings) -> bytes:
    """Of a kind that is LEARNED."""
    if settings.model:
        return read_model(settings.model)
    if settings.kind in OBJECTNETS:
        return shipped_model()
    return for_machines.shipped_model("dhp-exciter" if settings.params.get("governor") is False else settings.kind)


def recipe_of(settings: ControllerSettings) -> dict[str, Any]:
    """Raises ModelError if the model cannot be run."""
    if settings.kind in OBJECTNETS:
        return open_model(model_of(settings)).recipe
    model = open_weights(model_of(settings), settings.kind)
    model.shaped(controller_class(settings.kind).shapes, for_machines.OPTIONAL)  # type: ignore[attr-defined]
    return model.recipe


def read_model(path: str) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"it is larger than the limit of {MAX_MODEL_BYTES // 2**20} MiB")
        return Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}") from error


def only_on_nodes(settings: ControllerSettings) -> bool:
    """Whether it is a class that the run neither has nor needs."""
    if settings.kind in BUILT_IN or settings.transport == "inproc" or OWN in settings.placement:
        return False
    try:
        controller_class(settings.kind)
    except ControllerError as error:
        return isinstance(error.__cause__, NotInstalled)
    return False


def declared_class(settings: ControllerSettings) -> type[Controller]:
    """The class that declares what the controller needs. For one that only nodes have, the interface's defaults."""
    return Controller if only_on_nodes(settings) else controller_class(settings.kind)


def filled_controller(scenario: Scenario, model: GridModel, problems: list[Problem]) -> tuple[ControllerSettings, int]:
    """With its defaults, and how many agents the rest of the scenario may speak of."""
    settings, grid = scenario.controller, model.grid
    if any(problem.key[:2] == ("controller", "kind") for problem in problems):
        return settings, MAX_AGENTS
    problems += check_areas(settings, grid)
    areas, natural = settings.areas, model.own_areas()
    if natural and len(natural) <= MAX_AGENTS and settings.agents in (None, len(natural)):
        undrawn = areas or [AreaSettings()] * len(natural)
        if len(undrawn) == len(natural) and not any(area.buses for area in undrawn):
            areas = [area.model_copy(update={"buses": buses}) for area, buses in zip(undrawn, natural, strict=True)]
    agents = spoken_of = len(areas) if areas else settings.agents or min(DEFAULT_AGENTS, len(grid.bus))
    if not only_on_nodes(settings) and not controller_class(settings.kind).distributed:
        named = [k for each in scenario.disturbances if each.target == "agent" for k in each.index or ()]
        named += [end for link in scenario.network.links for end in link.between if isinstance(end, int)]
        agents, spoken_of = 1, min(max([0, *named]) + 1, MAX_AGENTS)
        areas = settings.areas and [AreaSettings(node=settings.areas[0].node)]
    if agents > len(grid.bus):
        problems.append(Problem(("controller", "agents"), f"the grid has only {len(grid.bus)} buses; use fewer"))
    filled = {"agents": agents, "areas": areas, "period": settings.period or scenario.time.step}
    return settings.model_copy(update=filled), spoken_of
