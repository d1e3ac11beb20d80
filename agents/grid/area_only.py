"""Area-only models: an agent's grid has its own elements, the branches to adjacent areas, and nothing else."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from agents.grid.areas import Area, Feeder
from agents.grid.arrays import Bools, Ints
from agents.grid.circuit import Circuit
from agents.grid.radial import AreaTree, node_owners
from agents.grid.tables import FIXED_LOADS, TABLES, Grid


def area_only(area: Area, tree: AreaTree, constants: Mapping[str, np.ndarray]) -> Area:
    """`area` without the other areas' elements. Its `own` stays the same.

    A bus at the far end of a branch or a switch remains as a terminal, with its index and its rated voltage alone.
    """
    grid, circuit, rows = area.grid, area.grid.circuit, area.rows
    own = node_owners(grid, area.owner) == area.number
    branches, switches = np.flatnonzero(own[circuit.ends].any(axis=1)), rows["switch"]
    couplers = switches[circuit.switch_branch[switches] < 0]
    nodes = np.unique(np.concatenate([np.flatnonzero(own), *circuit.ends[branches].T, *circuit.switch_at[couplers].T]))
    buses = nodes[nodes < len(grid.bus)]

    tables = {name: area.own[name] for name in TABLES}
    for name in (*FIXED_LOADS, "dcline"):
        tables[name] = grid[name].take(np.flatnonzero(area.owner_of(grid[name].bus) == area.number))
    shunt, bus = tables["shunt"], grid.bus.take(buses)
    tables["shunt"] = replace(shunt, trafo_row=_places(rows["trafo"], shunt.trafo_row))  # type: ignore[call-arg, attr-defined]
    band = np.where(own[buses], [bus.min_vm_pu, bus.max_vm_pu], [[-np.inf], [np.inf]])
    tables["bus"] = replace(bus, min_vm_pu=band[0], max_vm_pu=band[1])
    part = _part_of(circuit, own, nodes, branches, switches)
    own_grid = Grid(**tables, custom=area.own.custom, circuit=part, supply_mva=grid.supply_mva)  # type: ignore[arg-type]
    feeder = Feeder(tree.parents, _places(branches, tree.ties), dict(constants))
    return replace(area, owner=area.owner[buses], grid=own_grid, feeder=feeder)


def _part_of(circuit: Circuit, own: Bools, nodes: Ints, branches: Ints, switches: Ints) -> Circuit:
    """These nodes, branches and switches of the circuit, with nothing connected to the nodes that are not `own`."""
    mine, couples = own[nodes], circuit.switch_branch[switches, None] < 0
    return Circuit(
        live=circuit.live[nodes],
        shunt=np.where(mine, circuit.shunt[nodes], 0),
        fixed_mva=np.where(mine, circuit.fixed_mva[nodes], 0),
        held_vm_pu=np.where(mine, circuit.held_vm_pu[nodes], np.nan),
        ends=_places(nodes, circuit.ends[branches]),
        y=circuit.y[branches],
        in_service=circuit.in_service[branches],
        percent=circuit.percent[branches],
        dc_susceptance=circuit.dc_susceptance[branches],
        shift_rad=circuit.shift_rad[branches],
        switch_branch=_places(branches, circuit.switch_branch[switches]),
        switch_at=np.where(couples, _places(nodes, circuit.switch_at[switches]), circuit.switch_at[switches]),
    )


def _places(kept: Ints, rows: Ints) -> Ints:
    """Where each of `rows` is among the sorted rows `kept`; -1 if it is not."""
    return np.where(np.isin(rows, kept), np.searchsorted(kept, rows), -1)
