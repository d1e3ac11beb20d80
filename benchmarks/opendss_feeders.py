"""Compares gridloop's three-phase power flow with OpenDSS's, on each feeder that a folder's `expected.tsv` lists.

    python benchmarks/opendss_feeders.py FOLDER

The table has the columns feeder, master, nodes, min_vm_pu, max_vm_pu, losses_kw, source_kw, source_kvar and
regulator_taps. OpenDSS runs these scripts itself, unchecked, so give it only feeders that you trust. The exit status is
1 if a node is off by more than 1e-6 pu, a tap differs, or a figure of the table is missed.
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
from dss import DSS

from agents.grid.phases import ELEMENT_TABLES
from agents.grid.tables import Grid
from agents.powerflow.phase_controls import Settled, settle
from agents.powerflow.topology import own_topology
from cosim.grids.library import open_grid
from cosim.grids.tables import grid_of
from cosim.grids.three_phase.network import with_phases

LIMIT_PU = 1e-6
TOLERANCES = {"min_vm_pu": LIMIT_PU, "max_vm_pu": LIMIT_PU, "losses_kw": 0.01, "source_kw": 0.01, "source_kvar": 0.01}


def own_point(net, grid: Grid) -> dict[str, np.ndarray]:
    """The operating point that the grid file has."""
    point = {"ext_grid.vm_pu": grid.ext_grid.vm_pu}
    for name in ("load", "sgen", "storage"):
        point |= {f"{name}.{key}": net[name][key].to_numpy(float) * grid[name].in_service for key in ("p_mw", "q_mvar")}
    return point


def solve_with_opendss(master: Path):
    """OpenDSS's circuit, converged tightly."""
    DSS.AllowChangeDir = DSS.AllowEditor = False
    for command in ("clear", "set defaultbasefrequency=60", f'compile "{master.resolve()}"'):
        DSS.Text.Command = command
    DSS.Text.Command = "set tolerance=1e-10 maxiterations=500 maxcontroliter=200"
    DSS.Text.Command = "solve"
    assert DSS.ActiveCircuit.Solution.Converged
    return DSS.ActiveCircuit


def node_errors_pu(net, grid: Grid, settled: Settled, circuit) -> np.ndarray:
    """The distance between the two complex voltages of each of OpenDSS's nodes; inf where only one has supply."""
    phases, rows, errors = grid.phases, {name: row for row, name in enumerate(net.bus.name)}, []
    ours = settled.v[settled.flow.network.node]
    for name, volts in zip(circuit.AllNodeNames, np.array(circuit.AllBusVolts).view(complex), strict=True):
        bus, _, place = name.rpartition(".")
        row = rows[bus]
        node = phases.bus_nodes[row, int(place) - 1] if int(place) <= 3 else -1
        node = node if node >= 0 else np.flatnonzero((phases.node_bus == row) & (phases.node_phase == 3))[0]
        theirs = volts / (1000 * grid.bus.vn_kv[row] / 3**0.5)
        errors.append(abs(ours[node] - theirs) if np.isfinite(ours[node]) else 0.0 if abs(theirs) < 0.5 else np.inf)
    return np.array(errors)


def tap_differences(net, settled: Settled, circuit) -> list[str]:
    """The regulators whose tap is not OpenDSS's."""
    taps = dict(zip(net.trafo.name, settled.topology["trafo.tap_pos"], strict=True))
    return [each.Name for each in circuit.RegControls if taps[each.Transformer] != each.TapNumber]


def figures(grid: Grid, settled: Settled) -> dict[str, float]:
    """The table's figures. Like OpenDSS, it counts the losses of series elements, and voltages to ground."""
    flow, v, table = settled.flow, settled.v, grid.phases.element_table
    mva = flow.element_mva(v, flow.currents(v, grid.ext_grid.vm_pu))
    vm_pu, source = np.abs(v[flow.network.node[:-2]]), -mva[table == ELEMENT_TABLES.index("ext_grid")].sum()
    return {
        "nodes": np.isfinite(vm_pu).sum(),
        "min_vm_pu": np.nanmin(vm_pu),
        "max_vm_pu": np.nanmax(vm_pu),
        "losses_kw": 1000 * mva[table < ELEMENT_TABLES.index("shunt")].sum().real,
        "source_kw": 1000 * source.real,
        "source_kvar": 1000 * source.imag,
    }


def main(folder: Path) -> int:
    failed = False
    print(f"{'feeder':32}{'nodes':>7}{'worst node, pu':>16}{'solve, ms':>11}  differences")
    for row in csv.DictReader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"):
        net, _ = open_grid(str(folder / row["master"]), phases=3)
        grid, _ = with_phases(grid_of(net, "grid"), net)
        point = own_point(net, grid)
        settled = settle(grid, own_topology(grid), point)
        started = time.process_time()
        settled.flow.solve(point)
        solve_ms = 1000 * (time.process_time() - started)
        circuit, ours = solve_with_opendss(folder / row["master"]), figures(grid, settled)
        worst_pu = node_errors_pu(net, grid, settled, circuit).max()
        wrong = [name for name, most in {"nodes": 0, **TOLERANCES}.items() if abs(ours[name] - float(row[name])) > most]
        wrong = [f"{name} {ours[name]:.7g}" for name in wrong] + tap_differences(net, settled, circuit)
        listed = dict(pair.split("=") for pair in row["regulator_taps"].split() if pair != "-")
        wrong += [each.Name for each in circuit.RegControls if int(listed[each.Name]) != each.TapNumber]
        failed |= bool(wrong) or not worst_pu <= LIMIT_PU
        print(f"{row['master']:32}{ours['nodes']:7}{worst_pu:16.1e}{solve_ms:11.1f}  {', '.join(wrong) or 'none'}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
