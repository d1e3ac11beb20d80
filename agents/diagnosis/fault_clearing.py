"""Which known faults a step still shows, or at least does not show to be over."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import CHARGE, DEVICES
from agents.diagnosis.measurement_model import CHARGE_DOUBT_PERCENT
from agents.diagnosis.residuals import ResidualGenerator, Residuals

AGREES_SIGMAS = 1.5


def persisting(monitor: ResidualGenerator, causes: Sequence[Cause], look: Residuals) -> Iterator[Cause]:
    """A cause that changes the power flow has been tried against the step already."""
    if not causes:
        return
    frame, fit, channels = look.frame, look.fit, monitor.channels
    mean, spread = monitor.predicted(frame, fit.expectation)
    idle = np.abs(mean) < 10 * channels.floor
    off = np.abs(frame.reading - mean)
    for cause in causes:
        channel = cause.channel
        if cause.changes or cause.kind == "unknown" or channel in fit.doubt:
            persists = True
        elif cause.kind == "actuator":
            own = [channels.of(key, cause.row) for key in DEVICES if key.startswith(cause.target)]
            persists = bool(idle[own].all() or (off[own] > AGREES_SIGMAS * spread[own]).any())
        elif cause.kind == "capacity":
            resting = abs(mean[channel] - frame.soc_percent[cause.row]) < 15 * spread[channel]
            persists = resting or frame.reading[channel] in (0, 100) or off[channel] > AGREES_SIGMAS * spread[channel]
        elif cause.target == "switch":
            persists = np.isnan(frame.reading[channel])
        else:
            # While its sensor is faulty, a battery's charge is only reckoned from its power.
            slack = CHARGE_DOUBT_PERCENT * (channels.place(channel)[0] == CHARGE)
            persists = not off[channel] < AGREES_SIGMAS * spread[channel] + slack
        if persists:
            yield cause
