"""The diagnoser. It is given a grid's readings, forecast and set-points, and nothing else."""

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

_WIRING = ("line.in_service", "trafo.in_service", "switch.closed")


@dataclass(frozen=True)
class Findings:
    events: list[Event]
    mended: dict[str, Floats]
    """The keys whose readings were found wrong, with predictions in the place of those."""
    sigmas: float = np.nan
    """The largest residual that no known fault explains."""
    excess: float = np.nan
    """The worst of the next hour, in 0.001 pu or in points of loading past the limit."""
    state: Floats | None = None
    node: int = -1
    novelty: float = np.nan
    """The operating state, and its place on the Kohonen map."""


class Diagnoser:
    def __init__(
        self, area: Area, parts: Parts, step_s: float, calibration_s: float, switching_states: Sequence[Floats] = ()
    ) -> None:
        """`area` gives the whole grid and its clocks. In each step call `read`, and then `orders.give`."""
        self._grid, self._map, self._step_s, self._slot_s = area.grid, parts["kohonen"], step_s, area.forecast_step_s
        self.channels = channels = Channels(area.grid)
        self.objects, twin = Objects.of(channels), MeasurementModel(channels, step_s / 3600)
        self.orders, self._monitor = (
            ExpectedSetpoints(area.grid, round(area.period_s / step_s)),
            ResidualGenerator(twin),
        )
        self.predictor = Predictor(parts["predictor"], self.objects, channels, step_s, area.forecast_step_s)
        self.upkeep = Recalibrator(self._monitor, steps_needed(calibration_s, step_s))
        switching = SwitchStateEstimator(channels, switching_states)
        self._frames = Snapshots(channels, switching)
        self.inquiry = FaultIsolation(self._monitor, switching, self.objects, parts["classifier"])
        self._outlook, self._warner = Lookahead(twin), EarlyWarning(area.grid)
        self._step = 0
        self.look: Residuals | None = None
        """The step that was last measured, unless it had no solution."""

    def read(self, seen: Signals, forecast: Signals) -> Findings:
        channels, frames, inquiry, elapsed_s = self.channels, self._frames, self.inquiry, self._step * self._step_s
        self._step += 1
        if (frame := frames.close(seen, self.orders.held)) is None:
            frames.prior[channels.profiled] = self.predictor.calm(forecast)
        fit = inquiry.fit(frame) if frame else None
        fed = frames.trusted(fit, inquiry.faulty)
        past, spread = (fit.expectation, self._monitor.spread(fit.expectation)) if fit else (None, channels.floor)
        prediction = self.predictor.step(fed[channels.profiled], forecast, elapsed_s % self._slot_s, past, spread)

        events, self.look = list[Event](), None
        if frame and fit:
            frame.shift, frame.widen = prediction.shift, prediction.widen
            events, self.look = self._judge(self._monitor.look(frame, fit))
        trusted = frames.trusted(self.look.fit if self.look else None, inquiry.faulty)
        frames.open(seen, fed, trusted, inquiry.faulty, prediction)
        present, mended = self._present(seen, trusted)
        if self.look is None:
            return Findings(events, mended)

        fit = self.look.fit
        point = channels.unpack(np.where(channels.flows, fit.expectation.mean, fit.values))
        if elapsed_s % AHEAD_S[0] < self._step_s:
            loading = np.concatenate([point["line.loading_percent"], point["trafo.loading_percent"]])
            excess, held = self._outlook.excess(point["bus.vm_pu"], loading), self.orders.held
            events += self._warner.step(
                elapsed_s, excess, self.orders.moved, lambda: self._outlook.ahead(present, held, prediction.hour)
            )
        state = kohonen.operating_state(self._grid, point)
        return Findings(events, mended, inquiry.sigmas, self._warner.excess, state, *kohonen.locate(self._map, state))

    def _judge(self, look: Residuals) -> tuple[list[Event], Residuals]:
        upkeep, inquiry = self.upkeep, self.inquiry
        if not upkeep.calibrated:
            return upkeep.take(look), look
        events = inquiry.judge(look, upkeep.frozen(look.frame), upkeep.frozen(look.frame, 1))
        return events + (upkeep.take(look) if inquiry.quiet else []), inquiry.looks[-1]

    def _present(self, seen: Signals, trusted: Floats) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """The step that begins as it is believed to be, and those of its keys that the controller should be given."""
        channels, frames, faulty = self.channels, self._frames, self.inquiry.faulty
        carried = {CHARGE: frames.soc_percent, "trafo.tap_pos": seen["trafo.tap_pos"]}
        present = {**frames.states, **channels.unpack(trusted), **carried}
        changes = [change for cause in self.inquiry.applied for change in cause.changes]
        for key, row, value in changes:
            present[key] = present[key].copy()
            present[key][row] = value
        keys = {channels.place(channel)[0] for channel in np.flatnonzero(faulty).tolist()}
        mended = {key: np.where(faulty[channels.at[key]], present[key], seen[key]) for key in keys}
        return present, mended | {key: present[key] for key, _, _ in changes if key in _WIRING}
