"""Decides which of the known faults persist in a step."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import CHARGE, DEVICES
from agents.diagnosis.measurement_model import CHARGE_STD_PERCENT
from agents.diagnosis.residuals import ResidualGenerator, Residuals

AGREES_SIGMAS = 1.5


def persisting(residual_generator: ResidualGenerator, causes: Sequence[Cause], residuals: Residuals) -> Iterator[Cause]:
    """The causes that this step does not show to be over.

    Those that change the power flow always persist here, because `FaultIsolation.fit` has already tested them.
    """
    if not causes:
        return
    snapshot, fit, channels = residuals.snapshot, residuals.fit, residual_generator.channels
    mean, std = residual_generator.predicted(snapshot, fit.expectation)
    idle = np.abs(mean) < 10 * channels.floor
    deviation = np.abs(snapshot.reading - mean)
    for cause in causes:
        channel = cause.channel
        if cause.changes or cause.kind == "unknown" or channel in fit.estimate_std:
            persists = True
        elif cause.kind == "actuator":
            own = [channels.of(key, cause.row) for key in DEVICES if key.startswith(cause.target)]
            persists = bool(idle[own].all() or (deviation[own] > AGREES_SIGMAS * std[own]).any())
        elif cause.kind == "capacity":
            resting = abs(mean[channel] - snapshot.soc_percent[cause.row]) < 15 * std[channel]
            persists = (
                resting or snapshot.reading[channel] in (0, 100) or deviation[channel] > AGREES_SIGMAS * std[channel]
            )
        elif cause.target == "switch":
            persists = np.isnan(snapshot.reading[channel])
        else:
            # While its sensor is faulty, a battery's state of charge is only integrated from its power.
            tolerance = CHARGE_STD_PERCENT * (channels.place(channel)[0] == CHARGE)
            persists = not deviation[channel] < AGREES_SIGMAS * std[channel] + tolerance
        if persists:
            yield cause
