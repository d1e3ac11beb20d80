"""The kernel's power flow on grids with generators, against pandapower."""

import numpy as np
import pandapower as pp
import pytest
from support import resolved

from agents.powerflow.newton import Newton
from cosim.core.step import CommandBlock
from cosim.simulation.environment import Environment


def test_an_earlier_jacobian_serves_most_steps_and_gives_runpps_solution(monkeypatch):
    calls, solve = [], Newton.solve
    changes = [{"kind": "step", "target": "load", "scale": 1.25, "at": "4h"}]
    changes += [{"kind": "load_noise"}, {"kind": "outage", "target": "line", "index": 20, "at": "8h"}]
    made = resolved("pandapower:case118", time={"duration": "12h"}, disturbances=changes)
    physics, setpoint_pu = made.physics(), made.grid.gen.vm_pu + np.linspace(0, 0.01, 48)[:, None]
    monkeypatch.setattr(Newton, "solve", lambda *arguments: calls.append(1) or solve(*arguments))
    values = physics.advance_block(Environment(made).block(0, 48), CommandBlock({"gen.vm_pu": setpoint_pu}, {})).values
    assert 4 <= len(calls) <= 8
    net = pp.from_json_string(pp.to_json(made.net))
    for step in (15, 16, 31, 47):
        for key in ("load.p_mw", "load.q_mvar", "gen.p_mw", "gen.vm_pu"):
            net[key.split(".")[0]][key.split(".")[1]] = values[key][step]
        net.line.in_service = values["line.in_service"][step] > 0
        pp.runpp(net, numba=False, lightsim2grid=False, tolerance_mva=1e-11)
        for key in ("bus.vm_pu", "bus.va_degree", "gen.q_mvar", "ext_grid.p_mw", "line.p_from_mw"):
            table, column = key.split(".")
            assert values[key][step] == pytest.approx(net[f"res_{table}"][column].to_numpy(), abs=1e-6), key
    assert values["gen.vm_pu"][47] == pytest.approx(setpoint_pu[47])
