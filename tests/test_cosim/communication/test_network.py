"""The simulated network, areas that the user draws, and how nodes and brokers are named."""

import json

import numpy as np
import pytest
from support import LV, NOON, resolved, wide

import cosim
from cosim.cli import main
from cosim.communication.links import DEVICES, Links, Packet
from cosim.communication.settings import NetworkSettings

PROBE = """
import json
from agents import EVERYONE, Controller, Decision, Event

class Probe(Controller):
    distributed, rounds, forecasts = True, 2, ()

    def step(self, state, observation, inbox):
        calls = int(state.get("calls", 0))
        seen = {
            "round": observation.round,
            "calls": calls,
            "age": observation.age_s("load.p_mw")[0],
            "load": observation["load.p_mw"].sum(),
            "inbox": [[m.sender, m.age_s] for m in inbox],
        }
        return Decision(
            {"calls": calls + 1},
            outbox={EVERYONE: {"x": [1.0, 2.0]}} if observation.round == 0 else {},
            setpoints={"sgen.q_mvar": 1e-6 * (calls // 3 + 1)},
            events=[Event("saw", "agent", self.area.number, json.dumps(seen))],
        )
"""


@pytest.fixture
def probe(simulate, write):
    def run(agents=2, **keys):
        controller = {"kind": f"{write(PROBE, 'probe.py')}:Probe", "agents": agents}
        result = simulate(controller=controller, **({"time": NOON} | keys))
        events = result.table("events").query("kind == 'saw'")
        return result, [[json.loads(text) for text in events.detail[events["index"] == k]] for k in range(agents)]

    return run


def carried(count=4000, every_ms=1000, **settings):
    """The delay of each arrival on one link, in order of arrival, as (number, ms); and the numbers of the lost."""
    links, arrivals, lost = Links(NetworkSettings(**settings), 2, 1, 60_000), [], []
    for number in range(count):
        came, gone = links.carry([Packet(0, 1, 1000, number, 0, 0)], number, number * every_ms, 0)
        arrivals += came
        lost += [packet.content for packet in gone]
    arrivals.sort(key=lambda arrival: arrival[0])
    return np.array([(packet.content, at_ms - packet.content * every_ms) for at_ms, packet in arrivals]), np.array(lost)


def test_loss_delay_jitter_duplicates_and_reordering_have_their_stated_rates():
    arrivals, lost = carried(loss="20 %", delay="200ms", jitter="100ms")
    assert len(lost) / 4000 == pytest.approx(0.2, abs=0.02)
    assert np.percentile(arrivals[:, 1], [0, 50, 100]) == pytest.approx([100, 200, 300], abs=5)
    assert len(carried(duplicate=0.1)[0]) / 4000 == pytest.approx(1.1, abs=0.015)
    assert (np.diff(carried(reorder=0.05)[0][:, 0]) < 0).mean() == pytest.approx(0.05, abs=0.012)


def test_bursts_keep_the_share_of_loss_and_last_as_long_as_stated():
    lost = carried(8000, loss=0.3, burst="10s")[1]
    assert len(lost) / 8000 == pytest.approx(0.3, abs=0.04)
    assert len(lost) / (np.diff(lost) > 1).sum() == pytest.approx(10, abs=1.2)


def test_messages_queue_for_bandwidth_and_a_full_queue_drops_them():
    arrivals, lost = carried(200, bandwidth="4 kbit/s")
    assert arrivals[:3, 1].tolist() == [2000, 3000, 4000]
    # In 200 s it sends 100, and 30 more wait in a queue of 60 s.
    assert (arrivals[:, 1].max(), len(lost)) == (62_000, 70)


def test_a_link_has_its_own_settings():
    settings = NetworkSettings(
        links=[{"between": [0, 1], "one_way": True, "loss": 1}, {"between": [2, "Devices"], "loss": 1}]
    )
    packets = [Packet(a, b, 1, None, 0, 0) for a in (0, 1, 2, DEVICES) for b in (0, 1, 2, DEVICES) if a != b]
    lost = Links(settings, 3, 0, 1).carry(packets, 0, 0, 0)[1]
    assert [(packet.sender, packet.receiver) for packet in lost] == [(0, 1), (2, DEVICES), (DEVICES, 2)]


def test_a_delay_within_the_window_changes_nothing_and_all_is_counted(probe):
    (perfect, _), (delayed, _) = probe(), probe(network={"delay": "900ms", "jitter": "100ms"})
    assert delayed.summary["digest"] == perfect.summary["digest"]
    assert delayed.summary["network"] == perfect.summary["network"]
    assert perfect.summary["network"]["messages"] == {"sent": 16, "lost": 0, "late": 0, "bytes": 16 * 16}
    assert perfect.summary["network"]["sent"] == 48
    assert delayed.table("network").messages_sent.tolist() == [2] * 8


def test_what_is_late_joins_a_later_phase_with_its_age(probe):
    result, (seen, _) = probe(network={"delay": "1500ms"})
    assert np.isnan(seen[0]["load"])
    assert [call["age"] for call in seen[1:6]] == [1, 1, 900, 1, 1]
    assert [call["inbox"] for call in seen[:3]] == [[], [], [[1, 1.0]]]
    assert wide(result, "sgen.q_mvar")[1:, 0] == pytest.approx(1e-6 * np.arange(1, 8))
    assert result.summary["network"]["setpoints"]["late"] == 14


def test_with_everything_lost_the_devices_follow_their_local_rule(simulate):
    lost = simulate(time=NOON, controller="balance", network={"loss": 1}, report=True)
    local = simulate(time=NOON, controller="local")
    assert lost.summary["digest"] == local.summary["digest"]
    assert lost.summary["network"]["fallback_share"] == 1
    assert "Set-points</td><td>8</td><td>8</td>" in (lost.folder / "report.html").read_text()


def test_a_partition_cuts_only_the_links_across_it(probe):
    partition = {"kind": "partition", "index": [1, 2], "at": "30min", "duration": "30min"}
    _, seen = probe(3, disturbances=[partition])
    senders = [[[m[0] for m in call["inbox"]] for call in agent[1::3]] for agent in seen]
    assert senders[0][1:5] == [[1, 2], [], [], [1, 2]]
    assert senders[1][1:5] == [[0, 2], [2], [2], [0, 2]]


@pytest.mark.parametrize("forgets", [False, True])
def test_a_crashed_agents_devices_hold_then_fall_back_and_it_returns_with_its_state(probe, forgets):
    crash = {"kind": "crash", "index": 0, "at": "30min", "duration": "45min", "forgets": forgets}
    result, (seen,) = probe(1, disturbances=[crash])
    assert [call["calls"] for call in seen[::3]] == ([0, 3, 0, 3, 6] if forgets else [0, 3, 6, 9, 12])
    q_mvar = wide(result, "sgen.q_mvar")[:, 0]
    assert q_mvar[2] == q_mvar[1] == pytest.approx(2e-6)
    assert q_mvar[3] == 0
    events = result.table("events").query("source == 'network'")
    assert list(zip(events.kind, events.time.dt.strftime("%H:%M"), strict=True)) == [
        ("fallback", "09:45"),
        ("resumed", "10:15"),
    ]


def test_controllers_meet_the_same_losses_and_a_stored_scenario_repeats(simulate):
    keys = {
        "time": NOON,
        "network": {
            "loss": 0.4,
            "bandwidth": "1.5 MB/s",
            "links": [{"between": [0, "devices"], "delay": "1ms"}],
        },
    }
    first, second = (simulate(controller={"kind": kind, "agents": 1}, **keys) for kind in ("balance", "objectnet"))
    columns = ["measurements_lost", "setpoints_lost"]
    assert first.table("network")[columns].equals(second.table("network")[columns])
    again = cosim.load_scenario(second.folder / "scenario.yaml")
    assert again.network.bandwidth == 12e6
    assert simulate(again).summary["digest"] == second.summary["digest"]


def test_areas_are_as_drawn_and_a_central_controller_drops_them():
    areas = [{"buses": ["0-3", 7]}, {"node": "pi"}, {"buses": 14}]
    drawn = resolved(controller={"kind": "objectnet", "areas": areas}).areas()
    assert [area.own.bus.index.tolist() for area in drawn] == [[0, 1, 2, 3, 7], [4, 5, 6, 8, 9, 10, 11, 12, 13], [14]]
    crash = {"kind": "crash", "index": 2}
    assert len(resolved(controller={"kind": "balance", "areas": areas}, disturbances=[crash]).areas()) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "controller: {kind: objectnet, areas: [{buses: 0-7}, {buses: 7-14}]}",
            "areas[1].buses: an earlier area has bus 7",
        ),
        ("controller: {kind: objectnet, areas: [{buses: 0-7}, {buses: 9-14}]}", "no area has bus 8"),
        ("controller: {kind: objectnet, areas: [{buses: 99}, {}]}", "the grid has no bus 99"),
        ("controller: {kind: objectnet, areas: [{node: a/b}]}", "is not a name"),
        ("controller: objectnet\ndisturbances: [{kind: crash, index: 3}]", "the run has no agent 3"),
        ("controller: objectnet\nnetwork: {links: [{between: [0, 5]}]}", "there is no agent 5"),
        ("network: {loss: 20}", "less than or equal to 1"),
        ("network: {bandwidth: 64}", "write it like 64kbit/s"),
        ("controller: {transport: zmq, listen: '0.0.0.0:5555'}", "needs a `key`"),
        ("controller: {transport: zmq, nodes: any}", "listen: is needed"),
        ("controller: {transport: zmq, key: study.yaml}", "is not a key"),
        ("controller: {transport: mqtt, broker: 'mqtt://hub.invalid'}", "is not encrypted"),
        ("controller: {transport: mqtt, broker: hub.invalid}", "needs credentials"),
        ("controller: {transport: mqtt, broker: {address: hub.invalid, username: me}}", "me has no password"),
        (
            "controller: {transport: mqtt, broker: 'mqtts://me:hunter2@hub.invalid'}",
            "may not hold a user or a password",
        ),
        ("controller: {transport: mqtt, broker: {address: hub.invalid, password: hunter2}}", "password_file"),
        ("live: true", "needs a broker"),
    ],
)
def test_bad_settings_are_named_and_no_secret_is_repeated(write, text, words):
    with pytest.raises(cosim.InputError) as caught:
        cosim.load_scenario(write(f"grid: {LV}\n{text}"))
    assert words in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("address", ["tcp://hub.invalid:5555", "mqtt://hub.invalid", "mqtts://hub.invalid"])
def test_a_node_does_not_leave_its_machine_unprotected(capsys, address):
    assert main(["node", "--connect", address]) == 2
    assert ("plain" if address.startswith("mqtt:") else "key") in capsys.readouterr().err
