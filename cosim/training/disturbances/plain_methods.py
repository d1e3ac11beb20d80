"""The plain methods that a learned disturbance is compared with: a fitted `load_noise`, and a block bootstrap."""

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints
from cosim.core.random_streams import factor, mean_reverting
from cosim.disturbances.learned_days import days_apart, weekday

WINDOWS_DAYS = (14, 21, 35, 56, 183)


class PlainMethods:
    """Both methods, fitted to (days, series, slots) values that are NaN where they are unknown or held out.

    Both use each day's *similar days*: those of other weeks within a window of the year, optionally with weekdays and
    weekends apart. The window and that option are chosen so that the mean of those days, the profile, fits best.
    """

    def __init__(self, values: Floats, days: Ints, additive: bool) -> None:
        """With `additive`, as for a temperature, the noise is added to the profile and does not multiply it."""
        self._values, self._additive, known = values, additive, ~np.isnan(values)
        choices = [_similar(days, known.any(axis=(1, 2)), w, weekly) for w in WINDOWS_DAYS for weekly in (True, False)]
        self._similar = min(choices, key=lambda each: float(np.nanmean((values - _profile(values, each)) ** 2)))
        self.profile = _profile(values, self._similar)
        """(days, series, slots): the mean of each day's similar days."""
        # The noise has the deviations' variance, their correlation a step apart, and that between series.
        deviation, size = np.nan_to_num(values - self.profile), known * (1.0 if additive else self.profile)
        moments = [(deviation**2).sum() / (size**2).sum(), _lagged(deviation) / _lagged(size)]
        moments.append(_between(deviation) / _between(size) if _between(size) > 0 else 0.0)
        variance, lagged, between = moments if additive else np.log1p(np.clip(moments, 0, None))
        self.sigma = float(np.sqrt(moments[0]))
        self.memory = float(np.clip(lagged / variance, 1e-3, 1 - 1e-4))
        """exp(−step / tau)."""
        self.correlation = float(np.clip(between / variance, 0, 1))

    def noise(self, day: int, members: int, random: np.random.Generator) -> Floats:
        """(members, series, slots): draws of `load_noise` on the profile of the day in this row."""
        series, slots = self.profile[day].shape
        shocks = np.sqrt(1 - self.correlation) * random.normal(size=(slots, members, series))
        shocks += np.sqrt(self.correlation) * random.normal(size=(slots, members, 1))
        z = mean_reverting(shocks, self.memory, None).transpose(1, 2, 0)
        return self.profile[day] + self.sigma * z if self._additive else self.profile[day] * factor(z, self.sigma)

    def bootstrap(self, day: int, members: int, random: np.random.Generator) -> Floats:
        """(members, series, slots): similar days of all series together, with the profile in their gaps."""
        drawn = self._values[random.choice(np.flatnonzero(self._similar[day]), members)]
        return np.where(np.isnan(drawn), self.profile[day], drawn)


def _similar(days: Ints, given: Bools, window_days: int, weekly: bool) -> Bools:
    """The (days, days) mask of similar days. A day that has none gets all days with data."""
    week, weekend = (days + 3) // 7, weekly & (weekday(days) >= 5)
    similar = given & (days_apart(days[:, None], days) <= window_days)
    similar &= (week[:, None] != week) & (weekend[:, None] == weekend)
    return np.where(similar.any(axis=1, keepdims=True), similar, given)


def _profile(values: Floats, similar: Bools) -> Floats:
    flat = values.reshape(len(values), -1)
    known, flat = ~np.isnan(flat), np.nan_to_num(flat)
    count, overall = similar.astype(float) @ known, flat.sum(axis=0) / known.sum(axis=0).clip(min=1)
    return np.where(count > 0, similar @ flat / count.clip(min=1), overall).reshape(values.shape)


def _lagged(values: Floats) -> float:
    return (values[..., 1:] * values[..., :-1]).sum()


def _between(values: Floats) -> float:
    return (values.sum(axis=1) ** 2 - (values**2).sum(axis=1)).sum()
