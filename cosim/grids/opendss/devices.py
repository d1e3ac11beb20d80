"""A circuit's loads, generators and batteries: their rows in the tables, and their connections."""

from collections import defaultdict
from typing import Any

import numpy as np

from agents.grid.phases import DEVICE_TABLES, GROUND
from cosim.grids.errors import GridFileError
from cosim.grids.opendss.buses import BusNodes
from cosim.grids.opendss.circuit import CompiledCircuit, Element, require
from cosim.grids.opendss.inverters import available_power, curves, inverter_controls, mvar_per_mw
from cosim.grids.opendss.shapes import Points, Shapes
from cosim.grids.three_phase.assembly import Connection, LoadModel

_PLAIN_INVERTER = {"model": 1, "balanced": False, "limitcurrent": False, "controlmode": "gfl"}
_ZIP = [f"const_{part}_{power}_percent" for part in "zi" for power in "pq"]


class Devices:
    """`rows` has each table's rows. The other attributes are the fields of `Feeder` of the same names."""

    def __init__(self, circuit: CompiledCircuit, buses: BusNodes, shapes: Shapes) -> None:
        self.rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.connections: list[Connection] = []
        self.inverters: list[dict[str, Any]] = []
        self.settings: dict[tuple[str, str], dict[int, Any]] = defaultdict(dict)
        self._buses, self._shapes, self._options = buses, shapes, circuit.options
        self._controls = inverter_controls(circuit)
        kinds = {"load": self._load, "pvsystem": self._pv, "generator": self._generator, "storage": self._storage}
        for kind, add in kinds.items():
            for element in circuit.elements[kind]:
                add(element)

    def _add(self, table: str, device: Element, row: dict[str, Any], **model: Any) -> None:
        (nodes,), (bus,), count = self._buses.of(device).tolist(), self._buses.rows(device), device.phases
        is_delta = device["conn"] == "delta"
        rated_pu = device["kv"] / (1 if is_delta or count == 1 else 3**0.5) / self._buses.kv[bus]
        if not (rated_pu > 0 and 0 <= device["vminpu"] < device["vmaxpu"]):
            raise GridFileError(
                f"{device.label} needs a kV above 0, and a VMinpu from 0 to below its VMaxpu; correct it"
            )
        model = {"low_pu": 0.0, "min_pu": max(device["vminpu"], 1e-6), "max_pu": device["vmaxpu"]} | model
        at = DEVICE_TABLES.index(table), len(self.rows[table])
        for k in range(count):
            other = nodes[(k + 1) % len(nodes)] if is_delta else nodes[-1]
            # The ground comes second, and the sign of the voltage across a device does not matter.
            ends = (other, nodes[k]) if nodes[k] == GROUND else (nodes[k], other)
            self.connections.append(Connection(*at, *ends, 1 / count, rated_pu, **model))
        opened = np.array(device.opened[0][:count])
        if opened.any() and not opened.all():
            raise GridFileError(f"{device.label} is open on only some of its phases; give each phase its own element")
        in_service = device.enabled and not opened.any()
        self.rows[table].append({"name": device.name, "bus": bus, "in_service": in_service, "scaling": 1.0, **row})

    def _load(self, load: Element) -> None:
        if load["conn"] == "wye" and load.nodes[0][-1] and load["rneut"] >= 0:
            raise GridFileError(f"{load.label}: Rneut is not supported; ground its neutral through a Reactor")
        status, has_fixed_q = load["status"].lower(), load["model"] in (6, 7)
        factor = float(self._options["loadmult"]) if status == "variable" else 1.0
        p_mw, q_mvar = load["kw"] * factor / 1000, load["kvar"] * (1 if has_fixed_q else factor) / 1000
        if status != "fixed" and (shape := self._shapes.of(load)):
            active = self._shapes.points(shape)
            reactive = self._shapes.points(shape, "qmult") if shape["qmult"] else active
            scales = [p_mw, q_mvar]
            if shape["useactual"]:
                scales = [1e-3, 1e-3 if shape["qmult"] else 1e-3 * mvar_per_mw(load["pf"]) * ("pf" in load.given)]
            index = len(self.rows["load"])
            p_mw = self._shapes.follow("load.p_mw", index, p_mw, _scaled(active, scales[0]))
            if not has_fixed_q:
                q_mvar = self._shapes.follow("load.q_mvar", index, q_mvar, _scaled(reactive, scales[1]))
        row = {"p_mw": p_mw, "q_mvar": q_mvar, **dict.fromkeys(_ZIP, 0.0)}
        self._add("load", load, row, **_voltage_dependence(load))

    def _pv(self, pv: Element) -> None:
        require(pv, **_PLAIN_INVERTER, pctpminnovars=0, pctpminkvarmax=0)
        index, control = len(self.rows["sgen"]), self._controls.get(pv.label)
        modes, own_curves = curves(pv, control, self._shapes) if control else ({}, {})
        has_factor = "kvar" not in pv.given and not modes.get("volt_var")
        if pv["pfpriority"] and not has_factor:
            require(pv, pfpriority=False)
        p_mw, series = available_power(pv, self._shapes)
        p_mw = self._shapes.follow("sgen.p_available_mw", index, p_mw, series) if series else p_mw
        ratio = mvar_per_mw(pv["pf"]) if has_factor else np.nan
        limits = {
            "min_q_mvar": -min(pv["kvarmaxabs"], pv["kva"]) / 1000,
            "max_q_mvar": min(pv["kvarmax"], pv["kva"]) / 1000,
        }
        q_mvar = np.clip(p_mw * ratio if has_factor else pv["kvar"] / 1000 * ("kvar" in pv.given), *limits.values())
        for column, value in {"sn_mva": pv["kva"] / 1000, **own_curves}.items():
            self.settings["sgen", column][index] = value
        priorities = {"watt_priority": pv["wattpriority"], "var_needs_watts": pv["varfollowinverter"]}
        self.inverters.append(modes | priorities | {"mvar_per_mw": ratio})
        self._add("sgen", pv, {"type": "PV", "p_mw": p_mw, "q_mvar": q_mvar, "sn_mva": pv["kva"] / 1000, **limits})

    def _generator(self, generator: Element) -> None:
        require(generator, model=1, balanced=False, usefuel=False, dispvalue=0)
        is_fixed = generator["status"].lower() == "fixed"
        factor = 1e-3 if is_fixed else 1e-3 * float(self._options["genmult"])
        p_mw, q_mvar = generator["kw"] * factor, generator["kvar"] * factor
        ratio = np.nan
        if not is_fixed and (shape := self._shapes.of(generator)):
            if shape["qmult"] or shape["useactual"] or not p_mw:
                raise GridFileError(f"{generator.label} needs a kW, and a shape without QMult or UseActual; change it")
            series, ratio = _scaled(self._shapes.points(shape), p_mw), q_mvar / p_mw
            self._shapes.follow("sgen.p_available_mw", len(self.rows["sgen"]), p_mw, series)
        self.inverters.append({"mvar_per_mw": ratio})
        row = {"type": "generator", "p_mw": p_mw, "q_mvar": q_mvar, "sn_mva": generator["kva"] / 1000}
        self._add("sgen", generator, row)

    def _storage(self, battery: Element) -> None:
        require(battery, **_PLAIN_INVERTER, dispmode=("default", "external"), dischargetrigger=0, chargetrigger=0)
        require(battery, effcurve=("", None))
        state, most_mw = battery["state"].lower(), battery["kwrated"] * battery["pctkwrated"] / 1e5
        shares = {"charging": battery["pctcharge"], "discharging": -battery["pctdischarge"]}
        p_mw = np.clip(battery["kwrated"] * shares.get(state, 0.0) / 1e5, -most_mw, most_mw)
        idling_mw = battery["kwrated"] * battery["pctidlingkw"] / 1e5 * (state == "idling")
        has_q = "kvar" in battery.given
        row = {
            "p_mw": p_mw,
            "q_mvar": -battery["kvar"] / 1000 if has_q else (p_mw + idling_mw) * mvar_per_mw(battery["pf"]),
            "sn_mva": battery["kva"] / 1000,
            "min_p_mw": -most_mw,
            "max_p_mw": most_mw,
            "min_q_mvar": -battery["kvarmax"] / 1000,
            "max_q_mvar": battery["kvarmaxabs"] / 1000,
            "min_e_mwh": battery["kwhrated"] * battery["pctreserve"] / 1e5,
            "max_e_mwh": battery["kwhrated"] / 1000,
            "soc_percent": battery["pctstored"],
        }
        efficiency = np.sqrt(battery["pcteffcharge"] * battery["pcteffdischarge"]) / 100
        self.settings["storage", "efficiency"][len(self.rows["storage"])] = efficiency
        self._add("storage", battery, row)
        if idling_mw:
            self._add("ward", battery, {"ps_mw": idling_mw, "qs_mvar": 0.0, "pz_mw": 0.0, "qz_mvar": 0.0})


def _scaled(points: Points, factor: float) -> Points:
    return Points(points.interval_ms, points.values * factor)


def _voltage_dependence(load: Element) -> dict[str, Any]:
    """The fields of `Connection` for OpenDSS's eight load models."""
    require(load, model=tuple(range(1, 9)))
    model, low, high = load["model"], max(load["vminpu"], 1e-6), load["vmaxpu"]

    def mixed(z: float, i: float, p: float) -> LoadModel:
        return LoadModel(z, i, p, 0.0, z * low**2 + i * low + p, z * high**2 + i * high + p)

    power, impedance, current, zipv = mixed(0, 0, 1), mixed(1, 0, 0), mixed(0, 1, 0), load["zipv"] or [0.0] * 7
    if model == 8 and not any(zipv):
        raise GridFileError(f"{load.label} has model 8; give it its ZIPV")
    active, reactive = {
        1: (power, power),
        2: (impedance, impedance),
        3: (power, LoadModel(exponent=2.0)),
        4: (LoadModel(exponent=load["cvrwatts"]), LoadModel(exponent=load["cvrvars"])),
        5: (current, current),
        6: (power, LoadModel(at_min=low**2, at_max=high**2)),
        7: (power, impedance),
        8: (mixed(*zipv[:3]), mixed(*zipv[3:6])),
    }[model]
    fields = {"active": active, "reactive": reactive, "cutoff_pu": zipv[6] if model == 8 else 0.0}
    return fields if model in (6, 7) else fields | {"low_pu": load["vlowpu"]}
