"""The fault classifier: from the last steps' residuals, how likely each sensor and element is to have failed."""

from collections.abc import Mapping, Sequence

import numpy as np

from agents.diagnosis import network
from agents.diagnosis.causes import Cause
from agents.diagnosis.channels import Channels
from agents.diagnosis.residuals import WINDOW, Residuals
from agents.grid.arrays import Floats

FEATURES, OUTPUTS = 6, 2
SHAPES = network.shapes(FEATURES, OUTPUTS)
BASE_LOG_ODDS = 6.0
"""Minus the log-odds of a cause without any evidence. It is subtracted from the network's outputs."""
OUTAGE_CHANNEL = {
    "line": "line.loading_percent",
    "trafo": "trafo.loading_percent",
    "sgen": "sgen.p_mw",
    "storage": "storage.p_mw",
    "gen": "gen.q_mvar",
}
"""For each table, the sensor whose second output gives the log-odds of the element's outage."""


def features(channels: Channels, history: Sequence[Residuals]) -> Floats:
    """The classifier's input from the last steps' residuals: (WINDOW, channels, FEATURES), oldest first."""
    found = np.zeros((WINDOW, channels.size, FEATURES), np.float32)
    for row, residuals in zip(found[WINDOW - len(history) :], history, strict=True):
        size, snapshot = np.arcsinh(residuals.z / 3), residuals.snapshot
        mean = np.nan_to_num(residuals.fit.expectation.mean / channels.rating).clip(-2, 2)
        row[:] = np.column_stack(
            [size, np.abs(size), residuals.fit.lost, snapshot.repeats > 0, snapshot.reading == 0, mean]
        )
    return found


def classify(weights: Mapping[str, Floats], objects: network.Objects, window: Floats) -> Floats:
    """The (channels, OUTPUTS) log-odds of a fault of each sensor, and of an outage of its element."""
    net = network.RecurrentNet(weights, objects)
    return [net(row) for row in window][-1] - BASE_LOG_ODDS


def output_of(channels: Channels, cause: Cause) -> tuple[int, int] | None:
    """The channel and output at which the classifier rates this cause, if any.

    A cause that makes a reading invalid looks to the classifier like a fault of that sensor.
    """
    if cause.channel >= 0 and cause.target != "switch":
        return cause.channel, 0
    if cause.kind == "outage":
        return channels.of(OUTAGE_CHANNEL[cause.target], cause.row), 1
    return None
