"""What the simulated network carried: the summary's `network`, and the rows of the table of that name."""

from typing import Any

from cosim.communication.counts import COLUMNS, COUNTS, KINDS
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.control import Control


def is_imperfect(world: ResolvedScenario) -> bool:
    scenario = world.scenario
    return not scenario.network.perfect or any(each.target == "agent" for each in scenario.disturbances)


class Traffic:
    def __init__(self, world: ResolvedScenario) -> None:
        self._tabled = is_imperfect(world)
        self._totals = [0] * (len(COLUMNS) - 1)
        self._steps = self._fallbacks = 0
        self.dropped_frames = 0

    def book(self, control: Control) -> list[int] | None:
        """Add a finished step. Returns its row, unless the network is perfect."""
        before, self._totals = self._totals, [count for counts in control.relay.counts for count in counts]
        if not self._tabled:
            return None
        fallen = sum(control.fallen_back)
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
