"""First derivatives of the balanced power flow, with respect to the nodes' voltages and injections."""

import numpy as np

from agents.grid.arrays import Complexes, Floats, Ints
from agents.powerflow.differentials import Differentials, row_entries, stacked
from agents.powerflow.flow import PowerFlow
from agents.powerflow.limits import LOADING, SOURCE_P, VOLTAGE

ADJOINT_ITERATIONS = 6


class BalancedDerivatives:
    """The `Derivatives` of a `PowerFlow` at its solution `s` and `v`."""

    def __init__(self, flow: PowerFlow, s: Complexes, v: Complexes) -> None:
        self._flow, self._s, self._v = flow, s, v

    def of_limits(self, limits: Ints) -> Differentials:
        return of_limits(self._flow, self._v, limits)

    def across(self, limits: Ints) -> Differentials:
        return of_currents(self._flow, self._v, self._flow.limits.place[limits], 1j)

    def of_source_mw(self, sources: Ints) -> Differentials:
        flow = self._flow
        return of_node_powers(flow, self._v, flow.source_port[sources], flow.p_share[sources].astype(complex))

    def of_losses(self) -> Differentials:
        return of_losses(self._flow, self._v)

    def by_injections(self, functions: Differentials) -> Complexes:
        return by_injections(self._flow, self._v, functions, self._s)

    def loss_hessian(self, port: Ints, injection: Complexes) -> Floats:
        return _loss_hessian(self._flow, self._v, port, injection)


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
    own, (row, entry) = np.arange(len(nodes)), row_entries(starts, nodes)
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


def _loss_hessian(flow: PowerFlow, v: Complexes, node: Ints, injection: Complexes) -> Floats:
    """The losses are about iᴴ·R·i, for the currents i that are fed in and the Hermitian part R of the Z-bus."""
    nodes, which = np.unique(node, return_inverse=True)
    free = np.flatnonzero(nodes < flow.network.pq)
    units, z = np.zeros((flow.network.pq, len(nodes)), complex), np.zeros((len(nodes), len(nodes)), complex)
    units[nodes[free], free] = 1
    z[free] = flow.zbus.z.solve(units)[nodes[free]]
    current = (injection / v[node]).conj()
    by_node = (z + z.conj().T)[:, which] * current
    return current.real[:, None] * by_node.real[which] + current.imag[:, None] * by_node.imag[which]
