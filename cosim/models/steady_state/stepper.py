"""The steps of a steady-state grid: the compiled kernel, with users' own devices and the events of lost supply."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from agents.devices.custom import CustomDevices, DeviceGroup
from agents.grid.arrays import Bools, Signals
from agents.grid.tables import Grid
from agents.interface.controller import ESTIMATES
from cosim.core.elements import spans
from cosim.core.events import RunEvent
from cosim.core.step import CommandBlock, Commands, Conditions, Outcome, StepBlock
from cosim.disturbances.degrade import degraded_batteries
from cosim.kernel.device_arrays import BATTERY_RATINGS
from cosim.kernel.steps import CompiledSteps
from cosim.models.base import PhysicsSetup

if TYPE_CHECKING:
    from cosim.models.steady_state.runpp_solver import RunppSolver


class SteadyStateStepper:
    """The `Physics` of a steady-state grid."""

    def __init__(
        self,
        grid: Grid,
        f_hz: float,
        setup: PhysicsSetup,
        kernel: CompiledSteps,
        solver: "RunppSolver | None" = None,
        custom: Sequence[DeviceGroup] = (),
    ) -> None:
        """If the kernel has a `solver`, pandapower solves the grid, and the notes say why."""
        self._clock, self._storage, self._degrades = setup.clock, grid.storage, setup.degrades
        self._kernel, self._f_hz = kernel, f_hz
        self._custom = CustomDevices(grid, custom, setup.clock.step_h, setup.period_steps) if custom else None
        # Users' devices act in Python in every step. A block of runpp's steps would take too long to be interrupted.
        self.takes_blocks = not (custom or solver)
        self.notes = (
            [f"The grid is solved by pandapower's runpp, which is much slower, as {solver.reason}."] if solver else []
        )
        self._estimates = {key: np.full(len(grid[key.split(".")[0]]), np.nan) for key in ESTIMATES}
        self._index, self._deenergised = grid.bus.index, ~grid.bus.in_service

    def advance(self, conditions: Conditions, commands: Commands) -> Outcome:
        """Apply the set-points, solve the power flow with the local controls, and update the devices' states."""
        step, given = conditions.step, conditions.values
        if self._custom is not None:
            given = self._custom.act(step, self._time_ms(step) / 1000, given, commands.setpoints, commands.released)
        self._kernel.release(commands.released)
        values = self._kernel.step(step, self._with_ratings(given), commands.setpoints)
        self._estimates |= commands.estimates
        values |= self._estimates
        values["bus.f_hz"] = self._f_hz + 0 * values["bus.vm_pu"]
        if self._custom is not None:
            values |= self._custom.settle(given, values["bus.vm_pu"], values.get("load.supplied_share"))
        events = conditions.events + commands.events + self._supply_events(step, self._without_supply(values))
        return Outcome(values, events)

    def advance_block(self, conditions: StepBlock, commands: CommandBlock) -> StepBlock:
        """`advance` for each step of a block."""
        first, count = conditions.first, conditions.count
        values = self._kernel.block(first, count, self._with_ratings(conditions.values), commands.setpoints)
        self._estimates |= commands.estimates
        values |= {key: np.broadcast_to(row, (count, len(row))) for key, row in self._estimates.items()}
        values["bus.f_hz"] = self._f_hz + 0 * values["bus.vm_pu"]
        deenergised = self._without_supply(values)
        rows = 1 + np.flatnonzero((deenergised[1:] != deenergised[:-1]).any(axis=1) | deenergised[1:].all(axis=1))
        supply = {first + row: self._supply_events(first + row, deenergised[row]) for row in (0, *rows.tolist())}
        sources = conditions.events, commands.events, supply
        steps = sorted({step for by_step in sources for step, events in by_step.items() if events})
        return StepBlock(
            first, count, values, {k: [e for by_step in sources for e in by_step.get(k, ())] for k in steps}
        )

    def _with_ratings(self, conditions: Signals) -> Signals:
        """The conditions, with the batteries' ratings if they can degrade."""
        if not self._degrades:
            return conditions
        worn, shape = degraded_batteries(self._storage, conditions), conditions["storage.in_service"].shape
        return {**conditions, **{f"storage.{x}": np.broadcast_to(getattr(worn, x), shape) for x in BATTERY_RATINGS}}

    def _time_ms(self, step: int) -> int:
        return self._clock.start_ms + step * self._clock.step_ms

    def _without_supply(self, values: Signals) -> Bools:
        return np.isnan(values["bus.vm_pu"])

    def _supply_events(self, step: int, deenergised: Bools) -> list[RunEvent]:
        if deenergised.tobytes() == self._deenergised.tobytes():
            return []
        time_ms = self._time_ms(step)
        if deenergised.all():
            return [RunEvent(time_ms, "grid", "diverged", detail="the power flow has no solution")]
        changes, self._deenergised = (
            {"cut_off": deenergised & ~self._deenergised, "restored": self._deenergised & ~deenergised},
            deenergised,
        )
        return [event for kind, changed in changes.items() for event in self._changes(time_ms, kind, changed)]

    def _changes(self, time_ms: int, kind: str, changed: Bools, part: str = "") -> list[RunEvent]:
        """The event of the buses whose supply has `changed`, if there are any."""
        index = self._index[changed]
        return (
            [RunEvent(time_ms, "grid", kind, "bus", int(index[0]), f"{part}buses {spans(index, 50)}")]
            if len(index)
            else []
        )
