"""The operating limits of a grid in one switching state, as one list."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agents.grid.arrays import Bools, Floats, Ints
from agents.grid.objective import (
    LOADING_TOLERANCE_PU,
    OVERLOAD_EUR_PER_PU,
    SOURCE_EUR_PER_MVAH,
    UNBALANCE_EUR_PER_PU,
    UNBALANCE_TOLERANCE_PU,
    VOLTAGE_EUR_PER_PU,
    VOLTAGE_TOLERANCE_PU,
    source_tolerance_mva,
)
from agents.grid.tables import Grid
from agents.powerflow.topology import Network

VOLTAGE, LOADING, SOURCE_P, SOURCE_Q, UNBALANCE = range(5)
"""The kinds of limited quantity: a voltage and a loading in pu, a source's MW and Mvar, and an unbalance in pu."""
SOURCE_UNIT = 0.01
"""The unit of a source's excess, as a share of `Grid.supply_mva`."""
OUT_OF_REACH = 1e3
"""A distance from a limit, in its `unit`, that no operating point covers."""


class Ranges(NamedTuple):
    """The allowed ranges of some of the `size` quantities of one kind."""

    size: int
    place: Ints
    """Which quantities these are."""
    row: Ints
    low: Floats | float
    high: Floats | float
    neighbours: Ints = np.zeros((0, 2), np.int64)
    """The pairs of places that are next to each other."""
    phase: Ints | int = -1
    secondary: Bools | bool = False


class Limits:
    """The limits on voltages, loadings, sources' powers and unbalance.

    Each array has one entry for each limit, so a quantity with an upper and a lower limit has two.

    An *excess* is how far a quantity is beyond its limit, and is negative within it. Its `unit` makes the kinds
    comparable: 0.1 pu of voltage counts as much as 100 percentage points of loading.
    """

    def __init__(self, grid: Grid, ranges: Sequence[Ranges], regulated: Bools) -> None:
        """`ranges` has an entry for each kind. `regulated` says for each voltage whether a source holds it."""
        kind = np.repeat(range(len(ranges)), [len(each.row) for each in ranges])
        place, row, low, high, phase, secondary = (
            np.concatenate([np.broadcast_to(getattr(each, name), len(each.row)) for each in ranges])
            for name in ("place", "row", "low", "high", "phase", "secondary")
        )
        table = np.column_stack(
            [np.tile(kind, 2), np.tile(place, 2), np.repeat([1, -1], len(kind)), np.append(high, low)]
        )
        # Buses that are coupled into one node, with the same band, share one limit and add up their penalties.
        finite = np.flatnonzero(np.isfinite(table[:, 3]))
        table, first, count = np.unique(table[finite], axis=0, return_index=True, return_counts=True)
        origin = finite[first] % len(kind)

        self.kind: Ints = kind[origin]
        self.place: Ints = place[origin]
        """Its quantity among those of its kind. On a balanced grid that is a node, a branch or a source."""
        self.row: Ints = row[origin]
        """The row of a bus, the branch of `Circuit`, or the source (external grids, then generators)."""
        self.phase: Ints = phase[origin]
        """0, 1, 2 and 3 for the phases a, b, c and the neutral; -1 if the limit is not that of one phase."""
        self.secondary: Bools = secondary[origin]
        """Limits that nearly repeat another, as they are outside the grid's `Skeleton`."""
        self.sign: Floats = table[:, 2]
        """1 for an upper limit, -1 for a lower one."""
        self.bound: Floats = table[:, 3]
        """The limit itself, in pu, MW or Mvar."""
        source_unit, source_tolerance = SOURCE_UNIT * grid.supply_mva, source_tolerance_mva(grid)
        self.unit: Floats = np.array([0.1, 1.0, source_unit, source_unit, 0.1])[self.kind]
        tolerances = [VOLTAGE_TOLERANCE_PU, LOADING_TOLERANCE_PU, *[source_tolerance] * 2, UNBALANCE_TOLERANCE_PU]
        self.tolerance: Floats = np.array(tolerances)[self.kind] / self.unit
        """The excess from which a run counts a violation."""
        penalties = [VOLTAGE_EUR_PER_PU * grid.supply_mva, OVERLOAD_EUR_PER_PU * grid.supply_mva]
        penalties += [SOURCE_EUR_PER_MVAH, SOURCE_EUR_PER_MVAH, UNBALANCE_EUR_PER_PU * grid.supply_mva]
        self.eur_per_h: Floats = np.array(penalties)[self.kind] * self.unit * count
        """A run's penalty for an excess of 1."""
        self.regulated = (self.kind == VOLTAGE) & np.isin(self.place, np.flatnonzero(regulated))
        """Limits on a voltage that a source regulates."""
        # A source may be set to exactly its limit, and a range of no width leaves no room for a margin.
        room = (high - low)[origin].clip(min=0) / self.unit / 2
        self._room = np.where(self.regulated, 0.0, room)
        self.margin: Floats = np.minimum(self.tolerance / 10, room) * ~self.regulated
        """The margin that the safety step keeps from the limit, in `unit`."""
        self.of_sources = bool(np.isin(self.kind, (SOURCE_P, SOURCE_Q)).any())
        starts = np.cumsum([0, *(each.size for each in ranges)])
        self._size = starts[-1]
        self._neighbours = np.vstack([each.neighbours + start for each, start in zip(ranges, starts, strict=False)])
        self._quantity = starts[self.kind] + self.place
        self._scale = self.sign / self.unit

    def tightened(self, margins: Floats) -> "Limits":
        """These limits, each moved inwards by its margin in `unit`, but not past the middle of its range.

        A voltage that a source regulates keeps its limits.
        """
        tight = copy.copy(self)
        tight.bound = self.bound - np.clip(margins, 0, self._room - self.margin) / self._scale
        return tight

    def without(self, dropped: Bools) -> "Limits":
        """These limits, with those in the mask `dropped` moved out of reach."""
        loose = copy.copy(self)
        loose.bound = self.bound + dropped * OUT_OF_REACH / self._scale
        return loose

    def excess(self, *quantities: Floats) -> Floats:
        """Each limit's excess, from the quantities of each kind. Last kinds that have no limits may be left out."""
        return (np.concatenate(quantities)[self._quantity] - self.bound) * self._scale

    def is_peak(self, excess: Floats) -> Bools:
        """True unless its excess is larger at a neighbouring bus, or it is `secondary` and not the worst."""
        at, ends = ((self.sign > 0).astype(np.int64), self._quantity), self._neighbours
        worst = np.full((2, self._size), -np.inf)
        np.maximum.at(worst, at, excess)
        nearby = worst.copy()
        for side in range(2):
            np.maximum.at(nearby[side], ends.ravel(), worst[side, ends[:, ::-1].ravel()])
        return np.where(self.secondary, excess >= excess.max(initial=0), excess >= nearby[at])


def source_ranges(grid: Grid, running: Ints) -> list[Ranges]:
    """The ranges of the MW of the slacks among these sources, and of the Mvar of them all."""

    def column(name: str) -> np.ndarray:
        return np.append(getattr(grid.ext_grid, name), getattr(grid.gen, name))

    return [
        Ranges(len(column("slack")), rows, rows, column(f"min_{name}")[rows], column(f"max_{name}")[rows])
        for rows, name in ((running[column("slack")[running]], "p_mw"), (running, "q_mvar"))
    ]


def balanced_limits(grid: Grid, network: Network) -> Limits:
    """The limits of a balanced grid in the switching state of `network`."""
    bus, rated = np.flatnonzero(network.bus_node < network.size), network.on & grid.circuit.percent.any(axis=1)
    band, branch = (grid.bus.min_vm_pu[bus], grid.bus.max_vm_pu[bus]), np.flatnonzero(rated)
    ranges = [
        Ranges(network.size, network.bus_node[bus], bus, *band, network.ends[network.on]),
        Ranges(len(rated), branch, branch, -np.inf, grid.max_loading_percent[branch] / 100),
        *source_ranges(grid, np.flatnonzero(network.source_node < network.size)),
    ]
    return Limits(grid, ranges, np.arange(network.size) >= network.pq)
