"""The Bayesian network that ranks causes.

The cause is the parent of every residual, of every missing or repeated reading and of the classifier's verdict, which
are independent given it. Causes that are already known are parents too, and so explain their symptoms away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import Channels
from agents.diagnosis.classifier import BASE_ODDS, output_of
from agents.diagnosis.residuals import ResidualGenerator, Residuals
from agents.grid.arrays import Bools, Floats

PRIORS = {"sensor": 1.0, "outage": 1.0, "switching": 0.5, "capacity": 15.0, "actuator": 0.2, "impedance": 0.2}
"""Relative, for each element.

`capacity` is only weighed if the charge moves with the power, as a faulty sensor's seldom does.
"""
TAIL, PROFILE_TAIL = 10.0, 1.0
"""Degrees of freedom of the Student's t that a residual follows, and that a load or the sun does."""
FREE_NATS, LOST_NATS, REPEAT_NATS = 3.0, 8.0, 6.0
"""The surprise of a reading that a cause leaves free, of one that is missing, and of a noisy one that repeats."""
UNDEAD_NATS = 60.0
"""That of a voltage on a bus that should be dead."""
CLASSIFIER_WEIGHT, MOST_ODDS = 0.4, 8.0
"""The classifier has seen the same residuals, so its verdict counts for less than an independent one."""


@dataclass(frozen=True)
class HypothesisPosterior:
    cause: Cause
    probability: float
    looks: list[Residuals]
    """The steps that were weighed, as it explains them."""


def surprise(channels: Channels, look: Residuals) -> float:
    """Minus the log-likelihood of a step's readings, but for a constant."""
    tail = np.where(channels.judged, TAIL, PROFILE_TAIL)
    lost = np.where(np.isnan(look.frame.reading[look.fit.lost]), LOST_NATS, UNDEAD_NATS).sum()
    return float((tail + 1) / 2 @ np.log1p(look.z**2 / tail) + lost)


def rank(
    monitor: ResidualGenerator,
    looks: Sequence[Residuals],
    lead: int,
    known: Sequence[Cause],
    causes: Sequence[Cause],
    odds: Floats,
    frozen: Bools,
) -> list[HypothesisPosterior]:
    """Those of the causes that account for the symptom of the channel `lead`, the likeliest first."""
    channels, weighed, scores = monitor.channels, [], []
    before = abs(sum(look.z[lead] for look in looks))
    for cause in causes:
        fits = [monitor.explain(look.frame, [*known, cause]) for look in looks]
        after = [monitor.look(look.frame, fit) for look, fit in zip(looks, fits, strict=True) if fit is not None]
        if len(after) < len(looks) or after[-1].fit.lost[lead]:
            continue
        itself = cause.kind == "sensor" and cause.channel == lead
        if not (itself or looks[-1].fit.lost[lead]) and abs(sum(look.z[lead] for look in after)) > 0.6 * before:
            continue
        score = np.log(PRIORS[cause.kind]) - sum(surprise(channels, look) for look in after)
        score -= FREE_NATS * len(looks) * (cause.channel >= 0 or cause.kind == "actuator")
        score += REPEAT_NATS * (cause.kind == "sensor" and frozen[cause.channel])
        if (output := output_of(channels, cause)) is not None:
            score += CLASSIFIER_WEIGHT * (odds[output] + BASE_ODDS).clip(0, MOST_ODDS)
        weighed.append((cause, after))
        scores.append(score)
    chances = softmax(scores).tolist() if scores else []
    beliefs = [
        HypothesisPosterior(cause, chance, after) for (cause, after), chance in zip(weighed, chances, strict=True)
    ]
    return sorted(beliefs, key=lambda belief: -belief.probability)
