import random
import warnings

import numpy as np
import pandapower as pp
import pandapower.networks as pn
import pytest
from support import NOON, assert_matches_runpp, resolved, simbench_feeder, wide

import cosim
from cosim.grids.library import bundled_networks
from cosim.kernel.network_arrays import RESULTS

# Each is another operating point of a network that is tested, or takes many seconds to load.
LEFT_OUT = {
    "case6470rte",
    "case6495rte",
    "case6515rte",
    "case9241pegase",
    "case2848rte",
    "case2888rte",
    "lv_schutterwald",
    "lv_schutterwald-heat_pumps",
    *(name for name in bundled_networks() if name.startswith(("kb_extrem", "create_dickert_lv_network-"))),
    *(name for name in bundled_networks() if "voltage_control_lv_network-" in name),
} - {"kb_extrem_vorstadtnetz_trafo_2", "create_dickert_lv_network-long_mixed_multiple_worse"}
UNBALANCED = {"ieee_european_lv_asymmetric"}


def by_runpp(result):
    return any("solved by pandapower's runpp" in note for note in result.summary["notes"])


def assert_same_results(result, net):
    with warnings.catch_warnings(action="ignore"):
        pp.runpp(net, numba=False, lightsim2grid=False)
    for table, columns in RESULTS.items():
        for column in columns if len(net[table]) else ():
            ours, theirs = wide(result, f"{table}.{column}")[0], net[f"res_{table}"][column].to_numpy(float)
            if table != "bus":
                ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs, posinf=0)
            tolerance = {"vm_pu": 1e-6, "va_degree": 1e-5}.get(column, 1e-4)
            np.testing.assert_allclose(
                ours, theirs, rtol=0 if table == "bus" else 1e-6, atol=tolerance, err_msg=f"{table}.{column}"
            )


@pytest.mark.parametrize("name", sorted(set(bundled_networks()) - LEFT_OUT - UNBALANCED))
def test_each_of_pandapowers_networks_gives_what_runpp_gives_on_the_fast_path(simulate, name):
    with warnings.catch_warnings(action="ignore"):
        net = bundled_networks()[name]()
    result = simulate(f"pandapower:{name}")
    try:
        assert_same_results(result, net)
    except pp.LoadflowNotConverged:
        assert name == "case11_iwamoto"
    assert not by_runpp(result)


def test_kerbers_random_networks_are_the_same_each_time_and_leave_pythons_generator_alone():
    make, cables = bundled_networks()["create_kerber_vorstadtnetz_kabel_1"], []
    for seed in (1, 2):
        random.seed(seed)
        cables.append(make().line.std_type.tolist())
        assert random.random() == random.Random(seed).random()
    assert cables[0] == cables[1]
    assert len(set(cables[0])) == 3


def test_an_unbalanced_grid_is_refused_by_its_elements():
    with pytest.raises(cosim.InputError, match="asymmetric_load"):
        resolved("pandapower:ieee_european_lv_asymmetric")


def second_slack(net):
    pp.create_ext_grid(net, 17, vm_pu=0.98, va_degree=-1)
    pp.create_ext_grid(net, 0)


def generators(net):
    pp.create_gen(net, 17, 0.3, 0.97, scaling=0.5, min_q_mvar=-1, max_q_mvar=2)
    pp.create_gen(net, 17, 0.1, 0.97, min_q_mvar=-1, max_q_mvar=1)
    pp.create_gen(net, 30, 0.1, 0.97, in_service=False)


def slack_generator(net):
    net.ext_grid["in_service"] = False
    pp.create_gen(net, 0, 0.0, 1.01, slack=True)


def scaling_and_service(net):
    net.load["scaling"] = np.linspace(0.2, 1.4, 32)
    net.load.loc[3, "in_service"] = net.bus.loc[21, "in_service"] = False
    pp.create_sgen(net, 9, 0.4, q_mvar=0.35, sn_mva=0.1, scaling=0.7)
    pp.create_sgen(net, 10, -0.1)
    pp.create_sgen(net, 11, 0.2, q_mvar=0.1, in_service=False)


def shunts_and_wards(net):
    pp.create_shunt(net, 12, -0.3, p_mw=0.01, step=2, max_step=3)
    pp.create_ward(net, 20, 0.1, 0.05, 0.2, 0.1)
    pp.create_xward(net, 24, 0.1, 0.05, 0.2, 0.1, 1.0, 6.0, 1.0)
    pp.create_motor(net, 5, 0.1, 0.9)


def couplers(net):
    for z_ohm, closed in ((0, True), (0.5, True), (0.5, False), (0, False)):
        pp.create_load(net, bus := pp.create_bus(net, 12.66), 0.05)
        pp.create_switch(net, 8, bus, "b", closed=closed, z_ohm=z_ohm)


def voltage_dependent(net):
    net.load[["const_z_p_percent", "const_i_q_percent"]] = 40.0


def mixed_voltage_dependent(net):
    """Different shares at one bus and at coupled buses, beside an inverter, a battery and the slack."""
    couplers(net)
    for bus in (0, 17, 30):
        pp.create_load(net, bus, 0.1, 0.05)
    pp.create_sgen(net, 17, 0.05, 0.01)
    pp.create_storage(net, 30, 0.05, 1.0)
    shares = [f"const_{part}_{power}_percent" for power in "pq" for part in "iz"]
    net.load[shares] = np.random.default_rng(0).uniform(0, 50, (len(net.load), 4))


def voltage_dependent_at_generators(net):
    mixed_voltage_dependent(net)
    pp.create_gen(net, 17, 0.3, 0.97)


def dc_link(net):
    pp.create_dcline(net, 1, 17, 0.2, 1.0, 0.001, 0.997, 0.95)


def reactive_limits(net):
    pp.create_gen(net, 17, 0.1, 1.0, min_q_mvar=-0.1, max_q_mvar=0.1)
    pp.set_user_pf_options(net, enforce_q_lims=True)


FAST = [second_slack, generators, slack_generator, scaling_and_service, shunts_and_wards, couplers]
FAST += [voltage_dependent, mixed_voltage_dependent, voltage_dependent_at_generators]


@pytest.mark.parametrize("change", [*FAST, dc_link, reactive_limits])
def test_whatever_runpp_solves_gives_the_same_answer(simulate, tmp_path, change):
    change(net := pn.case33bw())
    pp.to_json(net, str(tmp_path / "grid.json"))
    result = simulate(tmp_path / "grid.json")
    assert_same_results(result, net)
    assert by_runpp(result) == (change not in FAST)


def test_runpp_as_the_solver_handles_curves_outages_and_divergence(simulate, tmp_path):
    dc_link(net := pn.case33bw())
    pp.to_json(net, str(tmp_path / "grid.json"))
    disturbances = [
        {"kind": "outage", "target": "line", "index": 20, "at": "15min", "duration": "15min"},
        {"kind": "step", "target": "load", "scale": 40, "at": "30min", "duration": "15min"},
    ]
    keys = {"add": [{"kind": "pv", "buses": [32], "p_mw": 0.5}], "time": {**NOON, "duration": "1h"}}
    result = simulate(tmp_path / "grid.json", disturbances=disturbances, controller="local", **keys)
    assert np.isnan(wide(result, "bus.vm_pu")).sum(axis=1).tolist() == [0, 1, 33, 0]
    assert wide(result, "sgen.q_mvar")[3, 0] > 0.01
    assert_matches_runpp(result, 3)


def test_generators_and_the_slack_cost_their_polynomials(simulate):
    result, net = simulate("pandapower:case9"), pn.case9()
    pp.runpp(net, numba=False)
    costs = {"gen": 0.0, "ext_grid": 0.0}
    for row in net.poly_cost.itertuples():
        p = net[f"res_{row.et}"].p_mw[row.element]
        costs[row.et] += (row.cp0_eur + row.cp1_eur_per_mw * p + row.cp2_eur_per_mw2 * p**2) / 4
    assert result.summary["cost_eur"]["generation"] == pytest.approx(costs["gen"])
    assert result.summary["cost_eur"]["energy"] == pytest.approx(costs["ext_grid"])


def test_add_places_by_its_own_seed_and_a_larger_share_includes_a_smaller():
    def buses(share, seed=0, **keys):
        return set(
            resolved(
                "pandapower:case33bw", add=[{"kind": "pv", "share": share, "p_mw": 1, "seed": seed}], **keys
            ).grid.sgen.bus
        )

    assert len(buses(0.25)) == 8
    assert buses(0.25) < buses(0.5) == buses(0.5, seed=0, time=NOON) != buses(0.5, seed=1)
    assert buses(0.5) == set(
        resolved("pandapower:case33bw", seed=9, add=[{"kind": "pv", "share": 0.5, "p_mw": 1}]).grid.sgen.bus
    )


def test_added_elements_follow_simbenchs_standard_profiles(simulate):
    add = [
        {"kind": "pv", "buses": [5, 9], "p_mw": 0.2, "profile": "pv5"},
        {"kind": "load", "buses": 7, "p_mw": 0.1, "power_factor": 0.8, "profile": "L2-A"},
        {"kind": "battery", "buses": 5, "p_mw": 0.05},
    ]
    result = simulate("pandapower:case33bw", add=add, controller="local")
    theirs = simbench_feeder().profiles
    np.testing.assert_allclose(wide(result, "sgen.p_available_mw")[:, 1], 0.2 * theirs["renewables"].PV5[:96])
    np.testing.assert_allclose(wide(result, "load.q_mvar")[:, 32], 0.075 * theirs["load"]["L2-A_qload"][:96])
    assert wide(result, "storage.soc_percent")[0, 0] == pytest.approx(50 - 100 * 0.05 * 0.25 / 0.95 / 0.1)
    assert_matches_runpp(result, 48)


def test_devices_set_ratings_curves_and_what_may_be_controlled(simulate):
    devices = [
        {"target": "sgen", "volt_var": [[1.0, 0.0], [1.02, -0.3]], "q_share": 0.25},
        {"target": "sgen", "index": 0, "controllable": False},
        {"target": "sgen", "index": 1, "sn_mva": 0.01, "volt_var": [[1, 0]]},
        {"target": "storage", "index": 0, "controllable": False},
        {"target": "storage", "index": 1, "soc_percent": 100, "efficiency": 0.5, "max_e_mwh": 1.0},
        {"target": "trafo", "tap_pos": 0},
    ]
    result = simulate(time=NOON, devices=devices, controller="local")
    q, power = wide(result, "sgen.q_mvar"), wide(result, "storage.p_mw")
    assert not q[:, :2].any()
    assert q[:, 2] == pytest.approx(-0.019 * np.minimum(15 * (wide(result, "bus.vm_pu")[:, 8] - 1), 0.25), abs=1e-6)
    assert q[:, 2].min() == pytest.approx(-0.25 * 0.019, abs=1e-6)
    assert wide(result, "sgen.p_mw")[:, 1] == pytest.approx(0.01)
    assert not power[:, 0].any()
    assert wide(result, "storage.soc_percent")[0, 1] == pytest.approx(100 + 100 * power[0, 1] * 0.25 / 0.5)
    assert_matches_runpp(result, 0)
    commanded = simulate(time=NOON, devices=devices, controller="balance")
    assert not wide(commanded, "storage.p_mw")[:, 0].any()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"add": [{"kind": "pv", "buses": [99], "p_mw": 1}]}, r"add\[0\].buses: the grid has no bus 99"),
        ({"add": [{"kind": "pv", "share": 1, "p_mw": 1, "profile": "PV33"}]}, 'did you mean "PV3"'),
        ({"devices": [{"target": "storage", "index": 7, "efficiency": 1}]}, "no storage 7"),
        ({"devices": [{"target": "storage", "min_e_mwh": 9}]}, "above its max_e_mwh"),
        ({"devices": [{"target": "trafo", "tap_pos": 5}]}, "taps -2 to 2"),
        ({"disturbances": [{"kind": "outage", "target": "gen"}]}, "has no gens"),
        (
            {"disturbances": [{"kind": "outage", "target": "line", "at": "1min", "duration": "1min"}]},
            "between two steps",
        ),
    ],
)
def test_what_does_not_fit_the_grid_is_named(keys, words):
    with pytest.raises(cosim.InputError, match=words):
        resolved(**keys)


def test_an_unrated_inverter_carries_its_profile_and_a_rated_one_says_that_it_does_not(simulate, tmp_path, write):
    net = pn.case33bw()
    pp.create_sgens(net, [5, 6], p_mw=0.0, sn_mva=[np.nan, 0.02])
    pp.to_json(net, str(tmp_path / "grid.json"))
    file = write("time,power [kW]\n2023-06-05 12:00,50\n2023-06-05 12:15,40\n", "pv.csv")
    result = simulate(tmp_path / "grid.json", profiles=[{"target": "sgen", "file": str(file), "column": "power"}])
    np.testing.assert_allclose(wide(result, "sgen.p_mw"), [[0.05, 0.02], [0.04, 0.02]])
    assert "sgen 1 passes its rating" in " ".join(result.summary["notes"])


def test_the_balanced_european_lv_grid_takes_the_fast_path(simulate, tmp_path):
    net = pn.ieee_european_lv_asymmetric()
    phases, net.asymmetric_load = net.asymmetric_load, net.asymmetric_load.iloc[:0]
    pp.create_loads(net, phases.bus, *(phases.filter(regex=f"^{power}_[abc]_").sum(axis=1) for power in "pq"))
    pp.to_json(net, str(tmp_path / "grid.json"))
    result = simulate(tmp_path / "grid.json")
    pp.runpp(net, numba=False, lightsim2grid=False)
    np.testing.assert_allclose(wide(result, "bus.vm_pu")[0], net.res_bus.vm_pu, rtol=0, atol=1e-6)
    assert not by_runpp(result)


@pytest.mark.parametrize("controller", ["balance", "opf"])
def test_controllers_know_voltage_dependent_loads(simulate, tmp_path, controller):
    """At constant power they would expect a higher voltage than there is, and curtail too much or too little."""
    net = pn.case33bw()
    net.load["const_z_p_percent"] = net.load["const_z_q_percent"] = 100.0
    net.poly_cost, net.bus["min_vm_pu"], net.bus["max_vm_pu"] = net.poly_cost.iloc[:0], 0.8, 1.05
    net.ext_grid[["min_p_mw", "max_p_mw", "min_q_mvar", "max_q_mvar"]] = np.nan
    pp.create_sgen(net, 17, 4.0, sn_mva=4.0, min_q_mvar=0.0, max_q_mvar=0.0)
    pp.to_json(net, str(tmp_path / "grid.json"))
    result = simulate(tmp_path / "grid.json", controller=controller, time={"duration": "30min"})
    assert not by_runpp(result)
    assert 1.048 < result.summary["vm_pu"]["max"] < 1.0501
