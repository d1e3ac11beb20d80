"""What an operator's actions do to the steps of a run. A run and its replay use the same code."""

from dataclasses import replace

import numpy as np

from agents.devices.schedule import without_droop
from agents.grid.signals import DROOP_SETPOINT
from cosim.core.quantities import Quantity
from cosim.core.random_streams import Stream
from cosim.core.step import Commands, Conditions
from cosim.disturbances import Block, Disturbance
from cosim.disturbances.outage import Outage
from cosim.disturbances.schedule import Schedule, names
from cosim.operation.actions import Clear, Restore, Trip
from cosim.operation.checks import Checked, Setpoint
from cosim.simulation.build import ResolvedScenario
from cosim.simulation.environment import bound_conditions
from cosim.simulation.hooks import RunHook


class Interventions(RunHook):
    """The overrides, trips and injected disturbances that are in force.

    As a hook it overrides set-points, so it must be the last hook. Call `disturbed` before hardware replaces any
    condition.
    """

    operates_switches = True

    def __init__(self, resolved: ResolvedScenario) -> None:
        self._context, self._seed = resolved.grid_context, resolved.scenario.seed
        self.overrides: dict[Quantity, float] = {}
        self.trips: dict[str, Schedule] = {}
        """The outage of each tripped branch, by a name such as `line.3`."""
        self.disturbances: dict[str, Schedule] = {}
        """The injected disturbances, by name."""
        self._released: list[Quantity] = []
        self._injected = 0

    def take(self, change: Checked, step: int) -> None:
        """Puts a change into force from this step on."""
        match change:
            case Setpoint(quantity, None):
                self.overrides.pop(quantity, None)
                self._released.append(quantity)
            case Setpoint(quantity, float(value)):
                self.overrides[quantity] = value
            case Trip(target, index):
                outage = Outage.model_validate({"kind": "outage", "target": target, "index": [index]})
                self.trips[f"{target}.{index}"] = self._schedule(outage, "trip", step)
            case Restore(target, index):
                self.trips.pop(f"{target}.{index}", None)
            case Disturbance():
                self._injected += 1
                name = f"{names([change])[0]} (injected #{self._injected})"
                self.disturbances[name] = self._schedule(change, name, step)
            case Clear(name):
                self.disturbances.pop(name, None)

    def try_out(self, disturbance: Disturbance, conditions: Conditions) -> None:
        """Applies a disturbance to a copy of these conditions, so that what it must import or compute is ready."""
        self._schedule(disturbance, "trial", conditions.step).apply(self._block(conditions))

    def disturbed(self, conditions: Conditions) -> Conditions:
        """The conditions with the trips and the injected disturbances."""
        if not (self.trips or self.disturbances):
            return conditions
        block, events = self._block(conditions), list(conditions.events)
        for name, schedule in list(self.disturbances.items()):
            events += schedule.apply(block)
            if schedule.has_ended:
                del self.disturbances[name]
        for schedule in self.trips.values():
            schedule.apply(block)
        bound_conditions(block)
        return Conditions(conditions.step, {key: rows[0] for key, rows in block.values.items()}, events)

    def commands(self, commands: Commands) -> Commands:
        if not (self.overrides or self._released):
            return commands
        inverters = [self._row(each) for each in self.overrides if each.key == DROOP_SETPOINT]
        setpoints, released = without_droop(commands.setpoints, inverters), dict(commands.released)
        for key in dict.fromkeys(each.key for each in self.overrides):
            setpoints[key] = setpoints[key].copy() if key in setpoints else self._filled(key, np.nan)
        for quantity, value in self.overrides.items():
            setpoints[quantity.key][self._row(quantity)] = value
        for quantity in self._released:
            released[quantity.key] = released.get(quantity.key, self._filled(quantity.key, False)).copy()
            released[quantity.key][self._row(quantity)] = True
        self._released = []
        return replace(commands, setpoints=setpoints, released=released)

    def _schedule(self, disturbance: Disturbance, name: str, step: int) -> Schedule:
        at_s = step * self._context.clock.step_ms / 1000
        return Schedule(disturbance.model_copy(update={"at": at_s}), Stream(self._seed, name), self._context)

    def _block(self, conditions: Conditions) -> Block:
        values = {key: np.array(row, ndmin=2) for key, row in conditions.values.items()}
        return Block(self._context, self._context.clock.edges_ms(conditions.step, 1), values)

    def _row(self, quantity: Quantity) -> int:
        return int(self._context.table(quantity.table).rows(np.array([quantity.element]))[0])

    def _filled(self, key: str, value: float | bool) -> np.ndarray:
        return np.full(len(self._context.table(key.partition(".")[0])), value)
