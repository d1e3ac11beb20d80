"""Fills an experience repository from runs. A study's cases are the contexts, and its controllers the candidates."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.experience.catalogue import STORABLE
from agents.experience.context import FORECASTS, UNITS, context_of, switching_of
from agents.experience.plant import ContextPlant
from agents.grid.arrays import Floats
from agents.interface.registry import BUILT_IN
from cosim.batch.driver import run_study
from cosim.batch.plan import Case, Plan
from cosim.batch.study import Study
from cosim.core.clock import DAY_MS
from cosim.core.errors import InputError, Problem
from cosim.disturbances.degrade import degraded_batteries, impedance_factors
from cosim.experience import repository
from cosim.experience.entry import Entry, PlantModel, Score, StoredController
from cosim.running.runner import run_resolved
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.controller_setup import read_model
from cosim.simulation.environment import Environment
from cosim.simulation.forecast import Forecaster
from cosim.simulation.hooks import Progress
from cosim.simulation.loading import load_resolved
from cosim.training.balanced import require_balanced

STUDIES = "studies"
_TARGETS = {"capacity": "storage", "efficiency": "storage", "impedance": "line"}


@dataclass(frozen=True)
class PopulateResult:
    """The entries that `fill` stored, how many of them are `new`, and the page of its study."""

    entries: list[Entry]
    new: int
    failures: list[str]
    """Of the runs that failed. A context gets its entry from the others."""
    report: Path


def study_over(
    source: str,
    ranges: Mapping[str, Sequence[float]],
    count: int,
    controllers: Sequence[str],
    changes: Mapping[str, Any],
) -> Study:
    """A study of `count` contexts in which all batteries and lines are degraded alike, under each controller.

    `ranges` has the lowest and highest "capacity", "efficiency" and "impedance". `changes` are overrides of the
    scenario.
    """
    resolved = load_resolved(source, changes)
    require_balanced(resolved, "experience")
    scenario, grid, fixed, sampled = resolved.given, resolved.grid, dict(changes), {}
    present = [name for name in ranges if len(grid[_TARGETS[name]])]
    for number, name in enumerate(present, len(scenario.disturbances)):
        low, high = ranges[name]
        fixed[f"disturbances.{number}"] = {"kind": "degrade", "target": _TARGETS[name], name: low, "reported": True}
        if low < high:
            sampled[f"disturbances.{number}.{name}"] = {"log" if name == "impedance" else "uniform": [low, high]}
    sample = {"count": count, "ranges": sampled} if sampled else None
    return Study(
        name=scenario.name, scenario=[source], set=fixed, sample=sample, vary={"controller.kind": list(controllers)}
    )


def fill(plan: Plan, folder: Path, progress: Progress | None = None, **where: Any) -> PopulateResult:
    """Runs what the study lacks, and stores the best controller of each context. `where` is as for `run_study`."""
    contexts: dict[str, list[Case]] = defaultdict(list)
    for case in plan.cases:
        _check(Scenario.model_validate_json(case.scenario))
        contexts[case.setting].append(case)
    repository.claim(folder)
    name = "".join(letter if letter.isalnum() else "-" for letter in plan.study.name)[:100]
    result = run_study(plan, folder / STUDIES / name, progress=progress, **where)
    rows = (
        result.table("run", "label", "status", "error", "cost_eur.total", "violation_share")
        .drop_duplicates("run")
        .set_index("run")
    )
    entries, new = [], 0
    for cases in contexts.values():
        runs = {case.label: rows.loc[[case.run_name(seed) for seed in case.seeds]] for case in cases}
        if not (done := [case for case in cases if (runs[case.label].status == "ok").all()]):
            continue
        costs = {case.label: float(runs[case.label]["cost_eur.total"].mean()) for case in done}
        best = min(done, key=lambda case: costs[case.label])
        resolved = resolve_scenario(Scenario.model_validate_json(best.scenario))
        share = float(runs[best.label].violation_share.mean())
        entry, model = _entry(resolved, costs.pop(best.label), share, len(best.seeds), costs)
        new += repository.store(folder, entry, model)
        entries.append(entry)
    failures = [f"{row.label}: {row.error}" for row in rows[rows.status != "ok"].itertuples()]
    return PopulateResult(entries, new, failures, result.folder / "report.html")


def add(resolved: ResolvedScenario, folder: Path, progress: Progress | None = None) -> tuple[Entry, bool]:
    """Runs a scenario, and stores its controller for its context. Also returns whether that is new."""
    _check(resolved.given)
    repository.claim(folder)
    with tempfile.TemporaryDirectory() as scratch:
        summary = run_resolved(resolved, scratch, report=False, progress=progress).summary
    entry, model = _entry(resolved, summary["cost_eur"]["total"], summary["violation_share"], 1, {})
    return entry, repository.store(folder, entry, model)


def _check(scenario: Scenario) -> None:
    if problems := list(_problems(scenario)):
        raise InputError([scenario._document.locate(problem) for problem in problems])


def _problems(scenario: Scenario) -> Iterator[Problem]:
    if (kind := scenario.controller.kind) in BUILT_IN and kind not in STORABLE:
        yield Problem(
            ("controller", "kind"), f"{kind} cannot be stored; use {', '.join(STORABLE)} or a class of your own"
        )
    if scenario.grid.startswith("andes:") or scenario.dynamics is not None:
        yield Problem(("grid",), "a dynamic grid has no contexts; use a steady-state one")
    for number, each in enumerate(scenario.disturbances):
        changes = each.kind in ("degrade", "tariff")
        if changes and (each.at or each.rate or each.duration or not each.reported):  # type: ignore[attr-defined]
            hint = "give it `reported: true`, and no `at`, `rate` or `duration`"
            yield Problem(("disturbances", number), f"an entry is for one context, which its controller knows; {hint}")


def _entry(
    resolved: ResolvedScenario, cost_eur: float, violation_share: float, seeds: int, others: Mapping[str, float]
) -> tuple[Entry, bytes | None]:
    """A run's entry and model file. The context is that of the first step, with the mean of the daily forecasts."""
    grid, clock, settings = resolved.grid, resolved.clock, resolved.scenario.controller
    first = {key: rows[0] for key, rows in Environment(resolved).next_block()[0].items()}
    storage, own = degraded_batteries(grid.storage, first), ContextPlant.of(grid)
    plant = ContextPlant(
        storage.max_e_mwh / grid.storage.max_e_mwh,
        storage.efficiency,
        impedance_factors(grid, first),
        own.switched,
        own.own_prices,
    )
    exact = {
        "forecast": resolved.scenario.forecast.model_copy(update={"error": 0.0, "model": None}),
        "controller": settings.model_copy(update={"agents": 1, "areas": None}),
    }
    with_exact_forecast = replace(resolved, scenario=resolved.scenario.model_copy(update=exact))
    area, switching = replace(with_exact_forecast.areas()[0], grid=grid), switching_of(grid, first)
    forecaster = Forecaster(with_exact_forecast, [area], [FORECASTS])
    daily = [
        context_of(area, plant, switching, forecaster.issue(ms)[0])
        for ms in range(clock.start_ms, clock.end_ms, DAY_MS)
    ]

    def changed(table: str, values: Floats, usual: Floats) -> dict[int, Any]:
        rows = values != usual
        return dict(zip(grid[table].index[rows].tolist(), values[rows].round(4).tolist(), strict=True))

    degraded = {name: changed(table, getattr(plant, name), getattr(own, name)) for name, table in _TARGETS.items()}
    closed = {
        index: bool(state) for index, state in changed("switch", first["switch.closed"], grid.switch.closed).items()
    }
    model, days = read_model(settings.model) if settings.model else None, clock.steps * clock.step_h / 24
    entry = Entry(
        dict(zip(UNITS, np.mean(daily, axis=0).round(4).tolist(), strict=True)),
        PlantModel(Path(resolved.scenario.grid).name, closed=closed, **degraded),
        StoredController(
            settings.kind.rpartition(":")[2], settings.params, hashlib.sha256(model).hexdigest() if model else None
        ),
        Score(
            round(cost_eur / days, 4),
            round(violation_share, 6),
            days * seeds,
            {label: round(cost / days, 4) for label, cost in others.items()},
        ),
    )
    return entry, model
