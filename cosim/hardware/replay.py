"""Repeats a run in real time, or one that had a console, from its folder, with no hardware and at full speed."""

import itertools
import time
from pathlib import Path
from typing import Any, NamedTuple

from agents.runtime.transports import Transport
from agents.runtime.transports.inproc import InProcessTransport
from cosim.core.errors import InputError, Problem
from cosim.core.interrupts import Stopped
from cosim.core.step import Commands, Conditions
from cosim.hardware.deadlines import ReplayTransport
from cosim.hardware.differences import why_it_differs
from cosim.hardware.overrides import HardwareOverrides
from cosim.hardware.realtime import outside_agents
from cosim.hardware.recording import recorded_entries, recorded_inputs
from cosim.hooks.standard import standard_hooks
from cosim.operation.actions import SOURCE
from cosim.operation.repetition import with_recorded_actions
from cosim.results.folder import claim_folder
from cosim.results.retention import read_kept
from cosim.results.summary import versions
from cosim.running.runner import execute
from cosim.scenario.controller import ANY, OWN
from cosim.scenario.loading import open_document
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.controller_timeout import watched
from cosim.simulation.hooks import Progress, Run, RunHook
from cosim.simulation.loading import load_resolved
from cosim.simulation.result import Result
from cosim.simulation.run import Simulation


class Extent(NamedTuple):
    """The steps of a recording that can be replayed, counted from the first, and the digest after them."""

    steps: int
    digest: str


def extent_of(recorded: Result) -> Extent:
    """All steps, unless an endless run has deleted some of what its devices sent."""
    if (kept := read_kept(recorded.folder)) is not None and not kept.is_replayable:
        return Extent(kept.spared_steps, kept.spared_digest)
    return Extent(recorded.summary["steps"], recorded.summary["digest"])


def replay(
    folder: str | Path, out: str | Path | None = None, *, report: bool = True, progress: Progress | None = None
) -> Result:
    """Repeat a hardware run or an operated one from its recording, with no devices, into the new folder `out`.

    If the digest differs from the recorded one, the notes say what can have caused that.
    """
    began, recorded = time.perf_counter(), Result(folder)
    if not recorded.summary.keys() & {"hardware", SOURCE}:
        raise InputError(
            f"{folder}: is not a run of `gridloop hil run`, nor one with --view; to repeat it, run its scenario.yaml"
        )
    path = recorded.folder / "scenario.yaml"
    try:
        resolved = load_resolved(path, {"live": None, **_without_keys(path)}, real_time=True)
    except InputError as error:
        if (release := recorded.summary["versions"]["gridloop"]) == versions()["gridloop"]:
            raise
        why = f"The recording is of gridloop {release}. If that accepted this input, install it for the replay."
        raise InputError([*error.problems, Problem((), why)]) from error
    hook = _Replay(resolved, recorded)
    show = progress and (lambda steps, _: progress(steps, hook.extent.steps))
    hooks = with_recorded_actions([*standard_hooks(resolved, show), hook], resolved, recorded)
    target = claim_folder(out, f"{resolved.scenario.name}-replay")
    simulation = Simulation(resolved, target, hooks, connect=hook.connect)
    return execute(simulation, began, report)


def _without_keys(path: Path) -> dict[str, Any]:
    """Overrides that keep each agent's place, and need no key or password. A replay opens no socket."""
    data = open_document(path)[0].data
    own = data.get("controller") if isinstance(data, dict) else None
    if not isinstance(own, dict) or own.get("transport", "inproc") == "inproc" or not own.keys() & {"key", "broker"}:
        return {}
    nodes = own.get("nodes") or (ANY if own.get("listen") and own["transport"] == "zmq" else OWN)
    changed = {"transport": "zmq", "listen": "127.0.0.1:5555", "nodes": nodes, "key": None, "broker": None}
    return {f"controller.{key}": value for key, value in changed.items()}


class _Replay(RunHook):
    """Gives each step what the devices and the agents in other processes sent in the recorded run."""

    def __init__(self, resolved: ResolvedScenario, recorded: Result) -> None:
        self._original, self._in_real_time = recorded, "hardware" in recorded.summary
        self.extent = extent_of(recorded)
        devices = resolved.scenario.hardware if self._in_real_time else []
        self._overrides = HardwareOverrides(devices, resolved.grid_context)
        count = sum(not point.send for device in devices for point in device.wired)
        self._recorded_inputs = recorded_inputs(recorded, count) if count else itertools.repeat([])

    def attach(self, run: Run) -> None:
        super().attach(run)
        summary = self._original.summary
        sources = {"hardware": "what its devices sent", SOURCE: "its operator's actions"}
        used = " and ".join(words for key, words in sources.items() if key in summary)
        run.notes.append(f"A replay of {self._original.folder}, from {used}.")
        if self.extent.steps < summary["steps"]:
            run.notes.append(f"Of its {summary['steps']:,} steps, it has kept enough to repeat {self.extent.steps:,}.")
        elif summary["status"] == "unfinished":
            run.notes.append(f"That run did not end; its {summary['steps']:,} finished steps are repeated.")

    def connect(self, resolved: ResolvedScenario) -> Transport:
        scenario = resolved.scenario
        agents = InProcessTransport(scenario.controller.agents or 1, scenario.controller.kind)
        transport = watched(agents, scenario.controller)
        if not self._in_real_time:
            return transport
        return ReplayTransport(transport, outside_agents(scenario), recorded_entries(self._original))

    def conditions(self, conditions: Conditions) -> Conditions:
        if conditions.step == self.extent.steps:
            raise Stopped
        if (inputs := next(self._recorded_inputs, None)) is None:
            raise InputError(f"the table `points` of {self._original.folder} ends early")
        self._inputs = inputs
        return self._overrides.conditions(conditions, inputs)

    def commands(self, commands: Commands) -> Commands:
        return self._overrides.commands(commands, self._inputs)

    def stop(self, error: BaseException | None) -> BaseException | None:
        is_complete = self.run.resolved.clock.endless and self.run.finished_steps == self.extent.steps
        return None if is_complete and isinstance(error, Stopped) else error

    def finish(self, figures: dict[str, Any]) -> None:
        run, summary = self.run, self._original.summary
        if run.finished_steps == self.extent.steps and run.digest != self.extent.digest:
            run.notes += why_it_differs(summary, run.resolved)
