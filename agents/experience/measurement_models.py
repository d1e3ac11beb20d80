"""What can be discerned: for each kind of element, its coordinates, and the mismatch of a reading with its model.

Each function takes (batch, n) coordinates and (batch, ...) readings. It gives the mismatch (batch, 1) and the
model's slope (batch, n), in units of the reading's noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from agents.grid.arrays import Array

POWER_NOISE, CHARGE_NOISE = 0.02, 0.001
"""What is assumed of a power, as a share of it, and of a change of charge, as a share of the capacity."""
EFFICIENCY_SCALE = 2.0
"""A battery's second coordinate is the logarithm of its round trip."""
STATE_NOISE = 0.1

GRAVITY, CART_KG, USUAL_LENGTH_M, USUAL_MASS_KG = 9.81, 1.0, 1.0, 0.3
ACCELERATION_NOISE = 0.002
_NUDGE = 1e-5


@dataclass(frozen=True)
class Subject:
    coordinates: int
    mismatch: Callable[[ModuleType, Array, Array], tuple[Array, Array]]


def battery(xp: ModuleType, c: Array, reading: Array) -> tuple[Array, Array]:
    """c: the logarithms of capacity and round trip, over the grid's data. Read: the change of charge that those
    data predict, and the one that was seen. Both are taken on a scale on which their noise is even."""
    way, knee = xp.sign(reading[:, :1]), CHARGE_NOISE / POWER_NOISE
    predicted = reading[:, :1] * xp.exp(way * c[:, 1:] / EFFICIENCY_SCALE - c[:, :1]) / knee
    slope = predicted / xp.sqrt(1 + predicted**2) / POWER_NOISE
    mismatch = (xp.asinh(reading[:, 1:] / knee) - xp.asinh(predicted)) / POWER_NOISE
    return mismatch, xp.concatenate([-slope, way * slope / EFFICIENCY_SCALE], -1)


def direct(xp: ModuleType, c: Array, reading: Array) -> tuple[Array, Array]:
    """c: the logarithm of a line's impedance factor, or 1 for a branch that is connected and 0 for one that is not.
    Read: the c that would explain this step, and one over its noise."""
    return (reading[:, :1] - c) * reading[:, 1:], reading[:, 1:]


def accelerations(xp: ModuleType, c: Array, motion: Array) -> Array:
    """Of the pole and of the cart, without friction. `motion` is the pole's angle, its rate, and the force."""
    half, mass = USUAL_LENGTH_M / 2 * xp.exp(c[:, :1]), USUAL_MASS_KG * xp.exp(c[:, 1:])
    sin, cos, rate, force = xp.sin(motion[:, :1]), xp.cos(motion[:, :1]), motion[:, 1:2], motion[:, 2:3]
    push = (force + mass * half * rate**2 * sin) / (CART_KG + mass)
    pole = (GRAVITY * sin - cos * push) / (half * (4 / 3 - mass * cos**2 / (CART_KG + mass)))
    return xp.concatenate([pole, push - mass * half * pole * cos / (CART_KG + mass)], -1)


def pole_cart(xp: ModuleType, c: Array, reading: Array) -> tuple[Array, Array]:
    """c: the logarithms of the pole's length and mass, over the usual ones. Read: the motion, whether this is the
    cart's acceleration (1) or the pole's (0), and that acceleration."""

    def predicted(at: Array) -> Array:
        both = accelerations(xp, at, reading)
        return xp.where(reading[:, 3:4] > 0, both[:, 1:], both[:, :1]) / ACCELERATION_NOISE

    here = predicted(c)
    slopes = [(predicted(c + nudge) - here) / _NUDGE for nudge in _NUDGE * xp.eye(2, dtype=c.dtype)]
    return reading[:, 4:] / ACCELERATION_NOISE - here, xp.concatenate(slopes, -1)


SUBJECTS = {
    "battery": Subject(2, battery),
    "line": Subject(1, direct),
    "switch": Subject(1, direct),
    "pole_cart": Subject(2, pole_cart),
}
