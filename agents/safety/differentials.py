"""First derivatives of the grid's quantities with respect to the nodes' voltages and injections, as sparse rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents.grid.arrays import Complexes, Floats, Ints
from agents.powerflow.flow import PowerFlow
from agents.powerflow.limits import LOADING, SOURCE_P, VOLTAGE

ADJOINT_ITERATIONS = 6


@dataclass(frozen=True)
class Differentials:
    """The differentials of `count` real functions.

    df[row] is the sum of Re(by_voltage·dv[node] + by_injection·ds[node]).

    v is in pu and s in MVA. The four arrays have one entry a term.
    """

    count: int
    row: Ints
    node: Ints
    by_voltage: Complexes
    by_injection: Complexes

    def combined(self, count: int, rows: Ints, factors: Floats) -> "Differentials":
        """`count` new functions. Each old one, times its factor, is added to the one that `rows` names."""
        factor = factors[self.row]
        return Differentials(count, rows[self.row], self.node, self.by_voltage * factor, self.by_injection * factor)

    def summed(self, factors: Floats) -> "Differentials":
        """One function: the sum of all, each times its factor."""
        return self.combined(1, np.zeros(self.count, np.int64), factors)


def stacked(parts: Sequence[Differentials]) -> Differentials:
    """The functions of all parts, in order."""
    starts = np.cumsum([0, *(part.count for part in parts)])
    terms = [(p.row + start, p.node, p.by_voltage, p.by_injection) for p, start in zip(parts, starts, strict=False)]
    return Differentials(int(starts[-1]), *map(np.concatenate, zip(*terms, strict=True)))


def of_limits(flow: PowerFlow, v: Complexes, limits: Ints) -> Differentials:
    """The differentials of the excess of these entries of `flow.limits`, at the node voltages `v`."""
    kind, place = flow.limits.kind[limits], flow.limits.place[limits]
    voltages, loadings, sources = (np.flatnonzero(k) for k in (kind == VOLTAGE, kind == LOADING, kind >= SOURCE_P))
    node = place[voltages]
    parts = [
        Differentials(len(node), np.arange(len(node)), node, v[node].conj() / np.abs(v[node]), 0j * node),
        of_currents(flow, v, place[loadings]),
    ]
    if len(sources):
        source, active = place[sources], kind[sources] == SOURCE_P
        share = np.where(active, flow.p_share[source], -1j * flow.q_share[source])
        parts.append(of_node_powers(flow, v, flow.network.source_node[source], share))
    order = np.concatenate([voltages, loadings, sources])
    return stacked(parts).combined(len(limits), order, (flow.limits.sign[limits] / flow.limits.unit[limits])[order])


def of_currents(flow: PowerFlow, v: Complexes, branches: Ints, direction: complex = 1) -> Differentials:
    """The differentials of each branch's loading in pu, at its more loaded end.

    With `direction` 1j, they are those of the current's quadrature component.
    """
    ends, rows = flow.network.ends[branches], np.arange(len(branches))
    y = flow.network.y[branches] * flow.grid.circuit.percent[branches, :, None] / 100
    current = (y * v[ends][:, None]).sum(axis=2)
    end = np.abs(current).argmax(axis=1)
    weights = (y[rows, end] * direction * np.exp(-1j * np.angle(current[rows, end]))[:, None]).ravel()
    return Differentials(len(rows), rows.repeat(2), ends.ravel(), weights, 0 * weights)


def of_node_powers(flow: PowerFlow, v: Complexes, nodes: Ints, factors: Complexes) -> Differentials:
    """The differentials of Re(factor · S), where S = v·conj(Y·v) − s is the MVA that a source at the node supplies."""
    starts, columns, values = flow.admittance_rows
    counts, own = starts[nodes + 1] - starts[nodes], np.arange(len(nodes))
    row = own.repeat(counts)
    entry = np.arange(len(row)) + (starts[nodes] - (np.cumsum(counts) - counts))[row]
    return Differentials(
        len(nodes),
        np.concatenate([own, row]),
        np.concatenate([nodes, columns[entry]]),
        np.concatenate(
            [factors * flow.node_currents(v)[nodes].conj(), (factors * v[nodes]).conj()[row] * values[entry]]
        ),
        np.concatenate([-factors, 0j * row]),
    )


def of_losses(flow: PowerFlow, v: Complexes) -> Differentials:
    """The differential of the grid's losses in MW, which are the sum of Re(v·conj(Y·v)) over all nodes."""
    size = flow.network.size
    powers = of_node_powers(flow, v, np.arange(size), np.ones(size, complex))
    return Differentials(1, 0 * powers.row, powers.node, powers.by_voltage, 0 * powers.by_voltage)


def by_injections(flow: PowerFlow, v: Complexes, functions: Differentials, s: Complexes | None = None) -> Complexes:
    """The (nodes + 1, functions) sensitivities to injections: df = Re(result·ds), at constant source voltages.

    It is the adjoint of dv = Z·conj(d(s / v)). Without the injections `s`, all other currents are taken as constant.
    """
    pq, at = flow.network.pq, (functions.node, functions.row)
    weights, result = np.zeros((2, len(v), functions.count), complex)
    np.add.at(weights, at, functions.by_voltage)
    np.add.at(result, at, functions.by_injection)
    solve, weights, free = flow.zbus.z_transposed.solve, weights[:pq], v[:pq, None]
    adjoint = solve(weights)
    if s is not None:
        response = s[:pq, None] / free**2
        for _ in range(ADJOINT_ITERATIONS):
            adjoint = solve(weights - adjoint.conj() * response)
    result[:pq] += adjoint.conj() / free
    return result
