"""The devices that follow the reference, and the order in which they leave their plan."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agents.devices.battery import battery_room_mw
from agents.devices.inverter import p_range_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.powerflow.interface import Flow
from agents.tracking.reference import Bands


@dataclass(frozen=True)
class Flexibility:
    """The batteries, then the inverters, in one control period. Powers are in MW, and positive when feeding in."""

    batteries: int
    """How many of the devices are batteries."""
    planned: Floats
    low: Floats
    high: Floats
    demand_mw: float
    """The exchange without these devices and without losses."""
    age_s: float
    """The age of the measurements from which `demand_mw` is computed."""

    @classmethod
    def of(cls, area: Area, flow: Flow, point: Signals, age_s: float) -> Self:
        """The devices' planned powers and ranges. `point` is the present state with the planned set-points."""
        grid, supplied, available_mw = area.grid, flow.supplied, point["sgen.p_available_mw"]
        charge_mw, discharge_mw = battery_room_mw(grid, point, area.period_s / 3600)
        own_mw = -point["storage.p_mw"] * ~grid.storage.controllable
        output_mw, curtailable = np.minimum(point["sgen.p_mw"], available_mw), grid.sgen.controllable & ~grid.sgen.firm
        least_mw, most_mw = np.where(curtailable, p_range_mw(grid.sgen, available_mw), output_mw)
        connected = np.append(supplied["storage"], supplied["sgen"])
        low = np.append(own_mw - charge_mw, least_mw) * connected
        high = np.append(own_mw + discharge_mw, most_mw) * connected
        drawn_mw = sum(point[f"{table}.p_mw"] @ supplied[table] for table in ("load", "charger", "heat_pump"))
        generated_mw = point["gen.p_mw"] @ (point["gen.in_service"] * ~grid.gen.slack)
        planned = np.append(-point["storage.p_mw"], output_mw).clip(low, high)
        return cls(len(grid.storage), planned, low, high, float(drawn_mw - generated_mw), age_s)

    @property
    def net_demand_mw(self) -> float:
        """The exchange without losses if the devices keep their plan."""
        return self.demand_mw - float(self.planned.sum())

    def within(self, bands: Bands, exchange_mw: float) -> Floats:
        """The powers that bring the exchange from `exchange_mw`, which it has under the plan, into the bands.

        To lower the import, curtailment ends before batteries discharge. To lower the export, batteries charge before
        inverters are curtailed. Devices of one kind share a change in proportion to how far they can move.
        """
        powers, batteries, inverters = self.planned.copy(), slice(self.batteries), slice(self.batteries, None)
        for part, end, edge_mw, sign in (
            (inverters, self.high, bands.inverters.high_mw, 1),
            (batteries, self.high, bands.batteries.high_mw, 1),
            (batteries, self.low, bands.batteries.low_mw, -1),
            (inverters, self.low, bands.inverters.low_mw, -1),
        ):
            if (excess_mw := sign * (exchange_mw - edge_mw)) > 0:
                room = end[part] - powers[part]
                share = min(excess_mw / max(abs(room.sum()), 1e-12), 1.0)
                powers[part] = end[part] - (1 - share) * room
                exchange_mw -= share * room.sum()
        return powers
