"""Loads of constant current and constant impedance (the ZIP model), as pandapower's `runpp` treats them.

It averages the shares of a bus's loads, and applies them to the bus's net demand, with its inverters and batteries.
"""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Array, Complexes, Floats, Ints
from agents.grid.tables import Grid

SHARES = ("const_i_p", "const_z_p", "const_i_q", "const_z_q")


def zip_factor(current_share: Array, impedance_share: Array, vm_pu: Array) -> Array:
    """The power at `vm_pu`, as a multiple of that at rated voltage. The shares are from 0 to 1."""
    return 1 + current_share * (vm_pu - 1) + impedance_share * (vm_pu * vm_pu - 1)


@dataclass(frozen=True)
class NodeShares:
    """For each node, the shares of its P and Q that have constant current and constant impedance."""

    const_i_p: Floats
    const_z_p: Floats
    const_i_q: Floats
    const_z_q: Floats

    def at_voltage(self, s: Complexes, vm_pu: Floats) -> Complexes:
        """What the injections `s` at rated voltage become at `vm_pu`. Both are for the first `len(s)` nodes."""
        i_p, z_p, i_q, z_q = (getattr(self, name)[: len(s)] for name in SHARES)
        return s.real * zip_factor(i_p, z_p, vm_pu) + 1j * s.imag * zip_factor(i_q, z_q, vm_pu)


def node_shares(grid: Grid, bus_node: Ints, size: int) -> NodeShares | None:
    """The shares of each of the `size` supplied nodes. None if all loads have constant power."""
    load = grid.load
    own = np.array([getattr(load, name) for name in SHARES]) * load.in_service
    if not own.any():
        return None
    rows = grid.bus.rows(load.bus)
    counts = np.bincount(rows, load.in_service, len(grid.bus))
    means = np.array([np.bincount(rows, each, len(grid.bus)) for each in own]) / counts.clip(min=1)
    # Of coupled buses with loads, pandapower takes the shares of the last one in the order of a Python set.
    buses = grid.bus.rows(np.array(list(set(load.bus.tolist()))))
    buses, shares = buses[counts[buses] > 0], np.zeros((len(SHARES), size + 1))
    shares[:, bus_node[buses]] = means[:, buses]
    return NodeShares(*shares[:, :size])
