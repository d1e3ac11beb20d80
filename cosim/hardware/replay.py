"""Repeats a run in real time from its folder, with no hardware and at full speed."""

import itertools
import time
from pathlib import Path

from agents.transports import Transport
from agents.transports.inproc import InProcess
from cosim.control import Commands
from cosim.environment import Conditions
from cosim.errors import InputError
from cosim.hardware.deadlines import Replayed
from cosim.hardware.patch import Patch
from cosim.hardware.realtime import outside_agents
from cosim.hardware.recording import recorded_entries, recorded_inputs
from cosim.interrupts import Interrupts, Stopped
from cosim.physics import Outcome
from cosim.results.folder import Result, claim_folder
from cosim.runner import conduct
from cosim.scenario.loading import load_scenario
from cosim.simulation import Progress, Simulation
from cosim.world import World, build_world


def replay(
    folder: str | Path, out: str | Path | None = None, *, report: bool = True, progress: Progress | None = None
) -> Result:
    """Into the new folder `out`. It has the recorded digest, unless a file that the scenario names has changed."""
    began, recorded = time.perf_counter(), Result(folder)
    if "hardware" not in recorded.summary:
        raise InputError(f"{folder}: is not a run of `gridloop hil run`; to repeat it, run its scenario.yaml")
    world = build_world(load_scenario(recorded.folder / "scenario.yaml", {"live": None}))
    return conduct(
        _Replay(world, claim_folder(out, f"{world.scenario.name}-replay"), recorded, progress), began, report
    )


class _Replay(Simulation):
    def __init__(self, world: World, folder: Path, recorded: Result, progress: Progress | None) -> None:
        super().__init__(world, folder, Interrupts(), progress)
        self._recorded, self._patch = recorded, Patch(world.scenario.hardware, world.site)
        count = sum(not point.send for device in world.scenario.hardware for point in device.wired)
        self._coming = recorded_inputs(recorded, count) if count else itertools.repeat([])
        self.notes.append(f"A replay of {recorded.folder}, from what its devices sent.")

    def connect(self) -> Transport:
        scenario = self.world.scenario
        agents = InProcess(scenario.controller.agents or 1, scenario.controller.kind)
        return Replayed(agents, outside_agents(scenario), recorded_entries(self._recorded))

    def conditions(self, step: int) -> Conditions:
        if step == self._recorded.summary["steps"]:
            raise Stopped
        if (inputs := next(self._coming, None)) is None:
            raise InputError(f"the table `points` of {self._recorded.folder} ends early")
        self._inputs = inputs
        return self._patch.conditions(super().conditions(step), inputs)

    def decide(self, conditions: Conditions, previous: Outcome) -> Commands:
        return self._patch.commands(super().decide(conditions, previous), self._inputs)
