"""The rule by which `balance` uses its batteries under a peak charge."""

from agents.grid.arrays import Bools, Floats
from agents.grid.tables import Batteries

RESERVE_SHARE = 0.5
"""The share of the batteries' usable energy that is kept for shaving peaks."""


def shaving_power_mw(
    storage: Batteries, soc_percent: Floats, usable: Bools, demand_mw: float, peak_mw: float, hours: float
) -> float:
    """The power that the `usable` batteries should draw together for the next `hours`; negative discharges.

    `demand_mw` is the import without them, and `peak_mw` the highest import so far. They use the energy above their
    reserve to bring the exchange with the upstream grid to 0. They spend the reserve only on import above the peak, and
    refill it while the import is below the peak.
    """
    reserve_mwh = storage.min_e_mwh + RESERVE_SHARE * (storage.max_e_mwh - storage.min_e_mwh)
    lacking_mwh = float((reserve_mwh - soc_percent / 100 * storage.max_e_mwh)[usable].sum())
    return min(max(-demand_mw, lacking_mwh / hours), peak_mw - demand_mw)
