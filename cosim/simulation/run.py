"""A run with a folder: the stepper, the agents and the recorder, from the first file to the summary."""

import json
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from agents.grid.signals import columns_by_table
from agents.interface.registry import BUILT_IN, SWITCHING_KINDS
from agents.runtime.transports import Transport, TransportError
from agents.runtime.transports.inproc import InProcessTransport
from cosim.communication.traffic import Traffic
from cosim.core.atomic import write_whole
from cosim.core.clock import show
from cosim.core.errors import RunStopped, full_disk_advice
from cosim.core.events import RunEvent
from cosim.core.interrupts import Interrupts, Stopped
from cosim.core.step import CommandBlock, Commands, Conditions, Outcome, StepBlock
from cosim.disturbances import KINDS
from cosim.grids.layout import layout
from cosim.results import journal, setpoints, signal_table
from cosim.results.retention import Retention, deletion_notes
from cosim.results.summary import about_run, summary_of, write_summary
from cosim.results.tables import recorder_for
from cosim.results.writer import Endless, Writer
from cosim.scenario.loading import dump_scenario
from cosim.scenario.model import Scenario
from cosim.simulation.areas import owners
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.control import AgentFailed, Control, network_events
from cosim.simulation.controller_timeout import watched
from cosim.simulation.hooks import RunHook
from cosim.simulation.notes import notes
from cosim.simulation.open_transport import open_transport
from cosim.simulation.result import Result
from cosim.simulation.stepper import Stepper


def connect_agents(resolved: ResolvedScenario) -> Transport:
    """The scenario's transport. Agents in this process get the controller's timeout."""
    transport = open_transport(resolved)
    return watched(transport, resolved.scenario.controller) if isinstance(transport, InProcessTransport) else transport


def _switches_can_move(scenario: Scenario) -> bool:
    """Whether the scenario has anything that may move a switch. Recording them would slow all other runs."""
    kind = scenario.controller.kind
    return (
        bool(scenario.hardware or scenario.simulators)
        or (kind not in BUILT_IN or kind in SWITCHING_KINDS)
        or any(each.target == "switch" or each.kind not in KINDS for each in scenario.disturbances)
    )


class Simulation:
    """A run that is recorded in a folder.

    Call `open`, then `conditions`, `decide` and `advance` for each step, and `finish` whatever has happened. With
    `takes_blocks`, the three methods for blocks may take their place in all steps, and give the same folder.
    """

    def __init__(
        self,
        resolved: ResolvedScenario,
        folder: Path,
        hooks: Sequence[RunHook],
        *,
        interrupts: Interrupts | None = None,
        connect: Callable[[ResolvedScenario], Transport] = connect_agents,
        background: Executor | None = None,
        tables: bool = True,
        standalone: bool = True,
        operates_switches: bool = False,
        limits_disk: bool = False,
    ) -> None:
        """`hooks` begins with those that the scenario asks for, from `cosim.hooks.standard`.

        With `background`, which has one thread, the tables and the environment's next block are made there.
        Without `tables`, only the summary and the events are written. A folder with tables that is `standalone`,
        as a study's runs are not, also gets a journal and copies of the input files.
        `operates_switches` says that the caller may add commands of its own to switches.
        With `limits_disk`, an endless run deletes its oldest steps, as `realtime.max_disk_gb` says.
        """
        self.tables, self._standalone = tables, tables and standalone
        self.resolved, self.folder, self._hooks, self._connect = resolved, folder, hooks, connect
        self.interrupts = interrupts or Interrupts()
        self.notes = [*resolved.scenario._document.notes, *notes(resolved)]
        self._traffic, self._opened, self._background = Traffic(resolved.has_imperfect_network), ExitStack(), background
        self.created_at = self._started = self._ended = time.perf_counter()
        self.step, self._waited_s = 0, 0.0
        self.error: BaseException | None = None
        """What ended the run early. `finish` sets it."""
        self._queues: dict[str, deque[Any]] = {setpoints.TABLE: deque(), signal_table.TABLE: deque()}
        for hook in hooks:
            self._queues |= hook.queues
        points = [point for hook in hooks for point in hook.points]
        self._journal = journal.Journal(folder) if self._standalone else None
        about, custom = (
            about_run(resolved.scenario, []),
            {name: len(table) for name, table in resolved.grid.custom.items()},
        )
        columns = resolved.recorded_columns()
        if operates_switches or any(hook.operates_switches for hook in hooks) or _switches_can_move(resolved.scenario):
            for table, more in columns_by_table(resolved.model.ports.with_switching).items():
                columns |= {table: columns.get(table, ()) + more} if len(resolved.grid[table]) else {}
        self._header = journal.Header(columns, list(self._queues), about, points, custom)
        self._recorder = recorder_for(resolved.grid_context, resolved.metrics(), self._header, only_events=not tables)
        endless, realtime = None, resolved.scenario.realtime
        if resolved.clock.endless:
            retention = Retention(folder, realtime.max_disk_gb) if limits_disk else None
            endless = Endless(resolved.clock.step_ms / 1000 / realtime.speed, retention)
        self._writer = Writer(self._recorder, folder, self._queues, self._journal, background, endless)
        for hook in hooks:
            hook.attach(self)

    def open(self) -> None:
        """Write the folder's first files, and start the agents."""
        resolved, folder = self.resolved, self.folder
        for hook in self._hooks:
            hook.open()
        if self.tables:
            text = dump_scenario(resolved.scenario, folder if self._standalone else None)
            write_whole(folder / "scenario.yaml", text.encode())
            write_whole(folder / "grid.json", resolved.model.net_json())
            grid_layout = layout(
                resolved.grid_context.net,
                resolved.grid,
                owners(resolved.scenario.controller, resolved.grid),
                resolved.model.machines,
            )
            write_whole(folder / "layout.json", json.dumps(grid_layout).encode())
        if self._journal is not None:
            self._journal.open()
            self._writer.begin(self._running_figures(0))
            self._write_header(self._journal)
        self._transport = self._opened.enter_context(closing(self._connect(resolved)))
        self._opened.callback(self._record_transport_incidents)
        self._stepper = Stepper(resolved, self._hooks, self._background)
        self.notes += self._stepper.notes
        self._control = self.interrupts.during(Control, resolved, self._transport)
        for hook in self._hooks:
            hook.start(self._opened)
        self._opened.callback(lambda: self.notes.extend(self._control.notes()))

    def conditions(self, step: int) -> Conditions:
        """Begin a step. Steps come in order."""
        self._begin(step)
        return self._stepper.conditions(step)

    def decide(self, conditions: Conditions, previous: Outcome) -> Commands:
        """Read the sensors and ask the agents. A signal ends the run here."""
        readings = self.interrupts.during(self._stepper.read, conditions, previous)
        return self.interrupts.during(self._stepper.decide, conditions, readings, self._control.decide)

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        """Solve the step and record it."""
        outcome = self._stepper.advance(conditions, commands)
        if self.tables and commands.setpoints:
            self._queues[setpoints.TABLE].append(setpoints.row_of(conditions.step, commands))
        if self.tables and commands.logged:
            self._queues[signal_table.TABLE].extend(signal_table.rows_of(conditions.step, commands))
        traffic, figures = self._traffic.book(self._control.relay.counts, self._control.fallen_back), {}
        if self._journal is not None:
            figures = self._running_figures(conditions.step + 1)
        self._writer.record(outcome, traffic, figures)
        self._update_header()
        for hook in self._hooks:
            hook.recorded(conditions, commands, outcome)
        self._ended = time.perf_counter()
        return outcome

    @property
    def takes_blocks(self) -> bool:
        """Whether there are steps in which no controller has to answer, and nothing else needs each step."""
        return self._stepper.takes_blocks and (self._control.is_constant or self.resolved.period_steps > 1)

    def conditions_block(self, first: int) -> StepBlock:
        """Begin a block of steps, which ends before the next decision at the latest."""
        self._begin(first)
        return self._stepper.conditions_block(first, self._control.most_steps(first))

    def decide_block(self, conditions: StepBlock, previous: Outcome) -> CommandBlock:
        """`decide` for each step of a block."""
        readings = self.interrupts.during(self._stepper.read, conditions.conditions(conditions.first), previous)
        return self.interrupts.during(self._control.decide_block, conditions, readings)

    def advance_block(self, conditions: StepBlock, commands: CommandBlock) -> Outcome:
        """Solve a block and record it. Returns the outcome of its last step."""
        first, end = conditions.first, conditions.first + conditions.count
        outcomes = self._stepper.advance_block(conditions, commands)
        if not self._control.is_constant:
            self._stepper.read_within(outcomes)
        if self.tables:
            self._queues[setpoints.TABLE].extend(setpoints.rows_of(first, commands))
            self._queues[signal_table.TABLE].extend(signal_table.rows_of(first, Commands(logged=commands.logged)))
        traffic = self._traffic.book_block(commands.packets)
        self._writer.record_block(outcomes, traffic, {} if self._journal is None else self._running_figures(end))
        self._update_header()
        for hook in self._hooks:
            hook.recorded_block(outcomes)
        self.step, self._ended = end - 1, time.perf_counter()
        return outcomes.outcome(end - 1)

    def finish(self, error: BaseException | None = None, setup_s: float = 0.0) -> Result:
        """Write the last steps and the summary. `setup_s` is what was spent before this object was made."""
        for hook in reversed(self._hooks):
            error = hook.stop(error)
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

    @property
    def time_ms(self) -> int:
        """The start of the step under way, in milliseconds since 1970."""
        return self.resolved.clock.start_ms + self.step * self.resolved.clock.step_ms

    @property
    def finished_steps(self) -> int:
        return self._writer.steps

    @property
    def digest(self) -> str:
        return self._recorder.digest

    def add_events(self, events: Sequence[RunEvent]) -> None:
        self._writer.note(events)

    def exclude_wait(self, wait_s: float) -> None:
        self._waited_s += wait_s
        # If this step is not finished, all time after `_ended` is left out too. The wait must not be left out twice.
        self._ended += wait_s

    def _begin(self, step: int) -> None:
        if step == 0:
            self._started = self._ended = time.perf_counter()
        self.step = step

    def _update_header(self) -> None:
        if self._journal is not None and self.notes != self._header.about["notes"]:
            self._write_header(self._journal)

    def _running_figures(self, steps: int) -> dict[str, Any]:
        """The summary's figures after these steps, other than the metrics, as far as they are quick to compute."""
        step_ms = 1000 * (time.perf_counter() - self._started - self._waited_s) / steps if steps else 0.0
        figures = {"network": self._traffic.summary(), "timing": {"step_ms": step_ms}}
        for hook in self._hooks:
            figures |= hook.running_figures(steps)
        return figures

    def _complete_folder(self, setup_s: float) -> None:
        setup_s += self._started - self.created_at
        # The time that it took to stop the agents is no part of a step's.
        self._started += time.perf_counter() - self._ended
        self._writer.close()
        figures = self._running_figures(self._writer.steps)
        figures["timing"]["setup_s"] = setup_s
        if isinstance(self.error, AgentFailed) and self.error.traceback:
            write_whole(self.folder / "traceback.txt", self.error.traceback.encode())
        scenario = self.resolved.scenario
        for hook in self._hooks:
            hook.finish(figures)
        about = about_run(scenario, self.notes + deletion_notes(self.folder))
        write_summary(self.folder, summary_of(self._ending(), about, self._recorder, figures, scenario.expect))

    def _write_header(self, into: journal.Journal) -> None:
        self._header.about["notes"] = list(self.notes)
        into.describe(self._header)

    def _ending(self) -> dict[str, Any]:
        if isinstance(self.error, Stopped | KeyboardInterrupt):
            return {"status": "interrupted"}
        return {"status": "ok"} if self.error is None else {"status": "failed", "error": self._explain(self.error)}

    def _record_transport_incidents(self) -> None:
        self._writer.note(network_events(self._transport, self.time_ms))
        self._traffic.dropped_frames = self._transport.dropped_frames
        self.notes += self._transport.notes

    def _explain(self, error: BaseException) -> str:
        known = isinstance(error, AgentFailed | TransportError | RunStopped)
        cause = str(error) if known else f"{type(error).__name__}: {error}"
        if advice := full_disk_advice(error):
            cause = f"{self.folder} cannot be written: {advice}"
        return f"at {show(self.time_ms, self.resolved.clock.zone)} (step {self.step}), {cause}"
