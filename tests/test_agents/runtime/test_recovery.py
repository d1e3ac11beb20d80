"""Real failures of processes, brokers and links never change a result quietly."""

import json
import os
import signal
import socket
import subprocess
import time

import psutil
import pytest
import zmq
from lab import call, namespaces, until
from ports import free_port
from support import GRIDLOOP, LV, NOON, program, scenario

import cosim
from agents.runtime.protocol.agent_slot import SAVE_S
from agents.runtime.protocol.frames import VERSION, Bye, Hello, encode
from cosim.keys.keyring import make_keys

DAY = {
    "time": {"start": "2016-08-13 06:00", "duration": "10h"},
    "disturbances": [{"kind": "load_noise"}],
    "network": {"loss": 0.1},
}


def disturbed(tmp_path, controller, acts, **keys):
    """Run with `acts[step]()` called after that step."""
    made = scenario(controller=controller, **(DAY | keys))
    return cosim.run(made, tmp_path / "run", report=False, progress=lambda step, _: acts.get(step, int)())


def children(word):
    return [child for child in psutil.Process().children() if word in " ".join(child.cmdline())]


def incidents(result):
    events = result.table("events")
    return events[(events.source == "network") & ~events.kind.isin(["fallback", "resumed"])]


def pause():
    time.sleep(SAVE_S)


@pytest.fixture(scope="module")
def digest(simulate):
    return simulate(controller={"kind": "objectnet", "agents": 2}, **DAY).summary["digest"]


def test_killed_agents_and_a_killed_broker_of_the_run_are_restarted(tmp_path, digest):
    acts = {5: pause, 10: pause, 15: lambda: children("--child")[0].kill(), 25: lambda: children(".broker")[0].kill()}
    result = disturbed(tmp_path, {"kind": "objectnet", "agents": 2, "transport": "mqtt"}, acts)
    assert result.summary["digest"] == digest
    events = incidents(result)
    assert {"lost", "restored", "broker_lost", "broker_restarted", "broker_back"} <= set(events.kind)
    assert "was killed by signal 9" in events.detail.iloc[0]
    assert not children("--child") + children(".broker")


@pytest.mark.parametrize("kind", ["mpc", "oracle"])
def test_an_optimiser_is_restored_too(tmp_path, simulate, kind):
    acts = {2: pause, 4: pause, 6: lambda: children("--child")[0].kill()}
    result = disturbed(tmp_path, {"kind": kind, "transport": "zmq"}, acts, time=NOON)
    assert incidents(result).kind.tolist() == ["lost", "restored"]
    assert result.summary["digest"] == simulate(controller=kind, **(DAY | {"time": NOON})).summary["digest"]


def test_a_run_with_keys_outlasts_its_broker_and_a_node_and_stores_no_secret(tmp_path, processes, digest):
    make_keys(keys := tmp_path / "keys", ["pi-1", "pi-2"])
    port = free_port()
    text = (keys / "broker/mosquitto.conf").read_text().replace("8883", f"{port} 127.0.0.1")
    address, started = f"mqtts://localhost:{port}", {}

    def start(name):
        if name in started:
            started[name].kill()
            started[name].wait(10)
        if name == "broker":
            started[name] = processes.mosquitto(port, text, keys / "broker")
        else:
            started[name] = processes.node(address, "--key", keys / f"{name}.key")

    def command_lines():
        started["lines"] = " ".join(word for child in psutil.Process().children() for word in child.cmdline())

    start("pi-1")
    start("broker")
    controller = {"kind": "objectnet", "transport": "mqtt", "broker": address, "key": str(keys / "run.key")}
    acts = {5: command_lines, 10: lambda: start("broker"), 20: lambda: start("pi-1")}
    result = disturbed(tmp_path, controller | {"areas": [{"node": "pi-1"}, {}]}, acts)
    assert result.summary["digest"] == digest
    assert {"broker_lost", "broker_back", "lost", "restored"} <= set(incidents(result).kind)

    public = [path.read_bytes() for path in [*result.folder.rglob("*.*"), *tmp_path.glob("*.log")]]
    public += [started["lines"].encode(), " ".join(result.table("events").detail).encode()]
    for path in keys.glob("*.key"):
        key = json.loads(path.read_text())
        assert not any(key[secret].encode() in data for secret in ("secret", "password") for data in public)
        assert path.stat().st_mode & 0o077 == 0

    make_keys(other := tmp_path / "other", ["pi-2"])
    for options, words in (([], "certificate verify failed"), (["--ca", keys / "ca.pem"], "Not authorized")):
        stranger = processes.node(address, "--key", other / "pi-2.key", *options)
        assert stranger.wait(30) == 1
        assert words in stranger.log.read_text()


def test_a_frozen_node_ends_the_run_by_name_with_its_steps_kept(tmp_path, processes):
    address = f"127.0.0.1:{free_port()}"
    node = processes.node(address, "--name", "pi-7")
    controller = {"kind": "local", "transport": "zmq", "listen": address, "timeout": "1500ms"}
    with pytest.raises(cosim.RunFailed, match=r"agent 0 on pi-7 did not answer within 1.5 s.*frozen") as caught:
        disturbed(tmp_path, controller, {7: lambda: node.send_signal(signal.SIGSTOP)})
    assert len(caught.value.result.table("cost")) == 7


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("os._exit(3)", "agent 0 ended with code 3, 4 times in a row"),
        ("time.sleep(60)", "agent 0 did not answer within 1.5 s; raise controller.timeout"),
    ],
)
def test_an_agent_that_always_dies_or_never_answers_ends_the_run(simulate, write, body, words):
    source = f"import os, time\nfrom agents import *\nclass Gone(Controller):\n  def step(self, *_):\n    {body}\n"
    with pytest.raises(cosim.RunFailed, match=words):
        simulate(controller={"kind": f"{write(source, 'gone.py')}:Gone", "transport": "zmq", "timeout": "1500ms"})


def test_an_agent_that_hides_its_state_is_not_quietly_restarted(tmp_path, write):
    source = (
        "from agents import *\nclass Sly(Controller):\n  calls = 0\n  def step(self, *_):\n"
        "    self.calls += 1\n    return Decision(setpoints={'storage.p_mw': self.calls / 1e4})\n"
    )
    acts = {2: pause, 4: pause, 6: lambda: children("--child")[0].kill()}
    with pytest.raises(cosim.RunFailed, match="could not be restored: it decides differently"):
        disturbed(tmp_path, {"kind": f"{write(source, 'sly.py')}:Sly", "transport": "zmq"}, acts)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"transport": "zmq", "listen": "127.0.0.1:{}"}, "no node came for agent 0 on pi-9 within 0.5 s"),
        ({"transport": "mqtt", "broker": "127.0.0.1:{}"}, "pi-9 within 0.5 s; the broker .* cannot be reached"),
    ],
)
def test_a_node_that_never_comes_is_named(simulate, keys, words):
    keys = {key: value.format(free_port()) for key, value in keys.items()}
    with pytest.raises(cosim.RunFailed, match=words):
        simulate(controller={"areas": [{"node": "pi-9"}], "wait": "500ms", "timeout": "500ms", **keys})


def test_a_busy_port_is_named(simulate):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(cosim.RunFailed, match="cannot listen on"):
        simulate(report=True, controller={"transport": "zmq", "listen": f"127.0.0.1:{taken.getsockname()[1]}"})


def test_retained_and_malformed_frames_on_the_broker_are_not_obeyed(tmp_path, processes, digest):
    broker = processes.mosquitto()

    def publish(topic, data, *options):
        command = [program("mosquitto_pub"), "-p", str(broker.port), "-t", f"gridloop/{topic}", "-s", *options]
        subprocess.run(command, input=data, check=True, timeout=10)

    publish("idle/aaa/00000000", encode(Hello(VERSION + 1, "old", ["objectnet"])), "-r")
    processes.node(broker.address, "--name", "pi")
    acts = {
        5: lambda: publish("idle/pi/00000000", b"\xc1garbage"),
        6: lambda: publish("idle/pi/00000000", encode(Bye("another", "s"))),
    }
    controller = {"kind": "objectnet", "transport": "mqtt", "broker": broker.address, "areas": [{"node": "any"}, {}]}
    result = disturbed(tmp_path, controller, acts)
    assert result.summary["digest"] == digest
    assert result.summary["network"]["dropped_frames"] == 1
    assert incidents(result).kind.tolist() == ["malformed"]


def test_a_key_is_good_only_for_its_own_name(simulate, tmp_path):
    make_keys(keys := tmp_path / "keys", ["pi-1", "pi-2"])
    key, address = json.loads((keys / "pi-2.key").read_text()), f"127.0.0.1:{free_port()}"
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger, dealer.routing_id, dealer.curve_serverkey = 0, b"pi-1/00000000", key["peers"]["run"].encode()
        dealer.curve_secretkey, dealer.curve_publickey = key["secret"].encode(), zmq.curve_public(key["secret"])
        dealer.connect(f"tcp://{address}")
        dealer.send(encode(Hello(VERSION, "s", ["none"])))
        controller = {"transport": "zmq", "listen": address, "key": str(keys / "run.key"), "areas": [{"node": "pi-1"}]}
        with pytest.raises(cosim.RunFailed, match="no node came") as caught:
            simulate(controller=controller | {"wait": "1s", "timeout": "1s"})
        assert not dealer.poll(0)
    assert caught.value.result.summary["network"]["dropped_frames"] == 1


RUN = """
import cosim, subprocess, sys
cut = sys.argv[3:]
def progress(step, steps):
    if step == 20:
        chain = "add chain inet cut in {type filter hook input priority 0; policy drop;}"
        subprocess.run([*cut, f"add table inet cut; {chain}"], check=True)
        subprocess.Popen(["sh", "-c", 'sleep 4; exec "$@" "delete table inet cut"', "sh", *cut])
cosim.run(cosim.load_scenario(sys.argv[1]), sys.argv[2], report=False, progress=progress)
"""


def test_agents_on_other_hosts_finish_through_a_partition_and_a_wrong_key_gets_nothing(
    tmp_path, processes, write, digest
):
    make_keys(keys := tmp_path / "keys", ["pi-1", "pi-2"])
    (keys / "pi-2.key").rename(old := tmp_path / "old.key")
    make_keys(keys, ["pi-2"])
    controller = {"kind": "objectnet", "agents": 2, "transport": "zmq", "listen": "0.0.0.0:5555", "key": "keys/run.key"}
    path = write(json.dumps({"grid": LV, "controller": controller, **DAY}))
    with namespaces(3) as (hub, first, second):
        call(*second, nft := program("nft"), "list", "ruleset")
        stranger = processes.node("10.77.0.1:5555", "--key", old, within=first)
        run = processes.start(*hub, GRIDLOOP[0], "-c", RUN, path, tmp_path / "run", *second, nft, env=os.environ)
        until(lambda: "refused the connection" in stranger.log.read_text(), 90)
        for name, host in (("pi-1", first), ("pi-2", second)):
            processes.node("tcp://10.77.0.1:5555", "--key", keys / f"{name}.key", within=host)
        assert run.wait(120) == 0, run.log.read_text()
    result = cosim.Result(tmp_path / "run")
    assert result.summary["digest"] == digest
    events = incidents(result)
    assert events.kind.tolist()[:2] == ["refused", "silent"]
    assert "on pi-2" in events.detail.iloc[1]
    assert "agent" not in stranger.log.read_text()
