"""On-load tap changers: their limits and their local rule. Arrays have one value for each transformer."""

import numpy as np

from agents.grid.arrays import Array, Floats
from agents.grid.portable import where
from agents.grid.tables import Transformers


def commanded_position(trafo: Transformers, tap_pos: Floats, setpoint: Floats) -> Floats:
    """The position nearest to each set-point, or the present `tap_pos` where the set-point is NaN."""
    return where(np.isnan(setpoint), tap_pos, np.rint(setpoint).clip(trafo.tap_min, trafo.tap_max))


def local_move(trafo: Transformers, tap_pos: Floats, vm_pu: Floats, regulating: Array, moved: Floats) -> Array:
    """The local rule: a move of -1, 0 or 1 that brings the low-voltage side's `vm_pu` towards its reference.

    Only those that are `regulating` move. `moved` is the sum of this step's earlier moves, which none reverses.
    """
    error_pu = trafo.vm_pu - vm_pu
    move = where(regulating & (np.abs(error_pu) > trafo.deadband_pu), np.sign(error_pu * trafo.lift_pu), 0.0)
    return where(move * moved < 0, 0.0, (tap_pos + move).clip(trafo.tap_min, trafo.tap_max) - tap_pos) * regulating
