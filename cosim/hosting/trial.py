"""One trial of a hosting search, on a study's worker: an ordinary run of some days or of all, with results by day."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from agents.grid.arrays import Floats, Signals
from agents.grid.objective import (
    BRANCHES,
    KWH_PER_MWH,
    LOADING_TOLERANCE_PU,
    UNBALANCE_TOLERANCE_PU,
    VOLTAGE_TOLERANCE_PU,
    Excess,
    source_tolerance_mva,
)
from agents.grid.signals import by_phase
from agents.grid.tables import Grid
from cosim.core.clock import DAY_MS, Clock, to_datetime
from cosim.core.errors import RunFailed, RunStopped
from cosim.core.step import Commands, Conditions, Outcome, StepBlock
from cosim.hooks.standard import standard_hooks
from cosim.hosting.kinds import KINDS, curtailed_mw
from cosim.results.violations import DIVERGED, UNSERVED
from cosim.running.runner import execute
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.hooks import RunHook
from cosim.simulation.run import Simulation

TASK, ANSWER = "cosim.hosting.trial:perform", "answer"
VOLTAGE_SCALE_PU = 0.05
"""A voltage's distance from its limit is divided by this, to compare it with a loading's in pu of the rating."""
LEAD_PERIODS = 4
"""The control periods that are run before a day, on a grid whose devices store nothing."""


class Trial(msgspec.Struct, frozen=True):
    """The input of a trial, besides its scenario."""

    kind: str
    new: int
    """The number of new devices."""
    days: list[int] | None
    """The days to run, counted from 0. None means the whole period in one run."""


class Limit(msgspec.Struct, frozen=True):
    """The limit of one element, and the value that it had at one time. What does not apply is None."""

    quantity: str
    target: str | None = None
    index: int | None = None
    limit: float | None = None
    worst: float | None = None
    time_ms: int | None = None


class Day(msgspec.Struct, frozen=True):
    """The outcome of 24 hours of a run."""

    excess: list[float]
    """For high voltage, low voltage, loading, the power of sources and, on a three-phase grid, unbalance: how far
    the worst element went beyond its limit and the tolerance. It is negative within all limits, and infinite if load
    lost its supply."""
    nearest: Limit
    """The limit with the largest excess."""
    lost: float
    asked: float
    """The service that is asked of the new devices. `lost` is the service that is lost; see `HostedKind.service`."""
    curtailed_kwh: float


class Answer(msgspec.Struct, frozen=True):
    """A worker's answer to a trial."""

    days: dict[int, Day] = {}
    notes: list[str] = []
    error: str = ""


def day_steps(clock: Clock) -> int:
    """The number of steps that count as one day."""
    return max(DAY_MS // clock.step_ms, 1)


def perform(resolved: ResolvedScenario, folder: Path, encoded: bytes) -> dict[str, bytes]:
    """The task of a `Job`: runs the `Trial` in `encoded`, and returns its `Answer`."""
    trial, days, notes = msgspec.msgpack.decode(encoded, type=Trial), dict[int, Day](), []
    try:
        for first, judged, end in _stretches(resolved, trial.days):
            part = _part(resolved, first, end)
            judge = _DailyJudge(trial, first, judged, days)
            hooks, out = [*standard_hooks(part), judge], Path(tempfile.mkdtemp(dir=folder))
            simulation = Simulation(part, out, hooks, tables=False, standalone=False)
            notes = execute(simulation, time.perf_counter(), report=False).summary["notes"]
    except RunFailed as failure:
        return {ANSWER: msgspec.msgpack.encode(Answer(error=failure.result.summary["error"]))}
    return {ANSWER: msgspec.msgpack.encode(Answer(days, notes))}


def _stretches(resolved: ResolvedScenario, days: list[int] | None) -> list[list[int]]:
    """For each run: its first step, its first step that is judged, and the step after its last."""
    grid, steps, length = resolved.grid, resolved.clock.steps, day_steps(resolved.clock)
    if days is None:
        return [[0, 0, steps]]
    stores = len(grid.storage) or len(grid.charger) or len(grid.heat_pump) or grid.custom
    lead = length if stores or grid.trafo.controllable.any() else LEAD_PERIODS * resolved.period_steps
    stretches: list[list[int]] = []
    for start in sorted(day * length for day in days):
        if not stretches or start > stretches[-1][2]:
            first = max(start - lead, 0)
            stretches.append([first - first % resolved.period_steps, start, 0])
        stretches[-1][2] = min(start + length, steps)
    return stretches


def _part(resolved: ResolvedScenario, first: int, end: int) -> ResolvedScenario:
    """The scenario from step `first` to before step `end`. A disturbance at an offset keeps its date."""
    whole, scenario = resolved.clock, resolved.scenario
    if (first, end) == (0, whole.steps):
        return resolved
    clock = replace(whole, start_ms=whole.start_ms + first * whole.step_ms, steps=end - first)
    disturbances = [
        each.model_copy(update={"at": to_datetime(each.start_ms(resolved.grid_context), clock.zone)})
        if isinstance(each.at, float) or (each.at is None and each.rate is None and each.duration is not None)
        else each
        for each in scenario.disturbances
    ]
    span = {"start": to_datetime(clock.start_ms, clock.zone), "duration": clock.steps * clock.step_ms / 1000}
    scenario = scenario.model_copy(update={"time": scenario.time.model_copy(update=span), "disturbances": disturbances})
    return replace(resolved, scenario=scenario, grid_context=replace(resolved.grid_context, clock=clock))


class _DailyJudge(RunHook):
    """Puts a `Day` into `days` for each day from step `judged` on. The run's step 0 is step `first` of the period."""

    needs_each_step = False

    def __init__(self, trial: Trial, first: int, judged: int, days: dict[int, Day]) -> None:
        self._trial, self._first, self._judged, self._days = trial, first, judged, days
        self._kind, self._rows = KINDS[trial.kind], list[Signals]()

    def solved(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        values = {key: outcome.values[key][None] for key in (*_KEYS, *self._kind.keys) if key in outcome.values}
        self.recorded_block(StepBlock(conditions.step, 1, values, {}))

    def recorded_block(self, outcomes: StepBlock) -> None:
        clock, keys = self.run.resolved.clock, [key for key in (*_KEYS, *self._kind.keys) if key in outcomes.values]
        start, last = max(outcomes.first, self._judged - self._first), outcomes.first + outcomes.count
        while start < last:
            end_of_day = min(start + day_steps(clock) - (self._first + start) % day_steps(clock), clock.steps)
            rows = slice(start - outcomes.first, end_of_day - outcomes.first)
            self._rows.append({key: outcomes.values[key][rows].copy() for key in keys})
            if end_of_day <= last:
                self._judge(end_of_day)
            start = end_of_day

    def _judge(self, end: int) -> None:
        """The day that ends before the run's step `end`."""
        grid, clock, step = self.run.resolved.grid, self.run.resolved.clock, self._first + end - 1
        steps = {key: np.concatenate([rows[key] for rows in self._rows], dtype=float) for key in self._rows[0]}
        times_ms = clock.edges_ms(end - len(steps["bus.vm_pu"]), len(steps["bus.vm_pu"]))
        excess, nearest = _worst(grid, steps, times_ms.tolist())
        lost, asked = (float(x.sum()) for x in self._kind.service(grid, steps, self._trial.new, clock.step_h))
        new_inverters = self._trial.new if self._trial.kind == "pv" else 0
        curtailed_kwh = float(curtailed_mw(grid, steps, new_inverters).sum()) * clock.step_h * KWH_PER_MWH
        self._days[step // day_steps(clock)], self._rows = Day(excess, nearest, lost, asked, curtailed_kwh), []


_KEYS = (
    "bus.vm_pu",
    *by_phase("bus.vm_pu"),
    "bus.unbalance_percent",
    "load.supplied_share",
    *(f"{table}.loading_percent" for table in BRANCHES),
    *(f"{table}.{column}" for table in ("ext_grid", "gen") for column in ("p_mw", "q_mvar")),
    "gen.in_service",
    "load.p_demand_mw",
    "sgen.p_mw",
    "sgen.p_available_mw",
)


def _worst(grid: Grid, steps: Signals, times_ms: list[int]) -> tuple[list[float], Limit]:
    """`Day.excess` and `Day.nearest` of (steps, elements) outcomes."""
    dead, kinds = np.isnan(steps["bus.vm_pu"]), 5 if grid.phases else 4
    demand_mw = np.tile(grid.fixed_demand_mw, (len(dead), 1)).astype(float)
    np.add.at(demand_mw.T, grid.bus.rows(grid.load.bus), steps["load.p_demand_mw"].clip(min=0).T)
    if (diverged := dead.all(axis=1)).any():
        return [np.inf] * kinds, Limit(DIVERGED, "grid", time_ms=times_ms[diverged.argmax()])
    if grid.phases:
        step, row = np.nonzero((steps["load.supplied_share"] < 1) & (steps["load.p_demand_mw"] > 0))
        dead[step, grid.bus.rows(grid.load.bus[row])] = True
    if (unserved := dead & (demand_mw > 0)).any():
        step, row = np.argwhere(unserved)[0]
        return [np.inf] * kinds, Limit(UNSERVED, "bus", int(grid.bus.index[row]), time_ms=times_ms[step])
    excess, nearest = [-np.inf] * kinds, Limit("none")
    for group, target, quantity, limits, beyond in _distances(grid, steps):
        if (beyond := np.nan_to_num(beyond, nan=-np.inf, neginf=-np.inf)).size:
            step, row = np.unravel_index(beyond.argmax(), beyond.shape)
            if beyond[step, row] > max(excess):
                value, index = float(steps[f"{target}.{quantity}"][step, row]), int(grid[target].index[row])
                nearest = Limit(quantity, target, index, float(limits[row]), value, times_ms[step])
            excess[group] = max(excess[group], float(beyond[step, row]))
    if Excess.of(grid, steps).violated(grid).any() != (max(excess) > 0) and abs(max(excess)) > 1e-9:
        raise RunStopped("a limit is violated that the hosting search does not know")
    return excess, nearest


def _distances(grid: Grid, steps: Signals) -> Iterator[tuple[int, str, str, Floats, Floats]]:
    """For each kind of limit: its place in `Day.excess`, its table and column, the limits, and the signed excesses."""
    vm_pu, bus = steps["bus.vm_pu"], grid.bus
    for key in by_phase("bus.vm_pu") if grid.phases else ["bus.vm_pu"]:
        for group, sign, limits in ((0, 1, bus.max_vm_pu), (1, -1, bus.min_vm_pu)):
            beyond_pu = sign * (steps[key] - limits) - VOLTAGE_TOLERANCE_PU
            yield group, "bus", key.partition(".")[2], limits, beyond_pu / VOLTAGE_SCALE_PU
    if grid.phases:
        limits = np.full(len(bus), grid.phases.max_unbalance_percent)
        beyond_pu = (steps["bus.unbalance_percent"] - limits) / 100 - UNBALANCE_TOLERANCE_PU
        yield 4, "bus", "unbalance_percent", limits, beyond_pu / VOLTAGE_SCALE_PU
    for name in BRANCHES:
        limits = getattr(grid, name).max_loading_percent
        yield (
            2,
            name,
            "loading_percent",
            limits,
            (steps[f"{name}.loading_percent"] - limits) / 100 - LOADING_TOLERANCE_PU,
        )
    for name, in_service in (("ext_grid", grid.ext_grid.in_service), ("gen", steps["gen.in_service"] > 0)):
        table = getattr(grid, name)
        running = in_service & ~np.isnan(vm_pu[:, bus.rows(table.bus)])
        for column, judged in (("p_mw", running & (table.slack | table.dispatchable)), ("q_mvar", running)):
            for side, sign in (("max", 1), ("min", -1)):
                limits = getattr(table, f"{side}_{column}")
                beyond_mva = sign * (steps[f"{name}.{column}"] - limits) - source_tolerance_mva(grid)
                yield 3, name, column, limits, np.where(judged, beyond_mva / grid.supply_mva, np.nan)
