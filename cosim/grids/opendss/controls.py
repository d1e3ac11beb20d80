"""A circuit's regulators and capacitor controls, in pu."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.grid.phases import BY_CURRENT, BY_REACTIVE_POWER, BY_TIME, BY_VOLTAGE, GROUND, HIGHEST, LOWEST, MEAN
from cosim.grids.errors import GridFileError
from cosim.grids.opendss.branches import Branches, winding_kv
from cosim.grids.opendss.buses import BusNodes
from cosim.grids.opendss.circuit import CompiledCircuit, Element, require
from cosim.grids.three_phase.assembly import control_arrays

_SELECTIONS = {"avg": MEAN, "max": HIGHEST, "min": LOWEST}
_KINDS = {"current": BY_CURRENT, "voltage": BY_VOLTAGE, "kvar": BY_REACTIVE_POWER, "time": BY_TIME}


class Controls:
    """Converts a circuit's RegControl and CapControl objects to arrays.

    `first_conductor` has the number of each element's first conductor, by the element's label.
    """

    def __init__(
        self, circuit: CompiledCircuit, buses: BusNodes, branches: Branches, first_conductor: Mapping[str, int]
    ) -> None:
        self._circuit, self._buses, self._branches, self._first = circuit, buses, branches, first_conductor
        self._by_label = {each.label: each for elements in circuit.elements.values() for each in elements}
        self._sensors: list[tuple[int, int, int]] = []

    def arrays(self) -> dict[str, Any]:
        """The fields of `PhaseNetwork` for the controls."""
        rows = []
        for kind, target, describe in (
            ("regcontrol", "transformer", self._regulator),
            ("capcontrol", "capacitor", self._capacitor),
        ):
            controls: dict[str, Element] = {}
            for each in filter(lambda each: each.enabled, self._circuit.elements[kind]):
                if (other := controls.setdefault(label := f"{target}.{each[target].lower()}", each)) is not each:
                    raise GridFileError(f"{other.label} and {each.label} both move {label}; remove one")
            rows.append([describe(each, self._by_label[label]) for label, each in controls.items()])
        return control_arrays(self._sensors, *rows)

    def _sense(self, pairs: list[tuple[int, int]], first_conductor: int, phase: str) -> tuple[int, int, int]:
        """Add the sensors of all phases or of one. Returns the first, their count and their selection."""
        first, chosen = len(self._sensors), range(len(pairs)) if phase in _SELECTIONS else [int(phase) - 1]
        self._sensors += [(*pairs[k], first_conductor + k) for k in chosen]
        return first, len(chosen), _SELECTIONS.get(phase, HIGHEST)

    def _regulator(self, control: Element, trafo: Element) -> dict[str, Any]:
        require(control, reversible=False, cogen=False, inversetime=False)
        primitive, winding, count = self._branches.primitives[trafo.label], control["winding"] - 1, trafo.phases
        nodes, bus, ratio = primitive.nodes[winding].tolist(), self._buses.rows(trafo)[winding], control["ptratio"]
        is_delta, volt_pu = trafo["conns"][winding] == "delta", ratio / (1000 * winding_kv(trafo, winding))
        # The line drop compensation in pu of voltage, for each pu of current and each volt of its R, X or Z setting.
        per_ct = 1000 / self._buses.kv[bus] / control["ctprim"] * volt_pu
        phase = control["ptphase"]
        if control["bus"]:
            require(control, vlimit=0.0)
            # At a remote bus, OpenDSS measures only the first node, or for a delta winding the first two.
            name, *places = control["bus"].lower().split(".")
            given, count, phase = [*map(int, places), *(1, 2)[len(places) :]][: 1 + is_delta], 1, "1"
            if any((name, place) not in self._buses.number for place in given):
                raise GridFileError(f"{control.label} watches {control['bus']}, which lacks a phase; correct its Bus")
            nodes = [*(self._buses.number[name, place] for place in given), GROUND]
            bus, ratio, per_ct = self._buses.row[name], control["remoteptratio"], 0.0
        pairs = [(nodes[k], nodes[-1]) for k in range(count)]
        if is_delta:
            first_is_delta = trafo["conns"][int(trafo["kvs"][0] < trafo["kvs"][1])] == "delta"
            lags = trafo["leadlag"].lower() in ("lag", "ansi")
            turn = 1 if trafo["conns"][0] == trafo["conns"][1] or first_is_delta != lags else -1
            pairs = [(nodes[k], nodes[(k + turn) % count if count > 1 else 1]) for k in range(count)]
        sensors = self._sense(pairs, self._first[trafo.label] + winding * primitive.nodes.shape[1], phase)
        step_pu = self._branches.rows["trafo"][primitive.row]["tap_step_percent"] / 100
        return {
            "trafo_row": primitive.row,
            **dict(zip(("first_sensor", "sensors", "selection"), sensors, strict=True)),
            "gain": 1000 * self._buses.kv[bus] / ratio * volt_pu,
            "compensator": 0 if control["ldc_z"] else complex(control["r"], control["x"]) * per_ct,
            "drop": control["ldc_z"] * per_ct,
            "limit_pu": control["vlimit"] * volt_pu if control["vlimit"] > 0 else np.inf,
            "step_pu": step_pu if control["tapwinding"] == control["winding"] else -step_pu,
            "max_change": control["maxtapchange"],
            "delay_s": control["delay"],
        }

    def _capacitor(self, control: Element, capacitor: Element) -> dict[str, Any]:
        require(control, type=tuple(_KINDS), vbus="")
        kind, label = _KINDS[control["type"].lower()], (control["element"] or capacitor.label).lower()
        if label not in self._branches.primitives:
            raise GridFileError(f"{control.label} watches {label}; give it a line or a transformer as its Element")
        watched, end = self._by_label[label], control["terminal"] - 1
        nodes, kv = self._branches.primitives[label].nodes[end].tolist(), self._buses.kv[self._buses.rows(watched)[end]]
        first, volt_pu = self._first[label] + end * len(nodes), control["ptratio"] / (1000 * kv)
        to_ground = [(node, GROUND) for node in nodes]
        pairs = to_ground[: watched.phases]
        if capacitor["conn"] == "delta" and control["ptphase"] not in _SELECTIONS and watched.phases > 1:
            pairs = [(nodes[k], nodes[(k + 1) % watched.phases]) for k in range(watched.phases)]
        voltage = self._sense(pairs, first, control["ptphase"])
        if kind == BY_REACTIVE_POWER:
            current = self._sense(to_ground, first, "avg")
        else:
            current = self._sense(to_ground[: watched.phases], first, control["ctphase"])
        unit = {BY_CURRENT: control["ctratio"] * kv / 1000, BY_VOLTAGE: volt_pu, BY_REACTIVE_POWER: 1e-3, BY_TIME: 1.0}
        on, off = control["onsetting"] * unit[kind], control["offsetting"] * unit[kind]
        overrides = control["voltoverride"] and kind != BY_VOLTAGE
        if self._circuit.options["controlmode"] == "off":
            kind, on, off, overrides = BY_CURRENT, np.inf, -np.inf, False
        row = self._branches.primitives[capacitor.label].row
        return {
            "shunt_row": row,
            "steps": self._branches.rows["shunt"][row]["max_step"],
            "step": self._branches.rows["shunt"][row]["step"],
            "kind": kind,
            "on": on,
            "off": off,
            **dict(zip(("first_voltage_sensor", "voltage_sensors", "voltage_selection"), voltage, strict=True)),
            **dict(zip(("first_current_sensor", "current_sensors", "current_selection"), current, strict=True)),
            "min_pu": control["vmin"] * volt_pu if overrides else -np.inf,
            "max_pu": control["vmax"] * volt_pu if overrides else np.inf,
            "on_delay_s": control["delay"],
            "off_delay_s": control["delayoff"],
        }
