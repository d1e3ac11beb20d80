"""Fault isolation: from the residuals of a step to the faults that persist, the new ones, and their alarms."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agents.diagnosis import classifier
from agents.diagnosis.alarms import Alarms
from agents.diagnosis.bayesian_ranking import HypothesisPosterior, negative_log_likelihood, rank
from agents.diagnosis.causes import Cause
from agents.diagnosis.fault_clearing import persisting
from agents.diagnosis.hypotheses import candidate_causes
from agents.diagnosis.network import Objects
from agents.diagnosis.residuals import ALARM_SIGMAS, WINDOW, HypothesisFit, ResidualGenerator, Residuals, Snapshot
from agents.diagnosis.switching import SwitchStateEstimator
from agents.grid.arrays import Bools, Floats, Ints
from agents.interface.controller import Event

CERTAIN_PROBABILITY = 0.9
"""A less probable cause needs the evidence of another step."""
MAX_NEW_CAUSES, MAX_UNEXPLAINED = 4, 8
"""If so many new causes in one step leave more than MAX_UNEXPLAINED symptoms, the cause is reported as unknown."""
CLEARING_NATS, CLEARING_SIGMAS = 3.0, 4.5
FITTED_NATS = 1.5
"""An estimated input fits better than a healthy reading by about this much log-likelihood."""
_LOST, _ROUNDING_NATS = 1e9, 1e-3


class Symptoms(NamedTuple):
    """The channels whose residual is significant, or whose reading is missing. Arrays are (channels,)."""

    strength: Floats
    """The residual in standard deviations; very large for a missing reading, and 0 without a symptom."""
    steps: Ints
    """The number of recent steps over which the summed residual is most significant."""
    sigmas: float
    """The largest residual, in standard deviations."""


class FaultIsolation:
    """Finds the causes of symptoms, and keeps their alarms. In each step call `fit`, and then `judge`."""

    def __init__(
        self,
        residual_generator: ResidualGenerator,
        switching: SwitchStateEstimator,
        objects: Objects,
        weights: Mapping[str, Floats],
    ) -> None:
        self._residual_generator = residual_generator
        self._channels = residual_generator.channels
        self._switching = switching
        self._objects, self._weights, self._alarms = objects, weights, Alarms()
        # A missing branch reading distinguishes an outage from a sensor's dropout, so it is examined first.
        self._lost = _LOST + self._channels.among(["line.loading_percent", "trafo.loading_percent"])
        self.history: list[Residuals] = []
        self.applied: list[Cause] = []
        """The causes that were taken as true in the last step."""
        self.faulty: Bools = np.zeros(self._channels.size, bool)
        self.sigmas, self.quiet = np.nan, False
        self.window: Floats | None = None
        """The classifier's input in the last step, or None if there was no symptom."""

    def fit(self, snapshot: Snapshot) -> HypothesisFit | None:
        """The fit of a snapshot under the known causes that persist. None without readings or a solution."""
        residual_generator, applied = self._residual_generator, self._alarms.raised
        self.sigmas, self.window, self._gross_error = np.nan, None, None
        if np.isnan(snapshot.reading[self._channels.flows]).all():
            return None
        if (fit := residual_generator.explain(snapshot, applied)) is None:
            deviation = np.nan_to_num(np.abs(snapshot.reading - snapshot.prior) / snapshot.prior_std)
            self._gross_error = Cause.sensor(
                self._channels, int((deviation * (self._channels.inputs & ~self.faulty)).argmax())
            )
            if (fit := residual_generator.explain(snapshot, applied := [*applied, self._gross_error])) is None:
                return None
        tested = [
            each for each in applied if each.changes or each.kind == "unknown" or each.channel in fit.estimate_std
        ]
        for cause in tested:
            others = [each for each in applied if each is not cause]
            without = residual_generator.explain(snapshot, others)
            if without is not None and self._is_over(cause, snapshot, fit, without):
                applied, fit = others, without
        self.applied = applied
        return fit

    def _is_over(self, cause: Cause, snapshot: Snapshot, fit: HypothesisFit, without: HypothesisFit) -> bool:
        """Whether a fault has ended. That needs evidence: at night, a failed inverter reads like a healthy one."""
        channels, healthy = self._channels, self._residual_generator.residuals(snapshot, without)
        if cause.kind == "unknown":
            return not self._symptoms([healthy], CLEARING_SIGMAS).strength.any()
        faulty = self._residual_generator.residuals(snapshot, fit)
        gain = negative_log_likelihood(channels, faulty) - negative_log_likelihood(channels, healthy)
        if cause.kind == "sensor":
            return gain > -FITTED_NATS and not np.isnan(snapshot.reading[cause.channel])
        if self._alarms.is_ambiguous(cause):  # If it is the wrong branch, no step may ever show its repair.
            return gain > -_ROUNDING_NATS
        loaded = cause.kind == "impedance" and fit.values[cause.channel] > 30 * channels.floor[cause.channel]
        return gain > (-CLEARING_NATS if loaded else CLEARING_NATS)

    def judge(self, residuals: Residuals, stuck: Bools, repeating: Bools) -> list[Event]:
        """Explains the symptoms of a step, and returns its "alarm" and "clear" events.

        `repeating` marks the channels whose reading has just repeated, and `stuck` those that have done so for long
        enough to be faulty.
        """
        for cause in persisting(self._residual_generator, self.applied, residuals):
            self._alarms.sustain(cause)
        for cause, age in self._alarms.ages():
            if cause.kind == "sensor" and residuals.snapshot.repeats[cause.channel] >= age:
                self._alarms.sustain(cause)
        if self._gross_error is not None:
            self._alarms.suspect(self._gross_error, True, {"symptom": "no power flow fits it"})
        self.history = history = [*self.history[1 - WINDOW :], residuals]
        known = list(self.applied)
        if (stuck := stuck & ~self.faulty).any():
            history = self._suspect_sensors(stuck, "stuck", history, known)
        symptoms = self._symptoms(history)
        self.sigmas, self.quiet = symptoms.sigmas, not (symptoms.strength.any() or stuck.any())
        if symptoms.strength.any():
            self.window = classifier.features(self._channels, history)
            history = self._find_causes(
                history, known, classifier.classify(self._weights, self._objects, self.window), repeating
            )

        events = [each.cause.event(self._channels, kind, each.details) for kind, each in self._alarms.step()]
        raised = set(self._alarms.raised)
        if raised.issuperset(new := known[len(self.applied) :]):
            self.history, self.applied = history, known
        elif raised.intersection(new):
            self.applied = [cause for cause in known if cause in raised]
            self.history = self._reevaluate([residuals], self.applied)
        if events:
            self.faulty = np.zeros(self._channels.size, bool)
            self.faulty[[cause.channel for cause in raised if cause.kind == "sensor"]] = True
        at = self._channels.at["switch.closed"]
        self._switching.settle(self.history[-1].fit.values[at], residuals.snapshot.reading[at], self.quiet)
        return events

    def _symptoms(self, history: Sequence[Residuals], min_sigmas: float = ALARM_SIGMAS) -> Symptoms:
        (sigmas, steps), lost = self._residual_generator.sigmas(history), history[-1].fit.lost
        strength = np.where(lost, self._lost, sigmas * (sigmas >= min_sigmas))
        return Symptoms(strength, np.where(lost, 1, steps), float(sigmas.max(initial=0)))

    def _reevaluate(self, history: list[Residuals], causes: Sequence[Cause]) -> list[Residuals]:
        """The residuals of the last step under other causes. Earlier steps are dropped, as they are not comparable."""
        snapshot = history[-1].snapshot
        fit = self._residual_generator.explain(snapshot, causes)
        return history if fit is None else [self._residual_generator.residuals(snapshot, fit)]

    def _suspect_sensors(
        self, channels: Bools, symptom: str, history: list[Residuals], known: list[Cause]
    ) -> list[Residuals]:
        """Suspects each of these sensors, for a symptom that only the sensor itself can cause."""
        for channel in np.flatnonzero(channels).tolist():
            known.append(cause := Cause.sensor(self._channels, channel))
            self._alarms.suspect(cause, True, {"symptom": symptom})
        return self._reevaluate(history, known)

    def _is_certain(self, posteriors: Sequence[HypothesisPosterior]) -> bool:
        """Whether the likeliest cause needs no further step's evidence.

        Of outages that the sensors cannot tell apart, another may be the likeliest in each step. So one that has
        waited for a step counts for all of them.
        """
        best, waiting = posteriors[0], self._alarms.waiting
        has_waited = any(each.cause.changes and each.cause.identity in waiting for each in posteriors)
        return best.probability >= CERTAIN_PROBABILITY or (best.cause.kind in ("outage", "switching") and has_waited)

    def _find_causes(
        self, history: list[Residuals], known: list[Cause], log_odds: Floats, repeating: Bools
    ) -> list[Residuals]:
        """Adds causes to `known`, that of the strongest symptom first, until no symptom is left."""
        channels, found, first = self._channels, list[tuple[Cause, bool, dict[str, Any]]](), history
        while (symptoms := self._symptoms(history)).strength.any() and len(found) < MAX_NEW_CAUSES:
            main_channel, residuals = int(symptoms.strength.argmax()), history[-1]
            taken = {cause.identity for cause in known}
            causes = candidate_causes(self._residual_generator, history, symptoms.strength, log_odds, self._switching)
            causes = [each for each in causes if each.identity not in taken]
            recent = history[-symptoms.steps[main_channel] :]
            posteriors = rank(self._residual_generator, recent, main_channel, known, causes, log_odds, repeating)
            if not posteriors:
                break
            best, silent = posteriors[0], residuals.fit.lost & np.isnan(residuals.snapshot.reading)
            if best.cause.kind == "sensor" and silent[main_channel]:
                history = self._suspect_sensors(
                    silent & (channels.kind == channels.kind[main_channel]), "dropout", history, known
                )
                if history[-1] is residuals:
                    break
                continue
            alternatives = posteriors[1:3] + [
                each for each in posteriors[3:] if each.probability > best.probability / 10
            ]
            others = [each.cause.named(channels) | {"probability": round(each.probability, 3)} for each in alternatives]
            details: dict[str, Any] = {"probability": round(best.probability, 3), "sigmas": round(symptoms.sigmas, 1)}
            details["others"] = [each for each in others if each["probability"]]
            found.append((best.cause, self._is_certain(posteriors), details))
            known.append(best.cause)
            history = best.history
        if np.count_nonzero(symptoms.strength) <= MAX_UNEXPLAINED:
            for cause, certain, details in found:
                self._alarms.suspect(cause, certain, details)
            return history
        strength, dropped = self._symptoms(first).strength, {cause for cause, _, _ in found}
        key, row = channels.place(int(strength.argmax()))
        known[:] = [*(cause for cause in known if cause not in dropped), Cause("unknown", key.split(".")[0], row)]
        self._alarms.suspect(known[-1], True, {"symptom": f"{np.count_nonzero(strength)} sensors are off"})
        return self._reevaluate(first, known)
