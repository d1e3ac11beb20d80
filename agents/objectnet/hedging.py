"""Where the batteries cancel the feeder's exchange, they err to the side on which a lost packet costs less.

A kWh short is bought, and a kWh over is sold, while a battery's kWh is worth π in between. As in the
newsvendor's problem, the best chance of not being short is (buy − π) / (buy − sell).
"""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.objectnet.features import TINY
from agents.objectnet.loss_scenarios import PacketLossScenario
from agents.safety.controls import ControlVariables

DRAWS = 128
RAREST = 0.05
RECKONING_ERROR = {"load.p_mw": 0.07, "sgen.p_available_mw": 0.1}
"""The standard deviation of an area's reckoned power, as a share of it."""
NEAR = 3.0
"""A plan whose exchange is further from zero than this many deviations does not mean to cancel it."""


class BatteryHedge:
    def __init__(self, area: Area, owner: Ints) -> None:
        """`owner` is each control's area."""
        self._area, self._control_owner = area, owner
        self._owner = {key: area.owner_of(area.grid[key.split(".")[0]].bus) for key in RECKONING_ERROR}
        # Every agent weighs the same draws in every period, so that they all lean alike.
        even = np.tile((np.arange(DRAWS) + 0.5) / DRAWS, (2, area.count, 1))
        self._luck, quantile = np.random.default_rng(0).permuted(even, axis=-1)
        self._errors = np.log(quantile / (1 - quantile)) * np.sqrt(3) / np.pi

    def leaned(self, controls: ControlVariables, plan: Signals, doubts: PacketLossScenario, failures: Floats) -> Floats:
        """The planned controls, with the batteries moved."""
        storage, x = self._area.grid.storage, controls.planned.copy()
        buy, sell = plan["price.import_eur_per_kwh"][0], plan["price.export_eur_per_kwh"][0]
        if buy <= sell or not len(storage):
            return x
        batteries = controls.batteries
        eta, wear, value = storage.efficiency.mean(), self._area.objective.wear_eur_per_kwh, doubts.value_eur_per_kwh
        worth = value / eta + wear if x[batteries].sum() > 0 else value * eta - wear
        short_mw = self._shortfalls_mw(controls, plan, doubts, failures)
        more = np.sort(short_mw)[int(DRAWS * min(max((buy - worth) / (buy - sell), RAREST), 1 - RAREST))]
        more *= max(1 - abs(doubts.exchange_mw) / (NEAR * max(abs(more), short_mw.std()) + TINY), 0)
        low, high = controls.bounds
        room = (high - x if more > 0 else x - low)[batteries].clip(min=0)
        x[batteries] += room * min(max(more / (room.sum() + TINY), -1), 1)
        return x

    def _shortfalls_mw(
        self, controls: ControlVariables, plan: Signals, doubts: PacketLossScenario, failures: Floats
    ) -> Floats:
        """For each draw, how much more than planned the feeder takes from outside."""
        count, active, chances = self._area.count, slice(controls.batteries.start, None), doubts.chances[..., None]
        missing = (controls.planned - failures)[:, active]
        held, local = (np.bincount(self._control_owner[active], each, count)[:, None] for each in missing)
        failed = np.where(self._luck < chances[0], held, local * (self._luck < doubts.loss))
        sigma = sum(share * np.bincount(self._owner[key], plan[key], count) for key, share in RECKONING_ERROR.items())
        return failed.sum(0) + (sigma * doubts.stale) @ self._errors
