"""pandapower's `runpp` as the solver, for grids with features that gridloop's own power flow lacks."""

import copy
import warnings

import numpy as np
import pandapower as pp
import pandas as pd

from agents.grid.arrays import Complexes, Floats, Signals
from agents.grid.signals import BRANCH_FLOWS
from agents.grid.state import default_state
from agents.grid.tables import FIXED_LOADS, Grid
from agents.powerflow.flow import PowerFlow
from cosim.grids.columns import flags, numbers
from cosim.kernel.network_arrays import RESULTS

AGREEMENT_PU = 1e-7
_CONVERTERS = ("dcline", "svc", "ssc", "tcsc", "vsc", "vsc_stacked", "vsc_bipolar")
_HARMLESS_OPTIONS = {"algorithm", "init", "init_vm_pu", "init_va_degree", "max_iteration", "numba", "lightsim2grid"}
_HARMLESS_OPTIONS |= {"tolerance_mva", "calculate_voltage_angles"}
_INPUTS = ("load.p_mw", "load.q_mvar", "storage.p_mw", "gen.p_mw", "gen.vm_pu", "ext_grid.vm_pu")
_STATES = ("line.in_service", "trafo.in_service", "gen.in_service", "switch.closed")


class RunppSolver:
    """The `Solver` on pandapower's `runpp`. It works on its own copy of the network."""

    def __init__(self, net: pp.pandapowerNet, grid: Grid, reason: str = "") -> None:
        """`reason` is what `why_runpp` gave."""
        self._net, self._grid, self.reason = copy.deepcopy(net), grid, reason
        self.options: dict[str, float] = {}
        """More arguments of `runpp`."""
        self._sgen_bus = grid.bus.rows(grid.sgen.bus)
        self._initial_taps = numbers(net.trafo, "tap_pos")
        self._initial_ohms = {column: numbers(net.line, column) for column in ("r_ohm_per_km", "x_ohm_per_km")}

    def scale_lines(self, factor: Floats) -> None:
        for column, own in self._initial_ohms.items():
            self._net.line[column] = own * factor

    def begin(self, point: Signals) -> None:
        for key in _INPUTS + _STATES:
            table, column = key.split(".")
            self._net[table][column] = point[key] > 0 if key in _STATES else point[key]
        self._net.storage["q_mvar"] = point["storage.q_mvar"]
        self._net.shunt["in_service"] = self._grid.shunt.in_service & self._grid.shunt.connected(point)
        if len(self._net.dcline):
            self._align_dc_lines()
        taps = point["trafo.tap_pos"]
        self._net.trafo["tap_pos"] = np.where(taps == self._grid.trafo.tap_pos, self._initial_taps, taps)

    def _align_dc_lines(self) -> None:
        """runpp refuses two voltage set-points at one bus, so the end of a DC line follows a source that is there."""
        link, sources = self._net.dcline, pd.concat([self._net.gen, self._net.ext_grid])
        vm_pu = sources[sources.in_service].groupby("bus").vm_pu.last()
        for end in ("from", "to"):
            link[f"vm_{end}_pu"] = link[f"{end}_bus"].map(vm_pu).fillna(link[f"vm_{end}_pu"])

    def solve(self, sgen_mva: Complexes, tolerance_pu: float = 0.0) -> Floats | None:
        self._net.sgen["p_mw"], self._net.sgen["q_mvar"] = sgen_mva.real, sgen_mva.imag
        try:
            with warnings.catch_warnings(action="ignore"):
                pp.runpp(self._net, numba=False, lightsim2grid=False, **self.options)
        except (pp.LoadflowNotConverged, UserWarning):  # The latter is how it says that no slack is left.
            return None
        return np.nan_to_num(self._net.res_bus.vm_pu.to_numpy()[self._sgen_bus], nan=1.0)

    def results(self) -> dict[str, Floats]:
        # These are 0 where pandapower has no value.
        zero = (*FIXED_LOADS, "dcline", *BRANCH_FLOWS)
        return {
            f"{name}.{column}": numbers(
                self._net[f"res_{name}"], column, 0.0 if name in zero or f"{name}.{column}" in zero else np.nan
            )
            for name, columns in RESULTS.items()
            for column in columns
        }


def why_runpp(net: pp.pandapowerNet, grid: Grid) -> str | None:
    """The reason why this grid needs `runpp`, or None if gridloop's own power flow can solve it."""
    return _unsupported_feature(net, grid) or _disagreement(net, grid)


def _unsupported_feature(net: pp.pandapowerNet, grid: Grid) -> str | None:
    if used := [name for name in _CONVERTERS if name in net and len(net[name]) and net[name].in_service.any()]:
        return f"it has {', '.join(used)} elements"
    if (grid.trafo.controllable & flags(net.trafo, "tap_dependency_table", False)).any():
        return "a tap changer with a characteristic table may move"
    if options := sorted(set(net.user_pf_options) - _HARMLESS_OPTIONS):
        return f"it sets the power-flow options {', '.join(options)}"
    return None


def _disagreement(net: pp.pandapowerNet, grid: Grid) -> str | None:
    """Solve the grid's own set-points with both solvers, to detect an unsupported feature that is not listed."""
    point = default_state(grid) | {key: numbers(net.load, key[5:]) * grid.load.in_service for key in _INPUTS[:2]}
    point["storage.p_mw"] = np.zeros(len(grid.storage))
    point["storage.q_mvar"] = grid.storage.q_mvar * grid.storage.in_service
    sgen_mva = (numbers(net.sgen, "p_mw") + 1j * numbers(net.sgen, "q_mvar")) * grid.sgen.in_service
    solver, flow = RunppSolver(net, grid), PowerFlow(grid, point)
    solver.begin(point)
    with np.errstate(all="ignore"):
        if solver.solve(sgen_mva) is None:
            return None
    _, v = flow.solve(point | {"sgen.p_mw": sgen_mva.real, "sgen.q_mvar": sgen_mva.imag})

    def agree() -> bool:
        by_runpp = solver.results()["bus.vm_pu"]
        return v is not None and np.allclose(np.abs(v[flow.network.bus_node]), by_runpp, 0, AGREEMENT_PU, True)

    if agree():
        return None
    # runpp's tolerance is per unit of the network's `sn_mva`, which can be far more than a small grid carries.
    solver.options = {"tolerance_mva": 1e-9 / max(net.sn_mva, 1.0)}
    with np.errstate(all="ignore"):
        return (
            None
            if solver.solve(sgen_mva) is not None and agree()
            else "the fast solver does not reproduce its voltages"
        )
