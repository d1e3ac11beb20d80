"""Stages 3 and 4 together: from conditions and set-points to what physically happens in a step."""

from dataclasses import dataclass

import numpy as np

from agents.arrays import Signals
from cosim.control import Commands
from cosim.devices import Devices
from cosim.environment import Conditions
from cosim.events import RunEvent
from cosim.steady import FastSolver, SteadyGrid
from cosim.world import World


@dataclass(frozen=True)
class Outcome:
    values: Signals
    events: list[RunEvent]


class Physics:
    def __init__(self, world: World) -> None:
        self._clock = world.clock
        self._devices = Devices(world.grid, world.clock.step_h, world.period_steps)
        self._grid = SteadyGrid(world.grid, FastSolver(world.grid))

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        clock, events = self._clock, conditions.events + commands.events
        point, respond = self._devices.act(conditions.step, conditions.values, commands.setpoints)
        values = point | self._grid.advance(point, respond, clock.step_ms / 1000)
        values["load.p_demand_mw"] = point["load.p_mw"]
        values["storage.soc_percent"] = self._devices.settle(values["storage.p_mw"])
        if np.isnan(values["bus.vm_pu"]).all():
            time_ms = clock.start_ms + conditions.step * clock.step_ms
            events.append(RunEvent(time_ms, "grid", "diverged", detail="the power flow has no solution"))
        return Outcome(values, events)
