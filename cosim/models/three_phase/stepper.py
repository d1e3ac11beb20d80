"""The steps of a three-phase grid: those of a steady-state grid, with the events of single phases that lose supply."""

from collections.abc import Sequence

import numpy as np

from agents.devices.custom import DeviceGroup
from agents.grid.arrays import Bools, Signals
from agents.grid.objective import PHASE_VOLTAGES
from agents.grid.phases import PHASES
from agents.grid.tables import Grid
from agents.powerflow.phase_topology import phases_of
from cosim.core.events import RunEvent
from cosim.kernel.phases.steps import CompiledPhaseSteps
from cosim.models.base import PhysicsSetup
from cosim.models.steady_state.stepper import SteadyStateStepper


class ThreePhaseStepper(SteadyStateStepper):
    """The `Physics` of a three-phase grid."""

    def __init__(
        self,
        grid: Grid,
        f_hz: float,
        setup: PhysicsSetup,
        kernel: CompiledPhaseSteps,
        custom: Sequence[DeviceGroup] = (),
    ) -> None:
        super().__init__(grid, f_hz, setup, kernel, custom=custom)
        self._deenergised = (self._deenergised | (phases_of(grid).bus_nodes < 0).T).ravel()

    def _without_supply(self, values: Signals) -> Bools:
        """For the phase a of each bus, and then for b and for c."""
        return np.concatenate([np.isnan(values[key]) for key in PHASE_VOLTAGES], axis=-1)

    def _changes(self, time_ms: int, kind: str, changed: Bools, part: str = "") -> list[RunEvent]:
        by_phase = changed.reshape(len(PHASES), -1)
        lost = self._deenergised.reshape(by_phase.shape)
        # A bus counts as a whole if it has no phase left, or had none.
        whole = by_phase.any(axis=0) & (lost | by_phase).all(axis=0)
        events = super()._changes(time_ms, kind, whole)
        for phase, buses in zip(PHASES, by_phase & ~whole, strict=True):
            events += super()._changes(time_ms, kind, buses, f"phase {phase} of ")
        return events
