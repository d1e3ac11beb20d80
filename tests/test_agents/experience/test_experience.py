"""The loop of `experience`, and the networks and the index under it."""

import re

import numpy as np
import pytest
from support import LV, MV, resolved, wide

import cosim
from agents.devices.battery import energy_after_mwh
from agents.experience.context_estimator import noise_model_of, weights_of
from agents.experience.index import Index
from agents.experience.parameter_tracker import ParameterTracker
from agents.experience.plant import ContextPlant
from agents.grid.state import default_state
from agents.learning.experience import training
from agents.learning.experience.synthetic_data import TASKS, errors
from agents.powerflow.degradation import degraded

NOISE = [{"kind": "sensor", "fault": "noise", "target": "bus", "sigma": 0.003}] + [
    {"kind": "sensor", "fault": "noise", "target": target, "quantity": quantity, "sigma": 0.02, "relative": True}
    for target, quantity in (("load", "p_mw"), ("storage", "p_mw"), ("line", "pl_mw"), ("line", "loading_percent"))
]
FIXED = {"kind": "objectnet", "agents": 1}
FADE = {"kind": "degrade", "target": "storage", "capacity": 0.4, "at": "30min"}


def keys(*changes, start="2016-08-13 09:00", duration="2h", trial_h=4, **controller):
    controller = {"kind": "experience", "agents": 1, "params": {"trial_h": trial_h}} | controller
    time = {"start": start, "duration": duration}
    return {"time": time, "disturbances": [*NOISE, *changes], "controller": controller}


def said(result, kind):
    events = result.table("events")
    return events.detail[(events.source == "agent") & (events.kind == kind)].tolist()


def found(result, quantity):
    """The lowest and the highest value that the last notice of it gives."""
    detail = [text for text in said(result, "notice") if f"the {quantity} of" in text][-1]
    values = re.findall(r"\d+\.\d\d", detail.partition(", and was")[0])
    return [float(values[0]), float(values[-1])]


def test_dhp_teaches_a_network_to_follow_jumps(monkeypatch):
    for name, value in {"ELEMENTS": 200, "VALIDATION_ELEMENTS": 10, "VALIDATIONS": 1, "BATCH": 128}.items():
        monkeypatch.setattr(training, name, value)
    monkeypatch.setattr(training, "RULES", training.RULES[:1])
    weights, lesson = training.train_task(line := TASKS["line"], 0, 120), line.draw(np.random.default_rng(5), 50)
    untrained = weights | {"line.2.weight": 0 * weights["line.2.weight"], "line.2.bias": np.full(2, -0.4)}
    after, before = (
        np.abs(errors(line.subject, noise_model_of(each, "line"), lesson)).mean() for each in (weights, untrained)
    )
    assert after < 0.6 * before


@pytest.mark.parametrize("count", [1, 2, 49, 3000])
def test_the_index_finds_what_reading_every_entry_finds(count):
    rng = np.random.default_rng(count)
    index = Index(points := rng.random((count, 8)).round(1))
    for query in rng.normal(0.5, 0.6, (40, 8)):
        (rows, distances), every = index.nearest(query, 3), np.linalg.norm(points - query, axis=1)
        np.testing.assert_allclose([distances, every[rows]], [np.sort(every)[:3]] * 2)


def test_noise_a_glitch_and_stuck_sensors_change_nothing(simulate):
    faults = [
        {
            "kind": "sensor",
            "fault": "bias",
            "target": "line",
            "quantity": "pl_mw",
            "value": 3,
            "relative": True,
            "at": "1h",
            "duration": "15min",
        },
        {"kind": "sensor", "fault": "stuck", "target": "line", "quantity": "pl_mw", "index": 9, "at": "3h"},
        {"kind": "sensor", "fault": "stuck", "target": "line", "index": 2, "value": 0, "at": "3h"},
        {"kind": "sensor", "fault": "stuck", "target": "storage", "index": 0, "at": "2h"},
        {"kind": "price_spike", "scale": 2, "at": "2h", "duration": "2h"},
    ]
    settings = keys(*faults, start="2016-01-27 15:00", duration="6h", trial_h=4)
    ours, fixed = simulate(**settings), simulate(**settings | {"controller": FIXED})
    assert not said(ours, "notice") and len(said(ours, "install")) == 1
    assert ours.summary["digest"] == fixed.summary["digest"]


def surveyed(ways, capacity, efficiency=0.95):
    """The plant model after each of five batteries has moved these ways by 1 %, worn like this."""
    area = resolved(controller=FIXED).areas()[0]
    survey, storage, picture = (
        ParameterTracker(area, weights_of(), "network"),
        area.grid.storage,
        default_state(area.grid),
    )
    state, worn = survey.initial_state(picture), degraded(storage, np.full(5, capacity), np.full(5, efficiency))
    for way, true in [*((way, storage) for way in (1, -1) * 10), *((way, worn) for way in ways)]:
        p_mw = 0.04 * way * storage.max_e_mwh
        soc = 50 + 100 * energy_after_mwh(true, 0.0, p_mw, 0.25) / true.max_e_mwh
        read = {"storage.p_mw": p_mw, "storage.soc_percent": soc}
        survey._read_batteries(state, {"storage.soc_percent": np.full(5, 50.0)}, read, True)
    return survey.plant(state, picture, ContextPlant.of(area.grid), False)


def test_one_reading_is_believed_only_of_batteries_that_fade_together():
    assert surveyed([-1], [0.6, 0.6, 0.6, 0.6, 1]).capacity == pytest.approx([0.6, 0.6, 0.6, 0.6, 1], abs=0.06)
    assert surveyed([-1], [0.6, 1, 1, 1, 1]).capacity[0] > 0.7


def test_a_battery_is_not_thought_inefficient_until_it_has_charged():
    assert surveyed([-1] * 8, 1.0, 0.7).efficiency == pytest.approx(0.95, abs=0.01)
    assert surveyed([-1] * 8 + [1] * 3, 1.0, 0.7).efficiency == pytest.approx(0.7, abs=0.03)
    assert surveyed([1] * 3, 1.0, 0.7).efficiency == pytest.approx(0.7, abs=0.03)


def test_it_tells_efficiency_from_capacity_when_a_battery_goes_both_ways(simulate):
    wear = {"kind": "degrade", "target": "storage", "capacity": 0.6, "efficiency": 0.7}
    passing = {"kind": "step", "target": "sgen", "scale": 0, "duration": "30min"}
    clouds = [passing | {"at": f"{hour}h"} for hour in range(3)]
    result = simulate(**keys(wear, *clouds, duration="4h", trial_h=1))
    assert found(result, "efficiency") == pytest.approx([0.7, 0.7], abs=0.05)
    assert found(result, "capacity") == pytest.approx([0.6, 0.6], abs=0.05)


@pytest.mark.parametrize("sensors", ["losses", "voltages"])
def test_it_finds_the_impedance_of_lines_and_recovers_what_a_fixed_controller_loses(simulate, sensors):
    wear = {"kind": "degrade", "target": "line", "impedance": 1.6}
    blind = [{"kind": "sensor", "fault": "dropout", "target": "line", "quantity": "pl_mw"}] * (sensors != "losses")
    when = {"start": "2016-12-12 09:00", "duration": "4h", "trial_h": 1}
    ours = simulate(MV, **keys(wear, *blind, **when))
    assert found(ours, "impedance") == pytest.approx([1.6, 1.6], rel=0.25 if sensors == "losses" else 0.06)
    others = (simulate(MV, **keys(wear | {"reported": told}, **when) | {"controller": FIXED}) for told in (False, True))
    cost, fixed, told = (each.summary["cost_eur"]["total"] for each in (ours, *others))
    assert fixed > told + 10_000 and (fixed - cost) / (fixed - told) > 0.8


def test_it_finds_a_loop_that_was_opened_at_another_place_and_its_return(simulate):
    changes = [{"kind": "switch", "index": k, "at": "30min", "duration": "1h", "reported": False} for k in (201, 10)]
    result = simulate(MV, **keys(*changes, start="2016-12-12 09:00", duration="150min", trial_h=0.5))
    assert said(result, "notice") == [
        "line 3: open, though reported closed",
        "line 97: closed, though reported open",
        "line 3, 97: as reported",
    ]


def test_it_learns_a_tariff_that_the_forecast_lacks(simulate):
    tariff = {"kind": "tariff", "import_eur_per_kwh": {"00:00": 0.05, "06:00": 0.5}, "reported": False}
    result = simulate(**keys(tariff, start="2016-01-27 01:00", duration="330min", trial_h=24))
    assert "prices" in said(result, "notice")[0] and "on the new model" in said(result, "install")[1]


def test_far_from_all_contexts_it_follows_the_local_rule_and_says_so_and_comes_back(simulate):
    ruin = {"kind": "degrade", "target": "line", "impedance": 25, "at": "30min", "duration": "2h"}
    result = simulate(**keys(ruin, start="2016-01-27 17:00", duration="4h", agents=2), report=True)
    (reason,) = said(result, "fallback")
    assert reason in (result.folder / "report.html").read_text().partition("<h2>Details")[0]
    assert "to local" in reason and "far from all known" in reason
    assert ["in place of local" in text for text in said(result, "install")].count(True) == 2
    # Under the local rule, a battery covers the loads of its own bus.
    grid, battery = cosim.simulation.build.resolve_scenario(cosim.Scenario(grid=LV)).grid, wide(result, "storage.p_mw")
    own_loads = -wide(result, "load.p_mw") @ (grid.load.bus[:, None] == grid.storage.bus)
    assert np.allclose(battery[8], own_loads[8]) and not np.allclose(battery[-1], own_loads[-1])


def test_three_agents_decide_as_one_does_and_alike_on_the_wire(simulate):
    one, three, wired = (
        simulate(**keys(FADE, **more)) for more in ({}, {"agents": 3}, {"agents": 3, "transport": "zmq"})
    )
    assert found(three, "capacity") == pytest.approx([0.4, 0.4], abs=0.05)
    np.testing.assert_allclose(wide(three, "storage.p_mw"), wide(one, "storage.p_mw"), atol=1e-6)
    assert wired.summary["digest"] == three.summary["digest"]


def test_it_is_pure_also_when_packets_are_lost_and_its_leader_crashes(write):
    text = f"""grid: {LV}
time: {{start: 2016-08-13 09:00, duration: 150min}}
controller: {{agents: 2}}
network: {{loss: 0.2}}
disturbances: [{FADE}, {{kind: crash, index: 0, at: 90min, duration: 15min}}]
"""
    cosim.check_controller("experience", str(write(text)), {"trial_h": 1})
