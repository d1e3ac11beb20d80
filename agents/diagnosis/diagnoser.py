"""The diagnoser: fault detection, isolation and early warning from readings, forecast and set-points alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents.diagnosis import kohonen
from agents.diagnosis.channels import CHARGE, Channels
from agents.diagnosis.early_warning import EarlyWarning
from agents.diagnosis.expected_setpoints import ExpectedSetpoints
from agents.diagnosis.fault_isolation import FaultIsolation
from agents.diagnosis.lookahead import Lookahead
from agents.diagnosis.measurement_model import MeasurementModel
from agents.diagnosis.model import Parts
from agents.diagnosis.network import Objects
from agents.diagnosis.predictor import AHEAD_S, Predictor
from agents.diagnosis.recalibration import Recalibrator, steps_needed
from agents.diagnosis.residuals import ResidualGenerator, Residuals
from agents.diagnosis.snapshots import Snapshots
from agents.diagnosis.switching import SwitchStateEstimator
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.interface.controller import Event

_TOPOLOGY = ("line.in_service", "trafo.in_service", "switch.closed")


@dataclass(frozen=True)
class Findings:
    """The diagnoser's result for one step."""

    events: list[Event]
    corrected: dict[str, Floats]
    """The signals that have a faulty reading, with a prediction in the place of that reading."""
    sigmas: float = np.nan
    """The largest residual that no known fault explains, in standard deviations."""
    excess: float = np.nan
    """The largest predicted limit violation of the next hour, in 0.001 pu or in percentage points of loading."""
    state: Floats | None = None
    node: int = -1
    novelty: float = np.nan
    """`state` is the operating state, `node` its nearest node of the Kohonen map, and this the relative distance."""


class Diagnoser:
    """Diagnoses one grid, step by step. It is not a controller, and commands nothing."""

    def __init__(
        self, area: Area, parts: Parts, step_s: float, calibration_s: float, switching_states: Sequence[Floats] = ()
    ) -> None:
        """`area` is the whole grid. In each step call `read`, then give the set-points to `expected_setpoints`."""
        self._grid, self._map, self._step_s, self._slot_s = area.grid, parts["kohonen"], step_s, area.forecast_step_s
        self.channels = channels = Channels(area.grid)
        self.objects, model = Objects.of(channels), MeasurementModel(channels, step_s / 3600)
        self.expected_setpoints = ExpectedSetpoints(area.grid, round(area.period_s / step_s))
        self._residual_generator = ResidualGenerator(model)
        self.predictor = Predictor(parts["predictor"], self.objects, channels, step_s, area.forecast_step_s)
        self.recalibrator = Recalibrator(self._residual_generator, steps_needed(calibration_s, step_s))
        switching = SwitchStateEstimator(channels, switching_states)
        self._snapshots = Snapshots(channels, switching)
        self.isolation = FaultIsolation(self._residual_generator, switching, self.objects, parts["classifier"])
        self._lookahead, self._early_warning = Lookahead(model), EarlyWarning(area.grid)
        self._step = 0
        self.residuals: Residuals | None = None
        """The residuals of the step that was last measured, or None if its power flow had no solution."""

    def read(self, readings: Signals, forecast: Signals) -> Findings:
        """Takes the readings and the forecast at the start of a step, and diagnoses the step before."""
        channels = self.channels
        snapshots = self._snapshots
        isolation = self.isolation
        elapsed_s = self._step * self._step_s
        self._step += 1
        expected = self.expected_setpoints
        if (snapshot := snapshots.close(readings, expected.held, expected.switched)) is None:
            snapshots.prior[channels.profiled] = self.predictor.forecast_now(forecast)
        fit = isolation.fit(snapshot) if snapshot else None
        predictor_input = snapshots.trusted(fit, isolation.faulty)
        past, std = (fit.expectation, self._residual_generator.std(fit.expectation)) if fit else (None, channels.floor)
        prediction = self.predictor.step(
            predictor_input[channels.profiled], forecast, elapsed_s % self._slot_s, past, std
        )

        events, self.residuals = list[Event](), None
        if snapshot and fit:
            snapshot.shift, snapshot.std_factor = prediction.shift, prediction.std_factor
            events, self.residuals = self._judge(self._residual_generator.residuals(snapshot, fit))
        trusted = snapshots.trusted(self.residuals.fit if self.residuals else None, isolation.faulty)
        snapshots.open(readings, predictor_input, trusted, isolation.faulty, prediction)
        present, corrected = self._present(readings, trusted)
        if self.residuals is None:
            return Findings(events, corrected)

        fit = self.residuals.fit
        point = channels.unpack(np.where(channels.flows, fit.expectation.mean, fit.values))
        if elapsed_s % AHEAD_S[0] < self._step_s:
            loading = np.concatenate([point["line.loading_percent"], point["trafo.loading_percent"]])
            excess, held = self._lookahead.excess(point["bus.vm_pu"], loading), self.expected_setpoints.held
            events += self._early_warning.step(
                elapsed_s,
                excess,
                self.expected_setpoints.moved,
                lambda: self._lookahead.ahead(present, held, prediction.hour),
            )
        state = kohonen.operating_state(self._grid, point)
        return Findings(
            events, corrected, isolation.sigmas, self._early_warning.excess, state, *kohonen.locate(self._map, state)
        )

    def _judge(self, residuals: Residuals) -> tuple[list[Event], Residuals]:
        """The events of a step and its final residuals. Until the sensors are calibrated, no fault is isolated."""
        recalibrator, isolation = self.recalibrator, self.isolation
        if not recalibrator.calibrated:
            return recalibrator.take(residuals), residuals
        events = isolation.judge(
            residuals, recalibrator.frozen(residuals.snapshot), recalibrator.frozen(residuals.snapshot, 1)
        )
        return events + (recalibrator.take(residuals) if isolation.quiet else []), isolation.history[-1]

    def _present(self, readings: Signals, trusted: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The state estimate of the step that begins, and the corrected signals for the controller."""
        channels, snapshots, faulty = self.channels, self._snapshots, self.isolation.faulty
        carried = {CHARGE: snapshots.soc_percent, "trafo.tap_pos": readings["trafo.tap_pos"]}
        present = {**snapshots.states, **channels.unpack(trusted), **carried}
        changes = [change for cause in self.isolation.applied for change in cause.changes]
        for key, row, value in changes:
            present[key] = present[key].copy()
            present[key][row] = value
        keys = {channels.place(channel)[0] for channel in np.flatnonzero(faulty).tolist()}
        corrected = {key: np.where(faulty[channels.at[key]], present[key], readings[key]) for key in keys}
        return present, corrected | {key: present[key] for key, _, _ in changes if key in _TOPOLOGY}
