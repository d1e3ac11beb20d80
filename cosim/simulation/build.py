"""Resolves a scenario: opens its grid, reads its profiles, sets its clock, and checks them against each other."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from zoneinfo import ZoneInfo

import numpy as np

from agents.grid.areas import Area
from agents.grid.metering import Metering
from agents.grid.objective import Objective
from agents.grid.signals import SCHEDULE, TEMPERATURE, Use, columns_by_table, keys_with
from agents.grid.tables import Grid
from agents.interface.registry import BUILT_IN
from agents.powerflow.degradation import with_impedance
from cosim.core.clock import Clock, to_datetime
from cosim.core.errors import InputError, Problem, within
from cosim.core.series import Series
from cosim.core.step import Outcome
from cosim.disturbances.base import Block
from cosim.disturbances.degrade import degraded_grid
from cosim.disturbances.dimming import Dimming
from cosim.disturbances.schedule import schedules
from cosim.grids.context import GridContext
from cosim.grids.defaults import DEFAULT_LOADING_PERCENT
from cosim.grids.version import file_version
from cosim.models.base import GridModel, Physics, PhysicsSetup
from cosim.models.factory import model_class
from cosim.models.own_profiles import own_profiles
from cosim.models.ratings import check_limit_ranges, check_profiled, sized_for
from cosim.models.steady_state.prices import with_prices
from cosim.results.metrics import Metrics
from cosim.scenario.element_names import with_indices
from cosim.scenario.model import Scenario
from cosim.simulation.areas import owners
from cosim.simulation.controller_setup import declared_class
from cosim.simulation.learned_errors import check_error_models
from cosim.simulation.meters import metering_of
from cosim.simulation.period import clock_and_span, only_in_real_time
from cosim.simulation.point_lists.expansion import with_all_points
from cosim.simulation.policy_setup import POLICY, check_policy_fits
from cosim.simulation.validation.access import check_access
from cosim.simulation.validation.areas import check_area_only
from cosim.simulation.validation.controller import check_controller, filled_controller
from cosim.simulation.validation.fmu import check_fmus
from cosim.simulation.validation.hardware import check_hardware
from cosim.simulation.validation.phases import check_phases
from cosim.simulation.validation.schedule import check_schedule
from cosim.simulation.validation.simulators import check_simulators
from cosim.timeseries.alignment import standard_series, standard_span_ms
from cosim.timeseries.binding import Profile, bind_all, read_profile
from cosim.timeseries.climate import DefaultTemperature
from cosim.timeseries.load_shapes import bind_load_shapes
from cosim.timeseries.profiles import Binding, DailyTariff, Profiles, Source, tariff_series
from cosim.timeseries.schedule import bind_schedule
from cosim.timeseries.settings import ProfileSettings

if TYPE_CHECKING:
    from pandapower import pandapowerNet

FINEST_FORECAST_MS = 900_000
_last_opened: dict[str, tuple[GridModel, list[Problem]]] = {}


@dataclass(frozen=True)
class ResolvedScenario:
    """A checked scenario with its grid opened, its profiles read and its clock set. A run starts from one."""

    scenario: Scenario
    """With every default filled in."""
    given: Scenario
    """As it was passed to `resolve_scenario`."""
    model: GridModel
    grid_context: GridContext
    profiles: Profiles
    span_ms: tuple[int, int] | None
    """The time that all profiles cover, if there are any. Standard profiles count with their own year."""
    files: list[Profile]
    """The entries of the scenario's `profiles`, as read."""
    forecasts: Profiles
    """The forecasts from files. They are zero for the elements that have none."""
    forecast_files: list[Profile]
    """The entries of `forecast.profiles`, as read."""
    metering: Metering

    @property
    def net(self) -> "pandapowerNet":
        """The network as it is simulated. A run reads `grid_context.net`, which needs no pandapower."""
        return self.model.net

    @property
    def grid(self) -> Grid:
        return self.grid_context.grid

    @property
    def clock(self) -> Clock:
        return self.grid_context.clock

    @property
    def objective(self) -> Objective:
        terms = {term.name: getattr(self.scenario.objective, term.name) for term in fields(Objective)}
        if terms["max_loading_percent"] == "grid":
            terms["max_loading_percent"] = DEFAULT_LOADING_PERCENT
        return Objective(**terms)

    @property
    def is_instant(self) -> bool:
        """Whether it is a single power flow with batteries at their own set-points, which no lack of energy limits."""
        return self.scenario.time.duration is None

    @property
    def period_steps(self) -> int:
        """The number of steps in a control period."""
        return round((self.scenario.controller.period or 0) * 1000) // self.clock.step_ms

    @property
    def forecast_step_ms(self) -> int:
        """The length of a forecast interval: the control period, but at least 15 minutes."""
        return max(self.period_steps * self.clock.step_ms, FINEST_FORECAST_MS)

    @property
    def forecast_intervals(self) -> int:
        """The number of forecast intervals in the horizon."""
        return -(-round(self.scenario.forecast.horizon * 1000) // self.forecast_step_ms)

    @property
    def has_controls(self) -> bool:
        """Whether any device can take a set-point."""
        grid = self.grid
        tables = grid.sgen, grid.storage, grid.heat_pump, grid.trafo, grid.gen, grid.ext_grid
        return bool(len(grid.charger) or len(grid.heat_pump) or grid.custom) or any(
            (table.controllable & table.in_service).any() for table in tables
        )

    @property
    def has_imperfect_network(self) -> bool:
        """Whether packets can be lost or late, or a disturbance acts on the agents."""
        return not self.scenario.network.perfect or any(each.target == "agent" for each in self.scenario.disturbances)

    def profiles_from(self, start_ms: int) -> dict[str, Any]:
        """The scenario's `profiles` and `forecast` for a run that starts at `start_ms` and has the same data.

        A time in `align` refers to the run's start, so it must move with it.
        """
        moved = [file.from_later_start(start_ms - self.clock.start_ms) for file in self.files + self.forecast_files]
        forecast = self.given.forecast.model_copy(update={"profiles": moved[len(self.files) :]})
        return {"profiles": moved[: len(self.files)], "forecast": forecast}

    def physics(self) -> Physics:
        """The devices and the grid in their initial state."""
        degrades = self.degrades("storage") or self.degrades("line")
        setup = PhysicsSetup(self.clock, self.period_steps, self.is_instant, degrades, self.scenario.dynamics)
        return self.model.physics(setup)

    def initial_outcome(self) -> Outcome:
        """Stands in for the outcome of the step before the first: no measurements, and the devices as they begin."""
        return Outcome(self.model.before_the_start(), [])

    def metrics(self) -> Metrics:
        """The sums of cost, energy and violations, all at zero."""
        return self.model.metrics(self.objective, self.clock)

    def recorded_columns(self) -> dict[str, tuple[str, ...]]:
        """What a run records of each table."""
        columns = dict(self.model.ports.recorded)
        if self.degrades("storage"):
            columns["storage"] += ("e_mwh",)
        for key in keys_with(Use.RECORDED_WITH_CARS) if self.cars_can_lack else ():
            table, column = key.split(".")
            columns[table] += (column,)
        return columns | (columns_by_table(SCHEDULE) if self.has_schedule else {})

    @property
    def has_schedule(self) -> bool:
        """Whether a deviation from a schedule at the substation has a price."""
        return self.scenario.objective.deviation_eur_per_kwh > 0

    @property
    def dims(self) -> bool:
        """Whether the scenario has a `dimming` disturbance."""
        return any(isinstance(each, Dimming) for each in self.scenario.disturbances)

    @property
    def cars_can_lack(self) -> bool:
        """Whether a car can leave with less energy than it needs."""
        return self.dims or bool(self.model.cars)

    def known_grid(self) -> Grid:
        """The grid as the controllers know it: with the degradation that is `reported`, and without the rest."""
        scenario, block = self.scenario, Block(self.grid_context, self.clock.edges_ms(0, 1), {})
        reported = schedules(
            scenario.disturbances, scenario.seed, self.grid_context, lambda x: x.kind == "degrade" and x.reported
        )
        for schedule in reported:
            schedule.apply(block)
        return degraded_grid(self.grid, {key: rows[0] for key, rows in block.values.items()}) if reported else self.grid

    def degrades(self, target: str) -> bool:
        """Whether a `degrade` disturbance acts on the table `target`."""
        return any(each.kind == "degrade" and each.target == target for each in self.scenario.disturbances)

    @cached_property
    def controller_is_exempt(self) -> bool:
        """Whether the scenario has a `metering` that does not bind its controller, which knows the future anyway."""
        return self.metering.partial and declared_class(self.scenario.controller).knows_future

    def areas(self, metered: bool = False) -> list[Area]:
        """Each agent's area of the grid. With `metered`, the metering binds it whatever the controller is."""
        grid, metering = self.known_grid(), Metering()
        if metered or not self.controller_is_exempt:
            grid = with_impedance(grid, np.full(len(grid.line), 1 / (1 + self.scenario.metering.model_error)))
            metering = self.metering
        owner = owners(self.scenario.controller, self.grid)
        times_s = self.period_steps * self.clock.step_ms / 1000, self.forecast_step_ms / 1000
        known = grid, self.objective, *times_s, self.model.machines, self.clock.end_ms / 1000
        step_s, lossy = self.clock.step_ms / 1000, self.scenario.network.lossy
        return [Area(k, owner, *known, step_s=step_s, lossy=lossy, metering=metering) for k in range(owner.max() + 1)]


def resolve_scenario(scenario: Scenario, real_time: bool = False) -> ResolvedScenario:
    """Open the scenario's grid, read its profiles and fill in its defaults. Raises InputError with every problem.

    Only with `real_time`, for a run that keeps to the wall clock, may it start `now` or last `forever`.
    """
    if not real_time and (problems := list(only_in_real_time(scenario.time))):
        raise InputError([scenario._document.locate(problem) for problem in problems])
    given, kind = scenario, model_class(scenario.grid, scenario.phases)
    scenario = kind.with_defaults(scenario)
    if scenario.controller.kind == "none":
        idle = scenario.controller.model_copy(update={"kind": kind.controllers[0]})
        scenario = scenario.model_copy(update={"controller": idle})
    problems = [*_check_kinds(scenario, kind), *check_phases(scenario, kind), *check_controller(scenario)]
    problems += [*check_access(scenario), *check_simulators(scenario)]
    try:
        resolved = _build(_open_model(kind, scenario, problems), scenario, given, problems)
        if not problems:
            dynamic = resolved.model.machines is not None
            problems += check_area_only(resolved.scenario.controller, resolved.grid, dynamic, resolved.areas)
        if scenario.controller.kind == POLICY and not problems:
            known = resolved.areas(), resolved.model.ports, resolved.forecast_intervals
            problems += check_policy_fits(scenario.controller, *known)
    except InputError as error:
        problems += error.problems
    if problems:
        raise InputError([scenario._document.locate(problem) for problem in problems])
    return resolved


def _build(model: GridModel, scenario: Scenario, given: Scenario, problems: list[Problem]) -> ResolvedScenario:
    net, grid = model.plain_net, model.grid
    scenario = with_indices(scenario, net)
    profiles = own_profiles(net, grid, model.shapes)
    zone = ZoneInfo(scenario.time.zone)
    files = _read_profiles(scenario.profiles, ("profiles",), model, zone, problems)
    forecast_files = _read_profiles(scenario.forecast.profiles, ("forecast", "profiles"), model, zone, problems)
    clock, span = clock_and_span(
        scenario.time, standard_span_ms(zone) if profiles.bindings else None, list(files.values()), problems
    )
    _move_to_run(profiles, clock)
    # As in OpenDSS, a single power flow has the powers that the feeder gives its elements.
    is_snapshot = scenario.time.duration is None and span is None
    bind_load_shapes(profiles, () if is_snapshot else model.load_shapes, clock)
    profiles.bind(TEMPERATURE, Binding.grid_wide(DefaultTemperature(zone)))

    until_ms = clock.end_ms + round(scenario.forecast.horizon * 1000)
    for side in ("import", "export"):
        tariff = getattr(scenario.objective, f"{side}_eur_per_kwh")
        series: Source = DailyTariff(tariff, clock) if clock.endless else tariff_series(tariff, clock, until_ms)
        profiles.bind(f"price.{side}_eur_per_kwh", Binding.grid_wide(series))

    forecasts = Profiles({key: np.zeros_like(values) for key, values in profiles.constant.items()})
    for place, read, bound in ((("profiles",), files, profiles), (("forecast", "profiles"), forecast_files, forecasts)):
        for problem in bind_all(list(read.values()), bound, clock):
            problems.append(replace(problem, key=(*place, list(read)[int(problem.key[0])], *problem.key[1:])))
    bind_schedule(profiles, scenario.objective.schedule_mw, clock, until_ms)
    problems += check_profiled(net, grid, profiles, scenario.devices, model.zero_scaled)

    grid = sized_for(net, grid, profiles, scenario.devices)
    problems += check_limit_ranges(grid, scenario.devices)
    if scenario.objective.peak_eur_per_kw and not grid.ext_grid.in_service.any():
        problems.append(Problem(("objective", "peak_eur_per_kw"), "the grid has no ext_grid to import from; remove it"))
    profiles, objective = with_prices(profiles, grid, clock, scenario.objective)
    model = replace(model, grid=grid)
    controller, agents = filled_controller(scenario, model, problems)
    ports = model.ports.with_meters() if scenario.metering.partial else model.ports
    if not any(problem.key[:2] == ("controller", "kind") for problem in problems):
        ports = ports.with_locks() if declared_class(controller).observes_locks else ports
    grid_context = GridContext(net, grid, clock, agents, ports, model.title, model.f_hz)
    metering = metering_of(scenario.metering, grid_context, problems)
    problems += [*model.check(scenario, grid_context), *check_schedule(scenario, grid_context)]
    for key in ("disturbances", "simulators"):
        for number, entry in enumerate(getattr(scenario, key)):
            if not any(problem.key == (key, number, "kind") for problem in problems):
                problems += within((key, number), entry.check(grid_context))
    problems += check_error_models(scenario.forecast)
    for each in () if problems else scenario.disturbances:
        each.bind(profiles, grid_context)
    problems += check_fmus(scenario, clock.step_ms)
    scenario = with_all_points(scenario, grid_context, problems)
    problems += check_hardware(scenario, grid_context)
    if scenario.diagnosis:
        from cosim.simulation.validation.diagnosis import check_diagnosis  # The diagnoser is slow to import.

        problems += within(("diagnosis",), check_diagnosis(scenario.diagnosis, model, grid_context))
    if scenario.identification:
        from cosim.simulation.validation.identification import check_identification

        problems += within(("identification",), check_identification(scenario.identification, model, grid_context))
    problems += within(("network",), scenario.network.check(agents))

    start = to_datetime(clock.start_ms, clock.zone)
    # A single power flow keeps its blank duration where that matters, so that its stored scenario repeats it.
    single = is_snapshot and (grid.storage.p_mw.any() or bool(model.load_shapes))
    duration_s = math.inf if clock.endless else clock.steps * clock.step_ms / 1000
    time = {"start": start, "duration": None if single else duration_s}
    filled = {"time": scenario.time.model_copy(update=time), "controller": controller, "objective": objective}
    return ResolvedScenario(
        scenario.model_copy(update=filled),
        given,
        model,
        grid_context,
        profiles,
        span,
        list(files.values()),
        forecasts,
        list(forecast_files.values()),
        metering,
    )


def _open_model(kind: type[GridModel], scenario: Scenario, problems: list[Problem]) -> GridModel:
    """A copy of the scenario's grid model. The last model is cached, as a study's cases mostly share their grid."""
    file_versions = [
        file_version(name) for name in (scenario.grid, scenario.dynamics and scenario.dynamics.dyr) if name
    ]
    objective = scenario.objective
    priced = objective.peak_eur_per_kw > 0, objective.deviation_eur_per_kwh > 0
    limits = objective.vm_pu, objective.max_loading_percent, priced
    phases = scenario.phases, scenario.phase_seed, scenario.objective.max_unbalance_percent
    key = repr((scenario.grid, file_versions, scenario.dynamics, scenario.add, scenario.devices, limits, phases))
    # The file of a user's device kind may have changed.
    if (cached := _last_opened.get(key)) is None or any(entry.is_custom for entry in scenario.add):
        found: list[Problem] = []
        try:
            cached = kind.open(scenario, found), found
        except InputError:
            problems += found
            raise
        _last_opened.clear()
        _last_opened[key] = cached
    model, found = cached
    problems += found
    return replace(model, grid=copy.deepcopy(model.grid))


def _check_kinds(scenario: Scenario, kind: type[GridModel]) -> Iterator[Problem]:
    if (controller := scenario.controller.kind) in BUILT_IN and controller not in kind.controllers:
        remedy = f"use one of {', '.join(kind.controllers)}"
        yield Problem(("controller", "kind"), f"{controller} does not work on {kind.title}; {remedy}")
    for number, each in enumerate(scenario.disturbances):
        if each.kind in kind.lacks:
            remedy = "remove it, or use another grid"
            yield Problem(("disturbances", number, "kind"), f"{kind.title} has no {each.kind}; {remedy}")


def _read_profiles(
    entries: list[ProfileSettings], place: tuple[str, ...], model: GridModel, zone: ZoneInfo, problems: list[Problem]
) -> dict[int, Profile]:
    """The entries that can be read, by their number. `place` is the key of their list in the scenario."""
    files = {}
    for number, entry in enumerate(entries):
        try:
            files[number] = read_profile(entry, model.plain_net, model.grid, zone)
        except InputError as error:
            problems += within((*place, number), error.problems)
    return files


def _move_to_run(standard: Profiles, clock: Clock) -> None:
    """Moves the standard profiles to the run's year and zone."""
    for bindings in standard.bindings.values():
        bindings[:] = [replace(each, series=standard_series(cast(Series, each.series), clock)) for each in bindings]
