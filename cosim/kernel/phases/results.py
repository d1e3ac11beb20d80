"""The result columns of a solved three-phase step: those of a balanced grid, and those of each phase."""

import math
from typing import Any

import numpy as np

from agents.grid.phases import ELEMENT_TABLES, NEUTRAL
from agents.grid.portable import assign, fill
from cosim.kernel.phases.power_flow import admittance_at, conductor_current, has_constant_power
from cosim.kernel.substitution import squared

LINE, TRAFO, TRAFO3W, IMPEDANCE, SHUNT, WARD, EXT_GRID = map(
    ELEMENT_TABLES.index, ("line", "trafo", "trafo3w", "impedance", "shunt", "ward", "ext_grid")
)
TURN = complex(-0.5, 3**0.5 / 2)
"""The operator a of symmetrical components: a turn by 120°."""
DEGREES = 180 / math.pi


def write_results(arrays: Any) -> None:
    """All results of the last solution."""
    write_bus_results(arrays, 0, len(arrays["bus.vm_pu"]))
    _device_results(arrays)
    _element_results(arrays)
    assign(arrays["shunt.step"], arrays["capacitor.step"])
    # A three-phase grid has these only if they are out of service.
    for column in (arrays["gen.p_mw"], arrays["gen.q_mvar"], arrays["xward.p_mw"], arrays["xward.q_mvar"]):
        fill(column, 0.0)
    fill(arrays["dcline.p_from_mw"], 0.0)
    fill(arrays["dcline.pl_mw"], 0.0)


def write_bus_results(arrays: Any, first: int, end: int) -> None:
    """The voltages of these buses. `vm_pu` is the mean of the supplied phases, and `va_degree` is that of phase a."""
    v, pairs = arrays["node.v"], arrays["bus.pairs"]
    vm_pu = arrays["bus.vm_a_pu"], arrays["bus.vm_b_pu"], arrays["bus.vm_c_pu"]
    va_degree = arrays["bus.va_a_degree"], arrays["bus.va_b_degree"], arrays["bus.va_c_degree"]
    for bus in range(first, end):
        total, count, angle, positive, negative = 0.0, 0, np.nan, 0j, 0j
        for phase in range(2, -1, -1):
            pair = pairs[3 * bus + phase]
            at = v[pair.from_node] - v[pair.to_node]
            vm_pu[phase][bus] = va_degree[phase][bus] = math.sqrt(squared(at)) * pair.scale
            if not math.isnan(at.real):
                va_degree[phase][bus] = math.atan2(at.imag, at.real) * DEGREES
                total, count, angle = total + vm_pu[phase][bus], count + 1, va_degree[phase][bus] + 120 * phase
            positive, negative = positive * TURN + at, negative * TURN.conjugate() + at
        arrays["bus.vm_pu"][bus] = total / count
        arrays["bus.va_degree"][bus] = angle - 360 if angle > 180 else angle
        # Where the phases turn the other way round, the two sequences change places.
        ratio = math.sqrt(squared(negative) / squared(positive))
        arrays["bus.unbalance_percent"][bus] = 100 / ratio if ratio > 1 else 100 * ratio


def _drawn_mva(arrays: Any, device: Any) -> complex:
    """What a device draws in all. The power of each of its phases goes to `phase.mva`."""
    connections, v, by_phase = arrays["connections"], arrays["node.v"], arrays["phase.mva"]
    total = complex(device.mva.real * device.supplied_share, device.mva.imag * device.supplied_share)
    _begin_phases(by_phase, device.phases)
    for k in range(device.first_connection, device.end_connection):
        each = connections[k]
        across = v[each.from_node] - v[each.to_node]
        y, s = admittance_at(arrays, k, squared(across)), each.mva
        if not has_constant_power(each, squared(across)):
            s = y.conjugate() * squared(across)
            total += s - each.mva
        at_first = s if each.to_phase == NEUTRAL else v[each.from_node] * (y * across).conjugate()
        by_phase[each.from_phase] += at_first
        by_phase[each.to_phase] += s - at_first
    return total


def _begin_phases(by_phase: Any, phases: int) -> None:
    """0 for each phase that has its bit in `phases`, else NaN."""
    for phase in range(len(by_phase)):
        by_phase[phase] = 0j if phases >> phase & 1 else complex(np.nan, np.nan)


def _write_phases(arrays: Any, row: int, sign: float, p_mw: Any, q_mvar: Any) -> None:
    for phase in range(NEUTRAL):
        s = arrays["phase.mva"][phase]
        p_mw[phase][row], q_mvar[phase][row] = sign * s.real, sign * s.imag


def _device_results(arrays: Any) -> None:
    devices = arrays["load.device"]
    p_mw = arrays["load.p_a_mw"], arrays["load.p_b_mw"], arrays["load.p_c_mw"]
    q_mvar = arrays["load.q_a_mvar"], arrays["load.q_b_mvar"], arrays["load.q_c_mvar"]
    for k in range(len(devices)):
        s = _drawn_mva(arrays, devices[k])
        arrays["load.p_mw"][k], arrays["load.q_mvar"][k] = s.real, s.imag
        arrays["load.supplied_share"][k] = devices[k].supplied_share
        _write_phases(arrays, k, 1.0, p_mw, q_mvar)

    devices = arrays["sgen.device"]
    p_mw = arrays["sgen.p_a_mw"], arrays["sgen.p_b_mw"], arrays["sgen.p_c_mw"]
    q_mvar = arrays["sgen.q_a_mvar"], arrays["sgen.q_b_mvar"], arrays["sgen.q_c_mvar"]
    for k in range(len(devices)):
        s = _drawn_mva(arrays, devices[k])
        arrays["sgen.p_mw"][k], arrays["sgen.q_mvar"][k] = -s.real, -s.imag
        _write_phases(arrays, k, -1.0, p_mw, q_mvar)

    devices = arrays["storage.device"]
    p_mw = arrays["storage.p_a_mw"], arrays["storage.p_b_mw"], arrays["storage.p_c_mw"]
    q_mvar = arrays["storage.q_a_mvar"], arrays["storage.q_b_mvar"], arrays["storage.q_c_mvar"]
    for k in range(len(devices)):
        arrays["storage.p_mw"][k] = _drawn_mva(arrays, devices[k]).real
        _write_phases(arrays, k, 1.0, p_mw, q_mvar)

    _fixed_load_results(arrays, arrays["motor.device"], arrays["motor.p_mw"], arrays["motor.q_mvar"])
    _fixed_load_results(arrays, arrays["ward.device"], arrays["ward.p_mw"], arrays["ward.q_mvar"])


def _fixed_load_results(arrays: Any, devices: Any, p_mw: Any, q_mvar: Any) -> None:
    for k in range(len(devices)):
        s = _drawn_mva(arrays, devices[k])
        p_mw[k], q_mvar[k] = s.real, s.imag


def _element_flow(arrays: Any, element: Any) -> tuple[complex, complex, float, float]:
    """The MVA into an element in all and at its first terminal, its highest kA, and its neutral's kA.

    The loading of each phase and of the neutral goes to `phase.percent`, and an external grid's power to `phase.mva`.
    """
    conductors, v, percent = arrays["conductors"], arrays["node.v"], arrays["phase.percent"]
    total, first, neutral, highest = 0j, 0j, 0j, 0.0
    for phase in range(len(percent)):
        percent[phase] = 0.0 if element.phases >> phase & 1 and element.energised else np.nan
    for k in range(element.first_conductor, element.end_conductor):
        each = conductors[k]
        i = conductor_current(arrays, each)
        s, size = v[each.node] * i.conjugate(), math.sqrt(squared(i))
        total, first = total + s, first + s if each.terminal == 0 else first
        neutral, highest = neutral + i if each.in_neutral else neutral, max(highest, size)
        if size * each.percent > percent[each.phase]:
            percent[each.phase] = size * each.percent
        if each.of_source:
            arrays["phase.mva"][each.phase] += s
    return total, first, highest * element.base_ka, math.sqrt(squared(neutral)) * element.base_ka


def _write_loadings(arrays: Any, row: int, worst: Any, a: Any, b: Any, c: Any) -> None:
    percent = arrays["phase.percent"]
    a[row], b[row], c[row] = percent[0], percent[1], percent[2]
    worst[row] = np.fmax(np.fmax(percent[0], percent[1]), np.fmax(percent[2], percent[NEUTRAL]))


def _element_results(arrays: Any) -> None:
    elements = arrays["elements"]
    fill(arrays["shunt.p_mw"], 0.0)
    fill(arrays["shunt.q_mvar"], 0.0)
    for k in range(len(elements)):
        element, table, row = elements[k], elements[k].kind, elements[k].row
        if table == EXT_GRID:
            _begin_phases(arrays["phase.mva"], element.phases)
        s, first, i_ka, neutral_ka = _element_flow(arrays, element)
        loss_mw = s.real if element.energised else np.nan
        if table == LINE:
            a, b, c = (
                arrays["line.loading_a_percent"],
                arrays["line.loading_b_percent"],
                arrays["line.loading_c_percent"],
            )
            _write_loadings(arrays, row, arrays["line.loading_percent"], a, b, c)
            arrays["line.p_from_mw"][row], arrays["line.q_from_mvar"][row] = first.real, first.imag
            arrays["line.pl_mw"][row], arrays["line.i_ka"][row], arrays["line.i_n_ka"][row] = loss_mw, i_ka, neutral_ka
        elif table == TRAFO:
            a, b = arrays["trafo.loading_a_percent"], arrays["trafo.loading_b_percent"]
            _write_loadings(arrays, row, arrays["trafo.loading_percent"], a, b, arrays["trafo.loading_c_percent"])
            arrays["trafo.p_hv_mw"][row], arrays["trafo.q_hv_mvar"][row] = first.real, first.imag
            arrays["trafo.pl_mw"][row], arrays["trafo.i_n_ka"][row] = loss_mw, neutral_ka
        elif table == TRAFO3W:
            a, b = arrays["trafo3w.loading_a_percent"], arrays["trafo3w.loading_b_percent"]
            _write_loadings(arrays, row, arrays["trafo3w.loading_percent"], a, b, arrays["trafo3w.loading_c_percent"])
            arrays["trafo3w.pl_mw"][row] = loss_mw
        elif table == IMPEDANCE:
            arrays["impedance.pl_mw"][row] = loss_mw
        elif table == SHUNT:
            arrays["shunt.p_mw"][row], arrays["shunt.q_mvar"][row] = s.real, s.imag
        elif table == WARD:
            arrays["ward.p_mw"][row] += s.real
            arrays["ward.q_mvar"][row] += s.imag
        elif table == EXT_GRID:
            arrays["ext_grid.p_mw"][row], arrays["ext_grid.q_mvar"][row] = -s.real, -s.imag
            p_mw = arrays["ext_grid.p_a_mw"], arrays["ext_grid.p_b_mw"], arrays["ext_grid.p_c_mw"]
            q_mvar = arrays["ext_grid.q_a_mvar"], arrays["ext_grid.q_b_mvar"], arrays["ext_grid.q_c_mvar"]
            _write_phases(arrays, row, -1.0, p_mw, q_mvar)
