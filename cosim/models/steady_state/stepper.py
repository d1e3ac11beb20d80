"""Stages 3 and 4 together: from conditions and set-points to what physically happens in a step."""

from collections.abc import Sequence

import numpy as np
import pandapower as pp

from agents.devices.custom import CustomDevices, DeviceGroup
from agents.grid.arrays import Bools, Signals
from agents.grid.tables import Grid
from agents.interface.controller import ESTIMATES
from cosim.core.elements import spans
from cosim.core.events import RunEvent
from cosim.core.step import Commands, Conditions, Outcome
from cosim.disturbances.degrade import degraded_batteries, impedance_factors
from cosim.models.base import PhysicsSetup
from cosim.models.steady_state.devices import Devices, with_actuals
from cosim.models.steady_state.runpp_solver import RunppSolver
from cosim.models.steady_state.solver import NativeSolver, Solver, SteadyGrid


class SteadyStateStepper:
    def __init__(
        self,
        net: pp.pandapowerNet,
        grid: Grid,
        setup: PhysicsSetup,
        why_runpp: str | None,
        custom: Sequence[DeviceGroup] = (),
    ) -> None:
        """With `why_runpp`, pandapower solves the grid, and the notes give that reason."""
        self._clock = setup.clock
        self._devices = Devices(grid, setup.clock.step_h, setup.period_steps, setup.is_instant)
        self._custom = CustomDevices(grid, custom, setup.clock.step_h, setup.period_steps) if custom else None
        solver: Solver = RunppSolver(net, grid) if why_runpp else NativeSolver(grid)
        self._grid, self._solver, self._own = SteadyGrid(grid, solver), solver, grid
        self._degrades, self._impedance = (
            setup.degrades,
            np.ones(len(grid.line)),
        )
        self.notes = (
            [f"The grid is solved by pandapower's runpp, which is much slower, as {why_runpp}."] if why_runpp else []
        )
        self._estimates = {key: np.full(len(grid[key.split(".")[0]]), np.nan) for key in ESTIMATES}
        self._sgen_bus, self._storage_bus, self._charger_bus = (
            grid.bus.rows(grid[name].bus) for name in ("sgen", "storage", "charger")
        )
        self._storage_has_q = bool(grid.storage.q_mvar.any())
        self._index, self._dead = grid.bus.index, ~grid.bus.in_service

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        clock, events = self._clock, conditions.events + commands.events
        if self._degrades:
            self._wear(conditions.values)
        time_ms, given = clock.start_ms + conditions.step * clock.step_ms, conditions.values
        if self._custom is not None:
            given = self._custom.act(conditions.step, time_ms / 1000, given, commands.setpoints, commands.released)
        self._devices.release(commands.released)
        point, respond = self._devices.act(conditions.step, given, commands.setpoints)
        model = None
        if "actual.sgen.p_mw" in point:
            model, respond = respond, with_actuals(point, respond)
        results = self._grid.advance(point, respond, clock.step_ms / 1000)
        while (taps := self._devices.regulate(results["bus.vm_pu"])) is not None:
            point["trafo.tap_pos"] = taps
            results = self._grid.advance(point, respond, 0.0)
        if model is not None:
            # What the models would do, for the real devices to follow. On a dead bus that is NaN.
            targets = model(results["bus.vm_pu"][self._sgen_bus])
            point["target.sgen.p_mw"], point["target.sgen.q_mvar"] = targets.real, targets.imag
            point["target.storage.p_mw"] = point["target.storage.p_mw"] + 0 * results["bus.vm_pu"][self._storage_bus]
        self._estimates |= commands.estimates
        dead = np.isnan(results["bus.vm_pu"])
        if len(self._charger_bus) and dead[self._charger_bus].any() and not dead.all():
            point |= self._devices.disconnect(point, dead[self._charger_bus])
        if self._storage_has_q:
            running = point["storage.in_service"] * ~dead[self._storage_bus]
            # Like all results, it is NaN in a step that diverged.
            results["storage.q_mvar"] = self._own.storage.q_mvar * running + 0 * results["storage.p_mw"]
        values = (
            point | results | self._devices.settle(results, point.get("actual.storage.soc_percent")) | self._estimates
        )
        values["load.p_demand_mw"], values["charger.p_mw"] = point["load.p_mw"], point["charger.drawn_mw"]
        if self._custom is not None:
            values |= self._custom.settle(given, results["bus.vm_pu"])
        if dead.tobytes() != self._dead.tobytes():
            events += self._supply_events(time_ms, dead)
        return Outcome(values, events)

    def _wear(self, conditions: Signals) -> None:
        self._devices.fade(degraded_batteries(self._own.storage, conditions))
        if not np.array_equal(factors := impedance_factors(self._own, conditions), self._impedance):
            self._impedance = factors
            self._solver.scale_lines(factors)

    def _supply_events(self, time_ms: int, dead: Bools) -> list[RunEvent]:
        if dead.all():
            return [RunEvent(time_ms, "grid", "diverged", detail="the power flow has no solution")]
        changes, self._dead = {"cut_off": dead & ~self._dead, "restored": self._dead & ~dead}, dead
        return [
            RunEvent(time_ms, "grid", kind, "bus", int(self._index[buses][0]), f"buses {spans(self._index[buses], 50)}")
            for kind, buses in changes.items()
            if buses.any()
        ]
