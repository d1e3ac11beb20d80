"""The live view, of real devices and at 80 × 24."""

import socket
import time
from contextlib import contextmanager

import pytest
from devices import settings
from lab import until
from ports import free_port
from rich.console import Console

from cosim.cli.hil_screen import RECENT_PERIODS, agent_section, device_section, fitted
from cosim.hardware.deadlines import Misses
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceWiring

POINT = {"send": "storage.0.p_mw", "min": -9, "safe": 1, "max": 9}


@contextmanager
def bench_of(*devices):
    bench = Bench([DeviceWiring(device) for device in devices], 600, armed=True)
    try:
        bench.open()
        bench.offer([5.0] * len(bench.outgoing), time.monotonic())
        yield bench
    finally:
        bench.close()


def screen(bench, *more, room=17):
    sections = [*map(device_section, bench.devices), *more]
    return [" ".join(line.plain.split()) for line in fitted(sections, Console(width=80), room)]


def shows(bench, line):
    return until(lambda: line in (lines := screen(bench)) and lines, what=line)


@pytest.fixture
def port():
    with socket.socket(type=socket.SOCK_DGRAM) as made:
        made.bind(("127.0.0.1", 0))
        yield made


def udp(port, **keys):
    return settings("udp", connect=f"127.0.0.1:{port.getsockname()[1]}", **{"points": [POINT]} | keys)


def test_udp_is_never_ok_or_at_the_device_and_a_closed_port_shows(port):
    with bench_of(udp(port)) as bench:
        assert shows(bench, "send storage.0.p_mw 5 – sent, unconfirmed")[0].startswith("bench the protocol cannot")
        port.close()
        head = shows(bench, "send storage.0.p_mw 1 – NOT DELIVERED")[0]
        assert "TRIPPED" in head and "is closed" in head


def test_a_safe_value_that_no_broker_took_is_not_at_the_device(processes):
    broker = processes.mosquitto()
    with bench_of(settings("mqtt", broker=broker.address, timeout="5s", points=[POINT | {"topic": "p"}])) as bench:
        shows(bench, "send storage.0.p_mw 5 – at the broker")
        broker.kill()
        shows(bench, "send storage.0.p_mw 1 – NOT DELIVERED")


def test_a_served_value_that_nobody_fetched_is_not_at_the_device():
    served = settings(listen=f"127.0.0.1:{free_port()}", timeout="0.2s", points=[POINT | {"register": 0}])
    with bench_of(served) as bench:
        assert "ok" not in shows(bench, "send storage.0.p_mw 5 – not fetched")[0].split()


def test_trouble_comes_first_and_hidden_points_are_counted(port):
    many = [POINT | {"send": f"storage.{index}.p_mw"} for index in range(30)]
    silent = {"command": "sgen.0.q_mvar"}
    last = udp(port, name="last", listen=f"127.0.0.1:{free_port()}", points=[*many, silent])
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", 0))
        with bench_of(udp(other, name="first", points=many), last) as bench:
            lines = screen(bench, agent_section(0, Misses(), 9), agent_section(1, Misses(3, 9), 9))
    assert lines[:2] == ["last some points are not up to date", "command sgen.0.q_mvar – never received"]
    assert "agent 1 LATE: missed its deadline in 3 of 9 control periods" in lines and "agent 0 ok" in lines
    assert len(lines) == 17 and lines[-1] == f"Hidden: {61 - 12} points; none in trouble."


def test_an_agent_that_has_missed_a_deadline_is_never_ok_again():
    head = agent_section(0, Misses(1, 5), 5 + RECENT_PERIODS).head
    assert not head.trouble and "after missing 1 of 25" in head.text.plain
