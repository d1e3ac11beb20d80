"""The forecast: the undisturbed profiles, with a seeded error in each day's load and generation.

A calendar day has one error for all loads and one for all generation. It drifts from one issue to the next.
With `forecast.model`, a learned error that varies within the day takes its place.
Prices are known exactly, and those of a new tariff from when it is in force.
A load or an inverter without a meter also has an error of its own, which changes from hour to hour.
What has a forecast from a file, under `forecast.profiles`, gets that as it is.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Ints
from agents.grid.signals import GRID_WIDE
from cosim.core.clock import DAY_MS, HOUR_MS
from cosim.core.quantities import PRICES
from cosim.core.random_streams import Stream, factor
from cosim.disturbances.base import Episode
from cosim.disturbances.learned_model import LearnedModel, open_learned
from cosim.disturbances.schedule import schedules
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.learned_errors import learned_error

REVISION_MS = 24 * HOUR_MS
"""In this time, an error turns into an independent one."""
BLOCK_VALUES, MIN_ISSUES, MAX_ISSUES = 100_000, 96, 480
"""Forecasts are prepared for as many issues at a time as have about that many values."""
_ERRORS = {"load": 0, "sgen": 1}
"""The row of `error_factors` for each table whose forecast has an error."""
_TOTALS = {"load.total_p_mw": "load.p_mw", "sgen.total_p_available_mw": "sgen.p_available_mw"}


def error_factors(resolved: ResolvedScenario, issue_ms: Ints) -> Floats:
    """(issues, 2, days): the factors on load and on generation, for the day of issue and those after it."""
    days = np.arange(round(resolved.scenario.forecast.horizon * 1000) // DAY_MS + 3)
    day = resolved.clock.local_day(issue_ms)[:, None, None] + days
    # Each day's error turns smoothly from one independent draw to the next, and keeps its variance.
    knot, part = np.divmod(issue_ms[:, None, None], REVISION_MS)
    stream, kind, angle = (
        Stream(resolved.scenario.seed, "forecast"),
        np.arange(2)[:, None],
        part / REVISION_MS * np.pi / 2,
    )
    z = np.cos(angle) * stream.normal(kind, day, knot) + np.sin(angle) * stream.normal(kind, day, knot + 1)
    return factor(z, resolved.scenario.forecast.error)


def learned_factors(resolved: ResolvedScenario, model: LearnedModel, edges_ms: Ints, issues: int, slots: int) -> Floats:
    """(issues, slots): a model's factors on the forecasts that are issued at the first of `edges_ms`."""
    knot, part = np.divmod(edges_ms[:issues, None], REVISION_MS)
    stream, angle = Stream(resolved.scenario.seed, f"forecast/{model.about.target}"), part / REVISION_MS * np.pi / 2
    streams = (stream.child(f"learned {each}") for each in range(knot.min(), knot.max() + 2))
    errors = np.array([learned_error(model, each, edges_ms, resolved.clock.zone) for each in streams])
    row, interval = knot - knot.min(), np.arange(issues)[:, None] + np.arange(slots)
    return (1 + np.cos(angle) * errors[row, interval] + np.sin(angle) * errors[row + 1, interval]).clip(min=0)


def unmetered_factors(resolved: ResolvedScenario, key: str, times_ms: Ints) -> Floats:
    """(times, elements): the error in the forecast `key` of each element whose active power has no meter, else 1.

    Without it, the forecast would give away the profile that no meter has ever recorded.
    """
    table, metering = key.split(".")[0], resolved.metering
    index = resolved.grid[table].index
    metered = metering.measures(f"{table}.p_mw", index) | metering.measures(key, index) * (table == "sgen")
    knot, part = np.divmod(times_ms[:, None], HOUR_MS)
    stream, angle = Stream(resolved.scenario.seed, f"forecast/{table}"), part / HOUR_MS * np.pi / 2
    z = np.cos(angle) * stream.normal(index, knot) + np.sin(angle) * stream.normal(index, knot + 1)
    return np.where(metered, 1.0, factor(z, resolved.scenario.forecast.error))


class Forecaster:
    """Issues each area's forecasts of load, generation and prices."""

    def __init__(self, resolved: ResolvedScenario, areas: Sequence[Area], keys: Sequence[Sequence[str]]) -> None:
        """`keys` are the forecasts that each area's agent reads."""
        self._resolved, self._areas, self._keys = resolved, areas, keys
        self._slots, self._block = resolved.forecast_intervals, -1
        elements = len(resolved.grid.load) + len(resolved.grid.sgen) + 1
        self._issues = min(max(BLOCK_VALUES // elements, MIN_ISSUES), MAX_ISSUES)
        self._is_read, self._step_ms = any(keys), resolved.forecast_step_ms
        scenario = resolved.scenario
        self._models = [open_learned(path) for path in scenario.forecast.model or ()]
        self._tariffs = schedules(
            scenario.disturbances, scenario.seed, resolved.grid_context, lambda x: x.kind == "tariff" and x.reported
        )
        self._in_force: list[tuple[Any, Episode]] = []

    def issue(self, time_ms: int) -> list[dict[str, Floats]]:
        """Each area's forecast at this time, by key: (intervals, elements), or (intervals,) for a total or a price."""
        if not self._is_read:
            return [{} for _ in self._areas]
        block, first = divmod((time_ms - self._resolved.clock.start_ms) // self._step_ms, self._issues)
        in_force = [pair for each in self._tariffs for pair in each.in_force(time_ms)]
        in_force.sort(key=lambda pair: pair[1].start_ms)
        if block != self._block or (self._tariffs and list(map(id, in_force)) != list(map(id, self._in_force))):
            self._in_force = in_force
            self._compute_block(block)
        window = slice(first, first + self._slots)
        errors = self._factors[first]
        issued = [
            {
                key: values[window].copy() if kind is None else (values[window].T * errors[kind]).T
                for key, values, kind in each
            }
            for each in self._undisturbed
        ]
        for forecast, from_files in zip(issued, self._from_files, strict=True):
            for key, values in from_files.items():
                forecast[key] += values[window]
        return issued

    def _compute_block(self, block: int) -> None:
        resolved, self._block = self._resolved, block
        slots = block * self._issues + np.arange(self._issues + self._slots + 1)
        edges = resolved.clock.start_ms + slots * resolved.forecast_step_ms
        day, issues = resolved.clock.local_day(edges), np.arange(self._issues)[:, None]
        days_ahead = day[issues + np.arange(self._slots)] - day[issues]
        self._factors = np.take_along_axis(error_factors(resolved, edges[: self._issues]), days_ahead[:, None], axis=2)
        """(issues, 2, intervals): the factors on load and on generation."""
        for model in self._models:
            learned = learned_factors(resolved, model, edges, self._issues, self._slots)
            self._factors[:, _ERRORS[model.about.target]] = learned
        given = resolved.forecasts
        prices = resolved.profiles.prices(edges)
        prices |= {key: given.sample(key, edges) for key in PRICES if key in given.bindings}
        for tariff, episode in self._in_force:
            for key, new in tariff.prices(resolved.clock, edges).items():
                prices[key] = np.where(edges[:-1, None] < episode.end_ms, new, prices[key])
        prices[PRICES[1]] = np.minimum(prices[PRICES[1]], prices[PRICES[0]])
        needed = {_TOTALS.get(key, key) for keys in self._keys for key in keys} - prices.keys()
        from_files = {key: given.sample(key, edges) for key in needed if key in given.bindings}
        undisturbed = {key: resolved.profiles.sample(key, edges) for key in needed} | prices
        for key in needed - set(GRID_WIDE) if resolved.metering.unmeasured else ():
            undisturbed[key] = undisturbed[key] * unmetered_factors(resolved, key, edges[:-1])
        for key in from_files:
            undisturbed[key] *= np.isin(np.arange(len(given.constant[key])), given.without_series(key))
        self._undisturbed = [
            [(key, values, _ERRORS.get(key.partition(".")[0])) for key, values in each.items()]
            for each in self._by_area(undisturbed)
        ]
        self._from_files = self._by_area(from_files)

    def _by_area(self, values: dict[str, Floats]) -> list[dict[str, Floats]]:
        """Each area's part of these (intervals, elements) arrays, for the forecasts that its agent reads."""

        def part(area: Area, key: str) -> Floats:
            if key in GRID_WIDE:
                return values[key][:, 0]
            in_area = values[_TOTALS.get(key, key)][:, area.rows[key.split(".")[0]]]
            return in_area.sum(axis=1) if key in _TOTALS else np.ascontiguousarray(in_area)

        return [
            {key: part(area, key) for key in keys if _TOTALS.get(key, key) in values}
            for area, keys in zip(self._areas, self._keys, strict=True)
        ]
