"""What a learner's two vectors hold. An environment makes this choice, and an exported policy stores it."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from itertools import accumulate


@dataclass(frozen=True)
class Encoding:
    """The parts of the observation and of the action, in their order. An area leaves out those that it lacks."""

    observations: tuple[str, ...]
    """Measured signals, `missing.SIGNAL`, `forecast.SIGNAL`, `time.day`, `time.week` and `measurement.age`."""
    actions: tuple[str, ...]
    """Set-points, as `table.column`."""
    forecast_intervals: int
    """The number of intervals in the forecast's horizon."""
    safety: bool = False
    """Whether the safety step corrects each action."""
    message_size: int = 0
    """How many numbers each agent sends to its neighbours in a control period."""

    @property
    def measured(self) -> tuple[str, ...]:
        """The observations that are signals of the grid."""
        derived = "missing.", "forecast.", "time.", "measurement."
        return tuple(key for key in self.observations if not key.startswith(derived))

    def named(self, prefix: str) -> tuple[str, ...]:
        """The observations that begin with `prefix`, without it."""
        return tuple(key.removeprefix(prefix) for key in self.observations if key.startswith(prefix))


def slices(parts: Mapping[str, Sized]) -> dict[str, slice]:
    """Where each part is, when all are joined in their order."""
    ends = accumulate(map(len, parts.values()))
    return {key: slice(end - len(part), end) for (key, part), end in zip(parts.items(), ends, strict=True)}
