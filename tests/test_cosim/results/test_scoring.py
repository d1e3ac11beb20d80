"""A worse grid state never scores better, and the same limits bind every controller."""

import numpy as np
import pandapower as pp
import pytest
from support import scenario, wide

from agents.grid.objective import SOURCE_EUR_PER_MVAH
from cosim.gym import GridEnv
from cosim.results.en50160 import VoltageQuality

HOUR = {"step": "1h", "duration": "1h"}
OPTIMISERS = ("opf", "mpc", "oracle")
SHORT = {"forecast": {"horizon": "2h"}}


def feeder(load_mw=1.0, length_km=2.0):
    """An external grid, one 20 kV line of about 14 MVA, and a load."""
    net = pp.create_empty_network()
    near, far = pp.create_buses(net, 2, 20)
    pp.create_ext_grid(net, near)
    pp.create_line_from_parameters(net, near, far, length_km, 0.3, 0.4, 0, 0.4)
    pp.create_load(net, far, load_mw)
    return net


@pytest.fixture
def saved(tmp_path):
    def save(net):
        pp.to_json(net, tmp_path / "grid.json")
        return tmp_path / "grid.json"

    return save


def random_grid(rng):
    """A few buses in a tree or a mesh, with ratings, costs and devices over orders of magnitude."""
    net, count = pp.create_empty_network(), rng.integers(2, 7)
    pp.create_buses(net, count, 20)
    pp.create_ext_grid(net, 0, max_p_mw=rng.choice([0.1, 1e3]), min_q_mvar=-1, max_q_mvar=1)
    ends = [(rng.integers(bus), bus) for bus in range(1, count)] + [(0, count - 1)] * rng.integers(2)
    for start, end in ends:
        pp.create_line_from_parameters(net, start, end, *rng.uniform(0.1, 3, 3), 10, 10 ** rng.uniform(-4, 0))
    for bus in range(1, count):
        pp.create_load(net, bus, *rng.uniform(0.01, 2, 2))
    pp.create_sgen(net, count - 1, rng.uniform(0, 10))
    pp.create_storage(net, 1, 0, max_e_mwh=50, sn_mva=rng.uniform(0.1, 5))
    if rng.random() < 0.5:
        pp.create_poly_cost(net, 0, "sgen", 10)
        pp.create_poly_cost(net, 0, "ext_grid", 50, cp0_eur=1e3, cp2_eur_per_mw2=10 ** rng.uniform(-2, 6))
        return net, {}
    price = float(rng.choice([-1, 1]) * 10 ** rng.uniform(-1, 5))
    return net, {"import_eur_per_kwh": price, "export_eur_per_kwh": price}


@pytest.mark.parametrize("seed", range(10))
def test_a_diverged_step_costs_more_than_any_step_under_a_lighter_load(simulate, saved, seed):
    net, prices = random_grid(np.random.default_rng(seed))
    rises = [{"kind": "step", "target": "load", "scale": 1.2, "at": f"{hour}h"} for hour in range(1, 50)]
    keys = {"time": {"step": "1h", "duration": "50h"}, "objective": prices | {"unserved_eur_per_kwh": 0}}
    result = simulate(saved(net), disturbances=rises, controller="local", **keys)
    assert (np.diff(wide(result, "load.p_demand_mw").sum(axis=1)) > 0).all()
    cost = result.table("cost").filter(like="_eur").sum(axis=1).to_numpy()
    diverged = np.isnan(wide(result, "bus.vm_pu")).all(axis=1)
    assert diverged[-1] and not diverged[0]
    assert (cost[1:] > np.maximum.accumulate(cost)[:-1])[diverged[1:]].all()


def test_a_collapse_misses_every_bound_on_voltage_and_loading(simulate):
    expect = {"vm_pu.min": {"min": 0.1}, "vm_pu.max": {"max": 2}, "en50160.min_pu": {"min": 0.1}}
    expect |= {"en50160.passed": {"min": 1}, "en50160.within_10_percent": {"min": 0}}
    expect |= {f"violation.{key}": {"max": 1e9} for key in ("depth_pu", "pu_hours", "overload_percent", "source_mva")}
    expect |= {"loading_percent.max": {"max": 1e9}}

    def under(scale):
        step = {"kind": "step", "target": "load", "scale": scale, "at": "15min"}
        return simulate("pandapower:case33bw", time={"duration": "1h"}, disturbances=[step], expect=expect).summary

    heavy, collapsed = under(3.5), under(3.7)
    assert (heavy["steps_diverged"], collapsed["steps_diverged"]) == (0, 3)
    assert (len(heavy["missed"]), len(collapsed["missed"])) == (1, len(expect))
    assert (collapsed["en50160"]["passed"], collapsed["en50160"]["unjudged_share"]) == (False, 0.75)
    assert collapsed["cost_eur"]["total"] > heavy["cost_eur"]["total"]


def test_the_reward_of_a_collapse_is_below_that_of_a_heavy_load(saved):
    net = feeder()
    pp.create_sgen(net, 1, 0.1)
    rewards = []
    for scale in (120, 130):
        env = GridEnv(scenario(saved(net), disturbances=[{"kind": "step", "target": "load", "scale": scale}]))
        env.reset(seed=0)
        seen, reward, *_ = env.step(np.zeros(env.action_space.shape))
        assert seen[env.observation_slices["missing.bus.vm_pu"]].all() == (scale == 130)
        rewards.append(reward)
    assert rewards[1] < rewards[0]


def test_load_that_is_cut_off_is_a_violation_and_leaves_no_verdict(simulate):
    outage = {"kind": "outage", "target": "trafo", "index": 0, "at": "1h"}
    summary = simulate(time={"start": "2016-01-11 00:00", "duration": "2h"}, disturbances=[outage]).summary
    assert (summary["violation_share"], summary["steps_cut_off"]) == (0.5, 4)
    assert (summary["en50160"]["passed"], summary["en50160"]["unjudged_share"]) == (None, 0.5)


def test_an_outage_does_not_hide_a_failed_verdict():
    quality = VoltageQuality(np.array([0.4]), 600_000)
    quality.add(np.array([[0.8], [np.nan]]), cut_off=np.array([False, True]))
    assert quality.summary()["passed"] is False


def test_a_motor_that_is_cut_off_is_unserved(simulate, saved):
    net = feeder(load_mw=0)
    pp.create_motor(net, 1, 0.08, 0.9, efficiency_percent=80)
    summary = simulate(saved(net), time=HOUR, disturbances=[{"kind": "outage", "target": "line", "index": 0}]).summary
    assert (summary["energy_kwh"]["unserved"], summary["violation_share"]) == (pytest.approx(100), 1)


def test_a_branch_is_held_to_its_own_limit_unless_the_scenario_gives_one(simulate, saved):
    net = feeder(load_mw=8)
    net.line["max_loading_percent"] = 50.0
    pp.runpp(net, numba=False)
    summary = simulate(saved(net)).summary
    assert summary["violation_share"] == 1
    assert summary["violation"]["overload_percent"] == pytest.approx(net.res_line.loading_percent[0] - 50)
    assert simulate(saved(net), objective={"max_loading_percent": 80}).summary["violation_share"] == 0


@pytest.mark.parametrize(
    ("table", "limit", "value"),
    [
        ("gen", "max_q_mvar", 0.5),
        ("gen", "min_q_mvar", 50),
        ("ext_grid", "max_p_mw", 1),
        ("ext_grid", "min_p_mw", 6),
        ("ext_grid", "min_q_mvar", 0),
    ],
)
def test_a_source_beyond_its_limit_is_a_violation_with_a_penalty(simulate, saved, table, limit, value):
    net = feeder(load_mw=5)
    pp.create_gen(net, 1, 1.0, vm_pu=1.0)
    net[table][limit] = float(value)
    pp.runpp(net, numba=False)
    beyond = abs(net[f"res_{table}"][limit[4:]][0] - value)
    summary = simulate(saved(net), time=HOUR).summary
    assert (summary["violation_share"], summary["violation"]["source_mva"]) == (1, pytest.approx(beyond, abs=1e-5))
    assert summary["cost_eur"]["penalty"] == pytest.approx(SOURCE_EUR_PER_MVAH * beyond, rel=1e-5)


def test_a_generator_that_is_off_breaks_no_limit(simulate, saved):
    net = feeder()
    pp.create_gen(net, 1, 1.0, min_p_mw=0.5, max_p_mw=2, min_q_mvar=1, max_q_mvar=2)
    pp.create_poly_cost(net, 0, "gen", 10)
    outage = {"kind": "outage", "target": "gen", "index": 0}
    assert simulate(saved(net), disturbances=[outage]).summary["violation_share"] == 0


def test_matpowers_feeder_may_export(simulate):
    result = simulate("pandapower:case33bw", add=[{"kind": "pv", "buses": [1], "p_mw": 5, "profile": "none"}])
    assert wide(result, "ext_grid.p_mw")[0, 0] < -1
    assert result.summary["violation"]["source_mva"] == 0


@pytest.mark.parametrize("kind", OPTIMISERS)
@pytest.mark.parametrize(
    ("table", "limit", "value", "sgen_mw"),
    [("line", "max_loading_percent", 30, 5.17), ("ext_grid", "min_p_mw", -2, 3.0), ("ext_grid", "max_q_mvar", -1, 8)],
)
def test_the_optimisers_hold_the_files_limits(simulate, saved, kind, table, limit, value, sgen_mw):
    net = feeder()
    pp.create_sgen(net, 1, 8, sn_mva=10)
    net[table][limit] = float(value)
    result = simulate(saved(net), time=HOUR, controller=kind, **SHORT)
    assert result.summary["violation_share"] == 0
    assert wide(result, "sgen.p_mw")[0, 0] == pytest.approx(sgen_mw, abs=0.03)


@pytest.mark.parametrize("kind", ["mpc", "oracle"])
def test_a_battery_charges_no_faster_than_the_import_limit_allows(simulate, saved, kind):
    net = feeder()
    net.ext_grid["max_p_mw"] = 1.5
    pp.create_storage(net, 1, 0, max_e_mwh=10, sn_mva=2)
    result = simulate(saved(net), time=HOUR, controller=kind, objective={"import_eur_per_kwh": 0.08}, **SHORT)
    assert wide(result, "ext_grid.p_mw")[0, 0] == pytest.approx(1.5, abs=1e-3)
    assert result.summary["violation_share"] == 0


@pytest.mark.parametrize("kind", OPTIMISERS)
def test_the_optimisers_plan_with_the_devices_own_limits(simulate, saved, kind):
    """The export limit holds only if the plan counts on no more than each device does."""
    net = feeder()
    net.ext_grid["min_p_mw"] = -1.0
    pp.create_sgen(net, 1, 3, sn_mva=4, min_p_mw=2.5, min_q_mvar=0, max_q_mvar=0)
    pp.create_sgen(net, 1, 3, sn_mva=4, min_q_mvar=0, max_q_mvar=0)
    pp.create_storage(net, 1, 0, max_e_mwh=50, sn_mva=5, min_p_mw=-5, max_p_mw=1)
    pp.create_storage(net, 1, -0.4, max_e_mwh=50, sn_mva=5)
    fixed = {"target": "storage", "index": 1, "controllable": False}
    result = simulate(saved(net), time=HOUR, controller=kind, devices=[fixed], **SHORT)
    assert wide(result, "storage.p_mw")[0] == pytest.approx([1, -0.4], abs=1e-4)
    assert wide(result, "ext_grid.p_mw")[0, 0] == pytest.approx(-1, abs=1e-3)
    assert not wide(result, "sgen.q_mvar").any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", OPTIMISERS)
@pytest.mark.parametrize("priced", [False, True])
def test_a_generator_with_no_cost_or_not_controllable_keeps_its_set_points(simulate, saved, kind, priced):
    net = feeder(load_mw=4)
    pp.create_gen(net, 1, 0.5, vm_pu=1.01, controllable=not priced)
    pp.create_storage(net, 1, 0, max_e_mwh=1, sn_mva=1)
    if priced:
        pp.create_poly_cost(net, 0, "gen", 1)
    result = simulate(saved(net), time=HOUR, controller=kind, **SHORT)
    assert (wide(result, "gen.p_mw")[0, 0], wide(result, "gen.vm_pu")[0, 0]) == pytest.approx((0.5, 1.01))


def test_the_actions_of_gymnasium_span_the_devices_own_limits(saved):
    net = feeder()
    pp.create_sgen(net, 1, 3, sn_mva=4, min_p_mw=1, min_q_mvar=-0.2, max_q_mvar=1)
    pp.create_storage(net, 1, 0, max_e_mwh=50, sn_mva=5, min_p_mw=-2, max_p_mw=1)
    env = GridEnv(scenario(saved(net), time={"duration": "1h"}))
    env.reset(seed=0)
    for share, done in ((-0.5, [2.5, -0.1, -1]), (0.5, [3, 0.5, 0.5])):
        seen = env.step(np.full(3, share))[0]
        keys = "sgen.p_mw", "sgen.q_mvar", "storage.p_mw"
        assert [seen[env.observation_slices[key]].item() for key in keys] == pytest.approx(done)
