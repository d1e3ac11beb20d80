"""The iteration of `agents.powerflow.phase_flow` on sparse triangular factors, with its units and its nodes.

It reads the devices' operating point and `search.trial`, and gives `node.v` and `sgen.vm_pu`.
"""

import math
from typing import Any

from agents.grid.phases import NEUTRAL
from agents.grid.portable import assign, fill
from agents.powerflow.load_models import admittance
from agents.powerflow.phase_flow import MAX_ITERATIONS
from cosim.kernel.phases.factors import factorise
from cosim.kernel.power_flow import update_state
from cosim.kernel.substitution import multiply_by_z, squared

TOLERANCE_PU = 2e-8
"""On the largest change of a voltage in one iteration."""


def has_switched(arrays: Any) -> bool:
    """Bring `switching_state` up to date, which has the signals of `network_arrays.STATE`."""
    state = arrays["switching_state"]
    at, changes = update_state(state, 0, 0, arrays["given.line.in_service"])
    at, changes = update_state(state, at, changes, arrays["given.trafo.in_service"])
    at, changes = update_state(state, at, changes, arrays["given.switch.closed"])
    at, changes = update_state(state, at, changes, arrays["given.worn.line.impedance"])
    at, changes = update_state(state, at, changes, arrays["given.line.closed_a"])
    at, changes = update_state(state, at, changes, arrays["given.line.closed_b"])
    at, changes = update_state(state, at, changes, arrays["given.line.closed_c"])
    at, changes = update_state(state, at, changes, arrays["given.trafo.closed_a"])
    at, changes = update_state(state, at, changes, arrays["given.trafo.closed_b"])
    at, changes = update_state(state, at, changes, arrays["given.trafo.closed_c"])
    at, changes = update_state(state, at, changes, arrays["capacitor.step"])
    return changes > 0 or arrays["network"][0].is_new


def inject(arrays: Any) -> None:
    """The nominal power of all devices but the inverters, the factors, and the voltages without load."""
    loads, batteries = arrays["load.device"], arrays["storage.device"]
    for k in range(len(loads)):
        _draw(arrays, loads[k], complex(arrays["load.p_demand_mw"][k], arrays["given.load.q_mvar"][k]))
    for k in range(len(batteries)):
        _draw(arrays, batteries[k], complex(arrays["point.storage.p_mw"][k], arrays["point.storage.q_mvar"][k]))

    network, vm_pu = arrays["network"][0], arrays["ext_grid.vm_pu"]
    if update_state(arrays["tap_state"], 0, 0, arrays["trafo.tap_pos"])[1] or network.is_new:
        factorise(arrays)
        network.is_new = True
    if (update_state(arrays["source_state"], 0, 0, vm_pu)[1] or network.is_new) and network.has_factors:
        no_load, currents = arrays["node.no_load"], arrays["source.node_currents"]
        fill(no_load, 0.0)
        for k in range(len(currents)):
            no_load[currents[k].to] += currents[k].weight * vm_pu[currents[k].of]
        multiply_by_z(arrays, no_load)
    network.is_new = False


def _draw(arrays: Any, device: Any, mva: complex) -> None:
    connections, device.mva = arrays["connections"], mva
    for k in range(device.first_connection, device.end_connection):
        connections[k].mva = complex(mva.real * connections[k].share, mva.imag * connections[k].share)


def solve(arrays: Any) -> bool:
    """Add the inverters' `search.trial`, and solve by v ← v₀ − Z·i(v). False if that fails."""
    network, sgens, trial = arrays["network"][0], arrays["sgen.device"], arrays["search.trial"]
    for k in range(len(sgens)):
        _draw(arrays, sgens[k], -trial[k])
    if not network.has_factors:
        return False
    connections, no_load, v, i = arrays["connections"], arrays["node.no_load"], arrays["node.v"], arrays["node.current"]
    if not network.is_solved:
        assign(v[: len(no_load)], no_load)
    tolerance_pu = max(arrays["search"][0].flow_tolerance_pu, TOLERANCE_PU)
    arrays["controls"][0].is_reduced = is_reduced = len(arrays["reduced"]) > 0
    for _ in range(MAX_ITERATIONS):
        fill(i, 0.0)
        for k in range(len(connections)):
            each = connections[k]
            across = v[each.from_node] - v[each.to_node]
            current = (admittance_at(arrays, k, squared(across)) - each.base) * across
            i[each.from_row] -= current
            i[each.to_row] += current
        network.is_solved = _update_reduced(arrays, tolerance_pu) if is_reduced else _update_all(arrays, tolerance_pu)
        if network.is_solved:
            break
    return network.is_solved


def has_constant_power(connection: Any, square: float) -> bool:
    """Whether it draws its nominal power at this squared voltage. That spares the general load model."""
    return connection.constant_from < square <= connection.constant_to


def admittance_at(arrays: Any, k: int, square: float) -> complex:
    """The admittance of the connection `k` at this squared voltage across it."""
    s = arrays["connections"][k].mva
    if s == 0:
        return 0j
    if has_constant_power(arrays["connections"][k], square):
        of_p = of_q = 1 / square
    else:
        of_p = admittance(arrays["connection.active"][k], math.sqrt(square))
        of_q = admittance(arrays["connection.reactive"][k], math.sqrt(square))
    return complex(s.real * of_p, -s.imag * of_q)


def _update_all(arrays: Any, tolerance_pu: float) -> bool:
    """The voltages of all nodes from `node.current`. Returns whether none has changed by as much as the tolerance."""
    no_load, v, i, settled = arrays["node.no_load"], arrays["node.v"], arrays["node.current"], 0
    multiply_by_z(arrays, i[: len(no_load)])
    for k in range(len(no_load)):
        after = no_load[k] + i[k]
        settled += squared(after - v[k]) < tolerance_pu**2
        v[k] = after
    return settled == len(no_load)


def _update_reduced(arrays: Any, tolerance_pu: float) -> bool:
    """The same for only the nodes of `reduced`. It leaves `node.current` as it is."""
    reduced, z, v, settled = arrays["reduced"], arrays["reduced.z"], arrays["node.v"], 0
    for k in range(len(reduced)):
        reduced[k].sum = arrays["node.no_load"][reduced[k].node]
    for column in range(len(reduced)):
        current, weights = arrays["node.current"][reduced[column].row], z[column * len(reduced) :]
        for k in range(len(reduced)):
            reduced[k].sum += weights[k] * current
    for k in range(len(reduced)):
        settled += squared(reduced[k].sum - v[reduced[k].node]) < tolerance_pu**2
        v[reduced[k].node] = reduced[k].sum
    return settled == len(reduced)


def complete(arrays: Any) -> None:
    """Give all nodes the voltages of the last solution, if only those of `reduced` have them."""
    if arrays["controls"][0].is_reduced:
        _update_all(arrays, 0.0)
        arrays["controls"][0].is_reduced = False


def inverter_voltages(arrays: Any) -> None:
    """`sgen.vm_pu`: the mean voltage of each inverter's connections, in pu of their rating; 1 without supply."""
    sgens, connections, v = arrays["sgen.device"], arrays["connections"], arrays["node.v"]
    for row in range(len(sgens)):
        sgen, total = sgens[row], 0.0
        # A controller's droop always refers to the voltage across the inverter.
        to_ground = arrays["sgen.senses_to_ground"][row] and not arrays["sgen"][row].mvar_per_pu
        count = sgen.end_connection - sgen.first_connection
        for k in range(sgen.first_connection, sgen.end_connection):
            each = connections[k]
            if to_ground:
                rated_pu = each.rated_pu / 3**0.5 if count > 1 and each.to_phase != NEUTRAL else each.rated_pu
                total += math.sqrt(squared(v[each.from_node])) / rated_pu
            else:
                total += math.sqrt(squared(v[each.from_node] - v[each.to_node])) / each.rated_pu
        arrays["sgen.vm_pu"][row] = total / count if sgen.supplied_share else 1.0


def conductor_current(arrays: Any, conductor: Any) -> complex:
    """The current into a conductor at the last solution, in pu."""
    entries, v, current = arrays["conductor.admittances"], arrays["node.v"], 0j
    for k in range(conductor.first_entry, conductor.end_entry):
        current += entries[k].weight * v[entries[k].of]
    if conductor.of_source:
        current += conductor.emf_current * arrays["ext_grid.vm_pu"][conductor.source]
    return current
