"""The limits and curves of elements for which a grid gives none."""

import numpy as np

from agents.grid.arrays import Floats
from cosim.grids.columns import Frame, numbers

DEFAULT_BAND_PU = (0.95, 1.05)
DEFAULT_LOADING_PERCENT = 100.0
Q_SHARE = 0.44
"""An inverter's default reactive limit, as a share of its rating (IEEE 1547-2018, category B)."""
EFFICIENCY = 0.95
"""A battery's default one-way efficiency."""
START_SOC_PERCENT = 50.0
TAP_DEADBAND = 0.75
"""The default dead band in tap steps, on each side of the set-point. More than half a step prevents hunting."""
# The defaults of IEEE 1547-2018 for category B: voltages in pu, then shares of the rating.
VOLT_VAR = ((0.92, 0.98, 1.02, 1.08), (0.44, 0.0, 0.0, -0.44))
VOLT_WATT = ((1.06, 1.10), (1.0, 0.0))


def q_range_mvar(sgen: Frame, sn_mva: Floats) -> tuple[Floats, Floats]:
    """Each inverter's lowest and highest Q (injection is positive): its own, else `Q_SHARE`, and within `sn_mva`."""
    q_mvar = numbers(sgen, "q_mvar")
    default = np.maximum(Q_SHARE * sn_mva, np.abs(q_mvar))
    low, high = numbers(sgen, "min_q_mvar", -default), numbers(sgen, "max_q_mvar", default)
    return np.minimum(low, q_mvar).clip(-sn_mva, sn_mva), np.maximum(high, q_mvar).clip(-sn_mva, sn_mva)
