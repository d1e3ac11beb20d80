"""Whether a file has a value for every step of a run, and what to do if it has not."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import numpy as np

from cosim.core.clock import HOUR_MS, Clock, show
from cosim.core.errors import Problem
from cosim.timeseries.intervals import FAR_MS
from cosim.timeseries.readings import FileSeries
from cosim.timeseries.settings import ProfileSettings
from cosim.timeseries.zones import clocks_may_change, standard_time

SHORT_GAP_MS = 3 * HOUR_MS
"""A straight line is suggested only for gaps up to this length, since it misses the daily load shape."""


def coverage_problems(settings: ProfileSettings, data: FileSeries, clock: Clock) -> Iterator[Problem]:
    """The problems that keep the series from covering the run, each with the key that would solve it.

    For an aligned file, `clock` spans a part of the run, in the file's time.
    """
    name, edges, missing = Path(settings.file).name, data.edges_ms, np.isnan(data.values)
    span = _span(clock.start_ms, clock.end_ms, clock)
    run = f"with `align` the run needs it from {span}" if settings.align else f"the run goes from {span}"
    other_dates = "change `align`" if settings.align else "change `time`, or add `align: season` to move the data"
    for row in data.skipped:
        if clock.start_ms < row.change_ms < clock.end_ms:
            yield Problem(("zone",), f"{row.cause}; {row.if_fixed}, or else empty the cell")
            return

    # A run that misses the data altogether has the wrong date, whatever the fill rule.
    first, last = edges[0], edges[-1]
    inside = (edges[1:] > clock.start_ms) & (edges[:-1] < clock.end_ms)
    if not inside.any():
        yield Problem(("file",), f"{name} covers {_span(first, last, clock)}, but {run}; {other_dates}")
        return
    at = int(inside.argmax())
    start, stop = edges[at], edges[at + 1]
    in_hole = inside.sum() == 1 and missing[at].all() and stop - start > max(FAR_MS, 10 * data.step_ms)
    if in_hole and not data.irregular:
        yield Problem(("file",), f"{name} has no rows from {_span(start, stop, clock)}, but {run}; change `time`")
        return
    if settings.fill == "zero":
        return
    if missing.all(axis=0).any():
        header = data.headers[missing.all(axis=0).argmax()]
        remedy = "choose another column"
        if settings.is_power:
            remedy += ", or add `fill: zero` if that means no power"
        yield Problem(("fill",), f'{name}: "{header}" has no values; {remedy}')
        return
    if settings.fill == "hold":
        return

    if settings.fill:
        first, last = edges[(~missing).argmax(axis=0).max()], edges[-1 - (~missing[::-1]).argmax(axis=0).max()]
    if clock.start_ms < first or clock.end_ms > last:
        if data.assumed_starts and first - clock.start_ms == data.step_ms and clock.end_ms <= last - data.step_ms:
            remedy = "`stamp: end` if each time is the end of its interval"
        else:
            remedy = _constant_rule(settings, data, "outside the file")
        yield Problem(
            ("file",), f"{name} covers {_span(first, last, clock)}, but {run}; change `time`, or add {remedy}"
        )
    gaps = missing.any(axis=1) & inside
    if not settings.fill and gaps.any():
        at = int(gaps.argmax())
        column = int(missing[at].argmax())
        until = at + int(np.append(missing[at:, column], False).argmin())
        starts, stops = edges[np.flatnonzero(np.diff(gaps, prepend=False, append=False))].reshape(-1, 2).T
        more = f", and {len(starts) - 1} more in the run" if len(starts) > 1 else ""
        remedy = _zone_remedy(data, edges[at], edges[until]) or _gap_rule(settings, data, (stops - starts).max())
        message = (
            f'{data.places}{data.lines[at]}: "{data.headers[column]}" has a gap from '
            f"{_span(edges[at], edges[until], clock)}{more}; complete the file, or add {remedy}"
        )
        yield Problem(("fill",), message)


def _span(first_ms: int, last_ms: int, clock: Clock) -> str:
    return f"{show(first_ms, clock.zone)} to {show(last_ms, clock.zone)}"


def _constant_rule(settings: ProfileSettings, data: FileSeries, where: str) -> str:
    if data.irregular and not data.units[0].energy:
        return "`fill: hold` if a row is written only when the value changes"
    if settings.is_power:
        return f"`fill: zero` if there was no power {where}"
    return f"`fill: hold` if the value did not change {where}"


def _gap_rule(settings: ProfileSettings, data: FileSeries, longest_ms: int) -> str:
    if settings.counter:
        return "`fill: interpolate` to spread the counted energy evenly where readings are missing, faulty or restart"
    constant = _constant_rule(settings, data, "in the gap")
    if data.irregular or longest_ms > max(SHORT_GAP_MS, data.step_ms):
        return constant
    return f"`fill: interpolate` for an estimate, or {constant}"


def _zone_remedy(data: FileSeries, start_ms: int, stop_ms: int) -> str:
    """The remedy for a one-hour gap at a summer time change, which suggests a wrong zone. Empty for other gaps."""
    if data.zone is None or stop_ms - start_ms != HOUR_MS:
        return ""
    before, start, after = (datetime.fromtimestamp(start_ms / 1000 + 3600 * hours, data.zone) for hours in (-2, 0, 2))
    if before.utcoffset() != after.utcoffset():
        fixed = standard_time(data.zone, start_ms)
        return (
            f"`zone: {fixed}` if the file's clock has no summer time, or `fill: hold` if it lists that hour only once"
        )
    if clocks_may_change(np.array([np.datetime64(start.replace(tzinfo=None), "ms").astype(float)])):
        return "`zone` with the file's region if summer time starts there, or else `fill: interpolate` for an estimate"
    return ""
