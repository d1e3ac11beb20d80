"""The electrical distance between devices, and the groups of them that a plan moves together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import block_diag
from scipy.sparse.linalg import splu

from agents.grid.arrays import Floats, Ints
from agents.grid.tables import Grid
from agents.optimal.dispatchable_units import generator_range_mw
from agents.powerflow.topology import assemble, own_topology

DAMPING = 0.7
"""A factor on the bound of the losses of a change. Below 0.5 the iterations may oscillate; near 0.5 they are fewest."""


@dataclass(frozen=True)
class Groups:
    """Devices that move in groups. If the groups' active power changes by x, losses grow by up to about Σ active·x².

    `reactive` has the same coefficients for reactive power, and `size` is each device's rating in MVA.
    """

    members: Floats
    """The (devices, groups) membership matrix of 0 and 1."""
    weights: Floats
    """`members`, with each device's share of its group's size in place of 1."""
    size: Floats
    active: Floats
    reactive: Floats

    @classmethod
    def of(cls, members: Floats, size: Floats, resistance: Floats, common: float) -> Self:
        """`common` is the resistance that all share. Active power's losses in it are counted on the exchange."""
        total = size @ members + 1e-12
        active, reactive = (
            DAMPING * (size * (np.abs(r) @ size)) @ members / total**2 for r in (resistance - common, resistance)
        )
        weights = members * (size[:, None] + 1e-12)
        return cls(members, weights / weights.sum(axis=0), size, active, reactive)


def dispatchable_groups(grid: Grid, resistance: Floats, common: float, count: int) -> Groups:
    """At most 3·`count` groups of inverters, each generator alone, and `count` groups of batteries' reactive power."""
    sgen, storage, first = grid.sgen, grid.storage, len(grid.sgen) + len(grid.gen)
    inverters, batteries = sgen.sn_mva * sgen.controllable, storage.rating_mva * storage.controllable
    traits, n = np.array([np.nan_to_num(sgen.cost[:, 1]) / 10, sgen.firm]), len(sgen)
    members = block_diag(
        cluster(resistance[:n, :n], inverters, traits, 3 * count),
        np.eye(len(grid.gen)),
        cluster(resistance[first:, first:], batteries, np.zeros(0), count),
    )
    generators = np.ptp(generator_range_mw(grid), axis=0) * grid.gen.dispatchable
    return Groups.of(members, np.concatenate([inverters, generators, batteries]), resistance, common)


def storage_groups(grid: Grid, resistance: Floats, common: float, count: int) -> Groups:
    """At most `count` groups of batteries, each charger alone, and `count` groups of controllable heat pumps."""
    storage, pumps, n = grid.storage, grid.heat_pump, len(grid.storage)
    batteries = storage.sn_mva * storage.controllable
    span_h = (storage.max_e_mwh - storage.min_e_mwh + 1e-9) / (storage.sn_mva + 1e-9)
    traits = np.array([2 * np.log(span_h), 30 * storage.efficiency, storage.soc_percent / 100])
    of_batteries = cluster(resistance[:n, :n], batteries, traits, count)

    free, mwh_per_k = pumps.controllable, pumps.loss_mw_per_k * pumps.time_constant_h
    band_k = pumps.max_temperature_c - pumps.min_temperature_c
    traits = np.array(
        [pumps.sn_mva / pumps.loss_mw_per_k, pumps.time_constant_h, pumps.discomfort_eur_per_k_h / mwh_per_k]
    )
    traits = np.log(np.vstack([traits + 1e-6, band_k + 1])) / 2
    rows = n + len(grid.charger) + np.flatnonzero(free)
    clusters = cluster(resistance[np.ix_(rows, rows)], pumps.sn_mva[free], traits[:, free], count)
    of_pumps = np.zeros((len(pumps), clusters.shape[1]))
    of_pumps[free] = clusters
    if not free.all():
        of_pumps = np.column_stack([of_pumps, ~free])

    members = block_diag(of_batteries, np.eye(len(grid.charger)), of_pumps)
    return Groups.of(members, np.concatenate([batteries, grid.charger.sn_mva, pumps.sn_mva * free]), resistance, common)


def shared_resistance(grid: Grid, bus: Ints) -> Floats:
    """The resistive part R of the Z-bus among the bus rows `bus`, in pu. Injections lose about pᵀ·R·p + qᵀ·R·q."""
    network = assemble(grid, own_topology(grid))
    free, ends, y = network.pq + network.pv, network.ends[network.on], network.y[network.on, 0, 0]
    if not free or not len(bus):
        return np.zeros((len(bus), len(bus)))
    places = ends[:, [0, 0, 1, 1]].ravel(), ends[:, [0, 1, 0, 1]].ravel()
    laplacian = sparse.csc_matrix(((y[:, None] * [1, -1, -1, 1]).ravel(), places))
    unit = (np.arange(free)[:, None] == network.bus_node[bus]).astype(complex)
    z = np.vstack([splu(laplacian[:free, :free]).solve(unit), np.zeros(len(bus))])
    return z[np.minimum(network.bus_node[bus], free)].real.clip(min=0)


def cluster(resistance: Floats, size: Floats, attributes: Floats, count: int) -> Floats:
    """(devices, groups) of 0 and 1, by Ward's method on the resistance between two devices.

    Large devices are kept apart longer. So are those that differ in `attributes`: a difference of 1 counts
    as much as the two farthest devices.
    """
    if len(size) <= count:
        return np.eye(len(size))
    own = resistance.diagonal()
    distance = (own[:, None] + own - 2 * resistance).clip(min=0)
    distance = distance / max(distance.max(), 1e-12) + sum(
        (attribute[:, None] - attribute) ** 2 for attribute in attributes
    )
    distance *= size[:, None] * size / (size[:, None] + size + 1e-12)
    label = fcluster(linkage(np.sqrt(distance[np.triu_indices(len(size), 1)]), "ward"), count, "maxclust")
    return (label[:, None] == np.unique(label)).astype(float)
