from dataclasses import replace

import numpy as np
import pytest
from support import LV, NOON, wide

import cosim
from agents import EVERYONE
from agents.objectnet.agent import ObjectNetAgent
from agents.objectnet.mailbox import Mailbox

AGENTS = {"kind": "objectnet", "agents": 3}
ROUGH = {"loss": 0.3, "copies": 1, "duplicate": 0.3, "reorder": 0.3, "delay": "700ms", "jitter": "700ms"}
CARS = {
    "devices": [
        {"target": "load", "index": [0, 1], "controllable": True},
        {"target": "trafo", "controllable": True},
    ],
    "disturbances": [{"kind": "ev_charging", "index": [0, 1], "at": "0s", "duration": "2h"}],
}


def test_a_late_or_repeated_message_never_replaces_a_newer_one():
    mailbox = Mailbox([1, 2])
    values = mailbox.with_message(mailbox.blank(), 1, np.array([5.0, 1, 2]))
    for stamp in (4.0, 5.0):
        assert mailbox.with_message(values, 1, np.array([stamp, 8, 9])) is values
    assert mailbox.with_message(values, 1, np.array([6.0, 8, 9]))[mailbox.positions(1, 2)].tolist() == [8, 9]


def test_repeated_messages_change_nothing(simulate):
    runs = [simulate(time=NOON, controller=AGENTS, network={"duplicate": share}) for share in (0, 1)]
    assert runs[0].summary["digest"] == runs[1].summary["digest"]


def test_only_agents_that_see_loss_repeat_their_reports_and_cap_the_inverters(simulate, monkeypatch):
    decisions, step = [], ObjectNetAgent.step

    def spy(self, state, observation, inbox):
        decisions.append((observation.round, decision := step(self, state, observation, inbox)))
        return decision

    monkeypatch.setattr(ObjectNetAgent, "step", spy)
    for loss in (0, 0.3):
        simulate(time={"start": "2016-07-26 10:00", "duration": "3h"}, controller=AGENTS, network={"loss": loss})
        last = decisions[-24:]
        assert any("report" in each.outbox[EVERYONE] for number, each in last if number == 2) == bool(loss)
        assert any(np.isfinite(each.setpoints["sgen.p_mw"]).any() for number, each in last if number == 3) == bool(loss)


def test_a_lost_measurement_is_reckoned_from_the_forecast(simulate, monkeypatch):
    keys, step = {"time": {"start": "2016-07-26 05:00", "duration": "5h"}, "controller": AGENTS}, ObjectNetAgent.step
    keys["forecast"], last = {"error": 0}, {}

    def every_other_lost(self, state, observation, inbox):
        if observation.time_s % 1800 == 0:
            last[self.area.number] = observation.values
        else:
            ages_s = dict.fromkeys(observation.values, 900.0)
            observation = replace(observation, values=last[self.area.number], ages_s=ages_s)
        return step(self, state, observation, inbox)

    seen, act = [], ObjectNetAgent._decide
    monkeypatch.setattr(ObjectNetAgent, "step", every_other_lost)
    monkeypatch.setattr(
        ObjectNetAgent, "_decide", lambda *given: seen.append(given[4].total["sgen_mw"][0]) or act(*given)
    )
    true = wide(simulate(**keys), "sgen.p_available_mw").sum(axis=1)
    assert np.abs(seen[3::6] - true[1::2]).mean() < 0.2 * np.abs(true[::2] - true[1::2]).mean()


def test_an_agent_that_never_hears_its_devices_leaves_them_to_their_local_rule(simulate):
    deaf = {"links": [{"between": ["devices", "agents"], "one_way": True, "loss": 1}]}
    ours, local = simulate(time=NOON, controller=AGENTS, network=deaf), simulate(time=NOON, controller="local")
    np.testing.assert_array_equal(wide(ours, "sgen.q_mvar"), wide(local, "sgen.q_mvar"))


@pytest.mark.parametrize(
    "keys",
    [
        {"grid": LV, "time": NOON, **CARS},
        {"grid": "pandapower:case9", "time": {"duration": "2h"}},
        {"grid": "pandapower:case33bw", "time": {"duration": "2h"}},
        {
            "grid": LV,
            "time": NOON,
            "disturbances": [
                {"kind": "crash", "index": 1, "at": "30min", "duration": "30min", "forgets": True},
                {"kind": "outage", "target": "line", "index": 4, "at": "1h", "duration": "30min"},
            ],
        },
    ],
    ids=["cars and taps", "generators", "no devices", "crash and outage"],
)
def test_the_agents_go_on_over_a_rough_network(simulate, keys):
    summary = simulate(controller=AGENTS, network=ROUGH, **keys).summary
    assert (summary["status"], summary["steps_diverged"]) == ("ok", 0)
    assert np.isfinite(summary["cost_eur"]["total"])


def test_an_agent_under_loss_is_still_pure(write):
    text = f"grid: {LV}\ntime: {{start: 2016-07-26 10:00, duration: 2h}}\ncontroller: {AGENTS}\nnetwork: {ROUGH}\n"
    cosim.check_controller("objectnet", str(write(text)))


def test_in_the_example_week_with_a_fifth_lost_the_agents_keep_their_gain_and_the_limits(simulate):
    def summary(**changes):
        return simulate(cosim.load_scenario("rural-feeder", changes)).summary

    lossy = summary(controller=AGENTS, network={"loss": 0.2, "copies": 3})
    rule, lossless = (summary(controller=each) for each in ("balance", AGENTS | {"agents": 1}))
    assert lossy["network"]["lost"] / lossy["network"]["sent"] == pytest.approx(0.2, abs=0.01)
    assert lossy["violation_share"] <= 0.01
    gain, kept = (rule["cost_eur"]["total"] - each["cost_eur"]["total"] for each in (lossless, lossy))
    assert kept >= 0.8 * gain > 0
