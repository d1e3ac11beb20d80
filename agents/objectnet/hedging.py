"""Biases the batteries' set-points in the direction in which a lost packet costs less.

This applies where the batteries cancel the feeder's exchange. A deficit is bought and a surplus is sold, while stored
energy has a value π between the two prices. As in the newsvendor problem, the optimal probability of having no deficit
is (buy − π) / (buy − sell).
"""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.objectnet.features import TINY
from agents.objectnet.loss_scenarios import PacketLossScenario
from agents.safety.controls import ControlVariables

DRAWS = 128
MIN_QUANTILE = 0.05
EXTRAPOLATION_ERROR = {"load.p_mw": 0.07, "sgen.p_available_mw": 0.1}
"""The standard deviation of an area's extrapolated power, as a share of that power."""
MAX_EXCHANGE_SIGMAS = 3.0
"""A planned exchange of more standard deviations than this is intended, and gets no bias."""


class BatteryHedge:
    """Computes the bias from a fixed sample of packet losses and extrapolation errors."""

    def __init__(self, area: Area, owner: Ints) -> None:
        """`owner` is each control's area."""
        self._area, self._control_owner = area, owner
        self._owner = {key: area.owner_of(area.grid[key.split(".")[0]].bus) for key in EXTRAPOLATION_ERROR}
        # Every agent uses the same draws in every period, so that all compute the same bias.
        even = np.tile((np.arange(DRAWS) + 0.5) / DRAWS, (2, area.count, 1))
        self._loss_draws, quantile = np.random.default_rng(0).permuted(even, axis=-1)
        self._errors = np.log(quantile / (1 - quantile)) * np.sqrt(3) / np.pi

    def apply(
        self, controls: ControlVariables, plan: Signals, scenario: PacketLossScenario, fallback: Floats
    ) -> Floats:
        """The planned control variables, with the bias added to the batteries'."""
        storage, x = self._area.grid.storage, controls.planned.copy()
        buy, sell = plan["price.import_eur_per_kwh"][0], plan["price.export_eur_per_kwh"][0]
        if buy <= sell or not len(storage):
            return x
        batteries = controls.batteries
        eta, wear, value = storage.efficiency.mean(), self._area.objective.wear_eur_per_kwh, scenario.value_eur_per_kwh
        worth = value / eta + wear if x[batteries].sum() > 0 else value * eta - wear
        short_mw = self._shortfalls_mw(controls, plan, scenario, fallback)
        extra_mw = np.sort(short_mw)[
            int(DRAWS * min(max((buy - worth) / (buy - sell), MIN_QUANTILE), 1 - MIN_QUANTILE))
        ]
        extra_mw *= max(
            1 - abs(scenario.exchange_mw) / (MAX_EXCHANGE_SIGMAS * max(abs(extra_mw), short_mw.std()) + TINY), 0
        )
        low, high = controls.bounds
        room = (high - x if extra_mw > 0 else x - low)[batteries].clip(min=0)
        x[batteries] += room * min(max(extra_mw / (room.sum() + TINY), -1), 1)
        return x

    def _shortfalls_mw(
        self, controls: ControlVariables, plan: Signals, scenario: PacketLossScenario, fallback: Floats
    ) -> Floats:
        """For each draw, how much more than planned the feeder imports."""
        count = self._area.count
        active = slice(controls.batteries.start, None)
        probabilities = scenario.probabilities[..., None]
        missing = (controls.planned - fallback)[:, active]
        held, local = (np.bincount(self._control_owner[active], each, count)[:, None] for each in missing)
        failed = np.where(self._loss_draws < probabilities[0], held, local * (self._loss_draws < scenario.loss))
        sigma = sum(
            share * np.bincount(self._owner[key], plan[key], count) for key, share in EXTRAPOLATION_ERROR.items()
        )
        return failed.sum(0) + (sigma * scenario.stale) @ self._errors
