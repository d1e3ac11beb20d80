"""Keeps each battery empty enough to take the generation that its own phase and place cannot export later.

The schedule plans all batteries as one, and knows only the supply's limit. On a three-phase grid the voltage of one
phase usually binds first. The safety step, run on a few levels of generation, shows which battery must then charge.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from agents.devices.battery import battery_room_mw
from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.grid.objective import KWH_PER_MWH
from agents.grid.state import default_state
from agents.limits import hold_limits
from agents.powerflow.models import flows_of
from agents.safety.cost import BATTERY_DEVIATION, DEVIATION, ENERGY_EUR_PER_MWH

LEVEL = 0.05
"""The step between two levels of generation or of load, as a share of the ratings."""
MAX_DEVIATION = 0.9
"""However dear its wear, the safety step still charges a battery before it curtails the inverter beside it."""


class BatteryHeadroom:
    """Bounds the batteries' planned power. Its results depend only on the grid's data and on its arguments."""

    def __init__(self, area: Area) -> None:
        self._area, storage = area, area.grid.storage
        half_full = 50 * (storage.min_e_mwh + storage.max_e_mwh) / storage.max_e_mwh
        # Room for a kWh is made by exporting a stored one, which wears the battery twice and loses energy.
        wear = 2 * area.objective.wear_eur_per_kwh * KWH_PER_MWH / ENERGY_EUR_PER_MWH
        self._deviation = (wear + 1 - storage.efficiency**2).clip(DEVIATION, MAX_DEVIATION)
        self._state = default_state(area.grid) | {"storage.soc_percent": half_full, BATTERY_DEVIATION: self._deviation}
        self._flow = flows_of(area.grid)(self._state)
        self._needed_mw: Callable[[int, int], Floats] = lru_cache(None)(self._find_needed_mw)

    @property
    def applies(self) -> bool:
        """Not where regulators act, whose taps in later hours are not known."""
        grid = self._area.grid
        return bool(grid.storage.controllable.any() and grid.sgen.sn_mva.sum()) and not self._flow.has_controls

    def changes(self, plan: Signals, expected_mw: Floats, hours: Floats) -> dict[str, Floats]:
        """Lower `storage.p_mw` where a battery would be full too early, and the cost at which the safety step uses it.

        `expected_mw` has the total load and generation, (2, slots), and `hours` the length of each slot.
        """
        area, storage, planned_mw = self._area, self._area.grid.storage, plan["storage.p_mw"]
        (load_mw, generation_mw), later_h = expected_mw, np.append(0, hours[1:])[:, None]
        if not (weights := generation_mw.clip(min=0) ** 2 * later_h[:, 0]).any():
            return {}
        levels = generation_mw.clip(min=0) / (LEVEL * area.grid.sgen.sn_mva.sum())
        load_level = round(np.average(load_mw, weights=weights) / (LEVEL * area.grid.load.sn_mva.sum() + 1e-12))
        table = np.array([self._needed_mw(level, load_level) for level in range(int(levels.max()) + 2)])
        if not table.any():
            return {}
        below, part = levels.astype(int), levels[:, None] % 1
        taken_mwh = (table[below] * (1 - part) + table[below + 1] * part) * storage.efficiency * later_h
        # Before the congestion a battery can export, and the more so the less is generated.
        spare = (1 - levels / max(table.any(axis=1).argmax(), 1)).clip(min=0)[:, None]
        given_mwh = spare * -storage.min_p_mw / storage.efficiency * later_h
        # A surplus that is stored now for the next deficit is in nobody's way after that.
        before_deficit = np.logical_and.accumulate(np.append(True, (generation_mw > load_mw)[1:]))[:, None]

        period_h = area.period_s / 3600
        free_mwh = storage.max_e_mwh * (1 - plan["storage.soc_percent"] / 100)
        most_mw = (free_mwh - (taken_mwh * before_deficit).sum(axis=0)).clip(min=0) / (storage.efficiency * period_h)
        lacking_mwh = (taken_mwh - given_mwh).cumsum(axis=0).max(axis=0) - free_mwh
        pays = plan["price.export_eur_per_kwh"] * storage.efficiency > 2 * area.objective.wear_eur_per_kwh
        discharge_mw = battery_room_mw(area.grid, plan, period_h)[1] * spare[0]
        forced_mw = np.minimum(lacking_mwh * storage.efficiency / period_h, discharge_mw)
        most_mw = np.where(pays & (lacking_mwh > 0), -forced_mw, most_mw)
        p_mw = np.where(storage.controllable, np.minimum(planned_mw, most_mw), planned_mw)
        return {"storage.p_mw": p_mw, BATTERY_DEVIATION: self._deviation}

    def _find_needed_mw(self, generation_level: int, load_level: int) -> Floats:
        """What each battery charges after the safety step. One that spares too little curtailment rests."""
        area, grid, none = self._area, self._area.grid, np.zeros(len(self._area.grid.storage))
        available_mw = generation_level * LEVEL * grid.sgen.sn_mva * grid.sgen.in_service
        plan = self._state | {
            "load.p_mw": load_level * LEVEL * grid.load.sn_mva,
            "sgen.p_available_mw": available_mw,
            "sgen.p_mw": available_mw,
            "sgen.q_mvar": grid.sgen.q_mvar,
            "storage.p_mw": none,
        }
        return hold_limits(area, self._flow, plan)["storage.p_mw"].clip(min=0)
