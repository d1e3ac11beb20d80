"""Voltage regulators and switched capacitors, by the rule of OpenDSS's static control mode.

After each power flow, those of the controls that want to move and have the shortest delay do so. `move_controls` and
what it calls use only numbers, records and arrays, so that the kernel can compile them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from agents.grid.arrays import Bools, Complexes, Floats, Signals
from agents.grid.phases import BY_CURRENT, BY_REACTIVE_POWER, BY_TIME, BY_VOLTAGE, HIGHEST, MEAN
from agents.grid.tables import Grid
from agents.powerflow.phase_flow import PhaseFlow
from agents.powerflow.phase_topology import own_steps, phases_of

SHARE_OF_THE_WAY = 0.7
"""A regulator moves this share of the taps that it needs, and at least one."""
MAX_ROUNDS = 200
"""Controls that still move after this many power flows are hunting, and stay where they are."""


def control_records(grid: Grid) -> tuple[np.recarray, np.recarray]:
    """The regulators, with their transformers' settings, and the capacitor controls, as records."""
    phases = phases_of(grid)
    trafo = grid.trafo.take(phases.regulators.trafo_row)
    settings = {name: getattr(trafo, name) for name in ("vm_pu", "deadband_pu", "tap_min", "tap_max")}
    regulators, capacitors = (
        np.rec.fromarrays(list(columns.values()), formats=None, names=list(columns), aligned=True)
        for columns in (vars(phases.regulators) | settings, vars(phases.capacitors))
    )
    return regulators, capacitors


def _magnitude(x: complex) -> float:
    return np.sqrt(x.real * x.real + x.imag * x.imag)


def _picked(values: Complexes, first: int, count: int, selection: int) -> int:
    """The sensor with the highest value, or else with the lowest."""
    best = first
    for sensor in range(first + 1, first + count):
        rise = _magnitude(values[sensor]) - _magnitude(values[best])
        if rise > 0 if selection == HIGHEST else rise < 0:
            best = sensor
    return best


def _measured(values: Complexes, first: int, count: int, selection: int) -> float:
    if selection != MEAN:
        return _magnitude(values[_picked(values, first, count, selection)])
    total = 0.0
    for sensor in range(first, first + count):
        total += _magnitude(values[sensor])
    return total / count


def wanted_tap(regulator: Any, tap_pos: float, v: Complexes, i: Complexes) -> float:
    """The position to which a regulator wants to move. `v` and `i` are the sensors' values."""
    sensor = _picked(v, regulator.first_sensor, regulator.sensors, regulator.selection)
    local_pu = regulator.gain * _magnitude(v[sensor])
    compensated = regulator.gain * v[sensor] + regulator.compensator * i[sensor]
    boost_pu = regulator.vm_pu - abs(_magnitude(compensated) - regulator.drop * _magnitude(i[sensor]))
    if local_pu > regulator.limit_pu:
        boost_pu = regulator.limit_pu - local_pu
    elif not abs(boost_pu) > regulator.deadband_pu:  # The voltage is NaN without supply.
        return tap_pos
    needed = np.rint(boost_pu / regulator.step_pu)
    if needed == 0:
        return tap_pos
    taps = min(max(np.floor(SHARE_OF_THE_WAY * abs(needed)), 1.0), regulator.max_change)
    return min(max(tap_pos + (taps if needed > 0 else -taps), regulator.tap_min), regulator.tap_max)


def wanted_step(control: Any, step: float, v: Complexes, i: Complexes, hour: float) -> float:
    """The number of steps to which a capacitor control wants to switch. `hour` is the time of day."""
    vm_pu = _measured(v, control.first_voltage_sensor, control.voltage_sensors, control.voltage_selection)
    if vm_pu != vm_pu:
        return step
    if step == 0 and vm_pu < control.min_pu:
        return 1.0
    if step > 0 and vm_pu > control.max_pu:
        return step - 1
    first, count, value = control.first_current_sensor, control.current_sensors, 0.0
    if control.kind == BY_CURRENT:
        value = _measured(i, first, count, control.current_selection)
    elif control.kind == BY_REACTIVE_POWER:
        for sensor in range(first, first + count):
            value += (v[sensor] * i[sensor].conjugate()).imag
    more, fewer = value > control.on, value < control.off
    if control.kind == BY_VOLTAGE:
        more, fewer = vm_pu < control.on, vm_pu > control.off
    elif control.kind == BY_TIME:
        after_on, before_off = hour >= control.on, hour < control.off
        more = (after_on and before_off) if control.on < control.off else after_on
        fewer = not more and (control.on < control.off or not before_off)
    if fewer and step > 0:
        return step - 1
    return min(step + 1, control.steps) if more else step


def move_controls(
    regulators: Any, capacitors: Any, v: Complexes, i: Complexes, hour: float, free: Bools, taps: Floats, steps: Floats
) -> bool:
    """One round, which changes `trafo.tap_pos` in `taps` and `shunt.step` in `steps`. False if nothing moves.

    `free` says for each transformer whether its regulator may move it.
    """
    shortest_s = np.inf
    for acts in range(2):
        for k in range(len(regulators)):
            regulator = regulators[k]
            row = regulator.trafo_row
            tap = wanted_tap(regulator, taps[row], v, i) if free[row] else taps[row]
            if tap != taps[row] and regulator.delay_s <= shortest_s:
                shortest_s, taps[row] = regulator.delay_s, tap if acts else taps[row]
        for k in range(len(capacitors)):
            control = capacitors[k]
            row = control.shunt_row
            step = wanted_step(control, steps[row], v, i, hour)
            delay_s = control.on_delay_s if step > steps[row] else control.off_delay_s
            if step != steps[row] and delay_s <= shortest_s:
                shortest_s, steps[row] = delay_s, step if acts else steps[row]
        if shortest_s == np.inf:
            return False
    return True


def sensor_values(flow: PhaseFlow, v: Complexes, source_vm_pu: Floats) -> tuple[Complexes, Complexes]:
    """The voltage and the current at each sensor, in pu. The voltage is NaN without supply."""
    sensors, node = flow.phases.sensors, flow.network.node
    return v[node[sensors.from_node]] - v[node[sensors.to_node]], flow.currents(v, source_vm_pu)[sensors.conductor]


class Settled(NamedTuple):
    """A power flow in which the controls are at rest. `v` is None if it has no solution."""

    flow: PhaseFlow
    topology: dict[str, np.ndarray]
    s: Complexes
    v: Complexes | None


def settle(
    grid: Grid,
    topology: Signals,
    point: Signals,
    hour: float = 0.0,
    flow_of: Callable[[Signals], PhaseFlow] | None = None,
) -> Settled:
    """Solve `point`, and move the controls from `topology` until they rest. `flow_of` may cache switching states."""
    regulators, capacitors = control_records(grid)
    taps, steps = topology["trafo.tap_pos"].astype(float), topology.get("shunt.step", own_steps(grid)).astype(float)
    free, v = grid.trafo.controllable & (topology["trafo.in_service"] > 0), None
    for _ in range(MAX_ROUNDS):
        state = {**topology, "trafo.tap_pos": taps.copy(), "shunt.step": steps.copy()}
        flow = PhaseFlow(grid, state) if flow_of is None else flow_of(state)
        s, v = flow.solve(point, v if v is not None and len(v) == flow.network.size + 2 else None)
        if v is None:
            break
        measured = sensor_values(flow, v, point["ext_grid.vm_pu"])
        if not move_controls(regulators, capacitors, *measured, hour, free, taps, steps):
            break
    return Settled(flow, state, s, v)
