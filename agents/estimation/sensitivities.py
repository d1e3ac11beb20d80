"""How the grid's voltages and flows respond to a few hundred causes: changes of power, and of lines' impedances."""

import numpy as np

from agents.grid.arrays import Complexes, Floats
from agents.powerflow.flow import PowerFlow

ITERATIONS = 4
"""The fixed-point iterations for the response of constant-power loads. Each cuts the error about tenfold."""


class Sensitivities:
    """The linearised power flow at the injections `s` and the voltages `v`. Results have a column for each cause.

    A cause changes the injections by its column of `injected_mva`, which is (nodes + 1, causes), and the logarithm of
    the lines' series impedances by its column of `log_impedance`, which is (lines, causes).
    """

    def __init__(
        self, flow: PowerFlow, s: Complexes, v: Complexes, injected_mva: Complexes, log_impedance: Floats
    ) -> None:
        network, lines, v = flow.network, len(log_impedance), np.nan_to_num(v)
        ends, y = network.ends, network.y
        # A higher impedance acts as a current that is fed in at the line's start and drawn at its end.
        current_drop = (-y[:lines, 0, 1] * (v[ends[:lines, 0]] - v[ends[:lines, 1]]))[:, None] * log_impedance
        at, causes = np.nonzero(log_impedance)
        fed_in = np.zeros_like(injected_mva)
        np.add.at(fed_in, (ends[at, 0], causes), current_drop[at, causes])
        np.subtract.at(fed_in, (ends[at, 1], causes), current_drop[at, causes])
        solve = _by_jacobian if network.pv else _by_zbus
        dv = solve(flow, s, v, injected_mva + v[:, None] * fed_in.conj())

        at_ends = dv[ends[:, 0]], dv[ends[:, 1]]
        di = np.array([y[:, end, 0, None] * at_ends[0] + y[:, end, 1, None] * at_ends[1] for end in range(2)])
        di[0, :lines] -= current_drop
        di[1, :lines] += current_drop
        i, branches = flow.currents(v), np.arange(len(ends))
        end = (np.abs(i) * flow.grid.circuit.percent.T).argmax(axis=0)
        along = np.exp(-1j * np.angle(i[end, branches])) * flow.grid.circuit.percent[branches, end]

        self.vm_pu: Floats = (np.exp(-1j * np.angle(v))[:, None] * dv).real
        """The change of each node's voltage."""
        self.loading_percent: Floats = (along[:, None] * di[end, branches]).real
        """The change of the loading of each branch of `Circuit`."""
        self.branch_mva: Complexes = at_ends[0] * i[0, :, None].conj() + v[ends[:, 0], None] * di[0].conj()
        """The change of the power into the first end of each branch."""

        nodes = network.source_node
        drawn = network.shunt[nodes, None] * dv[nodes]
        for side in range(2):
            source, branch = np.nonzero(nodes[:, None] == ends[:, side])
            np.add.at(drawn, source, di[side, branch])
        current = np.append(flow.node_currents(v), 0)[nodes, None]
        supplied = dv[nodes] * current.conj() + v[nodes, None] * drawn.conj() - injected_mva[nodes]
        self.source_mw: Floats = supplied.real * flow.p_share[:, None]
        """The change of what each source feeds in: the external grids, then the generators."""
        self.source_mvar: Floats = supplied.imag * flow.q_share[:, None]
        self._flow = flow

    def of_results(self) -> dict[str, Floats]:
        """The sensitivities of the signals in `PowerFlow.results` that a meter can measure."""
        grid = self._flow.grid
        lines, trafos = slice(len(grid.line)), slice(len(grid.line), len(grid.line) + len(grid.trafo))
        outer = len(grid.ext_grid)
        return {
            "bus.vm_pu": self.vm_pu[self._flow.network.bus_node],
            "ext_grid.p_mw": self.source_mw[:outer],
            "ext_grid.q_mvar": self.source_mvar[:outer],
            "gen.q_mvar": self.source_mvar[outer:],
            "line.p_from_mw": self.branch_mva[lines].real,
            "line.q_from_mvar": self.branch_mva[lines].imag,
            "line.loading_percent": self.loading_percent[lines],
            "trafo.p_hv_mw": self.branch_mva[trafos].real,
            "trafo.q_hv_mvar": self.branch_mva[trafos].imag,
            "trafo.loading_percent": self.loading_percent[trafos],
        }

    def of_limits(self) -> Floats:
        """The sensitivities of the excess of each of the power flow's `limits`."""
        limits = self._flow.limits
        parts = self.vm_pu, self.loading_percent / 100, self.source_mw, self.source_mvar
        rows = np.cumsum([0, *map(len, parts)])[limits.kind] + limits.place
        return np.concatenate(parts)[rows] * (limits.sign / limits.unit)[:, None]


def _by_zbus(flow: PowerFlow, s: Complexes, v: Complexes, ds: Complexes) -> Complexes:
    """The changes of the voltages: the fixed point of dv = Z·conj(ds / v − s·dv / v²)."""
    dv, pq = np.zeros_like(ds), flow.network.pq
    if pq:
        direct, response = ds[:pq] / v[:pq, None], (s[:pq] / v[:pq] ** 2)[:, None]
        for _ in range(ITERATIONS):
            dv[:pq] = flow.zbus.z.solve((direct - response * dv[:pq]).conj())
    return dv


def _by_jacobian(flow: PowerFlow, s: Complexes, v: Complexes, ds: Complexes) -> Complexes:
    """The same on a grid with generators that hold their voltages, from Newton-Raphson's Jacobian matrix."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    network = flow.network
    pq, free = network.pq, network.pq + network.pv
    rows, columns, values = network.entries()
    mutual = sparse.csr_array((v[rows] * (values * v[columns]).conj(), (rows, columns)), (network.size,) * 2)
    own = sparse.diags_array(mutual.sum(axis=1))
    by_angle, by_magnitude = (1j * (own - mutual)).tocsr(), (own + mutual).tocsr()
    blocks = [
        [by_angle[:free, :free].real, by_magnitude[:free, :pq].real],
        [by_angle[:pq, :free].imag, by_magnitude[:pq, :pq].imag],
    ]
    change = splu(sparse.block_array(blocks, format="csc")).solve(np.vstack([ds[:free].real, ds[:pq].imag]))
    dv = np.zeros_like(ds)
    dv[:free] = 1j * change[:free]
    dv[:pq] += change[free:]
    return dv * v[:, None]
