"""One run's stages, from its folder's first file to its summary. Whoever holds it calls them step by step."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pandapower as pp

from agents.transports import Transport, TransportError
from cosim.clock import show
from cosim.control import AgentFailed, Commands, Control, network_events
from cosim.diagnosis import logbook
from cosim.environment import Conditions, Environment
from cosim.errors import RunStopped
from cosim.grids.layout import layout
from cosim.interrupts import Interrupts, Stopped
from cosim.live import Live
from cosim.network.traffic import Traffic
from cosim.nodes import open_transport
from cosim.notes import notes
from cosim.physics import Outcome
from cosim.results import setpoints
from cosim.results.folder import Result
from cosim.results.recorder import Recorder
from cosim.results.summary import write_summary
from cosim.scenario.areas import owners
from cosim.scenario.loading import dump_scenario
from cosim.world import World

Progress = Callable[[int, int], None]


class Simulation:
    """Call `open`, then `conditions`, `decide` and `advance` for each step, and `finish` whatever has happened."""

    def __init__(
        self,
        world: World,
        folder: Path,
        interrupts: Interrupts | None = None,
        progress: Progress | None = None,
        background: Executor | None = None,
        tables: bool = True,
    ) -> None:
        """With `background`, which has one thread, recording and the environment's next block are done there.

        Without `tables`, only the summary and the events are written.
        """
        self._tables = tables
        self.world, self.folder, self._progress = world, folder, progress
        self.interrupts = interrupts or Interrupts()
        self.before = Outcome(world.model.before_the_start(), [])
        """Stands in for the outcome of the step before the first."""
        self.notes = list(notes(world))
        self._recorder, self._traffic, self._opened = (
            Recorder(world, folder, background, tables),
            Traffic(world),
            ExitStack(),
        )
        self._background = background
        self.made = self._started = self._ended = time.perf_counter()
        self.step = 0
        self._live: Live | None = None
        self._setpoints = setpoints.Setpoints(world)
        self._logbook = world.scenario.diagnosis and logbook.Logbook(world, world.scenario.diagnosis)
        more = {logbook.TABLE: self._logbook.table} if self._logbook else {}
        self._recorder.more_tables = {setpoints.TABLE: self._setpoints.table, **more}

    def open(self) -> None:
        world, folder = self.world, self.folder
        if self._tables:
            (folder / "scenario.yaml").write_text(dump_scenario(world.scenario), "utf-8")
            (folder / "grid.json").write_text(pp.to_json(world.net), "utf-8")
            drawing = layout(world.net, world.grid, owners(world.scenario.controller, world.grid), world.model.machines)
            (folder / "layout.json").write_text(json.dumps(drawing), "utf-8")
        self._transport = self._opened.enter_context(closing(self.connect()))
        self._opened.callback(self._last_incidents)
        if world.scenario.live is not None:
            self._live = self._opened.enter_context(closing(Live(world, self.notes)))
        self._environment, self._physics = Environment(world, self._background), world.model.physics(world)
        self.notes += self._physics.notes
        self._control = self.interrupts.during(Control, world, self._transport, self._logbook and self._logbook.read)

    def connect(self) -> Transport:
        return open_transport(self.world)

    def conditions(self, step: int) -> Conditions:
        if step == 0:
            self._started = self._ended = time.perf_counter()
        self.step = step
        return self._environment.conditions(step)

    def decide(self, conditions: Conditions, previous: Outcome) -> Commands:
        return self.interrupts.during(self._control.decide, conditions, previous.values)

    def solve(self, conditions: Conditions, commands: Commands) -> Outcome:
        return self._physics.advance(conditions, commands)

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        outcome = self.solve(conditions, commands)
        if self._tables:
            self._setpoints.add(conditions.step, commands)
        if self._logbook:
            self._logbook.settle(conditions.step, commands, outcome.values)
        self._recorder.record(outcome, self._traffic.book(self._control))
        if self._live is not None:
            self._live.publish(conditions.step, outcome.values)
        if self._progress is not None:
            self._progress(conditions.step + 1, self.world.clock.steps)
        self._ended = time.perf_counter()
        return outcome

    def finish(self, error: BaseException | None = None, setup_s: float = 0.0) -> Result:
        """Write the last steps and the summary. `setup_s` is what was spent before this object was made."""
        self._opened.close()
        flushing = time.perf_counter()
        self._recorder.close()
        if self._background is not None:
            self._background.shutdown(cancel_futures=True)
        stepping_s = self._ended - self._started + time.perf_counter() - flushing
        ending: dict[str, Any] = {"status": "ok"}
        if isinstance(error, Stopped | KeyboardInterrupt):
            ending = {"status": "interrupted"}
        elif error is not None:
            ending = {"status": "failed", "error": self._explain(error)}
        if isinstance(error, AgentFailed) and error.traceback:
            (self.folder / "traceback.txt").write_text(error.traceback, "utf-8")
        timing = {
            "setup_s": setup_s + self._started - self.made,
            "step_ms": 1000 * stepping_s / max(self._recorder.ledger.steps, 1),
        }
        if self._logbook:
            self.notes += self._logbook.notes()
            if self._tables:
                self._logbook.write(self.folder, self.world.scenario.name, [])
        ending["notes"] = self.notes
        write_summary(self.folder, self.world.scenario, ending, self._recorder, self.figures(timing))
        return Result(self.folder)

    def figures(self, timing: dict[str, Any]) -> dict[str, Any]:
        """What the summary has beside the ledger's."""
        diagnosis = {"diagnosis": self._logbook.summary()} if self._logbook else {}
        return {"network": self._traffic.summary(), **diagnosis, "timing": timing}

    @property
    def time_ms(self) -> int:
        """Of the step under way."""
        return self.world.clock.start_ms + self.step * self.world.clock.step_ms

    def _last_incidents(self) -> None:
        self._recorder.note(network_events(self._transport, self.time_ms))
        self._traffic.dropped_frames = self._transport.dropped_frames
        self.notes += self._transport.notes

    def _explain(self, error: BaseException) -> str:
        known = isinstance(error, AgentFailed | TransportError | RunStopped)
        cause = str(error) if known else f"{type(error).__name__}: {error}"
        return f"at {show(self.time_ms, self.world.clock.zone)} (step {self.step}), {cause}"
