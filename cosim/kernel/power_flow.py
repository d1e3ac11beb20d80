"""The kernel's power flow: the Z-bus iteration on sparse triangular factors, and pandapower's result columns.

It reads the devices' operating point and `search.trial`, and gives `sgen.vm_pu` and the `RESULTS`. Units, signs and
the order of nodes are those of `agents.powerflow.flow`.
"""

import math
from typing import Any

import numpy as np

from agents.grid.arrays import Complexes, Floats
from agents.grid.portable import assign, fill
from agents.powerflow.voltage_dependence import zip_factor
from agents.powerflow.zbus import MAX_ITERATIONS, TOLERANCE_PU
from cosim.kernel import simplified_newton
from cosim.kernel.substitution import multiply_by_z, squared


def has_switched(arrays: Any) -> bool:
    """Update `switching_state`, and return whether it has changed. It holds `TOPOLOGY`, then the impedance factors."""
    state = arrays["switching_state"]
    at, changes = update_state(state, 0, 0, arrays["given.line.in_service"])
    at, changes = update_state(state, at, changes, arrays["given.trafo.in_service"])
    at, changes = update_state(state, at, changes, arrays["given.switch.closed"])
    at, changes = update_state(state, at, changes, arrays["given.gen.in_service"])
    at, changes = update_state(state, at, changes, arrays["trafo.tap_pos"])
    at, changes = update_state(state, at, changes, arrays["given.worn.line.impedance"])
    return changes > 0 or arrays["network"][0].is_new


def update_state(state: Floats, at: int, changes: int, values: Floats) -> tuple[int, int]:
    """Write `values` into `state` from `at` on. Returns where they end, and the changes so far."""
    part = state[at:]
    for k in range(len(values)):
        changes += part[k] != values[k]
        part[k] = values[k]
    return at + len(values), changes


def inject(arrays: Any) -> None:
    """The power into each node without the inverters, and the voltages that the sources hold."""
    s, nodes = arrays["node.others_mva"], arrays["load.node"]
    assign(s, arrays["node.fixed_mva"])
    p_mw, q_mvar = arrays["load.p_demand_mw"], arrays["given.load.q_mvar"]
    for k in range(len(nodes)):
        s[nodes[k]] -= complex(p_mw[k], q_mvar[k])
    nodes, p_mw, q_mvar = arrays["storage.node"], arrays["point.storage.p_mw"], arrays["point.storage.q_mvar"]
    for k in range(len(nodes)):
        s[nodes[k]] -= complex(p_mw[k], q_mvar[k])

    network, sources, held = arrays["network"][0], arrays["sources"], arrays["node.held"]
    ext_grids, changed = len(arrays["ext_grid.vm_pu"]), network.is_new
    for k in range(len(sources)):
        source = sources[k]
        if source.is_scheduled:
            s[source.node] += arrays["point.gen.p_mw"][k - ext_grids]
        if source.holds_node:
            v = source.phasor * (arrays["ext_grid.vm_pu"][k] if k < ext_grids else arrays["gen.vm_pu"][k - ext_grids])
            changed, held[source.node] = changed or held[source.node] != v, v
    if changed and network.has_factors:
        no_load, couplings = arrays["node.no_load"], arrays["zbus.couplings"]
        fill(no_load, 0.0)
        for k in range(len(couplings)):
            no_load[couplings[k].to] -= couplings[k].weight * held[couplings[k].of]
        multiply_by_z(arrays, no_load)
    network.is_new = False


def solve(arrays: Any) -> bool:
    """Add the inverters' `search.trial`, and solve; without PV nodes by v ← v₀ + Z·conj(s / v). False if that fails."""
    network, s, v, i = arrays["network"][0], arrays["node.mva"], arrays["node.v"], arrays["node.current"]
    no_load, nodes, trial = arrays["node.no_load"], arrays["sgen.node"], arrays["search.trial"]
    assign(s, arrays["node.others_mva"])
    for k in range(len(nodes)):
        s[nodes[k]] += trial[k]
    if not network.has_factors:
        return simplified_newton.solve(arrays)
    for k in range(len(i), network.size):
        v[k] = arrays["node.held"][k]
    if not network.is_solved:
        assign(v[: len(i)], no_load)
    tolerance_pu = max(arrays["search"][0].flow_tolerance_pu, TOLERANCE_PU)
    for _ in range(2 * MAX_ITERATIONS):
        for k in range(len(i)):
            product, scale = s[k].conjugate() * v[k], 1 / squared(v[k])
            i[k] = complex(product.real * scale, product.imag * scale)
        if len(arrays["node.shares"]):
            _voltage_dependent_currents(arrays)
        multiply_by_z(arrays, i)
        change = 0.0
        for k in range(len(i)):
            after = no_load[k] + i[k]
            change += squared(after - v[k])
            v[k] = after
        if change < tolerance_pu**2:
            network.is_solved = True
            return True
    network.is_solved = False
    return False


def _voltage_dependent_currents(arrays: Any) -> None:
    s, v, i, shares = arrays["node.mva"], arrays["node.v"], arrays["node.current"], arrays["node.shares"]
    for k in range(len(i)):
        i[k] = (_at_voltage(s[k], shares[k], v[k]) * v[k].conjugate()).conjugate() * (1 / squared(v[k]))


def _at_voltage(s: complex, shares: Any, v: complex) -> complex:
    vm_pu = math.sqrt(squared(v))
    of_p = zip_factor(shares.const_i_p, shares.const_z_p, vm_pu)
    return complex(s.real * of_p, s.imag * zip_factor(shares.const_i_q, shares.const_z_q, vm_pu))


def inverter_voltages(arrays: Any) -> None:
    """`sgen.vm_pu` of the last solution; 1 where there is no supply."""
    v, nodes, vm_pu, size = arrays["node.v"], arrays["sgen.node"], arrays["sgen.vm_pu"], arrays["network"][0].size
    for k in range(len(nodes)):
        vm_pu[k] = math.sqrt(squared(v[nodes[k]])) if nodes[k] < size else 1.0


def results(arrays: Any) -> None:
    """The `RESULTS` of the last solution."""
    v, nodes, vm_pu, va_degree = arrays["node.v"], arrays["bus.node"], arrays["bus.vm_pu"], arrays["bus.va_degree"]
    for k in range(len(nodes)):
        at = v[nodes[k]]
        vm_pu[k], va_degree[k] = math.sqrt(squared(at)), math.atan2(at.imag, at.real) * (180 / math.pi)
    _branch_results(arrays)
    _source_results(arrays)

    size, trial, nodes = arrays["network"][0].size, arrays["search.trial"], arrays["sgen.node"]
    _if_supplied(arrays["load.p_mw"], arrays["load.p_demand_mw"], arrays["load.node"], size)
    _if_supplied(arrays["load.q_mvar"], arrays["given.load.q_mvar"], arrays["load.node"], size)
    _voltage_dependent_loads(arrays)
    _if_supplied(arrays["storage.p_mw"], arrays["point.storage.p_mw"], arrays["storage.node"], size)
    p_mw, q_mvar = arrays["sgen.p_mw"], arrays["sgen.q_mvar"]
    for k in range(len(nodes)):
        p_mw[k], q_mvar[k] = (trial[k].real, trial[k].imag) if nodes[k] < size else (0.0, 0.0)

    _fixed_load_results(arrays, arrays["motor"], arrays["motor.p_mw"], arrays["motor.q_mvar"])
    _fixed_load_results(arrays, arrays["ward"], arrays["ward.p_mw"], arrays["ward.q_mvar"])
    _fixed_load_results(arrays, arrays["xward"], arrays["xward.p_mw"], arrays["xward.q_mvar"])
    _fixed_load_results(arrays, arrays["shunt"], arrays["shunt.p_mw"], arrays["shunt.q_mvar"])
    # This power flow serves a grid with DC lines only if they are out of service.
    fill(arrays["dcline.p_from_mw"], 0.0)
    fill(arrays["dcline.pl_mw"], 0.0)


def _voltage_dependent_loads(arrays: Any) -> None:
    p_mw, q_mvar, nodes, shares = arrays["load.p_mw"], arrays["load.q_mvar"], arrays["load.node"], arrays["load.shares"]
    for k in range(len(shares)):
        if nodes[k] < arrays["network"][0].size:
            s = _at_voltage(complex(p_mw[k], q_mvar[k]), shares[k], arrays["node.v"][nodes[k]])
            p_mw[k], q_mvar[k] = s.real, s.imag


def _if_supplied(out: Floats, power: Floats, nodes: Any, size: int) -> None:
    for k in range(len(nodes)):
        out[k] = power[k] if nodes[k] < size else 0.0


def _branch_flow(branch: Any, v: Complexes) -> tuple[float, float, complex, float]:
    """A branch's loading in percent, its losses in MW, the MVA into its from end, and its current in kA.

    Without supply, the first two are NaN and the others are 0.
    """
    v_from, v_to = v[branch.from_node], v[branch.to_node]
    i_from, i_to = branch.y_ff * v_from + branch.y_ft * v_to, branch.y_tf * v_from + branch.y_tt * v_to
    s_from, s_to = v_from * i_from.conjugate(), v_to * i_to.conjugate()
    if math.isnan(s_from.real):
        return np.nan, np.nan, 0j, 0.0
    at_from, at_to = math.sqrt(squared(i_from)), math.sqrt(squared(i_to))
    loading = max(at_from * branch.from_percent, at_to * branch.to_percent)
    return loading, s_from.real + s_to.real, s_from, max(at_from * branch.from_ka, at_to * branch.to_ka)


def _branch_results(arrays: Any) -> None:
    v, branches = arrays["node.v"], arrays["branches"]
    loading, loss_mw, i_ka = arrays["line.loading_percent"], arrays["line.pl_mw"], arrays["line.i_ka"]
    p_mw, q_mvar = arrays["line.p_from_mw"], arrays["line.q_from_mvar"]
    for k in range(len(loading)):
        loading[k], loss_mw[k], s, i_ka[k] = _branch_flow(branches[k], v)
        p_mw[k], q_mvar[k] = s.real, s.imag

    first, loading, loss_mw = len(loading), arrays["trafo.loading_percent"], arrays["trafo.pl_mw"]
    for k in range(len(loading)):
        loading[k], loss_mw[k], s, _ = _branch_flow(branches[first + k], v)
        arrays["trafo.p_hv_mw"][k], arrays["trafo.q_hv_mvar"][k] = s.real, s.imag

    first, loading, loss_mw = first + len(loading), arrays["trafo3w.loading_percent"], arrays["trafo3w.pl_mw"]
    for k in range(len(loading)):
        loading[k] = loss_mw[k] = 0.0
        for winding in range(3):
            flow = _branch_flow(branches[first + winding * len(loading) + k], v)
            loading[k], loss_mw[k] = np.maximum(loading[k], flow[0]), loss_mw[k] + flow[1]

    first, loss_mw = first + 3 * len(loading), arrays["impedance.pl_mw"]
    for k in range(len(loss_mw)):
        loss_mw[k] = _branch_flow(branches[first + k], v)[1]


def _source_results(arrays: Any) -> None:
    v, sources, admittances = arrays["node.v"], arrays["sources"], arrays["admittances"]
    ext_grids = len(arrays["ext_grid.p_mw"])
    for k in range(len(sources)):
        source, balance = sources[k], 0j
        if source.node < arrays["network"][0].size:
            current = 0j
            for entry in range(arrays["admittances.start"][source.node], arrays["admittances.start"][source.node + 1]):
                current += admittances[entry].weight * v[admittances[entry].of]
            balance = v[source.node] * current.conjugate() - arrays["node.mva"][source.node]
        p_mw, q_mvar = balance.real * source.p_share, balance.imag * source.q_share + source.q_offset
        if k < ext_grids:
            arrays["ext_grid.p_mw"][k], arrays["ext_grid.q_mvar"][k] = p_mw, q_mvar
        else:
            p_mw += arrays["point.gen.p_mw"][k - ext_grids] if source.is_scheduled else 0.0
            arrays["gen.p_mw"][k - ext_grids], arrays["gen.q_mvar"][k - ext_grids] = p_mw, q_mvar


def _fixed_load_results(arrays: Any, loads: Any, p_mw: Floats, q_mvar: Floats) -> None:
    """What motors, wards or shunts draw; 0 where they are cut off."""
    v = arrays["node.v"]
    for k in range(len(loads)):
        load, s = loads[k], 0j
        if load.node < arrays["network"][0].size:
            s = load.constant_mva + load.impedance_mva * squared(v[load.node])
            if load.branch >= 0:
                s += _branch_flow(arrays["branches"][load.branch], v)[2]
        p_mw[k], q_mvar[k] = s.real, s.imag
