"""An area's grid with its neighbours replaced by boundary values.

The area models the tie that feeds it, with a slack at the far end. Each tie that it feeds is a load at its own end.
*Boundary values* are an array (1 + children, 3): the P in MW, the Q in Mvar and the voltage in pu at the upstream end
of each tie, first that of the area's own. The area's power flow takes the voltage of the first row and the powers of
the others, and gives the rest. A voltage is NaN where the tie is not energised.
"""

from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from agents.grid.areas import Area
from agents.grid.arrays import Complexes, Floats, Ints, Signals
from agents.grid.tables import Table
from agents.powerflow.flow import PowerFlow, flows_by_topology

P, Q, V = range(3)
T = TypeVar("T", bound=Table)


class BoundaryModel:
    """The power-flow model of one area. `area` is the area-only model with the slack and the loads added."""

    def __init__(self, own: Area) -> None:
        assert own.feeder is not None
        grid, circuit, parents = own.grid, own.grid.circuit, own.feeder.parents
        self._own, self._wires = own, len(grid.line) + len(grid.trafo)
        self.ties = ties = own.feeder.ties[np.append(own.number, np.flatnonzero(parents == own.number))]
        """The branch of each row of the boundary values; -1 where the two areas have none."""
        self.has_tie = ties >= 0
        self.trafo_rows = ties - len(grid.line)
        """Each tie's row among the transformers; negative if it is none."""
        ends = circuit.ends[: self._wires]
        far = own.owner[ends] != own.number
        self.near_row, far_row = np.zeros((2, len(ties)), np.int64)
        """The bus row of each tie's end in this area."""
        tied = ties[self.has_tie]
        self.near_row[self.has_tie], far_row[self.has_tie] = ends[tied][~far[tied]], ends[tied][far[tied]]
        self._upstream_row = np.append(far_row[0], self.near_row[1:])
        self._is_fed = ties[0] >= 0

        # Other branches to other areas are open. Each gets a switch, so that no two are joined at their far end.
        self._open = np.setdiff1d(np.flatnonzero(far.any(axis=1)), ties)
        couplers = np.flatnonzero(circuit.switch_branch < 0)
        self._open_couplers = couplers[(own.owner[circuit.switch_at[couplers]] != own.number).any(axis=1)]
        self._open_in_file = ~self._conducts({"switch.closed": grid.switch.closed}, circuit.in_service[: self._wires])
        circuit = replace(
            circuit,
            switch_branch=np.append(circuit.switch_branch, self._open),
            switch_at=np.vstack([circuit.switch_at, far[self._open].argmax(axis=1)[:, None].repeat(2, axis=1)]),
        )
        unlimited = {f"{side}_{name}": sign * np.inf for side, sign in (("min", -1), ("max", 1)) for name in _POWERS}
        source = {"vm_pu": 1.0, "slack": True, "slack_weight": 1.0, "cost": np.nan, **unlimited}
        buses = grid.bus.index[self._upstream_row]
        grid = replace(
            grid,
            circuit=circuit,
            switch=_extended(grid.switch, grid.bus.index[ends[self._open, 0]]),
            ext_grid=_extended(grid.ext_grid, buses[: int(self._is_fed)], **source),
            load=_extended(grid.load, buses[1:]),
            shunt=replace(grid.shunt, trafo_row=_without(grid.shunt.trafo_row, self.trafo_rows[1:])),
        )
        self.area = replace(own, grid=grid, owner=np.full_like(own.owner, own.number))
        self.flows = flows_by_topology(grid)
        self.source = len(grid.ext_grid) - 1 if self._is_fed else None
        """The slack that stands for the parent, among the sources."""

    def extended(self, plan: Signals, energised: bool) -> dict[str, Floats]:
        """The area's plan with the signals of the added elements. `energised` is whether the parent feeds its tie."""
        in_service = _wires_in_service(plan)
        out = self.ties[int(energised) :]
        in_service[out[out >= 0]] = 0
        children, lines = np.zeros(len(self.ties) - 1), len(self._own.grid.line)
        return {
            **plan,
            "line.in_service": in_service[:lines],
            "trafo.in_service": in_service[lines:],
            "switch.closed": np.append(plan["switch.closed"], np.zeros(len(self._open))),
            "ext_grid.vm_pu": np.append(plan["ext_grid.vm_pu"], np.ones(int(self._is_fed))),
            **{key: np.append(plan[key], children) for key in ("load.p_mw", "load.q_mvar")},
        }

    def closed_ties(self, plan: Signals) -> np.ndarray:
        """For each tie, whether it is in service and closed at this area's end."""
        return self.has_tie & np.append(self._conducts(plan, _wires_in_service(plan)), False)[self.ties]

    def has_new_tie(self, plan: Signals) -> bool:
        """Whether a branch or a switch to another area has been closed, so that the areas may be no tree."""
        closed = self._conducts(plan, _wires_in_service(plan)) & self._open_in_file
        return bool(closed[self._open].any() or plan["switch.closed"][self._open_couplers].any())

    def nodes(self, flow: PowerFlow) -> Ints:
        """The node of each row of the boundary values."""
        return flow.network.bus_node[self._upstream_row]

    def solve(
        self, flow: PowerFlow, point: Signals, given: Floats, start: Complexes | None = None
    ) -> tuple[Complexes, Complexes | None, Floats]:
        """The injections, voltages and boundary values at an `extended` operating point with the boundary `given`.

        Without a solution the voltages are None, and the boundary values are those of a grid without impedance.
        """
        point, values, loads = dict(point), given.copy(), len(self._own.grid.load)
        for key, column in (("load.p_mw", P), ("load.q_mvar", Q)):
            point[key] = np.append(point[key][:loads], given[1:, column])
        if self._is_fed:
            point["ext_grid.vm_pu"] = np.append(point["ext_grid.vm_pu"][:-1], given[0, V])
        s, v = flow.solve(point, start)
        nodes = self.nodes(flow)
        if v is None:
            drawn, values[1:, V] = -s[:-1].sum(), given[0, V]
        else:
            drawn, values[1:, V] = v[nodes[0]], np.abs(v[nodes[1:]])
            drawn *= flow.node_currents(v)[nodes[0]].conj() if self._is_fed else 0
        values[0, :V] = (drawn.real, drawn.imag) if self._is_fed else 0
        return s, v, values

    def _conducts(self, signals: Signals, in_service: np.ndarray) -> np.ndarray:
        """For each line and transformer, whether it is in service with this area's switches on it closed."""
        branch, conducts = self._own.grid.circuit.switch_branch, in_service > 0
        conducts[branch[(branch >= 0) & (branch < self._wires) & (signals["switch.closed"] == 0)]] = False
        return conducts


_POWERS = ("p_mw", "q_mvar")


def _wires_in_service(plan: Signals) -> Floats:
    return np.append(plan["line.in_service"], plan["trafo.in_service"])


def _without(rows: Ints, removed: Ints) -> Ints:
    return np.where(np.isin(rows, removed), -1, rows)


def _extended(table: T, buses: Ints, **values: Any) -> T:
    """The table with an element in service at each of `buses`. Columns that `values` lacks are 0."""
    values |= {"bus": buses, "in_service": True, "index": table.index.max(initial=-1) + 1 + np.arange(len(buses))}
    columns = {}
    for name in (column.name for column in fields(table)):
        old = getattr(table, name)
        columns[name] = np.concatenate([old, np.full((len(buses), *old.shape[1:]), values.get(name, 0), old.dtype)])
    return replace(table, **columns)
