"""What all disturbances share: when they happen, whom they hit, and how they change the environment."""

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
from cosim.core.clock import Clock, show, to_ms
from cosim.core.elements import missing_elements
from cosim.core.errors import Problem
from cosim.core.random_streams import Stream, arrivals, mean_reverting
from cosim.core.values import Indices, Moment, PerDay
from cosim.disturbances.distributions import Distribution
from cosim.grids.context import GridContext

MAX_EPISODES = 1_000_000
EVERY_ELEMENT = -1
"""The address of a draw that is not one element's own."""


@dataclass(frozen=True)
class Block:
    """Some consecutive steps of the environment, which disturbances change in place."""

    site: GridContext
    edges_ms: Ints
    values: dict[str, np.ndarray]
    """(steps, elements) for each key."""

    def __getitem__(self, key: str) -> np.ndarray:
        if not self.values[key].flags.writeable:
            self.values[key] = self.values[key].copy()
        return self.values[key]

    def extra(self, key: str, table: str, fill: float = 0.0) -> np.ndarray:
        """An array for a table that only some blocks have."""
        if key not in self.values:
            self.values[key] = np.full((len(self.edges_ms) - 1, len(self.site.table(table))), fill)
        return self.values[key]

    def switch(self, key: str, episode: "Episode", state: ArrayLike, reported: bool) -> None:
        """Set a state while the episode lasts. If it is not reported, controllers see the grid's own."""
        hit = np.ix_(episode.active(self), episode.rows)
        self[key][hit] = state
        if not reported:
            self.extra(f"hidden.{key}", key.split(".")[0])[hit] = 1.0


@dataclass(frozen=True)
class Episode:
    """One occurrence of a disturbance."""

    start_ms: int
    end_ms: int
    rows: Ints
    """The rows of the target's table that it hits."""
    index: Ints
    """Their pandapower indices, by which draws are addressed."""
    stream: Stream
    memory: dict[str, Any] = field(default_factory=dict)
    """Carried from one block to the next."""

    def share(self, block: Block, delay_ms: Floats | float = 0.0) -> Floats:
        """(steps, 1 or rows): how much of each step the episode covers. Use it for what has an energy."""
        edges = block.edges_ms[:, None] - delay_ms
        return np.diff(edges.clip(self.start_ms, self.end_ms), axis=0) / block.site.clock.step_ms

    def active(self, block: Block) -> Bools:
        """The steps that start within the episode. Use it for what is either on or off."""
        return (block.edges_ms[:-1] >= self.start_ms) & (block.edges_ms[:-1] < self.end_ms)

    def wander(self, block: Block, tau_s: float, correlation: float = 0.0) -> Floats:
        """(active steps, rows): mean-reverting noise of variance 1, which goes on from the block before."""
        times = block.edges_ms[:-1][self.active(block), None]
        shocks = np.sqrt(1 - correlation) * self.stream.normal(self.index, times)
        shocks += np.sqrt(correlation) * self.stream.normal(EVERY_ELEMENT, times)
        if len(times):
            shocks = mean_reverting(shocks, np.exp(-block.site.clock.step_ms / 1000 / tau_s), self.memory.get("z"))
            self.memory["z"] = shocks[-1]
        return shocks


class Disturbance(Settings):
    """Always on, or once `at` a moment, or at a random `rate`. Any number may be a distribution."""

    targets: ClassVar[tuple[str, ...]]
    """The tables that it can hit. A single one is the default."""
    each_element: ClassVar[bool] = False
    """Whether a `rate` is each element's own. Otherwise an episode hits them all at once."""
    on_or_off: ClassVar[bool] = False
    """Whether it acts only on the steps that start within an episode, and no episode begins during another."""
    whole_steps: ClassVar[bool] = False
    """Whether it acts only on the steps that start within an episode, although its episodes may overlap."""
    ends_by_itself: ClassVar[bool] = False

    kind: str
    """One of the kinds below, or your own as `file.py:Class` or `module:Class`."""
    name: str | None = None
    """Addresses its random draws. Default: its kind, target and index."""
    target: Annotated[str, AnyCase] = ""
    """The table that it hits."""
    index: Indices | None = None
    """The elements that it hits. Default: all."""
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
        return self.duration

    @property
    def lingers_s(self) -> float:
        """How long after an episode's end it still has an effect somewhere."""
        return 0.0

    @property
    def needs_step_start(self) -> bool:
        return self.on_or_off or self.whole_steps

    def acts(self, episode: Episode, clock: Clock) -> bool:
        """Whether the episode hits any element in any step of the run."""
        wait_ms = (clock.start_ms - episode.start_ms) % clock.step_ms if self.needs_step_start else 0
        return bool(len(episode.rows)) and episode.start_ms + wait_ms < min(episode.end_ms, clock.end_ms)

    def rows(self, site: GridContext) -> Ints:
        table = site.table(self.target)
        return np.arange(len(table)) if self.index is None else table.rows(np.array(self.index))

    def affected_rows(self, rows: Ints, stream: Stream, start_ms: int) -> Ints:
        """Which of its rows one episode hits."""
        return rows

    def arrivals(self, stream: Stream, element: int, per_day: float, site: GridContext) -> Ints:
        """When episodes begin, with a `rate`."""
        return arrivals(stream, element, per_day / 86400, site.clock.start_ms, site.clock.end_ms)

    def check(self, site: GridContext) -> Iterator[Problem]:
        """What does not fit this grid and this time."""
        clock, table = site.clock, site.table(self.target)
        yield from missing_elements(self.target, table.index, self.index)
        try:
            if isinstance(self.at, float | datetime) and not clock.start_ms <= self.start_ms(site) < clock.end_ms:
                span = f"{show(clock.start_ms, clock.zone)} to {show(clock.end_ms, clock.zone)}"
                yield Problem(("at",), f"is outside the run, which goes from {span}; move it or lengthen the run")
            elif self.on_or_off and self.rate is None and isinstance(self.duration, float):
                wait_ms = (
                    0 if isinstance(self.at, Distribution) else (clock.start_ms - self.start_ms(site)) % clock.step_ms
                )
                if wait_ms >= self.duration * 1000:
                    yield Problem(("duration",), "begins and ends between two steps; lengthen it, or shorten the step")
        except ValueError as error:
            yield Problem(("at",), str(error))
        rate = max(self.rate.arguments) if isinstance(self.rate, Distribution) else self.rate or 0
        if self.each_element:
            rate *= len(self.index or table)
        if rate * clock.steps * clock.step_h / 24 > MAX_EPISODES:
            yield Problem(("rate",), f"makes more than the limit of {MAX_EPISODES:,} episodes; lower it")

    def start_ms(self, site: GridContext) -> int:
        if isinstance(self.at, datetime):
            return to_ms(self.at, site.clock.zone)
        return site.clock.start_ms + round((self.at or 0) * 1000)

    def drawn(self, stream: Stream, *address: int, only: tuple[str, ...] = ()) -> Self:
        """A copy in which each distribution has become a number."""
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
    def _can_be_hit(cls, target: str) -> str:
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
    parts = () if get_origin(annotation) is dict else get_args(annotation)
    return annotation is float or any(is_number(part) for part in parts)
