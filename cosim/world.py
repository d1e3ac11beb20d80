"""A scenario made concrete: its grid, its profiles and its clock, checked against each other."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandapower as pp

from agents.areas import Area, split
from agents.catalog import controller_class
from agents.controller import ControllerError
from agents.grid import Grid
from agents.objective import Objective
from agents.objectnet.model import MAX_MODEL_BYTES, ModelError, open_model
from cosim.clock import DAY_MS, Clock, show, to_datetime, to_ms
from cosim.errors import InputError, Problem, suggest
from cosim.grids.library import Shapes, open_grid
from cosim.grids.tables import fold_scaling, grid_of, numbers
from cosim.profiles import Binding, Profiles, tariff_series
from cosim.scenario.model import ControllerSettings, Scenario
from cosim.scenario.values import show_seconds
from cosim.site import Site

MAX_STEPS = 100_000_000
DEFAULT_AGENTS = 3
FINEST_FORECAST_MS = 900_000
_NO_PROFILES_START = "2016-01-01"


@dataclass(frozen=True)
class World:
    scenario: Scenario
    """With every default filled in."""
    net: pp.pandapowerNet
    site: Site
    profiles: Profiles
    span_ms: tuple[int, int] | None
    """The time that all profiles cover, if there are any."""

    @property
    def grid(self) -> Grid:
        return self.site.grid

    @property
    def clock(self) -> Clock:
        return self.site.clock

    @property
    def objective(self) -> Objective:
        terms = self.scenario.objective
        return Objective(
            terms.wear_eur_per_kwh,
            terms.stored_eur_per_kwh,
            terms.unserved_eur_per_kwh,
            terms.max_loading_percent,
        )

    @property
    def period_steps(self) -> int:
        return round((self.scenario.controller.period or 0) * 1000) // self.clock.step_ms

    @property
    def forecast_step_ms(self) -> int:
        return max(self.period_steps * self.clock.step_ms, FINEST_FORECAST_MS)

    def areas(self) -> list[Area]:
        owner = split(self.grid, self.scenario.controller.agents or 1)
        times_s = self.period_steps * self.clock.step_ms / 1000, self.forecast_step_ms / 1000
        return [Area(number, owner, self.grid, self.objective, *times_s) for number in range(owner.max() + 1)]


def build_world(scenario: Scenario) -> World:
    """Raises InputError with all that does not fit."""
    problems = list(_check_controller(scenario))
    try:
        world = _build(scenario, problems)
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError([scenario._document.locate(problem) for problem in problems])
    return world


def _build(scenario: Scenario, problems: list[Problem]) -> World:
    try:
        net, shapes = open_grid(scenario.grid)
    except ValueError as error:
        raise InputError([Problem(("grid",), str(error))]) from error
    fold_scaling(net)
    grid = grid_of(net, scenario.objective.vm_pu)
    profiles = _own_profiles(net, grid, shapes)
    net.storage = net.storage.assign(p_mw=0.0, q_mvar=0.0, soc_percent=grid.storage.soc_percent)

    spans = [binding.series.edges_ms[[0, -1]] for bindings in profiles.bindings.values() for binding in bindings]
    span = (int(max(s[0] for s in spans)), int(min(s[1] for s in spans))) if spans else None
    clock = _clock(scenario, span, problems)
    site = Site(grid, clock, net)
    for number, disturbance in enumerate(scenario.disturbances):
        problems += [replace(p, key=("disturbances", number, *p.key)) for p in disturbance.check(site)]

    until_ms = clock.end_ms + round(scenario.forecast.horizon * 1000)
    for side in ("import", "export"):
        series = tariff_series(getattr(scenario.objective, f"{side}_eur_per_kwh"), clock, until_ms)
        profiles.bind(f"price.{side}_eur_per_kwh", Binding(series, np.zeros(1, int), np.zeros(1, int), np.ones(1)))

    start = to_datetime(clock.start_ms, clock.zone)
    time = {"start": start, "duration": clock.steps * clock.step_ms / 1000}
    filled = {
        "time": scenario.time.model_copy(update=time),
        "controller": _filled_controller(scenario, grid, problems),
    }
    return World(scenario.model_copy(update=filled), net, site, profiles, span)


def _own_profiles(net: pp.pandapowerNet, grid: Grid, shapes: Shapes | None) -> Profiles:
    sources = {
        "load.p_mw": ("p_mw", "_pload"),
        "load.q_mvar": ("q_mvar", "_qload"),
        "sgen.p_available_mw": ("p_mw", ""),
        "gen.p_mw": ("p_mw", ""),
    }
    prices = dict.fromkeys(("price.import_eur_per_kwh", "price.export_eur_per_kwh"), np.zeros(1))
    profiles = Profiles({"ext_grid.vm_pu": grid.ext_grid.vm_pu, **prices})
    for key, (column, suffix) in sources.items():
        table = key.split(".")[0]
        profiles.constant[key] = own = numbers(net[table], column) * grid[table].in_service
        if shapes is not None and "profile" in net[table]:
            columns = np.array([shapes.columns.get(f"{name}{suffix}", -1) for name in net[table].profile], int)
            rows = np.flatnonzero(columns >= 0)
            profiles.bind(key, Binding(shapes.series, rows, columns[rows], own[rows]))
    return profiles


def _clock(scenario: Scenario, span: tuple[int, int] | None, problems: list[Problem]) -> Clock:
    time, zone = scenario.time, ZoneInfo(scenario.time.zone)
    step_ms = round(time.step * 1000)
    start_ms = span[0] if span else int(np.datetime64(_NO_PROFILES_START, "ms").astype(int))
    if time.start is not None:
        try:
            start_ms = to_ms(time.start, zone)
        except ValueError as error:
            problems.append(Problem(("time", "start"), str(error)))
    if time.duration is None:
        steps = max(min(DAY_MS, span[1] - start_ms) // step_ms, 1) if span else 1
    else:
        steps, rest = divmod(round(time.duration * 1000), step_ms)
        if rest:
            message = f"is not a whole number of steps of {show_seconds(time.step)}; change one of the two"
            problems.append(Problem(("time", "duration"), message))
    if steps > MAX_STEPS:
        message = f"makes {steps:,} steps, past the limit of {MAX_STEPS:,}; shorten it or lengthen the step"
        raise InputError([Problem(("time", "duration"), message)])
    clock = Clock(start_ms, step_ms, max(steps, 1), zone)
    if span and not span[0] <= clock.start_ms < clock.end_ms <= span[1]:
        key = "duration" if span[0] <= clock.start_ms < span[1] else "start"
        message = (
            f"the run goes from {show(clock.start_ms, zone)} to {show(clock.end_ms, zone)}, but the profiles "
            f"cover only {show(span[0], zone)} to {show(span[1], zone)}; keep it within them"
        )
        problems.append(Problem(("time", key), message))
    return clock


def _check_controller(scenario: Scenario) -> Iterator[Problem]:
    settings = scenario.controller
    if round((settings.period or 0) * 1000) % round(scenario.time.step * 1000):
        step = show_seconds(scenario.time.step)
        yield Problem(("controller", "period"), f"must be a whole number of steps of {step}")
    try:
        kind = controller_class(settings.kind)
    except ControllerError as error:
        yield Problem(("controller", "kind"), str(error))
        return
    if inspect.isabstract(kind):
        yield Problem(("controller", "kind"), f"{kind.__name__} has no `step` method; add one")
    accepted = dict(list(inspect.signature(kind).parameters.items())[1:])
    takes_model = accepted.pop("model", None) if settings.kind == "objectnet" else None
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in accepted.values()):
        for name in settings.params.keys() - accepted.keys():
            remedy = suggest(name, accepted) if accepted else "it takes none"
            yield Problem(("controller", "params", name), f"{kind.__name__} has no such parameter; {remedy}")
        for name, parameter in accepted.items():
            if parameter.default is parameter.empty and name not in settings.params:
                yield Problem(("controller", "params"), f"{kind.__name__} needs {name}; add it")
    if settings.model is not None and not takes_model:
        yield Problem(("controller", "model"), f"applies only to objectnet, not to {settings.kind}; remove it")
    elif settings.model is not None:
        try:
            open_model(read_model(settings.model))
        except ModelError as error:
            yield Problem(("controller", "model"), f"{settings.model}: {error}")


def read_model(path: str) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"it is larger than the limit of {MAX_MODEL_BYTES // 2**20} MiB")
        return Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"it cannot be read: {error.strerror}") from error


def _filled_controller(scenario: Scenario, grid: Grid, problems: list[Problem]) -> ControllerSettings:
    settings = scenario.controller
    if any(problem.key[:2] == ("controller", "kind") for problem in problems):
        return settings
    agents = settings.agents or min(DEFAULT_AGENTS, len(grid.bus))
    if not controller_class(settings.kind).distributed:
        agents = 1
    if agents > len(grid.bus):
        problems.append(Problem(("controller", "agents"), f"the grid has only {len(grid.bus)} buses; use fewer"))
    return settings.model_copy(update={"agents": agents, "period": settings.period or scenario.time.step})
