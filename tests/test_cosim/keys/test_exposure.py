"""A run's own socket and broker admit only its own nodes, and no password gets into a message or a folder."""

import json
import subprocess

import psutil
import pytest
import zmq
from lab import call, until
from support import LV, NOON, program, scenario
from zmq.utils.monitor import recv_monitor_message

import cosim
from agents.runtime.transports.credentials import KEY_VARIABLE
from cosim.cli import main
from cosim.core.names import safe_name
from cosim.deploy.inventory import Host

SECRET = "hunter2"


def run_with_a_visitor(folder, transport, visit):
    """Calls `visit(port, key of the run's own node)` during a run. Returns the result, that key, and the commands."""
    seen = {}

    def progress(step, steps):
        if step == 2:
            children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
            (node,) = [child for child in children if "--child" in child.cmdline()]
            seen["key"] = json.loads(node.environ()[KEY_VARIABLE])
            seen["commands"] = " ".join(word for child in children for word in child.cmdline())
            visit(int(node.cmdline()[-1].rpartition(":")[2]), seen["key"])

    made = scenario(time=NOON, controller={"kind": "local", "transport": transport})
    return cosim.run(made, folder, report=False, progress=progress), seen["key"], seen["commands"]


def assert_hidden(secret, result, commands):
    assert len(secret) >= 32
    stored = [path.read_bytes() for path in result.folder.rglob("*.*")]
    assert not any(secret.encode() in data for data in (*stored, commands.encode()))
    assert not any(secret in detail for detail in result.table("events").detail)


def is_admitted(port, secret=None, server=None):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger = 0
        if secret:
            dealer.curve_secretkey, dealer.curve_publickey = secret, zmq.curve_public(secret)
            dealer.curve_serverkey = server
        failed = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_DISCONNECTED
        with dealer.get_monitor_socket(failed | zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
            dealer.connect(f"tcp://127.0.0.1:{port}")
            assert monitor.poll(30_000)
            event = recv_monitor_message(monitor)["event"]
            dealer.disable_monitor()
    return event == zmq.EVENT_HANDSHAKE_SUCCEEDED


def test_a_runs_own_zeromq_socket_takes_a_key_made_for_that_run(tmp_path):
    admitted = []

    def visit(port, key):
        server = key["peers"]["run"].encode()
        admitted.extend(is_admitted(port, secret, server) for secret in (None, zmq.curve_keypair()[1]))
        admitted.append(is_admitted(port, key["secret"].encode(), server))

    result, key, commands = run_with_a_visitor(tmp_path / "run", "zmq", visit)
    assert admitted == [False, False, True]
    assert_hidden(key["secret"], result, commands)


def test_a_runs_own_broker_takes_a_password_made_for_that_run(tmp_path):
    publish, said = [program("mosquitto_pub"), "-h", "127.0.0.1", "-t", "test", "-m", "1", "-q", "1"], []

    def visit(port, key):
        for login in ([], ["-u", "run"], ["-u", "run", "-P", "wrong"], ["-u", "run", "-P", key["password"]]):
            said.append(subprocess.run([*publish, "-p", str(port), *login], capture_output=True, timeout=30))

    result, key, commands = run_with_a_visitor(tmp_path / "run", "mqtt", visit)
    assert [b"not authorised" in each.stderr for each in said] == [True, True, True, False]
    assert said[-1].returncode == 0
    assert_hidden(key["password"], result, commands)


@pytest.mark.parametrize(
    "text",
    [
        "controller: {transport: mqtt, broker: 'mqtt://localhost:1883?password=hunter2'}",
        "controller: {broker: 'localhost/?x=hunter2'}",
        "controller: {broker: 'mqtt://localhost:1883;pw=hunter2'}",
        "controller: {listen: 'tcp://127.0.0.1:5555#hunter2'}",
        "live: {broker: {address: 'mqtt://localhost?user=me&pwd=hunter2'}}",
        "hardware: [{name: a, protocol: modbus, connect: 'localhost:502?pw=hunter2', points: [{send: heartbeat}]}]",
        "simulators: [{name: a, connect: 'me:hunter2@127.0.0.1:5678'}]",
        "controller: {kind: local, params: {log: ['https://db.invalid/write?db=a&Pass%77ord=hunter2']}}",
        "controller: {kind: local, params: {log: 'postgresql://me:hunter2@db.invalid/a'}}",
        "profiles: [{target: load, file: 'https://db.invalid/a.csv?password=hunter2'}]",
    ],
)
def test_a_password_in_a_scenarios_url_is_refused_and_not_repeated(write, text):
    with pytest.raises(cosim.InputError, match=r"may not hold|is a URL") as caught:
        cosim.load_scenario(write(f"grid: {LV}\n{text}"))
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    "words",
    [
        "node --connect mqtt://localhost?password=hunter2",
        "node --connect tcp://127.0.0.1:5555?password=hunter2",
        "batch STUDY --out OUT --scheduler tls://localhost:8786?password=hunter2",
        "batch STUDY --out OUT --scheduler tcp://me:hunter2@localhost:8786",
        "batch STUDY --out OUT --set controller.broker=mqtt://localhost?password=hunter2",
    ],
)
def test_a_password_in_an_options_url_is_refused_and_not_repeated(write, tmp_path, capsys, words):
    places = {"STUDY": str(write("scenario: rural-feeder")), "OUT": str(tmp_path / "out")}
    assert main([places.get(word, word) for word in words.split()]) == 2
    assert "may not hold" in (said := capsys.readouterr().err)
    assert SECRET not in said
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "keys",
    [
        {"ssh": "ssh://pi.invalid?password=hunter2"},
        {"ssh": "pi:hunter2@pi.invalid"},
        {"address": "pi.invalid?password=hunter2"},
        {"packages": "a @ https://index.invalid/a.whl?token=hunter2"},
    ],
)
def test_a_password_in_an_inventorys_url_is_refused_and_not_repeated(keys):
    with pytest.raises(ValueError) as caught:
        Host(**{"name": "pi", "ssh": "pi@pi.invalid", "roles": "agent"} | keys)
    ((error),) = caught.value.errors()
    assert "may not hold" in error["msg"]
    assert SECRET not in error["msg"]


def test_a_url_without_a_password_is_an_ordinary_setting(write):
    name = "https://me@db.invalid:8086/query?bypass=1&sort_key=time"
    assert cosim.load_scenario(write(f"grid: {LV}\nname: '{name}'")).name == name


def test_names_in_any_script_and_of_any_length_stay_distinct():
    names = ["馈线甲", "馈线乙", "север", "запад", "कि", "की", "Süd", "Sud", "☀", "☁", "a\u200cb", "a\u200db"]
    names += ["x" * 60, "x" * 60 + "1", "x" * 60 + "2", "线" * 500 + "甲", "线" * 500 + "乙", "a/+#\0\ud800"]
    safe = [safe_name(name) for name in names]
    assert len(set(safe)) == len(names)
    assert all(len(name.encode()) < 70 and name.isprintable() and not set(name) & set("/+#") for name in safe)
    assert safe_name("Su\u0308d") == "Süd"


def test_scenarios_with_non_latin_names_publish_on_their_own_topics(simulate, processes):
    broker = processes.mosquitto()
    call(program("mosquitto_pub"), "-p", broker.port, "-t", "gridloop/live/ready/summary", "-m", "{}", "-r")
    reader = processes.start(program("mosquitto_sub"), "-p", broker.port, "-t", "gridloop/live/+/summary", "-F", "%t")
    until(lambda: "ready" in reader.log.read_text("utf-8"))
    for name in ("馈线甲", "馈线乙"):
        simulate(name=name, time=NOON, live={"broker": broker.address})
        until(lambda name=name: f"gridloop/live/{name}/summary" in reader.log.read_text("utf-8"))
