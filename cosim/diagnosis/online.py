"""The diagnoser in a run or on a recording. It gets only the readings; the true state goes to the score alone."""

from collections import deque
from dataclasses import replace

import numpy as np

from agents.diagnosis.channels import PROFILED
from agents.diagnosis.diagnoser import Diagnoser, Findings
from agents.diagnosis.model import Parts
from agents.grid.arrays import Floats, Signals
from cosim.core.events import RunEvent
from cosim.core.step import Commands
from cosim.scenario.diagnosis import DiagnosisSettings
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.forecast import Forecaster
from cosim.simulation.meters import TAP
from cosim.simulation.validation.diagnosis import parts_of

HORIZON_S = 3600.0


class OnlineDiagnosis:
    """A `Diagnoser` for the whole grid, with its own forecast of the next hour.

    Under a `metering` with a delay it works `lag` steps behind the run, on the readings and set-points of that time.
    """

    def __init__(self, resolved: ResolvedScenario, settings: DiagnosisSettings, parts: Parts | None = None) -> None:
        self._clock, self._replace = resolved.clock, settings.replace
        area = replace(resolved.areas(metered=True)[0], owner=np.zeros(len(resolved.grid.bus), int))
        states = [1.0 * ~np.isin(resolved.grid.switch.index, state) for state in settings.switching_states]
        step_s = resolved.clock.step_ms / 1000
        self.diagnoser = Diagnoser(area, parts or parts_of(settings), step_s, settings.calibration, states)
        horizon_s = min(resolved.scenario.forecast.horizon, HORIZON_S + 2 * area.forecast_step_s)
        near = resolved.scenario.forecast.model_copy(update={"horizon": horizon_s})
        resolved = replace(resolved, scenario=resolved.scenario.model_copy(update={"forecast": near}))
        self._forecaster = Forecaster(resolved, [area], [PROFILED])
        self.findings = Findings([], {})
        self.lag = round(resolved.metering.delay_s * 1000) // resolved.clock.step_ms
        self._results, self._commands = resolved.model.ports.previous, deque[Commands]()
        self._last: Signals = {}
        self.judged: Signals = {}
        """The readings that the diagnoser last got: those that it would have had `lag` steps ago without a delay."""

    def read(self, step: int, seen: Signals) -> tuple[dict[str, Floats], list[RunEvent]]:
        """The readings for the controller, which are corrected if `replace` is set, and the step's events."""
        time_ms = self._clock.start_ms + step * self._clock.step_ms
        last, self._last = self._last, seen
        if step < self.lag:
            return dict(seen), []
        # A step's results arrive with its loads, and the diagnoser expects them one step after those.
        late = (*self._results, TAP) if step > self.lag else self._results
        self.judged = {**seen, **{key: last[key] for key in late}} if self.lag else seen
        forecast = self._forecaster.issue(time_ms - self.lag * self._clock.step_ms)[0]
        self.findings = found = self.diagnoser.read(self.judged, forecast)
        events = [RunEvent(time_ms, "diagnosis", e.kind, e.target, e.index, e.detail) for e in found.events]
        corrected = {
            key: np.where(np.isclose(values, self.judged[key], 0, 0, equal_nan=True), seen[key], values)
            for key, values in (found.corrected if self._replace else {}).items()
        }
        return {**seen, **corrected}, events

    def settle(self, commands: Commands) -> None:
        """Ends the step, with the set-points that reached the devices in it."""
        self._commands.append(commands)
        if len(self._commands) > self.lag:
            given = self._commands.popleft()
            self.diagnoser.expected_setpoints.give(given.setpoints, given.released)
