"""Residual generation: reading minus expected reading, in standard deviations, under a set of assumed causes."""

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
"""The sudden change of a load or of generation that an estimate allows for, as a share of the rating."""
MAX_ESTIMATED = 3
"""With more faulty sensors among the power flow's inputs, its results are not checked."""


@dataclass
class Snapshot:
    """The readings of one step and their predictions. Vectors are (channels,), in each sensor's unit.

    `states` are the reported in-service flags, limits and tap positions, and `held` the set-points in force.
    """

    reading: Floats
    states: Signals
    held: Signals
    soc_percent: Floats
    """Each battery's state of charge at the start of the step."""
    prior: Floats
    prior_std: Floats
    """`prior` is the prediction of each input of the power flow, and this its standard deviation."""
    repeats: Ints
    """For how many steps each reading has not changed."""
    present: Bools
    """The sensors that have ever given a reading."""
    shift: Floats | float = 0.0
    std_factor: Floats | float = 1.0


@dataclass(frozen=True)
class HypothesisFit:
    """The expected readings of a snapshot if a set of causes is true. Arrays are (channels,)."""

    values: Floats
    """The readings, with estimates for the inputs that are missing or faulty."""
    states: Signals
    expectation: ExpectedReadings
    free: Bools
    """The channels whose reading is invalid under these causes, and gives no residual."""
    lost: Bools
    """The channels that have no reading though one is expected, or the reverse."""
    estimate_std: dict[int, float]
    """The standard deviation of each estimated input, by channel."""


@dataclass(frozen=True)
class Residuals:
    """The residuals of one step under one fit."""

    snapshot: Snapshot
    fit: HypothesisFit
    z: Floats
    """(channels,) reading minus expected reading, in standard deviations; 0 where there is none."""


class ResidualGenerator:
    """Compares snapshots with the measurement model, using the sensors' `calibration`."""

    def __init__(self, model: MeasurementModel) -> None:
        self.model, self.channels = model, model.channels
        self.calibration = Calibration.exact(model.channels)
        self._devices, self._switches = self.channels.among(DEVICES), self.channels.among(["switch.closed"])

    def std(self, expectation: ExpectedReadings) -> Floats:
        """The (channels,) standard deviation of the residuals, in each sensor's unit."""
        return self.calibration.std(expectation.size, expectation.known)

    def predicted(self, snapshot: Snapshot, expectation: ExpectedReadings) -> tuple[Floats, Floats]:
        """The expected reading of each channel, and its standard deviation."""
        std, judged = self.std(expectation), self.channels.judged
        mean = expectation.mean + self.calibration.offset + snapshot.shift * std
        return np.where(judged, mean, snapshot.prior), np.where(judged, std * snapshot.std_factor, snapshot.prior_std)

    def residuals(self, snapshot: Snapshot, fit: HypothesisFit) -> Residuals:
        mean, std = self.predicted(snapshot, fit.expectation)
        z = (fit.values - mean) / std
        return Residuals(snapshot, fit, np.where(fit.free | np.isnan(z), 0.0, z))

    def explain(self, snapshot: Snapshot, causes: Sequence[Cause]) -> HypothesisFit | None:
        """The fit of a snapshot under these causes, or None if the power flow has no solution."""
        channels, states = self.channels, dict(snapshot.states)
        faulty, free = np.zeros((2, channels.size), bool)
        faulty[[cause.channel for cause in causes if cause.kind == "sensor"]] = True
        missing = np.isnan(snapshot.reading)
        replaced = (faulty | missing) & channels.inputs
        values = np.where(replaced, snapshot.prior, np.where(faulty, np.nan, snapshot.reading))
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

        expectation = self.model.expect(values, states, snapshot.held, snapshot.soc_percent)
        if expectation is not None and (devices := replaced & self._devices).any():
            values[devices] = expectation.mean[devices]
            expectation = self.model.expect(values, states, snapshot.held, snapshot.soc_percent)
        if expectation is None:
            return None
        free |= (faulty & ~channels.inputs) | self._switches
        estimate_std, to_estimate = {}, np.flatnonzero(faulty & channels.inputs & ~self._switches).tolist()
        if len(to_estimate) > MAX_ESTIMATED:
            free |= channels.judged
            to_estimate = []
        for channel in to_estimate:
            expectation, estimate_std[channel] = self._estimate(channel, snapshot, values, states, expectation, free)

        # A branch that carries nothing may read 0 or have no reading.
        dead = np.isnan(expectation.mean)
        lost = (missing != dead) & (dead | ~channels.flows | (expectation.mean != 0)) & snapshot.present
        return HypothesisFit(values, states, expectation, free, lost & ~faulty & (~free | self._switches), estimate_std)

    def _estimate(
        self,
        channel: int,
        snapshot: Snapshot,
        values: Floats,
        states: Signals,
        expectation: ExpectedReadings,
        free: Bools,
    ) -> tuple[ExpectedReadings, float]:
        """Estimates a faulty input in `values` from its prediction and all other sensors, by Gauss-Newton."""

        def z(at: Floats, of: ExpectedReadings) -> Floats:
            return np.nan_to_num((at - self.predicted(snapshot, of)[0]) / std) * ~free

        for _ in range(3):
            std, moved = self.predicted(snapshot, expectation)[1], values.copy()
            moved[channel] += (perturbation := std[channel])
            # A load may jump at any time, so its prediction must not hold the estimate back.
            estimate_std = std[channel] = (
                perturbation + JUMP_SHARE * self.channels.rating[channel] * self.channels.profiled[channel]
            )
            if (nearby := self.model.expect(moved, states, snapshot.held, snapshot.soc_percent)) is None:
                break
            here = z(values, expectation)
            slope = (z(moved, nearby) - here) / perturbation
            estimate_std = min(estimate_std, max(slope @ slope, 1e-30) ** -0.5)
            moved[channel] = values[channel] - (change := slope @ here * estimate_std**2)
            if (better := self.model.expect(moved, states, snapshot.held, snapshot.soc_percent)) is None:
                break
            values[channel], expectation = moved[channel], better
            if abs(change) < 10 * estimate_std:
                break
        return expectation, estimate_std

    def sigmas(self, history: Sequence[Residuals]) -> tuple[Floats, Ints]:
        """For each channel, the largest normalised sum of its latest residuals, and the number of steps in it."""
        counts = np.arange(1, len(history) + 1)[:, None]
        sums = np.abs(np.cumsum([residuals.z for residuals in reversed(history)], axis=0)) * self.channels.judged
        sums /= np.sqrt(counts * (1 + (counts - 1) * self.calibration.correlation))
        return sums.max(axis=0), sums.argmax(axis=0) + 1
