"""The model of a learned disturbance: an ONNX file that turns keyed random numbers into days."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.interface.model_file import MAX_MODEL_BYTES, ModelError
from cosim.core.clock import HOUR_MS, Clock, local_ms
from cosim.core.random_streams import Stream
from cosim.core.series import Series
from cosim.disturbances.learned_days import Slots, calendar_inputs, days_apart
from cosim.timeseries.zones import zone_named

METHOD, METADATA_KEY = "disturbances", "gridloop.disturbances"
LEVELS = np.linspace(-3, 3, 13)
"""The normal scores of the quantiles that a model gives. No draw goes beyond them."""
GROUP = 48
"""The number of customers that are drawn to represent a large group."""
FLOOR = 0.02
"""A constant that is added to a value and to its expectation, so that their ratio is 1 where both are 0."""
SEASON_DAYS = 14
"""A day counts as inside the data's season if the data have a day this near to it in the year."""
_REMEDY = f"make one with `gridloop train DATA --method {METHOD}`"


class About(msgspec.Struct, frozen=True):
    """The metadata in a model's file."""

    target: Literal["load", "sgen", "weather"]
    step_ms: Literal[900_000, 1_800_000, 3_600_000]
    series: Annotated[int, msgspec.Meta(ge=1)]
    """The number of customers or sites in the data."""
    code: Annotated[int, msgspec.Meta(ge=1)]
    """The number of values in a day's code."""
    days: Annotated[list[int], msgspec.Meta(min_length=1)]
    """The days that have data, counted from the start of 1970."""
    zone: str | None
    """The zone of the model's clock. None: the scenario's."""
    unit: Annotated[float, msgspec.Meta(gt=0)]
    """What the value 1 stands for: a customer's mean MW, a mean share of the rating, or kelvins."""
    zero: float
    """What the value 0 stands for, in °C."""
    recipe: dict[str, Any]


def _level_weights() -> Floats:
    """Each quantile's weight in the mean, when a normal score is interpolated between them."""
    score = np.linspace(-6, 6, 2401)
    density = np.exp(-(score**2) / 2)
    return np.array([np.interp(score, LEVELS, one) @ density for one in np.eye(len(LEVELS))]) / density.sum()


class LearnedModel:
    """Draws days, in shares of each series' mean. Raises ModelError if `content` is no such model."""

    def __init__(self, content: bytes) -> None:
        from agents.interface.onnx_file import description, open_session  # Most runs need no ONNX Runtime.

        self._session = open_session(content, _REMEDY)
        try:
            self.about = msgspec.convert(description(self._session, content, METADATA_KEY), About)
            self._widths = {each.name: each.shape[-1] for each in self._session.get_inputs()}
        except (KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError, msgspec.ValidationError) as error:
            raise ModelError(f"it is an ONNX file, but not one of {METHOD}; {_REMEDY}") from error
        self._days, self._weights = np.array(self.about.days), _level_weights()

    def slots(self, zone: ZoneInfo) -> Slots:
        """The model's slots in a scenario with this time zone."""
        about = self.about
        return Slots(about.step_ms, zone_named(about.zone or "") or zone, about.target == "load")

    def season_of(self, day: int) -> int:
        """The day itself if it is inside the data's season, and else the data's day that is nearest in the year."""
        apart = days_apart(self._days, np.array(day))
        return day if apart.min() <= SEASON_DAYS else int(self._days[apart.argmin()])

    def notes(self, clock: Clock) -> Iterator[str]:
        """Notes for the user if the run is in another part of the world than the data, or in another season."""
        start = np.array([clock.start_ms])
        if abs(hours := (local_ms(start, self.slots(clock.zone).zone) - local_ms(start, clock.zone))[0] / HOUR_MS) > 2:
            yield (
                f"keeps to the clock of {self.about.zone}, which is {abs(hours):g} h from the scenario's. To follow "
                "the scenario's, train it with the data's region as `zone`."
            )
        first, last = clock.local_day(np.array([clock.start_ms, clock.surveyed.end_ms - 1])).tolist()
        if outside := [day for day in range(first, min(last, first + 365) + 1) if self.season_of(day) != day]:
            day, used = (
                f"{np.datetime64(each, 'D').item():%d %B}" for each in (outside[0], self.season_of(outside[0]))
            )
            yield (
                f"has no data from the time of year of {len(outside)} of the run's days: {day} is drawn like {used}. "
                "Train it on data of that season, or move the run."
            )

    def day(self, stream: Stream, day: int, series: Ints, elements: Ints, groups: Ints | int = 0) -> Floats:
        """(2, slots, rows): the drawn and the expected values of a day, for rows that behave like these `series`.

        `elements` identifies each row's own random numbers. Rows of the same one of `groups` are correlated.
        """
        distinct, place = np.unique(series, return_inverse=True)
        shared, group = np.unique(np.broadcast_to(groups, len(series)), return_inverse=True)
        calendar = calendar_inputs(np.array([day]), np.array([self.season_of(day)]), self.about.target == "load")
        x = {"series": series, "distinct": distinct, "calendar": calendar[0].astype(np.float32)}
        slots = self._widths["slot_noise"] // 4
        # Each window of noise is addressed by time, so the windows of consecutive days overlap.
        firsts = {"day_noise": day * self.about.code, "slot_noise": day * slots}
        for name, first in firsts.items():
            address, source = first + np.arange(self._widths[name] // 2), stream.child(name)
            parts = source.normal(0, shared[:, None], address)[group], source.normal(1, elements[:, None], address)
            x[name] = np.hstack(parts, dtype=np.float32)
        position, quantiles = (each.astype(float) for each in self._session.run(None, x))
        below = position.astype(int).clip(max=len(LEVELS) - 2)
        low, high = (quantiles[place[:, None], np.arange(slots), below + k] for k in (0, 1))
        return np.stack([(low + (position - below) * (high - low)).T, (quantiles @ self._weights)[place].T])

    def group_day(self, stream: Stream, day: int) -> Floats:
        """(2, slots, 1): as `day`, for the mean of a large group of the data's series."""
        return self._members(stream, day).mean(axis=2, keepdims=True)

    def _members(self, stream: Stream, day: int) -> Floats:
        return self.day(stream, day, np.arange(GROUP) * self.about.series // GROUP, -1 - np.arange(GROUP))

    def customers(self, peak_mw: Floats) -> Floats:
        """How many of the data's customers together have these peaks. Below 1, it is a share of one customer.

        By Velander's formula, n customers have the peak a n + b √n.
        """
        one, many = self._peaks_mw
        b, size = one - many, np.abs(peak_mw)
        root = (np.sqrt(b**2 + 4 * many * size) - b) / (2 * many)
        return np.sign(peak_mw) * np.where(size < one, size / one, root**2)

    @cached_property
    def _peaks_mw(self) -> tuple[float, float]:
        """The usual peak of one customer, and that of the mean of many, over about 90 of the data's days."""
        days = self.about.days[:: max(len(self.about.days) // 90, 1)]
        drawn = np.vstack([self._members(Stream(0, "peaks"), day)[0] for day in days]) * self.about.unit
        return drawn.max(axis=0).mean(), drawn.mean(axis=1).max()

    def over(self, edges_ms: Ints, zone: ZoneInfo, of_day: Callable[[int], Floats]) -> Floats:
        """(intervals, columns): the means between `edges_ms` of the (slots, columns) values that each day has."""
        slots = self.slots(zone)
        margin_ms = 4 * slots.step_ms  # So that the interpolation does not depend on where the intervals end.
        own_edges_ms, numbers = slots.covering(int(edges_ms[0]) - margin_ms, int(edges_ms[-1]) + margin_ms)
        days = range(numbers.min() // slots.a_day, numbers.max() // slots.a_day + 1)
        values = np.vstack([of_day(day) for day in days])[numbers - days[0] * slots.a_day]
        return Series(own_edges_ms, values).means(edges_ms)


def ratio(drawn: Floats, expected: Floats) -> Floats:
    """The factor of mean 1 that turns the expected values into the drawn ones."""
    return (drawn + FLOOR) / (expected + FLOOR)


def open_learned(path: str) -> LearnedModel:
    """The model in a file. Raises ValueError, with a message that names the file."""
    try:
        about = Path(path).stat()
        if not Path(path).is_file() or about.st_size > MAX_MODEL_BYTES:
            raise ModelError(f"it is not a file of at most {MAX_MODEL_BYTES >> 20} MiB; {_REMEDY}")
        return _opened(path, (about.st_size, about.st_mtime_ns))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}; check the path, or {_REMEDY}") from error
    except ModelError as error:
        raise ValueError(f"{path}: {error}") from error


@lru_cache(8)
def _opened(path: str, version: tuple[int, int]) -> LearnedModel:
    return LearnedModel(Path(path).read_bytes())
