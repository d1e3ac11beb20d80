"""The textbook baseline of diagnosis: weighted-least-squares state estimation, and its largest normalised residual.

It is told each sensor's true noise, and believes the reported switching state.
"""

import numpy as np

from agents.grid.arrays import Signals
from agents.grid.tables import Grid
from agents.powerflow.flow import flows_by_topology

THRESHOLD = 5.0
"""The lowest whole number at which Gaussian noise on some 400 sensors passes less than once a week."""
ITERATIONS = 2


class Estimator:
    def __init__(self, grid: Grid, vm_pu: float, share: float) -> None:
        self._grid, self._flows, self._vm_pu, self._share = grid, flows_by_topology(grid), vm_pu, share

    def suspects(self, point: Signals) -> set[tuple[str, int]] | None:
        """The elements behind the largest residual, if it is too large. For a node's power, all its devices."""
        grid, flow = self._grid, self._flows(point)
        network, size, least = flow.network, flow.network.size, 1e-4 * grid.supply_mva
        if (v := flow.solve(point)[1]) is None:
            return set()
        v, y = v[:size], network.dense()[:size, :size]

        outer = len(grid.ext_grid)
        nodes = {**flow.node, "ext_grid": network.source_node[:outer], "gen": network.source_node[outer:]}
        power, variance = np.zeros((2, 2, size + 1))
        power += network.fixed_mva.real, network.fixed_mva.imag
        for table, sign in (("load", -1), ("storage", -1), ("sgen", 1), ("gen", 1), ("ext_grid", 1)):
            for part, column in enumerate(("p_mw", "q_mvar")):
                if (key := f"{table}.{column}") in point:
                    np.add.at(power[part], nodes[table], sign * point[key])
                    np.add.at(variance[part], nodes[table], (self._share * point[key]) ** 2)
        voltages = [("bus", network.bus_node), ("ext_grid", nodes["ext_grid"]), ("gen", nodes["gen"])]
        at = np.concatenate([node for _, node in voltages]).clip(max=size - 1)
        loading = np.nan_to_num(np.concatenate([point["line.loading_percent"], point["trafo.loading_percent"]]))
        branches = np.arange(len(loading))
        percent = grid.circuit.percent[branches]
        end = (np.abs(flow.currents(np.append(v, 0))).T[branches] * percent).argmax(axis=1)
        to_current = np.zeros((len(branches), size + 1), complex)
        np.add.at(to_current, (branches[:, None], network.ends[branches]), network.y[branches, end])
        to_current = to_current[:, :size] * percent[branches, end, None]

        read = np.concatenate([*(point[f"{table}.vm_pu"] for table, _ in voltages), *power[:, :size], loading])
        spread = np.concatenate(
            [
                np.full(len(at), self._vm_pu),
                *np.sqrt(variance[:, :size] + least**2),
                np.hypot(self._share * loading, 0.03),
            ]
        )
        weight = np.where(np.isnan(read), 0, 1 / spread)
        for _ in range(ITERATIONS):
            i, current = y @ v, to_current @ v
            dv = np.hstack([np.diag(1j * v)[:, : network.pq + network.pv], np.diag(v / np.abs(v))])
            ds = v[:, None] * (y @ dv).conj() + i.conj()[:, None] * dv
            along = current.conj() / np.abs(current).clip(min=1e-9)
            dvm = ((v.conj() / np.abs(v))[:, None] * dv).real[at]
            jacobian = np.vstack([dvm, ds.real, ds.imag, (along[:, None] * (to_current @ dv)).real])
            s = v * i.conj()
            residual = np.nan_to_num(read - np.concatenate([np.abs(v[at]), s.real, s.imag, np.abs(current)])) * weight
            q, r = np.linalg.qr(jacobian * weight[:, None])
            step = np.linalg.solve(r, q.T @ residual)
            angles = np.pad(step[: len(step) - size], (0, 2 * size - len(step)))
            v = (np.abs(v) + step[-size:]) * np.exp(1j * (np.angle(v) + angles))
        normalised = np.abs(residual - q @ (q.T @ residual)) / np.sqrt((1 - (q**2).sum(axis=1)).clip(min=1e-4))
        if not normalised.max() > THRESHOLD:
            return None

        worst = int(normalised.argmax())
        if len(at) <= worst < len(at) + 2 * size:
            node = (worst - len(at)) % size
            return {(table, index) for table in nodes for index in grid[table].index[nodes[table] == node].tolist()}
        tables = [table for table, _ in voltages] if worst < len(at) else ["line", "trafo"]
        elements = [(table, index) for table in tables for index in grid[table].index.tolist()]
        return {elements[worst if worst < len(at) else worst - len(at) - 2 * size]}
