"""The power flow of one grid: from device powers to voltages, loadings, losses and what the sources give."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from agents.grid.arrays import Complexes, Floats, Ints, Signals
from agents.grid.tables import Grid
from agents.powerflow.limits import Limits
from agents.powerflow.topology import TOPOLOGY, assemble
from agents.powerflow.zbus import TOLERANCE_PU, ZBus

if TYPE_CHECKING:
    from agents.powerflow.newton import Newton

KEPT_TOPOLOGIES = 64
_DEAD = np.array([complex(np.nan, np.nan)])


class PowerFlow:
    """One switching state. Node arrays have a last, extra entry for all that is not supplied."""

    def __init__(self, grid: Grid, topology: Signals) -> None:
        self.grid = grid
        self.network = network = assemble(grid, topology)
        self.node = {
            name: network.bus_node[grid.bus.rows(grid[name].bus)] for name in ("load", "charger", "sgen", "storage")
        }
        self.supplied = {name: node < network.size for name, node in self.node.items()}
        self.supplies_all = all(mask.all() for mask in self.supplied.values())
        self._device_node = np.concatenate(
            [self.node["load"], self.node["storage"], network.source_node[len(grid.ext_grid) :]]
        )
        self._gen_follows = ~grid.gen.slack
        self._storage_has_q = bool(grid.storage.q_mvar.any())
        self.p_share, self.q_share, self._q_offset = _shares(grid, network.source_node, network.size)
        self._turn = np.exp(1j * np.radians(np.concatenate([grid.ext_grid.va_degree, grid.gen.va_degree])))
        self._ends = np.ascontiguousarray(network.ends.T)
        self._y = np.ascontiguousarray(network.y.transpose(2, 1, 0))
        self._percent = np.ascontiguousarray(grid.circuit.percent.T)
        self._cuts = np.cumsum([len(grid.line), len(grid.trafo), 3 * len(grid.trafo3w), len(grid.impedance)]).tolist()

    @cached_property
    def zbus(self) -> ZBus:
        return ZBus(self.network)

    @cached_property
    def _newton(self) -> "Newton":
        from agents.powerflow.newton import Newton

        return Newton(self.grid.circuit, self.network)

    @cached_property
    def limits(self) -> Limits:
        return Limits(self.grid, self.network)

    @cached_property
    def admittance_rows(self) -> tuple[Ints, Ints, Complexes]:
        """The admittance matrix by rows: where each starts, then the columns and the values. Repeated entries add."""
        rows, columns, values = self.network.entries()
        order = np.argsort(rows, kind="stable")
        return np.searchsorted(rows[order], np.arange(self.network.size + 1)), columns[order], values[order]

    def device_nodes(self) -> Ints:
        """The nodes of all inverters, loads, batteries, chargers and generators, in this order."""
        gens = self.network.source_node[len(self.grid.ext_grid) :]
        return np.concatenate([*(self.node[name] for name in ("sgen", "load", "storage", "charger")), gens])

    def injection(self, point: Signals) -> Complexes:
        """Power into each node from everything but the inverters."""
        s = self.network.fixed_mva.copy()
        load = point["load.p_mw"] + 1j * point["load.q_mvar"]
        powers = np.concatenate([load, point["storage.p_mw"], -point["gen.p_mw"] * self._gen_follows])
        np.subtract.at(s, self._device_node, powers)
        storage = self.grid.storage
        if self._storage_has_q and "storage.in_service" in point:
            # `fixed_mva` has the reactive power of the batteries that the grid itself has in service.
            np.add.at(s, self.node["storage"], 1j * storage.q_mvar * (storage.in_service - point["storage.in_service"]))
        return s

    def with_inverters(self, s: Complexes, sgen_mva: Complexes) -> Complexes:
        s = s.copy()
        np.add.at(s, self.node["sgen"], sgen_mva)
        return s

    def with_chargers(self, s: Complexes, point: Signals) -> Complexes:
        """The injections `s`, less what the chargers draw if `point` has that apart from the loads' power."""
        if "charger.p_mw" in point:
            s = s.copy()
            np.subtract.at(s, self.node["charger"], point["charger.p_mw"])
        return s

    def held(self, point: Signals) -> Complexes:
        """The voltages of the nodes that a source holds. An external grid has the last word."""
        v = self.network.held_vm_pu.astype(complex)
        wanted = np.concatenate([point["ext_grid.vm_pu"], point["gen.vm_pu"]]) * self._turn
        v[self.network.source_node[::-1]] = wanted[::-1]
        return v[self.network.pq : -1]

    def voltages(
        self, s: Complexes, held: Complexes, start: Complexes | None = None, tolerance_pu: float = TOLERANCE_PU
    ) -> Complexes | None:
        """Each node's voltage, or None if there is no solution. Call it with NumPy's warnings off."""
        network = self.network
        if network.pq + network.pv == 0:
            return np.concatenate([held, _DEAD])
        if not network.pv and (free := self.zbus.solve(s, held, start, tolerance_pu)) is not None:
            return np.concatenate([free, held, _DEAD])
        v = self._newton.solve(s, held, start)
        return None if v is None else np.concatenate([v, _DEAD])

    def solve(self, point: Signals, start: Complexes | None = None) -> tuple[Complexes, Complexes | None]:
        """The injections and the voltages of a whole operating point, with its chargers if it has them."""
        s = self.with_inverters(self.injection(point), point["sgen.p_mw"] + 1j * point["sgen.q_mvar"])
        s = self.with_chargers(s, point)
        with np.errstate(all="ignore"):
            return s, self.voltages(s, self.held(point), start)

    def currents(self, v: Complexes) -> Complexes:
        """(2, branches): the current into each end."""
        at = v[self._ends]
        return self._y[0] * at[0] + self._y[1] * at[1]

    def loading_percent(self, v: Complexes) -> Floats:
        loading = np.abs(self.currents(v)) * self._percent
        return np.maximum(loading[0], loading[1])

    def node_currents(self, v: Complexes) -> Complexes:
        """Y·v: the current that is fed in at each supplied node."""
        starts, columns, values = self.admittance_rows
        return np.add.reduceat(values * v[columns], starts[:-1])

    def losses_mw(self, v: Complexes) -> float:
        """Of all branches and shunts."""
        return float(np.vdot(self.node_currents(v), v[:-1]).real)

    def excess(self, s: Complexes, v: Complexes) -> Floats:
        """How far a solution is beyond each of `limits`."""
        quantities = np.abs(v[:-1]), self.loading_percent(v) / 100
        return self.limits.excess(*quantities, *(self.source_power(s, v) if self.limits.of_sources else ()))

    def source_power(self, s: Complexes, v: Complexes) -> tuple[Floats, Floats]:
        """The MW that each slack gives, and the Mvar that each source gives: external grids, then generators."""
        given = np.append(v[:-1] * self.node_currents(v).conj() - s[:-1], 0)[self.network.source_node]
        return given.real * self.p_share, given.imag * self.q_share + self._q_offset

    def results(self, point: Signals, s: Complexes, v: Complexes) -> dict[str, Floats]:
        """pandapower's result columns for buses, branches and sources."""
        grid, network = self.grid, self.network
        i = self.currents(v)
        flow = v[self._ends] * i.conj()
        loading = np.abs(i) * self._percent
        loading, loss = np.maximum(loading[0], loading[1]), (flow[0] + flow[1]).real

        p, q = self.source_power(s, v)
        lines, trafos, windings, impedances = self._cuts
        outer = len(grid.ext_grid)
        at_bus = v[network.bus_node]
        running = network.source_node[outer:] < network.size
        results = {
            "bus.vm_pu": np.abs(at_bus),
            "bus.va_degree": np.angle(at_bus, deg=True),
            "line.loading_percent": loading[:lines],
            "line.pl_mw": loss[:lines],
            "trafo.loading_percent": loading[lines:trafos],
            "trafo.pl_mw": loss[lines:trafos],
            "trafo3w.loading_percent": loading[:0],
            "trafo3w.pl_mw": loss[:0],
            "impedance.pl_mw": loss[windings:impedances],
            "ext_grid.p_mw": p[:outer],
            "ext_grid.q_mvar": q[:outer],
            "gen.p_mw": p[outer:] + point["gen.p_mw"] * (self._gen_follows & running),
            "gen.q_mvar": q[outer:],
        }
        if windings > trafos:
            results["trafo3w.loading_percent"] = loading[trafos:windings].reshape(3, -1).max(axis=0)
            results["trafo3w.pl_mw"] = loss[trafos:windings].reshape(3, -1).sum(axis=0)
        return results


def _shares(grid: Grid, node: Ints, dead: int) -> tuple[Floats, Floats, Floats]:
    """How sources on one node split its power, as pandapower does: P by slack weight, Q by range."""

    def total(values: Floats) -> Floats:
        return np.bincount(node, values, dead + 1)[node]

    def share(weights: Floats, among: Floats) -> Floats:
        weights = np.where(total(weights * among) > 0, weights, 1.0) * among
        return weights / np.maximum(total(weights), 1e-300)

    running = (node < dead).astype(float)
    slack = np.concatenate([grid.ext_grid.slack, grid.gen.slack]) * running
    none = np.zeros(len(grid.ext_grid))
    low = np.concatenate([none, grid.gen.q_split_mvar[:, 0].clip(min=-1e9)])
    q_share = share(np.concatenate([none, grid.gen.q_split_mvar[:, 1].clip(max=1e9)]) - low, running)
    weight = np.concatenate([grid.ext_grid.slack_weight, grid.gen.slack_weight])
    return share(weight, slack), q_share, (low - q_share * total(low)) * running


def flows_by_topology(grid: Grid) -> Callable[[Signals], PowerFlow]:
    """A function from signals to the power flow of their switching state, which keeps recent ones."""
    cuts = np.cumsum([len(grid[key.split(".")[0]]) for key in TOPOLOGY])[:-1]

    @lru_cache(KEPT_TOPOLOGIES)
    def build(state: bytes) -> PowerFlow:
        return PowerFlow(grid, dict(zip(TOPOLOGY, np.split(np.frombuffer(state), cuts), strict=True)))

    return lambda signals: build(np.concatenate([signals[key] for key in TOPOLOGY], dtype=float).tobytes())
