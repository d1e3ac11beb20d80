"""The buses and lines at which a detailed feeder first reaches its limits.

A feeder that is drawn from a map has many buses that only join two pieces of cable, and dead ends without any device.
Their limits repeat those of their neighbours, so an optimisation adds them last. The *skeleton* is the rest.
"""

from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Bools, Ints
from agents.grid.circuit import components
from agents.grid.objective import BRANCHES
from agents.grid.phases import DEVICE_TABLES
from agents.grid.tables import Grid


@dataclass(frozen=True)
class Skeleton:
    """The grid without its dead ends, and with each chain of lines as one."""

    buses: Bools
    """The junctions, and the buses with anything but lines or with a band of their own."""
    branches: Bools
    """A mask over the tables of `BRANCHES`: each transformer, and the weakest line of each chain."""
    edges: Ints
    """(n, 2): the pairs of these buses that a chain, another branch or a bus switch joins."""


def skeleton_of(grid: Grid) -> Skeleton:
    """The skeleton of a grid with all its lines, whatever their switching state."""
    circuit, count, ends = grid.circuit, len(grid.circuit.live), grid.circuit.ends[: len(grid.line)]
    others = np.vstack([circuit.ends[len(ends) :], circuit.switch_at[circuit.switch_branch < 0]])
    band = np.column_stack([grid.bus.min_vm_pu, grid.bus.max_vm_pu])
    kept = np.zeros(count, bool)
    kept[others] = kept[ends[(band[ends[:, 0]] != band[ends[:, 1]]).any(axis=1)]] = True
    for name in (*DEVICE_TABLES, "shunt", "ext_grid", "switch"):
        kept[grid.bus.rows(grid[name].bus)] = True

    used = np.ones(len(ends), bool)
    while True:
        degree = np.bincount(ends[used].ravel(), minlength=count)
        if not (dead_end := used & ((degree == 1) & ~kept)[ends].any(axis=1)).any():
            break
        used &= ~dead_end
    kept |= degree > 2

    # Lines are numbered after the buses, and each is joined to the buses at its ends that are not kept.
    line, end = np.nonzero(used[:, None] & ~kept[ends])
    chain = components(count + len(ends), np.column_stack([ends[line, end], count + line]))[count:]
    weakness = circuit.percent[: len(ends), 0] / grid.line.max_loading_percent
    order = np.flatnonzero(used)[np.argsort(-weakness[used], kind="stable")]
    branches = np.arange(sum(len(grid[name]) for name in BRANCHES)) >= len(ends)
    branches[order[np.unique(chain[order], return_index=True)[1]]] = True

    line, end = np.nonzero(used[:, None] & kept[ends])
    edges = np.vstack([ends[line, end][np.argsort(chain[line], kind="stable")].reshape(-1, 2), others])
    return Skeleton(kept[: len(grid.bus)], branches, edges[edges.max(axis=1) < len(grid.bus)])
