"""What may happen instead of a plan when packets are lost.

An area that misses its set-points holds the last ones, or follows its local rule if it missed those too.
"""

from dataclasses import dataclass

import numpy as np

from agents.devices.battery import SelfConsumption
from agents.devices.charger import charging_mw
from agents.devices.inverter import Curves
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.safety.controls import TABLES, ControlVariables


@dataclass(frozen=True)
class PacketLossScenario:
    """What an agent knows in one control period about the risk that set-points are lost."""

    loss: float
    """The probability that a packet is lost."""
    held: Signals
    """The set-points of the period before."""
    arrived: Floats
    """For each area, the probability that those arrived."""
    stale: Bools
    """The areas whose state estimate is extrapolated, not measured."""
    forecast_mw: Floats
    """For each area, the most generation that is forecast for this period and the next."""
    exchange_mw: float
    """The planned exchange with the upstream grid; positive is import."""
    value_eur_per_kwh: float
    """The value of stored energy."""

    @property
    def probabilities(self) -> Floats:
        """(2, areas): the probabilities of holding the last set-points, and of following the local rule."""
        return self.loss * np.array([self.arrived, 1 - self.arrived])


class FallbackSetpoints:
    """The values that the control variables take in an area whose set-points are lost."""

    def __init__(self, area: Area) -> None:
        grid = area.grid
        self.owner = np.concatenate([area.owner_of(grid[table].bus) for table in TABLES])
        """Each control variable's area."""
        self._curves, self._self_consumption = Curves(grid.sgen), SelfConsumption(grid)

    def setpoints(self, controls: ControlVariables, plan: Signals, held: Signals, vm_pu: Floats) -> Floats:
        """(2, control variables): on the last set-points, and on the local rule. `vm_pu` is at each inverter."""
        available = plan["sgen.p_available_mw"]
        curves = self._curves(np.nan_to_num(vm_pu, nan=1.0))
        storage_mw = self._self_consumption.p_mw(available, plan["load.p_mw"])
        charger_mw = charging_mw(np.nan, plan["charger.min_p_mw"], plan["charger.max_p_mw"])
        heating = controls.planned[controls.heating], controls.planned[controls.shedding]
        thermostats = -plan["heat_pump.thermostat_p_mw"], 0 * heating[1]
        storage = controls.planned[controls.battery_reactive], -held["storage.p_mw"]
        old = [held["sgen.q_mvar"], *storage, -plan["charger.p_mw"], *heating, held["sgen.p_mw"]]
        # The volt-watt curve is left out: the worst case for the voltage is that all available power is fed in.
        local = [curves.imag, -controls.area.grid.storage.q_mvar, -storage_mw, -charger_mw, *thermostats, available]
        sources = controls.planned[: controls.reactive.start]
        return np.array([controls.feasible(np.concatenate([sources, *values])) for values in (old, local)])
