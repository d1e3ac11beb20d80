"""The measurement models of the context estimator: for each kind of element, its coordinates and a reading's mismatch.

Each function takes (batch, n) coordinates and (batch, ...) readings. It gives the mismatch (batch, 1) and the
model's slope (batch, n), in units of the reading's noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from agents.grid.arrays import Array

POWER_NOISE, CHARGE_NOISE = 0.02, 0.001
"""Standard deviations: of a power, as a share of it, and of a change of charge, as a share of the capacity."""
EFFICIENCY_SCALE = 2.0
"""A battery's second coordinate is the logarithm of its round-trip efficiency: this times that of the one-way one."""
STATE_NOISE = 0.1
"""The standard deviation of a reading of a branch's state, which is 1 for connected and 0 for open."""


@dataclass(frozen=True)
class Subject:
    """A kind of element whose parameters are estimated: the number of its coordinates, and its measurement model."""

    coordinates: int
    mismatch: Callable[[ModuleType, Array, Array], tuple[Array, Array]]


def battery(xp: ModuleType, c: Array, reading: Array) -> tuple[Array, Array]:
    """The measurement model of a battery.

    `c` holds the logarithms of capacity and round-trip efficiency, relative to the nominal data. A reading holds the
    change of charge that the nominal data predict, and the measured one. Both are transformed to a scale on which their
    noise is constant.
    """
    direction, knee = xp.sign(reading[:, :1]), CHARGE_NOISE / POWER_NOISE
    predicted = reading[:, :1] * xp.exp(direction * c[:, 1:] / EFFICIENCY_SCALE - c[:, :1]) / knee
    slope = predicted / xp.sqrt(1 + predicted**2) / POWER_NOISE
    mismatch = (xp.asinh(reading[:, 1:] / knee) - xp.asinh(predicted)) / POWER_NOISE
    return mismatch, xp.concatenate([-slope, direction * slope / EFFICIENCY_SCALE], -1)


def direct(xp: ModuleType, c: Array, reading: Array) -> tuple[Array, Array]:
    """The measurement model of a coordinate that is measured directly.

    `c` is the logarithm of a line's impedance factor, or 1 for a connected branch and 0 for an open one. A reading
    holds the `c` that would explain this step, and the inverse of its standard deviation.
    """
    return (reading[:, :1] - c) * reading[:, 1:], reading[:, 1:]


SUBJECTS = {
    "battery": Subject(2, battery),
    "line": Subject(1, direct),
    "switch": Subject(1, direct),
}
