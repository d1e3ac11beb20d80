"""The undisturbed course of loads, generation and prices."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS, Clock


@dataclass(frozen=True, eq=False)
class Series:
    """Columns of means over consecutive intervals: `values[k]` holds from `edges_ms[k]` to `edges_ms[k + 1]`."""

    edges_ms: Ints
    values: Floats
    smooth: bool = True
    """False for a price, which really does jump."""

    @cached_property
    def extremes(self) -> Floats:
        """(2, columns)."""
        return np.array([self.values.min(axis=0), self.values.max(axis=0)])

    def means(self, edges_ms: Ints) -> Floats:
        """The mean over each of these intervals. Past its end, the series repeats its last day."""
        start, end = int(self.edges_ms[0]), int(self.edges_ms[-1])
        if edges_ms[-1] > end or edges_ms[0] < start:
            return self._padded(int(edges_ms[0]), int(edges_ms[-1])).means(edges_ms)
        at = np.searchsorted(self.edges_ms, edges_ms)
        if at[-1] - at[0] == len(at) - 1 and np.array_equal(self.edges_ms[at], edges_ms):
            return self.values[at[0] : at[-1]]
        if self.smooth:
            return self._from_energy(at, edges_ms)
        # A step inside one interval takes its value as it is, not as the difference of two sums.
        first = np.searchsorted(self.edges_ms, edges_ms[:-1], "right") - 1
        return np.where((at[1:] - first == 1)[:, None], self.values[first], self._from_energy(at, edges_ms))

    def _from_energy(self, at: Ints, edges_ms: Ints) -> Floats:
        """Interpolating the cumulative energy keeps it. A monotone cubic adds no steps and no change of sign."""
        low, high = max(at[0] - 3, 0), min(at[-1] + 3, len(self.values))
        knots, wanted = self.edges_ms[low : high + 1] - edges_ms[0], edges_ms - edges_ms[0]
        energy = np.cumsum(self.values[low:high] * np.diff(knots)[:, None], axis=0)
        energy = np.vstack([np.zeros_like(energy[:1]), energy])
        if self.smooth:
            until = PchipInterpolator(knots, energy)(wanted)
        else:
            until = np.column_stack([np.interp(wanted, knots, column) for column in energy.T])
        return np.diff(until, axis=0) / np.diff(wanted)[:, None]

    def _padded(self, from_ms: int, until_ms: int) -> "Series":
        edges, end = self.edges_ms, int(self.edges_ms[-1])
        day = min(int(np.searchsorted(edges, end - DAY_MS)), len(self.values) - 1)
        span = end - int(edges[day])
        repeats = np.arange(1, -(-(until_ms - end) // span) + 1)
        first = min(max(int(np.searchsorted(edges, from_ms)) - 4, 0), day)
        edges = np.concatenate([edges[first:], (edges[day + 1 :] + span * repeats[:, None]).ravel()])
        edges[0] = min(edges[0], from_ms)
        values = np.vstack([self.values[first:], np.tile(self.values[day:], (len(repeats), 1))])
        return Series(edges, values, self.smooth)


@dataclass(frozen=True)
class Binding:
    """These rows of a table follow these columns of a series, each times its scale."""

    series: Series
    rows: Ints
    columns: Ints
    scale: Floats


@dataclass
class Profiles:
    """Each quantity has the grid's own value, except where a binding gives it a series. Later ones win."""

    constant: dict[str, Floats]
    bindings: dict[str, list[Binding]] = field(default_factory=dict)

    def bind(self, key: str, binding: Binding) -> None:
        if len(binding.rows):
            self.bindings.setdefault(key, []).append(binding)

    def without_series(self, key: str) -> Ints:
        bound = [row for binding in self.bindings.get(key, ()) for row in binding.rows]
        return np.setdiff1d(np.arange(len(self.constant[key])), bound)

    def peak(self, key: str) -> Floats:
        """Each element's highest value."""
        peak = self.constant[key].copy()
        for binding in self.bindings.get(key, ()):
            series = binding.series
            peak[binding.rows] = np.maximum(*(series.extremes[:, binding.columns] * binding.scale))
        return peak

    def sample(self, key: str, edges_ms: Ints) -> Floats:
        """(intervals, elements), as a new array."""
        values = np.tile(self.constant[key], (len(edges_ms) - 1, 1))
        for binding in self.bindings.get(key, ()):
            values[:, binding.rows] = binding.series.means(edges_ms)[:, binding.columns] * binding.scale
        return values

    def prices(self, edges_ms: Ints) -> dict[str, Floats]:
        buy = self.sample("price.import_eur_per_kwh", edges_ms)
        sell = np.minimum(self.sample("price.export_eur_per_kwh", edges_ms), buy)
        return {"price.import_eur_per_kwh": buy, "price.export_eur_per_kwh": sell}


def tariff_series(tariff: dict[str, float], clock: Clock, until_ms: int) -> Series:
    """Prices by local time of day, from before the clock's start until past `until_ms`."""
    first, last = clock.local_day(np.array([clock.start_ms, until_ms]))
    minutes = np.array([int(hour[:2]) * 60 + int(hour[3:]) for hour in tariff])
    local = pd.to_datetime((np.arange(first - 2, last + 3)[:, None] * 1440 + minutes).ravel(), unit="m")
    times = local.tz_localize(clock.zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")
    edges, prices = times.as_unit("ms").asi8, np.resize(list(tariff.values()), len(local))
    lasts = np.diff(edges) > 0
    return Series(np.append(edges[:-1][lasts], edges[-1]), prices[:-1][lasts, None], smooth=False)
