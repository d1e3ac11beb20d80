"""Assembles the readings of each step. Its scheduled values arrive one step before its measured ones."""

import numpy as np

from agents.diagnosis.channels import CHARGE, DEVICES, Channels
from agents.diagnosis.measurement_model import IMPEDANCE, SOURCE_STD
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
    "heat_pump.thermostat_p_mw",
    "heat_pump.max_p_mw",
)
VM_STEP_PU, POWER_STEP = 0.02, 0.3
"""The standard deviation of one step's change of an input without a forecast; for a power, as a share of rating."""
FAULTY_STD_FACTOR = 4.0


class Snapshots:
    """Builds a `Snapshot` for each step: `open` begins the step, and `close` ends it with its measurements."""

    def __init__(self, channels: Channels, switching: SwitchStateEstimator) -> None:
        self._channels, self._switching = channels, switching
        defaults, grid = default_state(channels.grid), channels.grid
        self.prior = channels.pack(
            {key: defaults.get(key, np.zeros(at.stop - at.start)) for key, at in channels.at.items()}
        )
        """The predicted reading of each input in the step that begins."""
        self._sources = channels.among(["gen.vm_pu", "ext_grid.vm_pu"])
        self._voltage_filter = StepAwareMean(int(self._sources.sum()))
        self.prior_std = np.where(self._sources, VM_STEP_PU, POWER_STEP * channels.rating)
        self.soc_percent = grid.storage.soc_percent
        self._as_built = {IMPEDANCE: np.ones(len(grid.line))}
        self._carried = channels.among(DEVICES)
        self._open: tuple[Floats, Floats, Floats, Floats] | None = None
        self._last, self._repeats = np.full(channels.size, np.nan), np.zeros(channels.size, int)
        self._present = np.zeros(channels.size, bool)

    def close(self, readings: Signals, held: Signals, switched: Signals) -> Snapshot | None:
        """The snapshot of the step that has just been measured; None before the first.

        `switched` has that step's commands to switches. Those that the readings now confirm have acted in it.
        """
        channels = self._channels
        self._reading = reading = channels.pack(readings)
        before = self._repeats
        self._repeats, self._last = (before + 1) * (reading == self._last), reading.copy()
        reading[self._sources] = self._voltage_filter(reading[self._sources])
        self.prior[channels.at["switch.closed"]] = self._switching.filled(readings["switch.closed"])
        if self._open is None:
            return None
        scheduled, _, prior, prior_std = self._open
        reading, repeats = (
            np.where(channels.scheduled, *pair) for pair in ((scheduled, reading), (before, self._repeats))
        )
        self._present = self._present | ~np.isnan(reading)
        states = self.states | {"trafo.tap_pos": readings["trafo.tap_pos"]}
        for key, wanted in switched.items():
            if key in states:
                states[key] = np.where(wanted == readings[key], wanted, states[key])
            else:
                at, confirmed = channels.at[key], wanted == readings[key]
                reading[at], prior[at] = (np.where(confirmed, wanted, each[at]) for each in (reading, prior))
        return Snapshot(reading, states, held, self.soc_percent, prior, prior_std, repeats, self._present)

    def trusted(self, fit: HypothesisFit | None, faulty: Bools) -> Floats:
        """The latest (channels,) readings, with predictions in place of faulty or missing ones."""
        channels, predicted = self._channels, self.prior.copy()
        if fit is not None and self._open is not None:
            predicted = np.where(
                channels.scheduled, predicted, np.where(self._carried, fit.values, fit.expectation.mean)
            )
            # A prediction is corrected by the estimate of the step before, from the other sensors. If it was made from
            # a reading that has now been found wrong, the estimate replaces it.
            read, predictor_input, *_ = self._open
            at = [channel for channel in fit.estimate_std if channels.scheduled[channel]]
            predicted[at] = fit.values[at] + (predicted[at] - predictor_input[at]) * (predictor_input[at] != read[at])
            available = predicted[channels.at["sgen.p_available_mw"]]
            available.clip(0, channels.grid.sgen.sn_mva, out=available)
        else:
            predicted[~channels.inputs] = np.nan
        return np.where(faulty | np.isnan(self._reading), predicted, self._reading)

    def open(
        self, readings: Signals, predictor_input: Floats, trusted: Floats, faulty: Bools, prediction: Prediction
    ) -> None:
        """Begins a step with its scheduled values and its predictions."""
        channels = self._channels
        prior = np.where(self._carried | faulty, np.nan_to_num(trusted), self.prior)
        # A prediction that is based on predictions is less certain.
        std = self.prior_std * np.where(faulty, FAULTY_STD_FACTOR, 1)
        self._open = self._reading, predictor_input, prior, std
        self.states = (
            {key: readings[key] for key in _STATES} | self._as_built | {SOURCE_STD: self._voltage_filter.std()}
        )
        self.soc_percent = np.where(np.isnan(soc := trusted[channels.at[CHARGE]]), self.soc_percent, soc)
        self.prior = np.nan_to_num(predictor_input)
        self.prior[channels.profiled] = prediction.next
        self.prior_std[channels.profiled] = prediction.next_std
