"""An OpenDSS feeder as a pandapower network with a `Feeder`. Opening one runs no program and writes no file."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd

from agents.grid.phases import PhaseNetwork
from cosim.grids.opendss.branches import Branches
from cosim.grids.opendss.buses import BusNodes
from cosim.grids.opendss.circuit import CompiledCircuit
from cosim.grids.opendss.controls import Controls
from cosim.grids.opendss.devices import Devices
from cosim.grids.opendss.process import compile_script
from cosim.grids.opendss.script import Script, read_script
from cosim.grids.opendss.shapes import Points, Shapes
from cosim.grids.opendss.vocabulary import PROTECTION
from cosim.grids.three_phase.assembly import connection_arrays, element_arrays, inverter_modes, sorted_elements
from cosim.grids.three_phase.feeder import FEEDER, Feeder


def read_feeder(path: Path) -> pp.pandapowerNet:
    """The feeder of a script. Raises GridFileError for what is wrong, unsafe or not supported."""
    script = read_script(path)
    circuit = compile_script(script)
    buses, shapes = BusNodes(circuit), Shapes(circuit, script.shape_kind)
    branches, devices = Branches(circuit, buses), Devices(circuit, buses, shapes)
    for index, (source, row) in enumerate(zip(circuit.elements["vsource"], branches.rows["ext_grid"], strict=True)):
        if shape := shapes.of(source):
            interval_ms, values = shapes.points(shape)
            scale = row["vm_pu"] / source["pu"] / (source["basekv"] if shape["useactual"] else 1)
            shapes.follow("ext_grid.vm_pu", index, row["vm_pu"], Points(interval_ms, values * scale))

    f_hz = float(circuit.options["basefrequency"])
    net = pp.create_empty_network(circuit.name, f_hz, add_stdtypes=False)
    for name, rows in {"bus": _bus_rows(script, circuit, buses), **branches.rows, **devices.rows}.items():
        if rows:
            net[name] = _table(net[name], rows)
    primitives = sorted_elements(list(branches.primitives.values()))
    starts = np.cumsum([0, *(each.nodes.size for each in primitives)])
    first = {(each.table, each.row): int(start) for each, start in zip(primitives, starts, strict=False)}
    first_conductor = {label: first[each.table, each.row] for label, each in branches.primitives.items()}
    network = PhaseNetwork(
        f_hz=f_hz,
        **{name: getattr(buses, name) for name in ("node_bus", "node_phase", "bus_nodes", "bus_neutral", "ungrounded")},
        **element_arrays(primitives),
        **Controls(circuit, buses, branches, first_conductor).arrays(),
        connections=connection_arrays(()),
        inverters=inverter_modes(0),
    )
    net[FEEDER] = Feeder(
        network,
        buses.split_phase,
        tuple(devices.connections),
        tuple(devices.inverters),
        dict(devices.settings),
        shapes.collected(),
        tuple(_notes(script, circuit, buses)),
    )
    return net


def _table(empty: pd.DataFrame, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """The rows, with all the columns and types of pandapower's empty table."""
    table = pd.DataFrame(rows)
    for column, kind in empty.dtypes.items():
        blank = {"b": False, "f": np.nan}.get(kind.kind)
        table[column] = (table[column] if column in table else pd.Series(blank, table.index, object)).astype(kind)
    return table


def _bus_rows(script: Script, circuit: CompiledCircuit, buses: BusNodes) -> list[dict[str, Any]]:
    """A bus without coordinates gets those of a neighbour."""
    xy = {name: at for name, at in script.coordinates.items() if name in buses.row and np.isfinite(at).all()}
    neighbours: dict[str, list[str]] = {name: [] for name in buses.names}
    for element in (each for elements in circuit.elements.values() for each in elements):
        for name in element.buses:
            neighbours[name] += element.buses
    for name in (placed := list(xy)):
        for other in (each for each in neighbours[name] if each not in xy):
            xy[other] = xy[name]
            placed.append(other)
    band = {"min_vm_pu": float(circuit.options["normvminpu"]), "max_vm_pu": float(circuit.options["normvmaxpu"])}
    geo = {name: json.dumps({"coordinates": at, "type": "Point"}) for name, at in xy.items()}
    return [
        {"name": name, "vn_kv": kv * 3**0.5, "type": "n", "in_service": True, "geo": geo.get(name), **band}
        for name, kv in zip(buses.names, buses.kv.tolist(), strict=True)
    ]


def _notes(script: Script, circuit: CompiledCircuit, buses: BusNodes) -> Iterator[str]:
    if script.skipped:
        yield f"This content of the feeder changes no power flow, and is left out: {', '.join([*script.skipped][:20])}."
    if script.has_coordinates and (unplaced := [name for name in buses.names if name not in script.coordinates]):
        yield f"There are no coordinates for {_some(unplaced, 'bus')}; a neighbour's are taken."
    if circuit.guessed_bases:
        yield (
            f"The feeder sets no base voltage for {_some(circuit.guessed_bases, 'bus')}, so the nearest rated voltage "
            "of a source or transformer is taken; `Set VoltageBases` and `CalcVoltageBases` set them."
        )
    if buses.ungrounded.any():
        names = [buses.names[row] for row in np.flatnonzero(buses.ungrounded)]
        yield f"There is no grounded neutral at {_some(names, 'bus')}, so the voltages there are line to line."
    if protection := [each.label for kind in PROTECTION for each in circuit.elements[kind]]:
        yield f"No protection or switch control acts in a run; {_some(protection, 'device')} keep their first state."
    if circuit.options["controlmode"] not in ("static", "off"):
        yield "The feeder's controls come to rest within each step, as in OpenDSS's static control mode."
    if batteries := [each.name for each in circuit.elements["storage"]]:
        yield (
            f"At {_some(batteries, 'battery')}, charging and discharging have the same efficiency, which keeps the "
            "round trip. The idling losses are a constant `ward` if the feeder leaves the battery idle, else 0."
        )


def _some(names: list[str], what: str) -> str:
    return f"the {what} {names[0]}" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
