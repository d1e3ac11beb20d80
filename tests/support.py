"""What several test files use."""

import copy
import json
import os
import shutil
import subprocess
import sys
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandapower as pp
import pytest
import simbench

import cosim
from cosim.simulation.build import resolve_scenario

ROOT = Path(__file__).parent.parent
LV, MV = "simbench:1-LV-rural1--2-sw", "simbench:1-MV-rural--2-sw"
NOON = {"start": "2016-08-13 11:00", "duration": "2h"}
GRIDLOOP = [sys.executable, "-P", "-m", "cosim"]


def scenario(grid=LV, **keys):
    return cosim.Scenario(grid=str(grid), **keys)


def resolved(grid=LV, **keys):
    return resolve_scenario(scenario(grid, **keys))


def gridloop(*arguments, cwd=None, timeout=300):
    return subprocess.run([*GRIDLOOP, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=timeout)


def program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def wide(result, key):
    """(steps, elements) of a recorded column."""
    table, column = key.split(".")
    frame = result.table(table)
    return frame[column].to_numpy(float).reshape(steps := result.summary["steps"], len(frame) // steps)


def details(result, kind):
    events = result.table("events")
    return [json.loads(text) for text in events.detail[events.kind == kind]]


@cache
def simbench_feeder():
    return simbench.get_simbench_net(LV.split(":")[1])


@lru_cache(8)
def _parsed(text):
    return pp.from_json_string(text, convert=True)


def net_of(result):
    """A run's grid, by pandapower's own reader, which takes ten times as long as a copy."""
    return copy.deepcopy(_parsed((result.folder / "grid.json").read_text("utf-8")))


def solved_again(result, step):
    """pandapower's own solution of a recorded step."""
    net = net_of(result)
    inputs = {
        "load": ("p_mw", "q_mvar"),
        "sgen": ("p_mw", "q_mvar"),
        "storage": ("p_mw", "q_mvar"),
        "gen": ("p_mw", "vm_pu", "in_service"),
        "ext_grid": ("vm_pu",),
        "line": ("in_service",),
        "trafo": ("in_service", "tap_pos"),
    }
    for table, columns in inputs.items():
        for column in columns if len(net[table]) else ():
            values = wide(result, f"{table}.{column}")[step]
            net[table][column] = values > 0 if column == "in_service" else values
    pp.runpp(net, numba=False, lightsim2grid=False)
    return net


def assert_matches_runpp(result, step):
    net = solved_again(result, step)
    np.testing.assert_allclose(wide(result, "bus.vm_pu")[step], net.res_bus.vm_pu, rtol=0, atol=1e-6)
    for key in ("line.loading_percent", "trafo.loading_percent", "line.pl_mw", "ext_grid.p_mw", "ext_grid.q_mvar"):
        table, column = key.split(".")
        if len(net[table]):
            np.testing.assert_allclose(
                np.nan_to_num(wide(result, key)[step]), net[f"res_{table}"][column].fillna(0), rtol=1e-5, atol=1e-5
            )


def commanding(write, setpoints, when="True"):
    source = (
        "from agents import *\nclass Fixed(Controller):\n  def step(self, state, observation, inbox):\n"
        "    n = int(state.get('n', 0))\n"
        f"    return Decision({{'n': n + 1}}, setpoints={setpoints} if {when} else {{}})\n"
    )
    return f"{write(source, 'fixed.py')}:Fixed"
