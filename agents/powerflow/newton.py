"""Newton-Raphson by lightsim2grid, for grids with generators and for steps near voltage collapse."""

import numpy as np
from lightsim2grid.algorithm import NRSing_KLU
from scipy import sparse
from scipy.sparse.linalg import spsolve

from agents.grid.arrays import Complexes, Floats
from agents.grid.circuit import Circuit
from agents.powerflow.topology import Network
from agents.powerflow.zbus import TOLERANCE_PU

MAX_ITERATIONS = 30


class Newton:
    """The Newton-Raphson power flow of one switching state."""

    def __init__(self, circuit: Circuit, network: Network) -> None:
        self._circuit, self._network = circuit, network
        rows, columns, values = network.entries()
        self._y = sparse.csc_matrix((values, (rows, columns)), shape=(network.size, network.size))
        self._pq, self._pv, self._slacks = np.split(
            np.arange(network.size, dtype=np.int32), [network.pq, network.pq + network.pv]
        )
        self._weights = np.zeros(network.size)
        self._weights[self._slacks] = 1 / len(self._slacks)
        # A mismatch cannot be computed more finely than the rounding of its largest term.
        self.tolerance_mva = max(1e-8, 1e-13 * float(np.abs(values).max()))

    def solve(
        self, s: Complexes, held: Complexes, start: Complexes | None, gen_mw: Floats | None = None
    ) -> Complexes | None:
        """The voltages of all supplied nodes in pu, or None. The arguments are those of `PowerFlow.voltages`."""
        size, pq, shares = self._network.size, self._network.pq, self._network.shares
        if shares is None:
            return self._at_constant_power(self._y, s, held, start)
        # Loads of constant impedance become admittances. Those of constant current are found by iteration.
        s, vm = s[:size], np.append(np.ones(pq) if start is None else np.abs(start[:pq]), np.abs(held))
        demand = np.append(s[:pq], np.zeros(size - pq)) if gen_mw is None else s - gen_mw[:size]
        impedance = demand.real * shares.const_z_p + 1j * demand.imag * shares.const_z_q
        y = (self._y - sparse.diags(impedance.conj())).tocsc()
        for _ in range(MAX_ITERATIONS):
            rest = s - demand + shares.at_voltage(demand, vm) - impedance * vm**2
            if (start := self._at_constant_power(y, rest, held, start)) is None:
                return None
            before, vm = vm, np.abs(start)
            if np.abs(vm - before).max() < TOLERANCE_PU:
                return start
        return None

    def _at_constant_power(
        self, y: sparse.csc_matrix, s: Complexes, held: Complexes, start: Complexes | None
    ) -> Complexes | None:
        """If it does not converge from `start`, it starts again as `runpp` does, from the angles of a DC power flow."""
        size, pq, pv = self._network.size, self._network.pq, self._network.pv
        if start is not None:
            v = np.concatenate([start[:pq], held])
            v[pq : pq + pv] *= np.exp(1j * np.angle(start[pq : pq + pv]))
            if (solved := self._iterate(y, s[:size], v)) is not None:
                return solved
        vm = np.concatenate([np.full(pq, np.abs(held).mean()), np.abs(held)])
        return self._iterate(y, s[:size], vm * np.exp(1j * self._dc_angles(s[:size].real, np.angle(held[pv:]))))

    def _iterate(self, y: sparse.csc_matrix, s: Complexes, v: Complexes) -> Complexes | None:
        # A new solver each time: one that is kept reuses its pivots, so its rounding depends on earlier calls.
        solver = NRSing_KLU()
        nodes = self._slacks, self._weights, self._pv, self._pq
        solved = solver.compute_pf(y, v, s, *nodes, MAX_ITERATIONS, self.tolerance_mva)
        return solver.get_V().copy() if solved else None

    def _dc_angles(self, p: Floats, slack_rad: Floats) -> Floats:
        network = self._network
        ends, b = network.ends[network.on], self._circuit.dc_susceptance[network.on]
        branches, free = np.arange(len(ends)), network.pq + network.pv
        incidence = sparse.csr_matrix(
            (np.tile([1.0, -1.0], len(ends)), (np.repeat(branches, 2), ends.ravel())),
            shape=(len(ends), network.size),
        )
        matrix = (incidence.T @ sparse.diags(b) @ incidence).tocsc()
        p = p - network.shunt[:-1].real + incidence.T @ (b * self._circuit.shift_rad[network.on])
        angles = spsolve(matrix[:free, :free], p[:free] - matrix[:free, free:] @ slack_rad)
        return np.concatenate([angles, slack_rad])
