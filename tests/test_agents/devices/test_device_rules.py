"""The set-point hold, and the diagnoser's agreement with the simulator."""

from dataclasses import replace

import numpy as np
import pytest
from support import resolved

from agents.devices.hold import SetpointHold
from agents.devices.rules import Rules
from agents.diagnosis.expected_setpoints import ExpectedSetpoints
from agents.grid.state import default_state
from cosim.kernel.steps import CompiledSteps


def test_a_setpoint_holds_for_two_periods_unless_it_is_released():
    hold = SetpointHold({"x.p_mw": np.array([True, True, False, False])}, 2, {"x.p_mw": np.array([0, 0, 7, np.nan])})
    seen = [hold.update(0, {"x.p_mw": np.array([1.0, 2, 3, 4])})["x.p_mw"]]
    seen.append(hold.update(1, {"x.p_mw": np.full(4, np.nan)})["x.p_mw"])
    hold.release({"x.p_mw": np.array([False, True, True, False])})
    seen += [hold.update(step, {})["x.p_mw"] for step in (2, 3, 4)]
    nan = np.nan
    np.testing.assert_array_equal(seen, [[1, 2, 7, nan]] * 2 + [[1, nan, 7, nan]] * 2 + [[nan, nan, 7, nan]])


@pytest.fixture(scope="module")
def grid():
    return resolved().grid


def test_the_diagnoser_expects_what_the_devices_do_at_their_limits(grid):
    sgen = grid.sgen
    grid = replace(grid, sgen=replace(sgen, firm=sgen.in_service, min_p_mw=sgen.sn_mva / 2, max_p_mw=sgen.sn_mva))
    grid = replace(grid, ext_grid=replace(grid.ext_grid, controllable=np.ones(1, bool)))
    point = default_state(grid) | {"sgen.p_available_mw": sgen.sn_mva / 4}
    setpoints = {"sgen.p_mw": np.full(len(sgen), np.inf), "ext_grid.vm_pu": np.array([1.5])}
    done = CompiledSteps(grid, 0.25, 1).step(0, point, setpoints)
    expected, rules, vm_pu = ExpectedSetpoints(grid, 1), Rules(grid), np.ones(len(sgen))
    expected.give(setpoints, {})
    assert rules.sources(point, expected.held)["ext_grid.vm_pu"] == done["ext_grid.vm_pu"] == 1.2
    for p_mw in (done["sgen.p_mw"], rules.inverters(point, expected.held, vm_pu)[0]):
        np.testing.assert_array_equal(p_mw, sgen.sn_mva / 4)
