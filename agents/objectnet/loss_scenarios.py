"""What may happen instead of a plan when packets are lost.

An area that misses its set-points holds the last ones, or follows its local rule if it missed those too.
"""

from dataclasses import dataclass

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.safety.controls import TABLES, ControlVariables


@dataclass(frozen=True)
class PacketLossScenario:
    loss: float
    """The chance that a packet is lost."""
    held: Signals
    """The set-points of the period before."""
    arrived: Floats
    """For each area, the chance that those arrived."""
    stale: Bools
    """The areas whose picture is reckoned, not measured."""
    forecast_mw: Floats
    """For each area, the most generation that is forecast for this period and the next."""
    exchange_mw: float
    """What the plan draws from outside."""
    value_eur_per_kwh: float
    """Of stored energy."""

    @property
    def chances(self) -> Floats:
        """(2, areas): of holding, and of following the local rule."""
        return self.loss * np.array([self.arrived, 1 - self.arrived])


class FallbackSetpoints:
    def __init__(self, area: Area) -> None:
        self._grid = grid = area.grid
        self.owner = np.concatenate([area.owner_of(grid[table].bus) for table in TABLES])
        """Each control's area."""
        self._bus = {table: grid.bus.rows(grid[table].bus) for table in ("load", "sgen", "storage")}
        power = grid.storage.sn_mva * grid.storage.controllable
        self._share_of_bus = power / np.bincount(self._bus["storage"], power)[self._bus["storage"]].clip(min=1e-12)
        curves, which = np.unique(grid.sgen.volt_var, axis=0, return_inverse=True)
        self._curves = [(which.ravel() == number, curve) for number, curve in enumerate(curves)]

    def setpoints(self, controls: ControlVariables, plan: Signals, held: Signals, vm_pu: Floats) -> Floats:
        """(2, controls): on the last set-points, and on the local rule. `vm_pu` is at each inverter."""
        grid, available = self._grid, plan["sgen.p_available_mw"]
        made = np.bincount(self._bus["sgen"], available, len(grid.bus))
        surplus = made - np.bincount(self._bus["load"], plan["load.p_mw"], len(grid.bus))
        q = np.zeros(len(vm_pu))
        for rows, curve in self._curves:
            q[rows] = np.interp(np.nan_to_num(vm_pu[rows], nan=1.0), *curve)
        old = [held["sgen.q_mvar"], -held["storage.p_mw"], -plan["charger.p_mw"], held["sgen.p_mw"]]
        local = [q * grid.sgen.sn_mva, -surplus[self._bus["storage"]] * self._share_of_bus, -plan["charger.max_p_mw"]]
        sources = controls.planned[: controls.reactive.start]
        failures = np.array([np.concatenate([sources, *old]), np.concatenate([sources, *local, available])])
        return np.array([controls.feasible(x) for x in failures])
