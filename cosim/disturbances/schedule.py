"""Turns one disturbance of a scenario into episodes, and applies them block by block."""

import copy
import heapq
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from agents.config.base import show_seconds
from agents.grid.arrays import Ints
from cosim.core.clock import DAY_MS, show
from cosim.core.events import RunEvent
from cosim.core.random_streams import Stream
from cosim.disturbances.base import EVERY_ELEMENT, Block, Disturbance, Episode
from cosim.grids.context import GridContext

FOREVER_MS = 2**52
MAX_EXAMINED = 2000
"""`Schedule.notes` examines at most this many episodes."""
_DRAWN_AT_A_TIME = 64
"""An endless run draws about this many start times of an element's episodes at a time."""
_TIMING = {"kind", "name", "target", "index", "at", "rate", "duration"}


def names(disturbances: Sequence[Disturbance]) -> list[str]:
    """Each disturbance's `name`, or else its kind, target and index. A repeated name gets a number."""
    seen: Counter[str] = Counter()
    result = []
    for each in disturbances:
        label = each.name if isinstance(each.name, str) else ""
        name = label or " ".join([each.kind.rpartition(":")[2], each.target, *map(str, sorted(each.index or ()))])
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return result


def schedules(
    disturbances: Sequence[Disturbance],
    seed: int,
    grid_context: GridContext,
    chosen: Callable[[Any], bool] = lambda each: True,
) -> list["Schedule"]:
    """A schedule for each `chosen` disturbance. Tariffs come first, so that a price spike adds to them."""
    named = sorted(zip(disturbances, names(disturbances), strict=True), key=lambda pair: pair[0].kind != "tariff")
    return [Schedule(each, Stream(seed, name), grid_context) for each, name in named if chosen(each)]


class Schedule:
    """The episodes of one disturbance in a run, drawn from its own random stream."""

    def __init__(self, disturbance: Disturbance, stream: Stream, grid_context: GridContext) -> None:
        self._stream, self._grid_context = stream, grid_context
        self._disturbance = disturbance.drawn(stream, 0, only=("at", "rate"))
        self._coming = self.episodes()
        self._next = next(self._coming, None)
        self._running: list[tuple[Disturbance, Episode]] = []
        self._taken = 1
        """How many episodes have been taken from `_coming`."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Schedule":
        """A generator cannot be copied, so the copy draws the same episodes anew and skips those that were taken."""
        twin = copy.copy(self)
        twin._next, twin._running = copy.deepcopy((self._next, self._running), memo)
        twin._coming = itertools.islice(self.episodes(), self._taken, None)
        return twin

    @property
    def has_ended(self) -> bool:
        """Whether it changes no block after the last that it was applied to."""
        return self._next is None and not self._running

    @property
    def ends_by_itself(self) -> bool:
        """As `Disturbance.ends_by_itself`."""
        return self._disturbance.ends_by_itself

    def apply(self, block: Block) -> list[RunEvent]:
        """Changes the block. Returns the events of the episodes that begin in it and act on a step of the run."""
        events = []
        while self._next is not None and self._next[1].start_ms < block.edges_ms[-1]:
            self._running.append(self._next)
            if self._disturbance.acts(self._next[1], self._grid_context.clock):
                events += self._events(*self._next)
            self._next, self._taken = next(self._coming, None), self._taken + 1
        for drawn, episode in self._running:
            drawn.apply(block, episode)
        self._running = [
            (drawn, episode)
            for drawn, episode in self._running
            if episode.end_ms + 1000 * drawn.lingers_s > block.edges_ms[-1]
        ]
        return events

    def in_force(self, time_ms: int) -> list[tuple[Disturbance, Episode]]:
        """In place of `apply`: the episodes that have begun and not ended at this time. Times must come in order."""
        while self._next is not None and self._next[1].start_ms <= time_ms:
            self._running.append(self._next)
            self._next, self._taken = next(self._coming, None), self._taken + 1
        self._running = [pair for pair in self._running if time_ms < pair[1].end_ms]
        return self._running

    def episodes(self) -> Iterator[tuple[Disturbance, Episode]]:
        """Each episode with its drawn numbers, in the order in which they begin."""
        rows = self._disturbance.rows(self._grid_context)
        if not self._disturbance.each_element or self._disturbance.rate is None:
            return self._episodes_of(rows, EVERY_ELEMENT)
        index = self._grid_context.table(self._disturbance.target).index
        each = (self._episodes_of(rows[k : k + 1], int(index[row])) for k, row in enumerate(rows))
        return heapq.merge(*each, key=lambda pair: pair[1].start_ms)

    def notes(self) -> Iterator[str]:
        """Notes for the user on episodes that have no effect, or that last longer than the scenario says."""
        disturbance, clock, subject = (
            self._disturbance,
            self._grid_context.clock,
            f'The disturbance "{self._stream.name}"',
        )
        if not len(disturbance.rows(self._grid_context)):
            yield f"{subject} has no effect, as the grid has no {disturbance.target}."
            return
        yield from (f"{subject} {note}" for note in disturbance.notes(self._grid_context))
        once, may_be_short = disturbance.rate is None, not isinstance(disturbance.duration, float)
        if not once and not (disturbance.needs_step_start and (may_be_short or self._is_short(disturbance.duration))):
            return
        episodes = list(itertools.islice(self.episodes(), MAX_EXAMINED))
        short = [episode for drawn, episode in episodes if drawn.needs_step_start and self._is_short(drawn.lasts_s)]
        if short:
            missed = sum(not disturbance.acts(episode, clock) for episode in short)
            counted = f"{'the first ' if len(episodes) == MAX_EXAMINED else ''}{len(episodes):,}"
            yield (
                f"{subject} has episodes shorter than the step of {show_seconds(clock.step_ms / 1000)} "
                f"({len(short):,} of {counted}). {missed:,} of these fell between the starts of two steps, had no "
                f"effect and are not in `events`; {len(short) - missed:,} acted for a whole step. "
                "To simulate each as it is, shorten `time.step`."
            )
        elif once and not disturbance.acts(episodes[0][1], clock):
            begins = show(episodes[0][1].start_ms, clock.zone)
            yield f"{subject} begins at {begins} and acts on no step of the run; move it, or lengthen the run."

    def _is_short(self, duration_s: float | None) -> bool:
        return duration_s is not None and round(duration_s * 1000) < self._grid_context.clock.step_ms

    def _arrivals(self, element: int) -> Iterator[int]:
        clock, per_day = self._grid_context.clock, self._disturbance.rate
        if not per_day:
            return
        span = int(_DRAWN_AT_A_TIME * DAY_MS / clock.step_ms / max(per_day, 1e-6)) + 1 if clock.endless else clock.steps
        for first in range(0, clock.steps, span):
            start_ms, steps = clock.start_ms + first * clock.step_ms, min(span, clock.steps - first)
            part = replace(self._grid_context, clock=replace(clock, start_ms=start_ms, steps=steps))
            yield from self._disturbance.arrivals(self._stream, element, per_day, part).tolist()

    def _episodes_of(self, rows: Ints, element: int) -> Iterator[tuple[Disturbance, Episode]]:
        disturbance, stream, grid_context = self._disturbance, self._stream, self._grid_context
        starts = [disturbance.start_ms(grid_context)] if disturbance.rate is None else self._arrivals(element)
        index, end_ms = grid_context.table(disturbance.target).index, -FOREVER_MS
        for start_ms in starts:
            if disturbance.on_or_off and start_ms < end_ms:
                continue
            drawn = disturbance.drawn(stream, element, start_ms)
            end_ms = FOREVER_MS if drawn.lasts_s is None else start_ms + round(drawn.lasts_s * 1000)
            hit = disturbance.affected_rows(rows, stream, start_ms)
            yield drawn, Episode(start_ms, end_ms, hit, index[hit], stream)

    def _events(self, drawn: Disturbance, episode: Episode) -> list[RunEvent]:
        detail = {"name": self._stream.name, "duration_s": drawn.lasts_s}
        detail |= drawn.model_dump(mode="json", exclude=_TIMING, exclude_none=True)
        some = len(episode.rows) < len(self._grid_context.table(drawn.target))
        named = some or drawn.index is not None or (drawn.each_element and drawn.rate is not None)
        kind, text = drawn.kind.rpartition(":")[2], json.dumps(detail)
        indices = episode.index.tolist() if named else [None]
        return [RunEvent(episode.start_ms, "disturbance", kind, drawn.target, index, text) for index in indices]
