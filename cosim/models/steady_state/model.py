"""The steady-state grid model: a pandapower network with its devices, solved anew in each step."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

from agents.devices.custom import initial_states
from agents.grid.arrays import Floats
from agents.grid.objective import Objective
from agents.grid.signals import PEAK, SIGNAL_TABLE, Signal
from agents.interface.registry import BUILT_IN, FOR_MACHINES
from cosim.core.clock import Clock
from cosim.core.errors import Problem
from cosim.core.ports import Ports
from cosim.grids.context import GridContext
from cosim.kernel.steps import CompiledSteps
from cosim.models.base import GridModel, PhysicsSetup
from cosim.models.steady_state.ports import before_the_start
from cosim.models.steady_state.prices import check_prices
from cosim.models.steady_state.source import GridSource
from cosim.models.steady_state.stepper import SteadyStateStepper
from cosim.results.metrics import Metrics
from cosim.scenario.model import Scenario

if TYPE_CHECKING:
    from pandapower import pandapowerNet


@dataclass(frozen=True, kw_only=True)
class SteadyModel(GridModel):
    """The `GridModel` of a pandapower network."""

    source: GridSource
    unusable_costs: tuple[str, ...]
    """A message for each kind of cost term in the network that a run cannot count."""
    has_peak_charge: bool = False
    """Whether controllers observe the highest import so far."""
    has_schedule: bool = False
    """Whether they observe a schedule at the substation."""

    title = "a steady-state grid"
    controllers = tuple(kind for kind in BUILT_IN if kind not in FOR_MACHINES)
    lacks = ("short_circuit",)
    signals: ClassVar[tuple[Signal, ...]] = SIGNAL_TABLE
    source_class: ClassVar[type[GridSource]] = GridSource

    @classmethod
    def open(cls, scenario: Scenario, problems: list[Problem]) -> Self:
        source = cls.source_class(scenario)
        try:
            arrays = source.arrays()
        finally:
            problems += source.problems
        cars = [entry.cars for entry in scenario.add if entry.cars is not None]
        return cls(
            arrays.plain_net,
            arrays.grid,
            source.shapes() if arrays.has_shapes else None,
            notes=arrays.notes,
            zero_scaled=arrays.zero_scaled,
            custom=source.opened.custom if any(entry.is_custom for entry in scenario.add) else (),
            cars=tuple(zip(cars, arrays.chargers, strict=True)),
            load_shapes=arrays.load_shapes,
            source=source,
            unusable_costs=arrays.unusable_costs,
            f_hz=arrays.f_hz,
            has_peak_charge=scenario.objective.peak_eur_per_kw > 0,
            has_schedule=scenario.objective.deviation_eur_per_kwh > 0,
        )

    def opened_net(self) -> "pandapowerNet":
        return self.source.opened.net

    def net_json(self) -> bytes:
        return self.source.derived(("json", self.grid), bytes, super().net_json)

    @cached_property
    def ports(self) -> Ports:
        kinds = dict.fromkeys(type(group.kind) for group in self.custom)
        signals = [*self.signals, *(signal for kind in kinds for signal in kind.signals())]
        signals = [signal for signal in signals if signal.key != PEAK or self.has_peak_charge]
        return Ports.of(signals, weather=len(self.grid.heat_pump) > 0, schedule=self.has_schedule)

    def check(self, scenario: Scenario, grid_context: GridContext) -> Iterator[Problem]:
        yield from (Problem(("grid",), message) for message in self.unusable_costs)
        yield from check_prices(scenario, grid_context)
        if scenario.dynamics is not None:
            yield Problem(("dynamics",), f"{self.title} has none; remove it, or use a grid such as andes:kundur")
        for key in scenario.expect:
            if key.startswith("dynamics."):
                yield Problem(("expect", key), f"{self.title} has no such figure; remove it")

    @cached_property
    def why_runpp(self) -> str | None:
        """Why the grid needs pandapower's own solver. None if the fast one can solve it."""

        def compare() -> str | None:
            from cosim.models.steady_state.runpp_solver import why_runpp

            return why_runpp(self.net, self.grid)

        return self.source.derived("why runpp", str | None, compare)

    def before_the_start(self) -> dict[str, Floats]:
        return before_the_start(self.grid, self.ports) | initial_states(self.custom)

    def physics(self, setup: PhysicsSetup) -> SteadyStateStepper:
        solver = None
        if self.why_runpp:
            from cosim.models.steady_state.runpp_solver import RunppSolver

            solver = RunppSolver(self.net, self.grid, self.why_runpp)
        kernel = CompiledSteps(self.grid, setup.clock.step_h, setup.period_steps, setup.is_instant, solver)
        return SteadyStateStepper(self.grid, self.f_hz, setup, kernel, solver, self.custom)

    def metrics(self, objective: Objective, clock: Clock) -> Metrics:
        return Metrics(self.grid, objective, clock.step_h)
