"""Collects healthy steps, calibrates the sensors on the first day of them, and keeps the calibration up to date."""

from collections import deque
from contextlib import suppress

import numpy as np

from agents.diagnosis.calibration import MIN_STEPS, CalibrationSample, Unhealthy, calibrate
from agents.diagnosis.channels import DEVICES
from agents.diagnosis.residuals import ResidualGenerator, Residuals, Snapshot
from agents.grid.arrays import Bools
from agents.interface.controller import Event

MAX_SAMPLES, KEPT_DAYS = 288, 3
"""A day with more than MAX_SAMPLES steps is subsampled."""
FROZEN_STEPS = 2


def steps_needed(calibration_s: float, step_s: float) -> int:
    """The number of healthy steps that the first calibration needs."""
    return max(round(calibration_s / step_s), MIN_STEPS)


class Recalibrator:
    """Renews the calibration of a residual generator after each `needed` healthy steps."""

    def __init__(self, residual_generator: ResidualGenerator, needed: int) -> None:
        self._residual_generator, self._channels, self.needed = residual_generator, residual_generator.channels, needed
        self._stride = -(-needed // MAX_SAMPLES)
        self._samples: deque[CalibrationSample] = deque(maxlen=max(KEPT_DAYS * min(needed, 96), needed // self._stride))
        self.healthy, self.calibrated = 0, False
        self.failure_reason = ""
        """Why the last attempt to calibrate failed."""
        self._changed, self._repeated = np.zeros((2, self._channels.size), int)
        self._noisy = np.zeros(self._channels.size, bool)

    def frozen(self, snapshot: Snapshot, steps: int = FROZEN_STEPS) -> Bools:
        """The (channels,) mask of noisy sensors whose reading has not changed for this many steps."""
        return (
            self._noisy
            & (snapshot.repeats >= steps)
            & (snapshot.reading != 0)
            & (np.abs(snapshot.reading) != self._channels.rating)
        )

    def take(self, residuals: Residuals) -> list[Event]:
        """Adds a step to the calibration data. After the first calibration, pass only steps without symptoms."""
        snapshot, fit, channels = residuals.snapshot, residuals.fit, self._channels
        if not self.calibrated:
            # A bus and a branch whose readings are both missing have lost their supply.
            if fit.lost[channels.at["bus.vm_pu"]].any() and fit.lost[channels.at["line.loading_percent"]].any():
                return []
            live = np.isfinite(snapshot.reading) & (snapshot.reading != 0)
            self._changed += live & (snapshot.repeats == 0)
            self._repeated += live & (snapshot.repeats > 0)
        self.healthy += 1
        if not self.healthy % self._stride:
            expectation = fit.expectation
            residual = np.where(
                fit.free | (fit.values != snapshot.reading), np.nan, snapshot.reading - expectation.mean
            )
            self._samples.append(CalibrationSample(residual, expectation.size, expectation.known))
        if self.healthy % self.needed:
            return []
        if self.calibrated:
            with suppress(Unhealthy):
                self._residual_generator.calibration = calibrate(
                    channels, self._samples, self._residual_generator.calibration.offset
                )
            return []
        return [self._first_calibration(int(snapshot.present[channels.judged].sum()))]

    def _first_calibration(self, sensors: int) -> Event:
        channels = self._channels
        try:
            self._residual_generator.calibration = calibration = calibrate(channels, self._samples)
        except Unhealthy as reason:
            self._samples.clear()
            self.healthy, self.failure_reason = 0, str(reason)
            return Event(
                "uncalibrated", detail=f"{reason}, so these were no healthy steps; it tries the next {self.needed}"
            )
        self.calibrated = True
        powers = channels.among([*DEVICES, "line.loading_percent", "ext_grid.p_mw"])
        noisy = np.where(channels.judged, calibration.noisy, calibration.noisy[powers].any())
        # A sensor that was idle all day is taken to be like the others of its kind.
        repeating, changing = (
            np.bincount(channels.kind, each)[channels.kind] for each in (self._repeated > 0, self._changed > 12)
        )
        noisy |= (self._changed <= 12) & (np.bincount(channels.kind, noisy)[channels.kind] > changing / 2)
        self._noisy = noisy & (self._repeated == 0) & (changing > 0) & (repeating <= changing // 4)
        return Event("calibrated", detail=f"on {self.needed} healthy steps of {sensors} sensors")
