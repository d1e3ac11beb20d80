"""A scenario's time series for training, split into training, validation and test weeks."""

from collections import Counter

import numpy as np

from agents.grid.arrays import Bools, Ints, Signals
from agents.grid.signals import PRICES, TEMPERATURE
from agents.learning.objectnet.history import History
from agents.powerflow.topology import TOPOLOGY, assemble, own_topology
from cosim.core.clock import to_datetime
from cosim.core.errors import InputError
from cosim.disturbances.stays import CARS
from cosim.scenario.model import ControllerSettings, Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.environment import whole_run
from cosim.simulation.forecast import error_factors

MAX_BUSES = 2000
MAX_VALUES = 100_000_000
OUTAGES = 2
_SERIES = (
    "load.p_mw",
    "load.q_mvar",
    "sgen.in_service",
    "storage.in_service",
    "gen.in_service",
    "gen.p_mw",
    *PRICES,
    *(f"charger.{column}" for column in CARS),
)
_CAPS = ("charger.cap_mw", "heat_pump.cap_mw")


def is_test_week(week: Ints) -> Bools:
    """ISO weeks that no model trains on, or is chosen by."""
    return week % 4 == 0


def is_validation_week(week: Ints) -> Bools:
    """ISO weeks on which the best model of a training is chosen."""
    return week % 8 == 2


def whole_span(resolved: ResolvedScenario) -> ResolvedScenario:
    """The scenario extended to all the time that its profiles cover, with one control decision in each step."""
    scenario = resolved.given
    grid, name, zone = resolved.grid, scenario.name, resolved.clock.zone
    if resolved.span_ms is None:
        raise InputError(f"{name}: has no profiles to learn from; give it some with `profiles`, `add` or `devices`")
    if unknown := ", ".join(table for table in grid.custom if len(grid[table])):
        raise InputError(f"{name}: training does not know of {unknown}; remove it from `add`")
    if not resolved.has_controls:
        raise InputError(f"{name}: has nothing to control, so there is nothing to learn")
    step_ms, (first, last) = resolved.forecast_step_ms, resolved.span_ms
    first += (resolved.clock.start_ms - first) % step_ms
    steps = (last - first) // step_ms
    if len(grid.bus) > MAX_BUSES or steps * (len(grid.load) + len(grid.line) + len(grid.switch)) > MAX_VALUES:
        raise InputError(f"{name}: is too large to train on; use a part of it, as a model runs on any grid")
    span = {"start": to_datetime(first, zone), "duration": steps * step_ms / 1000, "step": step_ms / 1000}
    # A disturbance at an offset stays where the scenario's own start puts it.
    disturbances = [
        each.model_copy(update={"at": to_datetime(each.start_ms(resolved.grid_context), zone)})
        if isinstance(each.at, float)
        else each
        for each in scenario.disturbances
    ]
    changes = {
        "time": scenario.time.model_copy(update=span),
        "controller": ControllerSettings(),
        "disturbances": disturbances,
        **resolved.profiles_from(first),
        "forecast": scenario.forecast.model_copy(update={"profiles": []}),
    }
    return resolve_scenario(scenario.model_copy(update=changes))


def history_of(resolved: ResolvedScenario, hold_out: bool = True) -> History:
    """A scenario's time series for training. Profiles too short to spare test and validation weeks are used whole."""
    clock, grid, values = resolved.clock, resolved.grid, whole_run(resolved)
    series = {key: values[key].astype(np.float32) for key in _SERIES}
    series |= {key: values[key].astype(np.float32) for key in _CAPS if key in values and np.isfinite(values[key]).any()}
    if len(grid.heat_pump):
        series[TEMPERATURE] = values[TEMPERATURE].astype(np.float32)
    series["sgen.p_available_mw"] = (values["sgen.p_available_mw"] * values["sgen.in_service"]).astype(np.float32)
    upstream = np.column_stack([values["ext_grid.vm_pu"] / grid.ext_grid.vm_pu, np.ones(clock.steps)])
    series["upstream"] = upstream[:, :1].astype(np.float32)
    edges, slots = clock.edges_ms(0, clock.steps), resolved.forecast_intervals
    local = clock.local(edges[:-1])
    week = local.isocalendar().week.to_numpy(int)

    def clear(allowed: Bools) -> Bools:
        """The steps whose next step's forecast, too, stays among the allowed ones."""
        ahead = np.cumsum(np.concatenate([[0], allowed, np.zeros(slots + 1)]))
        return ahead[slots + 1 : slots + 1 + len(allowed)] - ahead[: len(allowed)] == slots + 1

    training, validation = clear(~is_test_week(week) & ~is_validation_week(week)), clear(is_validation_week(week))
    if not (hold_out and training.any()):
        training, validation = np.ones(clock.steps, bool), np.zeros(clock.steps, bool)
    undisturbed = [resolved.profiles.sample(key, edges).sum(axis=1) for key in ("load.p_mw", "sgen.p_available_mw")]
    return History(
        area=resolved.areas()[0],
        time_s=edges[:-1] / 1000,
        series=series,
        undisturbed_mw=np.column_stack(undisturbed),
        day=clock.local_day(edges[:-1]),
        day_s=np.asarray(3600.0 * local.hour + 60 * local.minute + local.second),
        forecast_factor=error_factors(resolved, edges[:-1]),
        slots=slots,
        training=training,
        validation=validation,
        outages=_outages(resolved, {key: values[key][training] for key in TOPOLOGY[:3]}),
    )


def episode_of(
    resolved: ResolvedScenario, history: History, start: int, steps: int, controller: ControllerSettings
) -> Scenario:
    """The scenario of some steps of a `whole_span`, without the disturbances that have a fixed time."""
    scenario = resolved.scenario
    span = {
        "start": to_datetime(round(history.time_s[start] * 1000), resolved.clock.zone),
        "duration": steps * history.area.period_s,
    }
    changes = {
        "time": scenario.time.model_copy(update=span),
        "controller": controller,
        "disturbances": [each for each in scenario.disturbances if each.at is None],
    }
    return scenario.model_copy(update=changes)


def _outages(resolved: ResolvedScenario, states: Signals) -> tuple[Signals, ...]:
    """The most common switching states but the grid's own, among those that leave most of it supplied."""
    own = own_topology(resolved.grid)
    packed = np.hstack([values != own[key] for key, values in states.items()])
    first_of = {row.tobytes(): step for step, row in enumerate(packed) if row.any()}
    counts = Counter(row.tobytes() for row in packed if row.any())
    common = [{key: values[first_of[row]] for key, values in states.items()} for row, _ in counts.most_common(10)]
    return tuple(state for state in common if assemble(resolved.grid, own | state).size > len(resolved.grid.bus) / 2)[
        :OUTAGES
    ]


def weeks_used(resolved: ResolvedScenario, history: History) -> set[str]:
    """The ISO weeks that training or validation uses."""
    used = history.time_s[history.training | history.validation]
    return resolved.clock.weeks(resolved.profiles.data_times((used * 1000).astype(np.int64)))
