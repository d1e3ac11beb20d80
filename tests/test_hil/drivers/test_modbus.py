import math
import re
import socket
import struct
import subprocess
import sys
import threading
import time
import timeit
from contextlib import ExitStack

import pytest
from devices import SETTINGS, Slave, ask, driver_of, opened, reading, serial_pair, settings, writing
from lab import until
from ports import free_port
from pydantic import ValidationError
from support import program

from hil.driver import CannotListen, DeviceError

V, P, Q = "bus.4.vm_pu", "sgen.3.p_mw", "sgen.3.q_mvar"
NUMBERS = {
    "int16": ("h", -1234),
    "uint16": ("H", 54321),
    "int32": ("i", -123456789),
    "uint32": ("I", 3456789012),
    "int64": ("q", -0x0102030405060),
    "uint64": ("Q", 0xF102030405060800),
    "float32": ("f", -8800.75),
    "float64": ("d", math.pi),
}
BYTES = {
    2: {"ABCD": "01", "CDAB": "01", "BADC": "10", "DCBA": "10"},
    4: {"ABCD": "0123", "CDAB": "2301", "BADC": "1032", "DCBA": "3210"},
    8: {"ABCD": "01234567", "CDAB": "67452301", "BADC": "10325476", "DCBA": "76543210"},
}
EVERY = [(kind, order) for kind in NUMBERS for order in BYTES[2]]


def wire(kind, order):
    data = struct.pack(f">{NUMBERS[kind][0]}", NUMBERS[kind][1])
    return bytes(data[int(place)] for place in BYTES[len(data)][order])


def every_type(role, start):
    return [{role: P, "register": start + 4 * k, "type": t, "order": o.lower()} for k, (t, o) in enumerate(EVERY)]


@pytest.fixture
def stack():
    with ExitStack() as held:
        yield held


@pytest.fixture(params=["tcp", "rtu"])
def slave(request, processes):
    ours, theirs, _ = serial_pair(processes) if request.param == "rtu" else (None, None, None)
    with Slave(line=theirs) as device:
        device.keys = {"serial": ours} if ours else device.keys
        yield device


@pytest.fixture
def serve(stack):
    def start(points, **keys):
        port = free_port()
        server = stack.enter_context(opened(settings(listen=f"127.0.0.1:{port}", points=points, **keys)))
        server.port = port
        return server, stack.enter_context(socket.create_connection(("127.0.0.1", port), 5))

    return start


@pytest.mark.parametrize(
    ("keys", "point", "words"),
    [
        ({"connect": None}, {}, "exactly one of `listen`"),
        ({"serial": "COM3"}, {}, "exactly one of `listen`"),
        ({"role": "server"}, {}, "remove `role`"),
        ({"connect": None, "listen": "0.0.0.0:5020"}, {}, "list the allowed `peers`"),
        ({"connect": None, "serial": "COM3"}, {"unit": 0}, "from 1 to 247"),
        ({}, {"register": 11}, "overlap at holding register 11 of unit 1"),
        ({}, {"table": "input"}, "cannot write input registers"),
        ({"connect": None, "listen": "127.0.0.1:5020"}, {"send": None, "command": Q, "table": "discrete"}, "coil"),
        ({}, {"max": 1, "scale": 1e-6}, "past what int16 holds"),
        ({}, {"register": 65535, "type": "int32"}, "past the last register"),
        ({}, {"table": "coil", "type": "int16"}, "a coil cannot hold"),
        ({}, {"table": "coil", "max": 2}, "0 or 1"),
    ],
)
def test_a_map_that_cannot_work_is_rejected(keys, point, words):
    points = [{"send": V, "register": 10, "type": "float32"}, {"send": P, "register": 0, **point}]
    with pytest.raises(ValidationError, match=words):
        settings(**{"connect": "127.0.0.1:5020", **keys}, points=points)


def test_loading_settings_is_silent_and_imports_no_protocol_library():
    code = "import sys, hil.drivers; sys.exit(bool({'pymodbus', 'sunspec2', 'serial'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code]).returncode == 0


def test_two_names_of_one_device_hold_the_same_thing(tmp_path):
    points = [{"measure": P, "register": 0}, {"measure": Q, "register": 0, "unit": 2}]
    (tmp_path / "alias").symlink_to(tmp_path / "line")
    assert settings(connect="localhost:502", points=points).holds == [f"unit {k} at 127.0.0.1:502" for k in (1, 2)]
    alias, line = (settings(serial=str(tmp_path / name), points=points) for name in ("alias", "line"))
    assert alias.holds == line.holds and line.period_s == 1


def test_the_counterpart_of_a_server_keeps_its_commands_alive(serve):
    server, _ = serve([{"send": V, "register": 0, "table": "input"}, {"command": Q, "register": 0}])
    other = SETTINGS.validate_python(server.settings.counterpart().model_dump())
    assert not other.serves and other.period_s <= server.settings.timeout_s / 3
    with opened(other) as client:
        assert math.isnan(client.read()[client.incoming[0]])
        for _ in range(2):
            client.write({client.outgoing[0]: 0})
    assert server.news == [{server.incoming[0]: 0}] * 2


@pytest.mark.parametrize("medium", ["tcp", "rtu"])
def test_mbpoll_reads_and_writes_our_server(medium, processes, stack):
    if medium == "rtu":
        ours, target, _ = serial_pair(processes)
        keys, options = {"serial": ours, "role": "server"}, ["-m", "rtu", "-P", "none"]
    else:
        port, target = free_port(), "127.0.0.1"
        keys, options = {"listen": f"127.0.0.1:{port}"}, ["-p", str(port)]
    points = [
        {"send": V, "register": 0, "type": "float32"},
        {"send": P, "register": 0, "type": "int32", "order": "CDAB", "table": "input", "unit": 7},
        {"send": "tripped", "register": 3, "table": "discrete"},
        {"command": Q, "register": 100, "type": "float32", "order": "CDAB"},
        {"command": P, "register": 102},
        {"command": "estop", "register": 0, "table": "coil"},
        {"command": "reset", "register": 1, "table": "coil"},
    ]
    server = stack.enter_context(opened(settings(**keys, points=points)))

    def mbpoll(flags, *values):
        command = [program("mbpoll"), "-0", "-1", *options, *flags.split(), target, "--", *values]
        done = subprocess.run(command, capture_output=True, text=True, timeout=10)
        return done.stderr if done.returncode else re.findall(r"^\[\d+\]:\s+(\S+)", done.stdout, re.M)

    assert mbpoll("-r 0 -t 4:float -B") == ["nan"]
    server.write(dict(zip(server.outgoing, (1.03125, -70000, 1), strict=True)))
    assert mbpoll("-r 0 -t 4:float -B -c 2") == ["1.03125", "0"]
    assert mbpoll("-r 0 -t 3:int -a 7") == ["-70000"]
    assert mbpoll("-r 2 -t 1 -c 2") == ["0", "1"]
    for flags, *values in (["-r 100 -t 4:float", "-2.5"], ["-r 102", "9"], ["-r 102", "9"], ["-r 0 -t 0", "1", "0"]):
        assert mbpoll(flags, *values) == []
    assert mbpoll("-r 1 -t 0", "1") == []
    assert "Illegal data address" in mbpoll("-r 0 -t 4:float", "1") and "which we send" in server.warnings[-1]
    assert "Illegal data address" in mbpoll("-r 101", "1") and "written whole" in server.warnings[-1]
    assert "Illegal data address" in mbpoll("-r 40001")
    assert [list(news.values()) for news in server.news] == [[-2.5], [9], [9], [1, 0], [1]]


def test_the_server_has_every_type_in_every_order(serve):
    server, plc = serve(every_type("send", 0) + every_type("command", 200))
    server.write({point: NUMBERS[point.type][1] for point in server.outgoing})
    for k, (kind, order) in enumerate(EVERY):
        data = wire(kind, order)
        assert ask(plc, reading(4 * k, len(data) // 2))[2:] == data
        ask(plc, writing(200 + 4 * k, data))
        assert server.news[-1] == {server.incoming[k]: NUMBERS[kind][1]}


def test_the_client_has_every_type_in_every_order(slave):
    for k, (kind, order) in enumerate(EVERY):
        slave.put(4 * k, wire(kind, order))
        slave.put(200 + 4 * k, bytes(len(wire(kind, order))))
    with opened(settings(**slave.keys, points=every_type("measure", 0) + every_type("send", 200))) as client:
        client.write({point: NUMBERS[point.type][1] for point in client.outgoing})
        assert client.read() == {point: NUMBERS[point.type][1] for point in client.settings.points}
    for k, (kind, order) in enumerate(EVERY):
        assert slave.get(200 + 4 * k, len(wire(kind, order)) // 2) == wire(kind, order)


def test_the_client_reaches_every_table_and_unit(slave):
    slave.put(0, b"\0\0" * 3, "coil")
    slave.put(0, b"\0\1", "discrete")
    slave.put(0, b"\0\x2a\x80\0", "input", unit=9)
    slave.put(0, b"\0\0")
    points = [{"send": f"sgen.{k}.p_mw", "register": k, "table": "coil"} for k in range(3)]
    points += [{"send": V, "register": 0}, {"command": "estop", "register": 0, "table": "discrete"}]
    points += [{"measure": name, "register": k, "table": "input", "unit": 9} for k, name in enumerate((P, Q))]
    with opened(settings(**slave.keys, points=points, single_writes=True)) as client:
        client.write(dict(zip(client.outgoing, (1, 0, 1, 5), strict=True)))
        client.write(dict(zip(client.outgoing, (1, 1, 1, 5), strict=True)))
        got = client.read()
    assert [got[point] for point in client.incoming] == pytest.approx([1, 42, math.nan], nan_ok=True)
    assert slave.get(0, 3, "coil") == b"\0\1" * 3 and slave.writes == [(15, 0, 3), (6, 0, 1), (5, 1, 1)]


def test_reads_are_merged_but_cross_no_gap_and_split_no_value(stack):
    slave = stack.enter_context(Slave())
    slave.put(0, bytes(400))
    points = [{"measure": P, "register": register, "type": "float32"} for register in (*range(0, 130, 2), 131)]
    stack.enter_context(opened(settings(**slave.keys, points=points))).read()
    assert slave.requests == [(3, 0, 124), (3, 124, 6), (3, 131, 2)]


def test_the_client_writes_only_what_changed_and_rests_on_what_the_device_holds(stack):
    slave = stack.enter_context(Slave())
    slave.put(0, struct.pack(">hh", 5, 0))
    points = [{"send": P, "register": 0}, {"send": Q, "register": 1}]
    client = stack.enter_context(opened(settings(**slave.keys, points=points)))
    p, q = client.outgoing
    client.read()
    for values in ({p: 5.2, q: 7}, {p: 4.9, q: 7.3}):
        client.write(values)
        assert client.read() == values
    assert slave.writes == [(16, 1, 1)]
    slave.put(1, b"\0\x63")
    assert client.read()[q] == 99
    client.write({p: 5, q: 7})
    assert len(slave.writes) == 1
    for _ in range(2):
        client.rest({p: 5, q: 7})
    assert len(slave.writes) == 2 and slave.get(1) == b"\0\7"
    slave.locked = {0}
    with pytest.raises(DeviceError, match=r"writing holding register 0 of unit 1: .* 3 \(illegal data value\)"):
        client.rest({p: 0, q: 0})
    assert slave.get(1) == b"\0\0"


def test_no_read_is_torn_while_steps_are_served(serve, stack):
    server, plc = serve([{"send": V, "register": 4 * k, "type": "uint64"} for k in range(20)])
    done, seen = threading.Event(), set()
    stack.callback(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(1e-5)

    def steps():
        values, step = dict.fromkeys(server.outgoing), 0
        while not done.is_set():
            step = step % 30_000 + 1
            for point in values:
                values[point] = step * 0x0001_0001_0001_0001
            server.write(values)

    server.write(dict.fromkeys(server.outgoing, 0))
    (thread := threading.Thread(target=steps)).start()
    stack.callback(lambda: (done.set(), thread.join()))
    for _ in range(200):
        (word,) = set(struct.unpack(">80H", ask(plc, reading(0, 80))[2:]))
        seen.add(word)
    assert len(seen) > 5


def test_serving_a_step_is_cheap(serve):
    server, _ = serve([{"send": V, "register": 2 * k, "type": "float32"} for k in range(20)])
    values = dict.fromkeys(server.outgoing, 1.0)
    assert min(timeit.repeat(lambda: server.write(values), number=1, repeat=50)) < 100e-6


def test_only_listed_peers_are_served(serve):
    server, unlisted = serve([{"command": Q, "register": 0}], peers="127.0.0.2")
    assert unlisted.recv(1) == b"" and "127.0.0.1, which is not among the `peers`" in server.warnings[0]
    with socket.create_connection(("127.0.0.1", server.port), 5, ("127.0.0.2", 0)) as listed:
        assert ask(listed, writing(0, b"\0\1"))[0] == 16


def test_the_server_answers_bad_requests_with_exceptions(serve):
    server, plc = serve([{"command": Q, "register": 0}])
    assert ask(plc, reading(0, 1), unit=5) == b"\x83\x0b"
    assert ask(plc, reading(0, 126)) == ask(plc, b"\3\0") == b"\x83\3"
    assert ask(plc, writing(0, b"\0\1")[:-1]) == b"\x90\3"
    assert ask(plc, b"\x08\0\0\0\0") == b"\x88\1"
    assert not server.news
    assert ask(plc, struct.pack(">BHHHHBh", 23, 0, 1, 0, 1, 2, 9), unit=255) == b"\x17\2\0\x09"


def test_abandoned_connections_lock_nobody_out(serve, stack):
    server, first = serve([{"send": V, "register": 0}])
    first.sendall(b"\0\1\0")
    for _ in range(40):
        last = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 5))
    assert ask(last, reading(0, 1)) == b"\3\2\x80\0" and first.recv(1) == b""


def test_a_busy_port_or_a_missing_line_stops_a_server(serve, tmp_path):
    server, _ = serve(points := [{"send": V, "register": 0}])
    with pytest.raises(CannotListen, match="Address already in use"), opened(server.settings):
        pass
    missing = settings(serial=str(tmp_path / "tty"), role="server", points=points)
    with pytest.raises(CannotListen, match="No such file"), opened(missing):
        pass


def test_a_server_notices_that_its_line_is_unplugged(processes):
    ours, _, cable = serial_pair(processes)
    with opened(settings(serial=ours, role="server", points=[{"send": V, "register": 0}])) as server:
        cable.terminate()
        with pytest.raises(DeviceError, match="lost"):
            until(server.read, 5)


def trickle(frame):
    for byte in frame:
        time.sleep(0.04)
        yield bytes([byte])


FAULTS = {
    "frozen": lambda frame: [],
    "slow": trickle,
    "garbage": lambda frame: [b"HTTP/1.1 400 Bad Request\r\n"],
    "cut short": lambda frame: [frame[:-1]],
    "another's": lambda frame: [bytes([frame[0] ^ 1]) + frame[1:]],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_device_raises_within_the_deadline_and_is_asked_once(slave, fault):
    slave.put(0, b"\0\1")
    slave.mangle = FAULTS[fault]
    with opened(settings(**slave.keys, timeout="100ms", points=[{"measure": P, "register": 0}])) as client:
        began_s = time.monotonic()
        with pytest.raises(DeviceError, match="reading holding register 0 of unit 1"):
            client.read()
        assert time.monotonic() - began_s < 1
    assert until(lambda: slave.requests) == [(3, 0, 1)]


def test_a_late_answer_is_not_taken_for_the_next(slave):
    slave.put(0, b"\0\1")
    slave.mangle = lambda frame: time.sleep(0.45) or [frame]
    with opened(settings(**slave.keys, timeout="300ms", points=[{"measure": P, "register": 0}])) as client:
        with pytest.raises(DeviceError, match="no answer"):
            client.read()
        slave.mangle = lambda frame: [frame]
        slave.put(0, b"\0\2")
        client.close()
        client.open()
        assert list(client.read().values()) == [2]


@pytest.mark.parametrize(
    ("there", "point", "expected"),
    [
        ((10, "DA77 FB41"), {"register": 10}, ("DA77 FB41", "try order: DCBA (gives 31.4335)")),
        ((10, "8300 4609"), {"register": 10}, ("8300 4609", "try order: CDAB (gives 8800.75)")),
        ((10, "8300 4609"), {"register": 10, "order": "CDAB"}, ("8300 4609", "")),
        ((10, "4609 8300 FFFF"), {"register": 11}, ("8300 FFFF", "try register: 10 (gives 8800.75)")),
        ((10, "8300 4609"), {"register": 11}, ("", "try register: 10, order: CDAB (gives 8800.75)")),
        ((10, "4609 8300"), {"register": 40011}, ("", "try register: 10 (gives 8800.75)")),
        ((10, "4609 8300", "input"), {"register": 30011}, ("", "try register: 10, table: input (gives 8800.75)")),
    ],
)
def test_inspect_finds_the_mistake_in_a_map(there, point, expected):
    with Slave() as slave:
        slave.put(there[0], bytes.fromhex(there[1]), *there[2:])
        client = driver_of(settings(**slave.keys, points=[{"measure": P, "type": "float32", **point}]))
        assert client.inspect(client.incoming[0], lambda raw: 10 < raw < 10_000) == expected
        client.close()
    assert not slave.writes
