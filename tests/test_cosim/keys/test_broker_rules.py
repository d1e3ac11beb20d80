"""The broker that `gridloop keys` sets up lets a scenario's own topics through, and no more."""

import json
from contextlib import closing

import pytest
from devices import opened
from lab import call, until
from ports import free_port
from support import LV, NOON, program

import cosim
from agents.runtime.transports.credentials import Broker
from agents.runtime.transports.mqtt import RunLink
from cosim.cli import main
from cosim.deploy.health_checks import _echoes
from cosim.keys.mosquitto import configuration


def test_a_scenario_gets_its_topics_and_its_device_a_login(processes, write, tmp_path):
    keys, port = tmp_path / "keys", free_port()
    points = [{"send": "storage.0.p_mw", "topic": "lab/set p"}, {"measure": "storage.0.p_mw", "topic": "lab/p"}]
    device = {"name": "battery", "protocol": "mqtt", "broker": f"mqtts://localhost:{port}", "key": "keys/run.key"}
    controller = {"kind": "balance", "transport": "mqtt", "broker": device["broker"], "key": "keys/run.key"}
    path = write(
        json.dumps({"grid": LV, "controller": controller, "hardware": [device | {"points": points, "timeout": "20s"}]})
    )
    texts = set()
    for _ in range(2):
        assert not main(["keys", str(keys), "--scenario", str(path)])
        texts.add((keys / "broker/topics").read_text() + (keys / "broker/passwords").read_text())
    assert len(texts) == 1
    text = configuration(port).replace(f"listener {port}", f"listener {port} 127.0.0.1")
    processes.mosquitto(port, text, keys / "broker")
    password = (keys / "battery.password").read_text().strip()
    login = ["-h", "localhost", "-p", port, "--cafile", keys / "ca.pem", "-u", "battery@device", "-P", password]
    with opened(cosim.load_scenario(path).hardware[0]) as ours:
        ours.rest(dict.fromkeys(ours.outgoing, 0))
        for topic in ("lab/set p", "lab/p"):
            call(program("mosquitto_pub"), *login, "-t", topic, "-m", "7", "-r", "-q", "1")
        assert list(until(lambda: ours.news)[0].values()) == [7]
    assert call(program("mosquitto_sub"), *login, "-t", "lab/set p", "-C", "1") == "0\n"


def test_an_acl_that_discards_live_values_or_frames_is_named(simulate, processes, write, monkeypatch):
    monkeypatch.setattr("cosim.hooks.live.CONNECT_S", 2.0)
    port, acl = free_port(), write("topic readwrite other/#\n", "acl")
    broker = processes.mosquitto(port, f"listener {port} 127.0.0.1\nallow_anonymous true\nacl_file {acl}\n")
    controller = {"kind": "balance", "transport": "mqtt", "broker": broker.address, "wait": "2s", "timeout": "2s"}
    assert any("its ACL" in note for note in simulate(time=NOON, live={"broker": broker.address}).summary["notes"])
    with pytest.raises(cosim.RunFailed, match="its ACL must allow the run and the nodes on gridloop/"):
        simulate(time=NOON, controller=controller | {"nodes": "any"})


@pytest.mark.parametrize(("rules", "works"), [("topic readwrite #", True), ("topic read #", False)])
def test_the_status_of_a_lab_needs_a_broker_that_passes_messages_on(processes, write, rules, works):
    port, acl = free_port(), write(f"{rules}\n", "acl")
    processes.mosquitto(port, f"listener {port} 127.0.0.1\nallow_anonymous true\nacl_file {acl}\n")
    with closing(RunLink(Broker("127.0.0.1", port), "+")) as link:
        assert link.connected.wait(30) and _echoes(link) == works
