"""Runs the diagnoser through a run, scores it, and writes its table and `diagnosis.json`."""

import json
from collections import deque
from pathlib import Path
from typing import Any

import pyarrow as pa

from agents.diagnosis import kohonen
from agents.diagnosis.model import Parts
from agents.grid.arrays import Floats, Signals
from cosim.core.atomic import write_whole
from cosim.core.events import RunEvent
from cosim.core.step import Commands, Conditions
from cosim.diagnosis.online import OnlineDiagnosis
from cosim.diagnosis.score import DiagnosisScore
from cosim.results.diagnosis_table import SCHEMA
from cosim.results.recorder import rows_table
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.validation.diagnosis import parts_of
from hil.runtime.journal import drain

FILE = "diagnosis.json"
VERSION = 1


class DiagnosisLog:
    """The diagnosis of one run. In each step, call `read` and then `settle`."""

    def __init__(self, resolved: ResolvedScenario, settings: DiagnosisSettings, parts: Parts | None = None) -> None:
        self._clock, self._parts = resolved.clock, parts or parts_of(settings)
        self.online, self.score = OnlineDiagnosis(resolved, settings, self._parts), DiagnosisScore(resolved)
        self.rows: deque[tuple[int, float, float, float, int]] = deque()
        self._mapped = self._novel = 0

    def read(
        self, conditions: Conditions, previous: Signals, seen: Signals
    ) -> tuple[dict[str, Floats], list[RunEvent]]:
        """Diagnoses the readings `seen`. Returns the readings for the controller, and the diagnoser's events."""
        corrected, events = self.online.read(conditions.step, seen)
        self.score.add_step(conditions, previous, self.online.judged, events)
        found, time_ms = self.online.findings, self._clock.start_ms + conditions.step * self._clock.step_ms
        self.rows.append((time_ms * 1_000_000, found.sigmas, found.excess, found.novelty, found.node))
        self._mapped, self._novel = self._mapped + (found.node >= 0), self._novel + (found.novelty > 1)
        return corrected, events

    def settle(self, step: int, commands: Commands, outcome: Signals) -> None:
        """Ends the step: gives its set-points to the diagnoser, and its true outcome to the score."""
        self.online.settle(commands)
        self.score.outcome(step, outcome)

    def table(self) -> pa.Table:
        """The rows of the table `diagnosis` since the last call."""
        return rows_table(SCHEMA, list(drain(self.rows)))

    def summary(self) -> dict[str, Any]:
        """The run summary's `diagnosis`: the score, and the share of steps unlike any in the training data."""
        return self.score.summary() | {"novel_share": self._novel / self._mapped if self._mapped else None}

    def notes(self) -> list[str]:
        """A note for the user if the diagnoser never finished its calibration."""
        recalibrator = self.online.diagnoser.recalibrator
        words = f"had {recalibrator.healthy} of the {recalibrator.needed} healthy steps that it calibrates itself on"
        reason = recalibrator.failure_reason
        why = f" In earlier steps {reason}; check that the loads are metered." if reason else ""
        return [] if recalibrator.calibrated else [f"The diagnoser {words}, and so could raise no alarm.{why}"]

    def write(self, folder: Path, name: str, notes: list[str]) -> None:
        """Writes `diagnosis.json` into `folder`. `name` and `notes` are for the report."""
        clock, trained = self._clock, self._parts["kohonen"]
        about = {
            "version": VERSION,
            "name": name,
            "notes": notes,
            "clock": {"start_ms": clock.start_ms, "step_ms": clock.step_ms, "zone": str(clock.zone)},
            "summary": self.summary(),
            **self.score.details(),
            "map": {
                "features": kohonen.FEATURES,
                "nodes": trained["nodes"].round(3).tolist(),
                "hits": trained["hits"].tolist(),
            },
        }
        write_whole(folder / FILE, (json.dumps(about, allow_nan=False) + "\n").encode())
