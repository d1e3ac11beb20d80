"""From readings to residuals in standard deviations, under any set of supposed causes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents.diagnosis.calibration import Calibration
from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import DEVICES
from agents.diagnosis.measurement_model import ExpectedReadings, MeasurementModel
from agents.grid.arrays import Bools, Floats, Ints, Signals

ALARM_SIGMAS = 6.0
WINDOW = 4
"""The alarm is on the residual of one step, or on the sum of up to this many."""
JUMP_SHARE = 0.1
MOST_ESTIMATED = 3
"""With more faulty sensors among the power flow's inputs, its results are not judged."""


@dataclass
class Snapshot:
    """All that was read of one step, and what was predicted of it. Vectors are of all channels."""

    reading: Floats
    states: Signals
    held: Signals
    soc_percent: Floats
    """At its start."""
    prior: Floats
    prior_spread: Floats
    """For the power flow's inputs."""
    repeats: Ints
    """For how many steps each reading has not changed."""
    present: Bools
    """The sensors that have ever given a reading."""
    shift: Floats | float = 0.0
    widen: Floats | float = 1.0


@dataclass(frozen=True)
class HypothesisFit:
    """A frame as some causes explain it."""

    values: Floats
    """The readings, with estimates for the inputs that are missing or faulty."""
    states: Signals
    expectation: ExpectedReadings
    free: Bools
    """The channels that the causes leave free."""
    lost: Bools
    """Those that have no reading though they should, or the reverse."""
    doubt: dict[int, float]
    """The spread of each estimated input."""


@dataclass(frozen=True)
class Residuals:
    frame: Snapshot
    fit: HypothesisFit
    z: Floats
    """The residuals, in their spreads; 0 where there is none."""


class ResidualGenerator:
    def __init__(self, twin: MeasurementModel) -> None:
        self.twin, self.channels = twin, twin.channels
        self.calibration = Calibration.exact(twin.channels)
        self._devices, self._switches = self.channels.among(DEVICES), self.channels.among(["switch.closed"])

    def spread(self, expectation: ExpectedReadings) -> Floats:
        return self.calibration.spread(expectation.size, expectation.known)

    def predicted(self, frame: Snapshot, expectation: ExpectedReadings) -> tuple[Floats, Floats]:
        """Each channel's mean and spread."""
        spread, judged = self.spread(expectation), self.channels.judged
        mean = expectation.mean + self.calibration.offset + frame.shift * spread
        return np.where(judged, mean, frame.prior), np.where(judged, spread * frame.widen, frame.prior_spread)

    def look(self, frame: Snapshot, fit: HypothesisFit) -> Residuals:
        mean, spread = self.predicted(frame, fit.expectation)
        z = (fit.values - mean) / spread
        return Residuals(frame, fit, np.where(fit.free | np.isnan(z), 0.0, z))

    def explain(self, frame: Snapshot, causes: Sequence[Cause]) -> HypothesisFit | None:
        """None if no power flow fits them."""
        channels, states = self.channels, dict(frame.states)
        faulty, free = np.zeros((2, channels.size), bool)
        faulty[[cause.channel for cause in causes if cause.kind == "sensor"]] = True
        unread = np.isnan(frame.reading)
        guessed = (faulty | unread) & channels.inputs
        values = np.where(guessed, frame.prior, np.where(faulty, np.nan, frame.reading))
        for cause in causes:
            for key, row, value in cause.changes:
                if key in channels.at:
                    values[channels.of(key, row)] = value
                else:
                    states[key] = states[key].copy()
                    states[key][row] = value
            if cause.kind == "unknown":
                free |= channels.judged
            elif cause.kind == "actuator" and cause.target == "sgen":
                free[[channels.of(key, cause.row) for key in DEVICES[:2]]] = True
            elif cause.kind != "sensor" and cause.channel >= 0:
                free[cause.channel] = True

        expectation = self.twin.expect(values, states, frame.held, frame.soc_percent)
        if expectation is not None and (devices := guessed & self._devices).any():
            values[devices] = expectation.mean[devices]
            expectation = self.twin.expect(values, states, frame.held, frame.soc_percent)
        if expectation is None:
            return None
        free |= (faulty & ~channels.inputs) | self._switches
        doubt, loose = {}, np.flatnonzero(faulty & channels.inputs & ~self._switches).tolist()
        if len(loose) > MOST_ESTIMATED:
            free |= channels.judged
            loose = []
        for channel in loose:
            expectation, doubt[channel] = self._estimate(channel, frame, values, states, expectation, free)

        # A branch that carries nothing may read 0 or have no reading.
        dead = np.isnan(expectation.mean)
        lost = (unread != dead) & (dead | ~channels.flows | (expectation.mean != 0)) & frame.present
        return HypothesisFit(values, states, expectation, free, lost & ~faulty & (~free | self._switches), doubt)

    def _estimate(
        self, channel: int, frame: Snapshot, values: Floats, states: Signals, expectation: ExpectedReadings, free: Bools
    ) -> tuple[ExpectedReadings, float]:
        """Moves an input, in `values`, to where its prediction and all other sensors agree best. Gauss-Newton."""

        def z(at: Floats, of: ExpectedReadings) -> Floats:
            return np.nan_to_num((at - self.predicted(frame, of)[0]) / spread) * ~free

        for _ in range(3):
            spread, moved = self.predicted(frame, expectation)[1], values.copy()
            moved[channel] += (probe := spread[channel])
            # A load may jump at any time, so its prediction must not hold the estimate back.
            doubt = spread[channel] = (
                probe + JUMP_SHARE * self.channels.rating[channel] * self.channels.profiled[channel]
            )
            if (nearby := self.twin.expect(moved, states, frame.held, frame.soc_percent)) is None:
                break
            here = z(values, expectation)
            slope = (z(moved, nearby) - here) / probe
            doubt = min(doubt, max(slope @ slope, 1e-30) ** -0.5)
            moved[channel] = values[channel] - (change := slope @ here * doubt**2)
            if (better := self.twin.expect(moved, states, frame.held, frame.soc_percent)) is None:
                break
            values[channel], expectation = moved[channel], better
            if abs(change) < 10 * doubt:
                break
        return expectation, doubt

    def sigmas(self, looks: Sequence[Residuals]) -> tuple[Floats, Ints]:
        """Each judged channel's largest sum of its latest residuals, in that sum's spread, and how many it sums."""
        counts = np.arange(1, len(looks) + 1)[:, None]
        sums = np.abs(np.cumsum([look.z for look in reversed(looks)], axis=0)) * self.channels.judged
        sums /= np.sqrt(counts * (1 + (counts - 1) * self.calibration.correlation))
        return sums.max(axis=0), sums.argmax(axis=0) + 1
