"""What a grid file states is simulated, refused or listed. pandapower's `runpp` is the reference."""

import copy
import warnings

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from pandapower.control import ConstControl, ContinuousTapControl, DiscreteTapControl
from support import LV, commanding, net_of, resolved, wide

import cosim
from agents.grid.state import default_state
from agents.powerflow.flow import PowerFlow
from cosim.core.errors import InputError
from cosim.grids.dataframes import empty_net
from cosim.grids.tables import grid_of, treat_as_simbench
from cosim.simulation.notes import notes

HOUR = {"duration": "1h", "step": "1h"}


@pytest.fixture
def net():
    """110 kV bus 0, a transformer with taps to 20 kV bus 1, and lines on to the loads at buses 2 and 3."""
    made = empty_net()
    pp.create_buses(made, 4, [110, 20, 20, 20])
    pp.create_ext_grid(made, 0)
    pp.create_transformer(made, 0, 1, "25 MVA 110/20 kV")
    pp.create_lines(made, [1, 2], [2, 3], 4.0, "NA2XS2Y 1x240 RM/25 12/20 kV")
    pp.create_loads(made, [2, 3], [5.0, 1.0], [2.0, 0.2])
    return made


@pytest.fixture
def saved(write):
    return lambda net: write(pp.to_json(net), "grid.json")


def solved(net, **options):
    net = copy.deepcopy(net)
    with warnings.catch_warnings(action="ignore"):
        pp.runpp(net, numba=False, **options)
    return net


def assert_equals(result, reference, *keys):
    for key in ("bus.vm_pu", "ext_grid.p_mw", "ext_grid.q_mvar", *keys):
        table, column = key.split(".")
        np.testing.assert_allclose(wide(result, key)[0], reference[f"res_{table}"][column], atol=1e-5, err_msg=key)


def noted(grid, **keys):
    return " ".join(notes(resolved(grid, **keys)))


@pytest.mark.parametrize(
    ("told", "p_mw", "q_mvar"),
    [({"sgen.p_mw": 0, "sgen.q_mvar": -9}, 0.5, -0.1), ({"sgen.p_mw": 9, "sgen.q_mvar": 9}, 2.5, 1.9)],
)
def test_an_inverter_stays_within_the_files_limits(net, saved, simulate, write, told, p_mw, q_mvar):
    pp.create_sgen(net, 3, 2.0, sn_mva=4.0, min_p_mw=0.5, max_p_mw=2.5, min_q_mvar=-0.1, max_q_mvar=1.9)
    doubled = {"kind": "step", "target": "sgen", "scale": 2, "at": "0s"}
    result = simulate(saved(net), controller={"kind": commanding(write, told)}, disturbances=[doubled])
    assert result.table("sgen").loc[0, ["p_mw", "q_mvar", "p_available_mw"]].tolist() == [p_mw, q_mvar, 2.5]


def test_the_local_curve_keeps_to_the_files_reactive_limits_unless_the_scenario_widens_them(net, saved, simulate):
    pp.create_sgen(net, 3, 0.1, sn_mva=4.0, min_q_mvar=0.0, max_q_mvar=0.0)
    own = simulate(saved(net), controller={"kind": "local"})
    widened = simulate(saved(net), controller={"kind": "local"}, devices=[{"target": "sgen", "q_share": 0.01}])
    assert (wide(own, "sgen.q_mvar").item(), wide(widened, "sgen.q_mvar").item()) == (0, pytest.approx(0.04))
    assert net_of(widened).sgen.loc[0, ["min_q_mvar", "max_q_mvar"]].tolist() == pytest.approx([-0.04, 0.04])


def test_a_battery_has_the_files_limits_and_charge(net, saved, simulate, write):
    pp.create_storages(net, [2, 3], 0.0, 10.0, sn_mva=3.0, soc_percent=80, min_p_mw=-2.0, max_p_mw=1.0)
    result = simulate(saved(net), time=HOUR, controller={"kind": commanding(write, {"storage.p_mw": [9, -9]})})
    assert wide(result, "storage.p_mw").tolist() == [[1, -2]]
    np.testing.assert_allclose(wide(result, "storage.soc_percent"), [[80 + 10 * 0.95, 80 - 20 / 0.95]])


def test_the_scenario_wins_over_a_batterys_own_data(net, saved):
    pp.create_storage(net, 2, 0.0, 10.0, sn_mva=3.0, soc_percent=80, min_p_mw=-2.0, max_p_mw=1.0)
    storage = resolved(saved(net), devices=[{"target": "storage", "max_p_mw": 5, "soc_percent": 10}]).grid.storage
    assert (storage.min_p_mw.item(), storage.max_p_mw.item(), storage.soc_percent.item()) == (-5, 5, 10)


def test_a_battery_without_a_rating_or_a_capacity_lasts_two_hours(net, saved):
    pp.create_storages(net, [2, 2, 3], 0.0, [2.0, 0.0, 1.0], sn_mva=[np.nan, 3.0, np.nan])
    net.storage["min_p_mw"] = net.storage["max_p_mw"] = [np.nan, np.nan, 0.0]
    storage, text = resolved(saved(net)).grid.storage, noted(saved(net))
    assert (storage.sn_mva.tolist(), storage.max_e_mwh.tolist()) == ([1, 3, 0], [2, 6, 1])
    assert "storage 0 no power rating" in text and "storage 1 no capacity" in text


def test_simbench_batteries_keep_the_defaults_and_the_grid_has_no_notes():
    storage = resolved(LV).grid.storage
    assert (storage.soc_percent == 50).all() and not storage.p_mw.any() and not resolved(LV).model.notes
    assert (storage.max_p_mw > 0).all() and np.array_equal(storage.min_p_mw, -storage.max_p_mw)


def test_simbenchs_transformers_keep_the_default_loading_limit(net):
    net.trafo["max_loading_percent"] = 50.0
    treat_as_simbench(net)
    assert grid_of(net, "grid").trafo.max_loading_percent.tolist() == [100]


def test_a_generator_that_is_not_controllable_keeps_its_set_points(net, saved, simulate, write):
    pp.create_gens(net, [2, 3], 1.0, 0.99, controllable=[False, True])
    result = simulate(saved(net), controller={"kind": commanding(write, {"gen.p_mw": 2, "gen.vm_pu": 1.0})})
    assert result.table("gen")[["p_mw", "vm_pu"]].to_numpy().tolist() == [[1, 0.99], [2, 1]]


def test_a_generators_schedule_rises_no_further_than_its_limit(net, saved, simulate):
    pp.create_gens(net, [2, 3], [1.0, 2.0], 0.99, max_p_mw=1.5)
    result = simulate(saved(net), disturbances=[{"kind": "step", "target": "gen", "scale": 3, "at": "0s"}])
    assert wide(result, "gen.p_mw").tolist() == [[1.5, 2]]


def test_branch_and_voltage_limits_come_from_the_scenario_else_from_the_file(net, saved):
    net.line["max_loading_percent"] = [50, np.nan]
    pp.create_gen(net, 3, 1.0, min_vm_pu=0.99, max_vm_pu=1.02)
    own, set_by = resolved(saved(net)).grid, resolved(saved(net), objective={"max_loading_percent": 80}).grid
    assert (own.max_loading_percent.tolist(), set_by.max_loading_percent.tolist()) == ([50, 100, 100], [80] * 3)
    assert (own.bus.min_vm_pu[2:].tolist(), own.bus.max_vm_pu[2:].tolist()) == ([0.95, 0.99], [1.05, 1.02])


def test_a_file_alone_equals_runpp_even_with_an_empty_battery_and_its_folder_repeats_it(net, saved, simulate):
    pp.create_storage(net, 2, -4.0, 0.1, q_mvar=-2.0, soc_percent=0, scaling=0.5)
    pp.create_storage(net, 3, 1.0, 5.0, q_mvar=0.3, sn_mva=0.5, soc_percent=100)
    result = simulate(saved(net))
    assert_equals(result, solved(net), "storage.p_mw", "storage.q_mvar")
    assert_equals(result, solved(net_of(result)))
    assert simulate(cosim.load_scenario(result.folder / "scenario.yaml")).summary["digest"] == result.summary["digest"]


def test_over_time_a_battery_keeps_its_set_point_until_it_is_empty_or_out(net, saved, simulate):
    pp.create_storage(net, 2, -0.95, 2.0, q_mvar=-2.0, soc_percent=50)
    outage = {"kind": "outage", "target": "storage", "index": 0, "at": "2h"}
    result = simulate(saved(net), time={"duration": "3h", "step": "1h"}, disturbances=[outage])
    np.testing.assert_allclose(result.table("storage")[["p_mw", "q_mvar"]], [[-0.95, -2], [0, -2], [0, 0]], atol=1e-9)
    net.storage["in_service"] = False
    np.testing.assert_allclose(wide(result, "bus.vm_pu")[2], solved(net).res_bus.vm_pu, atol=1e-6)


@pytest.mark.parametrize("band", [(1.03, 1.05), (0.9, 0.96), (0.9, 1.1)])
def test_a_stored_tap_controller_is_the_local_rule_and_idle_under_none(net, saved, simulate, band):
    DiscreteTapControl(net, 0, *band)
    result = simulate(saved(net), controller={"kind": "local"})
    assert_equals(result, solved(net, run_control=True))
    assert net_of(result).trafo.loc[0, ["vm_lower_pu", "vm_upper_pu"]].tolist() == pytest.approx(band)
    assert_equals(simulate(saved(net)), solved(net))


def test_a_stored_tap_controller_moves_a_tap_changer_that_has_a_characteristic_table(net, saved, simulate):
    steps = np.arange(-9, 10)
    columns = {"voltage_ratio": 1 + 0.02 * steps, "angle_deg": 0.0, "vk_percent": 11 + 0.3 * steps, "vkr_percent": 0.3}
    net["trafo_characteristic_table"] = pd.DataFrame({"id_characteristic": 0, "step": steps, **columns})
    net.trafo = net.trafo.assign(id_characteristic_table=0, tap_dependency_table=True)
    DiscreteTapControl(net, 0, 1.03, 1.06)
    assert_equals(simulate(saved(net), controller={"kind": "local"}), solved(net, run_control=True))
    net["trafo_characteristic_table"] = net.trafo_characteristic_table[1:]
    assert "controller 0 (DiscreteTapControl; trafo 0" in noted(saved(net))


def test_tap_controllers_are_read_from_workbooks_and_for_several_transformers(net, tmp_path):
    pp.create_transformers(net, [0, 0], [1, 1], "25 MVA 110/20 kV", tap_changer_type="Ratio")
    DiscreteTapControl(net, [0, 2], 1.0, 1.04)
    ContinuousTapControl(net, 1, 1.03)
    pp.to_excel(net, str(tmp_path / "grid.xlsx"))
    trafo = resolved(tmp_path / "grid.xlsx").grid.trafo
    assert trafo.controllable.all()
    np.testing.assert_allclose([trafo.vm_pu, trafo.deadband_pu], [[1.02, 1.03, 1.02], [0.02, 0.75 * 0.015, 0.02]])


def test_the_taps_of_a_transformer_that_is_out_do_not_move(net, saved, simulate):
    pp.create_transformer(net, 0, 1, "25 MVA 110/20 kV", in_service=False)
    DiscreteTapControl(net, 1, 1.03, 1.05)
    assert not wide(simulate(saved(net), controller={"kind": "local"}), "trafo.tap_pos").any()


def test_content_that_runpp_ignores_too_is_listed(net, saved):
    assert noted(saved(net)) == ""
    ConstControl(net, "load", "p_mw", [0])
    DiscreteTapControl(net, 0, 1.0, 1.02, side="hv")
    DiscreteTapControl(net, 0, 1.0, 1.02, in_service=False, order=1)
    pp.create_measurement(net, "v", "bus", 1.0, 0.01, 1)
    net.load["controllable"], net["own"] = [False, True], pd.DataFrame({"a": [1]})
    net.trafo[["tap_pos", "tap_changer_type"]] = [[2, None]]
    text = noted(saved(net))
    for part in ("0 (ConstControl)", "1 (DiscreteTapControl; a tap", "'measurement'", "'own'", "load 1", "tap_pos"):
        assert part in text
    assert "controller 2" not in text and not resolved(saved(net)).grid.trafo.controllable.any()


def test_a_stale_cost_row_is_listed_and_does_not_price_an_added_element(net, saved):
    pp.create_poly_cost(net, pp.create_sgen(net, 3, 1.0), "sgen", 30.0)
    net.sgen = net.sgen.iloc[:0]
    added = resolved(saved(net), add=[{"kind": "pv", "buses": [3], "p_mw": 1, "profile": "none"}])
    assert np.isnan(added.grid.sgen.cost).all() and "poly_cost 0 (there is no sgen 0)" in " ".join(notes(added))


@pytest.mark.parametrize("by_runpp", [False, True])
def test_motors_wards_and_shunts_are_recorded_balance_and_count_as_unserved(net, saved, simulate, by_runpp):
    pp.create_motor(net, 3, 0.18, 0.8, efficiency_percent=90, loading_percent=50, scaling=2)
    pp.create_motor(net, 3, 5.0, 0.8, in_service=False)
    pp.create_ward(net, 3, 0.3, 0.1, 0.1, 0.05)
    pp.create_xward(net, 2, 0.2, 0.1, 0.1, 0.0, 3.0, 20.0, 1.0)
    pp.create_xward(net, 3, 0.2, 0.1, 0.0, 0.0, 3.0, 20.0, 1.0)
    pp.create_shunt(net, 3, -0.5, 0.01, vn_kv=21, step=2, max_step=2)
    pp.create_shunt(net, 2, 9.0, 9.0, step=1, step_dependency_table=True, id_characteristic_table=0)
    steps = {"id_characteristic": 0, "step": [0, 1], "p_mw": [0, 0.02], "q_mvar": [0, 0.4]}
    net["shunt_characteristic_table"] = pd.DataFrame(steps)
    if by_runpp:
        net.user_pf_options["enforce_q_lims"] = True
    outage = {"kind": "outage", "target": "line", "index": 1, "at": "1h"}
    result = simulate(saved(net), time={"duration": "2h", "step": "1h"}, disturbances=[outage])
    tables = ("motor", "ward", "xward", "shunt")
    assert_equals(result, solved(net), *(f"{name}.{column}" for name in tables for column in ("p_mw", "q_mvar")))
    energy = result.summary["energy_kwh"]
    drawn_kwh = 1000 * sum(wide(result, f"{name}.p_mw").sum() for name in ("load", *tables))
    assert energy["import"] == pytest.approx(drawn_kwh + energy["losses"])
    assert energy["unserved"] == pytest.approx(1000 + 200 + 400 + 200)


@pytest.mark.parametrize("p_mw", [2.0, -0.5])
def test_a_dc_line_is_in_the_losses_and_in_the_controllers_model(net, saved, simulate, p_mw):
    pp.create_dcline(net, 0, 3, p_mw, 2.0, 0.01, 1.0, 0.98)
    result, reference, grid = simulate(saved(net), time=HOUR), solved(net), resolved(saved(net)).grid
    assert_equals(result, reference, "dcline.p_from_mw", "dcline.pl_mw")
    assert result.summary["energy_kwh"]["import"] == pytest.approx(6000 + result.summary["energy_kwh"]["losses"])
    point = default_state(grid) | {f"load.{column}": net.load[column].to_numpy() for column in ("p_mw", "q_mvar")}
    point |= dict.fromkeys(("sgen.p_mw", "sgen.q_mvar", "storage.p_mw"), np.zeros(0))
    flow = PowerFlow(grid, point)
    pictured = flow.results(point, *flow.solve(point))
    np.testing.assert_allclose(pictured["bus.va_degree"], reference.res_bus.va_degree, atol=1e-6)


def test_a_profile_on_a_scaling_of_zero_is_refused_until_the_scenario_sets_the_scaling(net, saved):
    pp.create_sgen(net, 3, 2.0, scaling=0.0)
    entry = {"target": "sgen", "profile": "PV3"}
    with pytest.raises(InputError, match=r"sgen 0 has a `scaling` of 0.*\{target: sgen, scaling: 1\}"):
        resolved(saved(net), devices=[entry])
    for scaling in (0, 0.5):
        made = resolved(saved(net), devices=[entry, {"target": "sgen", "scaling": scaling}])
        assert made.profiles.bindings["sgen.p_available_mw"][0].scale.tolist() == [2 * scaling]
    net.sgen[["p_mw", "scaling"]] = [[0.0, 1.0]]
    with pytest.raises(InputError, match="own p_mw, which is 0"):
        resolved(saved(net), devices=[entry])


@pytest.mark.parametrize(
    ("table", "values", "message"),
    [
        ("storage", {"soc_percent": 120.0}, "storage 0: soc_percent is 120"),
        ("ext_grid", {"min_p_mw": 2.0, "max_p_mw": 1.0}, "ext_grid 0: min_p_mw is 2, above its max_p_mw"),
    ],
)
def test_limits_that_nothing_can_hold_are_refused(net, saved, table, values, message):
    pp.create_storage(net, 2, 0.0, 1.0)
    net[table] = net[table].assign(**values)
    with pytest.raises(InputError, match=message):
        resolved(saved(net))


@pytest.mark.parametrize(("blackout", "p_kw", "lost_kwh"), [("3h", [0, 0, 0, 11, 11], 0), ("4h", [0, 0, 0, 0, 11], 11)])
def test_a_car_waits_out_a_blackout_and_only_what_it_cannot_catch_up_is_unserved(
    net, saved, simulate, blackout, p_kw, lost_kwh
):
    net.load.loc[1, ["p_mw", "q_mvar"]] = 0.0
    car = {"kind": "ev_charging", "index": 1, "at": "0s", "duration": "5h", "energy_kwh": 22, "power_kw": 11}
    result = simulate(
        saved(net),
        time={"duration": "5h", "step": "1h"},
        devices=[{"target": "load", "index": 1, "controllable": True}],
        disturbances=[car, {"kind": "outage", "target": "line", "index": 1, "at": "0s", "duration": blackout}],
    )
    np.testing.assert_allclose(1000 * wide(result, "charger.p_mw")[:, 0], p_kw, atol=1e-9)
    assert result.summary["energy_kwh"]["unserved"] == pytest.approx(lost_kwh, abs=1e-9)
