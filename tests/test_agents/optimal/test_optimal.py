"""The yardsticks, against published optima, closed forms and each other."""

import itertools

import numpy as np
import pandapower as pp
import pytest
from support import LV, MV, NOON, resolved, wide

import cosim
from agents.optimal.dispatch import as_plan, default_state_with_prices
from agents.optimal.planner import Planner
from agents.optimal.taps import _cheapest_path
from cosim.simulation.environment import true_future

KINDS = ("opf", "mpc", "oracle")
HOUR = {"step": "1h", "duration": "1h"}
DAY = {"start": "2016-05-02", "step": "1h", "duration": "1d"}
TIGHT = {"vm_pu": [0.96, 1.03], "max_loading_percent": 50}
NO_BATTERIES = {"target": "storage", "controllable": False}
TAPS = {"target": "trafo", "controllable": True}


def total(result):
    return result.summary["cost_eur"]["total"]


@pytest.fixture
def one_battery(tmp_path):
    """A load of 100 kW and a battery of 100 kW and 100 kWh, behind a line with next to no losses."""
    net = pp.create_empty_network()
    near, far = pp.create_buses(net, 2, 20)
    pp.create_ext_grid(net, near)
    pp.create_line_from_parameters(net, near, far, 0.01, 0.1, 0.1, 0, 1)
    pp.create_load(net, far, 0.1)
    pp.create_storage(net, far, 0, max_e_mwh=0.1, sn_mva=0.1)
    pp.to_json(net, tmp_path / "grid.json")
    return tmp_path / "grid.json"


@pytest.mark.parametrize(("case", "published"), [("case9", 5296.69), ("case14", 8081.53), ("case30", 576.89)])
def test_opf_meets_matpowers_published_optimum(simulate, case, published):
    controller = {"kind": "opf", "params": {"branch_limit": "power"}}
    cost = simulate(f"pandapower:{case}", time=HOUR, controller=controller).summary["cost_eur"]
    assert cost["energy"] + cost["generation"] == pytest.approx(published, abs=0.01)


@pytest.mark.parametrize("kind", ["mpc", "oracle"])
def test_with_no_stores_the_planners_dispatch_generators_like_opf(simulate, kind):
    assert total(simulate("pandapower:case9", time=HOUR, controller=kind)) == pytest.approx(5296.69, abs=0.01)


def test_a_battery_on_a_meshed_grid_moves_generation_away_from_the_peak(simulate, tmp_path):
    net = pp.networks.case9()
    pp.create_storage(net, 4, 0, max_e_mwh=40, sn_mva=20)
    pp.to_json(net, tmp_path / "grid.json")
    peak = {"kind": "step", "target": "load", "scale": 1.6, "at": "2h", "duration": "1h"}
    keys = {"time": {"step": "1h", "duration": "4h"}, "disturbances": [peak]}
    keys["objective"] = {"wear_eur_per_kwh": 0, "stored_eur_per_kwh": 0.024}
    oracle, opf = (simulate(tmp_path / "grid.json", controller=kind, **keys) for kind in ("oracle", "opf"))
    assert wide(oracle, "storage.p_mw")[2, 0] == pytest.approx(-20, abs=0.01)
    assert total(oracle) < total(opf)
    assert oracle.summary["violation_share"] == 0


@pytest.mark.parametrize("kind", ["mpc", "oracle"])
def test_a_battery_fills_while_power_is_cheap_and_empties_while_it_is_dear(simulate, one_battery, kind):
    # The price after the end of the run must not make `mpc` keep its energy.
    objective = {"import_eur_per_kwh": {"00:00": 0.1, "02:00": 0.5, "04:00": 2.0}, "stored_eur_per_kwh": 0.2}
    time = {"start": "2016-01-11 00:00", "step": "1h", "duration": "4h"}
    result = simulate(one_battery, time=time, objective=objective, controller=kind)
    bought, sold = 50 / 0.95, 100 * 0.95
    best = 0.1 * (200 + bought) + 0.5 * (200 - sold) + 0.02 * (bought + sold) + 0.2 * 50
    assert wide(result, "storage.soc_percent")[[1, 3], 0] == pytest.approx([100, 0], abs=1e-4)
    assert total(result) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_battery_has_one_power_even_where_burning_energy_would_pay(simulate, one_battery, kind):
    objective = {"import_eur_per_kwh": -1, "export_eur_per_kwh": -1, "wear_eur_per_kwh": 0}
    keys = {"time": HOUR, "objective": objective, "forecast": {"horizon": "1h"}}
    result = simulate(one_battery, controller=kind, **keys)
    assert total(result) == pytest.approx(-(100 + 50 / 0.95) - 0.2 * 50, abs=1e-3)


@pytest.mark.parametrize("objective", [{}, TIGHT], ids=["own limits", "tight limits"])
def test_no_controller_beats_the_oracle_and_it_holds_the_limits(simulate, objective):
    keys = {"time": DAY, "objective": objective, "forecast": {"error": 0}}
    results = {kind: simulate(controller=kind, **keys) for kind in ("balance", *KINDS)}
    # With an exact forecast up to the end of the run, `mpc` solves the same problem.
    assert total(results["oracle"]) < min(map(total, results.values())) + 1e-3
    assert total(results["mpc"]) == pytest.approx(total(results["oracle"]), rel=2e-3)
    assert total(results["mpc"]) < total(results["balance"])
    for kind in KINDS:
        assert results[kind].summary["cost_eur"]["penalty"] < 0.01


@pytest.mark.parametrize(("grid", "objective"), [(LV, TIGHT), (MV, {"vm_pu": [0.96, 1.03]})], ids=["LV", "MV"])
def test_with_no_stores_the_linear_programs_find_what_ipopt_finds(simulate, grid, objective):
    keys = {"time": {**NOON, "duration": "30min"}, "objective": objective, "devices": [NO_BATTERIES]}
    oracle, opf = (total(simulate(grid, controller=kind, **keys)) for kind in ("oracle", "opf"))
    assert oracle == pytest.approx(opf, rel=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_planned_zero_exchange_is_zero_on_the_ac_grid(simulate, kind):
    result = simulate(time={"start": "2016-05-02 19:00", "duration": "1h"}, controller=kind)
    assert np.abs(wide(result, "ext_grid.p_mw")).max() < 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_exported_at_a_negative_price(simulate, kind):
    result = simulate(time={**NOON, "duration": "30min"}, objective={"export_eur_per_kwh": -0.05}, controller=kind)
    assert wide(result, "ext_grid.p_mw").min() > -1e-5


@pytest.mark.parametrize("kind", KINDS)
def test_parallel_taps_move_together_to_hold_the_band(simulate, kind):
    keys = {"time": HOUR, "forecast": {"horizon": "2h"}, "objective": {"vm_pu": [1.02, 1.1]}}
    result = simulate(MV, devices=[TAPS, {"target": "sgen", "controllable": False}], controller=kind, **keys)
    first, second = wide(result, "trafo.tap_pos")[0]
    assert first == second < 0
    assert result.summary["violation_share"] == 0


def test_the_tap_path_is_the_cheapest_of_all_paths():
    costs, offsets = np.random.default_rng(1).uniform(0, 3, (6, 4)), np.arange(-1.0, 3)

    def cost(path):
        return costs[np.arange(6), path].sum() + 0.7 * np.abs(np.diff(offsets[list(path)], prepend=0)).sum()

    best = min(map(cost, itertools.product(range(4), repeat=6)))
    assert cost(_cheapest_path(costs, offsets, 0.7)) == pytest.approx(best)


@pytest.mark.parametrize("kind", ["mpc", "oracle"])
def test_a_car_waits_for_the_night_tariff_and_leaves_full(simulate, kind):
    car = {"kind": "ev_charging", "index": 0, "at": "30min", "duration": "7h", "energy_kwh": 22}
    devices = [NO_BATTERIES, {"target": "load", "index": 0, "controllable": True}]
    time = {"start": "2016-01-11 18:00", "step": "1h", "duration": "8h"}
    power = wide(simulate(time=time, devices=devices, disturbances=[car], controller=kind), "charger.p_mw")[:, 0]
    assert power[:4] == pytest.approx(0, abs=1e-9)
    assert power.sum() == pytest.approx(0.022)


@pytest.mark.parametrize(("grid", "table"), [(LV, "sgen"), ("pandapower:case9", "load")])
def test_gradients_match_finite_differences(grid, table):
    made = resolved(grid, time=NOON)
    planner, future = Planner(made.areas()[0], 1), true_future(made)
    point = {key: future[key][0] if key in future else x for key, x in default_state_with_prices(planner.area).items()}
    unused = dict.fromkeys(("charger.early_mw", "charger.cap_mw", "heat_pump.cap_mw"), np.zeros(0))
    plan = planner.initial_plan(as_plan(point | unused), np.ones(1))
    flows, bus = planner.flows(plan), made.grid.bus.rows(made.grid[table].bus[:1])
    limits = np.arange(flows.excess_pu.shape[1])
    of_exchange, of_limits = flows.gradients(0 * limits, limits, bus)
    nudge = 1e-4 * made.grid.supply_mva * (np.arange(len(made.grid[table])) == 0) * (1 if table == "sgen" else -1)
    for key, part in ((f"{table}.p_mw", np.real), (f"{table}.q_mvar", np.imag)):
        up, down = (planner.flows(plan | {key: plan[key] + sign * nudge}) for sign in (1, -1))
        width = 2 * abs(nudge[0])
        assert part(of_exchange[0]) == pytest.approx((up.exchange_mw - down.exchange_mw) / width, abs=1e-4)
        assert part(of_limits[:, 0]) == pytest.approx((up.excess_pu - down.excess_pu)[0] / width, rel=0.01, abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_grid_with_nothing_to_control_costs_what_it_does_anyway(simulate, kind):
    keys = {"grid": "pandapower:case33bw", "time": HOUR}
    assert total(simulate(controller=kind, **keys)) <= total(simulate(controller="none", **keys)) + 1e-3
    keys["grid"] = "pandapower:create_cigre_network_lv"
    assert total(simulate(controller=kind, **keys)) == pytest.approx(total(simulate(controller="none", **keys)))


@pytest.mark.parametrize("kind", KINDS)
def test_each_is_pure(write, kind):
    text = f"grid: {LV}\ntime: {{start: 2016-05-02 11:00, duration: 45min}}\nforecast: {{horizon: 2h}}\n"
    cosim.check_controller(kind, str(write(text)))
