"""`tracking` in runs of a few minutes, in steps of one second."""

import numpy as np
import pytest
from support import resolved, wide

import cosim
from cosim.batch.tables import Tables
from cosim.core.errors import InputError
from cosim.simulation.notes import notes

CLOUDS = [{"kind": "clouds", "at": f"{at}s", "duration": "40s", "depth": 0.6, "crossing": "20s"} for at in (30, 130)]
WEATHER = [*CLOUDS, {"kind": "load_noise", "sigma": 0.1, "tau": "2min"}]
SLOW = [
    {"kind": "actuator", "fault": "lag", "target": "storage", "tau": "8s"},
    {"kind": "actuator", "fault": "lag", "target": "sgen", "tau": "3s"},
    {"kind": "degrade", "target": "storage", "efficiency": 0.85},
]
KEYS = {
    "time": {"start": "2016-08-09 12:00", "duration": "4min", "step": "1s"},
    "objective": {"schedule_mw": -0.08, "deviation_eur_per_kwh": 1},
    "disturbances": WEATHER + SLOW,
    "controller": "tracking",
}


def pi(**gains):
    return {"kind": "tracking", "params": {"follower": "pi", **gains}}


def deviation_kwh(run):
    """After the start, in which slow devices come up from zero."""
    return run.table("schedule").deviation_mw[20:].sum() / 3.6


@pytest.fixture(scope="module")
def tracked(simulate):
    return simulate(**KEYS)


@pytest.fixture(scope="module")
def planned_kwh(simulate):
    return deviation_kwh(simulate(**KEYS | {"controller": {"kind": "mpc", "period": "15min"}}))


def test_with_slow_devices_it_deviates_far_less_than_its_planner_and_less_than_pi(simulate, tracked, planned_kwh):
    gains = {"kp": 2, "ki_per_s": 0.5}, {"kp": 2, "ki_per_s": 0.25, "feed_forward": 1}
    pi_kwh = [deviation_kwh(simulate(**KEYS | {"controller": pi(**each)})) for each in gains]
    assert max(pi_kwh) < planned_kwh / 5 and deviation_kwh(tracked) < 0.7 * min(pi_kwh)
    assert tracked.summary["violation_share"] == 0


def test_with_devices_that_answer_at_once_hardly_any_deviation_is_left(simulate, planned_kwh):
    assert deviation_kwh(simulate(**KEYS | {"disturbances": WEATHER})) < planned_kwh / 200


def test_it_identifies_the_time_constants_and_plans_anew_when_an_order_comes(simulate):
    order = {"kind": "redispatch", "min_p_mw": -0.02, "at": "200s"}
    run = simulate(**KEYS | {"disturbances": [*WEATHER, *SLOW, order]})
    signal = run.table("signal")
    assert signal.time.nunique() == 2
    last = signal[signal.time == signal.time.max()]
    for name, tau_s in (("storage.time_constant_s", 8), ("sgen.time_constant_s", 3)):
        np.testing.assert_allclose(last.value[last.name == name], tau_s, rtol=0.15)
    assert wide(run, "ext_grid.p_mw")[215:].min() > -0.021


@pytest.mark.parametrize(
    "keys",
    [
        {"network": {"loss": 0.2}},
        {"network": {"delay": "1200ms"}},
        {"metering": {"measured": "devices", "delay": "2s", "model_error": 0.15}},
        {"controller": {"kind": "tracking", "period": "3s"}},
        {"disturbances": [*WEATHER, *SLOW, {"kind": "actuator", "fault": "stuck", "target": "storage", "index": 0}]},
        {"disturbances": [*WEATHER, {"kind": "sensor", "fault": "dropout", "target": "ext_grid", "at": "1min"}]},
        {"phases": 3},
    ],
    ids=["loss", "delay", "metering", "period", "stuck", "no meter", "three-phase"],
)
def test_it_still_follows_when_things_go_wrong(simulate, planned_kwh, keys):
    run = simulate(**KEYS | {"time": KEYS["time"] | {"duration": "100s"}} | keys)
    assert deviation_kwh(run) < planned_kwh / 8 and run.summary["violation_share"] == 0


def test_a_schedule_beyond_the_transformers_limit_gives_way_to_it_and_wastes_no_stored_energy(simulate):
    devices = [{"target": "trafo", "max_loading_percent": 40}]
    run = simulate(**KEYS | {"devices": devices, "disturbances": WEATHER})
    loading = wide(run, "trafo.loading_percent")
    assert run.summary["violation_share"] == 0 and np.median(loading) > 39
    curtailed_mw = (wide(run, "sgen.p_available_mw") - wide(run, "sgen.p_mw")).sum(axis=1)
    assert np.minimum(curtailed_mw, -wide(run, "storage.p_mw").sum(axis=1)).max() < 1e-4


def highest_vm_pu(simulate, schedule_mw, disturbances):
    """In each step of a sunny noon on Baran and Wu's feeder, whose lines have more impedance than its model."""
    keys = cosim.load_scenario("ieee33-solar").model_dump(mode="json", include={"grid", "add", "devices"})
    keys |= {"time": {"start": "2016-05-04 11:30", "duration": "90s", "step": "1s"}}
    keys |= {"objective": {"vm_pu": [0.95, 1.05], "schedule_mw": schedule_mw, "deviation_eur_per_kwh": 1}}
    keys |= {"disturbances": [*disturbances, WEATHER[-1], {"kind": "degrade", "target": "line", "impedance": 1.15}]}
    return wide(simulate(**keys, controller="tracking"), "bus.vm_pu").max(axis=1)


def test_it_holds_the_voltage_band_on_lines_that_it_has_wrong(simulate):
    vm_pu = highest_vm_pu(simulate, -3.3, [])
    assert vm_pu[0] > 1.053 and 1.048 < vm_pu[5:].max() < 1.0501


def test_it_holds_the_voltage_band_with_reactive_power_that_is_slow(simulate):
    cloud = {"kind": "clouds", "at": "30s", "duration": "40s", "depth": 0.5, "crossing": "30s"}
    assert 1.04 < highest_vm_pu(simulate, -2.7, [*SLOW, cloud]).max() < 1.05


def test_without_a_schedule_it_does_not_spend_stored_energy_to_keep_up_an_export(simulate):
    devices = [{"target": "storage", "soc_percent": 100}]
    objective = {"export_eur_per_kwh": 0.01}
    run = simulate(**KEYS | {"objective": objective, "devices": devices, "disturbances": [CLOUDS[0] | {"depth": 1}]})
    exchange_mw, battery_mw = wide(run, "ext_grid.p_mw")[:, 0], wide(run, "storage.p_mw").sum(axis=1)
    assert exchange_mw[10] < -0.05 and abs(battery_mw[10]) < 1e-6
    assert abs(exchange_mw[65]) < 2e-4 and battery_mw[65] < -0.01


def test_it_gives_the_same_digest_in_another_process(simulate, tracked):
    run = simulate(**KEYS | {"controller": {"kind": "tracking", "transport": "zmq", "timeout": "5min"}})
    assert run.summary["digest"] == tracked.summary["digest"]


@pytest.mark.parametrize(
    ("kind", "speed", "noted"), [("tracking", 1, False), ("tracking", 4, True), ("balance", 4, False)]
)
def test_a_real_device_that_would_miss_its_setpoints_gets_a_note(kind, speed, noted):
    battery = {"name": "battery", "protocol": "sunspec", "connect": "127.0.0.1:502", "element": "storage.0"}
    found = notes(resolved(**KEYS | {"controller": kind, "realtime": {"speed": speed}, "hardware": [battery]}))
    assert any("battery is written to only every 1 s" in note for note in found) == noted


def test_a_study_shows_the_deviation_only_if_there_is_one(tmp_path):
    keys = {"grid": "pandapower:case33bw", "time": {"duration": "1h"}, "controller": "local"}
    for name, objective in (("with", KEYS["objective"]), ("without", {})):
        study = cosim.run_study({"scenario": keys | {"objective": objective}}, tmp_path / name, workers=1)
        assert ("Off the schedule, kWh" in Tables(study).metrics.values()) == (name == "with")


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"follower": "pid"}, "must be adaptive or pi"),
        ({"kp": 2}, "add `follower: pi`"),
        ({"follower": "pi", "ki_per_s": -1}, "must be a number from 0"),
    ],
)
def test_wrong_parameters_are_refused(params, message):
    with pytest.raises(InputError, match=message):
        resolved(controller={"kind": "tracking", "params": params})
