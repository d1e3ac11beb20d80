"""Runs the kernel on a three-phase grid, and does the stages that it leaves to Python."""

from types import ModuleType
from typing import ClassVar

import numpy as np

from agents.grid.signals import CLOSED_PHASES
from agents.grid.tables import Grid
from agents.powerflow.phase_flow import PhaseFlow
from cosim.kernel import stages
from cosim.kernel.network_arrays import NETWORK
from cosim.kernel.phases import network_arrays
from cosim.kernel.phases import stages as phase_stages
from cosim.kernel.steps import CompiledSteps
from cosim.kernel.workspace import records

CURVE_TOLERANCE = 1e-5
"""A single-phase inverter moves its voltage more than a balanced one, so it is held closer to its curve."""


class CompiledPhaseSteps(CompiledSteps):
    """`CompiledSteps` of a grid with `phases`."""

    kernel: ClassVar[ModuleType] = phase_stages
    given = CompiledSteps.given + CLOSED_PHASES
    results = CompiledSteps.results + network_arrays.OUTPUTS

    def __init__(self, grid: Grid, start_ms: int, step_ms: int, period_steps: int, is_instant: bool = False) -> None:
        """`start_ms` is the time of day at which the run starts, for capacitors that switch by the clock."""
        super().__init__(grid, step_ms / 3_600_000, period_steps, is_instant)
        self._phase_networks, self._nodes = network_arrays.networks_by_state(grid), np.zeros(0, np.int64)
        self._grid = grid
        self._run["other_solver"], self._arrays["search"]["tolerance"] = True, CURVE_TOLERANCE
        self._arrays.bind(network_arrays.run_arrays(grid, start_ms, step_ms))

    def _switch(self) -> int:
        arrays = self._arrays
        network, made = self._phase_networks(arrays["switching_state"].tobytes())
        # After a capacitor has switched, the nodes are mostly the same, and the last solution is a good start.
        is_solved = arrays["network"]["is_solved"][0] and np.array_equal(network.conductor_node, self._nodes)
        if not is_solved:
            arrays.bind({"node.v": np.append(np.zeros(network.size + 1), complex(np.nan, np.nan))})
        self._nodes, has_factors = network.conductor_node, len(made["zbus.inverse"]) == network.size
        arrays.bind({name: array.copy() for name, array in made.items()})
        arrays.bind(
            {
                "network": records(NETWORK, 1, has_factors=has_factors, is_new=True, is_solved=is_solved),
                "node.no_load": np.zeros(network.size, complex),
                "node.current": np.zeros(network.size + 1, complex),
            }
        )
        for name in ("sgen", "storage"):
            arrays[name]["lacks_a_phase"] = made[f"{name}.device"]["supplied_share"] == 0
        for name in ("charger", "heat_pump"):
            arrays[name]["lacks_a_phase"] = made["load.device"]["supplied_share"][arrays[name]["load"]] == 0
        return stages.INJECT

    def _solve_by_newton(self) -> int:
        """Where the kernel's iteration fails, `PhaseFlow` goes on with other factors."""
        arrays = self._arrays
        topology = network_arrays.topology_of(self._grid, arrays["switching_state"].tobytes(), arrays["tap_state"])
        v = PhaseFlow(self._grid, topology).voltages(arrays["connections"]["mva"], arrays["source_state"])
        arrays["network"]["is_solved"], arrays["controls"]["is_reduced"] = v is not None, False
        if v is None:
            return stages.FAILED
        arrays["node.v"][:] = v
        return stages.SOLVED
