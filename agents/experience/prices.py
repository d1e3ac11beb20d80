"""A record of the last day's prices where the forecast was wrong, as it is under a tariff that was not reported."""

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints, Signals
from agents.grid.signals import PRICES
from agents.interface.controller import Observation

DAY_S = 86400.0
ALIKE_EUR_PER_KWH = 1e-3
TARIFF_SHARE = 0.2
"""An unreported tariff is assumed if the forecast is wrong in a larger share of a day, or the same way on two days."""


class PriceLog:
    """Keeps and reads a log of the shape (3, slots of a day).

    Its rows are the import and export prices in EUR/kWh, NaN where the forecast was right, and whether the same price
    occurred a day before.
    """

    def __init__(self, area: Area) -> None:
        self._step_s, self._period_s = area.forecast_step_s, area.period_s
        self._slots = max(round(DAY_S / self._step_s), 1)

    def blank(self) -> Floats:
        return np.full((3, self._slots), np.nan)

    def _slots_from(self, time_s: float, count: int) -> Ints:
        return (int(time_s // self._step_s) + np.arange(count)) % self._slots

    def recorded(self, log: Floats, observation: Observation) -> Floats:
        """The log with the first price of each slot. A forecast is the slot's mean, so later prices add nothing."""
        if observation.time_s % self._step_s >= self._period_s:
            return log
        actual = np.array([observation[key][0] for key in PRICES])
        wrong = np.abs(actual - [observation.forecast[key][0] for key in PRICES]) > ALIKE_EUR_PER_KWH
        log, (slot,) = log.copy(), self._slots_from(observation.time_s, 1)
        twice = (wrong & (np.abs(actual - log[:2, slot]) <= ALIKE_EUR_PER_KWH)).any()
        log[:, slot] = *np.where(wrong, actual, np.nan), twice
        return log

    @staticmethod
    def shows_a_tariff(log: Floats) -> bool:
        return bool(np.isfinite(log[:2]).any(axis=0).mean() > TARIFF_SHARE or (log[2] == 1).any())

    def corrected(self, log: Floats, time_s: float, forecast: Signals) -> dict[str, Floats]:
        """The forecast with the logged prices in place of its own, if the log shows a tariff."""
        if not self.shows_a_tariff(log):
            return dict(forecast)
        actual = log[:2, self._slots_from(time_s, len(forecast[PRICES[0]]))]
        buy, sell = np.where(np.isnan(actual), [forecast[key] for key in PRICES], actual)
        return {**forecast, PRICES[0]: buy, PRICES[1]: np.minimum(sell, buy)}
