"""The base class of all disturbances: their timing, the elements that they affect, and how they are applied."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, ValidationInfo, field_serializer, field_validator, model_validator

from agents.config.base import AnyCase, Seconds, Settings
from agents.config.suggestions import suggest
from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.signals import SWITCHING
from cosim.core.clock import Clock, show, to_ms
from cosim.core.elements import missing_elements
from cosim.core.errors import Problem
from cosim.core.random_streams import Stream, arrivals, mean_reverting
from cosim.core.values import Indices, Moment, Name, PerDay
from cosim.disturbances.distributions import Distribution
from cosim.grids.carriers import ordinary_load_rows
from cosim.grids.context import GridContext
from cosim.timeseries.profiles import Profiles

MAX_EPISODES = 1_000_000
_LONGEST_BLOCK_STEPS = 1000
EVERY_ELEMENT = -1
"""In place of an element's index, for a random draw that all elements share."""


@dataclass(frozen=True)
class Block:
    """The loads, generation, prices and element states of consecutive steps. Disturbances change them in place."""

    grid_context: GridContext
    edges_ms: Ints
    """(steps + 1,): the start of each step and the end of the last, in milliseconds since 1970."""
    values: dict[str, np.ndarray]
    """(steps, elements) for each key."""

    def __getitem__(self, key: str) -> np.ndarray:
        if not self.values[key].flags.writeable:
            self.values[key] = self.values[key].copy()
        return self.values[key]

    def extra(self, key: str, table: str, fill: float = 0.0) -> np.ndarray:
        """The (steps, elements) array `key` for `table`. It is created, with the value `fill`, on first use."""
        if key not in self.values:
            self.values[key] = np.full((len(self.edges_ms) - 1, len(self.grid_context.table(table))), fill)
        return self.values[key]

    def switch(self, key: str, episode: "Episode", state: ArrayLike, reported: bool) -> None:
        """Sets the signal `key` to `state` during the episode. Unless `reported`, controllers see the normal state."""
        hit = np.ix_(episode.active(self), episode.rows)
        self[key][hit] = state
        if key in SWITCHING:  # No command may then move it.
            self.extra(f"forced.{key}", key.split(".")[0])[hit] = 1.0
        if not reported:
            self.extra(f"hidden.{key}", key.split(".")[0])[hit] = 1.0


@dataclass(frozen=True)
class Episode:
    """One occurrence of a disturbance. Its start and end are in milliseconds since 1970."""

    start_ms: int
    end_ms: int
    rows: Ints
    """The rows of the target's table that it affects."""
    index: Ints
    """Their pandapower indices, which identify their random draws."""
    stream: Stream
    memory: dict[str, Any] = field(default_factory=dict)
    """State that the disturbance keeps from one block to the next."""

    def share(self, block: Block, delay_ms: Floats | float = 0.0) -> Floats:
        """The share of each step that the episode covers, as (steps, 1 or rows). Use it for powers and prices."""
        edges = block.edges_ms[:, None] - delay_ms
        return np.diff(edges.clip(self.start_ms, self.end_ms), axis=0) / block.grid_context.clock.step_ms

    def active(self, block: Block) -> Bools:
        """For each step, whether it starts within the episode. Use it for states that are either on or off."""
        return (block.edges_ms[:-1] >= self.start_ms) & (block.edges_ms[:-1] < self.end_ms)

    def wander(self, block: Block, tau_s: float, correlation: float = 0.0) -> Floats:
        """Mean-reverting (Ornstein-Uhlenbeck) noise of variance 1, as (active steps, rows).

        `tau_s` is its time constant, and `correlation` holds between any two elements. It continues from the block
        before.
        """
        times = block.edges_ms[:-1][self.active(block), None]
        shocks = np.sqrt(1 - correlation) * self.stream.normal(self.index, times)
        shocks += np.sqrt(correlation) * self.stream.normal(EVERY_ELEMENT, times)
        if len(times):
            shocks = mean_reverting(
                shocks, np.exp(-block.grid_context.clock.step_ms / 1000 / tau_s), self.memory.get("z")
            )
            self.memory["z"] = shocks[-1]
        return shocks


class Disturbance(Settings):
    """A disturbance acts always, once `at` a time, or at random at a `rate`. Any number may be a distribution."""

    targets: ClassVar[tuple[str, ...]]
    """The tables that it can affect. If there is only one, it is the default `target`."""
    each_element: ClassVar[bool] = False
    """Whether `rate` applies to each element independently. Otherwise an episode affects all elements at once."""
    on_or_off: ClassVar[bool] = False
    """Whether it acts only on the steps that start within an episode, and no episode begins during another."""
    whole_steps: ClassVar[bool] = False
    """Whether it acts only on the steps that start within an episode, although its episodes may overlap."""
    ends_by_itself: ClassVar[bool] = False
    """Whether `lasts_s` gives an episode an end, so that a `rate` needs no `duration`."""

    kind: str
    """One of the kinds below, or your own as `file.py:Class` or `module:Class`."""
    name: str | Annotated[list[Name], Field(min_length=1)] | None = None
    """In place of `index`, the names of elements. Any other single text names the disturbance itself, and identifies
    its random draws. Default: its kind, target and index."""
    target: Annotated[str, AnyCase] = ""
    """The table of the elements that it affects."""
    index: Indices | None = None
    """The elements that it affects. Default: all."""
    at: Moment | None = None
    """When it begins: an offset from the start, or a time."""
    rate: PerDay | None = Field(None, ge=0)
    """How often it begins, at random times."""
    duration: Seconds | None = Field(None, gt=0)
    """How long it lasts. Default: to the end. A `rate` needs one."""

    @abstractmethod
    def apply(self, block: Block, episode: Episode) -> None:
        """Change the block by this episode. Blocks come in order, and each number here is already drawn."""

    @property
    def lasts_s(self) -> float | None:
        """The length of an episode in seconds. None if it lasts to the end of the run."""
        return self.duration

    @property
    def lingers_s(self) -> float:
        """The time in seconds for which an episode still affects some element after its end."""
        return 0.0

    @property
    def needs_step_start(self) -> bool:
        """Whether it acts only on the steps that start within an episode."""
        return self.on_or_off or self.whole_steps

    def acts(self, episode: Episode, clock: Clock) -> bool:
        """Whether the episode affects any element in any step of the run."""
        wait_ms = (clock.start_ms - episode.start_ms) % clock.step_ms if self.needs_step_start else 0
        return bool(len(episode.rows)) and episode.start_ms + wait_ms < min(episode.end_ms, clock.end_ms)

    def rows(self, grid_context: GridContext) -> Ints:
        """The rows of the target's table that it may affect."""
        table = grid_context.table(self.target)
        if self.index is not None:
            return table.rows(np.array(self.index))
        if self.target == "load":
            return ordinary_load_rows(grid_context.net, grid_context.grid)
        return np.arange(len(table))

    def affected_rows(self, rows: Ints, stream: Stream, start_ms: int) -> Ints:
        """Those of `rows` that the episode at `start_ms` affects. By default, all of them."""
        return rows

    def arrivals(self, stream: Stream, element: int, per_day: float, grid_context: GridContext) -> Ints:
        """The start times of the episodes at a `rate`, in milliseconds since 1970. By default, a Poisson process."""
        return arrivals(stream, element, per_day / 86400, grid_context.clock.start_ms, grid_context.clock.end_ms)

    def check(self, grid_context: GridContext) -> Iterator[Problem]:
        """The problems of the disturbance's settings on this grid and in this run's time span."""
        clock, table = grid_context.clock, grid_context.table(self.target)
        yield from missing_elements(self.target, table.index, self.index)
        try:
            # One that begins after the end gets only a note, so that a run can be shortened.
            if isinstance(self.at, float | datetime) and self.start_ms(grid_context) < clock.start_ms:
                start = show(clock.start_ms, clock.zone)
                yield Problem(("at",), f"is before the run, which starts at {start}; move it, or write it as an offset")
            elif self.on_or_off and self.rate is None and isinstance(self.duration, float):
                wait_ms = (
                    0
                    if isinstance(self.at, Distribution)
                    else (clock.start_ms - self.start_ms(grid_context)) % clock.step_ms
                )
                if wait_ms >= self.duration * 1000:
                    yield Problem(("duration",), "begins and ends between two steps; lengthen it, or shorten the step")
        except ValueError as error:
            yield Problem(("at",), str(error))
        rate = max(self.rate.arguments) if isinstance(self.rate, Distribution) else self.rate or 0
        if self.each_element:
            rate *= len(self.index or table)
        # An endless run draws its episodes as it goes.
        if rate * (_LONGEST_BLOCK_STEPS if clock.endless else clock.steps) * clock.step_h / 24 > MAX_EPISODES:
            yield Problem(("rate",), f"makes more than the limit of {MAX_EPISODES:,} episodes; lower it")

    def notes(self, grid_context: GridContext) -> Iterator[str]:
        """Notes for the user. Each continues a sentence whose subject is the disturbance."""
        yield from ()

    def bind(self, profiles: Profiles, grid_context: GridContext) -> None:
        """Changes the run's profiles before it starts, and so its forecasts too. By default, it does not."""

    def start_ms(self, grid_context: GridContext) -> int:
        """The time of `at`, or else the start of the run, in milliseconds since 1970."""
        if isinstance(self.at, datetime):
            return to_ms(self.at, grid_context.clock.zone)
        return grid_context.clock.start_ms + round((self.at or 0) * 1000)

    def drawn(self, stream: Stream, *address: int, only: tuple[str, ...] = ()) -> Self:
        """A copy with a sample in place of each distribution, or of those in `only`. `address` identifies the draw."""
        numbers = {}
        for name, value in vars(self).items():
            if isinstance(value, Distribution) and (name in only or not only):
                bounds = {"low": -np.inf if name != "at" else 0.0, "high": np.inf}
                for bound in type(self).model_fields[name].metadata:
                    low = getattr(bound, "ge", getattr(bound, "gt", -np.inf) + 1e-9)
                    bounds = {
                        "low": max(bounds["low"], low),
                        "high": min(bounds["high"], getattr(bound, "le", np.inf)),
                    }
                numbers[name] = float(value.quantile(stream.child(name).uniform(*address), **bounds))
        return self.model_copy(update=numbers) if numbers else self

    @field_validator("*", mode="wrap")
    @classmethod
    def _number_or_distribution(cls, value: Any, read: Callable[[Any], Any], info: ValidationInfo) -> Any:
        if isinstance(value, dict) and is_number(cls.model_fields[str(info.field_name)].annotation):
            return Distribution.parse(value, read)
        return value if isinstance(value, Distribution) else read(value)

    @field_serializer("*", mode="wrap")
    def _as_written(self, value: Any, write: Callable[[Any], Any]) -> Any:
        if isinstance(value, Distribution):
            return {value.name: [write(argument) for argument in value.arguments]}
        return write(value)

    @field_validator("target")
    @classmethod
    def _valid_target(cls, target: str) -> str:
        if not target and len(cls.targets) == 1:
            return cls.targets[0]
        if target not in cls.targets:
            raise ValueError(f"{f'cannot be {target!r}' if target else 'is required'}; {suggest(target, cls.targets)}")
        return target

    @model_validator(mode="after")
    def _one_timing(self) -> Self:
        if self.at is not None and self.rate is not None:
            raise ValueError("has both `at` and `rate`; keep one")
        if self.rate is not None and self.duration is None and not self.ends_by_itself:
            raise ValueError("has a `rate` but no `duration`; add one")
        return self


def is_number(annotation: Any) -> bool:
    """Whether a field's type annotation admits a float, and so a distribution."""
    parts = () if get_origin(annotation) is dict else get_args(annotation)
    return annotation is float or any(is_number(part) for part in parts)
