"""The hooks that every kind of run has."""

from cosim.core.step import Commands, Conditions, Outcome, StepBlock
from cosim.hooks.live import LiveHook
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.hooks import Progress, RunHook


def standard_hooks(resolved: ResolvedScenario, progress: Progress | None = None) -> list[RunHook]:
    """The hooks that the scenario asks for, and one that calls `progress` after each step or block of steps."""
    hooks: list[RunHook] = []
    if resolved.scenario.diagnosis is not None:
        from cosim.diagnosis.diagnosis_log import DiagnosisLog
        from cosim.hooks.diagnosis import DiagnosisHook

        hooks.append(DiagnosisHook(DiagnosisLog(resolved, resolved.scenario.diagnosis)))
    if resolved.scenario.identification is not None:
        from cosim.hooks.identification import IdentificationHook

        hooks.append(IdentificationHook(resolved, resolved.scenario.identification))
    if resolved.scenario.live is not None:
        hooks.append(LiveHook())
    if progress is not None:
        hooks.append(_ProgressHook(progress))
    return hooks


class _ProgressHook(RunHook):
    needs_each_step = False

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def recorded(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        self._progress(conditions.step + 1, self.run.resolved.clock.steps)

    def recorded_block(self, outcomes: StepBlock) -> None:
        self._progress(outcomes.first + outcomes.count, self.run.resolved.clock.steps)
