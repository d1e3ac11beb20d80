"""The diagnoser in a run or on a recording. It gets only the readings; the true state goes to the score alone."""

from dataclasses import replace

import numpy as np

from agents.diagnosis.channels import PROFILED
from agents.diagnosis.diagnoser import Diagnoser, Findings
from agents.diagnosis.model import Parts
from agents.grid.arrays import Floats, Signals
from cosim.core.events import RunEvent
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.forecast import Forecaster
from cosim.simulation.validation.diagnosis import parts_of

HORIZON_S = 3600.0


class OnlineDiagnosis:
    """A `Diagnoser` for the whole grid, with its own forecast of the next hour."""

    def __init__(self, resolved: ResolvedScenario, settings: DiagnosisSettings, parts: Parts | None = None) -> None:
        self._clock, self._replace = resolved.clock, settings.replace
        area = replace(resolved.areas()[0], owner=np.zeros(len(resolved.grid.bus), int))
        states = [1.0 * ~np.isin(resolved.grid.switch.index, state) for state in settings.switching_states]
        step_s = resolved.clock.step_ms / 1000
        self.diagnoser = Diagnoser(area, parts or parts_of(settings), step_s, settings.calibration, states)
        horizon_s = min(resolved.scenario.forecast.horizon, HORIZON_S + 2 * area.forecast_step_s)
        near = resolved.scenario.forecast.model_copy(update={"horizon": horizon_s})
        resolved = replace(resolved, scenario=resolved.scenario.model_copy(update={"forecast": near}))
        self._forecaster = Forecaster(resolved, [area], [PROFILED])
        self.findings = Findings([], {})

    def read(self, step: int, seen: Signals) -> tuple[dict[str, Floats], list[RunEvent]]:
        """The readings for the controller, which are corrected if `replace` is set, and the step's events."""
        time_ms = self._clock.start_ms + step * self._clock.step_ms
        self.findings = found = self.diagnoser.read(seen, self._forecaster.issue(time_ms)[0])
        events = [RunEvent(time_ms, "diagnosis", e.kind, e.target, e.index, e.detail) for e in found.events]
        return {**seen, **(found.corrected if self._replace else {})}, events
