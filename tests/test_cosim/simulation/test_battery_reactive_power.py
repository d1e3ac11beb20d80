"""A battery's reactive power: its set-point, its rating, and its use by the safety step and the diagnoser."""

import numpy as np
import pandapower as pp
import pytest
import torch
from support import resolved, solved_again, wide

from agents.devices import battery
from agents.devices.rules import Rules
from agents.diagnosis.expected_setpoints import ExpectedSetpoints
from agents.grid.state import default_state
from cosim.kernel.steps import CompiledSteps

HOUR = {"start": "2016-06-06 12:00", "duration": "1h"}
CONTROLLER = """
import numpy as np
from agents import Controller, Decision

class Fixed(Controller):
    def step(self, state, observation, inbox):
        return Decision(setpoints={"storage.p_mw": np.array([-1.0]), "storage.q_mvar": np.array([-0.3])})
"""


def feeder(folder, load_mw=0.5, by_runpp=False, **storage):
    """A long 20 kV line with a load and a battery of 1 MVA at its end."""
    net = pp.create_empty_network()
    pp.create_buses(net, 2, 20)
    pp.create_ext_grid(net, 0)
    pp.create_line_from_parameters(net, 0, 1, 20, 0.2, 0.4, 0, 1)
    pp.create_load(net, 1, load_mw, load_mw / 3)
    if by_runpp:
        pp.set_user_pf_options(net, trafo_loading="power")
    pp.create_storage(net, 1, **{"p_mw": 0, "max_e_mwh": 4, "sn_mva": 1, "soc_percent": 50} | storage)
    pp.to_json(net, str(folder / "feeder.json"))
    return folder / "feeder.json"


@pytest.mark.parametrize("by_runpp", [False, True], ids=["own solver", "runpp"])
@pytest.mark.parametrize("own_mvar", [0, 0.1])
def test_the_setpoint_stays_in_the_circle_and_the_grid_equals_runpp(simulate, write, tmp_path, own_mvar, by_runpp):
    controller = {"kind": f"{write(CONTROLLER, 'fixed.py')}:Fixed"}
    outage = {"kind": "outage", "target": "storage", "at": "45min"}
    grid = feeder(tmp_path, by_runpp=by_runpp, q_mvar=own_mvar)
    result = simulate(grid, time=HOUR, controller=controller, disturbances=[outage])
    assert wide(result, "storage.q_mvar")[:, 0] == pytest.approx([-0.3, -0.3, -0.3, 0])
    assert wide(result, "storage.p_mw")[:3, 0] == pytest.approx([-np.sqrt(0.91)] * 3)
    assert any("runpp" in note for note in result.summary["notes"]) == by_runpp
    for step in (0, 3):
        net = solved_again(result, step)
        assert wide(result, "bus.vm_pu")[step] == pytest.approx(net.res_bus.vm_pu.to_numpy(), abs=1e-8)
        assert wide(result, "ext_grid.q_mvar")[step] == pytest.approx(net.res_ext_grid.q_mvar.to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("storage", "keys", "expected"),
    [
        ({}, {}, (1, 1, -0.44, 0.44)),
        ({"min_q_mvar": -0.2, "max_q_mvar": 0.7, "max_p_mw": 0.8}, {}, (0.8, 1, -0.2, 0.7)),
        ({}, {"sn_mva": 2, "q_share": 1}, (1, 2, -2, 2)),
        ({}, {"sn_mva": 0.5}, (0.5, 0.5, -0.22, 0.22)),
        ({}, {"max_p_mw": 3}, (3, 3, -1.32, 1.32)),
        ({"q_mvar": 0.6}, {"q_share": 0}, (0.8, 1, 0, 0.6)),
    ],
)
def test_the_ratings_come_from_the_scenario_then_the_file_then_the_defaults(tmp_path, storage, keys, expected):
    own = resolved(feeder(tmp_path, **storage), devices=[{"target": "storage", **keys}]).grid.storage
    assert np.hstack([own.max_p_mw, own.rating_mva, own.min_q_mvar, own.max_q_mvar]) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["balance", "objectnet"])
def test_an_empty_battery_holds_the_voltage_with_reactive_power(simulate, tmp_path, kind):
    grid = feeder(tmp_path, load_mw=3.1, soc_percent=0)
    keys = {"time": HOUR, "controller": {"kind": kind}}
    without = simulate(grid, devices=[{"target": "storage", "q_share": 0}], **keys)
    result = simulate(grid, **keys)
    assert without.summary["violation_share"] == 1 and result.summary["violation_share"] == 0
    assert wide(result, "storage.q_mvar").max() < -0.1


def test_the_safety_step_finds_the_best_point_on_the_circle(simulate, tmp_path):
    grid, devices = feeder(tmp_path, load_mw=5), [{"target": "storage", "q_share": 1}]
    result = simulate(grid, time=HOUR | {"duration": "15min"}, devices=devices, controller={"kind": "balance"})
    net, voltages = solved_again(result, 0), []
    assert np.hypot(net.storage.p_mw[0], net.storage.q_mvar[0]) == pytest.approx(1)
    for angle in np.radians(np.arange(50, 75, 2)):
        net.storage[["p_mw", "q_mvar"]] = -np.cos(angle), -np.sin(angle)
        pp.runpp(net, numba=False)
        voltages.append(net.res_bus.vm_pu[1])
    assert max(voltages) < 0.95 and result.summary["vm_pu"]["min"] > max(voltages) - 1e-4


def test_the_diagnoser_and_torch_expect_what_the_battery_does(tmp_path):
    grid = resolved(feeder(tmp_path)).grid
    point, setpoints = default_state(grid), {"storage.p_mw": np.array([2.0]), "storage.q_mvar": np.array([0.9])}
    done = CompiledSteps(grid, 0.25, 1).step(0, point, setpoints)
    expected, rules = ExpectedSetpoints(grid, 1), Rules(grid)
    expected.give(setpoints, {})
    assert rules.sources(point, expected.held)["storage.q_mvar"] == done["storage.q_mvar"] == 0.44
    assert rules.batteries(point, expected.held, np.array([50.0]), 0.25) == done["storage.p_mw"] < 0.9
    tensors = type(grid.storage)(**{name: torch.tensor(values) for name, values in vars(grid.storage).items()})
    p_mw, q_mvar = battery.within_rating(tensors, *map(torch.tensor, setpoints.values()))
    assert (p_mw.item(), q_mvar.item()) == pytest.approx((done["storage.p_mw"][0], 0.44))
