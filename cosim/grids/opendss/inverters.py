"""The available power of a circuit's PV systems, and the curves of their inverter controls."""

import math
from typing import Any

import numpy as np

from agents.grid.arrays import Floats
from cosim.grids.errors import GridFileError
from cosim.grids.opendss.circuit import CompiledCircuit, Element, require
from cosim.grids.opendss.shapes import MAX_POINTS, Points, Shapes

CURVE_RANGE_PU = (0.0, 2.0)


def mvar_per_mw(power_factor: float) -> float:
    """Q / P. In OpenDSS a negative power factor gives them opposite signs."""
    return math.copysign(math.sqrt(max(1 / power_factor**2 - 1, 0)), power_factor) if power_factor else 0.0


def available_power(pv: Element, shapes: Shapes) -> tuple[float, Points | None]:
    """The available power in MW at the PV system's own irradiance, and its time series if the system has shapes."""
    own = _delivered_mw(pv, shapes, np.ones(1), np.array([pv["temperature"]]))[0]
    sun, heat = shapes.of(pv), shapes.of(pv, "t")
    given = [shapes.points(shape, column) for shape, column in ((sun, "mult"), (heat, "temp")) if shape]
    if not given:
        return own, None
    interval_ms = math.gcd(*(each.interval_ms for each in given))
    count = math.lcm(*(each.interval_ms * len(each.values) for each in given)) // interval_ms
    if count > MAX_POINTS:
        raise GridFileError(f"{pv.label} has two shapes that do not fit each other; give them the same times")
    factors = given[0].on(interval_ms, count) if sun else np.ones(count)
    temperature_c = given[-1].on(interval_ms, count) if heat else np.array([pv["temperature"]])
    return own, Points(interval_ms, _delivered_mw(pv, shapes, factors, temperature_c))


def _delivered_mw(pv: Element, shapes: Shapes, sun: Floats, temperature_c: Floats) -> Floats:
    def along(curve: str | None, x: Floats) -> Floats:
        return np.interp(x, *shapes.curve(curve)) if curve else np.ones_like(x)

    panel_kw = pv["pmpp"] * pv["irradiance"] * sun * along(pv["ptcurve"], temperature_c)
    percent = 100 * panel_kw / pv["kva"]
    # The inverter starts at its cut-in power and stops below its cut-out power. Between them it keeps its state.
    stops = percent < pv["pctcutout"]
    decides = stops | (percent >= pv["pctcutin"]) | (np.arange(len(percent)) == 0)
    running = ~stops[np.maximum.accumulate(np.arange(len(percent)) * decides)]
    most_kw = min(pv["pmpp"] * pv["pctpmpp"] / 100, pv["kva"] * abs(pv["pf"]) if pv["pfpriority"] else np.inf)
    return np.minimum(panel_kw * along(pv["effcurve"], percent / 100), most_kw) * running / 1000


def inverter_controls(circuit: CompiledCircuit) -> dict[str, Element]:
    """The InvControl of each PV system that has one, by its label."""
    found: dict[str, Element] = {}
    for control in circuit.elements["invcontrol"] if circuit.options["controlmode"] != "off" else ():
        for label in map(str.lower, control["derlist"] if control.enabled else ()):
            if not label.startswith("pvsystem."):
                raise GridFileError(f"{control.label} controls {label}; list only PV systems in its DERList")
            if found.setdefault(label, control) is not control:
                raise GridFileError(f"{found[label].label} and {control.label} both control {label}; use CombiMode")
    return found


def curves(pv: Element, control: Element, shapes: Shapes) -> tuple[dict[str, Any], dict[str, Floats]]:
    """A PV system's fields of `InverterModes`, and its `volt_var` and `volt_watt` where the control has them."""
    require(control, combimode=("", "vv_vw"), hysteresis_offset=0, voltage_curvex_ref="rated")
    require(control, rateofchangemode="inactive", monvoltagecalc="avg")
    if not control["combimode"]:
        require(control, mode=("voltvar", "voltwatt"))
    modes: dict[str, Any] = {}
    found = {}
    for name, key in (("volt_var", "vvc_curve1"), ("volt_watt", "voltwatt_curve")):
        modes[name] = bool(control["combimode"]) or control["mode"].lower() == name.replace("_", "")
        if modes[name] and not control[key]:
            raise GridFileError(f"{control.label} has no {key}; give it one")
        if modes[name]:
            found[name] = _within_range(shapes.curve(control[key]))
    if modes["volt_var"]:
        modes["var_of_headroom"] = control["refreactivepower"].lower() == "varaval"
        if not modes["var_of_headroom"]:
            shares = found["volt_var"][1]
            shares *= np.where(shares > 0, pv["kvarmax"], pv["kvarmaxabs"]) / pv["kva"]
    if modes["volt_watt"]:
        base_kw = {"pmpppu": pv["pmpp"], "pctpmpppu": pv["pmpp"] * pv["pctpmpp"] / 100}
        modes["watt_of_available"] = (axis := control["voltwattyaxis"].lower()) == "pavailablepu"
        found["volt_watt"][1] *= base_kw.get(axis, pv["kva"]) / pv["kva"]
    return modes, found


def _within_range(curve: Floats) -> Floats:
    """The same curve over `CURVE_RANGE_PU`, with a point wherever it changes its sign."""
    x, y = curve
    crosses = np.flatnonzero(y[:-1] * y[1:] < 0)
    zeros = x[crosses] - y[crosses] * np.diff(x)[crosses] / np.diff(y)[crosses]
    vm_pu = np.unique(np.concatenate([x, zeros]).clip(*CURVE_RANGE_PU))
    return np.array([vm_pu, np.interp(vm_pu, x, y)])
