"""The Bayesian network that ranks causes.

The cause is the parent of every residual, of every missing or repeated reading and of the classifier's output, which
are independent given it. Causes that are already known are parents too, and so explain their symptoms away.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import Channels
from agents.diagnosis.classifier import BASE_LOG_ODDS, output_of
from agents.diagnosis.residuals import ResidualGenerator, Residuals
from agents.grid.arrays import Bools, Floats

PRIORS = {"sensor": 1.0, "outage": 1.0, "switching": 0.5, "capacity": 15.0, "actuator": 0.2, "impedance": 0.2}
"""The relative prior probability of each kind of cause, for one element.

`capacity` is considered only if the state of charge follows the power, which a faulty sensor seldom does.
"""
DEGREES_OF_FREEDOM, PROFILE_DEGREES_OF_FREEDOM = 10.0, 1.0
"""Of the Student's t distribution of a residual, and of the prediction error of a load or of generation."""
FREE_NATS, LOST_NATS, REPEAT_NATS = 3.0, 8.0, 6.0
"""Negative log-likelihoods of a reading: one that a cause invalidates, a missing one, and a noisy one that repeats."""
UNEXPECTED_VOLTAGE_NATS = 60.0
"""The negative log-likelihood of a voltage reading on a bus that should be de-energised."""
CLASSIFIER_WEIGHT, MAX_LOG_ODDS = 0.4, 8.0
"""The classifier reads the same residuals, so its output has less weight than independent evidence."""


@dataclass(frozen=True)
class HypothesisPosterior:
    """A cause and its posterior probability, from 0 to 1."""

    cause: Cause
    probability: float
    history: list[Residuals]
    """The residuals of the evaluated steps, if this cause is true."""


def negative_log_likelihood(channels: Channels, residuals: Residuals) -> float:
    """The negative log-likelihood of one step's readings in nats, up to a constant."""
    freedom = np.where(channels.judged, DEGREES_OF_FREEDOM, PROFILE_DEGREES_OF_FREEDOM)
    lost = np.where(np.isnan(residuals.snapshot.reading[residuals.fit.lost]), LOST_NATS, UNEXPECTED_VOLTAGE_NATS).sum()
    return float((freedom + 1) / 2 @ np.log1p(residuals.z**2 / freedom) + lost)


def rank(
    residual_generator: ResidualGenerator,
    history: Sequence[Residuals],
    main_channel: int,
    known: Sequence[Cause],
    causes: Sequence[Cause],
    log_odds: Floats,
    frozen: Bools,
) -> list[HypothesisPosterior]:
    """The causes that explain the symptom of `main_channel`, the most probable first.

    `known` causes are taken as true. `log_odds` is the classifier's output, and `frozen` marks repeating sensors.
    """
    channels, evaluated, scores = residual_generator.channels, [], []
    before = abs(sum(residuals.z[main_channel] for residuals in history))
    for cause in causes:
        fits = [residual_generator.explain(residuals.snapshot, [*known, cause]) for residuals in history]
        after = [
            residual_generator.residuals(residuals.snapshot, fit)
            for residuals, fit in zip(history, fits, strict=True)
            if fit is not None
        ]
        if len(after) < len(history) or after[-1].fit.lost[main_channel]:
            continue
        itself = cause.kind == "sensor" and cause.channel == main_channel
        if (
            not (itself or history[-1].fit.lost[main_channel])
            and abs(sum(residuals.z[main_channel] for residuals in after)) > 0.6 * before
        ):
            continue
        score = np.log(PRIORS[cause.kind]) - sum(negative_log_likelihood(channels, residuals) for residuals in after)
        score -= FREE_NATS * len(history) * (cause.channel >= 0 or cause.kind == "actuator")
        score += REPEAT_NATS * (cause.kind == "sensor" and frozen[cause.channel])
        if (output := output_of(channels, cause)) is not None:
            score += CLASSIFIER_WEIGHT * (log_odds[output] + BASE_LOG_ODDS).clip(0, MAX_LOG_ODDS)
        evaluated.append((cause, after))
        scores.append(score)
    probabilities = softmax(scores).tolist() if scores else []
    posteriors = [
        HypothesisPosterior(cause, probability, after)
        for (cause, after), probability in zip(evaluated, probabilities, strict=True)
    ]
    return sorted(posteriors, key=lambda posterior: -posterior.probability)
