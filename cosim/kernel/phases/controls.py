"""Moves a feeder's regulators and capacitors, and any other tap changers, after an equilibrium."""

from typing import Any

from agents.powerflow.phase_controls import MAX_ROUNDS, move_controls
from cosim.kernel import devices
from cosim.kernel.phases.power_flow import conductor_current
from cosim.kernel.phases.results import write_bus_results


def regulate(arrays: Any) -> bool:
    """One round of all controls. Returns whether any has moved."""
    trafos, regulators, free = arrays["trafo"], arrays["regulators"], arrays["regulator.is_free"]
    for k in range(len(regulators)):
        row = regulators[k].trafo_row
        free[row], trafos[row].regulating = trafos[row].regulating, False
    for k in range(len(trafos)):
        if trafos[k].regulating:
            write_bus_results(arrays, trafos[k].to_bus, trafos[k].to_bus + 1)
    moved = devices.regulate(arrays) or _move_feeder_controls(arrays)
    for k in range(len(regulators)):
        row = regulators[k].trafo_row
        trafos[row].tap_pos, trafos[row].regulating = arrays["trafo.tap_pos"][row], free[row]
    return moved


def _move_feeder_controls(arrays: Any) -> bool:
    run, state, sensors, v = arrays["run"][0], arrays["controls"][0], arrays["sensors"], arrays["node.v"]
    state.rounds, state.step = state.rounds + 1 if state.step == run.step else 1, run.step
    if state.rounds >= MAX_ROUNDS:
        return False
    voltages, currents = arrays["sensor.v"], arrays["sensor.i"]
    for k in range(len(sensors)):
        voltages[k] = v[sensors[k].from_node] - v[sensors[k].to_node]
        currents[k] = conductor_current(arrays, arrays["conductors"][sensors[k].conductor])
    # OpenDSS solves a step at the time of its end.
    hour = (state.start_ms + (run.step + 1) * state.step_ms) % 86_400_000 / 3_600_000
    taps, steps, free = arrays["trafo.tap_pos"], arrays["capacitor.step"], arrays["regulator.is_free"]
    return move_controls(arrays["regulators"], arrays["capacitors"], voltages, currents, hour, free, taps, steps)
