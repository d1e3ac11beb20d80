"""The same study on stock parts: mosaik-pandapower-2, a droop controller for each inverter, and a collector."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import mosaik
import mosaik_api_v3
import numpy as np
import pandas as pd
from loguru import logger
from mosaik.starters import PythonStarter
from mosaik_components.pandapower import Simulator

import cosim
from cosim.simulation.build import resolve_scenario

STEP_S = 900
RECORDED = {
    "Bus": ("Vm[pu]", "Va[deg]"),
    "Line": ("loading[%]",),
    "Load": ("P[MW]", "Q[MVar]"),
    "StaticGen": ("P[MW]", "Q[MVar]"),
    "ExternalGrid": ("P[MW]", "Q[MVar]"),
}


class Droop(mosaik_api_v3.Simulator):
    def __init__(self) -> None:
        model = {"public": True, "params": ["sn_mva"], "attrs": ["vm", "q"]}
        super().__init__({"type": "time-based", "models": {"Droop": model}})
        self.rating: dict[str, float] = {}
        self.q: dict[str, float] = {}

    def create(self, num: int, model: str, sn_mva: float) -> list[Any]:
        self.rating[eid := f"droop-{len(self.rating)}"] = sn_mva
        return [{"eid": eid, "type": model}]

    def step(self, time: int, inputs: Any, max_advance: int) -> int:
        for eid, values in inputs.items():
            (vm,) = values["vm"].values()
            self.q[eid] = self.rating[eid] * float(np.interp(vm, (0.92, 0.98, 1.02, 1.08), (0.44, 0, 0, -0.44)))
        return time + STEP_S

    def get_data(self, outputs: Any) -> Any:
        return {eid: {"q": self.q[eid]} for eid in outputs}


class Collector(mosaik_api_v3.Simulator):
    def __init__(self, times: list[float], clock: Callable[[], float]) -> None:
        model = {"public": True, "any_inputs": True, "params": [], "attrs": []}
        super().__init__({"type": "time-based", "models": {"Collector": model}})
        self.data: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.times, self.clock = times, clock

    def create(self, num: int, model: str) -> list[Any]:
        return [{"eid": "collector", "type": model}]

    def step(self, step_time: int, inputs: Any, max_advance: int) -> int:
        for attribute, values in inputs["collector"].items():
            for source, value in values.items():
                self.data[source, attribute].append(value)
        self.times.append(self.clock())
        return step_time + STEP_S

    def get_data(self, outputs: Any) -> Any:
        return {}


def stock_step_ms(code: str, steps: int, clock: Callable[[], float] = time.perf_counter) -> float:
    """The mean time of a step by `clock`, without set-up and the first step."""
    logger.remove()
    # It gets the network and the absolute profiles from gridloop, as SimBench takes seconds and gigabytes for them.
    period = {"start": "2016-06-06", "duration": f"{(steps + 1) * STEP_S}s"}
    resolved = resolve_scenario(cosim.Scenario(grid=f"simbench:{code}", time=period))
    net, edges_ms = resolved.net, resolved.clock.edges_ms(0, steps + 1)
    keys = {("load", "p_mw"): "load.p_mw", ("load", "q_mvar"): "load.q_mvar", ("sgen", "p_mw"): "sgen.p_available_mw"}
    profiles = {
        (table, column): pd.DataFrame(resolved.profiles.sample(key, edges_ms), columns=net[table].index)
        for (table, column), key in keys.items()
    }
    times: list[float] = []
    with warnings.catch_warnings(action="ignore"), mosaik.World(skip_greetings=True, configure_logging=False) as world:
        grid = world.start(PythonStarter(Simulator), "grid", step_size=STEP_S)
        with patch("mosaik_components.pandapower.simulator.load_grid", return_value=(net, profiles)):
            elements = grid.Grid(simbench=code).children
        droops = world.start(PythonStarter(Droop), "droop")
        collector = world.start(PythonStarter(Collector, args=(times, clock)), "collector").Collector()
        buses = {element.extra_info["index"]: element for element in elements if element.type == "Bus"}
        for sgen in grid.get_net().sgen.itertuples():
            droop = droops.Droop(sn_mva=sgen.sn_mva)
            world.connect(buses[sgen.bus], droop, ("Vm[pu]", "vm"))
            world.connect(droop, buses[sgen.bus], ("q", "Q_gen[MVar]"), time_shifted=True, initial_data={"q": 0.0})
        for element in elements:
            if element.type in RECORDED:
                world.connect(element, collector, *RECORDED[element.type])
        world.run(until=(steps + 1) * STEP_S, print_progress=False)
    return 1000 * (times[-1] - times[0]) / (len(times) - 1)
