"""Faulty sensors and actuators, and steps that are hard to solve."""

import numpy as np
import pytest
from learners import networks_for
from support import LV, NOON, assert_matches_runpp, resolved, scenario, wide

from cosim.gym import GridEnv, export_policy
from cosim.models.steady_state.model import SteadyModel
from cosim.models.steady_state.ports import before_the_start
from cosim.simulation.environment import Environment
from cosim.simulation.sensors import Sensors

BRIEFLY = {"neural_mpc": {"kind": "neural_mpc", "params": {"horizon": 3, "iterations": 2}}}
COLLAPSE = {"kind": "step", "target": "load", "p_mw": 5, "index": 0, "at": "30min", "duration": "15min"}
controllers = pytest.mark.parametrize("kind", list(SteadyModel.controllers), indirect=True)


@pytest.fixture
def kind(request, tmp_path):
    """A scenario's `controller`. `policy` gets a small network in which every observation bears on every action."""
    if request.param != "policy":
        return BRIEFLY.get(request.param, request.param)
    env = GridEnv(scenario(time=NOON))
    export_policy(env, networks_for(env), tmp_path / "policy.onnx")
    return {"kind": "policy", "model": str(tmp_path / "policy.onnx")}


def readings(faults, key="bus.vm_pu", step="15min", steps=96):
    """What is seen of each step, when the true voltage of step k is 1 + k / 1000."""
    made = resolved(time={"start": "2016-06-01", "step": step, "duration": "30d"}, disturbances=faults)
    environment, sensors, previous = Environment(made), Sensors(made.grid, 0.25), before_the_start(made.grid)
    seen = []
    for k in range(steps):
        previous["bus.vm_pu"] = np.full(15, 1 + k / 1000)
        seen.append(sensors.read(environment.conditions(k).values, previous)[key])
    return np.array(seen)


def sensor(fault, **keys):
    return {"kind": "sensor", "target": "bus", "fault": fault, **keys}


TRUE = 1 + np.arange(96) / 1000
DURING = (np.arange(96) >= 8) & (np.arange(96) < 20)


def test_sensor_noise_has_its_sigma_and_no_memory():
    error = readings([sensor("noise", sigma=0.003)], steps=1000) - readings([], steps=1000)
    assert (error.mean(), error.std()) == (pytest.approx(0, abs=1e-4), pytest.approx(0.003, rel=0.03))
    assert abs(np.corrcoef(error[1:].ravel(), error[:-1].ravel())[0, 1]) < 0.03
    noise = sensor("noise", sigma=0.02, target="load", relative=True, index=[0, 1, 2])
    share = readings([noise], "load.p_mw", steps=1000)[:, :3] / readings([], "load.p_mw", steps=1000)[:, :3]
    assert share.std() == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize(
    ("fault", "during"),
    [
        (sensor("bias", value=0.03), TRUE + 0.03),
        (sensor("drift", value=0.004, per="2h"), TRUE + 0.0005 * (np.arange(96) - 8)),
        (sensor("stuck"), TRUE[7]),
        (sensor("stuck", value=0), 0),
        (sensor("dropout"), np.nan),
    ],
)
def test_a_sensor_fault_shows_what_it_should_and_only_there(fault, during):
    seen = readings([fault | {"index": 5, "at": "2h", "duration": "3h"}])
    np.testing.assert_allclose(seen[:, 5], np.where(DURING, during, TRUE))
    np.testing.assert_allclose(seen[:, 4], TRUE)


def test_only_a_reported_outage_is_seen():
    outage = {"kind": "outage", "target": "line", "at": "2h", "duration": "3h"}
    seen = readings([outage | {"index": 1}, outage | {"index": 2, "reported": False}], "line.in_service")
    assert np.array_equal(seen[:, 1], ~DURING)
    assert seen[:, 2].all()


def test_a_sensor_fault_misleads_the_controller_but_is_not_recorded(simulate):
    keys = {"time": {"duration": "1h"}, "controller": "balance"}
    misled = simulate(disturbances=[sensor("bias", target="load", index=0, value=0.01)], **keys)
    assert np.array_equal(wide(misled, "load.p_mw"), wide(simulate(**keys), "load.p_mw"))
    assert wide(misled, "ext_grid.p_mw") == pytest.approx(-0.01, abs=2e-4)


CHARGE = """
from agents import *
class Charge(Controller):
    def step(self, state, observation, inbox):
        on = observation.time_s % 86400 >= 9.5 * 3600
        return Decision(setpoints={"storage.p_mw": 0.01 if on else -0.002, "sgen.q_mvar": 0.005 * on})
"""


@pytest.mark.parametrize("step", ["15min", "1min"])
def test_a_lagging_actuator_follows_an_exponential_at_any_step_length(simulate, write, step):
    faults = [
        {"kind": "actuator", "fault": "lag", "target": t, "tau": "20min", "at": "15min"} for t in ("sgen", "storage")
    ]
    result = simulate(time={**NOON, "step": step}, disturbances=faults, controller=f"{write(CHARGE, 'c.py')}:Charge")
    hours = int(step[:-3]) / 60
    rise_h = 1.5 - (1 - np.exp(-4.5)) / 3
    assert wide(result, "storage.p_mw")[:, 0].sum() * hours == pytest.approx(-0.002 * 2 + 0.012 * rise_h)
    assert wide(result, "sgen.q_mvar")[:, 0].sum() * hours == pytest.approx(0.005 * rise_h)


def test_a_stuck_actuator_keeps_its_power_within_its_limits(simulate, write):
    stuck = {"kind": "actuator", "fault": "stuck", "target": "storage", "index": 3, "at": "15min", "duration": "12h"}
    result = simulate(
        time={**NOON, "duration": "13h"}, disturbances=[stuck], controller=f"{write(CHARGE, 'c.py')}:Charge"
    )
    power = wide(result, "storage.p_mw")
    assert power[:34, 3] == pytest.approx(-0.002)
    assert power[36:49, 3] == pytest.approx(0)
    assert (power[49, 3], power[2, 0]) == (0.01, 0.01)


@controllers
def test_a_step_that_diverges_is_nan_counted_charged_and_logged_and_the_next_is_right(simulate, kind):
    # `reconfigure` would shed the load if it saw it. With this period, it decides just after the step that diverges.
    controller = {"kind": kind, "period": "45min"} if kind == "reconfigure" else kind
    result = simulate(time=NOON, disturbances=[COLLAPSE], controller=controller)
    summary, events = result.summary, result.table("events")
    for key in ("bus.vm_pu", "line.loading_percent", "load.p_mw", "sgen.p_mw", "ext_grid.p_mw"):
        assert np.isnan(wide(result, key)).all(axis=1).tolist() == [step == 2 for step in range(8)]
    assert (summary["status"], summary["steps_diverged"]) == ("ok", 1)
    assert summary["violation_share"] >= 1 / 8
    assert summary["cost_eur"]["unserved"] == pytest.approx(10 * 250 * wide(result, "load.p_demand_mw")[2].sum())
    assert events[events.kind == "diverged"].time.tolist() == [result.table("price").time[2]]
    assert np.array_equal(*wide(result, "storage.soc_percent")[1:3])
    assert_matches_runpp(result, 3)


def test_reconfigure_sheds_a_load_with_which_the_step_would_diverge_and_restores_it_afterwards(simulate):
    result = simulate(time=NOON, disturbances=[COLLAPSE], controller="reconfigure")
    assert result.summary["steps_diverged"] == 0
    assert np.isnan(wide(result, "bus.vm_pu")).sum(axis=1).tolist() == [0, 0, 3, 0, 0, 0, 0, 0]
    assert (wide(result, "load.p_mw")[:, 0] == 0).tolist() == [step == 2 for step in range(8)]


@controllers
@pytest.mark.parametrize("reported", [True, False])
def test_buses_that_are_cut_off_are_nan_and_their_load_is_unserved(simulate, kind, reported):
    outage = {"kind": "outage", "target": "line", "index": 2, "at": "30min", "duration": "30min", "reported": reported}
    result = simulate(time=NOON, disturbances=[outage], controller=kind)
    grid, dead = resolved().grid, np.isnan(wide(result, "bus.vm_pu"))
    assert np.flatnonzero(dead.any(axis=1)).tolist() == [2, 3]
    assert sorted(grid.bus.index[dead[2]]) == [5, 6, 7, 12, 14]
    cut = {table: dead[2][grid.bus.rows(grid[table].bus)] for table in ("load", "sgen", "storage")}
    assert not any(wide(result, f"{table}.p_mw")[2:4, rows].any() for table, rows in cut.items())
    assert result.summary["energy_kwh"]["unserved"] == pytest.approx(
        250 * wide(result, "load.p_demand_mw")[2:4, cut["load"]].sum()
    )
    assert result.table("events").query("source == 'grid'").kind.tolist() == ["cut_off", "restored"]
    assert np.isfinite(wide(result, "storage.soc_percent")).all()
    for step in (2, 4):
        assert_matches_runpp(result, step)


@controllers
def test_controllers_survive_losing_the_transformer_and_every_sensor(simulate, kind):
    blind = [
        sensor("dropout", target=target, at="15min", duration="1h")
        for target in ("bus", "load", "sgen", "storage", "line")
    ]
    outage = {"kind": "outage", "target": "trafo", "at": "1h", "duration": "30min"}
    result = simulate(time=NOON, disturbances=[*blind, outage], controller=kind)
    assert result.summary["steps_diverged"] == 0
    assert np.isfinite(wide(result, "storage.p_mw")).all()
    assert np.isnan(wide(result, "bus.vm_pu")[4, 1:]).all()
    assert_matches_runpp(result, 7)


@pytest.mark.parametrize("target", ["sgen", "storage"])
def test_a_device_that_is_out_gives_nothing_and_is_not_counted_as_curtailed(simulate, target):
    outage = {"kind": "outage", "target": target, "index": 1, "at": "15min", "duration": "30min", "reported": False}
    result = simulate(LV, time=NOON, disturbances=[outage], controller="local")
    assert (wide(result, f"{target}.p_mw")[:4, 1] == 0).tolist() == [False, True, True, False]
    assert result.summary["energy_kwh"]["curtailed"] == 0


def test_steep_curves_on_a_weak_grid_settle_within_the_step(simulate):
    add = [{"kind": "pv", "share": 1, "p_mw": 2.5}]
    time = {"start": "2016-06-23 04:00", "duration": "14h"}
    result = simulate("pandapower:case33bw", add=add, time=time, controller="local")
    vm = wide(result, "bus.vm_pu")[:, 1:]
    limit = 2.5 * np.interp(vm, [1.06, 1.1], [1, 0])
    assert result.summary["steps_diverged"] == 0
    assert (limit < wide(result, "sgen.p_available_mw") - 0.01).any()
    np.testing.assert_allclose(
        wide(result, "sgen.p_mw"), np.minimum(wide(result, "sgen.p_available_mw"), limit), atol=1e-4
    )


@controllers
def test_a_disturbance_changes_no_action_before_its_onset_except_the_oracles(simulate, kind):
    keys = {"time": {"start": "2016-01-26 04:00", "duration": "3h"}, "controller": kind}
    later = [
        {"kind": "step", "target": "load", "scale": 5, "at": "2h"},
        {"kind": "price_spike", "scale": 3, "at": "2h"},
    ]
    calm, hit = simulate(**keys), simulate(disturbances=later, **keys)
    same = [
        np.array_equal(wide(calm, key)[:8], wide(hit, key)[:8]) for key in ("storage.p_mw", "sgen.p_mw", "sgen.q_mvar")
    ]
    assert all(same) == (kind != "oracle")
    assert calm.summary["digest"] != hit.summary["digest"]
