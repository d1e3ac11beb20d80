import numpy as np
import pytest
from support import LV, MV, NOON, wide

import cosim
from agents.objectnet import coordinator
from agents.objectnet.area_policy import AreaPolicy

AGENTS = {"kind": "objectnet", "agents": 3}
ACTIONS = ("storage.p_mw", "sgen.p_mw", "sgen.q_mvar")
SUNNY = {"start": "2016-07-26 10:00", "duration": "3h"}


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def roles(result):
    events = result.table("events")
    events = events[events.kind.isin(["takeover", "handback"])]
    minutes = (events.time - result.table("bus").time.min()).dt.total_seconds() / 60
    return list(zip(minutes, events.kind, events["index"], strict=True))


def test_messages_grow_in_proportion_to_the_agents_and_feeder_wide_work_is_done_once(simulate, monkeypatch):
    time, steps = {"start": "2016-07-26 10:00", "duration": "1h"}, 4
    three = simulate(MV, time=time, controller=AGENTS)
    decisions, inputs = (
        counted(monkeypatch, coordinator.Coordinator, "decide"),
        counted(monkeypatch, AreaPolicy, "feeder"),
    )
    passes = counted(monkeypatch, AreaPolicy, "one_pass")
    thirty = simulate(MV, time=time, controller=AGENTS | {"agents": 30})

    few, many = (each.summary["network"]["messages"]["sent"] for each in (three, thirty))
    assert 0 < many <= 15 * few
    assert len(decisions) == len(inputs) == steps
    # Each bus is evaluated once in each pass, by the agent of its area.
    assert sum(len(x["bus"]) for _, x, *_ in passes) == steps * passes[0][0].model.passes * len(passes[0][0].area.owner)
    assert {policy.area.count for policy, *_ in passes} == {30}
    for key in ACTIONS:
        np.testing.assert_allclose(wide(thirty, key), wide(three, key), rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["crash", "partition"])
def test_the_next_agent_takes_over_at_once_and_hands_back(simulate, kind):
    lost = {"kind": kind, "index": 0, "at": "30min", "duration": "1h"} | ({"forgets": True} if kind == "crash" else {})
    result = simulate(time=SUNNY, controller=AGENTS, disturbances=[lost])
    assert roles(result) == [(30, "takeover", 1), (90, "handback", 1)]
    assert result.summary["violation_share"] == 0
    assert simulate(time=SUNNY, controller="none").summary["violation_share"] > 0.5
    events = result.table("events")
    assert events["index"][events.kind == "fallback"].tolist() == [0] * (kind == "crash")
    sent = result.table("network").messages_sent
    assert sent.iloc[-1] == sent.iloc[0]


def test_the_others_hold_the_limits_if_the_coordinator_never_starts(simulate):
    result = simulate(time=SUNNY, controller=AGENTS, disturbances=[{"kind": "crash", "index": 0, "at": "0s"}])
    assert roles(result) == [(0, "takeover", 1)]
    assert result.summary["violation_share"] == 0


def test_under_partial_metering_three_agents_do_what_one_does(simulate):
    keys = {"time": SUNNY, "metering": {"measured": "devices", "delay": "15min", "model_error": 0.15}}
    one, three = (simulate(controller=AGENTS | {"agents": count}, **keys) for count in (1, 3))
    for key in ACTIONS:
        assert np.abs(wide(one, key)).max() > 0
        np.testing.assert_allclose(wide(three, key), wide(one, key), rtol=0, atol=1e-6)


def test_lost_and_repeated_messages_between_the_agents_change_no_action(simulate):
    def between_agents(**link):
        return simulate(time=SUNNY, controller=AGENTS, network={"links": [{"between": ["agents", "agents"], **link}]})

    rough, calm = between_agents(loss=0.2, duplicate=0.3), between_agents(loss=1e-9)
    assert rough.summary["network"]["messages"]["lost"] > 10
    for key in ACTIONS:
        np.testing.assert_allclose(wide(rough, key), wide(calm, key), rtol=0, atol=1e-6)


def test_a_lost_measurement_is_extrapolated_by_the_forecast(simulate, monkeypatch):
    plans = counted(monkeypatch, AreaPolicy, "plan")
    unplugged = [{"kind": "partition", "index": [0, 1, 2], "devices": True, "at": "1h", "duration": "1h"}]
    time = {"start": "2016-07-26 06:00", "duration": "2h"}
    result = simulate(time=time, controller=AGENTS, forecast={"error": 0}, disturbances=unplugged)
    true = wide(result, "sgen.p_available_mw").sum(axis=1)
    estimated = np.array([state["sgen.p_available_mw"].sum() for _, state, *_ in plans])
    assert np.abs(estimated - true)[4:].max() < 0.1 * (true[-1] - true[3])


def test_an_agent_that_never_hears_its_devices_leaves_them_to_their_local_rule(simulate):
    deaf = {"links": [{"between": ["devices", "agents"], "one_way": True, "loss": 1}]}
    ours, local = simulate(time=NOON, controller=AGENTS, network=deaf), simulate(time=NOON, controller="local")
    np.testing.assert_array_equal(wide(ours, "sgen.q_mvar"), wide(local, "sgen.q_mvar"))


ROUGH = {"loss": 0.3, "copies": 1, "duplicate": 0.3, "reorder": 0.3, "delay": "700ms", "jitter": "700ms"}
CARS = {
    "devices": [
        {"target": "load", "index": [0, 1], "controllable": True},
        {"target": "trafo", "controllable": True},
    ],
    "disturbances": [{"kind": "ev_charging", "index": [0, 1], "at": "0s", "duration": "2h"}],
}
FAILURES = [
    {"kind": "crash", "index": 0, "at": "30min", "duration": "30min", "forgets": True},
    {"kind": "outage", "target": "line", "index": 4, "at": "1h", "duration": "30min"},
]


@pytest.mark.parametrize(
    "keys",
    [
        {"grid": LV, "time": NOON, **CARS},
        {"grid": "pandapower:case9", "time": {"duration": "2h"}, "disturbances": FAILURES[:1]},
        {"grid": "pandapower:case33bw", "time": {"duration": "2h"}},
        {"grid": LV, "time": NOON, "disturbances": FAILURES},
        {"grid": LV, "time": NOON, "disturbances": FAILURES, "metering": {"measured": "devices", "delay": "15min"}},
    ],
    ids=["cars and taps", "generators", "no devices", "crash and outage", "few meters"],
)
def test_the_agents_go_on_over_a_rough_network(simulate, keys):
    summary = simulate(controller=AGENTS, network=ROUGH, **keys).summary
    assert (summary["status"], summary["steps_diverged"]) == ("ok", 0)
    assert np.isfinite(summary["cost_eur"]["total"])


def test_an_agent_under_loss_is_still_pure(write):
    text = f"grid: {LV}\ntime: {{start: 2016-07-26 10:00, duration: 2h}}\ncontroller: {AGENTS}\nnetwork: {ROUGH}\n"
    cosim.check_controller("objectnet", str(write(text)))


def test_with_a_fifth_of_all_packets_lost_the_agents_keep_their_gain_and_the_limits(simulate):
    time, agents = {"start": "2016-05-02 00:00", "duration": "2d"}, AGENTS | {"params": {"network": False}}
    lossy = simulate(time=time, controller=agents, network={"loss": 0.2}).summary
    rule, lossless = (simulate(time=time, controller=each).summary for each in ("balance", agents | {"agents": 1}))
    assert lossy["network"]["lost"] / lossy["network"]["sent"] == pytest.approx(0.2, abs=0.02)
    assert lossy["violation_share"] == 0
    gain, kept = (rule["cost_eur"]["total"] - each["cost_eur"]["total"] for each in (lossless, lossy))
    assert kept >= 0.7 * gain > 0
