"""`admm` against the central `opf`, and when iterations, messages, agents or ties are missing."""

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest
from support import LV, resolved, wide

import cosim

HOUR = {"start": "2016-05-29 11:00", "duration": "1h"}
STEP = HOUR | {"duration": "15min"}
OVERLOADED = {
    "time": HOUR,
    "devices": [{"target": "trafo", "max_loading_percent": 40}, {"target": "storage", "soc_percent": 97}],
}


def admm(agents=3, **params):
    return {"kind": "admm", "agents": agents, "params": params}


def cost(result):
    return result.summary["cost_eur"]["total"]


def violating(result):
    return result.summary["violation_share"]


def iterations(result):
    return result.table("signal").query("name == 'admm.iterations'").value.to_numpy()


def with_pv(net, buses, p_mw):
    for bus in buses:
        pp.create_sgen(net, bus, p_mw, sn_mva=1.1 * p_mw)
    return net


def cigre_lv():
    """Three feeders behind bus switches, with overvoltage and an overloaded transformer."""
    return with_pv(pn.create_cigre_network_lv(), [12, 16, 17, 18, 19, 22, 35, 40, 43], 0.22)


def baran_wu():
    """A priced slack, a generator that holds its voltage, and overvoltage."""
    net = with_pv(pn.case33bw(), [13, 17, 32], 2.0)
    net.bus.loc[1:, "max_vm_pu"], net.ext_grid["min_p_mw"] = 1.04, -10.0
    gen = pp.create_gen(net, 24, 0.2, min_p_mw=0, max_p_mw=1, min_q_mvar=-1, max_q_mvar=1, controllable=True)
    pp.create_poly_cost(net, gen, "gen", 10, cp2_eur_per_mw2=10)
    return net


def cigre_mv():
    """Two feeders with open switches between them."""
    return with_pv(pn.create_cigre_network_mv(), [5, 6, 9, 11, 14], 2.5)


@pytest.fixture
def saved(tmp_path):
    def save(net):
        pp.to_json(net, tmp_path / "grid.json")
        return tmp_path / "grid.json"

    return save


@pytest.fixture(scope="module")
def overloaded(simulate):
    """The runs of `local`, `opf` and `admm` with a transformer that is too small."""
    return [simulate(controller=each, **OVERLOADED) for each in ("local", "opf", admm())]


@pytest.mark.parametrize("agents", [1, 3, 5])
def test_it_reaches_the_cost_of_the_central_opf_with_batteries(simulate, overloaded, agents):
    local, opf, three = overloaded
    result = three if agents == 3 else simulate(controller=admm(agents), **OVERLOADED)
    assert violating(local) == 1 and violating(result) == 0
    assert cost(result) == pytest.approx(cost(opf), rel=0.002)


@pytest.mark.parametrize(("make", "agents"), [(cigre_lv, 6), (cigre_mv, 4), (baran_wu, 4)])
def test_its_penalties_carry_over_to_other_feeders(simulate, saved, make, agents):
    grid = saved(make())
    none, opf, result = (simulate(grid, time=STEP, controller=each) for each in ("none", "opf", admm(agents)))
    assert violating(none) == 1 and violating(result) == 0
    assert iterations(result)[0] < 150
    fed_in_mw = [wide(each, "sgen.p_mw").sum() - wide(each, "line.pl_mw").sum() for each in (result, opf)]
    assert fed_in_mw[0] == pytest.approx(fed_in_mw[1], rel=0.003)
    np.testing.assert_allclose(wide(result, "gen.p_mw"), wide(opf, "gen.p_mw"), atol=0.02)


def test_it_holds_a_limit_on_the_export_as_opf_does(simulate):
    devices = [{"target": "ext_grid", "min_p_mw": -0.03}, OVERLOADED["devices"][1]]
    opf, result = (simulate(time=STEP, devices=devices, controller=each) for each in ("opf", admm()))
    assert wide(result, "ext_grid.p_mw")[0, 0] == pytest.approx(-0.03, abs=1e-4) and violating(result) == 0
    assert cost(result) == pytest.approx(cost(opf), rel=0.002)


def test_a_warm_start_saves_iterations(simulate, saved):
    first, *later = iterations(simulate(saved(cigre_mv()), time=HOUR, controller=admm(4)))
    assert max(later) < first / 2


def test_the_limits_hold_if_it_is_stopped_after_two_iterations(simulate, overloaded):
    result = simulate(controller=admm(8, iterations=2), **OVERLOADED)
    assert iterations(result).max() == 2 and violating(result) == 0
    assert cost(overloaded[1]) < cost(result) < cost(overloaded[0])


def test_lost_late_and_repeated_messages_change_no_setpoint(simulate, overloaded):
    link = {"between": ["agents", "agents"], "loss": 0.2, "delay": "300ms", "jitter": "900ms", "duplicate": 0.1}
    result = simulate(controller=admm(iterations=400), network={"links": [link]}, **OVERLOADED)
    assert result.summary["network"]["messages"]["lost"] > 50
    assert result.table("sgen").equals(overloaded[2].table("sgen"))


def test_the_limits_hold_if_slow_links_use_up_the_rounds(simulate, overloaded):
    slow = {"links": [{"between": ["agents", "agents"], "delay": "7s"}]}
    result = simulate(controller=admm(iterations=30), network=slow, **OVERLOADED)
    assert iterations(result)[0] < min(30, iterations(overloaded[2])[0]) and violating(result) == 0


def test_areas_hold_their_own_limits_without_the_root(simulate, saved):
    net = cigre_mv()
    net.ext_grid["vm_pu"], net.load["scaling"] = 1.04, 0.2
    grid, crash = saved(net), {"kind": "crash", "index": 0, "at": "15min", "duration": "1h"}
    keys = {"time": HOUR, "disturbances": [crash]}
    result = simulate(grid, controller=admm(3), **keys)
    assert wide(simulate(grid, controller="local", **keys), "bus.vm_pu").max() > 1.055
    roots = result.table("signal").groupby("time").agent.apply(list).tolist()
    assert roots[0] == [0] and roots[1] and 0 not in roots[1]
    assert wide(result, "bus.vm_pu").max() < 1.0505
    assert wide(result, "sgen.p_mw").sum(axis=1).min() > 0.9 * wide(result, "sgen.p_mw")[0].sum()


@pytest.mark.parametrize("cause", ["outage", "switch"])
def test_the_rest_is_optimal_while_an_area_is_cut_off(simulate, saved, cause):
    net = cigre_mv()
    switch = pp.create_switch(net, 13, 10, "l")
    event = {"kind": "outage", "target": "line", "index": 10} if cause == "outage" else {"kind": cause, "index": switch}
    keys = {"grid": saved(net), "time": STEP, "disturbances": [event | {"at": "0min", "duration": "1h"}]}
    result = simulate(controller={"kind": "admm", "areas": [{}, {"buses": [13]}, {"buses": [14]}]}, **keys)
    assert np.isnan(wide(result, "bus.vm_pu")[0, 13:]).all() and iterations(result)[0] < 150
    assert cost(result) == pytest.approx(cost(simulate(controller="opf", **keys)), rel=1e-4)


def test_devices_are_left_to_their_local_rule_while_a_loop_joins_two_areas(simulate, saved):
    closing = {"kind": "switch", "index": 4, "at": "0min", "duration": "30min"}
    keys = {"grid": saved(cigre_mv()), "time": HOUR, "disturbances": [closing]}
    result = simulate(controller={"kind": "admm", "areas": [{}, {"buses": [12, 13, 14]}]}, **keys)
    named = result.table("events").query("kind == 'limit_not_held'")
    assert len(named) == 2 and "between two areas has been closed" in named.detail.iloc[0]
    ours, local = (wide(each, "sgen.q_mvar") for each in (result, simulate(controller="local", **keys)))
    assert np.array_equal(ours[:2], local[:2]) and not np.allclose(ours[2:], local[2:])


@pytest.mark.parametrize("areas", [[{}, {"buses": list(range(3, 12))}], [{}, {"buses": list(range(1, 12))}]])
def test_a_tap_changer_moves_for_the_voltages_of_other_areas(simulate, saved, areas):
    net = with_pv(pn.create_cigre_network_mv(), [5, 6, 9, 11], 1.2)
    net.ext_grid["vm_pu"], net.load["scaling"] = 1.05, 0.2
    taps = {"side": "hv", "neutral": 0, "min": -9, "max": 9, "pos": 0, "step_percent": 1.5, "changer_type": "Ratio"}
    for name, value in taps.items():
        net.trafo[f"tap_{name}"] = value
    keys = {"grid": saved(net), "time": STEP, "devices": [{"target": "trafo", "index": 0, "controllable": True}]}
    result = simulate(controller={"kind": "admm", "areas": areas}, **keys)
    assert violating(simulate(**keys)) == 1 and violating(result) == 0
    assert wide(result, "trafo.tap_pos")[0, 0] > 0
    assert wide(result, "sgen.p_mw").sum() == pytest.approx(4.8)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"controller": admm(iterations=0)}, "iterations: must be a whole number from 1 to 1,000"),
        ({"controller": admm(), "metering": {"measured": "devices"}}, "only its own area's model cannot estimate"),
    ],
)
def test_what_it_cannot_do_is_refused(keys, message):
    with pytest.raises(cosim.InputError, match=message):
        resolved(LV, time=HOUR, **keys)
