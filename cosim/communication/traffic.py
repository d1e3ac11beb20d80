"""What the simulated network carried: the summary's `network`, and the rows of the table of that name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.grid.arrays import Ints
from cosim.communication.counts import COLUMNS, COUNTS, KINDS


class Traffic:
    """Counts a run's packets step by step. With `keeps_table`, it also gives the rows of the table `network`."""

    def __init__(self, keeps_table: bool) -> None:
        self._keeps_table = keeps_table
        self._totals = [0] * (len(COLUMNS) - 1)
        self._steps = self._fallbacks = 0
        self.dropped_frames = 0

    def book(self, totals: Sequence[Sequence[int]], fallen_back: Sequence[bool]) -> list[int] | None:
        """Adds a finished step, and returns its row of `COLUMNS`, or None without `keeps_table`.

        `totals` are the router's `counts`. `fallen_back` says for each area whether it fell back to its local rules.
        """
        before, self._totals = self._totals, [count for counts in totals for count in counts]
        if not self._keeps_table:
            return None
        fallen = sum(fallen_back)
        self._steps, self._fallbacks = self._steps + 1, self._fallbacks + bool(fallen)
        return [*(now - then for now, then in zip(self._totals, before, strict=True)), fallen]

    def book_block(self, packets: Ints) -> list[list[int]] | None:
        """`book` for each step of a block, given its `CommandBlock.packets`."""
        before, self._totals = self._totals, packets[-1, :-1].tolist()
        if not self._keeps_table:
            return None
        self._steps += len(packets)
        self._fallbacks += int(np.count_nonzero(packets[:, -1]))
        return np.column_stack([np.diff(packets[:, :-1], axis=0, prepend=[before]), packets[:, -1]]).tolist()

    def summary(self) -> dict[str, Any]:
        """The summary's `network`: the counters in total and by kind, and the share of steps with a fallback."""
        counts = iter(self._totals)
        kinds = {kind: {name: next(counts) for name in COUNTS} for kind in KINDS}
        return {
            **{name: sum(kind[name] for kind in kinds.values()) for name in COUNTS},
            **kinds,
            "fallback_share": self._fallbacks / max(self._steps, 1),
            "dropped_frames": self.dropped_frames,
        }
