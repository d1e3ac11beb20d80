"""The buses and nodes of a compiled circuit: which phase each node is, and how each bus is grounded."""

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Ints
from agents.grid.circuit import components
from agents.grid.phases import ABSENT, GROUND, NEUTRAL
from cosim.grids.errors import GridFileError
from cosim.grids.opendss.circuit import CompiledCircuit, Element

LIVE_PU = 0.4
"""A node whose no-load voltage is above this is a phase conductor."""


class BusNodes:
    """Numbers the buses and nodes. Its arrays are the fields of `PhaseNetwork` of the same names."""

    def __init__(self, circuit: CompiledCircuit) -> None:
        self.names = list(circuit.buses)
        self.row = {name: row for row, name in enumerate(self.names)}
        self.kv: Floats = np.array([bus.kv for bus in circuit.buses.values()])
        """Each bus's base voltage from line to neutral."""
        self.bus_nodes, self.bus_neutral = np.full((len(self.names), 3), ABSENT), np.full(len(self.names), GROUND)
        self.number: dict[tuple[str, int], int] = {}
        buses: list[int] = []
        phases = []
        wired = self._wired(circuit)
        for row, (name, bus) in enumerate(circuit.buses.items()):
            live = {place for place, kv in bus.no_load_kv.items() if kv > LIVE_PU * bus.kv}
            if beyond := sorted(place for place in live if place > 3 and (name, place) in wired):
                raise GridFileError(f"bus {name} has a phase on node {beyond[0]}; use the nodes 1, 2 and 3 for phases")
            for place in sorted(bus.no_load_kv):
                # A node from 1 to 3 without voltage is a neutral if it is the return of a winding or a device.
                is_phase = place <= 3 and (place in live or not live or (name, place) not in self._returns)
                self.number[name, place] = len(buses)
                if is_phase:
                    self.bus_nodes[row, place - 1] = len(buses)
                elif (name, place) in wired and self.bus_neutral[row] == GROUND:
                    self.bus_neutral[row] = len(buses)
                buses.append(row)
                phases.append(place - 1 if is_phase else NEUTRAL)
        self.node_bus, self.node_phase = np.array(buses, np.int64), np.array(phases, np.int64)
        self.ungrounded, self.split_phase = self._grounding(circuit)

    def _wired(self, circuit: CompiledCircuit) -> set[tuple[str, int]]:
        """The nodes of lines and transformers. The floating star point of a load or a capacitor is not one."""
        self._returns = {
            (bus, nodes[-1])
            for kind in ("transformer", "load", "pvsystem", "generator", "storage")
            for each in circuit.elements[kind]
            for bus, nodes in zip(each.buses, each.nodes, strict=True)
            if len(nodes) > each.phases and "delta" not in each.values.get("conns", [each.values.get("conn")])
        }
        branches = circuit.elements["line"] + circuit.elements["transformer"]
        return {(bus, n) for each in branches for bus, nodes in zip(each.buses, each.nodes, strict=True) for n in nodes}

    def of(self, element: Element) -> Ints:
        """(terminals, conductors): the element's nodes."""
        terminals = zip(element.buses, element.nodes, strict=True)
        return np.array([[self.number[bus, n] if n else GROUND for n in nodes] for bus, nodes in terminals], np.int64)

    def rows(self, element: Element) -> list[int]:
        """The bus of each terminal."""
        return [self.row[bus] for bus in element.buses]

    def per_unit(self, element: Element, which: int = 0) -> Complexes:
        """One of the element's admittance matrices, in pu."""
        kv = np.repeat(self.kv[self.rows(element)], len(element.nodes[0]))
        y = element.yprim(which) * kv[:, None] * kv
        if not np.isfinite(y).all():
            raise GridFileError(f"{element.label} has no finite admittance; give it an impedance and a rating")
        return y

    def _grounding(self, circuit: CompiledCircuit) -> tuple[Bools, Bools]:
        """A zone of buses that conductors join is grounded if a source or a winding in it has a neutral."""
        joined = [self.rows(each) for kind in ("line", "reactor", "capacitor") for each in circuit.elements[kind]]
        zone = components(len(self.names), np.array([rows for rows in joined if len(rows) == 2], int).reshape(-1, 2))
        grounded, split = [self.rows(each)[0] for each in circuit.elements["vsource"]], []
        is_neutral = np.append(self.node_phase == NEUTRAL, True)
        for each in circuit.elements["transformer"]:
            for row, nodes, conn in zip(self.rows(each), self.of(each), each["conns"], strict=True):
                ends = nodes if each.phases == 1 else nodes[-1:] if conn == "wye" else nodes[:0]
                grounded += [row] if is_neutral[ends].any() else []
            if each.phases == 1 and len(each.buses) == 3 and each.buses[1] == each.buses[2]:
                split.append(self.rows(each)[1])
        has_two = (self.bus_nodes != ABSENT).sum(axis=1) == 2
        return ~np.isin(zone, zone[grounded]), np.isin(zone, zone[split]) & has_two
