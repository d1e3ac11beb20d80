"""Tap changers, chargers and generators."""

import numpy as np
import pandapower as pp
import pytest
from support import MV, assert_matches_runpp, commanding, details, net_of, wide

TAPS = [{"target": "trafo", "controllable": True}]
WINDY = {"start": "2016-12-24", "duration": "2d"}
CARS = {"kind": "ev_charging", "index": [0, 1], "rate": "2/d", "duration": {"uniform": ["2h", "9h"]}, "energy_kwh": 20}
CHARGERS = [{"target": "load", "index": [0, 1], "controllable": True}]


def test_the_local_tap_rule_ends_where_pandapowers_own_tap_controller_does(simulate):
    devices = [{"target": "trafo", "controllable": True, "vm_pu": 0.98}, {"target": "sgen", "controllable": False}]
    result = simulate(MV, devices=devices, controller="local", time={"duration": "15min"})
    net = net_of(result)
    for key in ("load.p_mw", "load.q_mvar", "sgen.p_mw", "storage.p_mw"):
        net[key.split(".")[0]][key.split(".")[1]] = wide(result, key)[0]
    for index in net.trafo.index:
        pp.control.DiscreteTapControl(net, index, 0.98 - 0.01125, 0.98 + 0.01125)
    pp.runpp(net, run_control=True, numba=False)
    assert wide(result, "trafo.tap_pos")[0].tolist() == net.trafo.tap_pos.tolist() == [3, 3]
    assert result.summary["cost_eur"]["taps"] == 0.5 * 6
    assert_matches_runpp(result, 0)


def test_only_a_controllable_tap_obeys_and_only_in_whole_steps(simulate, write):
    controller = commanding(write, {"trafo.tap_pos": -7.7})
    assert wide(simulate(controller=controller), "trafo.tap_pos").max() == 1
    assert set(wide(simulate(controller=controller, devices=TAPS), "trafo.tap_pos").ravel()) == {-2}
    assert set(wide(simulate(controller="none", devices=TAPS), "trafo.tap_pos").ravel()) == {1}


@pytest.mark.parametrize("kind", ["balance", "objectnet"])
def test_the_safety_step_moves_parallel_taps_together(simulate, kind):
    result = simulate(MV, time=WINDY, devices=TAPS, controller=kind)
    taps = wide(result, "trafo.tap_pos")
    assert taps.max() > 0
    assert np.array_equal(taps[:, 0], taps[:, 1])
    assert result.summary["violation_share"] == 0


def test_a_moved_tap_holds_the_band_in_later_steps_without_reactive_power(simulate):
    with_taps, without = (simulate(MV, time=WINDY, devices=taps, controller="balance") for taps in (TAPS, []))
    moved = np.diff(wide(with_taps, "trafo.tap_pos")[:, 0], prepend=0) != 0
    absorbed = [-wide(run, "sgen.q_mvar")[~moved].clip(max=0).sum() for run in (with_taps, without)]
    assert absorbed[0] < 0.05 * absorbed[1]


def test_a_controllable_charger_with_no_setpoint_charges_like_any_other(simulate):
    keys = {"time": {"duration": "4d"}, "disturbances": [CARS]}
    np.testing.assert_allclose(
        wide(simulate(devices=CHARGERS, **keys), "load.p_mw"), wide(simulate(**keys), "load.p_mw"), atol=1e-12
    )


def test_a_charger_that_is_told_to_wait_still_meets_the_deadline(simulate, write):
    car = {"kind": "ev_charging", "index": 0, "at": "1h 5min", "duration": "6h", "energy_kwh": 22}
    result = simulate(devices=CHARGERS, disturbances=[car], controller=commanding(write, {"charger.p_mw": 0}))
    power = wide(result, "charger.p_mw")[:, 0]
    assert np.flatnonzero(power > 1e-12).tolist() == list(range(20, 29))
    assert (power.max(), power.sum() * 250) == pytest.approx((0.011, 22))
    assert wide(result, "charger.deferred_mwh")[-1] == pytest.approx(0)
    assert_matches_runpp(result, 22)


def test_every_car_gets_its_energy_under_the_agents(simulate):
    keys = {"time": {"duration": "4d"}, "disturbances": [CARS], "devices": CHARGERS}
    agents, at_once = (simulate(controller=kind, **keys) for kind in ("objectnet", "local"))
    assert len(details(agents, "ev_charging")) > 5
    owed = wide(agents, "charger.deferred_mwh")[-1].sum()
    assert wide(agents, "charger.p_mw").sum() / 4 + owed == pytest.approx(wide(at_once, "charger.p_mw").sum() / 4)


def test_a_generator_obeys_within_its_limits(simulate, write):
    controller = commanding(write, {"gen.p_mw": [9999, 50], "gen.vm_pu": 1.03, "ext_grid.vm_pu": 1.04})
    result = simulate("pandapower:case9", controller=controller)
    assert wide(result, "gen.p_mw")[0] == pytest.approx([300, 50])
    assert wide(result, "bus.vm_pu")[0, :3] == pytest.approx([1.04, 1.03, 1.03])
    assert_matches_runpp(result, 0)
    fixed = simulate("pandapower:case9", controller=controller, devices=[{"target": "gen", "controllable": False}])
    assert wide(fixed, "gen.p_mw")[0] == pytest.approx([163, 85])
