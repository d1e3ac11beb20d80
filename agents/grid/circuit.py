"""The grid's admittances, in a form from which any switching state can be assembled."""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Ints


@dataclass(frozen=True)
class Circuit:
    """The nodes, branches and switches of a grid, per unit on 1 MVA, so that a power in pu is a power in MW.

    Nodes are the rows of the bus table, then the inner nodes of three-winding transformers and wards.
    Branches are the lines, the transformers, the hv, mv and lv windings of three-winding transformers, then
    all other impedances.
    """

    live: Bools
    """Whether each node is in service."""
    shunt: Complexes
    """The shunt admittance at each node."""
    fixed_mva: Complexes
    """Injection that never changes: wards, motors, DC lines and the reactive power of batteries."""
    held_vm_pu: Floats
    """The voltage of an extended ward's inner source, or at an end of a DC line; NaN at other nodes."""

    ends: Ints
    """(branches, 2) nodes."""
    y: Complexes
    """(branches, 2, 2): the currents into both ends, from their voltages, at the grid's own taps."""
    in_service: Bools
    percent: Floats
    """(branches, 2): loading in percent for each pu of current at that end; 0 where it has no limit."""
    dc_susceptance: Floats
    shift_rad: Floats

    switch_branch: Ints
    """The branch that each switch opens; -1 for one between two buses."""
    switch_at: Ints
    """(switches, 2): the two nodes of a bus switch, or twice the end (0 or 1) of the branch."""

    def busbars(self, closed: Bools) -> Ints:
        """For each node, the number of its busbar: the lowest node that the `closed` bus switches couple it to."""
        return components(len(self.live), self.switch_at[(self.switch_branch < 0) & closed])


def components(count: int, ends: Ints) -> Ints:
    """For each of `count` nodes, the lowest node that the edges `ends` connect it to."""
    label = np.arange(count)
    while True:
        a, b = label[ends[:, 0]], label[ends[:, 1]]
        if np.array_equal(a, b):
            return label
        np.minimum.at(label, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(label, jumped := label[label]):
            label = jumped
