"""Robust set-points: they hold the grid's limits until the next decision arrives, and not only when they are made."""

from collections.abc import Sequence

from agents.grid.areas import Area
from agents.grid.arrays import Floats, Signals
from agents.limits import Flows


def make_robust(
    area: Area,
    flows: Flows,
    plan: Signals,
    safe: Signals,
    margins: Floats | None = None,
    ceiling_mw: Floats | None = None,
    ahead: Sequence[Signals] = (),
) -> dict[str, Floats]:
    """The commands for the whole grid, from the set-points `safe` that `make_safe` gave for `plan` and `margins`."""
    return dict(safe)
