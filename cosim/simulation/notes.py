"""What a user should know of a run before trusting its figures."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from agents.config.base import show_seconds
from agents.generators.gain_schedule import gain_at, loading_pu
from agents.interface.model_file import open_weights
from agents.interface.registry import BUILT_IN, SWITCHING_KINDS
from cosim.core.clock import DAY_MS
from cosim.core.elements import spans
from cosim.disturbances.dimming import Dimming
from cosim.disturbances.ev_charging import EvCharging
from cosim.disturbances.learned_model import open_learned
from cosim.disturbances.schedule import names, schedules
from cosim.scenario.element_names import label_notes
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.controller_setup import OBJECTNETS, TUNED, declared_class, experience_of, model_of, recipe_of
from cosim.simulation.flexible_demand import profiled_devices
from cosim.simulation.policy_setup import POLICY
from cosim.simulation.validation.fmu import fmu_notes
from hil.drivers import missing_extra


def notes(resolved: ResolvedScenario) -> Iterator[str]:
    """The notes for a run's summary that are known before its first step."""
    settings, clock = resolved.scenario.controller, resolved.clock
    disturbances: list[Any] = resolved.scenario.disturbances
    declared = declared_class(settings)
    yield from resolved.model.notes
    if resolved.model.load_shapes and resolved.is_instant:
        yield "This is one power flow at the feeder's own powers; with a `time.duration`, its load shapes apply."
    for file in resolved.files + resolved.forecast_files:
        yield from file.notes
    for path in resolved.scenario.forecast.model or ():
        yield from (f"The forecast's model {Path(path).name} {note}" for note in open_learned(path).notes(clock))
    entries = *resolved.scenario.profiles, *disturbances
    if not len(resolved.grid.heat_pump) and any(entry.target == "weather" for entry in entries):
        yield "The grid has no heat pump, so the outdoor temperature changes nothing."
    sgen = resolved.grid.sgen
    if (clipped := resolved.profiles.peak("sgen.p_available_mw") > 1.01 * sgen.sn_mva + 1e-12).any():
        yield f"The profile of sgen {spans(sgen.index[clipped])} passes its rating, which cuts it off; see `devices`."
    if resolved.scenario.realtime.max_disk_gb and not clock.endless:
        yield "The run has an end, so all its steps are kept, whatever `realtime.max_disk_gb` says."
    yield from label_notes(resolved.scenario)
    for schedule in schedules(disturbances, resolved.scenario.seed, resolved.grid_context):
        yield from schedule.notes()
    yield from _dimming_notes(resolved)
    yield from _schedule_notes(resolved)
    yield from _network_notes(resolved)
    yield from _write_period_notes(resolved.scenario)
    yield from fmu_notes(resolved.scenario, clock.step_ms)
    if contents := experience_of(settings):
        yield from contents.notes
    if declared.knows_future and any(x.kind == "degrade" and not x.reported for x in disturbances):
        yield f"{settings.kind} plans on the grid's data, without `degrade`, so it is no bound here; see `reported`."
    knows_only_built_in = settings.kind in BUILT_IN and settings.kind != POLICY
    if declared.uses_network and knows_only_built_in and (custom := ", ".join(resolved.grid.custom)):
        yield f"{settings.kind} does not know of {custom}: it gives it no set-point, and plans without its power."
    may_switch = settings.kind not in BUILT_IN or settings.kind in SWITCHING_KINDS
    # Fixed settings are not meant to change anything.
    if declared.uses_network and not (resolved.has_controls or may_switch):
        yield f"The grid has nothing to control, so {settings.kind} changes nothing."
    elif settings.kind in OBJECTNETS:
        recipe = recipe_of(settings)
        days = np.append(np.arange(clock.start_ms, end_ms := clock.surveyed.end_ms, DAY_MS), end_ms - 1)
        weeks = clock.weeks(resolved.profiles.data_times(days))
        if training_weeks := sorted(weeks.intersection(recipe.get("weeks", ()))):
            named = ", ".join(training_weeks[:4]) + (
                f" and {len(training_weeks) - 4} more" if len(training_weeks) > 4 else ""
            )
            what = "dates" if weeks == clock.weeks(days) else "profile days"
            yield f"The run's {what} overlap the model's training ({named}); for a fair test, use other weeks."
        if (period_s := recipe.get("period_s", settings.period)) != settings.period:
            trained, used = show_seconds(period_s or 0), show_seconds(settings.period or 0)
            yield f"The model was trained for a control period of {trained}, and this run's is {used}."
    elif settings.kind in TUNED and (grid := recipe_of(settings).get("grid")) != Path(resolved.scenario.grid).name:
        remedy = f"`gridloop train --method {settings.kind}` makes one for this grid"
        yield f"The model of {settings.kind} was made for {grid}, and may do harm here; {remedy}."
    if settings.kind == "dhp" and resolved.model.machines is not None:
        gains = open_weights(model_of(settings), "dhp").weights.get("schedule")
        if (gain := gain_at(gains, loading_pu(resolved.model.machines))) < 1:
            yield (
                f"At this loading, dhp's gain schedule scales its signals by {gain:.2g}; "
                "to use them in full, train a model with these `--loadings`."
            )


def _dimming_notes(resolved: ResolvedScenario) -> Iterator[str]:
    """A note for each `dimming` whose loads have no charger and no heat pump."""
    if not resolved.dims:
        return
    context, disturbances = resolved.grid_context, resolved.scenario.disturbances
    dimmable = profiled_devices(context.net)
    for each in disturbances:
        if isinstance(each, EvCharging):
            dimmable[each.rows(context)] = True
    for each, name in zip(disturbances, names(disturbances), strict=True):
        if isinstance(each, Dimming) and not dimmable[each.rows(context)].any():
            yield (
                f'The disturbance "{name}" has no effect, as none of its loads is a charger or a heat pump; '
                'add some, or give such loads the `type` "charger" or "heat_pump" in the grid.'
            )


def _schedule_notes(resolved: ResolvedScenario) -> Iterator[str]:
    if not resolved.has_schedule:
        return
    scenario, settings = resolved.scenario, resolved.scenario.controller
    declared = declared_class(settings)
    targets = [entry.target for entry in scenario.profiles] + [each.target for each in scenario.disturbances]
    if not scenario.objective.schedule_mw and "schedule" not in targets:
        yield "The scenario has no schedule and no redispatch order, so `deviation_eur_per_kwh` is charged on nothing."
    elif settings.kind in BUILT_IN.keys() - {POLICY} and not declared.follows_schedule:
        yield f"{settings.kind} does not read the schedule, but pays for its deviations."


def _network_notes(resolved: ResolvedScenario) -> Iterator[str]:
    settings, network = resolved.scenario.controller, resolved.scenario.network
    declared, name = declared_class(settings), settings.kind.rpartition(":")[2]
    if not declared.uses_network:
        if resolved.has_imperfect_network:
            yield f"{name} needs no communication, so `network`, partitions and crashes have no effect on it."
        return
    if resolved.grid_context.agents > (settings.agents or 1):
        yield f"{name} is central, and is agent 0. What the scenario says of other agents has no effect."
    if declared.copies > 1 and network.copies is None and not network.perfect:
        remedy = "set `network.copies` to compare them on equal terms"
        yield f"{name} sends {declared.copies} copies of each packet, and the built-in controllers one; {remedy}."


def _write_period_notes(scenario: Scenario) -> Iterator[str]:
    """A note for each real device that would miss set-points on which the controller counts."""
    settings = scenario.controller
    period_s = (settings.period or 0) / scenario.realtime.speed
    for device in scenario.hardware if declared_class(settings).needs_each_setpoint else ():
        if device.period_s > 1.001 * period_s and any(point.send and point.is_power for point in device.wired):
            yield (
                f"{settings.kind} decides every {period_s:.3g} s of the wall clock, but {device.name} is written to "
                f"only every {device.period_s:.3g} s, so its power may oscillate; shorten the device's `period`, or "
                "lengthen `controller.period`."
            )


def without_hardware(scenario: Scenario) -> list[str]:
    """A note that the scenario's hardware is not used, if it has any, and one for each extra that it lacks."""
    names = ", ".join(device.name for device in scenario.hardware)
    missing = dict.fromkeys(missing_extra(device.protocol, type(device)) for device in scenario.hardware)
    unused = f"The hardware ({names}) is not used; only `gridloop hil run` opens it."
    return [unused, *(f"The protocol {each}" for each in missing if each)] if names else []
