"""All sensors of a grid as one flat vector."""

from collections.abc import Iterable

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints, Signals
from agents.grid.tables import Grid

PROFILED = ("load.p_mw", "load.q_mvar", "sgen.p_available_mw")
"""The signals that have a forecast."""
SCHEDULED = (*PROFILED, "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu", "switch.closed")
"""The signals that are read in the step to which they belong. All others are read one step later."""
DEVICES = ("sgen.p_mw", "sgen.q_mvar", "storage.p_mw")
FLOWS = (
    "bus.vm_pu",
    "line.loading_percent",
    "line.pl_mw",
    "trafo.loading_percent",
    "trafo.pl_mw",
    "ext_grid.p_mw",
    "ext_grid.q_mvar",
    "gen.q_mvar",
)
"""The results of the power flow."""
CHARGE = "storage.soc_percent"
KEYS = (*SCHEDULED, *DEVICES, *FLOWS, CHARGE)
JUDGED = ("ext_grid.vm_pu", *DEVICES, *FLOWS, CHARGE)
"""The signals whose residual can raise an alarm. Loads and available generation may take any value."""

_FLOOR_SHARES = {"vm_pu": 5e-4, "loading_percent": 3e-4, "pl_mw": 1e-4, "soc_percent": 1e-3, "closed": 1.0}
_FLOOR_SHARE = 2e-3


class Channels:
    """The layout of the vector of all sensors. A channel is one position in it: one quantity of one element.

    `at` gives the slice of each signal key. `kind` (a position in KEYS), `row`, `rating` and the masks are (channels,).
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        sizes = [len(grid[key.split(".")[0]]) for key in KEYS]
        ends = np.cumsum(sizes).tolist()
        self.size = ends[-1]
        self.at = {key: slice(end - size, end) for key, size, end in zip(KEYS, sizes, ends, strict=True)}
        self.kind: Ints = np.repeat(np.arange(len(KEYS)), sizes)
        self.row: Ints = np.concatenate([np.arange(size) for size in sizes])
        self.rating: Floats = np.concatenate([rating(grid, key) for key in KEYS])
        shares = [_FLOOR_SHARES.get(key.split(".")[1], _FLOOR_SHARE) for key in KEYS]
        self.floor: Floats = self.rating * np.repeat(shares, sizes)
        """The smallest standard deviation that is assumed for each sensor, in its own unit."""
        self.judged, self.flows = self.among(JUDGED), self.among(FLOWS)
        self.inputs, self.profiled = self.among(SCHEDULED + DEVICES), self.among(PROFILED)
        self.scheduled = self.among(SCHEDULED)

    def among(self, keys: Iterable[str]) -> Bools:
        """The (channels,) mask of these signal keys."""
        return np.isin(self.kind, [KEYS.index(key) for key in keys])

    def pack(self, signals: Signals) -> Floats:
        """The signals as one (channels,) vector."""
        return np.concatenate([signals[key] for key in KEYS], dtype=float)

    def unpack(self, values: Floats) -> dict[str, Floats]:
        """A (channels,) vector by signal key. The arrays are views, so writing to them changes `values`."""
        return {key: values[at] for key, at in self.at.items()}

    def place(self, channel: int) -> tuple[str, int]:
        """The signal key of a channel, and the row of its element."""
        return KEYS[self.kind[channel]], int(self.row[channel])

    def of(self, key: str, row: int) -> int:
        """The channel of a signal key and a row."""
        return self.at[key].start + row


def rating(grid: Grid, key: str) -> Floats:
    """For each element, the base value to which readings of this signal are related, in the signal's unit."""
    name, column = key.split(".")
    table = getattr(grid, name)
    if column.endswith(("percent", "pu", "closed")):
        return np.full(len(table), 100.0 if column.endswith("percent") else 1.0)
    if column == "pl_mw":
        size = table.r_pu * np.minimum(table.sn_mva, grid.supply_mva) ** 2
    elif name in ("gen", "ext_grid"):
        size = np.full(len(table), grid.supply_mva / 4)
    else:
        size = table.sn_mva
    return np.maximum(size, 1e-6 * grid.supply_mva)
