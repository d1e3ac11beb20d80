"""The table `bill`: the energy that the customers at each bus import and export, and what they pay at the tariff."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from agents.grid.arrays import Signals
from agents.grid.objective import KWH_PER_MWH, exchange_eur_per_h
from agents.grid.signals import PRICES
from agents.grid.tables import Grid
from cosim.grids.names import element_names
from cosim.results.batches import slices

TABLE = "bill"
SCHEMA = pa.schema(
    {"index": pa.int64(), "name": pa.string(), **dict.fromkeys(("import_kwh", "export_kwh", "eur"), pa.float64())}
)
_CUSTOMERS = {"load": 1.0, "motor": 1.0, "storage": 1.0, "sgen": -1.0}
"""The tables behind a customer's meter, with the sign of their import. A charger or heat pump is part of its load."""


class Bills:
    """One meter at each bus that has customers. It nets their powers in each step, and reads 0 in a diverged step."""

    ACCUMULATED = ("_sums",)

    def __init__(self, grid: Grid, net: Mapping[str, object], hours: float) -> None:
        """`net` is the pandapower network, for the buses' names. `hours` is the length of a step."""
        buses = np.concatenate([grid[name].bus for name in _CUSTOMERS])
        self._signs, self._hours = np.repeat(list(_CUSTOMERS.values()), [len(grid[x]) for x in _CUSTOMERS]), hours
        self._index, self._meter = np.unique(buses, return_inverse=True)
        self._net, self._sums = net, np.zeros((3, len(self._index)))
        """The sums over the steps of each meter's import in MW, its export in MW, and its cost in EUR/h."""

    def add(self, steps: Signals) -> None:
        """Each signal of `steps` is (steps, elements). The sums do not depend on how the steps are batched."""
        meters, places = len(self._index), None
        for part in slices(len(steps[PRICES[0]]) if meters else 0, len(self._meter)):
            powers_mw = np.concatenate([steps[f"{name}.p_mw"][part] for name in _CUSTOMERS], axis=1)
            powers_mw *= self._signs
            np.putmask(powers_mw, np.isnan(powers_mw), 0.0)
            if places is None:
                places = (np.arange(len(powers_mw))[:, None] * meters + self._meter).ravel()
            p_mw = np.bincount(places[: powers_mw.size], powers_mw.ravel()).reshape(-1, meters)
            rates = np.empty((len(p_mw), 3, meters))
            np.subtract(np.maximum(p_mw, 0.0, out=rates[:, 0]), p_mw, out=rates[:, 1])
            rates[:, 2] = exchange_eur_per_h(p_mw, *(steps[key][part] for key in PRICES))
            rates[0] += self._sums
            self._sums = rates.sum(axis=0)

    def table(self) -> pa.Table:
        """A row for each bus with customers. `eur` is positive if they pay."""
        names = list(map(element_names(self._net, "bus").get, self._index.tolist()))
        totals = self._sums * self._hours * [[KWH_PER_MWH], [KWH_PER_MWH], [1.0]] + 0.0
        return pa.table([self._index, names, *totals], schema=SCHEMA)
