"""A run whose steps are called by a user's own mosaik script."""

import math
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from agents.config.base import show_seconds
from agents.grid.signals import SWITCHING
from cosim.core.errors import InputError, RunFailed, SimulatorFailed
from cosim.core.interrupts import Interrupts, Stopped
from cosim.core.quantities import COMMANDED, POWERS, TABLES, Quantity, is_number
from cosim.coupling.overrides import SimulatorOverrides, override_note
from cosim.hooks.standard import standard_hooks
from cosim.report.page import write_report
from cosim.results.folder import claim_folder
from cosim.scenario.model import Scenario
from cosim.scenario.simulators import unusable
from cosim.simulation.build import resolve_scenario
from cosim.simulation.controller_setup import declared_class
from cosim.simulation.loading import load_resolved
from cosim.simulation.notes import without_hardware
from cosim.simulation.result import Result
from cosim.simulation.run import Simulation
from cosim.simulation.validation.simulators import NO_FUTURE

Inputs = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""By entity, attribute and source."""


class EmbeddedRun:
    """The run behind `GridLoop`. `step_ticks` and `until` are in units of the script's `time_resolution_s`."""

    def __init__(
        self,
        time_resolution_s: float,
        scenario: Scenario | str | Path,
        overrides: Mapping[str, Any] | None = None,
        out: str | Path | None = None,
        report: bool = True,
    ) -> None:
        began = time.perf_counter()
        if isinstance(scenario, Scenario) and overrides:
            raise InputError("`overrides` apply to a scenario file; give its path, or pass them to `load_scenario`")
        resolved = resolve_scenario(scenario) if isinstance(scenario, Scenario) else load_resolved(scenario, overrides)
        if resolved.scenario.simulators:
            raise InputError("the scenario has `simulators` of its own; remove them, and start them in the script")
        self._resolved, self._out, self._report = resolved, out, report
        step_s = self._resolved.clock.step_ms / 1000
        self.step_ticks = round(step_s / time_resolution_s)
        if not math.isclose(self.step_ticks * time_resolution_s, step_s):
            raise InputError(
                f"the scenario's step of {show_seconds(step_s)} is not a whole number of the world's "
                f"time_resolution of {time_resolution_s:g} s; change one of the two"
            )
        self.until = self._resolved.clock.steps * self.step_ticks
        self._simulation: Simulation | None = None
        self._held: dict[Quantity, dict[str, float]] = {}
        self._quantity = cache(lambda entity, column: Quantity.parse(f"{entity}.{column}"))
        self._threads = ThreadpoolController()
        self._setup_s = time.perf_counter() - began

    def elements(self) -> list[dict[str, Any]]:
        """The grid's elements and the price, as mosaik's child entities."""
        elements: list[dict[str, Any]] = [{"eid": "price", "type": "price"}]
        for name in (name for name in TABLES if name != "price"):
            table = self._resolved.grid[name]
            for index, bus in zip(table.index.tolist(), table.bus.tolist(), strict=True):
                about = {"index": index, "bus": bus}
                elements.append({"eid": f"{name}.{index}", "type": name, "extra_info": about})
        return elements

    def open(self) -> None:
        """Creates the run's folder and opens the simulation. Call it once, before the first step."""
        folder = claim_folder(self._out, self._resolved.scenario.name)
        self._simulation = Simulation(self._resolved, folder, standard_hooks(self._resolved), operates_switches=True)
        self._simulation.notes += without_hardware(self._resolved.scenario)
        self._overrides = SimulatorOverrides(self._simulation)
        self._run_or_fail(self._simulation.open)

    def step(self, inputs: Inputs) -> None:
        """Simulates one step with these inputs, and finishes the run's folder after the last step."""
        if self._simulation is None:
            raise InputError(f"the scenario ends at the world's time {self.until}; run until then, or lengthen it")
        self._run_or_fail(self._overrides.begin)
        self._run_or_fail(lambda: self._overrides.complete(self._sum_inputs(inputs)))
        # mosaik ends a process soon after its last step, so the folder cannot wait for `finalize`.
        if self._overrides.steps == self._resolved.clock.steps:
            self._finish(None)

    def read(self, entity: str, column: str) -> float:
        """An element's value in the last finished step; NaN if there is none."""
        return self._overrides.read(self._quantity(entity, column))

    def stop(self) -> None:
        """Finishes the run's folder as stopped, if the script ends before the scenario does."""
        if self._simulation is not None:
            self._finish(Stopped())

    def _sum_inputs(self, inputs: Inputs) -> dict[Quantity, float]:
        for entity, attributes in inputs.items():
            for column, sources in attributes.items():
                for source, value in sources.items():
                    self._hold(self._quantity(entity, column), source, value)
        return {quantity: math.fsum(values.values()) for quantity, values in self._held.items()}

    def _hold(self, quantity: Quantity, source: str, value: Any) -> None:
        """Checks and keeps an input. An event-based source sends nothing between events, so its last value holds."""
        others = self._held.get(quantity, {})
        if source not in others:
            if value is None and quantity.key in COMMANDED:
                return
            if others and quantity.key not in POWERS:
                raise SimulatorFailed(f"{quantity} has one commander, but {source} and {min(others)} both give it")
            knows_future = declared_class(self._resolved.scenario.controller).knows_future
            if reason := NO_FUTURE if knows_future else unusable(quantity, self._resolved.grid_context):
                raise SimulatorFailed(f"{source} cannot give {quantity}: {reason}")
        if not is_number(value) and not (isinstance(value, bool) and quantity.key in SWITCHING):
            raise SimulatorFailed(f"{source} gave {value!s:.60} for {quantity}, which is not a finite number")
        self._held.setdefault(quantity, {})[source] = value

    def _run_or_fail(self, work: Callable[[], None]) -> None:
        try:
            # Reproducible results need single-threaded BLAS. Between steps, the script's own setting applies.
            with self._threads.limit(limits=1):
                work()
        except Exception as error:
            raise RunFailed(self._finish(error)) from error

    def _finish(self, error: BaseException | None) -> Result:
        simulation, self._simulation = self._simulation, None
        assert simulation is not None
        if self._held:
            simulation.notes.append(override_note("A mosaik script", self._held))
        # mosaik sends SIGTERM to a process that is still in `finalize`.
        with Interrupts():
            result = simulation.finish(error, self._setup_s)
            if self._report:
                write_report(result)
        return result
