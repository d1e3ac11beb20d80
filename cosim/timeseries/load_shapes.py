"""The load shapes of an OpenDSS feeder as the profiles of a run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents.grid.arrays import Floats, Ints
from cosim.core.clock import DAY_MS, Clock, to_datetime
from cosim.grids.three_phase.feeder import Shape
from cosim.timeseries.profiles import Binding, Profiles


@dataclass(frozen=True, eq=False)
class RepeatingSeries:
    """Columns of `values` in even intervals, which begin at `start_ms` and repeat.

    A step that is longer than the interval gets their mean. Any other gets the value that OpenDSS takes at its end.
    """

    start_ms: int
    interval_ms: int
    step_ms: int
    values: Floats

    @cached_property
    def extremes(self) -> Floats:
        """(2, columns): the lowest and the highest value."""
        return np.array([self.values.min(axis=0), self.values.max(axis=0)])

    @cached_property
    def _sums(self) -> Floats:
        return np.vstack([np.zeros_like(self.values[:1]), self.values.cumsum(axis=0)])

    def means(self, edges_ms: Ints) -> Floats:
        """(intervals, columns): the value between each two of `edges_ms`."""
        elapsed_ms, count = edges_ms - self.start_ms, len(self.values)
        if self.step_ms <= self.interval_ms:
            if (np.diff(edges_ms) == self.step_ms).all():
                return self.values[(np.rint(elapsed_ms[1:] / self.interval_ms).astype(np.int64) - 1) % count]
            elapsed_ms = elapsed_ms - (self.interval_ms - self.step_ms) // 2
        intervals, rest_ms = np.divmod(elapsed_ms, self.interval_ms)
        repeats, row = np.divmod(intervals, count)
        until = self._sums[row] + self.values[row] * (rest_ms / self.interval_ms)[:, None]
        sums = np.diff(until, axis=0) + np.diff(repeats)[:, None] * self._sums[-1]
        return sums * (self.interval_ms / np.diff(edges_ms))[:, None]


def time_of_day_ms(clock: Clock) -> int:
    """The local time of day at which the run starts. From there on, OpenDSS's time has no daylight saving."""
    start = to_datetime(clock.start_ms, clock.zone)
    return ((start.hour * 60 + start.minute) * 60 + start.second) * 1000 + start.microsecond // 1000


def bind_load_shapes(profiles: Profiles, shapes: Sequence[Shape], clock: Clock) -> None:
    """Let each element follow its shape, which begins at midnight, or at the new year if it is longer than a day."""
    groups: dict[tuple[str, int, int], list[Shape]] = defaultdict(list)
    for shape in shapes:
        groups[shape.key, round(shape.interval_s * 1000), len(shape.values)].append(shape)
    for (key, interval_ms, count), alike in groups.items():
        start_ms = clock.start_ms - time_of_day_ms(clock)
        if interval_ms * count > DAY_MS:
            start_ms -= (to_datetime(clock.start_ms, clock.zone).timetuple().tm_yday - 1) * DAY_MS
        series = RepeatingSeries(start_ms, interval_ms, clock.step_ms, np.column_stack([x.values for x in alike]))
        rows = np.concatenate([shape.index for shape in alike])
        columns = np.arange(len(alike)).repeat([len(shape.index) for shape in alike])
        order = np.argsort(rows)
        profiles.bind(key, Binding(series, rows[order], columns[order], profiles.constant[key][rows[order]]))
