"""The steps that had no power-flow solution or in which load was cut off. Plots of the solved values omit them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agents.grid.arrays import Bools
from cosim.report.downsample import Reducer


@dataclass(frozen=True)
class Gaps:
    """When a run's plots have no values, or values of only a part of the grid."""

    diverged: Bools
    """For each bucket of time, whether a step in it had no solution."""
    cut_off: Bools
    """For each bucket of time, whether load was cut off in a solved step."""
    dead_buses: Bools
    """For each bus, whether it had no supply in some solved step."""

    @classmethod
    def of(cls, reducer: Reducer) -> Self:
        """Finds the gaps in a run's tables of buses and loads."""
        diverged, cut_off = np.zeros((2, len(reducer.edges_ms) - 1), bool)
        dead_buses = np.zeros(1, bool)
        for bucket, vm_pu in reducer.blocks("bus", "vm_pu"):
            dead = np.isnan(vm_pu)
            solved = ~dead.all(axis=1)
            diverged[bucket[~solved]] = True
            dead_buses = dead_buses | dead[solved].any(axis=0)
        loads, demands = (reducer.blocks("load", column) for column in ("p_mw", "p_demand_mw"))
        for (bucket, served_mw), (_, demand_mw) in zip(loads, demands, strict=True):
            cut_off[bucket[((demand_mw > 0) & (served_mw == 0)).any(axis=1)]] = True
        for bucket, share in (
            reducer.blocks("load", "supplied_share") if "supplied_share" in reducer.columns("load") else ()
        ):
            cut_off[bucket[((share > 0) & (share < 1)).any(axis=1)]] = True
        return cls(diverged, cut_off, dead_buses)
