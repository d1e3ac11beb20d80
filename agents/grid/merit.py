"""Economic dispatch of a grid without branch limits or losses."""

from collections.abc import Sequence

import numpy as np

from agents.grid.arrays import Bools, Floats
from agents.grid.objective import marginal_eur_per_mwh
from agents.grid.tables import Inverters, Sources

UNLIMITED_FACTOR = 10
"""A unit's power limits are clipped to this many times `Grid.supply_mva`, so that they are finite."""
MIN_RISE_EUR_PER_MWH = 2e-3
"""A constant marginal cost is taken to rise by this much over its segment, so that equal units share the load."""
BISECTIONS = 40


class MeritOrder:
    """The merit order of `units`, which are pairs of a table and a mask of its rows.

    Each cost curve is cut into segments at its breakpoints. The marginal cost is linear within a segment.
    """

    def __init__(self, units: Sequence[tuple[Inverters | Sources, Bools]], supply_mva: float) -> None:
        lows, segments, counts = [], [], []
        for table, marked in units:
            own = table.take(np.flatnonzero(marked))
            low, high = np.clip(
                [own.min_p_mw, own.max_p_mw], -UNLIMITED_FACTOR * supply_mva, UNLIMITED_FACTOR * supply_mva
            )
            edges = np.sort(np.vstack([low, own.cost_kinks[..., 0].T, high]).clip(low, high), axis=0)
            width = np.diff(edges, axis=0)
            rise = np.fmax(2 * own.cost[:, 2] * width, MIN_RISE_EUR_PER_MWH)
            start = marginal_eur_per_mwh(own, edges[:-1] + width / 2) - rise / 2
            lows.append(low)
            segments.append(np.array([width, start, rise]).transpose(0, 2, 1).reshape(3, -1))
            counts.append(np.full(len(own), len(width)))
        self._low_mw, (self._width_mw, self._start, self._rise) = np.concatenate(lows), np.hstack(segments)
        self._first_segment = np.append(0, np.concatenate(counts).cumsum()[:-1])

    def __len__(self) -> int:
        return len(self._low_mw)

    def dispatch_mw(self, eur_per_mwh: Floats) -> Floats:
        """The (..., units) powers in MW at which each unit has the (..., 1) marginal cost `eur_per_mwh`."""
        used = ((eur_per_mwh - self._start) / self._rise).clip(0, 1) * self._width_mw
        return self._low_mw + np.add.reduceat(used, self._first_segment, axis=-1)

    def eur_per_mwh(self, demand_mw: Floats, running: Floats | float = 1.0) -> Floats:
        """(..., 1): the marginal cost at which the `running` units meet `demand_mw`, which has that shape too."""
        below, above = (np.full(demand_mw.shape, end) for end in (self._start.min(), (self._start + self._rise).max()))
        for _ in range(BISECTIONS):
            price = (below + above) / 2
            short = (self.dispatch_mw(price) * running).sum(-1, keepdims=True) < demand_mw
            below, above = np.where(short, price, below), np.where(short, above, price)
        return price
