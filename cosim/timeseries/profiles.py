"""The time series of loads, generation, prices and weather, before any disturbance."""

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pandas as pd

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import Clock
from cosim.core.series import Series
from cosim.timeseries.alignment import MovedSeries


class Source(Protocol):
    """Columns of values over time, such as a `Series`."""

    @property
    def extremes(self) -> Floats:
        """(2, columns): the lowest and the highest value."""

    def means(self, edges_ms: Ints) -> Floats:
        """The mean over each of these intervals, as (intervals, columns)."""


@dataclass(frozen=True)
class Binding:
    """Assigns a series to elements: `rows` of a table follow `columns` of the series, each times its `scale`."""

    series: Source
    rows: Ints
    columns: Ints
    scale: Floats

    @classmethod
    def grid_wide(cls, series: Source) -> "Binding":
        """The binding of a signal that belongs to no element, such as a price."""
        return cls(series, np.zeros(1, int), np.zeros(1, int), np.ones(1))

    def sample(self, edges_ms: Ints) -> Floats:
        """The means between consecutive edges, as a new array of (intervals, rows)."""
        values = self.series.means(edges_ms).take(self.columns, axis=1).astype(float, copy=False)
        values *= self.scale
        return values


@dataclass
class Profiles:
    """The profiles of a run. Each signal is `constant` unless a binding gives it a series; the last binding applies."""

    constant: dict[str, Floats]
    bindings: dict[str, list[Binding]] = field(default_factory=dict)

    def bind(self, key: str, binding: Binding) -> None:
        """Adds a binding for the signal `key`."""
        if len(binding.rows):
            self.bindings.setdefault(key, []).append(binding)

    def without_series(self, key: str) -> Ints:
        """The rows of the elements whose signal `key` is constant."""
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
        """The mean of the signal `key` between consecutive edges, as a new array of (intervals, elements)."""
        bindings, constant = self.bindings.get(key, []), self.constant[key]
        if bindings and np.array_equal(bindings[0].rows, np.arange(len(constant))):
            values, bindings = bindings[0].sample(edges_ms), bindings[1:]
        else:
            values = np.tile(constant, (len(edges_ms) - 1, 1))
        for binding in bindings:
            values[:, binding.rows] = binding.sample(edges_ms)
        return values

    def data_times(self, time_ms: Ints) -> Ints:
        """The times of the load and generation data that a run uses at these times."""
        used = []
        for key in ("load.p_mw", "sgen.p_available_mw"):
            replaced: set[int] = set()
            for binding in reversed(self.bindings.get(key, ())):
                if not replaced.issuperset(binding.rows):
                    series = binding.series
                    used.append(series.times.data_times(time_ms) if isinstance(series, MovedSeries) else time_ms)
                replaced.update(binding.rows)
        return np.unique(np.concatenate(used or [time_ms]))

    def prices(self, edges_ms: Ints) -> dict[str, Floats]:
        """Both prices in EUR/kWh, as (intervals, 1). The export price is capped at the import price."""
        buy = self.sample("price.import_eur_per_kwh", edges_ms)
        sell = np.minimum(self.sample("price.export_eur_per_kwh", edges_ms), buy)
        return {"price.import_eur_per_kwh": buy, "price.export_eur_per_kwh": sell}


@dataclass(frozen=True)
class DailyTariff:
    """Prices by the local time of day of the clock's zone, at any time. `tariff_series` is quicker for a known span."""

    tariff: dict[str, float]
    clock: Clock

    @property
    def extremes(self) -> Floats:
        """(2, 1): the lowest and the highest price."""
        return np.array([[min(self.tariff.values())], [max(self.tariff.values())]])

    def means(self, edges_ms: Ints) -> Floats:
        """The mean over each of these intervals, as (intervals, 1)."""
        clock = replace(self.clock, start_ms=int(edges_ms[0]))
        return tariff_series(self.tariff, clock, int(edges_ms[-1])).means(edges_ms)


def tariff_series(tariff: dict[str, float], clock: Clock, until_ms: int) -> Series:
    """Prices by local time of day, from before the clock's start until past `until_ms`."""
    first, last = clock.local_day(np.array([clock.start_ms, until_ms]))
    minutes = np.array([int(hour[:2]) * 60 + int(hour[3:]) for hour in tariff])
    local = pd.to_datetime((np.arange(first - 2, last + 3)[:, None] * 1440 + minutes).ravel(), unit="m")
    times = local.tz_localize(clock.zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")
    edges, prices = times.as_unit("ms").asi8, np.resize(list(tariff.values()), len(local))
    lasts = np.diff(edges) > 0
    return Series(np.append(edges[:-1][lasts], edges[-1]), prices[:-1][lasts, None], smooth=False)
