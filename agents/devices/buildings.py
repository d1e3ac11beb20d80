"""The heat pumps of a grid through time. Each one's power is carried by a row of the table `load`."""

import numpy as np

from agents.devices import heat_pump
from agents.devices.custom import measured_or
from agents.grid.arrays import Floats, Signals
from agents.grid.tables import Grid


class Buildings:
    """In each step, call `act`, solve the grid, then call `settle`.

    Where the conditions have `actual.heat_pump.p_mw` or `actual.heat_pump.temperature_c`, their values other than NaN
    are measurements of real devices, which take the place of the model's.
    """

    def __init__(self, grid: Grid, hours: float) -> None:
        self._pumps, self._hours = grid.heat_pump, hours
        self._bus, self._load = grid.bus.rows(self._pumps.bus), grid.load.rows(self._pumps.load)
        self._temperature_c = self._pumps.temperature_c
        self._limits: Signals = {}
        self._target_mw = self._p_mw = np.zeros(len(self._pumps))

    def act(self, point: Signals, setpoint_mw: Floats) -> Floats:
        """The power of each load, with that of the heat pumps added."""
        self._limits = heat_pump.heat_pump_limits(self._pumps, point, self._temperature_c, self._hours)
        self._target_mw = heat_pump.heating_mw(setpoint_mw, self._limits)
        self._p_mw = measured_or(self._target_mw, point, "heat_pump.p_mw")
        load_mw = point["load.p_mw"].copy()
        load_mw[self._load] += self._p_mw
        return load_mw

    def settle(self, point: Signals, vm_pu: Floats) -> dict[str, Floats]:
        """Advance the temperatures, given the solved bus voltages. Returns the signals at the end of the step.

        A heat pump without supply draws 0, and its building cools. Its load's demand, which is then unserved, is the
        power that would hold the set-point, whatever was commanded. In a step that diverged its power is NaN.
        """
        outdoor_c, dead = self._limits["heat_pump.outdoor_c"], np.isnan(vm_pu[self._bus])
        p_mw, demand_mw = np.where(dead, 0.0, self._p_mw), point["load.p_mw"]
        after_c = heat_pump.temperature_after_c(self._pumps, self._temperature_c, outdoor_c, p_mw, self._hours)
        self._temperature_c = measured_or(after_c, point, "heat_pump.temperature_c")
        if np.isnan(vm_pu).all():
            p_mw = np.full(len(p_mw), np.nan)
        elif dead.any():
            demand_mw = demand_mw.copy()
            demand_mw[self._load] += (heat_pump.holding_mw(self._pumps, outdoor_c) - self._p_mw) * dead
        return {
            **self._limits,
            "heat_pump.p_mw": p_mw,
            "heat_pump.temperature_c": self._temperature_c,
            # It is NaN without supply, so that hardware gets its safe value.
            "target.heat_pump.p_mw": np.where(dead, np.nan, self._target_mw),
            "load.p_demand_mw": demand_mw,
        }
