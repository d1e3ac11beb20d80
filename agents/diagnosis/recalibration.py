"""Gathers healthy steps, calibrates on the first day of them, and keeps the calibration up to date."""

from collections import deque
from contextlib import suppress

import numpy as np

from agents.diagnosis.calibration import LEAST_STEPS, CalibrationSample, Unhealthy, calibrate
from agents.diagnosis.channels import DEVICES
from agents.diagnosis.residuals import ResidualGenerator, Residuals, Snapshot
from agents.grid.arrays import Bools
from agents.interface.controller import Event

MOST_SAMPLES, KEPT_DAYS = 288, 3
"""Of a day with more steps, some are left out."""
FROZEN_STEPS = 2


def steps_needed(calibration_s: float, step_s: float) -> int:
    return max(round(calibration_s / step_s), LEAST_STEPS)


class Recalibrator:
    def __init__(self, monitor: ResidualGenerator, needed: int) -> None:
        self._monitor, self._channels, self.needed = monitor, monitor.channels, needed
        self._stride = -(-needed // MOST_SAMPLES)
        self._samples: deque[CalibrationSample] = deque(maxlen=max(KEPT_DAYS * min(needed, 96), needed // self._stride))
        self.healthy, self.calibrated = 0, False
        self.refusal = ""
        """Why the last steps that it tried to calibrate on were not healthy."""
        self._moved, self._repeated = np.zeros((2, self._channels.size), int)
        self._lively = np.zeros(self._channels.size, bool)

    def frozen(self, frame: Snapshot, steps: int = FROZEN_STEPS) -> Bools:
        """The sensors that repeat themselves, though their noise never let them before."""
        return (
            self._lively
            & (frame.repeats >= steps)
            & (frame.reading != 0)
            & (np.abs(frame.reading) != self._channels.rating)
        )

    def take(self, look: Residuals) -> list[Event]:
        """Once calibrated, give it only steps with no symptom."""
        frame, fit, channels = look.frame, look.fit, self._channels
        if not self.calibrated:
            # A bus and a branch that fall silent together have lost their supply.
            if fit.lost[channels.at["bus.vm_pu"]].any() and fit.lost[channels.at["line.loading_percent"]].any():
                return []
            live = np.isfinite(frame.reading) & (frame.reading != 0)
            self._moved += live & (frame.repeats == 0)
            self._repeated += live & (frame.repeats > 0)
        self.healthy += 1
        if not self.healthy % self._stride:
            expectation = fit.expectation
            residual = np.where(fit.free | (fit.values != frame.reading), np.nan, frame.reading - expectation.mean)
            self._samples.append(CalibrationSample(residual, expectation.size, expectation.known))
        if self.healthy % self.needed:
            return []
        if self.calibrated:
            with suppress(Unhealthy):
                self._monitor.calibration = calibrate(channels, self._samples, self._monitor.calibration.offset)
            return []
        return [self._first_calibration(int(frame.present[channels.judged].sum()))]

    def _first_calibration(self, sensors: int) -> Event:
        channels = self._channels
        try:
            self._monitor.calibration = calibration = calibrate(channels, self._samples)
        except Unhealthy as reason:
            self._samples.clear()
            self.healthy, self.refusal = 0, str(reason)
            return Event(
                "uncalibrated", detail=f"{reason}, so these were no healthy steps; it tries the next {self.needed}"
            )
        self.calibrated = True
        powers = channels.among([*DEVICES, "line.loading_percent", "ext_grid.p_mw"])
        noisy = np.where(channels.judged, calibration.noisy, calibration.noisy[powers].any())
        # A sensor that was idle all day is taken to be like the others of its kind.
        repeaters, movers = (
            np.bincount(channels.kind, each)[channels.kind] for each in (self._repeated > 0, self._moved > 12)
        )
        noisy |= (self._moved <= 12) & (np.bincount(channels.kind, noisy)[channels.kind] > movers / 2)
        self._lively = noisy & (self._repeated == 0) & (movers > 0) & (repeaters <= movers // 4)
        return Event("calibrated", detail=f"on {self.needed} healthy steps of {sensors} sensors")
