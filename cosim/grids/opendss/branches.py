"""A circuit's lines, transformers, capacitors, reactors and sources: their rows in the tables, and their admittances.

The rows' impedances make a balanced approximation, which serves only to divide and to describe the grid.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from agents.grid.arrays import Bools, Complexes, Ints
from agents.grid.phases import GROUND, NEUTRAL
from cosim.grids.controllers import TAP_BAND
from cosim.grids.errors import GridFileError
from cosim.grids.matpower import UNRATED
from cosim.grids.opendss.buses import BusNodes
from cosim.grids.opendss.circuit import CompiledCircuit, Element
from cosim.grids.three_phase.assembly import Primitive, line_parts, tapped_parts


class Branches:
    """`rows` has each table's rows, and `primitives` each element's admittance by its label."""

    def __init__(self, circuit: CompiledCircuit, buses: BusNodes) -> None:
        self.rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.primitives: dict[str, Primitive] = {}
        self._buses, self._circuit, self._is_phase = buses, circuit, np.append(buses.node_phase != NEUTRAL, False)
        elements = circuit.elements
        self._regulators = {each["transformer"].lower(): each for each in elements["regcontrol"] if each.enabled}
        self._switched = {each["capacitor"].lower() for each in elements["capcontrol"] if each.enabled}
        for kind, add in (("line", self._line), ("transformer", self._transformer), ("vsource", self._source)):
            for element in elements[kind]:
                add(element, buses.of(element), buses.per_unit(element))
        for element in elements["capacitor"] + elements["reactor"]:
            self._shunt_or_series(element, buses.of(element), buses.per_unit(element))

    def _add(self, table: str, element: Element, row: dict[str, Any], nodes: Ints, **primitive: Any) -> None:
        number, opened = len(self.rows[table]), np.array(element.opened) & (nodes != GROUND)
        if table in ("line", "trafo"):
            for end in np.flatnonzero(opened[:2].any(axis=1) & (opened == self._is_phase[nodes])[:2].all(axis=1)):
                switch = {"bus": self._buses.rows(element)[end], "element": number, "et": table[0], "closed": False}
                self.rows["switch"].append({"name": element.name, "z_ohm": 0.0, **switch})
                opened[end] = False
        self.rows[table].append({"name": element.name, "in_service": element.enabled, **row})
        closed = ~opened | (table == "shunt" and element.name in self._switched)
        self.primitives[element.label] = Primitive(table, number, nodes, closed=closed, **primitive)

    def _series_pu(self, nodes: Ints, y: Complexes) -> complex:
        """The impedance of a balanced branch that has the same losses at the same power."""
        size, phases = nodes.shape[1], np.flatnonzero(self._is_phase[nodes[0]])
        if not len(phases):
            return 1e3 + 0j
        z = np.linalg.pinv(-y[np.ix_(phases, size + phases)])
        mutual = (z.sum() - z.trace()) / 6 if len(phases) == 3 else 0
        return complex((z.trace() / len(phases) - mutual) / len(phases)) or 1e-9j

    def _line(self, line: Element, nodes: Ints, y: Complexes) -> None:
        ends = self._buses.rows(line)
        kv, rated_ka = self._buses.kv[ends], line["normamps"] / 1000
        z_ohm = self._series_pu(nodes, y) * 3 * kv[0] ** 2
        row = {
            "from_bus": ends[0],
            "to_bus": ends[1],
            "r_ohm_per_km": z_ohm.real,
            "x_ohm_per_km": z_ohm.imag,
            "max_i_ka": rated_ka * max(self._is_phase[nodes[0]].sum(), 1) / 3 if rated_ka > 0 else UNRATED,
            **dict.fromkeys(("c_nf_per_km", "g_us_per_km"), 0.0),
            **dict.fromkeys(("length_km", "df", "parallel"), 1),
        }
        percent = 100 / (kv[:, None] * rated_ka) if rated_ka > 0 else 0.0
        self._add("line", line, row, nodes, y=line_parts(y), percent=percent)

    def _transformer(self, trafo: Element, nodes: Ints, y: Complexes) -> None:
        rows, mva = self._buses.rows(trafo), np.array(trafo["kvas"]) / 1000
        ends = list(dict.fromkeys(rows))
        if len(ends) > 3:
            raise GridFileError(f"{trafo.label} joins {len(ends)} buses; split it into transformers of two or three")
        # A winding's rated current is in kA; `kvs` is line to line unless it has a single phase.
        rated_ka = mva / np.array(trafo["kvs"]) / (1 if trafo.phases == 1 else trafo.phases / 3**0.5)
        percent = (100 / (self._buses.kv[rows] * rated_ka))[:, None] * self._is_phase[nodes]
        vn_kv, resistance = self._buses.kv[ends] * 3**0.5, sum(trafo["pctrs"][:2])
        row = {"hv_bus": ends[0], "lv_bus": ends[-1], "vn_hv_kv": vn_kv[0], "vn_lv_kv": vn_kv[-1], "pfe_kw": 0.0}
        row |= {"i0_percent": 0.0, "max_loading_percent": trafo["normhkva"] / (10 * mva[0])}
        parts = {0: y}
        if len(ends) == 3:
            if trafo.name in self._regulators:
                raise GridFileError(f"{trafo.label} joins three buses and has a regulator; give it fixed taps")
            row |= {"mv_bus": ends[1], "vn_mv_kv": vn_kv[1], "shift_mv_degree": 0.0, "shift_lv_degree": 0.0}
            for side, reactance, rating in zip(("hv", "mv", "lv"), ("xhl", "xlt", "xht"), mva[:3], strict=True):
                row |= {f"sn_{side}_mva": rating, f"vkr_{side}_percent": resistance}
                row[f"vk_{side}_percent"] = np.hypot(resistance, trafo[reactance])
        else:
            row |= {"sn_mva": mva[0], "vk_percent": np.hypot(resistance, trafo["xhl"]), "vkr_percent": resistance}
            row |= {"shift_degree": 0.0, "parallel": 1, "df": 1.0}
            if regulator := self._regulators.get(trafo.name):
                row |= self._tap_changer(trafo, regulator)
                parts = self._at_neutral_tap(trafo, regulator["tapwinding"] - 1, y)
        self._add("trafo3w" if len(ends) == 3 else "trafo", trafo, row, nodes, y=parts, percent=percent)

    def _tap_changer(self, trafo: Element, regulator: Element) -> dict[str, Any]:
        winding = regulator["tapwinding"] - 1
        low, high, count = (trafo[name][winding] for name in ("mintap", "maxtap", "numtaps"))
        if not (0 < low < high and count > 0):
            raise GridFileError(f"{trafo.label} has a regulator but no taps; set its MinTap, MaxTap and NumTaps")
        step = (high - low) / count
        positions = {"tap_pos": trafo["taps"][winding], "tap_min": low, "tap_max": high, "tap_neutral": 1.0}
        row: dict[str, Any] = {name: round((turns - 1) / step, 9) for name, turns in positions.items()}
        row |= {"tap_side": "lv" if winding else "hv", "tap_step_percent": 100 * step, "tap_changer_type": "Ratio"}
        if regulator["maxtapchange"] > 0 and self._circuit.options["controlmode"] != "off":
            volt_pu = regulator["ptratio"] / (1000 * winding_kv(trafo, regulator["winding"] - 1))
            band = regulator["vreg"] + np.array([-0.5, 0.5]) * regulator["band"]
            row |= dict(zip(TAP_BAND, band * volt_pu, strict=True))
        return row

    def _at_neutral_tap(self, trafo: Element, winding: int, y: Complexes) -> dict[int, Complexes]:
        """The admittance at the neutral tap, split into parts by their exponent of the tap ratio.

        Doubling the ratio divides the tapped winding's self-admittance by 4, except for its neutral and shunt terms.
        So the matrix at twice the ratio separates these constant terms from the rest.
        """
        tapped: Bools = np.repeat(np.arange(len(trafo.nodes)) == winding, len(trafo.nodes[0]))
        constant = (4 * self._buses.per_unit(trafo, 1) - y) / 3 * np.outer(tapped, tapped)
        parts = tapped_parts(y, tapped, constant)
        return {power: part * trafo["taps"][winding] ** power for power, part in parts.items()}

    def _shunt_or_series(self, element: Element, nodes: Ints, y: Complexes) -> None:
        ends, is_switched = self._buses.rows(element), element.kind == "capacitor" and element.name in self._switched
        if ends[0] != ends[-1] and self._is_phase[nodes[-1]].any():
            if is_switched:
                raise GridFileError(f"{element.label} is in series and has a control; remove the control")
            z = self._series_pu(nodes, y)
            row = {"from_bus": ends[0], "to_bus": ends[1], "sn_mva": 1.0}
            row |= {"rft_pu": z.real, "rtf_pu": z.real, "xft_pu": z.imag, "xtf_pu": z.imag}
            row |= dict.fromkeys(("gf_pu", "bf_pu", "gt_pu", "bt_pu"), 0.0)
            return self._add("impedance", element, row, nodes, y={0: y})
        steps = step = 1
        if is_switched:
            if any(len(set(element[name])) > 1 for name in ("cuf", "r", "xl")):
                raise GridFileError(f"{element.label} has a control and unequal steps; give each step a capacitor")
            if element["conn"] == "delta" and len(element["states"]) > 1:
                # OpenDSS gives such a bank more than its rating, since it counts each step again in the next.
                raise GridFileError(f"{element.label} has a control and steps in delta; give each step a capacitor")
            steps, step = len(element["states"]), int(sum(element["states"])) * (not any(element.opened[0]))
        phase = np.append(self._buses.node_phase, NEUTRAL)[nodes.ravel()]
        v = np.exp(-2j * np.pi / 3 * phase) * (phase != NEUTRAL)
        mva = np.vdot(y @ v, v) / steps
        row = {"bus": ends[0], "p_mw": mva.real, "q_mvar": mva.imag, "step": step, "max_step": steps}
        return self._add("shunt", element, row, nodes, y={int(is_switched): y / steps})

    def _source(self, source: Element, nodes: Ints, y: Complexes) -> None:
        if source["sequence"].lower() != "positive" or source["frequency"] != float(
            self._circuit.options["basefrequency"]
        ):
            remedy = "give it the positive sequence, and `Set DefaultBaseFrequency` before `New Circuit`"
            raise GridFileError(f"{source.label} has another sequence or frequency than the circuit; {remedy}")
        bus, count = self._buses.rows(source)[0], source.phases
        kv = source["basekv"] / (2 * np.sin(np.pi / count) if count > 1 else 1)
        emf = np.zeros(nodes.shape, complex)
        emf[0] = np.exp(1j * np.radians(source["angle"] - 360 / count * np.arange(count)))
        row = {"bus": bus, "vm_pu": source["pu"] * kv / self._buses.kv[bus], "va_degree": source["angle"]}
        self._add("ext_grid", source, row | {"slack_weight": 1.0}, nodes, y={0: y}, emf=emf)


def winding_kv(trafo: Element, winding: int) -> float:
    """The rated voltage across a winding."""
    return trafo["kvs"][winding] / (3**0.5 if trafo.phases > 1 and trafo["conns"][winding] == "wye" else 1)
