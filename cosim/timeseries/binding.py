"""Reads an entry of `profiles:`, and assigns its series to the grid's elements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from agents.config.base import show_seconds
from agents.grid.arrays import Floats, Ints
from agents.grid.tables import Grid
from cosim.core.clock import DAY_MS, Clock, show, to_ms
from cosim.core.elements import missing_elements, spans
from cosim.core.errors import InputError, Problem
from cosim.core.series import Series
from cosim.grids.carriers import ordinary_load_rows
from cosim.grids.columns import ADDED_AT_ZERO, PlainNet, numbers, texts
from cosim.timeseries.alignment import FixedShift, MovedSeries, SeasonMap
from cosim.timeseries.coverage import coverage_problems
from cosim.timeseries.gaps import filled
from cosim.timeseries.profiles import Binding, Profiles
from cosim.timeseries.readings import FileSeries, read
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import input_error
from cosim.timeseries.typical import year_of
from cosim.timeseries.units import rate_of

PLAUSIBLE_PU = (0.7, 1.3)
PLAUSIBLE_C = (-70.0, 60.0)


@dataclass(frozen=True, eq=False)
class Profile:
    """An entry of `profiles:` that has been read.

    The `rows` of the target's table follow the `columns` of the readings, each times its `scale`.
    """

    settings: ProfileSettings
    readings: FileSeries
    read_for: Callable[[range | None], FileSeries]
    """Reads a typical year again, for these years."""
    index: Ints
    rows: Ints
    columns: Ints
    scale: Floats
    description: str
    zone: ZoneInfo
    """The scenario's time zone."""
    q_per_p: Floats | None = None
    """For a series of load P: each load's Q/P in the grid's data, NaN where its P is 0."""

    @property
    def span_ms(self) -> tuple[int, int]:
        """The start of the first interval and the end of the last, in milliseconds since 1970 in UTC."""
        return int(self.readings.edges_ms[0]), int(self.readings.edges_ms[-1])

    @property
    def fills(self) -> bool:
        """Whether times outside `span_ms` have values too."""
        return self.settings.fill in ("zero", "hold") or self.readings.typical or self.settings.align == "season"

    @property
    def aligned_at_ms(self) -> int | None:
        """The file's time that is the run's start, if `align` gives one. Raises ValueError if the clocks skip it."""
        align = self.settings.align
        return to_ms(align, self.readings.zone or self.zone) if isinstance(align, datetime) else None

    @property
    def notes(self) -> list[str]:
        """Notes for the user on the values that were changed or left out."""
        return self.readings.notes

    def from_later_start(self, later_ms: int) -> ProfileSettings:
        """The entry that gives the same value at each time, in a run that starts `later_ms` later."""
        if (start_ms := self.aligned_at_ms) is None:
            return self.settings
        return self.settings.model_copy(update={"align": datetime.fromtimestamp((start_ms + later_ms) / 1000, UTC)})

    def _during(self, clock: Clock) -> FileSeries:
        """The readings, with a typical year placed on the run and on the week that forecasts may look past it."""
        if not self.readings.typical:
            return self.readings
        return self.read_for(range(year_of(clock.start_ms - DAY_MS), year_of(clock.end_ms + 7 * DAY_MS) + 1))

    def _time_map(self, clock: Clock) -> SeasonMap | FixedShift | None:
        """How `align` maps the run's times to the file's. A typical year is in every year already."""
        if (start_ms := self.aligned_at_ms) is not None:
            return FixedShift(start_ms - clock.start_ms)
        if self.settings.align and not self.readings.typical:
            return SeasonMap(clock.zone, clock.zone, self.span_ms)
        return None

    def check(self, clock: Clock) -> list[Problem]:
        """The problems that keep the series from covering the run."""
        try:
            times = self._time_map(clock) or FixedShift(0)
        except ValueError as error:
            return [Problem(("align",), str(error))]
        if clock.endless and not self.fills:
            remedy = "add `align: season` to repeat a year of data, or `fill: hold` to keep its last value"
            message = f"{Path(self.settings.file).name} ends at {show(self.span_ms[1], clock.zone)}"
            return [Problem(("file",), f"{message}, and the run has no end; {remedy}")]
        for start_ms, end_ms, shift_ms, covered in times.stretches(clock.start_ms, clock.surveyed.end_ms):
            if not covered:
                first, last = (show(edge, clock.zone) for edge in self.span_ms)
                message = (
                    f"{Path(self.settings.file).name} covers {first} to {last}, which has nothing in the season and on "
                    f"the weekday of {show(start_ms, clock.zone)}; change `time`, or set `align` to the file's time "
                    "that is the run's start"
                )
                return [Problem(("align",), message)]
            part = Clock(start_ms + shift_ms, end_ms - start_ms, 1, clock.zone)
            try:
                if problems := list(coverage_problems(self.settings, self._during(part), part)):
                    return problems
            except InputError as error:
                return error.problems
        return []

    def bind(self, profiles: Profiles, clock: Clock, own_q: Sequence[int] = ()) -> None:
        """Adds the series to `profiles`. Loads keep their power factor, except those whose index is in `own_q`."""
        times, target = self._time_map(clock), self.settings.target
        if isinstance(times, SeasonMap):
            first_ms, last_ms = self.span_ms
            clock = Clock(first_ms, last_ms - first_ms, 1, clock.zone)
        elif times:
            clock = replace(clock, start_ms=clock.start_ms + times.shift_ms)
        data = self._during(clock)
        edges_ms, values = filled(data.edges_ms, data.values, data.step_ms, self.settings.fill, clock)
        jumps = target in ("price", "schedule")
        own = Series(edges_ms, values.clip(min=0) if target == "sgen" else values, smooth=not jumps)
        series = MovedSeries(own, times) if times else own
        profiles.bind(self.settings.signal, Binding(series, self.rows, self.columns, self.scale))
        if self.q_per_p is not None:
            follow = ~np.isin(self.index, own_q) & ~np.isnan(self.q_per_p)
            scale = self.scale * self.q_per_p
            profiles.bind("load.q_mvar", Binding(series, self.rows[follow], self.columns[follow], scale[follow]))


def bind_all(profiles_read: Sequence[Profile], profiles: Profiles, clock: Clock) -> list[Problem]:
    """Checks every entry, and binds the valid ones. A problem's key starts with the number of its entry."""
    own_q = [int(i) for profile in profiles_read if profile.settings.signal == "load.q_mvar" for i in profile.index]
    problems: list[Problem] = []
    owners: dict[tuple[str, int], int] = {}
    for number, profile in enumerate(profiles_read):
        found, settings = profile.check(clock), profile.settings
        earlier = np.array([owners.setdefault((settings.signal, int(index)), number) for index in profile.index])
        if (earlier < number).any():
            which = "" if settings.is_grid_wide else f" {spans(profile.index[earlier == earlier.min()])}"
            message = f"profiles[{earlier.min()}] already gives this quantity of {settings.target}{which}; keep one"
            found.append(Problem(("index" if settings.index else "target",), message))
        if not found:
            profile.bind(profiles, clock, own_q)
        problems += [replace(problem, key=(number, *problem.key)) for problem in found]
    return problems


def read_profile(settings: ProfileSettings, net: PlainNet, grid: Grid, zone: ZoneInfo) -> Profile:
    """Reads one entry. Raises InputError, with keys relative to the entry. `zone` is the scenario's time zone."""
    if settings.is_grid_wide:
        read_for = partial(read, settings, zone, ("",), None)
        data, one = read_for(None), np.zeros(1, np.int64)
        if settings.target == "weather":
            check_temperatures(data)
        description = f"{settings.signal} {_source(settings, data, zone)}"
        return Profile(settings, data, read_for, one, one, one, np.ones(1), description, zone)
    table, frame = grid[settings.target], net[settings.target]
    if problems := list(missing_elements(settings.target, table.index, settings.index)):
        raise InputError(problems)
    names = tuple(texts(frame, "name"))
    wanted = tuple(table.rows(np.array(settings.index)).tolist()) if settings.index else None
    if wanted is None and settings.column and settings.target == "load":
        wanted = tuple(ordinary_load_rows(net, grid).tolist())
    read_for = partial(read, settings, zone, names, wanted, indices=tuple(table.index.tolist()))
    data = read_for(None)
    rows, columns = np.array(list(data.column_of)), np.array(list(data.column_of.values()))
    index, live = table.index[rows], table.in_service[rows]

    scale = _base_values(settings, data, net, grid, rows, columns)
    peak = np.fmax.reduce(data.values)[columns] * scale
    description = f"{settings.signal} of {spans(index)} {_source(settings, data, zone)}"
    if settings.target == "ext_grid":
        low = np.fmin.reduce(data.values)[columns] * scale
        if (low < PLAUSIBLE_PU[0]).any() or (peak > PLAUSIBLE_PU[1]).any():
            raise input_error("unit", _implausible_voltage(settings, np.nanmin(low), np.nanmax(peak)))
        return Profile(settings, data, read_for, index[live], rows[live], columns[live], scale[live], description, zone)
    if settings.target == "sgen":
        if np.nansum(data.values, axis=0).min() < 0 and np.nanmin(data.values) < -np.nanmax(data.values):
            message = (
                f"{Path(settings.file).name} is mostly negative, but generation is positive; set `scale: "
                f"{-settings.scale:g}` if the values are generation, or list a missing-value marker in `missing`"
            )
            raise input_error("scale", message)
        if (data.values < 0).any():
            description += "; negative values count as zero"
    q_per_p = None
    if settings.signal == "load.p_mw":
        p_mw, q_mvar = numbers(frame, "p_mw", 0.0)[rows], numbers(frame, "q_mvar", 0.0)[rows]
        q_per_p = q_mvar / np.where(p_mw == 0, np.nan, p_mw)
    return Profile(settings, data, read_for, index, rows, columns, scale * live, description, zone, q_per_p)


def _implausible_voltage(settings: ProfileSettings, low_pu: float, peak_pu: float) -> str:
    """The message for a series whose extremes are implausible for the external grid's voltage, with a remedy."""
    remedy = "check `column` and `unit`, and that the voltage is that of the ext_grid's bus"
    if low_pu == 0:
        remedy = "add `missing: 0` if zero means no reading"
    elif PLAUSIBLE_PU[0] <= low_pu * 3**0.5 and peak_pu < PLAUSIBLE_PU[0]:
        remedy = f"set `scale: {settings.scale * 3**0.5:.5g}` if it is the voltage from phase to neutral"
    return f"{Path(settings.file).name} gives {low_pu:.3g} to {peak_pu:.3g} pu, which is no upstream voltage; {remedy}"


def _base_values(
    settings: ProfileSettings, data: FileSeries, net: PlainNet, grid: Grid, rows: Ints, columns: Ints
) -> Floats:
    """For each element, the factor from a reading to the signal's unit: the rating for a share, else mostly 1."""
    kinds = np.array([unit.kind for unit in data.units])[columns]
    table, frame = grid[settings.target], net[settings.target]
    if settings.target == "ext_grid":
        return np.where(kinds == "voltage", 1 / grid.bus.vn_kv[grid.bus.rows(table.bus[rows])], 1.0)
    if settings.target == "sgen":
        rating = grid.sgen.sn_mva
    elif settings.target == "gen":
        rating = numbers(frame, "max_p_mw", numbers(frame, "sn_mva", numbers(frame, "p_mw", 0.0)))
    else:
        rating = numbers(frame, settings.quantity or "p_mw", 0.0)
    bases = np.where(np.isin(kinds, ["share", "irradiance"]), rating[rows], 1.0)
    needs_rating = table.in_service & (numbers(frame, ADDED_AT_ZERO) != 1)
    if (needs_rating[rows].any() and not bases.any()) or not np.isfinite(bases).all():
        message = (
            f"{settings.target} {spans(table.index[rows])} has no rating to take a share of; give it one in the grid, "
            "or, if its `scaling` is 0, set `scaling` under `devices`"
        )
        raise input_error("unit", message)
    return bases


def _source(settings: ProfileSettings, data: FileSeries, zone: ZoneInfo) -> str:
    headers = ", ".join(f'"{header}"' for header in data.headers[:3]) + (", …" if len(data.headers) > 3 else "")
    align = settings.align
    moved = f", with {align:%Y-%m-%d %H:%M} at the run's start" if isinstance(align, datetime) else ""
    moved = ", aligned by season and weekday" if align == "season" else moved
    return (
        f"from {Path(settings.file).name}, {headers} {data.note}, every {show_seconds(data.step_ms / 1000)}, "
        f"{show(data.edges_ms[0], zone)} to {show(data.edges_ms[-1], zone)} ({zone}), {_extremes(data)}{moved}"
    )


def _extremes(data: FileSeries) -> str:
    missing = np.isnan(data.values)
    if missing.all():
        return "no values"
    unit = rate_of(data.units[0])
    low, peak = ((pick(data.values) - unit.zero) / unit.factor for pick in (np.nanmin, np.nanmax))
    gaps = int((np.diff(missing.any(axis=1).astype(int), prepend=0) > 0).sum())
    return f"lowest {low:.6g} and peak {peak:.6g} {unit.name}" + (
        f", {gaps} gap{'s' if gaps > 1 else ''}" if gaps else ""
    )


def check_temperatures(data: FileSeries) -> None:
    """Raises InputError if a value is no outdoor temperature."""
    if (wrong := (data.values < PLAUSIBLE_C[0]) | (data.values > PLAUSIBLE_C[1])).any():
        at, column = np.argwhere(wrong)[0]
        message = (
            f"{data.places}{data.lines[at]}: {data.values[at, column]:.5g} °C is no outdoor temperature; check "
            "`column` and `unit`, or list the value in `missing` if it means no reading"
        )
        raise input_error("unit", message)
