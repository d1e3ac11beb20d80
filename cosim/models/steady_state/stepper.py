"""One step of a steady-state grid: the devices follow their set-points, and the power flow is solved."""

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
from cosim.models.steady_state.devices import BATTERY_POWERS, Devices, with_actuals
from cosim.models.steady_state.runpp_solver import RunppSolver
from cosim.models.steady_state.solver import NativeSolver, Solver, SteadyGrid


class SteadyStateStepper:
    """The `Physics` of a steady-state grid."""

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
        self._grid, self._solver, self._tables = SteadyGrid(grid, solver), solver, grid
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
        self._index, self._deenergised = grid.bus.index, ~grid.bus.in_service

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        """Apply the set-points, solve the power flow with the local controls, and update the devices' states."""
        clock, events = self._clock, conditions.events + commands.events
        if self._degrades:
            self._apply_degradation(conditions.values)
        time_ms, given = clock.start_ms + conditions.step * clock.step_ms, conditions.values
        if self._custom is not None:
            given = self._custom.act(conditions.step, time_ms / 1000, given, commands.setpoints, commands.released)
        self._devices.release(commands.released)
        point, respond = self._devices.act(conditions.step, given, commands.setpoints)
        simulated_response = None
        if "actual.sgen.p_mw" in point:
            simulated_response, respond = respond, with_actuals(point, respond)
        results = self._grid.advance(point, respond, clock.step_ms / 1000)
        while (taps := self._devices.regulate(results["bus.vm_pu"])) is not None:
            point["trafo.tap_pos"] = taps
            results = self._grid.advance(point, respond, 0.0)
        if simulated_response is not None:
            # What the models would do, for the real devices to follow. On a de-energised bus that is NaN.
            targets = simulated_response(results["bus.vm_pu"][self._sgen_bus])
            point["target.sgen.p_mw"], point["target.sgen.q_mvar"] = targets.real, targets.imag
            for key in BATTERY_POWERS:
                point[f"target.{key}"] = point[f"target.{key}"] + 0 * results["bus.vm_pu"][self._storage_bus]
        self._estimates |= commands.estimates
        deenergised = np.isnan(results["bus.vm_pu"])
        if len(self._charger_bus) and deenergised[self._charger_bus].any() and not deenergised.all():
            point |= self._devices.disconnect(point, deenergised[self._charger_bus])
        if len(self._storage_bus):
            # Like all results, it is NaN in a step that diverged.
            supplied = ~deenergised[self._storage_bus]
            results["storage.q_mvar"] = point["storage.q_mvar"] * supplied + 0 * results["storage.p_mw"]
        values = (
            point | results | self._devices.settle(results, point.get("actual.storage.soc_percent")) | self._estimates
        )
        values["load.p_demand_mw"], values["charger.p_mw"] = point["load.p_mw"], point["charger.drawn_mw"]
        values |= self._devices.settle_buildings(point, results["bus.vm_pu"])
        if self._custom is not None:
            values |= self._custom.settle(given, results["bus.vm_pu"])
        if deenergised.tobytes() != self._deenergised.tobytes():
            events += self._supply_events(time_ms, deenergised)
        return Outcome(values, events)

    def _apply_degradation(self, conditions: Signals) -> None:
        self._devices.fade(degraded_batteries(self._tables.storage, conditions))
        if not np.array_equal(factors := impedance_factors(self._tables, conditions), self._impedance):
            self._impedance = factors
            self._solver.scale_lines(factors)

    def _supply_events(self, time_ms: int, deenergised: Bools) -> list[RunEvent]:
        if deenergised.all():
            return [RunEvent(time_ms, "grid", "diverged", detail="the power flow has no solution")]
        changes, self._deenergised = (
            {"cut_off": deenergised & ~self._deenergised, "restored": self._deenergised & ~deenergised},
            deenergised,
        )
        return [
            RunEvent(time_ms, "grid", kind, "bus", int(self._index[buses][0]), f"buses {spans(self._index[buses], 50)}")
            for kind, buses in changes.items()
            if buses.any()
        ]
