"""Puts together what was read of each step. Its scheduled values come a step before its measured ones."""

import numpy as np

from agents.diagnosis.channels import CHARGE, DEVICES, Channels
from agents.diagnosis.measurement_model import IMPEDANCE, SOURCE_DOUBT
from agents.diagnosis.predictor import Prediction
from agents.diagnosis.residuals import HypothesisFit, Snapshot
from agents.diagnosis.switching import SwitchStateEstimator
from agents.diagnosis.voltage_filter import StepAwareMean
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.state import default_state

_STATES = (
    *(f"{table}.in_service" for table in ("line", "trafo", "sgen", "storage", "gen")),
    "charger.min_p_mw",
    "charger.max_p_mw",
)
VM_STEP_PU, POWER_STEP = 0.02, 0.3
"""How far an input with no forecast is taken to move in a step; a power as a share of its rating."""
UNFED = 4.0


class Snapshots:
    def __init__(self, channels: Channels, switching: SwitchStateEstimator) -> None:
        self._channels, self._switching = channels, switching
        picture, grid = default_state(channels.grid), channels.grid
        self.prior = channels.pack(
            {key: picture.get(key, np.zeros(at.stop - at.start)) for key, at in channels.at.items()}
        )
        """What each input is predicted to read in the step that begins."""
        self._sources = channels.among(["gen.vm_pu", "ext_grid.vm_pu"])
        self._steadying = StepAwareMean(int(self._sources.sum()))
        self.prior_spread = np.where(self._sources, VM_STEP_PU, POWER_STEP * channels.rating)
        self.soc_percent = grid.storage.soc_percent
        self._as_built = {IMPEDANCE: np.ones(len(grid.line))}
        self._carried = channels.among(DEVICES)
        self._open: tuple[Floats, Floats, Floats, Floats] | None = None
        self._last, self._repeats = np.full(channels.size, np.nan), np.zeros(channels.size, int)
        self._present = np.zeros(channels.size, bool)

    def close(self, seen: Signals, held: Signals) -> Snapshot | None:
        """The step that has just been measured; None before the first."""
        channels = self._channels
        self._reading = reading = channels.pack(seen)
        before = self._repeats
        self._repeats, self._last = (before + 1) * (reading == self._last), reading.copy()
        reading[self._sources] = self._steadying(reading[self._sources])
        self.prior[channels.at["switch.closed"]] = self._switching.filled(seen["switch.closed"])
        if self._open is None:
            return None
        scheduled, _, prior, prior_spread = self._open
        reading, repeats = (
            np.where(channels.scheduled, *pair) for pair in ((scheduled, reading), (before, self._repeats))
        )
        self._present = self._present | ~np.isnan(reading)
        states = self.states | {"trafo.tap_pos": seen["trafo.tap_pos"]}
        return Snapshot(reading, states, held, self.soc_percent, prior, prior_spread, repeats, self._present)

    def trusted(self, fit: HypothesisFit | None, faulty: Bools) -> Floats:
        """What was just read, with predictions in place of what is faulty or missing."""
        channels, predicted = self._channels, self.prior.copy()
        if fit is not None and self._open is not None:
            predicted = np.where(
                channels.scheduled, predicted, np.where(self._carried, fit.values, fit.expectation.mean)
            )
            # A prediction goes on from what the other sensors have since shown of the step before. If it was made from
            # a reading that has now been found wrong, that is all there is to go on.
            (read, fed, *_), at = self._open, [channel for channel in fit.doubt if channels.scheduled[channel]]
            predicted[at] = fit.values[at] + (predicted[at] - fed[at]) * (fed[at] != read[at])
            available = predicted[channels.at["sgen.p_available_mw"]]
            available.clip(0, channels.grid.sgen.sn_mva, out=available)
        else:
            predicted[~channels.inputs] = np.nan
        return np.where(faulty | np.isnan(self._reading), predicted, self._reading)

    def open(self, seen: Signals, fed: Floats, trusted: Floats, faulty: Bools, prediction: Prediction) -> None:
        """`fed` is what the predictor was given."""
        channels = self._channels
        prior = np.where(self._carried | faulty, np.nan_to_num(trusted), self.prior)
        # A prediction that goes on from predictions is less sure.
        spread = self.prior_spread * np.where(faulty, UNFED, 1)
        self._open = self._reading, fed, prior, spread
        self.states = {key: seen[key] for key in _STATES} | self._as_built | {SOURCE_DOUBT: self._steadying.doubt()}
        self.soc_percent = np.where(np.isnan(soc := trusted[channels.at[CHARGE]]), self.soc_percent, soc)
        self.prior = np.nan_to_num(fed)
        self.prior[channels.profiled] = prediction.next
        self.prior_spread[channels.profiled] = prediction.next_spread
