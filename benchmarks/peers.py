"""Other libraries on gridloop's work, each in the fastest way that we have found. Times are without their set-up."""

import copy
import logging
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandapower as pp
import pandas as pd

from agents.grid.circuit import components

Clock = Callable[[], float]
Powers = Mapping[str, np.ndarray]
"""(steps, elements) for each of `INPUTS`."""
INPUTS = ("load.p_mw", "load.q_mvar", "sgen.p_mw")
TOLERANCE = 2e-8


class Timed(NamedTuple):
    """The seconds of a step, the way that gave them, and the (steps, buses) voltages in pu."""

    step_s: float
    way: str
    vm_pu: np.ndarray


def fastest(call: Callable[[], object], clock: Clock, rounds: int = 3) -> float:
    """The least time of several calls."""
    times = []
    for _ in range(rounds):
        began = clock()
        call()
        times.append(clock() - began)
    return min(times)


def bus_branch_net(net: pp.pandapowerNet) -> tuple[pp.pandapowerNet, np.ndarray]:
    """The same grid without switches, idle batteries and phase shifts, and the new number of each of its buses."""
    net = copy.deepcopy(net)
    buses, couplers = len(net.bus), net.switch[(net.switch.et == "b") & net.switch.closed]
    for switch in net.switch[(net.switch.et == "l") & ~net.switch.closed].itertuples():
        end = "from_bus" if net.line.from_bus[switch.element] == switch.bus else "to_bus"
        net.line.loc[switch.element, end] = pp.create_bus(net, net.bus.vn_kv[switch.bus])
    pairs = np.column_stack([net.bus.index.get_indexer(couplers[side]) for side in ("bus", "element")])
    _, kept, number = np.unique(components(len(net.bus), pairs), return_index=True, return_inverse=True)
    for name in ("line", "trafo", "load", "sgen", "ext_grid"):
        table = net[name] = net[name].reset_index(drop=True)
        for column in table.columns.intersection(["bus", "from_bus", "to_bus", "hv_bus", "lv_bus"]):
            table[column] = number[net.bus.index.get_indexer(table[column])]
    net.bus, net.switch, net.storage = net.bus.iloc[kept].reset_index(drop=True), net.switch[:0], net.storage[:0]
    net.trafo = net.trafo.assign(shift_degree=0.0, vector_group="YNyn")
    return net, number[:buses]


def lightsim2grid(net: pp.pandapowerNet, powers: Powers, clock: Clock) -> Timed:
    """Voltages and branch currents by its time series, with the fastest of its KLU solvers."""
    from lightsim2grid.lightsim2grid_cpp import AlgorithmType, TimeSeriesCPP
    from lightsim2grid.network import init_from_pandapower

    with warnings.catch_warnings(action="ignore"):
        model = init_from_pandapower(copy.deepcopy(net), pp_orig_file="pandapower_v3")
    steps, start = len(powers["sgen.p_mw"]), np.full(len(net.bus), complex(net.ext_grid.vm_pu.iloc[0]))
    inputs = [np.zeros((steps, len(model.get_generators())))]
    inputs += [np.ascontiguousarray(powers[key]) for key in ("sgen.p_mw", "load.p_mw", "load.q_mvar")]

    def solve(series: TimeSeriesCPP) -> None:
        series.compute_Vs(*inputs, start, 100, TOLERANCE)
        series.compute_flows()

    found = []
    for way in ("NRSing_KLU", "FDPF_XB_KLU", "FDPF_BX_KLU"):
        series = TimeSeriesCPP(model)
        series.change_algorithm(getattr(AlgorithmType, way))
        series.compute_Vs(*(each[:4] for each in inputs), start, 100, TOLERANCE)
        if series.nb_converged() == 4:  # The decoupled methods fail where lines have much resistance.
            series = TimeSeriesCPP(model)
            series.change_algorithm(getattr(AlgorithmType, way))
            step_s = fastest(partial(solve, series), clock) / steps
            if series.nb_converged() == steps:
                found.append(Timed(step_s, way, np.abs(series.get_voltages())))
    return min(found, key=lambda each: each.step_s)


def power_grid_model(net: pp.pandapowerNet, powers: Powers, clock: Clock) -> Timed:
    """Voltages and loadings in one batch on one core, with columnar data and the faster of its exact methods."""
    from power_grid_model import PowerGridModel
    from power_grid_model_io.converters import PandaPowerConverter

    with warnings.catch_warnings(action="ignore"):
        data, _ = PandaPowerConverter(log_level=logging.ERROR).load_input_data(net, make_extra_info=False)
    data["source"]["sk"] = 1e40
    # The converter makes three loads of each: one of constant power, and two that are 0 here.
    data["sym_load"] = data["sym_load"][: len(net.load)]
    model = PowerGridModel(data)
    watts = {key: np.ascontiguousarray(1e6 * powers[key]) for key in INPUTS}
    update = {
        "sym_load": {"p_specified": watts["load.p_mw"], "q_specified": watts["load.q_mvar"]},
        "sym_gen": {"p_specified": watts["sgen.p_mw"]},
    }
    wanted = {"node": ["u_pu"], "line": ["loading"], "transformer": ["loading"]}
    found = []
    for way in ("iterative_current", "newton_raphson"):
        options = {"calculation_method": way, "error_tolerance": TOLERANCE, "max_iterations": 100}
        solve = partial(model.calculate_power_flow, update_data=update, output_component_types=wanted, **options)
        vm_pu = solve()["node"]["u_pu"]
        found.append(Timed(fastest(solve, clock, 2) / len(vm_pu), way, vm_pu))
    return min(found, key=lambda each: each.step_s)


def pandapower_series(net: pp.pandapowerNet, powers: Powers, clock: Clock) -> Timed:
    """Voltages and loadings by `run_timeseries`, with numba and recycling. It has no inverter curves to solve."""
    from pandapower.control import ConstControl
    from pandapower.timeseries import DFData, OutputWriter, run_timeseries

    net, steps = copy.deepcopy(net), len(powers["sgen.p_mw"])
    for key in INPUTS:
        table, column = key.split(".")
        index = net[table].index
        source = DFData(pd.DataFrame(powers[key], columns=index))
        ConstControl(net, table, column, index, profile_name=index, data_source=source, recycle=True)
    logged = [("res_bus", "vm_pu"), ("res_line", "loading_percent"), ("res_trafo", "loading_percent")]

    def run(count: int, with_klu: bool) -> OutputWriter:
        writer = OutputWriter(net, range(count), log_variables=list(logged))
        with warnings.catch_warnings(action="ignore"):
            run_timeseries(net, range(count), verbose=False, numba=True, lightsim2grid=with_klu)
        return writer

    found = []
    for with_klu in (False, True):
        set_up_s, began = fastest(partial(run, 2, with_klu), clock, 2), clock()
        vm_pu = run(steps, with_klu).output["res_bus.vm_pu"].to_numpy()
        way = "with lightsim2grid's solver" if with_klu else "own solver"
        found.append(Timed((clock() - began - set_up_s) / (steps - 2), way, vm_pu))
    return min(found, key=lambda each: each.step_s)


def grid2op_step_s(steps: int, clock: Clock) -> float:
    """A step without an action on its sandbox of 14 substations, with lightsim2grid."""
    import grid2op
    from grid2op.Parameters import Parameters
    from lightsim2grid import LightSimBackend

    parameters = Parameters()
    parameters.NO_OVERFLOW_DISCONNECTION = True
    with warnings.catch_warnings(action="ignore"):
        env = grid2op.make("l2rpn_case14_sandbox", test=True, backend=LightSimBackend(), param=parameters)
    env.deactivate_forecast()
    idle, times = env.action_space(), []

    def episode() -> None:
        for _ in range(steps):
            assert not env.step(idle)[2]

    for _ in range(3):
        env.reset()
        times.append(fastest(episode, clock, 1))
    env.close()
    return min(times) / steps
