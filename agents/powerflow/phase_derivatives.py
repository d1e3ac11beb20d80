"""First derivatives of the three-phase power flow.

A connection with the voltage u across it draws the current i = y(s, |u|)·u, whose change is α·du + β·conj(du) + γ,
where γ comes from the change of its power. With du = −Z·di, the changes are a fixed point, as the power flow itself is.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from agents.grid.arrays import Complexes, Floats, Ints
from agents.grid.phases import PHASES
from agents.powerflow.differentials import Differentials, of_rows, stacked
from agents.powerflow.limits import LOADING, SOURCE_P, SOURCE_Q, UNBALANCE, VOLTAGE
from agents.powerflow.phase_quantities import POSITIVE
from agents.powerflow.three_phase_flow import ThreePhaseFlow

MAX_ITERATIONS, TOLERANCE = 20, 1e-3
"""They end the fixed-point iteration. The tolerance is a share of each column's largest entry."""
_VOLTAGE_STEP = 1e-6


class PhaseDerivatives:
    """The `Derivatives` of a `ThreePhaseFlow` at its solution `s` and `v`."""

    def __init__(self, flow: ThreePhaseFlow, s: Complexes, v: Complexes) -> None:
        self._flow, self._v, solver = flow, v, flow.solver
        powers, self._source_vm_pu = flow.parts(s)
        self._u = u = solver.across(v)
        with np.errstate(all="ignore"):
            below, above = (solver.admittances(powers, u * (1 + side * _VOLTAGE_STEP)) for side in (-1, 1))
            per_mva = solver.admittances(np.full(len(u), 1 + 1j), u)
        half_slope = (above - below) / (4 * _VOLTAGE_STEP)
        self._alpha = ((above + below) / 2 - solver.base_admittance + half_slope)[:, None]
        self._beta = (half_slope * np.exp(2j * np.angle(u)))[:, None]
        fed_in = solver.phases.connections.share * u
        self._per_mw, self._per_mvar = (per_mva.real * fed_in)[:, None], (1j * per_mva.imag * fed_in)[:, None]
        """The current that each connection feeds in for 1 MW, and for 1 Mvar, of its device."""

    def of_limits(self, limits: Ints) -> Differentials:
        return self._of_limits(limits, 1)

    def across(self, limits: Ints) -> Differentials:
        return self._of_limits(limits, 1j)

    def _of_limits(self, limits: Ints, direction: complex) -> Differentials:
        all_limits, quantities, v = self._flow.limits, self._flow.quantities, self._v
        kind, place = all_limits.kind[limits], all_limits.place[limits]
        members = [np.flatnonzero(kind == each) for each in (VOLTAGE, LOADING, UNBALANCE, SOURCE_P, SOURCE_Q)]
        voltages, loadings, buses, active, reactive = (place[each] for each in members)
        phasors = quantities.phasors(v)
        parts = [of_rows(quantities.voltages, voltages, direction * along(phasors[voltages]))]
        if len(loadings):
            conductors = quantities.most_loaded(v, loadings)
            per_unit = self._flow.solver.phases.conductors.percent[conductors] / 100
            turns = along((quantities.currents @ v[:-1])[conductors])
            parts.append(of_rows(quantities.currents, conductors, direction * per_unit * turns))
        if len(buses):
            # d(|n| / |p|) = (d|n| − |n| / |p| · d|p|) / |p|, for the negative and the positive sequence.
            negative, positive = (each[buses, None] for each in quantities.sequences(phasors))
            weights = along(negative) * POSITIVE.conj() - np.abs(negative / positive) * along(positive) * POSITIVE
            rows = len(PHASES) * buses[:, None] + np.arange(len(PHASES))
            each = of_rows(quantities.voltages, rows.ravel(), (direction * weights / np.abs(positive)).ravel())
            parts.append(each.combined(len(buses), np.arange(len(buses)).repeat(len(PHASES)), np.ones(rows.size)))
        parts += [
            self._of_sources(sources, factor) for sources, factor in ((active, 1), (reactive, -1j)) if len(sources)
        ]
        order = np.concatenate(members)
        return stacked(parts).combined(len(limits), order, (all_limits.sign / all_limits.unit)[limits][order])

    def of_source_mw(self, sources: Ints) -> Differentials:
        return self._of_sources(sources, 1)

    def _of_sources(self, sources: Ints, factor: complex) -> Differentials:
        """The differentials of Re(factor · S), where S = −Σ v·conj(i) over the conductors of an external grid."""
        quantities, solver = self._flow.quantities, self._flow.solver
        function, which = np.nonzero(sources[:, None] == quantities.source_of)
        conductors, each = quantities.source_conductors[which], np.arange(len(which))
        node = solver.network.conductor_node[conductors]
        i = solver.currents(self._v, self._source_vm_pu)[conductors] if len(which) else 0j * which
        parts = [
            Differentials(len(each), each, node, -factor * i.conj(), 0j * each),
            of_rows(quantities.currents, conductors, -(factor * self._v[node]).conj()),
        ]
        return stacked(parts).combined(len(sources), np.tile(function, 2), np.ones(2 * len(each)))

    def of_losses(self) -> Differentials:
        y, v = self._flow.quantities.passive_admittance, self._v[:-1]
        weights, nodes = (y @ v).conj() + y.T @ v.conj(), np.arange(len(v))
        return Differentials(1, 0 * nodes, nodes, weights, 0 * weights)

    def by_injections(self, functions: Differentials) -> Complexes:
        flow, kept = self._flow, functions.node < self._flow.size
        entries = functions.by_voltage[kept], (functions.row[kept], functions.node[kept])
        direct = flow.impedances.of_functions(csr_array(entries, (functions.count, flow.size)))
        adjoint = _fixed_point(
            direct,
            lambda x: direct - flow.impedances.across(self._alpha * x + (self._beta * x).conj(), transposed=True),
        )
        result = np.zeros((flow.ports, functions.count), complex)
        np.add.at(result, flow.connection_port, (adjoint * self._per_mw).real - 1j * (adjoint * self._per_mvar).real)
        return result

    def loss_hessian(self, port: Ints, injection: Complexes) -> Floats:
        """The losses are about iᴴ·R·i, for the currents i that are fed in and the Hermitian part R of Z."""
        i = (self._flow.connection_port[:, None] == port) * self._currents(injection)
        used = np.flatnonzero(i.any(axis=1))
        half = (csr_array(i[used].conj().T) @ self._flow.impedances.across(i)[used]).real
        return half + half.T

    def voltage_changes(self, injected_mva: Complexes, at_nodes: Complexes) -> Complexes:
        """The (nodes + 1, causes) changes of `v[:-1]`.

        Each cause feeds in its column of the (ports, causes) `injected_mva`, and of the currents `at_nodes`.
        """
        flow, network = self._flow, self._flow.solver.network
        dv, fed = np.zeros_like(at_nodes), at_nodes.any(axis=0)
        dv[:-1, fed] = flow.solver.factors.solve(at_nodes[:-1, fed])
        du, direct = dv[network.from_node] - dv[network.to_node], self._currents(injected_mva[flow.connection_port])

        def answer(i: Complexes) -> Complexes:
            across = du + flow.impedances.across(i)
            return direct - self._alpha * across - self._beta * across.conj()

        dv[:-1] += flow.impedances.at_nodes(_fixed_point(answer(direct), answer))
        return dv

    def _currents(self, mva: Complexes) -> Complexes:
        return self._per_mw * mva.real + self._per_mvar * mva.imag


def along(phasors: Complexes) -> Complexes:
    """The factors that turn each phasor onto the real axis."""
    return np.exp(-1j * np.angle(phasors))


def _fixed_point(x: Complexes, mapping: Callable[[Complexes], Complexes]) -> Complexes:
    """Iterates from `x`. Near voltage collapse the changes do not shrink, and it stops at the last one that did."""
    size, last = np.abs(x).max(axis=0, initial=1e-300), np.inf
    for _ in range(MAX_ITERATIONS):
        after = mapping(x)
        if not (change := (np.abs(after - x) / size).max(initial=0)) < last:
            break
        x, last = after, change
        if change < TOLERANCE:
            break
    return x
