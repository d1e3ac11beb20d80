"""Generators and external grids in the steady state: their limits. Their local rule is to follow their schedule."""

from typing import Any

import numpy as np

from agents.grid.arrays import Floats
from agents.grid.portable import where
from agents.grid.tables import Sources

VM_RANGE_PU = (0.8, 1.2)
"""What a source's voltage can be set to."""


def setpoint_limits(gen: Sources) -> dict[str, tuple[Any, Any]]:
    """The lowest and the highest value of each set-point of the generators `gen` and of the external grids."""
    return {"gen.p_mw": (gen.min_p_mw, gen.max_p_mw), "gen.vm_pu": VM_RANGE_PU, "ext_grid.vm_pu": VM_RANGE_PU}


def output(setpoint: Floats, schedule: Floats, lowest: Floats | float, highest: Floats | float) -> Floats:
    """Each source's active power or voltage: its set-point within the limits, or its schedule where that is NaN."""
    return where(np.isnan(setpoint), schedule, setpoint.clip(lowest, highest))
