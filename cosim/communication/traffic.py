"""What the simulated network carried: the summary's `network`, and the rows of the table of that name."""

from collections.abc import Sequence
from typing import Any

from cosim.communication.counts import COLUMNS, COUNTS, KINDS


class Traffic:
    """Counts a run's packets step by step. Only if `tabled` does it give rows for the table."""

    def __init__(self, tabled: bool) -> None:
        self._tabled = tabled
        self._totals = [0] * (len(COLUMNS) - 1)
        self._steps = self._fallbacks = 0
        self.dropped_frames = 0

    def book(self, totals: Sequence[Sequence[int]], fallen_back: Sequence[bool]) -> list[int] | None:
        """Add a finished step, from the router's counts and a flag for each area. Returns its row, if tabled."""
        before, self._totals = self._totals, [count for counts in totals for count in counts]
        if not self._tabled:
            return None
        fallen = sum(fallen_back)
        self._steps, self._fallbacks = self._steps + 1, self._fallbacks + bool(fallen)
        return [*(now - then for now, then in zip(self._totals, before, strict=True)), fallen]

    def summary(self) -> dict[str, Any]:
        counts = iter(self._totals)
        kinds = {kind: {name: next(counts) for name in COUNTS} for kind in KINDS}
        return {
            **{name: sum(kind[name] for kind in kinds.values()) for name in COUNTS},
            **kinds,
            "fallback_share": self._fallbacks / max(self._steps, 1),
            "dropped_frames": self.dropped_frames,
        }
