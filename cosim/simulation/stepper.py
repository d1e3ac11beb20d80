"""One run's stages, from its folder's first file to its summary. Whoever holds it calls them step by step."""

import json
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pandapower as pp

from agents.runtime.transports import Transport, TransportError
from agents.runtime.transports.inproc import InProcessTransport
from cosim.communication.traffic import Traffic
from cosim.core.atomic import write_whole
from cosim.core.clock import show
from cosim.core.errors import RunStopped, full_disk_advice
from cosim.core.interrupts import Interrupts, Stopped
from cosim.core.step import Commands, Conditions, Outcome
from cosim.diagnosis import diagnosis_log
from cosim.grids.layout import layout
from cosim.hardware.recording import Recording
from cosim.results import diagnosis_table, journal, setpoints
from cosim.results.summary import about_run, summary_of, write_summary
from cosim.results.tables import recorder_for
from cosim.results.writer import Writer
from cosim.scenario.areas import owners
from cosim.scenario.loading import dump_scenario
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.control import AgentFailed, Control, network_events
from cosim.simulation.controller_timeout import watched
from cosim.simulation.environment import Environment
from cosim.simulation.live import Live
from cosim.simulation.notes import notes
from cosim.simulation.open_transport import open_transport
from cosim.simulation.result import Result

Progress = Callable[[int, int], None]


class Simulation:
    """Call `open`, then `conditions`, `decide` and `advance` for each step, and `finish` whatever has happened."""

    def __init__(
        self,
        world: ResolvedScenario,
        folder: Path,
        interrupts: Interrupts | None = None,
        progress: Progress | None = None,
        background: Executor | None = None,
        tables: bool = True,
        standalone: bool = True,
        recording: Recording | None = None,
    ) -> None:
        """With `background`, which has one thread, the tables and the environment's next block are made there.

        Without `tables`, only the summary and the events are written. A folder with tables that is `standalone`,
        as a study's runs are not, also gets a journal and copies of the input files.
        """
        self._tables, self._standalone = tables, tables and standalone
        self.world, self.folder, self._progress = world, folder, progress
        self.interrupts = interrupts or Interrupts()
        self.before = Outcome(world.model.before_the_start(), [])
        """Stands in for the outcome of the step before the first."""
        self.notes = [*world.scenario._document.notes, *notes(world)]
        self._traffic, self._opened, self._background = Traffic(world.has_imperfect_network), ExitStack(), background
        self.made = self._started = self._ended = time.perf_counter()
        self.step = 0
        self.error: BaseException | None = None
        """What ended the run early. `finish` sets it."""
        self._live: Live | None = None
        self._logbook = world.scenario.diagnosis and diagnosis_log.DiagnosisLog(world, world.scenario.diagnosis)
        self._queues: dict[str, deque[Any]] = {setpoints.TABLE: deque(), **(recording.queues if recording else {})}
        points = recording.described if recording else []
        if self._logbook:
            self._queues[diagnosis_table.TABLE] = self._logbook.rows
        self._journal = journal.Journal(folder) if self._standalone else None
        custom = {name: len(table) for name, table in world.grid.custom.items()}
        self._header = journal.Header(
            world.recorded_columns(), list(self._queues), about_run(world.scenario, []), points, custom
        )
        self._recorder = recorder_for(world.site, world.metrics(), self._header, only_events=not tables)
        self._writer = Writer(self._recorder, folder, self._queues, self._journal, background)

    def open(self) -> None:
        world, folder = self.world, self.folder
        if self._tables:
            text = dump_scenario(world.scenario, folder if self._standalone else None)
            write_whole(folder / "scenario.yaml", text.encode())
            write_whole(folder / "grid.json", pp.to_json(world.net).encode())
            drawing = layout(world.net, world.grid, owners(world.scenario.controller, world.grid), world.model.machines)
            write_whole(folder / "layout.json", json.dumps(drawing).encode())
        if self._journal is not None:
            self._journal.open()
            self._writer.begin(self.running_figures(0))
            self._describe(self._journal)
        self._transport = self._opened.enter_context(closing(self.connect()))
        self._opened.callback(self._last_incidents)
        if world.scenario.live is not None:
            self._live = self._opened.enter_context(closing(Live(world, self.notes)))
        self._environment, self._physics = Environment(world, self._background), world.physics()
        self.notes += self._physics.notes
        self._control = self.interrupts.during(Control, world, self._transport, self._logbook and self._logbook.read)
        self._opened.callback(lambda: self.notes.extend(self._control.notes()))

    def connect(self) -> Transport:
        transport = open_transport(self.world)
        return (
            watched(transport, self.world.scenario.controller)
            if isinstance(transport, InProcessTransport)
            else transport
        )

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
        if self._tables and commands.setpoints:
            self._queues[setpoints.TABLE].append(setpoints.row_of(conditions.step, commands))
        if self._logbook:
            self._logbook.settle(conditions.step, commands, outcome.values)
        traffic, figures = self._traffic.book(self._control.relay.counts, self._control.fallen_back), {}
        if self._journal is not None:
            figures = self.running_figures(conditions.step + 1)
        self._writer.record(outcome, traffic, figures)
        if self._journal is not None and self.notes != self._header.about["notes"]:
            self._describe(self._journal)
        if self._live is not None:
            self._live.publish(conditions.step, outcome.values)
        if self._progress is not None:
            self._progress(conditions.step + 1, self.world.clock.steps)
        self._ended = time.perf_counter()
        return outcome

    def finish(self, error: BaseException | None = None, setup_s: float = 0.0) -> Result:
        """Write the last steps and the summary. `setup_s` is what was spent before this object was made."""
        self.error = error
        self._opened.close()
        try:
            self._complete_folder(setup_s)
        except OSError as failure:
            if not journal.exists(self.folder):
                raise
            self.error = self.error or failure
        finally:
            if self._background is not None:
                self._background.shutdown(cancel_futures=True)
            if self._journal is not None:
                self._journal.unlock()
        if (self.folder / "summary.json").exists():
            journal.remove(self.folder)
        result = Result(self.folder)
        # Where not even the summary could be written, the journal has the steps but not the cause.
        result.summary |= self._ending()
        return result

    def running_figures(self, steps: int) -> dict[str, Any]:
        """The summary's figures after these steps, other than the ledger's, as far as they cost next to nothing."""
        step_ms = 1000 * (time.perf_counter() - self._started) / steps if steps else 0.0
        return {"network": self._traffic.summary(), "timing": {"step_ms": step_ms}}

    def figures(self) -> dict[str, Any]:
        """All of them, at the run's end."""
        diagnosis = {"diagnosis": self._logbook.summary()} if self._logbook else {}
        return self.running_figures(self._writer.steps) | diagnosis

    def last_notes(self) -> list[str]:
        """Those that are known only when all steps are booked."""
        return self._logbook.notes() if self._logbook else []

    def _complete_folder(self, setup_s: float) -> None:
        setup_s += self._started - self.made
        # The time that it took to dismiss the agents is no part of a step's.
        self._started += time.perf_counter() - self._ended
        if self._logbook:
            self._logbook.rows.clear()  # Those of a step that did not finish.
        self._writer.close()
        figures = self.figures()
        figures["timing"]["setup_s"] = setup_s
        if isinstance(self.error, AgentFailed) and self.error.traceback:
            write_whole(self.folder / "traceback.txt", self.error.traceback.encode())
        scenario = self.world.scenario
        self.notes += self.last_notes()
        if self._logbook and self._tables:
            self._logbook.write(self.folder, scenario.name, [])
        about = about_run(scenario, self.notes)
        write_summary(self.folder, summary_of(self._ending(), about, self._recorder, figures, scenario.expect))

    def _describe(self, into: journal.Journal) -> None:
        self._header.about["notes"] = list(self.notes)
        into.describe(self._header)

    def _ending(self) -> dict[str, Any]:
        if isinstance(self.error, Stopped | KeyboardInterrupt):
            return {"status": "interrupted"}
        return {"status": "ok"} if self.error is None else {"status": "failed", "error": self._explain(self.error)}

    @property
    def time_ms(self) -> int:
        """Of the step under way."""
        return self.world.clock.start_ms + self.step * self.world.clock.step_ms

    def _last_incidents(self) -> None:
        self._writer.note(network_events(self._transport, self.time_ms))
        self._traffic.dropped_frames = self._transport.dropped_frames
        self.notes += self._transport.notes

    def _explain(self, error: BaseException) -> str:
        known = isinstance(error, AgentFailed | TransportError | RunStopped)
        cause = str(error) if known else f"{type(error).__name__}: {error}"
        if advice := full_disk_advice(error):
            cause = f"{self.folder} cannot be written: {advice}"
        return f"at {show(self.time_ms, self.world.clock.zone)} (step {self.step}), {cause}"
