"""The three-phase grid model: the steady-state model's devices and costs, on a power flow of each phase."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from agents.grid.signals import PHASE_SIGNALS, SIGNAL_TABLE
from agents.powerflow.phase_topology import phases_of
from cosim.core.errors import Problem
from cosim.kernel.phases.steps import CompiledPhaseSteps
from cosim.models.base import PhysicsSetup
from cosim.models.steady_state.model import SteadyModel
from cosim.models.steady_state.source import GridSource
from cosim.models.three_phase.stepper import ThreePhaseStepper
from cosim.scenario.model import Scenario
from cosim.timeseries.load_shapes import time_of_day_ms

if TYPE_CHECKING:
    from cosim.models.steady_state.opening import OpenedGrid


class PhaseGridSource(GridSource):
    """A `GridSource` whose grid has its `phases`."""

    def _open(self) -> "OpenedGrid":
        from cosim.models.three_phase.opening import add_phases

        return add_phases(super()._open(), self._scenario)


@dataclass(frozen=True, kw_only=True)
class ThreePhaseModel(SteadyModel):
    """The `GridModel` of a grid that is solved phase by phase."""

    title = "a three-phase grid"
    controllers = (
        "none",
        "local",
        "balance",
        "consensus",
        "opf",
        "mpc",
        "tracking",
        "oracle",
        "objectnet",
        "policy",
        "reconfigure",
    )
    has_phases = True
    signals = SIGNAL_TABLE + PHASE_SIGNALS
    source_class = PhaseGridSource

    @classmethod
    def with_defaults(cls, scenario: Scenario) -> Scenario:
        return scenario.model_copy(update={"phases": scenario.phases or 3})

    @classmethod
    def open(cls, scenario: Scenario, problems: list[Problem]) -> Self:
        model = super().open(scenario.model_copy(update={"phases": 3}), problems)
        if (limit := scenario.objective.max_unbalance_percent) is None:
            return model
        phases = replace(phases_of(model.grid), max_unbalance_percent=limit)
        return replace(model, grid=replace(model.grid, phases=phases))

    def physics(self, setup: PhysicsSetup) -> ThreePhaseStepper:
        times_ms = time_of_day_ms(setup.clock), setup.clock.step_ms
        kernel = CompiledPhaseSteps(self.grid, *times_ms, setup.period_steps, setup.is_instant)
        return ThreePhaseStepper(self.grid, self.f_hz, setup, kernel, self.custom)
