"""Puts the devices' readings into a step, and takes out of it what they are sent. Values here are simulated ones."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agents.devices.schedule import without_droop
from agents.grid.arrays import Bools, Signals
from agents.grid.signals import DROOP_SETPOINT
from cosim.core.quantities import PRICES
from cosim.core.step import Commands, Conditions
from cosim.grids.context import GridContext
from cosim.hardware.wiring import row_of
from cosim.simulation.validation.hardware import AT_BUS, quantity_of
from hil.points import DeviceSettings


class HardwareOverrides:
    """Replaces a step's conditions and set-points by the devices' values, and picks the values to send to them."""

    def __init__(self, devices: Sequence[DeviceSettings], grid_context: GridContext) -> None:
        self._grid_context, self._actual = grid_context, grid_context.ports.measured
        points = [
            (device, point, quantity_of(point, grid_context.ports)) for device in devices for point in device.wired
        ]
        incoming = [(point, quantity) for _, point, quantity in points if not point.send]
        self._measures, self._commands = (
            [
                (k, each.key, row_of(each, grid_context))
                for k, (point, each) in enumerate(incoming)
                if each and point.role == role
            ]
            for role in ("measure", "command")
        )
        self._has_measured_outputs = any(key in self._actual for _, key, _ in self._measures)
        measured = {(key, row) for _, key, row in self._measures}
        outgoing = [point for _, point, _ in points if point.send]
        self._fixed = {k: point.value for k, point in enumerate(outgoing) if point.value is not None}
        self._sends: list[tuple[str, int]] = []
        for quantity in (quantity or point.name for _, point, quantity in points if point.send):
            if isinstance(quantity, str):
                self._sends.append((quantity, 0))
            elif quantity.key in AT_BUS:
                bus = grid_context.table(quantity.table).bus[row_of(quantity, grid_context)]
                self._sends.append(("bus.vm_pu", int(grid_context.grid.bus.rows(bus))))
            else:
                # A real device is sent what the model would do, and not its own output.
                place = quantity.key, row_of(quantity, grid_context)
                is_target = place in measured and quantity.key not in grid_context.ports.carried
                self._sends.append((f"target.{place[0]}" if is_target else place[0], place[1]))

    def conditions(self, conditions: Conditions, inputs: Sequence[float]) -> Conditions:
        """The conditions with the measured values. `inputs` has one for each incoming point; NaN leaves the model's."""
        if not self._measures:
            return conditions
        values = dict(conditions.values)
        if self._has_measured_outputs:
            values |= {f"actual.{key}": self._all_nan(key) for key in self._actual}
        for key in {key for _, key, _ in self._measures}.difference(self._actual):
            values[f"target.{key}"], values[key] = values[key], values[key].copy()
        for number, key, row in self._measures:
            if not math.isnan(inputs[number]):
                values[f"actual.{key}" if key in self._actual else key][row] = inputs[number]
        buy, sell = PRICES
        values[sell] = np.minimum(values[sell], values[buy])
        return replace(conditions, values=values)

    def commands(self, commands: Commands, inputs: Sequence[float]) -> Commands:
        """The set-points with the devices' commands in place of the agents'. For NaN, the local rule applies."""
        if not self._commands:
            return commands
        inverters = [row for _, key, row in self._commands if key == DROOP_SETPOINT]
        setpoints, released = without_droop(commands.setpoints, inverters), dict[str, Bools]()
        for key in {key for _, key, _ in self._commands}:
            setpoints[key] = setpoints[key].copy() if key in setpoints else self._all_nan(key)
            released[key] = np.zeros(len(setpoints[key]), bool)
        for number, key, row in self._commands:
            setpoints[key][row], released[key][row] = inputs[number], math.isnan(inputs[number])
        return replace(commands, setpoints=setpoints, released=released)

    def outputs(self, values: Signals, signals: dict[str, float]) -> list[float]:
        """The value for each outgoing point, in the simulated grid's units and signs.

        `values` are the step's results, and `signals` the values of `heartbeat`, `tripped` and `time_s`.
        """
        return [
            self._fixed[k] if k in self._fixed else signals[key] if key in signals else float(values[key][row])
            for k, (key, row) in enumerate(self._sends)
        ]

    def _all_nan(self, key: str) -> np.ndarray:
        return np.full(len(self._grid_context.table(key.partition(".")[0])), np.nan)
