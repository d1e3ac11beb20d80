"""Replays a finished run as its sensors read it: true values from its tables, sensor faults from its scenario."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.signals import BRANCH_FLOWS
from cosim.core.errors import InputError
from cosim.core.step import Commands, Conditions
from cosim.results.retention import read_kept
from cosim.results.setpoints import recorded_commands
from cosim.scenario.loading import open_document
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.environment import Environment
from cosim.simulation.loading import load_resolved
from cosim.simulation.meters import Meters
from cosim.simulation.result import Result
from cosim.simulation.sensors import Sensors
from cosim.simulation.switchgear import Switchgear


class RecordedStep(NamedTuple):
    """One step of a finished run. `previous` is the outcome of the step before, and `seen` has the readings."""

    conditions: Conditions
    previous: Signals
    seen: Signals
    commands: Commands
    outcome: Signals


def scenario_of_run(result: Result, overrides: Mapping[str, Any]) -> ResolvedScenario:
    """A finished run's scenario, without its controller, hardware and other simulators, which are not loaded."""
    if read_kept(result.folder) is not None:
        raise InputError(f"{result.folder}: its first steps were deleted; use the folder of its `gridloop hil replay`")
    if "operator" in result.summary and result.table("events").kind.isin(["trip", "disturb"]).any():
        raise InputError(f"{result.folder}: an operator has disturbed it; diagnose such a run with `diagnosis: true`")
    path = result.folder / "scenario.yaml"
    data = open_document(path)[0].data
    controller = data.get("controller", {}) if isinstance(data, dict) else {}
    alone = {"controller": {"kind": "local", "period": controller.get("period")}, "live": None, "expect": {}}
    return load_resolved(path, {**alone, "hardware": [], "simulators": [], **overrides}, real_time=True)


def recorded_steps(result: Result, resolved: ResolvedScenario) -> Iterator[RecordedStep]:
    """The run's steps in order. Raises InputError if its tables do not fit `resolved`."""
    grid, environment = resolved.grid, Environment(resolved)
    sensors, previous = Sensors(grid, resolved.clock.step_h), resolved.model.before_the_start()
    meters = Meters(resolved.metering, resolved.grid_context)
    tables = [
        _rows(result, name, columns, len(grid[name]))
        for name, columns in resolved.model.ports.recorded.items()
        # Older releases recorded fewer kinds of element, none of which has a sensor.
        if len(grid[name]) and name in result.tables
    ]
    nothing = {
        f"{name}.{column}": np.zeros(0) for name, columns in resolved.model.ports.recorded.items() for column in columns
    }
    commands = recorded_commands(result, resolved.grid_context)
    switchgear = Switchgear(resolved.grid_context)
    for step in range(result.summary["steps"]):
        rows = [next(table, None) for table in tables]
        if None in rows:
            raise InputError(f"{result.folder}: its tables end at step {step}, before its summary says; run it again")
        outcome = nothing | {key: values for row in rows for key, values in (row or {}).items()}
        conditions = switchgear.before(environment.conditions(step))
        conditions = replace(conditions, values=_as_recorded(resolved, conditions.values, outcome))
        seen = meters.read(sensors.read(conditions.values, previous))
        given = next(commands)
        yield RecordedStep(switchgear.operate(conditions, given), previous, seen, given, outcome)
        previous = outcome


def _as_recorded(resolved: ResolvedScenario, values: Signals, outcome: Signals) -> dict[str, Floats]:
    """The conditions with the recorded powers, which a device or another simulator may have provided."""
    grid, demand = resolved.grid, outcome["load.p_demand_mw"].copy()
    demand[grid.load.rows(grid.charger.index)] -= outcome["charger.p_mw"]
    pumps = grid.load.rows(grid.heat_pump.load)
    demand[pumps] = values["load.p_mw"][pumps]
    supplied = ~np.isnan(outcome["bus.vm_pu"][grid.bus.rows(grid.load.bus)])
    available = "sgen.p_available_mw"
    return {
        **values,
        "load.p_mw": demand,
        "load.q_mvar": np.where(supplied, outcome["load.q_mvar"], values["load.q_mvar"]),
        available: np.where(outcome["sgen.in_service"], outcome[available], values[available]),
        "gen.p_mw": np.where(
            np.isnan(outcome["gen.p_mw"]) | grid.gen.slack | (outcome["gen.in_service"] == 0),
            values["gen.p_mw"],
            outcome["gen.p_mw"],
        ),
        **{key: outcome[key] for key in ("gen.vm_pu", "ext_grid.vm_pu")},
    }


def _rows(result: Result, table: str, columns: tuple[str, ...], count: int) -> Iterator[dict[str, Floats]]:
    for part in result.parts(table):
        times = part["time"].to_numpy()
        if len(times) and (times == times[0]).sum() != count:
            raise InputError(
                f"{result.folder}: its table {table} does not fit the grid, which has changed since the run"
            )
        # Older releases did not record the branches' powers, which have no sensor.
        kept = [column for column in columns if f"{table}.{column}" not in BRANCH_FLOWS]
        blocks = {f"{table}.{column}": part[column].to_numpy().astype(float).reshape(-1, count) for column in kept}
        yield from ({key: block[row] for key, block in blocks.items()} for row in range(len(times) // count))
