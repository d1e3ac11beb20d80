"""The voltage dependence of a device's power, as `agents.grid.phases.Connections` describes it.

`admittance` takes arrays with NumPy, and the numbers of one connection in the compiled kernel.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from agents.grid.arrays import Array, Floats, Ints
from agents.grid.phases import Connections
from agents.grid.portable import where

CUTOFF_SLOPE = 1000.0
"""The steepness of a load's drop-out, for each pu of voltage, as in OpenDSS."""
_BOTH = ("rated_pu", "low_pu", "min_pu", "max_pu", "cutoff_pu")
_EACH = ("z", "i", "p", "exponent", "at_min", "at_max")


def load_models(connections: Connections) -> tuple[np.recarray, np.recarray]:
    """A record for each connection's active power, and one for its reactive power, for `admittance`."""
    both = [getattr(connections, name) for name in _BOTH]
    active, reactive = (
        np.rec.fromarrays(
            both + [getattr(connections, name)[:, part] for name in _EACH], formats=None, names=_BOTH + _EACH
        )
        for part in range(2)
    )
    return active, reactive


def stacked_models(connections: Connections) -> SimpleNamespace:
    """The same as plain arrays, which NumPy reads much faster. `admittance` then gives a row for P and one for Q."""
    both = {name: getattr(connections, name) for name in _BOTH}
    return SimpleNamespace(**both, **{name: getattr(connections, name).T.copy() for name in _EACH})


def admittance(model: Any, vm_pu: Array) -> Array:
    """The conductance in pu for each MW of nominal power, at the voltage `vm_pu` across the connection.

    With a record of reactive power, it is the negative susceptance for each Mvar.
    """
    u = vm_pu / model.rated_pu
    within = model.z + (model.i * u + model.p * u**model.exponent) / (u * u)
    lowest = (model.z + model.i + model.p) * model.low_pu
    rise = (u - model.low_pu) / (model.min_pu - model.low_pu)
    below = (lowest + (model.at_min / model.min_pu - lowest) * rise) / u
    y = where(u <= model.min_pu, below, where(u > model.max_pu, model.at_max / model.max_pu**2, within))
    y = where(model.cutoff_pu > 0, y / (1 + np.exp(CUTOFF_SLOPE * (model.cutoff_pu - u))), y)
    return where(u <= model.low_pu, 1.0, y) / model.rated_pu**2


def band_side(connections: Connections, vm_pu: Floats) -> Ints:
    """-1 below and 1 above a connection's band, if its power jumps at that edge. It is 0 elsewhere."""
    c, side = connections, np.zeros(len(vm_pu), int)
    for sign, edge, outside in ((-1, c.min_pu[:, None], c.at_min), (1, c.max_pu[:, None], c.at_max)):
        jumps = ~np.isclose(c.z * edge**2 + c.i * edge + c.p * edge**c.exponent, outside).all(axis=1)
        side[jumps & (sign * (vm_pu / c.rated_pu - edge[:, 0]) > 0)] = sign
    return side
