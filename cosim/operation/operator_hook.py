"""The hook that takes an operator's actions into a run, and reports the run's state to its console."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from cosim.core.errors import InputError
from cosim.core.step import Commands, Conditions, Outcome
from cosim.disturbances import Disturbance
from cosim.operation import actions
from cosim.operation.actions import Action, Reply
from cosim.operation.checks import Checked, Setpoint, checked, operable
from cosim.operation.interventions import Interventions
from cosim.operation.link import Console, RunEnd
from cosim.operation.status import Status
from cosim.operation.timing import POLL_S, Timing
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.hooks import RunHook
from hil.runtime.journal import drain

MAX_PENDING, MAX_DISTURBANCES = 100, 20
"""These bound the time that actions add to a step."""
_LOSSES = {"lost": ("restored",), "silent": ("back", "restored"), "fallback": ("resumed",)}
"""The kinds of event with which an agent is lost, each with the kinds that end that loss."""


def with_operator(
    hooks: Sequence[RunHook], resolved: ResolvedScenario, console: Console, timing: Timing, paused: bool
) -> list[RunHook]:
    """The hooks of a run that has a console. Raises InputError if it is to start `paused`, and cannot."""
    if paused and not timing.can_pause:
        raise InputError("a run with armed devices cannot be paused; start it without a pause, or without --arm")
    interventions = Interventions(resolved)
    return [Operator(interventions, console, timing, paused), *hooks, interventions]


class Operator(RunHook):
    """Applies an operator's actions. The link's thread checks and queues each, and a step only empties the queue."""

    def __init__(self, interventions: Interventions, console: Console, timing: Timing, paused: bool) -> None:
        self._interventions, self._console, self._timing = interventions, console, timing
        self._is_paused, self._has_ended, self._has_intervened = paused, False, False
        self._accepted: deque[tuple[Action, Checked | None]] = deque()
        self._held: set[str] = set()
        """The quantities that are overridden and the branches that are tripped, once the queue is empty."""
        self._conditions: Conditions | None = None
        self._losses: set[tuple[int, str]] = set()
        self._crashed: list[int] = []
        self._taken = self._steps_granted = self._steps_used = 0

    def start(self, opened: ExitStack) -> None:
        connection = opened.enter_context(self._console(self.run.folder))
        self._link = RunEnd(connection, operable(self.run.resolved), self._status, self._act)
        opened.callback(self._link.close)

    def conditions(self, conditions: Conditions) -> Conditions:
        self._conditions, during = conditions, self.run.interrupts.during
        began_s = time.perf_counter()
        during(self._timing.wait, conditions.step)
        while self._is_paused and self._steps_used == self._steps_granted:
            during(time.sleep, POLL_S)
            self._timing.hold(conditions.step)
            if self._link.is_lost:
                self._is_paused = False
                self.run.notes.append("The console's process ended during a pause, so the run went on.")
        self.run.exclude_wait(time.perf_counter() - began_s)
        self._steps_used += self._steps_used < self._steps_granted
        for action, change in drain(self._accepted):
            self._log(action)
            if change is not None:
                self._interventions.take(change, conditions.step)
                self._has_intervened = True
        conditions = self._interventions.disturbed(conditions)
        crashed = conditions.values.get("agent.crashed")
        self._crashed = [] if crashed is None else np.flatnonzero(crashed).tolist()
        return conditions

    def recorded(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        for event in outcome.events:
            if (event.source, event.target) == ("network", "agent") and event.index is not None:
                ended = {(event.index, loss) for loss, ends in _LOSSES.items() if event.kind in ends}
                began = {(event.index, event.kind)} if event.kind in _LOSSES else set()
                self._losses = (self._losses - ended) | began

    def running_figures(self, steps: int) -> dict[str, Any]:
        return {actions.SOURCE: {"actions": self._taken}}

    def stop(self, error: BaseException | None) -> BaseException | None:
        self._has_ended, left = True, list(drain(self._accepted))
        for action in (action for action, change in left if change is None):
            self._log(action)
        if late := sum(change is not None for _, change in left):
            self.run.notes.append(f"{late} of the operator's actions came after the last step, and had no effect.")
        if self._has_intervened:
            self.run.notes.append("An operator acted on this run; see `events`. `gridloop hil replay` repeats it.")
        return error

    def _log(self, action: Action) -> None:
        self._taken += 1
        self.run.add_events([actions.event_of(action, self.run.time_ms)])

    def _act(self, message: bytes) -> Reply:
        try:
            action = actions.read_action(message)
            if self._has_ended:
                raise InputError("the run has ended")
            if isinstance(action, actions.Change):
                self._accepted.append((action, self._admit(checked(action, self.run.resolved))))
                return Reply(True, "It takes effect in the next step.")
            self._permit(action)
        except InputError as error:
            return Reply(False, str(error))
        except Exception as error:  # The link must stay up for an emergency stop.
            return Reply(False, f"the action cannot be carried out ({type(error).__name__}: {error!s:.200})")
        # The action is queued before it is carried out, so that it is an event of the step that it starts.
        self._accepted.append((action, None))
        return Reply(True, self._carry_out(action))

    def _admit(self, change: Checked) -> Checked:
        """Returns the change. Raises InputError if it conflicts with earlier changes, or exceeds a limit."""
        running = self._interventions.disturbances
        waiting = [each for _, each in self._accepted.copy() if each is not None]
        if len(waiting) >= MAX_PENDING:
            raise InputError(f"{MAX_PENDING} actions already wait for the next step; try again after it")
        match change:
            case Setpoint(quantity, None):
                self._remove_held(str(quantity), "overridden")
            case Setpoint(quantity):
                self._held.add(str(quantity))
            case actions.Trip(target, index):
                self._held.add(f"{target}.{index}")
            case actions.Restore(target, index):
                self._remove_held(f"{target}.{index}", "tripped by the operator")
            case actions.Clear(name):
                if (schedule := running.get(name)) is None:
                    raise InputError(f"no injected disturbance is named {name!r:.100}; it may have ended")
                if schedule.ends_by_itself:
                    raise InputError(f"{name} cannot be ended early; it ends by itself")
            case Disturbance():
                if len(running) + sum(isinstance(each, Disturbance) for each in waiting) >= MAX_DISTURBANCES:
                    raise InputError(f"at most {MAX_DISTURBANCES} disturbances can be injected at a time; clear one")
                if self._conditions is not None:
                    self._interventions.try_out(change, self._conditions)
        return change

    def _remove_held(self, name: str, state: str) -> None:
        if name not in self._held:
            raise InputError(f"{name} is not {state}")
        self._held.remove(name)

    def _permit(self, action: Action) -> None:
        """Raises InputError if this run does not allow the emergency stop, pause, single step or change of speed."""
        match action:
            case actions.Estop() if not self._timing.can_estop:
                raise InputError("this run drives no real device, so there is nothing to stop")
            case actions.Pause() if not self._timing.can_pause:
                raise InputError("a run with armed devices cannot be paused; use the emergency stop")
            case actions.Step() if not self._is_paused:
                raise InputError("the run is not paused; pause it first")
            case actions.Pace() if not self._timing.can_pace:
                raise InputError("a run in real time keeps to its `realtime.speed`")

    def _carry_out(self, action: Action) -> str:
        """Carries out an action that does not wait for a step. Returns the text of the reply."""
        match action:
            case actions.Estop():
                self._timing.emergency_stop()
                tripped = "Each device that is written to, or is served a safe value, is tripped."
                return f"{tripped} To reset them: gridloop hil reset {self.run.folder}"
            case actions.Stop():
                self._timing.halt()
                self.run.interrupts.request()
                return "The run is ending."
            case actions.Pace(steps_per_s):
                self._timing.steps_per_s = steps_per_s
                return "The pace is set."
            case actions.Step():
                self._steps_granted += 1
                return "The run makes one step."
        self._is_paused = isinstance(action, actions.Pause)
        return "The run is paused." if self._is_paused else "The run goes on."

    def _status(self) -> Status:
        clock, timing, interventions = self.run.resolved.clock, self._timing, self._interventions
        steps = self.run.finished_steps
        return Status(
            phase="ended" if self._has_ended else "paused" if self._is_paused else "running",
            steps=steps,
            total_steps=None if clock.endless else clock.steps,
            time_ms=clock.start_ms + max(steps - 1, 0) * clock.step_ms,
            step_ms=clock.step_ms,
            steps_per_s=timing.steps_per_s,
            can_pause=timing.can_pause,
            can_estop=timing.can_estop,
            pending=sum(change is not None for _, change in self._accepted.copy()),
            overrides={str(quantity): value for quantity, value in interventions.overrides.copy().items()},
            tripped=list(interventions.trips),
            disturbances=list(interventions.disturbances),
            lost_agents=sorted({*self._crashed, *(agent for agent, _ in self._losses), *timing.late_agents()}),
            realtime=timing.status(),
        )
