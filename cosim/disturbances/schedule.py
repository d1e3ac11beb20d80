"""Turns one disturbance of a scenario into episodes, and applies them block by block."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from cosim.chance import Stream, arrivals
from cosim.disturbances.base import Block, Disturbance, Episode
from cosim.events import RunEvent
from cosim.site import Site

FOREVER_MS = 2**52
_ALL = -1
_TIMING = {"kind", "name", "target", "index", "at", "rate", "duration"}


def names(disturbances: Sequence[Disturbance]) -> list[str]:
    """Each one's own name, else its kind, target and index; numbered if that repeats."""
    seen: Counter[str] = Counter()
    result = []
    for each in disturbances:
        name = each.name or " ".join([each.kind.rpartition(":")[2], each.target, *map(str, sorted(each.index or ()))])
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return result


class Schedule:
    def __init__(self, disturbance: Disturbance, stream: Stream, site: Site) -> None:
        self._stream, self._site = stream, site
        self._disturbance = disturbance.drawn(stream, 0, only=("at", "rate"))
        self._coming = self._episodes()
        self._next = next(self._coming, None)
        self._running: list[tuple[Disturbance, Episode]] = []

    def apply(self, block: Block) -> list[RunEvent]:
        """Returns the events of the episodes that begin in this block."""
        events = []
        while self._next is not None and self._next[1].start_ms < block.edges_ms[-1]:
            self._running.append(self._next)
            events += self._events(*self._next)
            self._next = next(self._coming, None)
        for drawn, episode in self._running:
            drawn.apply(block, episode)
        self._running = [pair for pair in self._running if pair[1].end_ms > block.edges_ms[-1]]
        return events

    def _episodes(self) -> Iterator[tuple[Disturbance, Episode]]:
        disturbance, stream, site = self._disturbance, self._stream, self._site
        rows = disturbance.rows(site)
        index = site.grid[disturbance.target].index[rows]
        if disturbance.rate is None:
            starts = np.array([disturbance.start_ms(site)])
        elif disturbance.rate > 0:
            starts = arrivals(stream, _ALL, disturbance.rate / 86400, site.clock.start_ms, site.clock.end_ms)
        else:
            return
        for start_ms in map(int, starts):
            drawn = disturbance.drawn(stream, _ALL, start_ms)
            end_ms = FOREVER_MS if drawn.duration is None else start_ms + round(drawn.duration * 1000)
            yield drawn, Episode(start_ms, end_ms, rows, index, stream)

    def _events(self, drawn: Disturbance, episode: Episode) -> list[RunEvent]:
        detail = {"name": self._stream.name, "duration_s": drawn.duration}
        detail |= drawn.model_dump(mode="json", exclude=_TIMING, exclude_none=True)
        indices = [None] if drawn.index is None else episode.index.tolist()
        text = json.dumps(detail)
        return [RunEvent(episode.start_ms, "disturbance", drawn.kind, drawn.target, i, text) for i in indices]
