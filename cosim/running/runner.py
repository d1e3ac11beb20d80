"""Runs a scenario into a run folder."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from cosim.core.arguments import check_argument, check_folder, check_progress
from cosim.core.errors import InputError, RunFailed
from cosim.coupling.mosaik_loop import cosimulate
from cosim.hooks.standard import standard_hooks
from cosim.results.folder import claim_folder
from cosim.running.earlier_run import move_earlier_run
from cosim.scenario.loading import Source
from cosim.scenario.model import Scenario
from cosim.simulation.breakpoints import connect_in_process, debugging_notes, working_breakpoints
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.hooks import Progress
from cosim.simulation.loading import load_resolved
from cosim.simulation.notes import without_hardware
from cosim.simulation.result import Result
from cosim.simulation.run import Simulation, connect_agents

if TYPE_CHECKING:
    from cosim.operation.link import Console


def run(
    scenario: Source,
    out: str | Path | None = None,
    *,
    report: bool = True,
    progress: Progress | None = None,
) -> Result:
    """Simulate a `Scenario`, or whatever `load_scenario` takes, into the folder `out`, by default `runs/NAME-TIME`.

    An earlier run in `out` is moved to `OUT-earlier-N`. `progress` is called with the finished and the total steps,
    after each step or block of steps.

    Raises InputError before anything is written. If the run stops early, its finished steps and its summary
    are written first, and then RunFailed or KeyboardInterrupt is raised.
    """
    began = time.perf_counter()
    check_folder("out", out, optional=True)
    check_argument("report", report, bool, "True or False")
    check_progress(progress)
    resolved = resolve_scenario(scenario) if isinstance(scenario, Scenario) else load_resolved(scenario)
    moved = move_earlier_run(Path(out), resolved.scenario) if out is not None else []
    return run_resolved(resolved, out, report=report, progress=progress, began=began, notes=moved)


def run_resolved(
    resolved: ResolvedScenario,
    out: str | Path | None = None,
    *,
    report: bool = True,
    progress: Progress | None = None,
    began: float | None = None,
    notes: Sequence[str] = (),
    console: "Console | None" = None,
    paused: bool = False,
) -> Result:
    """As `run`, for a scenario that is already resolved, and into a folder that must be new or empty.

    `began` is as for `execute`, and by default now. `notes` are added to the summary's.
    With a `console`, an operator can act on the run, which is slowed to be watched, and may start `paused`.
    """
    began, scenario = began or time.perf_counter(), resolved.scenario
    debugging = debugging_notes(scenario.controller)
    connect = connect_in_process if debugging else connect_agents
    hooks = standard_hooks(resolved, progress)
    if console is not None:
        from cosim.operation.operator_hook import with_operator
        from cosim.operation.timing import watchable

        hooks = with_operator(hooks, resolved, console, watchable(resolved), paused)
    simulation = Simulation(resolved, claim_folder(out, scenario.name), hooks, connect=connect)
    simulation.notes += [*without_hardware(scenario), *debugging, *notes]
    return execute(simulation, began, report)


def execute(simulation: Simulation, began: float, report: bool) -> Result:
    """Open the simulation, run all its steps, finish its folder and, with `report`, write its report.

    `began` is the `time.perf_counter` at which its set-up began.
    """
    with simulation.interrupts as interrupts, threadpool_limits(1), working_breakpoints():
        setup_s, cause = simulation.created_at - began, None
        try:
            simulation.open()
            cosimulate(simulation)
        except BaseException as error:
            cause = error
        result = simulation.finish(cause, setup_s)
    if report:
        _write_report(result, simulation.error)
    has_ended_well = simulation.resolved.clock.endless and simulation.error is None
    if (interrupts.requested and not has_ended_well) or isinstance(cause, KeyboardInterrupt):
        raise KeyboardInterrupt(result)
    if result.summary["status"] == "failed":
        raise RunFailed(result) from simulation.error
    return result


def _write_report(result: Result, run_error: BaseException | None) -> None:
    """Write the report. If a disk error has already ended the run, a failure here does not hide that error."""
    from cosim.report.page import write_report

    try:
        write_report(result)
    except (OSError, InputError) as error:
        if isinstance(error, OSError):
            (result.folder / "report.html").unlink(missing_ok=True)
        if not isinstance(run_error, OSError):
            raise
