"""The dates of an environment's episodes: the scenario's own, those that `reset` asks for, or random ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Any, TypeAlias

from pydantic import ValidationError

from cosim.core.clock import to_datetime, to_ms
from cosim.core.errors import InputError
from cosim.core.random_streams import Stream
from cosim.models.steady_state.prices import with_prices
from cosim.scenario.model import Scenario, Time
from cosim.scenario.objects import plain_settings
from cosim.simulation.build import ResolvedScenario, resolve_scenario

RandomStart: TypeAlias = bool | Sequence[str | date]
OPTIONS = ("start", "duration")


class EpisodeDates:
    """Gives the resolved scenario of each episode.

    For random dates, the profiles are read once for the whole range, and an episode only moves the clock.
    """

    def __init__(self, resolved: ResolvedScenario, random_start: RandomStart) -> None:
        self._resolved, self._whole_range = resolved, resolved
        random_start = plain_settings(random_start, ("random_start",))
        self._starts_ms = [] if random_start is False else _starts_ms(resolved, random_start)
        if self._starts_ms:
            clock, first_ms = resolved.clock, self._starts_ms[0]
            steps = -(-(self._starts_ms[-1] - first_ms) // clock.step_ms) + clock.steps
            scenario = self._starting_at(first_ms, steps * clock.step_ms / 1000)
            try:
                self._whole_range = resolve_scenario(scenario.model_copy(update={"disturbances": []}))
            except InputError as error:
                raise InputError(f"random_start: the episodes do not fit the scenario: {error}") from None

    def episode(self, seed: int, options: Mapping[str, Any]) -> ResolvedScenario:
        """The scenario with this seed, at the `start` and of the `duration` in `options`. Raises InputError."""
        resolved, clock = self._resolved, self._resolved.clock
        time = _checked(resolved.given.time, plain_settings(options, ("options",))) if options else {}
        start_ms = clock.start_ms
        if "start" in time:
            try:
                start_ms = to_ms(time["start"], clock.zone)
            except ValueError as error:
                raise InputError(f"options: start: {error}") from None
        elif self._starts_ms:
            start_ms = self._starts_ms[int(Stream(seed, "episode start").uniform(0) * len(self._starts_ms))]
        covered = self._whole_range.clock
        if "duration" in time or not covered.start_ms <= start_ms <= covered.end_ms - clock.steps * clock.step_ms:
            duration_s = time.get("duration", resolved.scenario.time.duration)
            resolved = resolve_scenario(self._starting_at(start_ms, duration_s))
        elif self._starts_ms:
            resolved = self._moved_to(start_ms)
        return replace(resolved, scenario=resolved.scenario.model_copy(update={"seed": seed}))

    def _starting_at(self, start_ms: int, duration_s: float | None) -> Scenario:
        """The given scenario for another time, with each profile's values at the same dates as before."""
        resolved = self._resolved
        time = {"start": to_datetime(start_ms, resolved.clock.zone), "duration": duration_s}
        return _at(resolved.given, time).model_copy(update=resolved.profiles_from(start_ms))

    def _moved_to(self, start_ms: int) -> ResolvedScenario:
        resolved, clock = self._resolved, replace(self._resolved.clock, start_ms=start_ms)
        # Where the prices are marginal costs, the credit for stored energy depends on the date.
        profiles, objective = with_prices(self._whole_range.profiles, resolved.grid, clock, resolved.given.objective)
        scenario = _at(resolved.scenario, {"start": to_datetime(start_ms, clock.zone)})
        return replace(
            resolved,
            scenario=scenario.model_copy(update={"objective": objective}),
            grid_context=replace(resolved.grid_context, clock=clock),
            profiles=profiles,
            forecasts=self._whole_range.forecasts,
        )


def _at(scenario: Scenario, time: Mapping[str, Any]) -> Scenario:
    return scenario.model_copy(update={"time": scenario.time.model_copy(update=time)})


def _checked(time: Time, values: Mapping[str, Any], argument: str = "options") -> dict[str, Any]:
    """The `values`, read as the scenario's `time` reads them."""
    try:
        checked = Time.model_validate({"step": time.model_dump(mode="json")["step"], **values})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join([argument, *map(str, first["loc"][:1]), cause])) from None
    return {key: value for key in values if (value := getattr(checked, key)) is not None}


def _starts_ms(resolved: ResolvedScenario, random_start: RandomStart) -> list[int]:
    """A start on each day of the range, at the scenario's own local time of day, unless its episode would not fit."""
    clock, own = resolved.clock, to_datetime(resolved.clock.start_ms, resolved.clock.zone)
    length_ms = clock.steps * clock.step_ms
    if random_start is True:
        year = tuple(to_ms(datetime(own.year + more, 1, 1), clock.zone) for more in (0, 1))
        # Standard profiles have the span of their own year, but serve any other.
        span = resolved.span_ms
        first_ms, end_ms = span if span and span[0] <= clock.start_ms < span[1] else year
        first, last = (to_datetime(each, clock.zone).date() for each in (first_ms, end_ms))
    elif isinstance(random_start, list) and len(random_start) == 2 and None not in random_start:
        first, last = (
            _checked(resolved.given.time, {"start": x}, "random_start")["start"].date() for x in random_start
        )
    else:
        raise InputError('random_start: must be True, or the first and last day, as in ("2016-05-01", "2016-08-31")')
    days = (first + timedelta(number) for number in range((last - first).days + 1))
    starts_ms = [to_ms(datetime.combine(day, own.time(), clock.zone), clock.zone) for day in days]
    if random_start is True:
        starts_ms = [each for each in starts_ms if first_ms <= each <= end_ms - length_ms]
    if not starts_ms:
        remedy = "shorten `time.duration`" if random_start is True else "give the earlier day first"
        raise InputError(f"random_start: no episode can start from {first} to {last}; {remedy}")
    return starts_ms
