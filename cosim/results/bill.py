"""The table `bill`: the energy that the customers at each bus import and export, and what they pay at the tariff."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from agents.grid.arrays import Signals
from agents.grid.objective import KWH_PER_MWH, exchange_eur_per_h
from agents.grid.signals import PRICES
from agents.grid.tables import Grid
from cosim.grids.names import element_names

TABLE = "bill"
SCHEMA = pa.schema(
    {"index": pa.int64(), "name": pa.string(), **dict.fromkeys(("import_kwh", "export_kwh", "eur"), pa.float64())}
)
_CUSTOMERS = {"load": 1.0, "motor": 1.0, "storage": 1.0, "sgen": -1.0}
"""The tables behind a customer's meter, with the sign of their import. A charger or heat pump is part of its load."""


class Bills:
    """One meter at each bus that has customers. It nets their powers in each step, and reads 0 in a diverged step."""

    def __init__(self, grid: Grid, net: Mapping[str, object], hours: float) -> None:
        """`net` is the pandapower network, for the buses' names. `hours` is the length of a step."""
        self._signs, self._hours = {name: sign for name, sign in _CUSTOMERS.items() if len(grid[name])}, hours
        buses = np.concatenate([grid[name].bus for name in _CUSTOMERS])
        self._index, meter = np.unique(buses, return_inverse=True)
        signs = np.concatenate([np.full(len(grid[name]), sign) for name, sign in _CUSTOMERS.items()])
        self._netting = csr_array((signs, (meter, np.arange(len(buses)))), (len(self._index), len(buses)))
        self._names, self._sums = element_names(net, "bus"), np.zeros((3, len(self._index)))

    def add(self, steps: Signals) -> None:
        """Each signal of `steps` is (steps, elements). The sums do not depend on how the steps are batched."""
        if not self._signs or not len(steps[PRICES[0]]):
            return
        powers_mw = np.hstack([steps[f"{name}.p_mw"] for name in self._signs])
        p_mw = (self._netting @ np.where(np.isnan(powers_mw), 0.0, powers_mw).T).T
        eur_per_h = exchange_eur_per_h(p_mw, *(steps[key] for key in PRICES))
        rates = np.stack([p_mw.clip(min=0) * KWH_PER_MWH, (-p_mw).clip(min=0) * KWH_PER_MWH, eur_per_h], axis=1)
        self._sums = np.cumsum(np.concatenate([self._sums[None], rates * self._hours]), axis=0)[-1]

    def table(self) -> pa.Table:
        """A row for each bus with customers. `eur` is positive if they pay."""
        names = [self._names.get(index) for index in self._index.tolist()]
        return pa.table([self._index, names, *self._sums + 0.0], schema=SCHEMA)
