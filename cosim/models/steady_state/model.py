"""The steady-state grid model: a pandapower network with its devices, solved anew in each step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from agents.devices.custom import DeviceGroup, custom_tables, initial_states
from agents.grid.arrays import Floats, Ints
from agents.grid.objective import Objective
from agents.grid.signals import PEAK, SIGNAL_TABLE
from agents.interface.registry import BUILT_IN, FOR_MACHINES
from cosim.core.clock import Clock
from cosim.core.elements import spans
from cosim.core.errors import InputError, Problem, within
from cosim.core.ports import Ports
from cosim.grids.context import GridContext
from cosim.grids.costs import cost_notes
from cosim.grids.library import open_grid
from cosim.grids.matpower import UNRATED
from cosim.grids.tables import fold_scaling, grid_of, treat_as_simbench, without_reactive_limits
from cosim.grids.unused import unused_note
from cosim.models.base import GridModel, PhysicsSetup
from cosim.models.equipment import add, adjust_grid, adjust_net, check_comfort_bands, complete_batteries, zero_scaled
from cosim.models.steady_state.custom_kinds import add_custom
from cosim.models.steady_state.ports import before_the_start
from cosim.models.steady_state.prices import check_prices
from cosim.models.steady_state.runpp_solver import why_runpp
from cosim.models.steady_state.stepper import SteadyStateStepper
from cosim.results.metrics import Metrics
from cosim.scenario.cars import Cars
from cosim.scenario.element_names import with_device_indices
from cosim.scenario.model import Scenario


@dataclass(frozen=True, kw_only=True)
class SteadyModel(GridModel):
    """The `GridModel` of a pandapower network."""

    has_peak_charge: bool = False
    """Whether controllers observe the highest import so far."""

    title = "a steady-state grid"
    controllers = tuple(kind for kind in BUILT_IN if kind not in FOR_MACHINES)
    lacks = ("short_circuit",)

    @classmethod
    def open(cls, scenario: Scenario, problems: list[Problem]) -> Self:
        try:
            net, shapes = open_grid(scenario.grid)
        except ValueError as error:
            raise InputError([Problem(("grid",), str(error))]) from error
        if shapes is not None:
            treat_as_simbench(net)
        notes = [*unused_note(net), *cost_notes(net)]
        if len(net.line) and (net.line.max_i_ka >= UNRATED).all():
            notes.append("The grid's lines have no rating, so their loading reads 0 % and no overload is found.")
        if shapes is not None and not scenario.grid.startswith("simbench:"):
            notes.append(
                "The grid has SimBench's profiles, so the default limits replace its own, and its batteries start "
                "idle and half full; see `devices`."
            )
        custom: list[DeviceGroup] = []
        cars: list[tuple[Cars, Ints]] = []
        for number, entry in enumerate(scenario.add):
            loads_before = net.load.index
            entry_problems = add_custom(net, entry, custom) if entry.is_custom else add(net, entry, shapes)
            problems += within(("add", number), entry_problems)
            if entry.cars is not None:
                cars.append((entry.cars, net.load.index.difference(loads_before).to_numpy(np.int64)))
        scenario = with_device_indices(scenario, net)
        for number, device in enumerate(scenario.devices):
            problems += within(("devices", number), adjust_net(net, device, shapes))
        scaled_to_zero = zero_scaled(net, scenario.devices)
        fold_scaling(net)
        notes += complete_batteries(net)
        try:
            grid = grid_of(net, scenario.objective.vm_pu, scenario.objective.max_loading_percent)
            chargers = np.isin(grid.load.index, [index for _, own in cars for index in own])
            grid = replace(grid, charger=grid.load.take(np.flatnonzero(chargers)))
            grid = adjust_grid(net, grid if shapes is None else without_reactive_limits(grid), scenario.devices)
        except (ValueError, UserWarning, KeyError, IndexError, NotImplementedError) as error:
            message = f"pandapower cannot set it up ({error}); mend it until `runpp` solves it"
            raise InputError([Problem(("grid",), message)]) from error
        if (full := grid.storage.min_e_mwh > grid.storage.max_e_mwh).any():
            message = f"storage {spans(grid.storage.index[full])} has a min_e_mwh above its max_e_mwh; lower it"
            problems.append(Problem(("devices",), message))
        problems += check_comfort_bands(grid)
        grid = replace(grid, custom=custom_tables(custom))
        return cls(
            net,
            grid,
            shapes,
            notes=tuple(notes),
            zero_scaled=scaled_to_zero,
            custom=tuple(custom),
            cars=tuple(cars),
            has_peak_charge=scenario.objective.peak_eur_per_kw > 0,
        )

    @cached_property
    def ports(self) -> Ports:
        kinds = dict.fromkeys(type(group.kind) for group in self.custom)
        signals = [*SIGNAL_TABLE, *(signal for kind in kinds for signal in kind.signals())]
        signals = [signal for signal in signals if signal.key != PEAK or self.has_peak_charge]
        return Ports.of(signals, weather=len(self.grid.heat_pump) > 0)

    def check(self, scenario: Scenario, grid_context: GridContext) -> Iterator[Problem]:
        yield from check_prices(scenario, grid_context)
        if scenario.dynamics is not None:
            yield Problem(("dynamics",), f"{self.title} has none; remove it, or use a grid such as andes:kundur")
        for key in scenario.expect:
            if key.startswith("dynamics."):
                yield Problem(("expect", key), f"{self.title} has no such figure; remove it")

    @cached_property
    def why_runpp(self) -> str | None:
        """Why the grid needs pandapower's own solver. None if the fast one can solve it."""
        return why_runpp(self.net, self.grid)

    def before_the_start(self) -> dict[str, Floats]:
        return before_the_start(self.grid, self.ports) | initial_states(self.custom)

    def physics(self, setup: PhysicsSetup) -> SteadyStateStepper:
        return SteadyStateStepper(self.net, self.grid, setup, self.why_runpp, self.custom)

    def metrics(self, objective: Objective, clock: Clock) -> Metrics:
        return Metrics(self.grid, objective, clock.step_h)
