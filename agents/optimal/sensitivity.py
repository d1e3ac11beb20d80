"""The AC power flows of many steps, and the exact gradients of their exchange and their limits."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from agents.grid.areas import Area, connections
from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from agents.grid.objective import Excess, source_tolerance_mva
from agents.grid.tables import Grid
from agents.optimal.storage_units import TABLES
from agents.powerflow.flow import PowerFlow
from agents.powerflow.interface import Flows
from agents.powerflow.topology import TOPOLOGY

FAR_PU = -1.0
"""The excess of a limit that does not apply."""
UNIT_TABLES = ("sgen", "gen", "storage", *TABLES)
"""The tables of a plan's units: the dispatchable units, then the storage units."""


def unit_buses(grid: Grid) -> Ints:
    """The row of each unit's bus."""
    return grid.bus.rows(np.concatenate([grid[table].bus for table in UNIT_TABLES]))


@dataclass(frozen=True)
class LimitColumns:
    """What the columns of `excess_pu` are. Unbalance counts as a voltage."""

    is_voltage: Bools
    max_loading_pu: Floats
    edges: Ints
    """The pairs of limits of one kind at adjacent buses, each in both orders."""
    secondary: Bools
    """As in `Limits`."""

    @classmethod
    def of(cls, voltages: int, max_loading_pu: Floats, edges: Ints, secondary: Bools | None = None) -> Self:
        is_voltage = np.arange(voltages + len(max_loading_pu)) < voltages
        secondary = np.zeros(len(is_voltage), bool) if secondary is None else secondary
        return cls(
            is_voltage, np.append(np.ones(voltages), max_loading_pu), np.vstack([edges, edges[:, ::-1]]), secondary
        )


@dataclass(frozen=True)
class _Batch:
    """The solved steps of one switching state."""

    flow: PowerFlow
    steps: Ints
    s: Complexes
    v: Complexes
    currents: Complexes
    """(steps, branches, 2)."""


class PlanFlows:
    """The power flow of each step of a plan. `exchange_mw` is (steps,), and positive for an import.

    `excess_pu` is (steps, limits), and positive where a limit is violated. Limits are numbered: the buses' upper
    voltage limits, their lower ones, then the branches' loadings. `supplied` is (steps, units).
    """

    def __init__(self, area: Area, flow_of: Flows, plan: Signals) -> None:
        self._grid = grid = area.grid
        count, buses = len(plan["load.p_mw"]), len(grid.bus)
        self.solved: Bools = np.zeros(count, bool)
        self.exchange_mw: Floats = np.zeros(count)
        self.vm_pu: Floats = np.full((count, buses), np.nan)
        overload = np.full((count, len(grid.circuit.ends)), FAR_PU)
        self._batches = []
        states: dict[bytes, list[int]] = {}
        for step, state in enumerate(np.hstack([plan[key] for key in TOPOLOGY])):
            states.setdefault(state.tobytes(), []).append(step)
        for members in states.values():
            flow = cast(PowerFlow, flow_of({key: plan[key][members[0]] for key in TOPOLOGY}))
            network, found, start = flow.network, [], None
            for step in members:
                s, start = flow.solve({key: rows[step] for key, rows in plan.items()}, start)
                if start is not None:
                    found.append((step, s, start))
            if not found:
                continue
            steps, s, v = map(np.array, zip(*found, strict=True))
            at = v[:, network.ends]
            i = np.nan_to_num(network.y[:, :, 0] * at[:, :, :1] + network.y[:, :, 1] * at[:, :, 1:])
            losses = np.nansum((at * i.conj()).real, axis=(1, 2))
            drawn = np.abs(v[:, :-1]) ** 2 * network.shunt[:-1].real - s[:, :-1].real
            self.solved[steps], self.exchange_mw[steps] = True, losses + drawn.sum(axis=1)
            self.vm_pu[steps] = np.abs(v[:, network.bus_node])
            loading = (np.abs(i) * grid.circuit.percent).max(axis=2)
            overload[steps] = (loading - grid.max_loading_percent) / 100
            self._batches.append(_Batch(flow, steps, s, v, i))
        excess = np.hstack([self.vm_pu - grid.bus.max_vm_pu, grid.bus.min_vm_pu - self.vm_pu, overload])
        self.excess_pu: Floats = np.fmax(excess, FAR_PU)
        self._bus = unit_buses(grid)
        self.supplied: Bools = ~np.isnan(self.vm_pu[:, self._bus])

    @staticmethod
    def columns(grid: Grid) -> LimitColumns:
        """The columns of `excess_pu` on this grid."""
        buses, edges = len(grid.bus), connections(grid)
        return LimitColumns.of(2 * buses, grid.max_loading_percent / 100, np.vstack([edges, buses + edges]))

    def breaks_source_limits(self, plan: Signals) -> Bools:
        """For each step of the same `plan`, whether a source is beyond one of its limits."""
        grid, worst = self._grid, np.zeros(len(self.solved))
        limits = [(t.min_p_mw, t.max_p_mw, t.min_q_mvar, t.max_q_mvar) for t in (grid.ext_grid, grid.gen)]
        for batch in self._batches if np.isfinite(np.hstack(limits)).any() else ():
            for step, s, v in zip(batch.steps, batch.s, batch.v, strict=True):
                point = {key: rows[step] for key, rows in plan.items()}
                worst[step] = Excess.of(grid, point | batch.flow.results(point, s, v)).source_mva.max()
        return worst > source_tolerance_mva(grid) / 10

    def gradients(self, step: Ints, limit: Ints, bus: Ints | None = None) -> tuple[Complexes, Complexes]:
        """∂/∂P + j·∂/∂Q of the units' injections, or of those at the rows `bus`: of the exchange and of limits.

        `step` is sorted. One adjoint solution, Jᵀ·λ = ∂f/∂(θ, |v|), gives a function's gradient at all nodes.
        """
        bus = self._bus if bus is None else bus
        exchange_gradient = np.zeros((len(self.solved), len(bus)), complex)
        of_limits = np.zeros((len(step), len(bus)), complex)
        column = 1 + np.arange(len(step)) - np.searchsorted(step, step)
        for batch in self._batches:
            network, mine = batch.flow.network, np.flatnonzero(np.isin(step, batch.steps))
            at, free = np.searchsorted(batch.steps, step[mine]), network.pq + network.pv
            right_side = np.zeros((len(batch.steps), network.size + 1, 2, column[mine].max(initial=0) + 1))
            jacobian, right_side[..., 0] = _jacobian(batch)
            nodes, slopes = self._slopes(batch, at, limit[mine])
            for end in range(2):
                right_side[at, nodes[:, end], :, column[mine]] += slopes[:, end]
            factors = splu(jacobian, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01, relax=1, panel_size=1)
            found = factors.solve(right_side.reshape(-1, right_side.shape[-1]), "T").reshape(right_side.shape)
            found[:, free:, 0], found[:, network.pq :, 1] = 0, 0
            found[:, free:-1, 0, 0] = -1
            found = found[:, network.bus_node[bus]]
            exchange_gradient[batch.steps] = found[:, :, 0, 0] + 1j * found[:, :, 1, 0]
            of_limits[mine] = found[at, :, 0, column[mine]] + 1j * found[at, :, 1, column[mine]]
        return exchange_gradient, of_limits

    def _slopes(self, batch: _Batch, at: Ints, limit: Ints) -> tuple[Ints, Floats]:
        """The two nodes that each limit depends on, and its derivatives by their θ and |v|."""
        network, buses = batch.flow.network, len(self._grid.bus)
        nodes, slopes = np.zeros((len(limit), 2), int), np.zeros((len(limit), 2, 2))
        is_bus = limit < 2 * buses
        nodes[is_bus, 0] = network.bus_node[limit[is_bus] % buses]
        slopes[is_bus, 0, 1] = np.where(limit[is_bus] < buses, 1, -1)
        at, branch = at[~is_bus], limit[~is_bus] - 2 * buses
        i = batch.currents[at, branch] * self._grid.circuit.percent[branch]
        end = np.abs(i).argmax(axis=1)
        rotation = np.exp(-1j * np.angle(i[np.arange(len(end)), end])) * self._grid.circuit.percent[branch, end] / 100
        v = np.nan_to_num(batch.v[at[:, None], network.ends[branch]], nan=1.0)
        terms = rotation[:, None] * network.y[branch, end] * v
        nodes[~is_bus], slopes[~is_bus] = network.ends[branch], np.stack([-terms.imag, terms.real / np.abs(v)], -1)
        return nodes, slopes


def _jacobian(batch: _Batch) -> tuple[sparse.csc_matrix, Floats]:
    """∂(P, Q)/∂(θ, |v|) of all steps as one block diagonal, and the same derivatives of the slacks' power.

    A quantity that a source holds has a row and a column of the identity.
    """
    network, v, count = batch.flow.network, batch.v, len(batch.steps)
    width, (rows, columns, y) = 2 * network.size + 2, network.entries()
    merged = sparse.csr_matrix((y, (rows, columns))).tocoo()
    rows, columns, nodes = merged.row, merged.col, np.arange(network.size)
    terms = v[:, rows] * (merged.data * v[:, columns]).conj()
    s = np.add.reduceat(terms, np.searchsorted(rows, nodes), axis=1)
    own = s[:, rows] * (rows == columns)
    by_angle, by_magnitude = 1j * (own - terms), (own + terms) / np.abs(v[:, columns])
    values = np.hstack([by_angle.real, by_magnitude.real, by_angle.imag, by_magnitude.imag])
    rows = np.concatenate([2 * rows + part for part in (0, 0, 1, 1)])
    columns = np.concatenate([2 * columns + part for part in (0, 1, 0, 1)])
    held = (np.arange(network.size + 1)[:, None] >= [network.pq + network.pv, network.pq]).ravel()
    slack, of_slack = held[rows] & (rows % 2 == 0), np.zeros((count, width))
    np.add.at(of_slack.T, columns[slack], values[:, slack].T)
    kept, ones, shift = ~held[rows] & ~held[columns], np.flatnonzero(held), width * np.arange(count)[:, None]
    values = np.hstack([values[:, kept], np.ones((count, len(ones)))])
    places = [(np.append(place[kept], ones) + shift).ravel() for place in (rows, columns)]
    return sparse.csc_matrix((values.ravel(), places)), of_slack.reshape(count, -1, 2)
