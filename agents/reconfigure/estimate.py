"""The constant-current model of a radial grid, which estimates the cost of every branch exchange at once.

Each node draws a fixed current, with the angle of its own voltage as reference. Closing an open edge and opening
another of its loop then adds one circulating current to that loop, which cancels the current of the edge that opens.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Ints, Signals
from agents.grid.objective import (
    KWH_PER_MWH,
    OVERLOAD_EUR_PER_PU,
    VOLTAGE_EUR_PER_PU,
    excess_vm_pu,
)
from agents.reconfigure.operating_point import slacks
from agents.reconfigure.problem import Problem
from agents.reconfigure.tree import Tree

HIGH_LOADING = 0.5
MIN_GAIN = 1e-9
"""The least saving that counts, as a share of the cost. A smaller one may be a rounding error."""


class Exchanges(NamedTuple):
    """The estimated cost of a state, and its branch exchanges with the best first. All costs are in EUR an hour."""

    cost: float
    close: Ints
    open: Ints
    change: Floats


class ConstantCurrentModel:
    """A problem's grid with the currents that its nodes draw at rated voltage. All values are per unit on 1 MVA."""

    def __init__(self, problem: Problem) -> None:
        self.graph = graph = problem.graph
        elements, grid, point = graph.elements, graph.elements.grid, problem.point
        self.loss_eur_per_mwh = KWH_PER_MWH * problem.prices.loss_eur_per_kwh
        self.closing_eur_per_h = problem.prices.operation_eur_per_h * graph.closing_operations

        def at_nodes(rows: Ints, values: np.ndarray | complex) -> Complexes:
            total = np.zeros(graph.size + 1, complex)
            np.add.at(total, graph.node[rows], values)
            return total[:-1]

        def power(table: str) -> Complexes:
            mva = point.get(f"{table}.p_mw", 0.0) + 1j * point.get(f"{table}.q_mvar", 0.0)
            return at_nodes(grid.bus.rows(grid[table].bus), mva)

        circuit, nodes, lines = grid.circuit, np.arange(len(graph.node)), len(grid.line)
        self.load_mva = sum(map(power, ("load", "charger", "heat_pump")), -at_nodes(nodes, circuit.fixed_mva))
        scheduled_mw = point["gen.p_mw"] * point["gen.in_service"] * ~grid.gen.slack
        self.generation_mva = power("sgen") - power("storage") + at_nodes(grid.bus.rows(grid.gen.bus), scheduled_mw)
        charging = circuit.y[:lines].sum(axis=-1) * point["line.in_service"][:, None]
        self._shunt = at_nodes(nodes, circuit.shunt) + at_nodes(circuit.ends[:lines], charging)
        self.drawn = (self.load_mva - self.generation_mva).conj() + self._shunt
        """The current that each node draws."""

        rise = np.append(elements.rise_pu, 0.0)
        rise[lines : lines + len(grid.trafo)] += grid.trafo.lift_pu * (point["trafo.tap_pos"] - grid.trafo.tap_pos)
        self.rise_pu, is_source = rise[graph.element], graph.element < 0
        self.rise_pu[is_source] = slacks(grid, point)[1][graph.source[is_source]]
        self.rating_pu = graph.rating_pu
        self._bus_node = graph.node[: len(grid.bus)]
        low, high = np.full(graph.size + 1, -np.inf), np.full(graph.size + 1, np.inf)
        np.fmax.at(low, self._bus_node, grid.bus.min_vm_pu)
        np.fmin.at(high, self._bus_node, grid.bus.max_vm_pu)
        self.min_vm_pu, self.max_vm_pu = low[:-1], high[:-1]
        self._voltage_eur = VOLTAGE_EUR_PER_PU * grid.supply_mva * at_nodes(nodes[: len(grid.bus)], 1).real
        self._overload_eur = OVERLOAD_EUR_PER_PU * grid.supply_mva

    def fitted(self, tree: Tree, results: Signals) -> Self:
        """The model with the currents of this state's power flow, whose voltages and high loadings it then matches."""
        vm_pu = np.full(self.graph.size + 1, np.nan)
        vm_pu[self._bus_node] = results["bus.vm_pu"]
        vm_pu = vm_pu[:-1]
        model, known = copy.copy(self), np.nan_to_num(vm_pu, nan=1.0)
        model.drawn = (self.load_mva - self.generation_mva).conj() / known + self._shunt * known
        current, estimated_pu = model.flow(tree)
        error = np.nan_to_num(vm_pu[tree.node] - estimated_pu)
        model.rise_pu = self.rise_pu.copy()
        model.rise_pu[tree.edge[1:]] += (tree.direction * (error - error[tree.parent]))[1:]
        loading = np.concatenate([results["line.loading_percent"], results["trafo.loading_percent"], [0.0]]) / 100
        loading = loading[self.graph.element[tree.edge].clip(max=len(loading) - 1)]
        high = (loading > HIGH_LOADING) & (np.abs(current) > HIGH_LOADING * self.rating_pu[tree.edge])
        model.rating_pu = self.rating_pu.copy()
        model.rating_pu[tree.edge[high]] = np.abs(current[high]) / loading[high]
        return model

    def flow(self, tree: Tree) -> tuple[Complexes, Floats]:
        """The current into each place of the tree, and its voltage."""
        current = tree.below(self.drawn[tree.node]) * (tree.places > 0)
        drop = (self.graph.z_pu[tree.edge] * current).real
        return current, tree.above(tree.direction * self.rise_pu[tree.edge] - drop)

    def exchanges(self, tree: Tree, more: int = 8) -> Exchanges:
        """The cost of the state, the exchanges that may lower it, and the next `more` exchanges in the ranking."""
        graph, (current, vm_pu) = self.graph, self.flow(tree)
        z_pu, tie_z_pu = graph.z_pu[tree.edge], graph.z_pu[tree.open]
        penalty = float(self._penalty(tree, current, vm_pu))
        losses_mw = z_pu.real @ np.abs(current) ** 2
        cost = self.loss_eur_per_mwh * losses_mw + self.closing_eur_per_h @ (tree.state * 1.0 - graph.closed) + penalty

        loop, place = np.nonzero(tree.loops * graph.free[tree.edge])
        side = tree.loops[loop, place]
        added = -side * current[place]
        drop, resistance = tree.loops @ (z_pu.real * current), np.abs(tree.loops) @ z_pu.real + tie_z_pu.real
        more_mw = 2 * (added.conj() * drop[loop]).real + np.abs(added) ** 2 * resistance[loop]
        operations = self.closing_eur_per_h[tree.open[loop]] - self.closing_eur_per_h[tree.edge[place]]
        change = self.loss_eur_per_mwh * more_mw + operations

        # An exchange cannot save more in penalties than the whole present penalty.
        promising = np.argsort(change, kind="stable")[: np.count_nonzero(change < penalty) + more]
        loop, place, side, added, change = (each[promising] for each in (loop, place, side, added, change))
        tie, rows, (first, second) = tree.open[loop], np.arange(len(loop)), tree.open_ends[loop].T
        after_pu = vm_pu - (added[:, None] * tree.above(z_pu * tree.loops)[loop]).real
        gap_pu = after_pu[rows, first] + self.rise_pu[tie] - (tie_z_pu[loop] * added).real - after_pu[rows, second]
        moved = (tree.places >= place[:, None]) & (tree.places < tree.end[place, None])
        after_pu -= (side * gap_pu)[:, None] * moved
        change += self._penalty(tree, current + added[:, None] * tree.loops[loop], after_pu) - penalty
        change += self._overload_eur * (np.abs(added) / self.rating_pu[tie] - graph.limit[tie]).clip(min=0)
        order = np.argsort(change, kind="stable")
        return Exchanges(float(cost), tie[order], tree.edge[place[order]], change[order])

    def _penalty(self, tree: Tree, current: Complexes, vm_pu: Floats) -> Floats:
        graph, node = self.graph, tree.node
        overload = (np.abs(current) / self.rating_pu[tree.edge] - graph.limit[tree.edge]).clip(min=0).sum(-1)
        excess = excess_vm_pu(vm_pu, self.min_vm_pu[node], self.max_vm_pu[node])
        return self._overload_eur * overload + excess @ self._voltage_eur[node]

    def descend(self, state: Bools, visited: set[bytes]) -> tuple[float, Bools] | None:
        """The local optimum that the best exchanges lead to, with its cost. None if it meets a `visited` state."""
        while state.tobytes() not in visited:
            visited.add(state.tobytes())
            found = self.exchanges(tree := Tree(self.graph, state))
            if not len(found.change) or found.change[0] >= -MIN_GAIN * abs(found.cost):
                return found.cost, state
            state = tree.exchanged(found.close[0], found.open[0])
        return None

    def local_optima(self, starts: list[Bools]) -> list[tuple[float, Bools]]:
        """The different local optima that these states lead to, each with its cost, and the best first."""
        visited: set[bytes] = set()
        return sorted(filter(None, (self.descend(start, visited) for start in starts)), key=lambda each: each[0])
