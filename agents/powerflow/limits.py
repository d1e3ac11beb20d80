"""The operating limits of a grid in one switching state, as one list."""

import copy

import numpy as np

from agents.grid.arrays import Floats, Ints
from agents.grid.objective import (
    LOADING_TOLERANCE_PU,
    OVERLOAD_EUR_PER_PU,
    SOURCE_EUR_PER_MVAH,
    VOLTAGE_EUR_PER_PU,
    VOLTAGE_TOLERANCE_PU,
    source_tolerance_mva,
)
from agents.grid.tables import Grid
from agents.powerflow.topology import Network

VOLTAGE, LOADING, SOURCE_P, SOURCE_Q = range(4)
"""The kinds of limited quantity: a node's voltage in pu, a branch's loading in pu, a source's MW and its Mvar."""
SOURCE_UNIT = 0.01
"""The unit of a source's excess, as a share of `Grid.supply_mva`."""


class Limits:
    """The limits on voltages, loadings and sources' powers.

    Each array has one entry for each limit, so a quantity with an upper and a lower limit has two.

    An *excess* is how far a quantity is beyond its limit, and is negative within it. Its `unit` makes the kinds
    comparable: 0.1 pu of voltage counts as much as 100 percentage points of loading.
    """

    def __init__(self, grid: Grid, network: Network) -> None:
        self._network = network
        supplied = np.flatnonzero(network.bus_node < network.size)
        rated = np.flatnonzero(network.on & grid.circuit.percent.any(axis=1))
        running = np.flatnonzero(network.source_node < network.size)
        loading = grid.max_loading_percent[rated] / 100
        slacks = running[np.append(grid.ext_grid.slack, grid.gen.slack)[running]]

        def of_sources(rows: Ints, *columns: str) -> tuple[np.ndarray, ...]:
            return rows, *(np.append(getattr(grid.ext_grid, c), getattr(grid.gen, c))[rows] for c in columns)

        ranges = [
            (supplied, grid.bus.min_vm_pu[supplied], grid.bus.max_vm_pu[supplied]),
            (rated, np.full(len(rated), -np.inf), loading),
            of_sources(slacks, "min_p_mw", "max_p_mw"),
            of_sources(running, "min_q_mvar", "max_q_mvar"),
        ]
        kind = np.repeat(range(4), [len(rows) for rows, _, _ in ranges])
        row, low, high = map(np.concatenate, zip(*ranges, strict=True))
        place = np.concatenate([network.bus_node[supplied], row[len(supplied) :]])
        table = np.column_stack(
            [np.tile(kind, 2), np.tile(place, 2), np.repeat([1, -1], len(kind)), np.append(high, low)]
        )
        # Buses that are coupled into one node, with the same band, share one limit and add up their penalties.
        finite = np.flatnonzero(np.isfinite(table[:, 3]))
        table, first, count = np.unique(table[finite], axis=0, return_index=True, return_counts=True)
        origin = finite[first] % len(kind)

        self.kind: Ints = kind[origin]
        self.place: Ints = place[origin]
        """The node, the branch of `Circuit`, or the source (external grids, then generators)."""
        self.row: Ints = row[origin]
        """As `place`, but the row of a bus in place of its node."""
        self.sign: Floats = table[:, 2]
        """1 for an upper limit, -1 for a lower one."""
        self.bound: Floats = table[:, 3]
        """The limit itself, in pu, MW or Mvar."""
        source_unit, source_tolerance = SOURCE_UNIT * grid.supply_mva, source_tolerance_mva(grid)
        self.unit: Floats = np.array([0.1, 1.0, source_unit, source_unit])[self.kind]
        tolerances = [VOLTAGE_TOLERANCE_PU, LOADING_TOLERANCE_PU, source_tolerance, source_tolerance]
        self.tolerance: Floats = np.array(tolerances)[self.kind] / self.unit
        """The excess from which a run counts a violation."""
        penalties = [VOLTAGE_EUR_PER_PU * grid.supply_mva, OVERLOAD_EUR_PER_PU * grid.supply_mva]
        self.eur_per_h: Floats = np.array([*penalties, *[SOURCE_EUR_PER_MVAH] * 2])[self.kind] * self.unit * count
        """A run's penalty for an excess of 1."""
        self.regulated = (self.kind == VOLTAGE) & (self.place >= network.pq)
        """Limits on a voltage that a source regulates."""
        # A source may be set to exactly its limit, and a range of no width leaves no room for a margin.
        room = (high - low)[origin].clip(min=0) / self.unit / 2
        self._room = np.where(self.regulated, 0.0, room)
        self.margin: Floats = np.minimum(self.tolerance / 10, room) * ~self.regulated
        """The margin that the safety step keeps from the limit, in `unit`."""
        self.of_sources = bool((self.kind >= SOURCE_P).any())
        starts = np.cumsum([0, network.size, len(network.on), len(network.source_node)])
        self._quantity = starts[self.kind] + self.place
        self._scale = self.sign / self.unit

    def tightened(self, margins: Floats) -> "Limits":
        """These limits, each moved inwards by its margin in `unit`, but not past the middle of its range.

        A voltage that a source regulates keeps its limits.
        """
        tight = copy.copy(self)
        tight.bound = self.bound - np.clip(margins, 0, self._room - self.margin) / self._scale
        return tight

    def excess(self, *quantities: Floats) -> Floats:
        """Each limit's excess, from node voltages and branch loadings in pu and, if `of_sources`, sources' P and Q."""
        return (np.concatenate(quantities)[self._quantity] - self.bound) * self._scale

    def is_peak(self, excess: Floats) -> np.ndarray:
        """For each limit, True unless it is a voltage limit whose excess is larger at a neighbouring node."""
        voltage, ends = np.flatnonzero(self.kind == VOLTAGE), self._network.ends[self._network.on]
        at = (self.sign[voltage] > 0).astype(np.int64), self.place[voltage]
        worst = np.full((2, self._network.size), -np.inf)
        np.maximum.at(worst, at, excess[voltage])
        nearby = worst.copy()
        for side in range(2):
            np.maximum.at(nearby[side], ends.ravel(), worst[side, ends[:, ::-1].ravel()])
        peak = np.ones(len(excess), bool)
        peak[voltage] = excess[voltage] >= nearby[at]
        return peak
