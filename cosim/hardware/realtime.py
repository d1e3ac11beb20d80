"""A run that keeps to the wall clock, with its hardware."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from agents.runtime.transports import Transport
from agents.runtime.transports.remote import RemoteTransport
from cosim.core.errors import InputError, RunStopped
from cosim.core.events import RunEvent
from cosim.core.interrupts import Interrupts, Stopped
from cosim.core.step import Commands, Conditions, Outcome
from cosim.hardware.console_timing import RealTimeTiming
from cosim.hardware.deadlines import DeadlineTransport
from cosim.hardware.overrides import HardwareOverrides
from cosim.hardware.recording import Recording
from cosim.hardware.supervisor import Supervisor
from cosim.hardware.wiring import wiring_of
from cosim.hooks.standard import standard_hooks
from cosim.operation.link import Console
from cosim.operation.operator_hook import with_operator
from cosim.results.folder import claim_folder
from cosim.running.runner import execute
from cosim.scenario.controller import OWN
from cosim.scenario.model import Scenario
from cosim.simulation.build import ResolvedScenario, resolve_scenario
from cosim.simulation.hooks import Progress, Run, RunHook
from cosim.simulation.result import Result
from cosim.simulation.run import Simulation, connect_agents
from hil.driver import DeviceError
from hil.points import HEARTBEAT, TIME, TRIPPED
from hil.runtime.bench import Bench
from hil.runtime.journal import drain
from hil.runtime.pacer import Pacer, realtime_context
from hil.runtime.watchdog import Watchdog

OVERRUNS_LOGGED = 20
"""After this many overruns, further ones give at most one event in 10 s. The table `pace` has them all."""
SHORTEST_STEP_S = 1e-4
AGENTS_SHARE, LONGEST_DEADLINE_S = 0.7, 10.0
"""The agents' default deadline: this share of a step on the wall clock, and at most this long."""


def run_hardware(
    scenario: Scenario,
    out: str | Path | None = None,
    *,
    arm: bool = False,
    report: bool = True,
    progress: Progress | None = None,
    watch: Callable[["RealTime"], AbstractContextManager[Any]] = nullcontext,
) -> Result:
    """As `run`, in real time and with the scenario's hardware. Nothing is written to a device without `arm`."""
    began = time.perf_counter()
    resolved = resolve_scenario(scenario, real_time=True)
    return run_resolved_hardware(resolved, out, arm=arm, report=report, progress=progress, watch=watch, began=began)


def run_resolved_hardware(
    resolved: ResolvedScenario,
    out: str | Path | None = None,
    *,
    arm: bool = False,
    report: bool = True,
    progress: Progress | None = None,
    watch: Callable[["RealTime"], AbstractContextManager[Any]] = nullcontext,
    began: float | None = None,
    console: Console | None = None,
    paused: bool = False,
) -> Result:
    """As `run_hardware`, for a scenario that is already resolved. `began` is as for `execute`, and by default now.

    With a `console`, an operator can act on the run, which may start `paused`.
    """
    began, scenario = began or time.perf_counter(), resolved.scenario
    if (step_s := resolved.clock.step_ms / 1000 / scenario.realtime.speed) < SHORTEST_STEP_S:
        raise InputError(f"realtime.speed: makes a step of {1000 * step_s:.3g} ms, which is too short; lower it")
    with ExitStack() as stack:
        try:
            bench = Bench([wiring_of(device, resolved.grid_context) for device in scenario.hardware], step_s, arm)
            stack.callback(bench.close)
            bench.open()
        except DeviceError as error:
            raise InputError(str(error)) from error
        real_time = RealTime(resolved, bench, step_s, watch)
        # Hooks are stopped in reverse order, and the devices must be made safe first.
        hooks = [*standard_hooks(resolved, progress), real_time]
        if console is not None:
            timing = RealTimeTiming(bench, real_time.pacer, lambda: real_time.deadlines)
            hooks = with_operator(hooks, resolved, console, timing, paused)
        simulation = Simulation(
            resolved,
            claim_folder(out, scenario.name),
            hooks,
            interrupts=Interrupts(every_signal=True),
            connect=real_time.connect,
            background=ThreadPoolExecutor(1, "background"),
            limits_disk=True,
        )
        stack.pop_all()
    return execute(simulation, began, report)


def outside_agents(scenario: Scenario) -> set[int]:
    """The numbers of the agents on nodes that the run does not start. Their answers are recorded for a replay."""
    controller = scenario.controller
    return {k for k, place in enumerate(controller.placement) if place != OWN and controller.transport != "inproc"}


class RealTime(RunHook):
    """Keeps a run to the wall clock, and exchanges values with its devices in each step."""

    def __init__(
        self,
        resolved: ResolvedScenario,
        bench: Bench,
        step_s: float,
        watch: Callable[["RealTime"], AbstractContextManager[Any]],
    ) -> None:
        self._overrides, self._recording = (
            HardwareOverrides(resolved.scenario.hardware, resolved.grid_context),
            Recording(bench),
        )
        self.queues, self.points = self._recording.queues, self._recording.described
        self.bench, self.pacer, self._watch = bench, Pacer(step_s), watch
        self._scales_in, self._scales_out = (
            [state.settings.power_scale if point.is_power else 1.0 for state, point in points]
            for points in (bench.incoming, bench.outgoing)
        )
        self._quantities = [k for k, (_, point) in enumerate(bench.incoming) if "." in point.name]
        self._stale: set[int] = set()
        self._stale_steps, self._work_s, self._overran = 0, 0.0, False
        self.deadlines: DeadlineTransport | None = None
        self._watchdog: Watchdog | None = None
        self._supervisor: Supervisor | None = None

    def attach(self, run: Run) -> None:
        super().attach(run)
        run.notes += self.bench.notes

    def open(self) -> None:
        # An emulated device ends with the run.
        real = [state.wiring for state in self.bench.states if state.can_trip and not state.settings.emulate]
        if real and self.bench.armed:
            self._watchdog = Watchdog(real, self.pacer.step_s, self.run.folder)
        self._supervisor = Supervisor(self.bench, self.run.folder, self.run.interrupts, self._watchdog)

    def start(self, opened: ExitStack) -> None:
        if self._watchdog is not None:
            self.run.interrupts.during(self._watchdog.wait_until_ready)
        opened.enter_context(self._watch(self))
        opened.enter_context(realtime_context())

    def connect(self, resolved: ResolvedScenario) -> Transport:
        """The scenario's transport, with a deadline for the agents in other processes."""
        if not isinstance(transport := connect_agents(resolved), RemoteTransport):
            return transport
        scenario = resolved.scenario
        budget_s = scenario.realtime.deadline or min(AGENTS_SHARE * self.pacer.step_s, LONGEST_DEADLINE_S)
        self.deadlines = DeadlineTransport(transport, budget_s, outside_agents(scenario), self._recording.agents)
        return self.deadlines

    def conditions(self, conditions: Conditions) -> Conditions:
        self._late_ms = self.run.interrupts.during(self.pacer.wait, conditions.step)
        self._began_s = time.perf_counter()
        latched = self.bench.latch(time.monotonic())
        self._inputs = [value * scale for (value, _), scale in zip(latched, self._scales_in, strict=True)]
        self._ages_s = [age_s for _, age_s in latched]
        self._note_staleness()
        return self._overrides.conditions(conditions, self._inputs)

    def commands(self, commands: Commands) -> Commands:
        return self._overrides.commands(commands, self._inputs)

    def solved(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        bench, step = self.bench, conditions.step
        if any((event.source, event.kind) == ("grid", "diverged") for event in outcome.events):
            bench.trip_all("the step diverged")
        signals = {
            HEARTBEAT: math.nan,
            TRIPPED: float(bench.tripped),
            TIME: step * self.run.resolved.clock.step_ms / 1000,
        }
        outputs = self._overrides.outputs(outcome.values, signals)
        if self._watchdog is not None:
            if self._watchdog.failure:
                raise RunStopped(self._watchdog.failure)
            self._watchdog.drive()
        bench.offer([value / scale for value, scale in zip(outputs, self._scales_out, strict=True)], time.monotonic())

        work_s, time_ns = time.perf_counter() - self._began_s, self.run.time_ms * 1_000_000
        overran_before, self._overran = self._overran, self.pacer.done(step, self._late_ms)
        self._work_s += work_s
        self._recording.points.append((time_ns, self._inputs + outputs, self._ages_s))
        self._recording.pace.append((time_ns, self._late_ms, 1000 * work_s, self._overran))
        if self._overran and not overran_before:
            message = f"began {self._late_ms:.1f} ms late, and took {1000 * work_s:.1f} ms"
            bench.journal.note("overrun", "", message, "" if self.pacer.missed > OVERRUNS_LOGGED else None)
        self._take_notices()

    def recorded(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        if self.bench.fault:
            raise RunStopped(self.bench.fault)
        if self._overran and self.run.resolved.scenario.realtime.overrun == "stop":
            raise RunStopped(f"the step overran its {1000 * self.pacer.step_s:g} ms, and realtime.overrun says stop")
        if conditions.step + 1 == self.run.resolved.clock.steps:
            self.run.interrupts.during(self.pacer.wait, conditions.step + 1)

    def stop(self, error: BaseException | None) -> BaseException | None:
        unsafe = self.bench.close()
        if isinstance(error, Stopped) and self.run.resolved.clock.endless and self.run.finished_steps:
            error = None  # That is how such a run ends.
        if self._watchdog is not None:
            self._watchdog.dismiss()
        if self._supervisor is not None:
            self._supervisor.close(unsafe)
        for message in unsafe:
            self.bench.journal.note("unsafe", "", message)
        self._take_notices()
        self.run.notes += [f"{message}." for message in unsafe] + self._arming_notes()
        causes = [*filter(None, [self.bench.fault]), *unsafe]
        if self.bench.waiting and self.bench.armed and error is None:
            causes.append(f"{self.bench.waiting} never reported that it is not pressed")
        if causes and (error is None or isinstance(error, Stopped)):
            error = RunStopped("; ".join(causes))
        return error

    def running_figures(self, steps: int) -> dict[str, Any]:
        devices = self.bench.devices
        timing = {
            "step_ms": 1000 * self._work_s / max(steps, 1),
            "wall_step_ms": 1000 * self.pacer.step_s,
            "missed": self.pacer.missed,
            "wall_start_ns": self.pacer.wall_start_ns,
            "agents_missed": self.deadlines.missed if self.deadlines else 0,
        }
        hardware = {
            "armed": self.bench.armed,
            "trips": sum(device.state.trips for device in devices),
            "errors": sum(device.errors for device in devices),
            "dropped": sum(device.dropped for device in devices),
            "stale_share": self._stale_steps / max(steps, 1),
            "devices": [],
        }
        return {"timing": timing, "hardware": hardware}

    def finish(self, figures: dict[str, Any]) -> None:
        figures["timing"]["late_ms"] = self.pacer.late_ms.summary()
        figures["hardware"]["devices"] = [
            {"name": d.name, "trips": d.state.trips, "errors": d.errors, "round_trip_ms": d.round_trip_ms.summary()}
            | {"dropped": d.dropped, "withheld": d.withheld}
            for d in self.bench.devices
        ]

    def _arming_notes(self) -> list[str]:
        bench = self.bench
        written, served = (
            ", ".join(state.name for state in bench.states if state.can_trip and state.settings.serves == serves)
            for serves in (False, True)
        )
        unconfirmed = ", ".join(d.name for d in bench.devices if d.made_safe and not d.driver.confirms)
        notes = [
            (written and not bench.armed, f"Not armed, so nothing was written to {written}."),
            (served and not bench.armed, f"Not armed, so points with a `safe` value were served that value: {served}."),
            (bench.waiting, f"Nothing was driven, as {bench.waiting} never reported that it is not pressed."),
            (unconfirmed, f"The safe values were sent to {unconfirmed}, but the protocol cannot confirm them."),
        ]
        return [message for applies, message in notes if applies]

    def _note_staleness(self) -> None:
        incoming = self.bench.incoming
        # A command that its controller has withdrawn is NaN, but not stale.
        missing = (k for k in self._quantities if math.isnan(self._inputs[k]))
        stale = {
            k
            for k in missing
            if incoming[k][0].is_stale(incoming[k][0].input_channels[incoming[k][1]], time.monotonic())
        }
        for number in sorted(stale ^ self._stale):
            state, point = incoming[number]
            instead = "the local rule stands in" if point.command else "the model stands in"
            instead = "the position stays" if point.command and point.is_switch else instead
            kind, message = ("stale", f"is stale; {instead}") if number in stale else ("fresh", "is fresh")
            self.bench.journal.note(kind, state.name, f"{point.name} {message}")
        self._stale, self._stale_steps = stale, self._stale_steps + bool(stale)

    def _take_notices(self) -> None:
        if notices := self.bench.journal.notices:
            self.run.add_events(
                [
                    RunEvent(self.run.time_ms, "hardware", n.kind, n.device or None, None, n.detail)
                    for n in drain(notices)
                ]
            )
