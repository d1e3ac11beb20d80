"""Stages 3 and 4 together: from conditions and set-points to what physically happens in a step."""

from dataclasses import dataclass

import numpy as np

from agents.arrays import Bools, Signals
from cosim.control import Commands
from cosim.devices import Devices
from cosim.environment import Conditions
from cosim.events import RunEvent
from cosim.grids.reference import choose_solver
from cosim.site import spans
from cosim.steady import SteadyGrid
from cosim.world import World


@dataclass(frozen=True)
class Outcome:
    values: Signals
    events: list[RunEvent]


class Physics:
    def __init__(self, world: World) -> None:
        self._clock = world.clock
        self._devices = Devices(world.grid, world.clock.step_h, world.period_steps)
        solver, reason = choose_solver(world.net, world.grid)
        self._grid = SteadyGrid(world.grid, solver)
        self.notes = [f"The grid is solved by pandapower's runpp, which is much slower, as {reason}."] if reason else []
        if len(world.net.pwl_cost):
            self.notes.append("The grid's piecewise-linear costs (pwl_cost) are not counted; only poly_cost is.")
        self._index, self._dead = world.grid.bus.index, ~world.grid.bus.in_service

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        clock, events = self._clock, conditions.events + commands.events
        point, respond = self._devices.act(conditions.step, conditions.values, commands.setpoints)
        values = point | self._grid.advance(point, respond, clock.step_ms / 1000)
        values["load.p_demand_mw"] = point["load.p_mw"]
        values["storage.soc_percent"] = self._devices.settle(values)
        dead = np.isnan(values["bus.vm_pu"])
        if dead.tobytes() != self._dead.tobytes():
            events += self._supply_events(clock.start_ms + conditions.step * clock.step_ms, dead)
        return Outcome(values, events)

    def _supply_events(self, time_ms: int, dead: Bools) -> list[RunEvent]:
        if dead.all():
            return [RunEvent(time_ms, "grid", "diverged", detail="the power flow has no solution")]
        changes, self._dead = {"cut_off": dead & ~self._dead, "restored": self._dead & ~dead}, dead
        return [
            RunEvent(time_ms, "grid", kind, "bus", int(self._index[buses][0]), f"buses {spans(self._index[buses], 50)}")
            for kind, buses in changes.items()
            if buses.any()
        ]
