"""The costs in a grid file, and the prices on a grid that has them."""

import numpy as np
import pandapower as pp
import pytest
from support import resolved, wide

import cosim
from agents.optimal import oracle
from cosim.scenario.loading import dump_scenario

HOUR = {"step": "1h", "duration": "1h"}
SHORT = {"forecast": {"horizon": "2h"}}
BATTERY = {"kind": "battery", "buses": [4], "p_mw": 20}


@pytest.fixture
def stepped():
    """A load of 70 MW, and three sources with piecewise-linear costs."""
    net = pp.create_empty_network()
    pp.create_buses(net, 3, 110, min_vm_pu=0.95, max_vm_pu=1.05)
    for bus in (0, 1):
        pp.create_line_from_parameters(net, bus, 2, 10, 0.1, 0.4, 0, 1, max_loading_percent=100)
    limits = {"min_p_mw": 0, "max_p_mw": 60, "min_q_mvar": -50, "max_q_mvar": 50, "controllable": True}
    pp.create_ext_grid(net, 0, **limits)
    pp.create_gen(net, 1, 50, **limits)
    pp.create_sgen(net, 2, 5, **limits)
    pp.create_load(net, 2, 70)
    pp.create_pwl_cost(net, 0, "ext_grid", [[0, 10, 15], [10, 60, 40]])
    pp.create_pwl_cost(net, 0, "gen", [[0, 25, 10], [25, 60, 60]])
    pp.create_pwl_cost(net, 0, "sgen", [[0, 15, 20], [15, 60, 80]])
    return net


def saved(net, folder):
    pp.to_json(net, folder / "grid.json")
    return folder / "grid.json"


def supply_eur(result):
    return result.summary["cost_eur"]["energy"] + result.summary["cost_eur"]["generation"]


def test_piecewise_linear_costs_are_counted(simulate, stepped, tmp_path):
    result = simulate(saved(stepped, tmp_path), time=HOUR)
    slack_mw = wide(result, "ext_grid.p_mw")[0, 0]
    assert result.summary["cost_eur"]["generation"] == pytest.approx(25 * 10 + 25 * 60 + 5 * 20)
    assert result.summary["cost_eur"]["energy"] == pytest.approx(10 * 15 + (slack_mw - 10) * 40)


@pytest.mark.parametrize("kind", ["opf", "mpc", "oracle"])
def test_the_optimisers_find_pandapowers_optimum_of_piecewise_linear_costs(simulate, stepped, tmp_path, kind):
    result = simulate(saved(stepped, tmp_path), time=HOUR, controller=kind, **SHORT)
    pp.runopp(stepped, numba=False)
    assert supply_eur(result) == pytest.approx(stepped.res_cost, rel=1e-4)
    assert (wide(result, "gen.p_mw")[0, 0], wide(result, "sgen.p_mw")[0, 0]) == pytest.approx((25, 15), abs=1e-3)
    assert result.summary["energy_kwh"]["curtailed"] == 0


def test_opf_passes_a_kink_after_which_the_marginal_cost_falls(simulate, stepped, tmp_path):
    stepped.pwl_cost.at[1, "points"] = [[0, 25, 12], [25, 60, 5]]
    result = simulate(saved(stepped, tmp_path), time=HOUR, controller="opf")
    assert wide(result, "gen.p_mw")[0, 0] == pytest.approx(60, abs=1e-3)


def test_the_oracle_charges_a_battery_up_to_the_kink_of_the_slacks_cost(simulate, stepped, tmp_path):
    stepped.load["p_mw"] = 44.0
    pp.create_storage(stepped, 2, 0, max_e_mwh=100, sn_mva=20)
    objective = {"wear_eur_per_kwh": 0, "stored_eur_per_kwh": 0.03}
    result = simulate(saved(stepped, tmp_path), time=HOUR, controller="oracle", objective=objective)
    assert wide(result, "storage.p_mw")[0, 0] == pytest.approx(6, abs=0.3)


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda net: pp.create_poly_cost(net, 0, "load", -30), r"poly_cost 0 \(of load 0\): costs count only on"),
        (lambda net: pp.create_pwl_cost(net, 0, "load", [[0, 70, 5]]), r"pwl_cost 3 \(of load 0\)"),
        (lambda net: pp.create_poly_cost(net, 0, "gen", 0, cq1_eur_per_mvar=2, check=False), "cq1_eur_per_mvar"),
        (lambda net: pp.create_pwl_cost(net, 0, "gen", [[0, 9, 1]], power_type="q"), "only active power"),
        (lambda net: pp.create_pwl_cost(net, 0, "gen", [[0, 9, 1], [12, 20, 2]], check=False), "without gaps"),
    ],
)
def test_a_cost_that_cannot_be_counted_is_refused_by_name(stepped, tmp_path, add, message):
    add(stepped)
    with pytest.raises(cosim.InputError, match=message):
        resolved(saved(stepped, tmp_path))


@pytest.mark.parametrize(
    ("keys", "place"),
    [
        ({"objective": {"import_eur_per_kwh": 5}}, "objective.import_eur_per_kwh"),
        ({"objective": {"export_eur_per_kwh": 0}}, "objective.export_eur_per_kwh"),
        ({"disturbances": [{"kind": "price_spike", "scale": 10}]}, r"disturbances\[0\]"),
        ({"disturbances": [{"kind": "tariff", "import_eur_per_kwh": 1}]}, r"disturbances\[0\]"),
    ],
)
def test_a_price_that_cannot_act_is_refused(keys, place):
    with pytest.raises(cosim.InputError, match=f"{place}: .*cannot act"):
        resolved("pandapower:case9", **keys)
    resolved("pandapower:case33bw", **keys)


def test_a_price_profile_that_cannot_act_is_refused(write):
    file = write("time,EUR/kWh\n2016-01-01 00:00,0.1\n2016-01-01 01:00,0.2\n2016-01-01 02:00,0.2\n", "prices.csv")
    with pytest.raises(cosim.InputError, match=r"profiles\[0\]: .*cannot act"):
        resolved("pandapower:case9", profiles=[{"target": "price", "file": str(file)}])


def test_a_scenario_with_its_defaults_written_out_runs_on_a_priced_grid(write):
    filled = resolved("pandapower:case9").scenario
    assert "import_eur_per_kwh" in (text := dump_scenario(filled))
    assert (
        cosim.simulation.build.resolve_scenario(cosim.load_scenario(write(text))).objective
        == resolved("pandapower:case9").objective
    )


def test_prices_and_the_credit_are_the_marginal_cost_of_pandapowers_dc_optimum(simulate):
    pp.rundcopp(net := pp.networks.case9())
    marginal = net.res_bus.lam_p[0] / 1000
    result = simulate("pandapower:case9", time=HOUR)
    assert result.table("price").iloc[0, 1:].tolist() == pytest.approx([marginal, marginal], rel=1e-4)
    assert resolved("pandapower:case9").objective.stored_eur_per_kwh == pytest.approx(marginal, rel=1e-4)
    assert resolved("pandapower:case9", objective={"stored_eur_per_kwh": 0.2}).objective.stored_eur_per_kwh == 0.2
    assert resolved("pandapower:case33bw").objective.stored_eur_per_kwh == 0.2


def test_the_price_follows_the_load_along_the_cost_curves(simulate, stepped, tmp_path, write):
    rows = "".join(f"2016-01-01 0{hour}:00,{mw}\n" for hour, mw in enumerate([20, 30, 45, 70, 120]))
    profile = {"target": "load", "index": 0, "file": str(write(f"time,MW\n{rows}", "load.csv"))}
    result = simulate(saved(stepped, tmp_path), time={"step": "1h", "duration": "5h"}, profiles=[profile])
    assert 1000 * result.table("price").import_eur_per_kwh.to_numpy() == pytest.approx([10, 15, 20, 40, 60], abs=0.01)


def test_opf_gains_nothing_by_filling_a_battery_under_a_constant_load(simulate):
    result = simulate("pandapower:case9", time=HOUR, add=[BATTERY], controller="opf")
    assert np.abs(wide(result, "storage.p_mw")).max() < 1e-4


def test_the_oracle_plans_in_windows_at_the_cost_of_one_plan(simulate, monkeypatch):
    """Batteries, a car that stays over a window's end, and a tap all carry their state into the next window."""
    car = {"kind": "ev_charging", "index": 0, "at": "19h", "duration": "12h", "energy_kwh": 40}
    devices = [{"target": "load", "index": 0, "controllable": True}, {"target": "trafo", "controllable": True}]
    keys = {"time": {"start": "2016-05-02 02:00", "step": "2h", "duration": "4d"}, "controller": "oracle"}
    whole = simulate(devices=devices, disturbances=[car], **keys)
    sizes, planned = [], oracle.Oracle._planned
    monkeypatch.setattr(oracle, "WINDOW_STEPS", 12)
    monkeypatch.setattr(oracle, "OVERLAP_STEPS", 12)
    monkeypatch.setattr(oracle.Oracle, "_planned", lambda *a: sizes.append(len(a[1]["load.p_mw"])) or planned(*a))
    windows = simulate(devices=devices, disturbances=[car], **keys)
    assert set(sizes) == {24}
    assert windows.summary["cost_eur"]["total"] == pytest.approx(whole.summary["cost_eur"]["total"], abs=0.5)
    assert wide(windows, "charger.p_mw").sum() * 2 == pytest.approx(0.04)
    assert windows.summary["violation_share"] == 0
