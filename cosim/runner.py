"""Runs a scenario into a run folder."""

import json
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandapower as pp
from threadpoolctl import threadpool_limits

from agents.areas import split
from agents.transports import TransportError
from cosim.clock import show
from cosim.control import AgentFailed, Commands, Control, open_transport
from cosim.environment import Conditions, Environment
from cosim.errors import RunFailed
from cosim.grids.layout import layout
from cosim.interrupts import Interrupts, Stopped
from cosim.notes import notes
from cosim.physics import Outcome, Physics
from cosim.report.page import write_report
from cosim.results.folder import VERSION, Result, claim_folder, flatten
from cosim.results.recorder import Recorder
from cosim.scenario.loading import dump_scenario
from cosim.scenario.model import Scenario
from cosim.sensors import before_the_start
from cosim.simulators import cosimulate
from cosim.world import World, build_world

LIBRARIES = ("gridloop", "numpy", "scipy", "pandapower", "simbench", "lightsim2grid", "mosaik", "onnxruntime")

Progress = Callable[[int, int], None]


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
        simulation = _Simulation(world, Recorder(world, folder), interrupts, progress)
        ending: dict[str, Any] = {"status": "ok"}
        cause = None
        try:
            with closing(open_transport(world)) as transport:
                _write_inputs(world, folder)
                simulation.run(lambda: Control(world, transport))
        except Stopped:
            ending = {"status": "interrupted"}
        except Exception as error:
            cause, ending = error, {"status": "failed", "error": _explain(error, simulation)}
            if isinstance(error, AgentFailed) and error.traceback:
                (folder / "traceback.txt").write_text(error.traceback, "utf-8")
        stepping_s = simulation.finish()
        steps = simulation.recorder.ledger.steps
        timing = {"setup_s": simulation.started - began, "step_ms": 1000 * stepping_s / max(steps, 1)}
        _write_summary(world, simulation.recorder, ending | {"notes": simulation.notes}, timing, folder)
    result = Result(folder)
    if report:
        write_report(result)
    if interrupts.requested:
        raise KeyboardInterrupt(result)
    if cause is not None:
        raise RunFailed(result) from cause
    return result


class _Simulation:
    def __init__(self, world: World, recorder: Recorder, interrupts: Interrupts, progress: Progress | None) -> None:
        self.world, self.recorder, self._interrupts, self._progress = world, recorder, interrupts, progress
        self.started = self._ended = time.perf_counter()
        self.step = 0
        self.notes = list(notes(world))

    def run(self, connect: Callable[[], Control]) -> None:
        world, interrupts = self.world, self._interrupts
        environment, physics = Environment(world), Physics(world)
        self.notes += physics.notes
        control = interrupts.during(connect)

        def decide(step: int, conditions: Conditions, previous: Outcome) -> Commands:
            self.step = step
            return interrupts.during(control.decide, conditions, previous.values)

        def advance(step: int, conditions: Conditions, commands: Commands) -> Outcome:
            self.recorder.record(outcome := physics.advance(conditions, commands))
            if self._progress is not None:
                self._progress(step + 1, world.clock.steps)
            self._ended = time.perf_counter()
            return outcome

        self.started = self._ended = time.perf_counter()
        stages = environment.conditions, decide, advance
        cosimulate(world.clock.steps, world.clock.step_ms / 1000, *stages, Outcome(before_the_start(world.grid), []))

    def finish(self) -> float:
        """Write the last steps. Returns the wall time of all steps, recording included."""
        began = time.perf_counter()
        self.recorder.flush()
        return self._ended - self.started + time.perf_counter() - began


def _explain(error: Exception, simulation: _Simulation) -> str:
    clock = simulation.world.clock
    cause = str(error) if isinstance(error, AgentFailed | TransportError) else f"{type(error).__name__}: {error}"
    return f"at {show(clock.start_ms + simulation.step * clock.step_ms, clock.zone)} (step {simulation.step}), {cause}"


def _write_inputs(world: World, folder: Path) -> None:
    (folder / "scenario.yaml").write_text(dump_scenario(world.scenario), "utf-8")
    (folder / "grid.json").write_text(pp.to_json(world.net), "utf-8")
    drawing = layout(world.net, world.grid, split(world.grid, world.scenario.controller.agents or 1))
    (folder / "layout.json").write_text(json.dumps(drawing), "utf-8")


def _write_summary(
    world: World, recorder: Recorder, ending: dict[str, Any], timing: dict[str, float], folder: Path
) -> None:
    scenario = world.scenario
    summary = {
        "version": VERSION,
        **ending,
        "name": scenario.name,
        "controller": scenario.controller.kind,
        "seed": scenario.seed,
        **recorder.ledger.summary(),
        "digest": recorder.digest,
        "timing": timing,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }
    summary["missed"] = list(_missed(scenario, flatten(summary))) if ending["status"] == "ok" else []
    (folder / ".summary").write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", "utf-8")
    (folder / ".summary").replace(folder / "summary.json")


def _missed(scenario: Scenario, numbers: dict[str, Any]) -> Iterator[str]:
    for key, bounds in scenario.expect.items():
        if (value := numbers.get(key)) is None:
            yield f"{key} has no value"
        elif bounds.min is not None and value < bounds.min:
            yield f"{key} is {value:.6g}, below the expected {bounds.min:g}"
        elif bounds.max is not None and value > bounds.max:
            yield f"{key} is {value:.6g}, above the expected {bounds.max:g}"
