"""From a step's residuals to alarms: what is still wrong, what is new, and what caused it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from agents.diagnosis import classifier
from agents.diagnosis.alarms import Alarms
from agents.diagnosis.bayesian_ranking import HypothesisPosterior, rank, surprise
from agents.diagnosis.causes import Cause
from agents.diagnosis.fault_clearing import persisting
from agents.diagnosis.hypotheses import suspects
from agents.diagnosis.network import Objects
from agents.diagnosis.residuals import ALARM_SIGMAS, WINDOW, HypothesisFit, ResidualGenerator, Residuals, Snapshot
from agents.diagnosis.switching import SwitchStateEstimator
from agents.grid.arrays import Bools, Floats, Ints
from agents.interface.controller import Event

SURE = 0.9
"""A cause that is less likely than this waits for another step's evidence."""
MOST_NEW, MOST_LEFT = 4, 8
"""If this many new causes in a step leave more symptoms than that, the cause is unknown."""
HEALED_NATS, CALM_SIGMAS = 3.0, 4.5
FITTED_NATS = 1.5
"""An estimate fits a little better than even a healthy reading."""
_LOST, _ROUNDING_NATS = 1e9, 1e-3


class Symptoms(NamedTuple):
    strength: Floats
    """0 for a channel that has none."""
    steps: Ints
    """Over how many it showed best."""
    sigmas: float
    """The largest residual."""


class FaultIsolation:
    def __init__(
        self,
        monitor: ResidualGenerator,
        switching: SwitchStateEstimator,
        objects: Objects,
        weights: Mapping[str, Floats],
    ) -> None:
        self._monitor, self._channels, self._switching = monitor, monitor.channels, switching
        self._objects, self._weights, self._alarms = objects, weights, Alarms()
        # A silent branch tells an outage from a sensor's dropout, so it is looked into first.
        self._lost = _LOST + self._channels.among(["line.loading_percent", "trafo.loading_percent"])
        self.looks: list[Residuals] = []
        self.applied: list[Cause] = []
        """The causes of the last step."""
        self.faulty: Bools = np.zeros(self._channels.size, bool)
        self.sigmas, self.quiet = np.nan, False
        self.window: Floats | None = None
        """What the classifier was asked about in the last step, if anything."""

    def fit(self, frame: Snapshot) -> HypothesisFit | None:
        """The frame under the causes that are known, without those that it shows to be over."""
        monitor, applied = self._monitor, self._alarms.raised
        self.sigmas, self.window, self._wild = np.nan, None, None
        if np.isnan(frame.reading[self._channels.flows]).all():
            return None
        if (fit := monitor.explain(frame, applied)) is None:
            off = np.nan_to_num(np.abs(frame.reading - frame.prior) / frame.prior_spread)
            self._wild = Cause.sensor(self._channels, int((off * (self._channels.inputs & ~self.faulty)).argmax()))
            if (fit := monitor.explain(frame, applied := [*applied, self._wild])) is None:
                return None
        for cause in [each for each in applied if each.changes or each.kind == "unknown" or each.channel in fit.doubt]:
            others = [each for each in applied if each is not cause]
            if (without := monitor.explain(frame, others)) is not None and self._is_over(cause, frame, fit, without):
                applied, fit = others, without
        self.applied = applied
        return fit

    def _is_over(self, cause: Cause, frame: Snapshot, fit: HypothesisFit, without: HypothesisFit) -> bool:
        """A dead inverter's night shows nothing either way, so it takes evidence to end a fault."""
        channels, healthy = self._channels, self._monitor.look(frame, without)
        if cause.kind == "unknown":
            return not self._symptoms([healthy], CALM_SIGMAS).strength.any()
        gain = surprise(channels, self._monitor.look(frame, fit)) - surprise(channels, healthy)
        if cause.kind == "sensor":
            return gain > -FITTED_NATS and not np.isnan(frame.reading[cause.channel])
        if self._alarms.is_ambiguous(cause):  # If it is the wrong branch, no step may ever show its repair.
            return gain > -_ROUNDING_NATS
        loaded = cause.kind == "impedance" and fit.values[cause.channel] > 30 * channels.floor[cause.channel]
        return gain > (-HEALED_NATS if loaded else HEALED_NATS)

    def judge(self, look: Residuals, stuck: Bools, repeating: Bools) -> list[Event]:
        """`stuck` sensors have repeated themselves for long enough to be sure of."""
        for cause in persisting(self._monitor, self.applied, look):
            self._alarms.sustain(cause)
        for cause, age in self._alarms.ages():
            if cause.kind == "sensor" and look.frame.repeats[cause.channel] >= age:
                self._alarms.sustain(cause)
        if self._wild is not None:
            self._alarms.accuse(self._wild, True, {"symptom": "no power flow fits it"})
        self.looks = looks = [*self.looks[1 - WINDOW :], look]
        known = list(self.applied)
        if (stuck := stuck & ~self.faulty).any():
            looks = self._blame_each(stuck, "stuck", looks, known)
        symptoms = self._symptoms(looks)
        self.sigmas, self.quiet = symptoms.sigmas, not (symptoms.strength.any() or stuck.any())
        if symptoms.strength.any():
            self.window = classifier.features(self._channels, looks)
            looks = self._find_causes(
                looks, known, classifier.classify(self._weights, self._objects, self.window), repeating
            )

        events = [suspect.cause.event(self._channels, kind, suspect.about) for kind, suspect in self._alarms.step()]
        raised = set(self._alarms.raised)
        if raised.issuperset(new := known[len(self.applied) :]):
            self.looks, self.applied = looks, known
        elif raised.intersection(new):
            self.applied = [cause for cause in known if cause in raised]
            self.looks = self._again([look], self.applied)
        if events:
            self.faulty = np.zeros(self._channels.size, bool)
            self.faulty[[cause.channel for cause in raised if cause.kind == "sensor"]] = True
        at = self._channels.at["switch.closed"]
        self._switching.settle(self.looks[-1].fit.values[at], look.frame.reading[at], self.quiet)
        return events

    def _symptoms(self, looks: Sequence[Residuals], least: float = ALARM_SIGMAS) -> Symptoms:
        (sigmas, steps), lost = self._monitor.sigmas(looks), looks[-1].fit.lost
        strength = np.where(lost, self._lost, sigmas * (sigmas >= least))
        return Symptoms(strength, np.where(lost, 1, steps), float(sigmas.max(initial=0)))

    def _again(self, looks: list[Residuals], causes: Sequence[Cause]) -> list[Residuals]:
        """The last step under other causes. The steps before it no longer compare."""
        frame = looks[-1].frame
        return looks if (fit := self._monitor.explain(frame, causes)) is None else [self._monitor.look(frame, fit)]

    def _blame_each(self, channels: Bools, symptom: str, looks: list[Residuals], known: list[Cause]) -> list[Residuals]:
        """For symptoms that nothing but the sensor itself can cause."""
        for channel in np.flatnonzero(channels).tolist():
            known.append(cause := Cause.sensor(self._channels, channel))
            self._alarms.accuse(cause, True, {"symptom": symptom})
        return self._again(looks, known)

    def _is_sure(self, beliefs: Sequence[HypothesisPosterior]) -> bool:
        """Whether the likeliest cause needs no further step's evidence.

        Of outages that the sensors cannot tell apart, another may be the likeliest in each step. So one that has
        waited for a step counts for all of them.
        """
        best, waiting = beliefs[0], self._alarms.waiting
        has_waited = any(each.cause.changes and each.cause.identity in waiting for each in beliefs)
        return best.probability >= SURE or (best.cause.kind in ("outage", "switching") and has_waited)

    def _find_causes(
        self, looks: list[Residuals], known: list[Cause], odds: Floats, repeating: Bools
    ) -> list[Residuals]:
        """Adds causes to `known`, that of the strongest symptom first, until no symptom is left."""
        channels, found, first = self._channels, list[tuple[Cause, bool, dict[str, Any]]](), looks
        while (symptoms := self._symptoms(looks)).strength.any() and len(found) < MOST_NEW:
            lead, look = int(symptoms.strength.argmax()), looks[-1]
            taken = {cause.identity for cause in known}
            causes = suspects(self._monitor, looks, symptoms.strength, odds, self._switching)
            causes = [each for each in causes if each.identity not in taken]
            if not (
                beliefs := rank(self._monitor, looks[-symptoms.steps[lead] :], lead, known, causes, odds, repeating)
            ):
                break
            best, silent = beliefs[0], look.fit.lost & np.isnan(look.frame.reading)
            if best.cause.kind == "sensor" and silent[lead]:
                looks = self._blame_each(silent & (channels.kind == channels.kind[lead]), "dropout", looks, known)
                if looks[-1] is look:
                    break
                continue
            rivals = beliefs[1:3] + [each for each in beliefs[3:] if each.probability > best.probability / 10]
            others = [each.cause.named(channels) | {"probability": round(each.probability, 3)} for each in rivals]
            about: dict[str, Any] = {"probability": round(best.probability, 3), "sigmas": round(symptoms.sigmas, 1)}
            about["others"] = [each for each in others if each["probability"]]
            found.append((best.cause, self._is_sure(beliefs), about))
            known.append(best.cause)
            looks = best.looks
        if np.count_nonzero(symptoms.strength) <= MOST_LEFT:
            for cause, sure, about in found:
                self._alarms.accuse(cause, sure, about)
            return looks
        strength, dropped = self._symptoms(first).strength, {cause for cause, _, _ in found}
        key, row = channels.place(int(strength.argmax()))
        known[:] = [*(cause for cause in known if cause not in dropped), Cause("unknown", key.split(".")[0], row)]
        self._alarms.accuse(known[-1], True, {"symptom": f"{np.count_nonzero(strength)} sensors are off"})
        return self._again(first, known)
