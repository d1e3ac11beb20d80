"""Finds a grid's hosting capacity, and writes its folder."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cosim.batch.driver import choose_workers
from cosim.core.errors import InputError
from cosim.hosting.dispatch import Dispatcher, Task
from cosim.hosting.question import Question, checked_question
from cosim.hosting.report import write_hosting_report
from cosim.hosting.results import Findings, HostingResult, write_results
from cosim.hosting.search import Capacity, Days, Request, Screening, Search, Steps, level_of, shortfall_percent
from cosim.results.folder import claim_folder
from cosim.running.earlier_run import move_aside
from cosim.scenario.loading import Source
from cosim.simulation.hooks import Progress

PROBE_SHARE, SMALLEST_SHARE, LARGEST_SHARE = 0.5, 1e-4, 1e3
"""The new devices' total rating in the screening run, and the range of the search, as shares of `Grid.supply_mva`."""
MAX_RATING_MW = 9e4
CURVE_SHARES = (0.55, 0.7, 0.8, 0.9)
"""The shortfall of the median placement is also found at these shares of its capacity."""


def hosting_capacity(
    scenario: Source,
    add: str | Mapping[str, Any],
    out: str | Path | None = None,
    *,
    controllers: Any = (),
    placements: int = 20,
    max_shortfall_percent: float | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    tls: str | Path | None = None,
    progress: Progress | None = None,
) -> HostingResult:
    """Finds the largest rating of new devices at which the scenario keeps all its limits, into the new folder `out`.

    `scenario` and `overrides` are as for `load_scenario`. `add` is `pv`, `heat_pump` or `charger`, or an `add` entry
    without its `p_mw`. `controllers` are compared on the same placements; the default is the scenario's own.
    `max_shortfall_percent` bounds the curtailed energy, the time below the comfort band, or the energy that cars lack.
    `workers`, `scheduler` and `tls` are as for `run_study`. An earlier search in `out` is renamed, not overwritten.

    Raises InputError for bad input, and StudyStopped if a run fails.
    """
    open_workers = choose_workers(workers, scheduler, tls)
    controllers = controllers if isinstance(controllers, list | tuple) else [controllers]
    question = checked_question(scenario, add, controllers, placements, max_shortfall_percent, overrides or {})
    notes = [] if out is None else _move_earlier(Path(out), question)
    folder = claim_folder(out, f"{question.resolved.scenario.name}-hosting")
    labels, count = len(question.scenarios), len(question.placements)
    total, done = labels * (count + 2) + (1 if "none" in question.scenarios else 2), itertools.count(1)
    try:
        with open_workers(labels * (count + 2)) as opened:
            dispatcher = Dispatcher(question, opened)
            findings = _find(question, dispatcher, lambda: progress(next(done), total) if progress else None)
        notes += dict.fromkeys(note for label in question.scenarios for note in dispatcher.notes[label])
        result = write_results(question, findings, notes, folder)
    finally:
        # This file only reserved the folder. Removing it lets the same command be repeated after a failure.
        (folder / "scenario.yaml").unlink()
    write_hosting_report(result)
    return result


def _move_earlier(folder: Path, question: Question) -> list[str]:
    """Rename the folder if it holds a finished search, so that a notebook's cell can be run twice."""
    try:
        HostingResult(folder)
    except InputError:
        return []
    return move_aside(folder, question.resolved.scenario)


def _find(question: Question, dispatcher: Dispatcher, finished: Callable[[], None]) -> dict[str, Findings]:
    scenarios, each_mw = question.scenarios, question.resolved.grid.supply_mva / question.devices
    probe_mw = min(PROBE_SHARE * each_mw, MAX_RATING_MW)
    # The screening runs without control, as a controller that holds the limits makes all stressed days look alike.
    uncontrolled = scenarios.get("none") or next(iter(scenarios.values())) | {"controller": {"kind": "none"}}
    unchanged = scenarios | {"none": uncontrolled}
    tasks = [Task(label, data, 0, _whole_period(0.0)) for label, data in unchanged.items()]
    *bases, probe = dispatcher.run([*tasks, Task("none", uncontrolled, 0, _whole_period(probe_mw))], finished)
    before = dict(zip(unchanged, bases, strict=True))
    if not sum(day.asked for day in probe.values()) > 0:
        raise InputError(f"time: the new {question.kind.title} would have no power in this period; choose a longer one")

    screening = Screening.of(before["none"], probe, probe_mw)
    levels = range(level_of(SMALLEST_SHARE * each_mw), level_of(min(LARGEST_SHARE * each_mw, MAX_RATING_MW)))
    tasks = [
        Task(label, data, placement, Search(before[label], screening, question.max_shortfall_percent, levels).run())
        for label, data in scenarios.items()
        for placement in range(len(question.placements))
    ]
    found = iter(dispatcher.run(tasks, finished))
    capacities: dict[str, list[Capacity]] = {label: [next(found) for _ in question.placements] for label in scenarios}

    tasks = []
    for label, every in capacities.items():
        median = sorted(range(len(every)), key=lambda number: every[number].p_mw)[(len(every) - 1) // 2]
        tasks.append(Task(label, scenarios[label], median, _curve(every[median], before[label])))
    curves = dispatcher.run(tasks, finished)
    return {label: Findings(before[label], capacities[label], curves[k]) for k, label in enumerate(scenarios)}


def _whole_period(p_mw: float) -> Steps[Days]:
    return (yield Request(p_mw, None))


def _curve(capacity: Capacity, before: Days) -> Steps[Sequence[tuple[float, Days]]]:
    """Runs of the whole period at the capacity and at lower ratings, until the shortfall is gone. Sorted by rating."""
    points = [(capacity.p_mw, capacity.days)]
    for share in reversed(CURVE_SHARES):
        if shortfall_percent(points[-1][1], before) > 0.01:
            points.append((share * capacity.p_mw, (yield Request(share * capacity.p_mw, None))))
    return points[::-1]
