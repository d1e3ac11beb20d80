"""Our Modbus server and client under the interlock, against raw sockets and a device that shares no code with them."""

import socket
import struct
import time
from contextlib import ExitStack

import pytest
from devices import Slave, ask, opened, reading, settings, writing
from hypothesis import given
from hypothesis import strategies as st
from lab import until
from links import OUT, loopback

from hil.driver import DeviceError
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceWiring

POWER = {"send": OUT, "register": 0, "min": 0, "safe": 0, "max": 4000}
MAP = [
    POWER,
    {"command": "sgen.1.p_mw", "register": 1},
    {"command": "sgen.2.p_mw", "register": 2, "type": "float32"},
    {"command": "estop", "register": 0, "table": "coil"},
    {"send": "tripped", "register": 1, "table": "coil"},
]
REFUSED = {
    "23 that reads where there is no point": ("17 0063 0001 0001 0001 02 0009", 2),
    "23 that reads too many": ("17 0000 007e 0001 0001 02 0009", 3),
    "23 that reads none": ("17 0000 0000 0001 0001 02 0009", 3),
    "23 with a wrong byte count": ("17 0000 0001 0001 0001 04 0009", 3),
    "16 into half of a second value": ("10 0001 0002 04 0009 0009", 2),
    "16 over a value that we send": ("10 0000 0002 04 0009 0009", 2),
    "16 with less data than its count": ("10 0001 0003 02 0009", 3),
    "16 with more data than its count": ("10 0001 0001 02 0009 0009", 3),
    "16 of nothing": ("10 0001 0000 00", 3),
    "6 into half of a value": ("06 0002 0009", 2),
    "6 that is too long": ("06 0001 0009 00", 3),
    "22 on half of a value": ("16 0003 0000 0009", 2),
    "22 on a value that we send": ("16 0000 0000 0009", 2),
    "22 that is cut short": ("16 0001 0000 00", 3),
    "5 with neither on nor off": ("05 0000 0001", 3),
    "15 over a coil that we send": ("0f 0000 0002 01 00", 2),
    "15 with a wrong byte count": ("0f 0000 0001 02 0000", 3),
}


def connect(made):
    return socket.create_connection(("127.0.0.1", int(made.listen.rpartition(":")[2])), 5)


@pytest.fixture(scope="module")
def server():
    with opened(settings(listen=loopback(), points=MAP)) as driver, connect(driver.settings) as driver.plc:
        yield driver


def state(server):
    return len(server.news), ask(server.plc, reading(0, 4)), ask(server.plc, bytes.fromhex("01 0000 0002"))


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_request_changes_nothing(server, case):
    before, pdu = state(server), bytes.fromhex(REFUSED[case][0])
    assert ask(server.plc, pdu) == bytes([pdu[0] | 0x80, REFUSED[case][1]])
    assert state(server) == before


@given(
    st.sampled_from([1, 2, 3, 4, 5, 6, 15, 16, 22, 23]), st.lists(st.sampled_from([0, 0, 0, 1, 2, 4, 255]), max_size=14)
)
def test_any_request_is_answered_and_changes_something_only_if_it_is_accepted(server, function, rest):
    before = state(server)
    answer = ask(server.plc, bytes([function, *rest]))
    assert answer[0] == function or (answer[0] == function | 0x80 and state(server) == before)


def test_a_mask_write_follows_the_standards_example(server):
    ask(server.plc, writing(1, b"\0\x12"))
    assert ask(server.plc, request := bytes.fromhex("16 0001 00f2 0025")) == request
    assert ask(server.plc, reading(1, 1)) == b"\3\2\0\x17"


def test_a_stop_that_nobody_has_written_reads_as_pressed():
    with opened(settings(listen=loopback(), points=MAP)) as driver, connect(driver.settings) as plc:
        assert ask(plc, bytes.fromhex("01 0000 0001")) == b"\1\1\1"


@pytest.fixture
def bench_of():
    with ExitStack() as stack:

        def start(**keys):
            bench = Bench([DeviceWiring(settings(**{"period": "20ms", "timeout": "30s", **keys}))], 60.0, armed=True)
            stack.callback(bench.close)
            bench.open()
            bench.step = lambda raw: bench.offer([raw] * len(bench.outgoing), time.monotonic())
            return bench

        yield start


@pytest.fixture
def slave():
    with Slave() as device:
        device.put(0, bytes(40))
        device.raw = lambda address=0: struct.unpack(">h", device.get(address))[0]
        yield device


def reads(slave, count):
    """Waits for that many more requests."""
    before = len(slave.requests)
    until(lambda: len(slave.requests) >= before + count, 10)


@pytest.mark.parametrize("connection", ["is closed", "stays, as through a gateway"])
def test_a_device_that_restarts_well_within_its_timeout_trips(slave, bench_of, connection):
    bench = bench_of(**slave.keys, points=[POWER])
    bench.step(1200)
    until(lambda: slave.raw() == 1200)
    reads(slave, 2)
    if connection == "is closed":
        slave.__exit__()
        slave.__enter__()
    else:
        slave.put(0, bytes(2))
    assert ("link is lost" if connection == "is closed" else "reads back as 0") in until(
        lambda: bench.states[0].tripped, 10
    )
    bench.step(1300)
    until(lambda: bench.devices[0].rested, 10)
    assert slave.raw() == 0


def test_a_write_that_is_always_refused_trips_although_reads_work(slave, bench_of):
    slave.locked = {0}
    bench = bench_of(**slave.keys, timeout="1s", period="1s", points=[POWER | {"read_back": False}])
    bench.step(1200)
    assert "link is lost" in until(lambda: bench.states[0].tripped, 10)


def test_a_safe_value_that_is_confirmed_but_not_taken_is_a_failure(slave):
    slave.put(0, b"\4\0")
    slave.mangle = lambda frame: slave.put(0, b"\4\0") or [frame]
    with opened(settings(**slave.keys, timeout="500ms", points=[POWER])) as client:
        with pytest.raises(DeviceError, match="reads back as 1024, not as its safe value"):
            client.rest({client.outgoing[0]: 0})
        assert len(slave.writes) == 2


def test_start_up_points_go_in_the_files_order_also_to_a_device_that_refuses_set_points_before(slave, bench_of):
    slave.locked = {0}
    slave.put(0, b"\0\x63")
    slave.mangle = lambda frame: (slave.locked.clear() if slave.raw(1) == 802 else None) or [frame]
    startups = [{"send": "startup", "register": 9, "value": 1}, {"send": "startup", "register": 1, "value": 802}]
    bench = bench_of(**slave.keys, points=[POWER, *startups])
    bench.step(1200)
    until(lambda: slave.raw() == 1200, 10)
    assert bench.close() == [] and not bench.tripped
    assert [address for _, address, _ in slave.writes] == [0, 9, 1, 0, 0]
    assert [slave.raw(address) for address in (0, 9, 1)] == [0, 1, 802]


def test_a_plc_that_connects_again_at_once_reads_the_safe_value_but_short_connections_do_not_trip(bench_of):
    bench = bench_of(listen=loopback(), timeout="1500ms", points=[POWER])
    made, live = bench.states[0].settings, b"\3\2" + struct.pack(">h", 1200)

    def read_once():
        with connect(made) as plc:
            return ask(plc, reading(0, 1))

    bench.step(1200)
    until(lambda: read_once() == live, 10)
    with connect(made) as plc:
        assert [read_once() for _ in range(5)] == [ask(plc, reading(0, 1)) for _ in range(5)] == [live] * 5
    assert read_once() == b"\3\2\0\0" and "closed the connection" in bench.states[0].tripped


def test_a_plc_that_stops_reading_trips_although_another_client_reads_and_fails_the_end(bench_of):
    bench = bench_of(
        listen=loopback(), timeout="500ms", points=[POWER, POWER | {"send": "sgen.2.q_mvar", "register": 1}]
    )
    bench.step(1200)
    with connect(bench.states[0].settings) as plc, connect(bench.states[0].settings) as display:
        until(lambda: all(ask(plc, reading(0, 1)) != b"\3\2\0\0" for _ in range(3)), 10)
        until(lambda: ask(display, reading(1, 1)) and bench.tripped, 10)
    assert "has not read the values within the `timeout`" in bench.states[0].tripped
    assert f"a client has not read {OUT}" in bench.close()[0]
