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
BASE_ODDS = 6.0
"""Minus the log-odds of a cause that nothing speaks for. It is taken off the network's outputs."""
SPEAKS_FOR = {
    "line": "line.loading_percent",
    "trafo": "trafo.loading_percent",
    "sgen": "sgen.p_mw",
    "storage": "storage.p_mw",
    "gen": "gen.q_mvar",
}
"""The sensor whose second output says that its element is out."""


def features(channels: Channels, looks: Sequence[Residuals]) -> Floats:
    """(WINDOW, channels, FEATURES), oldest first."""
    found = np.zeros((WINDOW, channels.size, FEATURES), np.float32)
    for row, look in zip(found[WINDOW - len(looks) :], looks, strict=True):
        size, frame = np.arcsinh(look.z / 3), look.frame
        mean = np.nan_to_num(look.fit.expectation.mean / channels.rating).clip(-2, 2)
        row[:] = np.column_stack([size, np.abs(size), look.fit.lost, frame.repeats > 0, frame.reading == 0, mean])
    return found


def classify(weights: Mapping[str, Floats], objects: network.Objects, window: Floats) -> Floats:
    """(channels, OUTPUTS) log-odds."""
    net = network.RecurrentNet(weights, objects)
    return [net(row) for row in window][-1] - BASE_ODDS


def output_of(channels: Channels, cause: Cause) -> tuple[int, int] | None:
    """Where the classifier speaks of this cause. One that frees a sensor looks to it like that sensor's fault."""
    if cause.channel >= 0 and cause.target != "switch":
        return cause.channel, 0
    if cause.kind == "outage":
        return channels.of(SPEAKS_FOR[cause.target], cause.row), 1
    return None
