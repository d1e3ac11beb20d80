"""The coordinator's record of the whole feeder: the areas' reports side by side, with the gaps filled.

What was not measured in this period is extrapolated from the last record. Powers change as their area's forecast does,
generation also as it has changed in the measured areas, and batteries follow their last set-points.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from agents.devices.battery import energy_after_mwh
from agents.grid.areas import Area
from agents.grid.arrays import Bools, Floats, Signals
from agents.grid.state import default_state
from agents.objectnet.features import TINY
from agents.objectnet.reports import Report, ReportFormat

POWERS = {"load": "load.p_mw", "sgen": "sgen.p_available_mw"}
"""The signals whose totals are forecast, in the order of those forecasts."""
_SMALL_SHARE = 0.01
"""A forecast below this share of the rating says little about how a measured power will change."""
_MAX_GENERATION_RATIO = 5.0
_FIRST_LOAD_STD, _VARIANCE_PERIODS = 0.03, 24
_MAX_AVAILABLE_SHARE = 2.0
"""Of an inverter's rating. PV arrays are often larger than their inverters."""


@dataclass(frozen=True)
class FeederRecord:
    """What is known of the feeder at `time_s`. Other times are -inf if the event has not happened yet."""

    time_s: float
    load_variance: float
    """The recent variance of a load's error after one period of extrapolation, relative to the load squared."""
    measured_s: Floats
    """For each area, the time of its newest measurements."""
    commanded_s: Floats
    """For each area, when it was last given set-points."""
    forecasts: Floats
    """(areas, 2, slots): each area's total load and generation from `time_s` on. NaN before its first report."""
    values: Floats
    """All measured signals, see `FeederRecords.signals`. Those of `default_state` are never NaN."""
    storage_mw: Floats
    """The power that each battery is expected to draw from `time_s` on."""
    sgen_mvar: Floats
    """The same for the inverters' reactive power."""

    def packed(self) -> Floats:
        """One vector, which begins with `time_s`."""
        parts = self.measured_s, self.commanded_s, self.forecasts.ravel(), self.values, self.storage_mw, self.sgen_mvar
        return np.concatenate([(self.time_s, self.load_variance), *parts])


class FeederRecords:
    """Makes each period's record from the one before and the reports. All its methods are pure."""

    def __init__(self, area: Area, report_format: ReportFormat) -> None:
        self._area, self._format, grid = area, report_format, area.grid
        tables = [key.partition(".")[0] for key in (*report_format.keys, *report_format.element_forecasts)]
        edges = list(accumulate((len(grid[table]) for table in tables), initial=0))
        parts = [slice(*edge) for edge in pairwise(edges)]
        self._parts = dict(zip(report_format.keys, parts, strict=False))
        self._forecast_parts = dict(zip(report_format.element_forecasts, parts[len(self._parts) :], strict=True))
        self._places = [
            np.concatenate([rows[table] + start for table, start in zip(tables, edges, strict=False)])
            for rows in map(area.rows_of, range(area.count))
        ]
        self._defaults = np.full(edges[-1], np.nan)
        for key, values in default_state(grid).items():
            self._defaults[self._parts[key]] = values
        self._is_state = ~np.isnan(self._defaults)
        self._owner = {table: area.owner_of(grid[table].bus) for table in (*POWERS, "storage")}
        ratings = [np.bincount(self._owner[table], getattr(grid, table).sn_mva, area.count) for table in POWERS]
        self._rating_mva = np.stack(ratings, 1)
        sizes = 2, area.count, area.count, area.count * 2 * report_format.slots, edges[-1], len(grid.storage)
        self._fields = [slice(*edge) for edge in pairwise([*accumulate(sizes, initial=0), None])]

    def unpacked(self, vector: Floats | None) -> FeederRecord:
        """The inverse of `FeederRecord.packed`. For None, the record before any report."""
        area = self._area
        if vector is None:
            never, forecasts = np.full(area.count, -np.inf), np.full((area.count, 2, self._format.slots), np.nan)
            powers = np.zeros(len(area.grid.storage)), np.zeros(len(area.grid.sgen))
            return FeederRecord(-np.inf, _FIRST_LOAD_STD**2, never, never, forecasts, self._defaults, *powers)
        numbers, measured_s, commanded_s, forecasts, *rest = (vector[field] for field in self._fields)
        time_s, load_variance = numbers.tolist()
        return FeederRecord(time_s, load_variance, measured_s, commanded_s, forecasts.reshape(area.count, 2, -1), *rest)

    def signals(self, values: Floats) -> dict[str, Floats]:
        """The measured signals in `values` by key, as views."""
        return {key: values[part] for key, part in self._parts.items()}

    def element_forecasts(self, values: Floats) -> dict[str, Floats]:
        """The elements' present forecasts in `values` by key, as views."""
        return {key: values[part] for key, part in self._forecast_parts.items()}

    def joined(self, reports: Iterable[tuple[int, Report]]) -> Floats:
        """The `values` of these areas' reports for the whole grid, with NaN for the other areas."""
        values = np.full(len(self._defaults), np.nan)
        for number, report in reports:
            values[self._places[number]] = report.values
        return values

    def with_state(self, record: FeederRecord, state: Signals) -> FeederRecord:
        """The record with these signals in place of its own."""
        values = record.values.copy()
        for key, signal in state.items():
            values[self._parts[key]] = signal
        return replace(record, values=values)

    def updated(self, record: FeederRecord, reports: Mapping[int, Report], time_s: float) -> FeederRecord:
        """The record at `time_s`, given each area's newest report."""
        fresh = {number: report for number, report in reports.items() if report.measured_s == time_s}
        if len(fresh) < self._area.count or self._area.lossy:
            late = {k: each for k, each in reports.items() if record.measured_s[k] < each.measured_s < time_s}
            expected = self.extrapolated(self._with_measurements(record, late), time_s)
            record = self._following_generation(self._with_measurements(expected, fresh), expected, time_s)
            record = replace(record, load_variance=self._load_variance(record, expected, time_s))
        else:
            record = self._with_measurements(record, fresh)
        forecasts = record.forecasts.copy()
        for number, report in reports.items():
            forecasts[number] = self._shifted(report.forecasts, time_s - report.sent_s)
        record = replace(record, time_s=time_s, forecasts=forecasts)
        return record if np.isfinite(record.measured_s).all() else self._with_unmeasured_areas(record, reports)

    def extrapolated(self, record: FeederRecord, time_s: float) -> FeederRecord:
        """What is expected at a later time."""
        if record.time_s == -np.inf:
            return record
        grid, forecasts = self._area.grid, self._shifted(record.forecasts, time_s - record.time_s)
        floor_mw = _SMALL_SHARE * self._rating_mva + TINY
        ratios = np.nan_to_num(
            (np.abs(forecasts[..., 0]) + floor_mw) / (np.abs(record.forecasts[..., 0]) + floor_mw), nan=1
        )
        now, moved = self.signals(record.values), {}
        for column, (table, key) in enumerate(POWERS.items()):
            ratio = ratios[self._owner[table], column]
            power_mw = now[key] * ratio + _SMALL_SHARE * getattr(grid, table).sn_mva * (ratio - 1)
            moved[key] = np.maximum(power_mw, now[key].clip(max=0))
        moved["load.q_mvar"] = now["load.q_mvar"] * ratios[self._owner["load"], 0]
        moved[POWERS["sgen"]] = self._possible_mw(moved[POWERS["sgen"]], now)
        storage, hours = grid.storage, min(time_s - record.time_s, self._area.period_s) / 3600
        e_mwh = energy_after_mwh(
            storage, now["storage.soc_percent"] / 100 * storage.max_e_mwh, record.storage_mw, hours
        )
        moved["storage.soc_percent"] = 100 * e_mwh.clip(storage.min_e_mwh, storage.max_e_mwh) / storage.max_e_mwh
        return replace(self.with_state(record, moved), time_s=time_s, forecasts=forecasts)

    def _shifted(self, forecasts: Floats, seconds: float) -> Floats:
        return shifted(forecasts, seconds, self._area.forecast_step_s, axis=-1)

    def _with_measurements(self, record: FeederRecord, reports: Mapping[int, Report]) -> FeederRecord:
        values, measured_s = record.values.copy(), record.measured_s.copy()
        for number, report in reports.items():
            values[self._places[number]] = report.values
            if not np.isnan(report.values).all():
                measured_s[number] = report.measured_s
        np.copyto(values, record.values, where=self._is_state & np.isnan(values))
        return replace(record, values=values, measured_s=measured_s)

    def _following_generation(self, record: FeederRecord, expected: FeederRecord, time_s: float) -> FeederRecord:
        """Clouds cover a whole feeder, so generation departs from its expected value alike in all areas."""
        now, key, owner = self.signals(record.values), POWERS["sgen"], self._owner["sgen"]
        fresh: Bools = record.measured_s[owner] == time_s
        compared = fresh & np.isfinite(expected.measured_s[owner])
        floor_mw = _SMALL_SHARE * self._area.grid.sgen.sn_mva @ compared + TINY
        measured_mw, expected_mw = (max(each @ compared, 0.0) for each in (now[key], expected.values[self._parts[key]]))
        ratio = min((measured_mw + floor_mw) / (expected_mw + floor_mw), _MAX_GENERATION_RATIO)
        return self.with_state(record, {key: np.where(fresh, now[key], self._possible_mw(now[key] * ratio, now))})

    def _load_variance(self, record: FeederRecord, expected: FeederRecord, time_s: float) -> float:
        """The updated `load_variance`, from the loads that were measured in this period and in the one before."""
        compared = (record.measured_s == time_s) & (time_s - expected.measured_s < 1.5 * self._area.period_s)
        part, loads = self._parts[POWERS["load"]], compared[self._owner["load"]]
        measured_mw, expected_mw = record.values[part][loads], expected.values[part][loads]
        if not (size := measured_mw @ measured_mw + expected_mw @ expected_mw):
            return record.load_variance
        variance = 2 * float(((measured_mw - expected_mw) ** 2).sum() / size)
        return record.load_variance + (variance - record.load_variance) / _VARIANCE_PERIODS

    def _possible_mw(self, available_mw: Floats, state: Signals) -> Floats:
        most_mw = np.maximum(_MAX_AVAILABLE_SHARE * self._area.grid.sgen.sn_mva, state[POWERS["sgen"]])
        return np.minimum(available_mw, most_mw) * state["sgen.in_service"]

    def _with_unmeasured_areas(self, record: FeederRecord, reports: Mapping[int, Report]) -> FeederRecord:
        """An area that was never measured gets its forecast, or else the other areas' power per MVA of rating."""
        never, heard = np.isinf(record.measured_s), np.isin(np.arange(self._area.count), list(reports))
        per_mva = record.forecasts[heard].sum(0) / (self._rating_mva[heard].sum(0)[:, None] + TINY)
        forecasts = np.where((never & ~heard)[:, None, None], self._rating_mva[..., None] * per_mva, record.forecasts)
        now, guessed, shares = self.signals(record.values), {}, forecasts[..., 0] / (self._rating_mva + TINY)
        for column, (table, key) in enumerate(POWERS.items()):
            owner = self._owner[table]
            guessed[key] = np.where(
                never[owner], getattr(self._area.grid, table).sn_mva * shares[owner, column], now[key]
            )
        return replace(self.with_state(record, guessed), forecasts=forecasts)


def shifted(forecast: Floats, seconds: float, step_s: float, axis: int = 0) -> Floats:
    """The forecast as seen `seconds` later. Past its end it repeats, as the next day is most like this one."""
    passed = int(seconds // step_s)
    return np.roll(forecast, -passed, axis) if passed else forecast
