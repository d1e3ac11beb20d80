"""Runs the kernel on one grid, and does the stages that it leaves to Python."""

from collections.abc import Mapping
from operator import itemgetter
from types import ModuleType
from typing import ClassVar, Protocol

import numpy as np

from agents.devices.hold import SetpointHold
from agents.grid.arrays import Bools, Complexes, Floats, Signals
from agents.grid.signals import UNCHARGED
from agents.grid.tables import Grid
from agents.powerflow.equilibrium import search_arrays
from cosim.kernel import device_arrays, network_arrays, stages
from cosim.kernel.device_arrays import ACTUALS, GIVEN, HELD, POINT, size_of
from cosim.kernel.machine_code import compiled_stages
from cosim.kernel.simplified_newton import jacobian_arrays
from cosim.kernel.workspace import Columns, Workspace, records

CURVE_TOLERANCE = 2e-5
"""How far, as a share of its rating, an inverter may be from its curve."""


class Solver(Protocol):
    """A power flow in place of the kernel's own. It is solved again and again with only the inverters changed."""

    def scale_lines(self, factor: Floats) -> None:
        """From now on, each line has this many times the grid's own impedance."""

    def begin(self, point: Signals) -> None:
        """Take a step's operating point."""

    def solve(self, sgen_mva: Complexes, tolerance_pu: float = 0.0) -> Floats | None:
        """The power flow of that operating point with these inverter powers; see `InverterVoltages`."""

    def results(self) -> dict[str, Floats]:
        """The `RESULTS` of the last solution."""


class CompiledSteps:
    """The built-in devices and the grid of one run. A step gives the same bits alone and in any block."""

    kernel: ClassVar[ModuleType] = stages
    given: ClassVar[tuple[str, ...]] = GIVEN
    results: ClassVar[tuple[str, ...]] = network_arrays.OUTPUTS
    """What the power flow gives."""

    def __init__(
        self, grid: Grid, hours: float, period_steps: int, is_instant: bool = False, solver: Solver | None = None
    ) -> None:
        """`is_instant` marks a run of one power flow, in which no lack of energy limits the grid's own set-points."""
        self._solver, self._arriving = solver, np.zeros(0)
        self._hold, self._networks = SetpointHold.of_grid(grid, period_steps), network_arrays.networks_by_state(grid)
        self._defaults, self._impedance = device_arrays.default_conditions(grid), np.ones(len(grid.line))

        def columns(keys: tuple[str, ...], prefix: str = "") -> Columns:
            return Columns(self.kernel.TYPES, {key: size_of(grid, key) for key in keys}, prefix)

        self._given, self._outputs = columns(self.given, "given."), columns(self.results + device_arrays.OUTPUTS)
        self._arrays = arrays = Workspace(self.kernel.TYPES)
        self._run = records(stages.RUN, 1, self._hold, hours=hours, is_instant=is_instant, other_solver=bool(solver))
        arrays.bind({"run": self._run} | search_arrays(grid.sgen.sn_mva, CURVE_TOLERANCE))
        arrays.bind(device_arrays.device_arrays(grid, self._hold) | network_arrays.before_the_first_network(grid))
        arrays.bind({"hold.in_force": arrays.row(columns(HELD, "held."))})
        arrays["hold.in_force"][:] = self._hold.default
        self._in_order = itemgetter(*self.given)
        compiled_stages(self.kernel)

    def release(self, released: Mapping[str, Bools]) -> None:
        """Let the set-points of the marked elements expire at once."""
        self._hold.release(released)

    def step(self, step: int, conditions: Signals, setpoints: Signals) -> dict[str, Floats]:
        """One step's conditions, with all that the devices and the power flow give. All arrays are (elements,)."""
        given, buffer = {**self._defaults, **conditions}, self._arrays.row(self._outputs)
        np.concatenate(self._in_order(given), out=self._arrays.row(self._given))
        self._take(self._hold.arriving(setpoints))
        self._advance(step, 1, conditions, buffer)
        outputs = _merged(conditions, self._outputs.of_step(buffer.copy()))
        return outputs if conditions.keys().isdisjoint(ACTUALS) else outputs | self._targets(outputs["bus.vm_pu"])

    def block(self, first: int, count: int, conditions: Signals, setpoints: Signals) -> dict[str, Floats]:
        """The same for `count` steps, with arrays of the shape (count, elements)."""
        buffer = self._arrays.new_block(self._outputs, count)
        self._arrays.bind_block(self._given, {**self._defaults, **conditions}, count)
        if all(rows.strides[0] == 0 or not rows.size for rows in setpoints.values()):
            arriving = self._hold.arriving({key: rows[0] for key, rows in setpoints.items()})
        else:
            arriving = self._hold.arriving(setpoints, (count,))
        self._take(arriving)
        self._advance(first, count, conditions, buffer)
        return _merged(conditions, self._outputs.of_block(buffer, count))

    def _take(self, arriving: Floats) -> None:
        if arriving.shape == self._arriving.shape and arriving.ndim == 1:
            self._arriving[:] = arriving
        else:
            self._arriving = arriving
            self._arrays.bind({"hold.arriving": arriving})

    def _advance(self, first: int, count: int, conditions: Signals, buffer: Floats) -> None:
        run, address, run_stages = self._run[0], self._arrays.address, compiled_stages(self.kernel)
        run["step"], run["end"], run["cars_can_lack"] = first, first + count, UNCHARGED in conditions
        stage = stages.ACT
        while (stage := run_stages(address, stage)) != stages.DONE:
            if stage == stages.NEW_NETWORK:
                stage = self._switch()
            elif stage == stages.NEWTON:
                stage = self._solve_by_newton()
            else:
                row, outputs = run["step"] - first, self._outputs.of_block(buffer, count)
                stage = self._other_stage(stage, _row(conditions, row), _row(outputs, row))

    def _switch(self) -> int:
        network = self._networks(self._arrays["switching_state"].tobytes())
        self._flow = network.flow
        self._arrays.bind(network.arrays())
        return stages.INJECT

    def _solve_by_newton(self) -> int:
        """Solve by full Newton-Raphson, where the kernel's own iterations fail or have no Jacobian yet."""
        arrays, state = self._arrays, self._arrays["network"][0]
        held, start = arrays["node.held"][self._flow.network.pq : -1], arrays["node.v"] if state["is_solved"] else None
        with np.errstate(all="ignore"):
            v = self._flow.newton.solve(
                arrays["node.mva"], held, start, self._flow.generation(arrays["point.gen.p_mw"])
            )
        state["is_solved"] = v is not None
        if v is None:
            return stages.FAILED
        arrays["node.v"][:-1] = v
        # A Jacobian costs several solutions. So it is renewed only after 2, 4, 8, ... failures in a row.
        state["failures"] = failures = int(state["failures"]) + 1
        network = self._flow.network
        if network.pv and network.shares is None and failures > 1 and failures.bit_count() == 1:
            arrays.bind(jacobian := jacobian_arrays(network, v) or {})
            state["has_jacobian"], state["tolerance_mva"] = bool(jacobian), self._flow.newton.tolerance_mva
        return stages.SOLVED

    def _other_stage(self, stage: int, conditions: Signals, outputs: Signals) -> int:
        arrays, solver = self._arrays, self._solver
        if stage == stages.DIVERGED:
            for key in self.results:
                outputs[key][:] = np.nan
            return stages.SETTLE_DIVERGED
        assert solver is not None
        if stage == stages.OTHER_PREPARE:
            factors = {**self._defaults, **conditions}["worn.line.impedance"]
            if not np.array_equal(factors, self._impedance):
                self._impedance = factors
                solver.scale_lines(factors)
            point = {key: outputs[key].copy() for key in ("trafo.tap_pos", "gen.vm_pu", "ext_grid.vm_pu")}
            point |= {key: arrays[f"point.{key}"].copy() for key in POINT}
            solver.begin({**conditions, **point, "load.p_mw": outputs["load.p_demand_mw"].copy()})
            return stages.SEARCH
        with np.errstate(all="ignore"):
            if stage == stages.OTHER_RESULTS:
                for key, values in solver.results().items():
                    outputs[key][:] = values
                return stages.REGULATE
            vm_pu = solver.solve(arrays["search.trial"].copy(), arrays["search"]["flow_tolerance_pu"][0])
        if vm_pu is None:
            return stages.FAILED
        arrays["sgen.vm_pu"][:] = vm_pu
        return stages.RESPOND

    def _targets(self, vm_pu: Floats) -> dict[str, Floats]:
        """The models' powers, for real devices to follow. They are NaN without supply, which gives a safe value."""

        def nan_without_supply(name: str) -> Floats:
            return np.where(self._arrays[name]["lacks_a_phase"], np.nan, 0 * vm_pu[self._arrays[name]["bus"]])

        targets = {"target.heat_pump.p_mw": self._arrays["heat_pump"]["target_mw"] + nan_without_supply("heat_pump")}
        targets["target.charger.p_mw"] = self._arrays["charger"]["limit_mw"] + nan_without_supply("charger")
        for name in ("sgen", "storage"):
            s_mva, dead = self._arrays[name]["target_mva"], nan_without_supply(name)
            targets |= {f"target.{name}.p_mw": s_mva.real + dead, f"target.{name}.q_mvar": s_mva.imag + dead}
        return targets


def _merged(conditions: Signals, outputs: dict[str, Floats]) -> dict[str, Floats]:
    if UNCHARGED not in conditions:
        del outputs[UNCHARGED]
    return {**conditions, **outputs}


def _row(values: Signals, row: int) -> Signals:
    return {key: array[row] if array.ndim == 2 else array for key, array in values.items()}
