import numpy as np
import pandapower as pp
import pytest
from support import LV, MV, NOON, assert_matches_runpp, resolved, wide

from agents.devices.inverter import within_rating
from agents.grid.state import default_state
from agents.limits import make_safe
from agents.powerflow import derivatives
from agents.powerflow.flow import flows_by_topology
from agents.safety import sparse

KINDS = ["balance", "objectnet"]
SUMMER_NOON = {"start": "2016-06-13 13:00", "duration": "15min"}


def lost_kwh(result):
    return result.summary["energy_kwh"]["curtailed"] + result.summary["energy_kwh"]["losses"]


def not_held(result):
    events = result.table("events")
    return events[events.kind == "limit_not_held"]


def with_pv(grid, buses, p_mw, profile):
    add, devices = [{"kind": "pv", "buses": buses, "p_mw": p_mw}], [{"target": "load", "profile": profile}]
    return {"grid": f"pandapower:{grid}", "time": SUMMER_NOON, "add": add, "devices": devices}


def radial_line(tmp_path, change):
    """A 20 kV line with a limit of 3.46 MVA, which feeds bus 1."""
    net = pp.create_empty_network()
    pp.create_buses(net, 2, 20.0)
    pp.create_ext_grid(net, 0)
    pp.create_line_from_parameters(net, 0, 1, 2.0, 0.2, 0.1, 0.0, 0.1)
    change(net)
    pp.to_json(net, tmp_path / "grid.json")
    return tmp_path / "grid.json"


def test_balance_cancels_the_exchange_while_the_batteries_can(simulate):
    result = simulate(time={"start": "2016-08-13 03:00", "duration": "5h"}, controller="balance")
    assert np.abs(wide(result, "ext_grid.p_mw")).max() < 1e-6
    assert np.abs(wide(result, "storage.p_mw")).sum(axis=1).min() > 1e-4


def test_an_overload_is_curtailed_to_the_limit_and_no_further(simulate):
    result = simulate(time={"start": "2016-08-13 08:00", "duration": "8h"}, controller="balance")
    curtailing = (wide(result, "sgen.p_available_mw") - wide(result, "sgen.p_mw")).sum(axis=1) > 1e-9
    assert curtailing.sum() > 4
    assert wide(result, "trafo.loading_percent")[curtailing] == pytest.approx(99.99, abs=0.01)
    assert wide(result, "storage.soc_percent")[curtailing] == pytest.approx(100)


@pytest.mark.parametrize("kind", KINDS)
def test_a_voltage_is_held_by_reactive_power_before_any_curtailment(simulate, kind):
    keys = {"time": {"start": "2016-12-24 00:00", "duration": "2d"}}
    assert simulate(MV, **keys).summary["violation_share"] > 0
    result = simulate(MV, controller=kind, **keys)
    assert result.summary["violation_share"] == 0
    assert result.summary["energy_kwh"]["curtailed"] < 1e-6
    assert_matches_runpp(result, int(wide(result, "bus.vm_pu").max(axis=1).argmax()))


def test_a_band_that_reactive_power_cannot_hold_is_held_by_curtailment(simulate):
    objective = {"vm_pu": [0.9, 1.0251], "max_loading_percent": 60}
    result = simulate(LV, time={**NOON, "duration": "4h"}, controller="balance", objective=objective)
    assert result.summary["violation_share"] == 0
    assert result.summary["energy_kwh"]["curtailed"] > 10


@pytest.mark.parametrize(
    "keys",
    [
        with_pv("create_cigre_network_lv", [24, 35, 37, 40, 42, 43], 0.13, "lv_semiurb4"),
        with_pv("create_cigre_network_mv", [5, 9, 11, 14], 8.0, "mv_semiurb"),
        with_pv("case33bw", [16, 17, 24, 32], 5.0, "mv_rural"),
        {"grid": "pandapower:case30"},
        {"grid": "pandapower:case39", "objective": {"max_loading_percent": 80}},
        {"grid": "pandapower:case118"},
    ],
    ids=lambda keys: keys["grid"],
)
def test_the_limits_that_the_optimal_power_flow_holds_are_held_with_as_little_energy(simulate, keys):
    idle, best = simulate(**keys).summary, simulate(**keys, controller="opf")
    assert idle["violation_share"] == 1
    for kind in KINDS:
        result = simulate(**keys, controller=kind)
        assert result.summary["violation_share"] == best.summary["violation_share"]
        assert result.summary["cost_eur"]["penalty"] <= 1.01 * best.summary["cost_eur"]["penalty"] + 0.01
        assert lost_kwh(result) <= 1.02 * lost_kwh(best)
        assert len(not_held(result)) > 0 if result.summary["violation_share"] else not_held(result).empty
        assert_matches_runpp(result, 0)


def test_a_feeder_with_hundreds_of_inverters_is_held_with_as_little_energy(simulate):
    keys = with_pv("case33bw", list(range(1, 33)), 0.2, "mv_rural")
    keys["add"] *= 9
    result, best = (simulate(**keys, controller=kind) for kind in ("balance", "opf"))
    assert best.summary["energy_kwh"]["curtailed"] > 10
    assert result.summary["violation_share"] == 0
    assert lost_kwh(result) <= 1.02 * lost_kwh(best)


@pytest.mark.parametrize("kind", KINDS)
def test_reactive_power_relieves_an_overload_that_loads_cause(simulate, tmp_path, kind):
    def change(net):
        pp.create_load(net, 1, 3.0, 2.5)
        pp.create_sgen(net, 1, 0.0, sn_mva=3.0)

    grid = radial_line(tmp_path, change)
    assert simulate(grid).summary["loading_percent"]["max"] > 110
    assert simulate(grid, controller=kind).summary["violation_share"] == 0


def test_a_charger_waits_as_far_as_the_line_needs(simulate, tmp_path):
    cars = {"kind": "ev_charging", "index": 0, "at": "0s", "duration": "8h", "energy_kwh": 4000, "power_kw": 2000}
    result = simulate(
        radial_line(tmp_path, lambda net: pp.create_load(net, 1, 2.5)),
        controller="balance",
        devices=[{"target": "load", "controllable": True}],
        disturbances=[cars],
    )
    assert wide(result, "line.loading_percent")[0, 0] == pytest.approx(99.99, abs=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_a_limit_that_cannot_be_held_is_named_and_does_not_spoil_the_others(simulate, tmp_path, kind):
    def change(net):
        pp.create_load(net, 1, 5.0)
        pp.create_line_from_parameters(net, 0, far := pp.create_bus(net, 20.0), 2.0, 0.2, 0.1, 0.0, 0.1)
        pp.create_sgen(net, far, 5.0, sn_mva=5.0)

    result = simulate(radial_line(tmp_path, change), controller={"kind": kind, "agents": 1 + (kind == "objectnet")})
    loading = wide(result, "line.loading_percent")[0]
    assert loading[1] == pytest.approx(99.99, abs=0.05)
    (event,) = not_held(result).itertuples()
    assert (event.target, event.index) == ("line", 0)
    assert event.detail == f"loading_percent is expected at {loading[0]:.5g}, above its limit of 100"


def test_a_plan_whose_power_flow_diverges_is_curtailed_to_one_that_holds(simulate):
    keys = with_pv("case33bw", [17], 90.0, "mv_rural")
    assert simulate(**keys).summary["steps_diverged"] == 1
    result = simulate(**keys, controller="balance")
    assert (result.summary["steps_diverged"], result.summary["violation_share"]) == (0, 0)
    assert lost_kwh(result) <= 1.02 * lost_kwh(simulate(**keys, controller="opf"))


def test_a_collapse_that_no_device_can_prevent_is_named(simulate):
    result = simulate(
        "pandapower:case33bw", controller="balance", disturbances=[{"kind": "step", "target": "load", "scale": 5}]
    )
    assert not_held(result).detail.tolist() == ["no set-points were found for which the power flow has a solution"]


def test_a_generator_without_a_cost_keeps_its_set_points(simulate, tmp_path):
    result = simulate(radial_line(tmp_path, lambda net: pp.create_gen(net, 1, 4.0, 1.004)), controller="balance")
    assert (wide(result, "gen.p_mw")[0, 0], wide(result, "gen.vm_pu")[0, 0]) == pytest.approx((4.0, 1.004))
    assert not_held(result).target.tolist() == ["line"]


def test_an_engine_that_is_off_is_not_started_into_an_overvoltage(simulate, tmp_path):
    def change(net):
        net.ext_grid.vm_pu = 1.0499
        pp.create_sgen(net, 1, 0.0, min_p_mw=0.5, max_p_mw=1.0, min_q_mvar=0, max_q_mvar=0, controllable=True)
        pp.create_poly_cost(net, 0, "sgen", 50.0)
        pp.create_load(net, 1, -0.5)

    idle, result = (simulate(radial_line(tmp_path, change), controller=kind) for kind in ("none", "balance"))
    assert wide(result, "sgen.p_mw")[0, 0] == 0
    assert 0 < result.summary["cost_eur"]["penalty"] == pytest.approx(idle.summary["cost_eur"]["penalty"])


def test_agents_are_no_dearer_than_no_control_on_a_grid_with_priced_generators(simulate):
    keys = {"add": [{"kind": "battery", "share": 0.05, "p_mw": 20}], "time": {"duration": "4h", "step": "1h"}}
    idle, agents = (simulate("pandapower:case118", controller=k, **keys).summary for k in ("none", "objectnet"))
    assert agents["violation_share"] == 0
    assert agents["cost_eur"]["total"] < idle["cost_eur"]["total"] - idle["cost_eur"]["penalty"]


def test_the_last_small_excess_of_a_generators_reactive_power_is_removed_too(simulate):
    keys = {"add": [{"kind": "pv", "share": 0.1, "p_mw": 150}], "disturbances": [{"kind": "load_noise", "sigma": 0.1}]}
    time = {"start": "2016-06-10 00:00", "duration": "1d", "step": "1h"}
    result = simulate("pandapower:case118", time=time, controller="objectnet", **keys)
    assert result.summary["violation_share"] == 0


def random_plan(made, random):
    grid = made.grid
    available = random.uniform(0, 1, len(grid.sgen)) * grid.sgen.sn_mva
    return default_state(grid) | {
        "load.p_mw": random.uniform(0, 2.5) * made.net.load.p_mw.to_numpy(),
        "load.q_mvar": random.uniform(0, 2.5) * made.net.load.q_mvar.to_numpy(),
        "sgen.p_available_mw": available,
        "sgen.p_mw": available,
        "sgen.q_mvar": random.uniform(-0.44, 0.44, len(grid.sgen)) * grid.sgen.sn_mva,
        "storage.p_mw": random.uniform(-1, 1, len(grid.storage)) * grid.storage.sn_mva,
    }


@pytest.mark.parametrize(("grid", "p_mw"), [("create_cigre_network_lv", 0.05), ("case33bw", 2.0), ("case30", 15.0)])
def test_the_result_never_has_a_higher_penalty_than_the_plan(grid, p_mw):
    add = [{"kind": "pv", "share": 0.3, "p_mw": p_mw}, {"kind": "battery", "share": 0.1, "p_mw": p_mw}]
    made, random = resolved(f"pandapower:{grid}", add=add, time=SUMMER_NOON), np.random.default_rng(0)
    flows, ratios = flows_by_topology(made.grid), []

    def penalty(point):
        p, q = within_rating(
            made.grid.sgen, np.minimum(point["sgen.p_mw"], point["sgen.p_available_mw"]), point["sgen.q_mvar"]
        )
        s, v = (flow := flows(point)).solve(point | {"sgen.p_mw": p, "sgen.q_mvar": q})
        return np.inf if v is None else flow.limits.eur_per_h @ flow.excess(s, v).clip(min=0)

    for plan in (random_plan(made, random) for _ in range(15)):
        before, after = penalty(plan), penalty(plan | make_safe(made.areas()[0], flows, plan))
        assert after <= before
        ratios += [after / before] if 0 < before < np.inf else []
    assert len(ratios) > 5 and np.median(ratios) < 0.9


def test_the_gradients_of_the_limits_are_those_of_the_power_flow():
    made = resolved("pandapower:case33bw", add=[{"kind": "pv", "share": 0.3, "p_mw": 0.5}], time=SUMMER_NOON)
    plan = random_plan(made, np.random.default_rng(1))
    flow = flows_by_topology(made.grid)(plan)
    s, v = flow.solve(plan)
    every = np.flatnonzero(~flow.limits.regulated)
    gradients = derivatives.by_injections(flow, v, derivatives.of_limits(flow, v, every), s)
    change = 1e-5 * np.random.default_rng(2).normal(size=(len(s), 2)).view(complex).ravel()
    moved = [flow.excess(s + ds, flow.voltages(s + ds, flow.held(plan), v, 1e-14)) for ds in (change, -change)]
    np.testing.assert_allclose((change @ gradients).real, (moved[0] - moved[1])[every] / 2, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("shift_degree", [0, 150])
def test_the_sparse_program_has_a_transformers_losses_whatever_its_phase_shift(tmp_path, shift_degree):
    net = pp.create_empty_network()
    pp.create_buses(net, 2, [20.0, 0.4])
    pp.create_ext_grid(net, 0)
    pp.create_transformer_from_parameters(net, 0, 1, 0.4, 20.0, 0.4, 1.2, 6.0, 0.0, 0.0, shift_degree)
    pp.create_load(net, 1, 0.02, 0.01)
    pp.to_json(net, tmp_path / "grid.json")
    pp.runpp(net, numba=False)
    grid = resolved(tmp_path / "grid.json").grid
    hessian = sparse._loss_hessian(flows_by_topology(grid)(default_state(grid)))

    magnitude, angle = 1 - net.res_bus.vm_pu[1], np.radians(net.res_bus.va_degree[1] + shift_degree)
    assert hessian.diagonal()[0] * (magnitude**2 + angle**2) / 2 == pytest.approx(net.res_trafo.pl_mw[0], rel=0.01)
