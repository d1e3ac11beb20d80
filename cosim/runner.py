"""Runs a scenario into a run folder."""

import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from cosim.coupling.ring import cosimulate
from cosim.errors import RunFailed
from cosim.interrupts import Interrupts, Stopped
from cosim.report.page import write_report
from cosim.results.folder import Result, claim_folder
from cosim.scenario.model import Scenario
from cosim.simulation import Progress, Simulation
from cosim.world import build_world


def run(
    scenario: Scenario,
    out: str | Path | None = None,
    *,
    report: bool = True,
    progress: Progress | None = None,
) -> Result:
    """Simulate into the new folder `out`. `progress` is told the finished steps and their total.

    Raises InputError before anything is written. If the run stops early, its finished steps and its summary
    are written first, and then RunFailed or KeyboardInterrupt is raised.
    """
    began = time.perf_counter()
    world = build_world(scenario)
    folder = claim_folder(out, scenario.name)
    with Interrupts() as interrupts, threadpool_limits(1):
        setup_s, cause = time.perf_counter() - began, None
        simulation = Simulation(world, folder, interrupts, progress)
        try:
            simulation.open()
            cosimulate(simulation)
        except (Stopped, Exception) as error:
            cause = error
        result = simulation.finish(cause, setup_s)
    if report:
        write_report(result)
    if interrupts.requested:
        raise KeyboardInterrupt(result)
    if cause is not None:
        raise RunFailed(result) from cause
    return result
