"""Whether MQTT and UDP values really arrive, seen from mosquitto's own clients and from plain sockets."""

import secrets
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from devices import opened, settings
from lab import call, listening, until
from ports import free_port
from support import program

from hil.driver import DeviceError, LinkLost
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceWiring

POINT = {"send": "storage.0.p_mw", "topic": "lab/set", "min": -9, "safe": 0, "max": 9}


def broker_with(processes, rules):
    (acl := processes.folder / "acl").write_text(rules)
    port = free_port()
    return processes.mosquitto(port, f"listener {port} 127.0.0.1\nallow_anonymous true\nacl_file {acl}\n")


def device(broker, *points, **keys):
    return settings("mqtt", **{"broker": broker.address, "points": points or [POINT], "timeout": "10s"} | keys)


def each(driver, raw):
    return dict.fromkeys(driver.outgoing, raw)


def client(name, broker, *options):
    return [program(f"mosquitto_{name}"), "-h", "127.0.0.1", "-p", str(broker.port), *options]


def received(broker, *options):
    """What a device gets that connects now, up to a message that is published after it has subscribed."""
    call(*client("pub", broker, "-t", "end", "-m", mark := secrets.token_hex(4), "-r", "-q", "1"))
    command = client("sub", broker, "-t", "lab/#", "-t", "end", "-v", "-W", "20", *options)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as subscriber:
        lines = list(iter(lambda: subscriber.stdout.readline().strip() or f"end {mark}", f"end {mark}"))
        subscriber.terminate()
    return [line for line in lines if line.startswith("lab/")]


@pytest.mark.parametrize("method", ["check_arming", "arm", "write", "rest"])
def test_a_message_that_the_acl_discards_is_not_delivered(processes, method):
    broker = broker_with(processes, "topic read lab/#\n")
    with opened(device(broker, timeout="0.3s")) as ours, pytest.raises(LinkLost, match=r"lab/set; check that its ACL"):
        getattr(ours, method)(each(ours, 0))


def test_a_refused_subscription_is_an_error(processes):
    """mosquitto's ACL file grants every subscription, so this is amqtt, which refuses."""
    port = free_port()
    (path := processes.folder / "amqtt.yaml").write_text(
        f"listeners: {{default: {{type: tcp, bind: '127.0.0.1:{port}'}}}}\n"
        "plugins:\n  amqtt.plugins.authentication.AnonymousAuthPlugin: {allow_anonymous: true}\n"
        "  amqtt.plugins.topic_checking.TopicAccessControlListPlugin: {acl: {anonymous: [lab/meter]}}\n"
    )
    processes.start(Path(sys.executable).with_name("amqtt"), "-c", path)
    until(lambda: listening(port))
    keys = {"broker": f"mqtt://127.0.0.1:{port}", "timeout": "10s"}
    with opened(settings("mqtt", points=[{"measure": "load.0.p_mw", "topic": "lab/meter"}], **keys)) as allowed:
        assert allowed.read() == {}
    refused = settings("mqtt", points=[{"command": "estop", "topic": "lab/stop"}], **keys)
    with pytest.raises(LinkLost, match="refused the subscription to lab/stop"), opened(refused):
        pass


def test_a_device_that_was_offline_gets_safe_values_and_never_a_set_point(processes):
    broker = processes.mosquitto()
    session = ("-c", "-i", "battery", "-q", "1")
    call(*client("sub", broker, "-t", "lab/#", "-E", *session))
    call(*client("pub", broker, "-t", "lab/set", "-m", "7", "-r"))
    with opened(device(broker, POINT, {"send": "heartbeat", "topic": "lab/beat"})) as ours:
        ours.arm(each(ours, 0))
        ours.write(each(ours, 5))
        assert received(broker) == ["lab/set 0"] and set(received(broker, *session)) == {"lab/set 0"}
        ours.rest(each(ours, 1))
    assert received(broker) == ["lab/set 1"]
    with opened(device(broker)) as ours:
        ours.release()
    assert received(broker) == []


DRIVE = """
import sys
from devices import opened, settings
points = [{"send": "storage.0.p_mw", "topic": "lab/p"}, {"send": "tripped", "topic": "lab/state", "field": "tripped"}]
with opened(settings("mqtt", broker=sys.argv[1], points=points, timeout="20s")) as ours:
    ours.arm(dict.fromkeys(ours.outgoing, 0))
    ours.write(dict(zip(ours.outgoing, (5, 0))))
    sys.stdin.read()
"""


@pytest.mark.parametrize("ending", ["killed", "closed"])
def test_every_topic_gets_its_safe_value_when_the_driver_ends_without_a_rest(processes, ending):
    broker = processes.mosquitto()
    call(*client("pub", broker, "-t", "lab/ready", "-m", "1", "-r", "-q", "1"))
    seen = processes.start(*client("sub", broker, "-t", "lab/#", "-v")).log
    until(seen.read_text)
    tests = Path(__file__).parents[2]
    run = processes.start(sys.executable, "-c", DRIVE, broker.address, cwd=tests, stdin=subprocess.PIPE)
    until(lambda: "lab/p 5" in seen.read_text(), 60)
    with run.stdin:
        if ending == "killed":
            run.kill()
    until(lambda: {"lab/p 0", 'lab/state {"tripped":1}'} <= set(seen.read_text().partition("lab/p 5")[2].splitlines()))


def test_without_retain_the_broker_keeps_nothing(processes):
    broker = processes.mosquitto()
    with opened(device(broker, retain=False)) as ours:
        ours.arm(each(ours, 0))
        ours.rest(each(ours, 0))
    assert received(broker) == []


def lost(driver):
    try:
        driver.read()
    except LinkLost as error:
        return str(error)


def test_a_broker_that_restarts_is_a_lost_link_until_it_is_opened_again(processes):
    broker = processes.mosquitto()
    with opened(device(broker)) as ours:
        broker.send_signal(signal.SIGKILL)
        broker.wait(10)
        processes.mosquitto(broker.port)
        assert "went away" in until(lambda: lost(ours))
        with pytest.raises(LinkLost):
            ours.write(each(ours, 5))


def test_a_device_whose_last_will_says_offline_is_a_lost_link(processes):
    broker = processes.mosquitto()
    with opened(device(broker, status_topic="lab/status")) as ours:
        for word in ("Offline", "Online"):
            call(*client("pub", broker, "-t", "lab/status", "-m", word, "-r", "-q", "1"))
        assert "gone offline" in until(lambda: lost(ours))
    call(*client("pub", broker, "-t", "lab/status", "-m", "false", "-r", "-q", "1"))
    with opened(device(broker, status_topic="lab/status")) as ours:
        until(lambda: lost(ours))
        with pytest.raises(LinkLost, match="only the broker has the values"):
            ours.rest(each(ours, 0))
    assert "lab/set 0" in received(broker)


def test_a_retained_release_of_the_emergency_stop_is_not_heard(processes):
    broker = processes.mosquitto()
    call(*client("pub", broker, "-t", "lab/stop", "-m", "0", "-r", "-q", "1"))
    with opened(device(broker, {"command": "estop", "topic": "lab/stop"})) as ours:
        call(*client("pub", broker, "-t", "lab/stop", "-m", "1"))
        assert [list(news.values()) for news in until(lambda: ours.news)] == [[1]]


@pytest.mark.parametrize("method", ["write", "rest"])
def test_a_closed_udp_port_is_a_lost_link(method):
    with socket.socket(type=socket.SOCK_DGRAM) as port:
        port.bind(("127.0.0.1", 0))
        port.settimeout(10)
        made = settings("udp", connect=f"127.0.0.1:{port.getsockname()[1]}", points=[{"send": "storage.0.p_mw"}])
        with opened(made) as ours:
            ours.write(each(ours, 5))
            data, sender = port.recvfrom(99)
            port.sendto(b"an answer", sender)
            assert struct.unpack("<d", data) == (5,) and not lost(ours) and not ours.confirms
            port.close()
            with pytest.raises(LinkLost, match="is closed"):
                until(lambda: getattr(ours, method)(each(ours, 0)), 10)


def test_a_run_does_not_arm_if_the_acl_discards_its_safe_values(processes):
    bench = Bench([DeviceWiring(device(broker_with(processes, "topic read lab/#\n"), timeout="0.5s"))], 1, armed=True)
    with closing(bench), pytest.raises(DeviceError, match=r"cannot be armed, as .* its ACL"):
        bench.open()


def test_constants_and_start_up_points_are_not_retained(processes):
    broker = processes.mosquitto()
    others = [{"send": kind, "topic": f"lab/{kind}", "value": 1} for kind in ("constant", "startup")]
    with closing(Bench([DeviceWiring(device(broker, POINT, *others))], 600, armed=True)) as bench:
        bench.open()
        bench.offer([5, 1, 1], time.monotonic())
        until(lambda: sorted(bench.devices[0].delivered.values()) == [1, 1, 5])
    assert received(broker) == ["lab/set 0"]
