"""A run's clock, from the scenario's `time` and, where that leaves something out, from its profiles."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from agents.config.base import show_seconds
from cosim.core.clock import DAY_MS, ENDLESS_MS, Clock, to_datetime, to_ms
from cosim.core.errors import InputError, Problem
from cosim.core.values import FOREVER, NOW
from cosim.scenario.model import Time
from cosim.timeseries.binding import Profile

MAX_STEPS = 100_000_000
_NO_PROFILES_START = datetime(2016, 1, 1)
Span = tuple[int, int]
"""A start and an end, in milliseconds since 1970 in UTC."""


def only_in_real_time(time: Time) -> Iterator[Problem]:
    """The problems of these settings in a run that does not keep to the wall clock."""
    if time.start == NOW:
        yield Problem(("time", "start"), f"`{NOW}` is only for `gridloop hil run`; give a date and time")
    if time.duration == math.inf:
        yield Problem(("time", "duration"), f"`{FOREVER}` is only for `gridloop hil run`; give a length, such as 1d")


def clock_and_span(
    time: Time, standard: Span | None, files: Sequence[Profile], problems: list[Problem]
) -> tuple[Clock, Span | None]:
    """The run's clock, and the time that all profiles cover.

    `standard` is the year of the standard profiles, if any are in use. They also cover the year of the run's start.
    """
    zone, step_ms = ZoneInfo(time.zone), round(time.step * 1000)
    span = _span(standard, files)
    start_ms = span[0] if span else _first_aligned_ms(files) or to_ms(_NO_PROFILES_START, zone)
    if time.start is not None:
        try:
            start = time.start if isinstance(time.start, datetime) else datetime.now(UTC).replace(microsecond=0)
            start_ms = to_ms(start, zone)
        except ValueError as error:
            problems.append(Problem(("time", "start"), str(error)))
    for file in files:
        with suppress(ValueError):  # The entry's own check reports it.
            if (aligned_ms := file.aligned_at_ms) is not None:
                moved = file.span_ms[0] + start_ms - aligned_ms, file.span_ms[1] + start_ms - aligned_ms
                span = span if span and file.fills else _overlap([span or moved, moved]) or moved

    if endless := time.duration == math.inf:
        steps = ENDLESS_MS // step_ms
    elif time.duration is not None:
        steps, rest = divmod(round(time.duration * 1000), step_ms)
        if rest:
            message = f"is not a whole number of steps of {show_seconds(time.step)}; change one of the two"
            problems.append(Problem(("time", "duration"), message))
    elif span:
        steps = (min(DAY_MS, span[1] - start_ms) if start_ms < span[1] else DAY_MS) // step_ms
    else:
        steps = 1
    if steps > MAX_STEPS and not endless:
        message = f"makes {steps:,} steps, past the limit of {MAX_STEPS:,}; shorten it or lengthen the step"
        raise InputError([Problem(("time", "duration"), message)])
    if span and span == standard and not span[0] <= start_ms < span[1]:
        year = to_datetime(start_ms, zone).year
        span = to_ms(datetime(year, 1, 1), zone), to_ms(datetime(year + 1, 1, 1), zone)
    return Clock(start_ms, step_ms, max(steps, 1), zone, endless), span


def _span(standard: Span | None, files: Sequence[Profile]) -> Span | None:
    """The time that the profiles share. Where they share none, those that cannot be moved or filled decide."""
    dated = [file for file in files if not file.settings.align]
    fixed = [file.span_ms for file in dated if not file.fills]
    if standard:
        return _overlap([standard, *fixed]) or _overlap(fixed) or next(iter(fixed), standard)
    every = [file.span_ms for file in dated if file.settings.target != "weather" or not file.fills]
    every = every or [file.span_ms for file in files if not isinstance(file.settings.align, datetime)]
    return _overlap(every) or _overlap(fixed) or next(iter(fixed + every), None)


def _first_aligned_ms(files: Sequence[Profile]) -> int | None:
    with suppress(ValueError):
        return next((file.aligned_at_ms for file in files), None)
    return None


def _overlap(spans: Sequence[Span]) -> Span | None:
    """The interval that all of these cover, or None."""
    first, last = max((span[0] for span in spans), default=0), min((span[1] for span in spans), default=0)
    return (first, last) if first < last else None
