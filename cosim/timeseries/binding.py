"""An entry of `profiles:`, read and tied to the grid's elements."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from pandapower import pandapowerNet

from agents.arrays import Floats, Ints
from agents.grid import Grid
from cosim.clock import Clock, show
from cosim.errors import InputError, Problem
from cosim.grids.tables import numbers
from cosim.profiles import Binding, Profiles, Series
from cosim.site import missing_elements, spans
from cosim.timeseries.gaps import filled
from cosim.timeseries.readings import Readings, read
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.table import refusal
from hil.settings import show_seconds

PLAUSIBLE_PU = (0.7, 1.3)


@dataclass(frozen=True, eq=False)
class Profile:
    """These `rows` of the target's table follow these `columns` of the readings, each times its `scale`."""

    settings: ProfileSettings
    readings: Readings
    index: Ints
    rows: Ints
    columns: Ints
    scale: Floats
    description: str
    q_per_p: Floats | None = None
    """For a load's active power: the grid's own ratio, NaN where it has none."""

    @property
    def span_ms(self) -> tuple[int, int]:
        return int(self.readings.edges_ms[0]), int(self.readings.edges_ms[-1])

    @property
    def fills(self) -> bool:
        """Whether times outside `span_ms` have values too."""
        return self.settings.fill in ("zero", "hold")

    def check(self, clock: Clock) -> list[Problem]:
        """What keeps the series from covering the run."""
        first, last = self.span_ms
        # A run that misses the data altogether has the wrong date, whatever the fill rule.
        overlaps = first < clock.end_ms and clock.start_ms < last
        if self.fills and overlaps:
            return []
        data, name, problems = self.readings, Path(self.settings.file).name, []
        edges, missing = data.edges_ms, np.isnan(data.values)
        if overlaps and missing.all(axis=0).any():
            header = data.headers[missing.all(axis=0).argmax()]
            return [Problem(("fill",), f'{name}: "{header}" has no values; add `fill: zero` if that means zero')]
        if overlaps and self.settings.fill:
            first, last = edges[(~missing).argmax(axis=0).max()], edges[-1 - (~missing[::-1]).argmax(axis=0).max()]
        if clock.start_ms < first or clock.end_ms > last:
            run = " to ".join(show(time, clock.zone) for time in (clock.start_ms, clock.end_ms))
            message = (
                f"{name} covers {show(first, clock.zone)} to {show(last, clock.zone)}, but the run goes from {run}; "
                f"change `time`{(', or add ' + self._rules('hold')) * overlaps}"
            )
            problems.append(Problem(("file",), message))
        inside = missing.any(axis=1) & (edges[1:] > clock.start_ms) & (edges[:-1] < clock.end_ms)
        if not self.settings.fill and inside.any():
            at = int(inside.argmax())
            column = int(missing[at].argmax())
            until = at + int(np.append(missing[at:, column], False).argmin())
            more = np.count_nonzero(inside[until:] & ~inside[until - 1 : -1])
            message = (
                f'{data.places}{data.lines[at]}: "{data.headers[column]}" has a gap from {show(edges[at], clock.zone)} '
                f"to {show(edges[until], clock.zone)}{f', and {more} more in the run' if more else ''}; "
                f"complete the file, or add {self._rules('interpolate', 'hold')}"
            )
            problems.append(Problem(("fill",), message))
        return problems

    def _rules(self, *rules: str) -> str:
        return " or ".join(f"`fill: {rule}`" for rule in rules + ("zero",) * (self.settings.target != "ext_grid"))

    def bind(self, profiles: Profiles, clock: Clock, own_q: Sequence[int] = ()) -> None:
        """Loads keep their power factor, except those whose index is in `own_q`."""
        data, target = self.readings, self.settings.target
        edges_ms, values = filled(data.edges_ms, data.values, data.step_ms, self.settings.fill, clock)
        series = Series(edges_ms, values.clip(min=0) if target == "sgen" else values, smooth=target != "price")
        profiles.bind(self.settings.signal, Binding(series, self.rows, self.columns, self.scale))
        if self.q_per_p is not None:
            follow = ~np.isin(self.index, own_q) & ~np.isnan(self.q_per_p)
            scale = self.scale * self.q_per_p
            profiles.bind("load.q_mvar", Binding(series, self.rows[follow], self.columns[follow], scale[follow]))


def bind_all(profiles_read: Sequence[Profile], profiles: Profiles, clock: Clock) -> list[Problem]:
    """Checks every entry, and binds the sound ones. A problem's key starts with the number of its entry."""
    own_q = [int(i) for profile in profiles_read if profile.settings.signal == "load.q_mvar" for i in profile.index]
    problems: list[Problem] = []
    owners: dict[tuple[str, int], int] = {}
    for number, profile in enumerate(profiles_read):
        found, settings = profile.check(clock), profile.settings
        earlier = np.array([owners.setdefault((settings.signal, int(index)), number) for index in profile.index])
        if (earlier < number).any():
            which = "" if settings.target == "price" else f" {spans(profile.index[earlier == earlier.min()])}"
            message = f"profiles[{earlier.min()}] already gives this quantity of {settings.target}{which}; keep one"
            found.append(Problem(("index" if settings.index else "target",), message))
        if not found:
            profile.bind(profiles, clock, own_q)
        problems += [replace(problem, key=(number, *problem.key)) for problem in found]
    return problems


def read_profile(settings: ProfileSettings, net: pandapowerNet, grid: Grid, zone: ZoneInfo) -> Profile:
    """Raises InputError, with keys relative to the entry. `zone` is the scenario's."""
    if settings.target == "price":
        data, one = read(settings, zone, ("",)), np.zeros(1, np.int64)
        return Profile(settings, data, one, one, one, np.ones(1), f"{settings.signal} {_source(settings, data, zone)}")
    table, frame = grid[settings.target], net[settings.target]
    if problems := list(missing_elements(settings.target, table.index, settings.index)):
        raise InputError(problems)
    names = tuple(frame["name"].astype("string").fillna(""))
    wanted = tuple(table.rows(np.array(settings.index)).tolist()) if settings.index else None
    data = read(settings, zone, names, wanted)
    rows, columns = np.array(list(data.column_of)), np.array(list(data.column_of.values()))
    index, live = table.index[rows], table.in_service[rows]

    scale = _bases(settings, data, net, grid, rows, columns)
    peak = np.fmax.reduce(data.values)[columns] * scale
    description = f"{settings.signal} of {spans(index)} {_source(settings, data, zone)}"
    if settings.target == "ext_grid":
        low = np.fmin.reduce(data.values)[columns] * scale
        if (low < PLAUSIBLE_PU[0]).any() or (peak > PLAUSIBLE_PU[1]).any():
            message = (
                f"{Path(settings.file).name} gives {np.nanmin(low):.3g} to {np.nanmax(peak):.3g} pu, which is no "
                "upstream voltage; check the unit, and add `scale: 1.732` for a voltage from phase to neutral"
            )
            raise refusal("unit", message)
        return Profile(settings, data, index[live], rows[live], columns[live], scale[live], description)
    if settings.target == "sgen":
        if np.nansum(data.values, axis=0).min() < 0 and np.nanmin(data.values) < -np.nanmax(data.values):
            message = f"{Path(settings.file).name} is mostly negative, but generation is positive; add `scale: -1`"
            raise refusal("scale", message)
        if (data.values < 0).any():
            description += "; negative values count as zero"
    q_per_p = None
    if settings.signal == "load.p_mw":
        p_mw, q_mvar = numbers(frame, "p_mw", 0.0)[rows], numbers(frame, "q_mvar", 0.0)[rows]
        q_per_p = q_mvar / np.where(p_mw == 0, np.nan, p_mw)
    return Profile(settings, data, index, rows, columns, scale * live, description, q_per_p)


def _bases(
    settings: ProfileSettings, data: Readings, net: pandapowerNet, grid: Grid, rows: Ints, columns: Ints
) -> Floats:
    """What a reading of 1 is for each element, in the signal's unit."""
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
    if not bases.any() or not np.isfinite(bases).all():
        message = (
            f"{settings.target} {spans(table.index[rows])} has no rating to take a share of; give it one in the grid"
        )
        raise refusal("unit", message)
    return bases


def _source(settings: ProfileSettings, data: Readings, zone: ZoneInfo) -> str:
    headers = ", ".join(f'"{header}"' for header in data.headers[:3]) + ", …" * (len(data.headers) > 3)
    return (
        f"from {Path(settings.file).name}, {headers} {data.note}, every {show_seconds(data.step_ms / 1000)}, "
        f"{show(data.edges_ms[0], zone)} to {show(data.edges_ms[-1], zone)} ({zone}), {_extremes(data)}"
    )


def _extremes(data: Readings) -> str:
    missing = np.isnan(data.values)
    if missing.all():
        return "no values"
    unit = data.units[0]
    name = unit.name.replace("h", "") if unit.energy else unit.name
    low, peak = np.nanmin(data.values) / unit.factor, np.nanmax(data.values) / unit.factor
    gaps = int((np.diff(missing.any(axis=1).astype(int), prepend=0) > 0).sum())
    return f"lowest {low:.6g} and peak {peak:.6g} {name}" + f", {gaps} gap{'s' * (gaps > 1)}" * bool(gaps)
