"""Repeats the operator's actions of a recorded run."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from cosim.core.errors import InputError
from cosim.core.step import Conditions
from cosim.operation import actions
from cosim.operation.checks import Checked, checked
from cosim.operation.interventions import Interventions
from cosim.results.folder import RunFolder
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.hooks import RunHook


def with_recorded_actions(hooks: Sequence[RunHook], resolved: ResolvedScenario, recorded: RunFolder) -> list[RunHook]:
    """The hooks of a replay, in the order that they had in a run with a console. Raises InputError."""
    if actions.SOURCE not in recorded.summary:
        return list(hooks)
    interventions = Interventions(resolved)
    return [_RecordedActions(interventions, resolved, recorded), *hooks, interventions]


class _RecordedActions(RunHook):
    """Takes each action in the step in which the recorded run took it."""

    def __init__(self, interventions: Interventions, resolved: ResolvedScenario, recorded: RunFolder) -> None:
        self._interventions, clock = interventions, resolved.clock
        self._by_step: dict[int, list[tuple[actions.Action, Checked | None]]] = defaultdict(list)
        for part in recorded.parts("events", ["time", "source", "detail"]):
            times_ns, sources, details = (x.to_pylist() for x in (part["time"].cast(pa.int64()), *part.columns[1:]))
            for time_ns, source, detail in zip(times_ns, sources, details, strict=True):
                if source == actions.SOURCE:
                    step = (time_ns // 1_000_000 - clock.start_ms) // clock.step_ms
                    try:
                        action = actions.read_action(detail)
                        change = checked(action, resolved) if isinstance(action, actions.Change) else None
                    except InputError as error:
                        raise InputError(
                            f"{recorded.folder}: the action of step {step} cannot be repeated: {error}"
                        ) from error
                    self._by_step[step].append((action, change))

    def conditions(self, conditions: Conditions) -> Conditions:
        for action, change in self._by_step.pop(conditions.step, ()):
            self.run.add_events([actions.event_of(action, self.run.time_ms)])
            if change is not None:
                self._interventions.take(change, conditions.step)
        return self._interventions.disturbed(conditions)
