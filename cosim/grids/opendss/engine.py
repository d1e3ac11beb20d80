"""Runs checked commands in OpenDSS, and describes the circuit. Run it as a program.

It has a process of its own, since OpenDSS keeps state between circuits, and may crash or never end on a wrong value.
"""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from dss import DSS, DSSException, DSSJSONFlags

from cosim.grids.opendss.circuit import Bus, CompiledCircuit, Element, Failure
from cosim.grids.opendss.vocabulary import PROTECTION

MAX_MEMORY_BYTES = 8 * 2**30
_PASSIVE = ("line", "transformer", "capacitor", "reactor", "vsource")
_DEVICES = ("load", "pvsystem", "generator", "storage")
_OTHERS = ("regcontrol", "capcontrol", "invcontrol", "loadshape", "tshape", "xycurve", *PROTECTION)
_OPTIONS = ("loadmult", "genmult", "controlmode", "normvminpu", "normvmaxpu", "basefrequency")
_CONTROLS_DO_NOT_REST = 485
_WHOLE_MATRIX = 2


def compile_circuit(commands: list[str]) -> CompiledCircuit | Failure:
    """The circuit that `commands` leave."""
    DSS.AllowEditor = DSS.AllowDOScmd = DSS.AllowForms = DSS.AllowChangeDir = False
    number = -1
    try:
        for number in range(len(commands)):
            _run(commands[number])
        number = -1
        return _described() if DSS.NumCircuits else Failure(-1, "it defines no circuit; begin with `New Circuit.name`")
    except DSSException as error:
        return Failure(number, str(error.args[1]))


def _run(command: str) -> str:
    try:
        DSS.Text.Command = command
    except DSSException as error:
        if error.args[0] != _CONTROLS_DO_NOT_REST:
            raise
    return DSS.Text.Result


def _each(kind: str) -> Iterator[str]:
    """Makes each object of a class the active one, and yields its name."""
    DSS.SetActiveClass(kind)
    for name in DSS.ActiveClass.AllNames if DSS.ActiveClass.Count else ():
        DSS.SetActiveClass(kind)
        DSS.ActiveClass.Name = name
        yield name


def _described() -> CompiledCircuit:
    circuit = DSS.ActiveCircuit
    if any(True for kind in PROTECTION for _ in _each(kind)):
        _run("solve")
    _run("makebuslist")
    elements = {kind: [_element(kind, name) for name in _each(kind)] for kind in (*_PASSIVE, *_DEVICES, *_OTHERS)}
    options = {name: _run(f"get {name}").lower() for name in _OPTIONS}
    bases = {name: bus.kv for name, bus in _buses().items()}
    guessed = [name for name, kv in bases.items() if not kv > 0]

    ratings = _rated_voltages(elements)
    _run(f"set voltagebases=[{' '.join(map(repr, ratings))}]")
    _run("calcvoltagebases")
    buses = {name: Bus(bases[name] or bus.kv, bus.no_load_kv) for name, bus in _buses().items()}
    # What is cut off gets its voltages from a second solution, with all elements in service.
    if [each for kind in (*_PASSIVE, *_DEVICES) for each in elements[kind] if _put_in_service(each)]:
        _run("calcvoltagebases")
        for name, bus in _buses().items():
            before = buses.get(name, Bus(0, {})).no_load_kv
            supplied = {node: kv for node, kv in before.items() if kv > 0.25 * bus.kv}
            buses[name] = Bus(buses[name].kv if supplied else bus.kv, bus.no_load_kv | supplied)
    _read_admittances(elements)
    return CompiledCircuit(circuit.Name, buses, elements, options, guessed)


def _element(kind: str, name: str) -> Element:
    active, element = DSS.ActiveCircuit.ActiveDSSElement, Element(kind, name, {})
    if kind in ("line", "reactor", "capacitor", *PROTECTION):
        lists = ("states", "cuf", "r", "xl") if kind == "capacitor" else ()
        element.values = {key: [float(x) for x in active.Properties(key).Val.strip("[] ").split()] for key in lists}
        element.values |= {"conn": active.Properties("conn").Val} if lists else {}
    else:
        element.values = {key.lower(): value for key, value in json.loads(active.ToJSON(DSSJSONFlags.Full)).items()}
        element.enabled = element.values.get("enabled", True)
    if kind in ("load", "pvsystem", "storage"):
        element.given = [key.lower() for key in json.loads(active.ToJSON())]
    if kind == "pvsystem" and "kvar" in element.given and (element["wattpriority"] or element["varfollowinverter"]):
        # OpenDSS tells only the kvar that these two rules leave at the present irradiance.
        _run(f"edit pvsystem.{name} wattpriority=no varfollowinverter=no")
        element.values["kvar"] = float(active.Properties("kvar").Val)
    if kind in (*_PASSIVE, *_DEVICES):
        at = DSS.ActiveCircuit.ActiveCktElement
        element.enabled, element.phases, element.values["normamps"] = at.Enabled, at.NumPhases, at.NormalAmps
        element.buses = [bus.partition(".")[0].lower() for bus in at.BusNames]
        conductors = range(1, at.NumConductors + 1)
        element.opened = [[at.IsOpen(end, k) for k in conductors] for end in range(1, at.NumTerminals + 1)]
    return element


def _buses() -> dict[str, Bus]:
    circuit, buses = DSS.ActiveCircuit, {}
    for number, name in enumerate(circuit.AllBusNames):
        circuit.SetActiveBusi(number)
        buses[name] = Bus(circuit.ActiveBus.kVBase, {})
    with suppress(DSSException):  # There are no voltages before the first solution.
        for node, volts in zip(circuit.AllNodeNames, circuit.AllBusVmag.tolist(), strict=True):
            name, _, place = node.rpartition(".")
            buses[name].no_load_kv[int(place)] = volts / 1000 if math.isfinite(volts) else 0.0
    return buses


def _rated_voltages(elements: dict[str, list[Element]]) -> list[float]:
    """The line-to-line voltages in kV of all sources and windings, of which a bus without a base takes the nearest."""
    ratings = [(each["basekv"], each.phases == 1) for each in elements["vsource"]]
    for each in elements["transformer"]:
        ratings += [(kv, each.phases == 1) for kv in each["kvs"]]
    kept = {kv for kv, is_single in ratings if not is_single}
    for kv in sorted({kv for kv, is_single in ratings if is_single}):
        if not any(abs(known / (kv * factor) - 1) < 0.05 for known in kept for factor in (1, 3**0.5)):
            kept.add(kv * 3**0.5)
    return sorted(kept, reverse=True)


def _activate(element: Element) -> None:
    DSS.SetActiveClass(element.kind)
    DSS.ActiveClass.Name = element.name


def _put_in_service(element: Element) -> bool:
    """Enable and close an element, so that it has nodes and its whole admittance. False if it already is so."""
    if element.enabled and not any(map(any, element.opened)):
        return False
    _activate(element)
    DSS.ActiveCircuit.ActiveCktElement.Enabled = True
    for end, opened in enumerate(element.opened, 1):
        for conductor in range(1, len(opened) + 1):
            DSS.ActiveCircuit.ActiveCktElement.Close(end, conductor)
    return True


def _read_admittances(elements: dict[str, list[Element]]) -> None:
    circuit = DSS.ActiveCircuit
    controlled = {each["capacitor"].lower() for each in elements["capcontrol"] if each.enabled}
    for capacitor in (each for each in elements["capacitor"] if each.name in controlled):
        circuit.Capacitors.Name = capacitor.name
        circuit.Capacitors.States = [1] * len(capacitor["states"])
        _run(f'edit "{capacitor.label}" enabled=yes')  # An edit makes OpenDSS compute the admittance again.
    circuit.Solution.BuildYMatrix(_WHOLE_MATRIX, True)
    for element in (each for kind in (*_PASSIVE, *_DEVICES) for each in elements[kind]):
        _activate(element)
        element.nodes = circuit.ActiveCktElement.NodeOrder.reshape(len(element.buses), -1).tolist()
        if element.kind in _PASSIVE:
            element.yprims.append(circuit.ActiveCktElement.Yprim.tobytes())

    windings = {each["transformer"].lower(): each["tapwinding"] for each in elements["regcontrol"] if each.enabled}
    regulators = [each for each in elements["transformer"] if each.name in windings]
    for each in regulators:
        winding = windings[each.name]
        _run(f'edit "{each.label}" wdg={winding} tap={2 * each["taps"][winding - 1]!r}')
    if regulators:
        circuit.Solution.BuildYMatrix(_WHOLE_MATRIX, False)
    for each in regulators:
        _activate(each)
        each.yprims.append(circuit.ActiveCktElement.Yprim.tobytes())


if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, resource.getrlimit(resource.RLIMIT_DATA)[1]))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.stdout.buffer.write(msgspec.msgpack.encode(compile_circuit(msgspec.msgpack.decode(sys.stdin.buffer.read()))))
