"""The diagnoser as a part of each step."""

from typing import Any

from agents.grid.arrays import Signals
from cosim.core.step import Commands, Conditions, Outcome, Readings
from cosim.diagnosis.diagnosis_log import DiagnosisLog
from cosim.results.diagnosis_table import TABLE
from cosim.simulation.hooks import RunHook


class DiagnosisHook(RunHook):
    """Passes the readings to the diagnoser, which may replace faulty ones before the controller gets them."""

    def __init__(self, log: DiagnosisLog) -> None:
        self._log, self.queues = log, {TABLE: log.rows}

    def readings(self, conditions: Conditions, previous: Signals, readings: Readings) -> Readings:
        values, events = self._log.read(conditions, previous, readings.values)
        return Readings(values, [*readings.events, *events])

    def recorded(self, conditions: Conditions, commands: Commands, outcome: Outcome) -> None:
        self._log.settle(conditions.step, commands, outcome.values)

    def stop(self, error: BaseException | None) -> BaseException | None:
        self._log.rows.clear()  # Those of a step that did not finish.
        return error

    def finish(self, figures: dict[str, Any]) -> None:
        figures["diagnosis"] = self._log.summary()
        self.run.notes += self._log.notes()
        if self.run.tables:
            self._log.write(self.run.folder, self.run.resolved.scenario.name, [])
