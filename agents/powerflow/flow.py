"""The power flow of one grid: from device powers to voltages, loadings, losses and the sources' powers.

Values are per unit on 1 MVA, so a power in pu is a power in MW. `s` is the complex power that is injected at each node,
and `v` the complex voltage of each node. A *source* is an external grid or a generator. A `point` is an operating
point: the signals of all devices, with pandapower's signs (positive when a load or a battery draws power, and when an
inverter or a generator feeds it in).
"""

import copy
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Self

import numpy as np

from agents.grid.arrays import Complexes, Floats, Ints, Signals
from agents.grid.tables import Grid
from agents.powerflow.limits import Limits, balanced_limits
from agents.powerflow.topology import TOPOLOGY, assemble
from agents.powerflow.zbus import TOLERANCE_PU, ZBus

if TYPE_CHECKING:
    from agents.powerflow.newton import Newton

KEPT_TOPOLOGIES = 64
_UNSUPPLIED = np.array([complex(np.nan, np.nan)])


class PowerFlow:
    """The AC power flow of a grid in the switching state `topology`, which has the signals of `TOPOLOGY`.

    Node arrays have one extra, last entry, which stands for all that is not supplied. Its voltage is NaN. It implements
    `Flow`, with the nodes as its ports.
    """

    has_controls = False

    def __init__(self, grid: Grid, topology: Signals) -> None:
        self.grid, self.topology = grid, topology
        self.network = network = assemble(grid, topology)
        self.node = {
            name: network.bus_node[grid.bus.rows(grid[name].bus)]
            for name in ("load", "charger", "heat_pump", "sgen", "storage")
        }
        self.port, self.source_port, self.ports = self.node, network.source_node, network.size + 1
        self.size = network.size
        self.supplied = {name: node < network.size for name, node in self.node.items()}
        self.supplies_all = all(mask.all() for mask in self.supplied.values())
        self._device_node = np.concatenate(
            [self.node["load"], self.node["storage"], network.source_node[len(grid.ext_grid) :]]
        )
        self._gen_is_scheduled = ~grid.gen.slack
        self._storage_has_q = bool(grid.storage.q_mvar.any())
        self._fixed_storage_mvar = grid.storage.q_mvar * grid.storage.in_service  # It is part of `fixed_mva`.
        self.p_share, self.q_share, self.q_offset = _shares(grid, network.source_node, network.size)
        self.source_phasor = np.exp(1j * np.radians(np.concatenate([grid.ext_grid.va_degree, grid.gen.va_degree])))
        self._ends = np.ascontiguousarray(network.ends.T)
        self._y = np.ascontiguousarray(network.y.transpose(2, 1, 0))
        self._percent = np.ascontiguousarray(grid.circuit.percent.T)
        self._line_base_ka = base_current_ka(grid.bus.vn_kv[grid.circuit.ends[: len(grid.line)].T])
        self._cuts = np.cumsum([len(grid.line), len(grid.trafo), 3 * len(grid.trafo3w), len(grid.impedance)]).tolist()

    def __deepcopy__(self, memo: dict[int, object]) -> "PowerFlow":
        """No solution changes it, so the copies of a running simulation share it."""
        return self

    @cached_property
    def zbus(self) -> ZBus:
        """The Z-bus solver, which is factorised on first use."""
        return ZBus(self.network)

    @cached_property
    def newton(self) -> "Newton":
        """The Newton-Raphson solver, which is imported on first use."""
        from agents.powerflow.newton import Newton

        return Newton(self.grid.circuit, self.network)

    @cached_property
    def limits(self) -> Limits:
        """The operating limits that apply in this switching state."""
        return balanced_limits(self.grid, self.network)

    def with_limits(self, limits: Limits) -> Self:
        """The same power flow with other bounds on the same limits."""
        other = copy.copy(self)
        if not self.network.pv and self.network.pq:
            other.zbus = self.zbus  # It is then factorised only once.
        other.limits = limits
        return other

    def settled(self, point: Signals) -> Self:
        """This power flow, as a balanced grid has no regulators or switched capacitors."""
        return self

    @cached_property
    def admittance_rows(self) -> tuple[Ints, Ints, Complexes]:
        """The admittance matrix in compressed sparse rows: row starts, columns and values. Repeated entries add."""
        rows, columns, values = self.network.entries()
        order = np.argsort(rows, kind="stable")
        return np.searchsorted(rows[order], np.arange(self.network.size + 1)), columns[order], values[order]

    def device_nodes(self) -> Ints:
        """The nodes of all inverters, loads, batteries, chargers and generators, in this order."""
        gens = self.network.source_node[len(self.grid.ext_grid) :]
        return np.concatenate([*(self.node[name] for name in ("sgen", "load", "storage", "charger")), gens])

    def injection(self, point: Signals) -> Complexes:
        """The power injected at each node, in MVA, without inverters, slacks and the generators' reactive power."""
        s = self.network.fixed_mva.copy()
        load = point["load.p_mw"] + 1j * point["load.q_mvar"]
        storage, q_mvar = point["storage.p_mw"], point.get("storage.q_mvar")
        if q_mvar is None and self._storage_has_q and "storage.in_service" in point:
            q_mvar = self.grid.storage.q_mvar * point["storage.in_service"]
        if q_mvar is not None and len(q_mvar):
            storage = storage + 1j * (q_mvar - self._fixed_storage_mvar)
        powers = np.concatenate([load, storage, -point["gen.p_mw"] * self._gen_is_scheduled])
        np.subtract.at(s, self._device_node, powers)
        return s

    def generation(self, gen_p_mw: Floats) -> Floats | None:
        """The generators' scheduled MW at each node. None unless there are voltage-dependent loads."""
        if self.network.shares is None:
            return None
        nodes = self.network.source_node[len(self.grid.ext_grid) :]
        return np.bincount(nodes, gen_p_mw * self._gen_is_scheduled, self.network.size + 1)

    def with_inverters(self, s: Complexes, sgen_mva: Complexes) -> Complexes:
        """The injections `s`, plus what the inverters feed in (p + jq for each)."""
        s = s.copy()
        np.add.at(s, self.node["sgen"], sgen_mva)
        return s

    def with_chargers(self, s: Complexes, point: Signals) -> Complexes:
        """The injections `s`, less what chargers and heat pumps draw if `point` has that apart from the loads' power.

        Heat pumps for which it has no power follow their thermostats.
        """
        if "charger.p_mw" in point:
            s = s.copy()
            np.subtract.at(s, self.node["charger"], point["charger.p_mw"])
        heating_mw = point.get("heat_pump.p_mw", point.get("heat_pump.thermostat_p_mw", ()))
        if len(heating_mw):
            s = s.copy()
            np.subtract.at(s, self.node["heat_pump"], heating_mw)
        return s

    def held(self, point: Signals) -> Complexes:
        """The complex voltage set-points of the PV and slack nodes, in pu. An external grid's has priority."""
        v = self.network.held_vm_pu.astype(complex)
        setpoints = np.concatenate([point["ext_grid.vm_pu"], point["gen.vm_pu"]]) * self.source_phasor
        v[self.network.source_node[::-1]] = setpoints[::-1]
        return v[self.network.pq : -1]

    def voltages(
        self,
        s: Complexes,
        held: Complexes,
        start: Complexes | None = None,
        tolerance_pu: float = TOLERANCE_PU,
        gen_mw: Floats | None = None,
    ) -> Complexes | None:
        """Each node's voltage in pu, or None if there is no solution. Call it with NumPy's warnings off.

        `held` comes from the method of that name, and `start` is an earlier solution. A grid without PV nodes is
        solved by the Z-bus method. Newton-Raphson solves all others, and those on which that method fails.

        `s` is at rated voltage. Loads at PV nodes depend on the voltage only if `gen_mw`, from `generation`, is given.
        """
        network = self.network
        if network.pq + network.pv == 0:
            return np.concatenate([held, _UNSUPPLIED])
        if not network.pv and (free := self.zbus.solve(s, held, start, tolerance_pu)) is not None:
            return np.concatenate([free, held, _UNSUPPLIED])
        v = self.newton.solve(s, held, start, gen_mw)
        return None if v is None else np.concatenate([v, _UNSUPPLIED])

    def solve(self, point: Signals, start: Complexes | None = None) -> tuple[Complexes, Complexes | None]:
        """The injections and the voltages of a whole operating point, with its chargers if it has them."""
        s = self.with_inverters(self.injection(point), point["sgen.p_mw"] + 1j * point["sgen.q_mvar"])
        s = self.with_chargers(s, point)
        with np.errstate(all="ignore"):
            return s, self.voltages(s, self.held(point), start, gen_mw=self.generation(point["gen.p_mw"]))

    def unloaded(self, point: Signals) -> tuple[Complexes, Complexes | None]:
        """The same with no injection at any node."""
        s = np.zeros(self.ports, complex)
        with np.errstate(all="ignore"):
            return s, self.voltages(s, self.held(point))

    def inverter_vm_pu(self, v: Complexes) -> Floats:
        """The voltage at each inverter."""
        return np.abs(v[self.node["sgen"]])

    def currents(self, v: Complexes) -> Complexes:
        """The current into each end of each branch, in pu, as (2, branches)."""
        at = v[self._ends]
        return self._y[0] * at[0] + self._y[1] * at[1]

    def loading_percent(self, v: Complexes) -> Floats:
        """The loading of each branch of `Circuit`, at the end where it is higher."""
        loading = np.abs(self.currents(v)) * self._percent
        return np.maximum(loading[0], loading[1])

    def node_currents(self, v: Complexes) -> Complexes:
        """Y·v: the current that is fed in at each supplied node."""
        starts, columns, values = self.admittance_rows
        return np.add.reduceat(values * v[columns], starts[:-1])

    def losses_mw(self, v: Complexes) -> float:
        """The active losses of all branches and shunts together."""
        return float(np.vdot(self.node_currents(v), v[:-1]).real)

    def excess(self, s: Complexes, v: Complexes) -> Floats:
        """How far a solution is beyond each of `limits`, in that limit's `unit`; negative within the limit."""
        quantities = np.abs(v[:-1]), self.loading_percent(v) / 100
        return self.limits.excess(*quantities, *(self.source_power(s, v) if self.limits.of_sources else ()))

    def source_power(self, s: Complexes, v: Complexes) -> tuple[Floats, Floats]:
        """The MW (0 unless it is a slack) and the Mvar that each source feeds in: external grids, then generators."""
        balance = np.append(v[:-1] * self.node_currents(v).conj() - s[:-1], 0)[self.network.source_node]
        return balance.real * self.p_share, balance.imag * self.q_share + self.q_offset

    def results(self, point: Signals, s: Complexes, v: Complexes) -> dict[str, Floats]:
        """pandapower's result columns for buses, branches and sources."""
        grid, network = self.grid, self.network
        i = self.currents(v)
        flow = v[self._ends] * i.conj()
        current = np.abs(i)
        loading = current * self._percent
        loading, loss = np.maximum(loading[0], loading[1]), (flow[0] + flow[1]).real

        p, q = self.source_power(s, v)
        lines, trafos, windings, impedances = self._cuts
        ext_grids = len(grid.ext_grid)
        at_bus, line_ka = v[network.bus_node], current[:, :lines] * self._line_base_ka
        # Nothing flows in a branch that is out of service or cut off.
        first_end = np.where(np.isnan(flow[0]), 0, flow[0])
        running = network.source_node[ext_grids:] < network.size
        results = {
            "bus.vm_pu": np.abs(at_bus),
            "bus.va_degree": np.angle(at_bus, deg=True),
            "line.loading_percent": loading[:lines],
            "line.pl_mw": loss[:lines],
            "line.p_from_mw": first_end.real[:lines],
            "line.q_from_mvar": first_end.imag[:lines],
            "line.i_ka": np.fmax.reduce(line_ka, initial=0.0),
            "trafo.p_hv_mw": first_end.real[lines:trafos],
            "trafo.q_hv_mvar": first_end.imag[lines:trafos],
            "trafo.loading_percent": loading[lines:trafos],
            "trafo.pl_mw": loss[lines:trafos],
            "trafo3w.loading_percent": loading[:0],
            "trafo3w.pl_mw": loss[:0],
            "impedance.pl_mw": loss[windings:impedances],
            "ext_grid.p_mw": p[:ext_grids],
            "ext_grid.q_mvar": q[:ext_grids],
            "gen.p_mw": p[ext_grids:] + point["gen.p_mw"] * (self._gen_is_scheduled & running),
            "gen.q_mvar": q[ext_grids:],
        }
        if windings > trafos:
            results["trafo3w.loading_percent"] = loading[trafos:windings].reshape(3, -1).max(axis=0)
            results["trafo3w.pl_mw"] = loss[trafos:windings].reshape(3, -1).sum(axis=0)
        return results


def base_current_ka(vn_kv: Floats) -> Floats:
    """The current of 1 pu, which carries 1 MVA at this rated voltage."""
    return 1 / (np.sqrt(3) * vn_kv)


def _shares(grid: Grid, node: Ints, unsupplied: int) -> tuple[Floats, Floats, Floats]:
    """Each source's share of its node's P, its share of the Q, and an offset in Mvar.

    As in pandapower, sources on one node split P by their slack weights and Q by their reactive ranges.
    """

    def total(values: Floats) -> Floats:
        return np.bincount(node, values, unsupplied + 1)[node]

    def share(weights: Floats, among: Floats) -> Floats:
        weights = np.where(total(weights * among) > 0, weights, 1.0) * among
        return weights / np.maximum(total(weights), 1e-300)

    running = (node < unsupplied).astype(float)
    slack = np.concatenate([grid.ext_grid.slack, grid.gen.slack]) * running
    none = np.zeros(len(grid.ext_grid))
    low = np.concatenate([none, grid.gen.q_split_mvar[:, 0].clip(min=-1e9)])
    q_share = share(np.concatenate([none, grid.gen.q_split_mvar[:, 1].clip(max=1e9)]) - low, running)
    weight = np.concatenate([grid.ext_grid.slack_weight, grid.gen.slack_weight])
    return share(weight, slack), q_share, (low - q_share * total(low)) * running


def flows_by_topology(grid: Grid) -> Callable[[Signals], PowerFlow]:
    """A function from signals to the `PowerFlow` of their switching state. It caches the most recent states."""
    cuts = np.cumsum([len(grid[key.split(".")[0]]) for key in TOPOLOGY])[:-1]

    @lru_cache(KEPT_TOPOLOGIES)
    def build(state: bytes) -> PowerFlow:
        return PowerFlow(grid, dict(zip(TOPOLOGY, np.split(np.frombuffer(state), cuts), strict=True)))

    return lambda signals: build(np.concatenate([signals[key] for key in TOPOLOGY], dtype=float).tobytes())
