"""What the protocols share: optional extras, automatic addresses, held commands, quality, and the event loop."""

import asyncio
import math
import shlex
import socket
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from devices import settings
from lab import until
from links import loopback
from pydantic import ValidationError

from hil.driver import INVALID, STALE, DeviceError, Driver
from hil.drivers import driver_class
from hil.drivers.commands import HeldCommands
from hil.drivers.event_loop import EventLoop
from hil.drivers.point_list import NumberedPoint, PointListSettings
from hil.drivers.streams import serve
from hil.drivers.tcp import TcpLinkSettings, listening_socket
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceState, DeviceWiring
from hil.runtime.journal import ExchangeLog


class Slot(NumberedPoint):
    @property
    def address_space(self):
        return "input" if self.send else "output", range(1, 5)


class Rack(TcpLinkSettings, PointListSettings):
    libraries = ("a_library_that_nobody_has",)
    points: list[Slot] = []  # noqa: RUF012


def rack(*points, **keys):
    return Rack(name="rack", protocol="rack", points=points, **{"listen": "127.0.0.1:1"} | keys)


def test_a_missing_extra_is_named_with_its_install_command():
    with pytest.raises(DeviceError, match=r"rack needs an optional extra.*pip install '\.\[rack\]'") as raised:
        driver_class(rack())
    assert shlex.split(str(raised.value).partition("run: ")[2]) == [sys.executable, "-m", "pip", "install", ".[rack]"]


def test_a_slow_server_is_waited_for_before_any_other_device_is_opened(monkeypatch):
    monkeypatch.setattr("hil.runtime.bench.CONNECT_S", 0.0)
    keys, opened = {"timeout": "100ms", "points": [{"send": "time_s", "register": 0}]}, []
    devices = [settings(name=end, **{end: loopback()}, **keys) for end in ("connect", "listen")]
    with closing(Bench(list(map(DeviceWiring, devices)), 1.0, armed=False)) as bench:
        client, server = (device.driver for device in bench.devices)
        client.open, client.read = lambda: opened.append("client"), dict
        server.open, server.read = lambda: (time.sleep(0.5), opened.append("server")), dict
        bench.open()
        assert until(lambda: opened[1:] and opened) == ["server", "client"]
        assert not [note for note in bench.notes if note.startswith("listen")]


def test_missing_addresses_are_the_next_free_ones_of_their_kind():
    points = [{"send": "bus.0.vm_pu"}, {"command": "reset"}, {"send": "time_s"}, {"send": "tripped", "address": 2}]
    assert [point.address for point in rack(*points).points] == [1, 1, 3, 2]


@pytest.mark.parametrize(
    ("points", "keys", "message"),
    [
        ([{"send": f"bus.{k}.vm_pu"} for k in range(5)], {}, "no input is left for bus.4.vm_pu"),
        ([{"send": "time_s", "address": 2}, {"send": "tripped", "address": 2}], {}, "both have the input 2"),
        ([{"send": "time_s", "address": 5}], {}, "5 is no input; use 1 to 4"),
        ([{"send": "time_s"}], {"listen": None, "connect": "127.0.0.1:1"}, "needs the `address`"),
        ([], {"listen": None, "connect": "127.0.0.1:1", "publish": "bus"}, "are for a server"),
        ([], {"listen": "0.0.0.0:1"}, "list the allowed `peers`"),
    ],
)
def test_addresses_and_ends_that_cannot_work_are_refused(points, keys, message):
    with pytest.raises(ValidationError, match=message):
        rack(*points, **keys)


def test_a_set_point_ends_with_its_connection_and_a_tap_stays():
    names = ["sgen.0.q_mvar", "trafo.0.tap_pos", "estop"]
    made, heard, stops = rack(*({"command": name, "max": 2} for name in names), {"measure": "load.0.p_mw"}), [], []
    driver = Driver(made, heard.append, pytest.fail)
    driver.stop_source_lost = lambda: stops.append("lost")
    held, (setpoint, tap, *_) = HeldCommands(driver), made.points
    assert held.readings() == {setpoint: None, tap: None}
    assert "outside -inf to 2" in held.refusal(setpoint, 3) and "not a number" in held.refusal(setpoint, math.inf)
    for point in made.points:
        assert not held.refusal(point, 0.0)
        held.take(point, 0.0, "first")
    assert heard == [{point: 0.0} for point in made.points]
    held.source_lost("second")
    assert held.readings() == {setpoint: 0.0, tap: 0.0} and not stops
    held.source_lost("first")
    assert held.readings() == {setpoint: None, tap: 0.0} and stops


@pytest.mark.parametrize(
    ("keys", "raw"),
    [({}, np.float32(0.1)), ({}, np.float32(-0.1)), ({"scale": 0.001, "max": 0.009}, 9)],
)
def test_a_command_at_its_limit_is_taken_however_the_wire_rounds_it(keys, raw):
    made = rack({"command": "sgen.0.q_mvar", "min": -0.1, "max": 0.1} | keys)
    (point,), state = made.points, DeviceState(DeviceWiring(made), ExchangeLog(), 1.0)
    raw = float(raw)
    assert abs(point.value_of(raw)) > point.max and not HeldCommands.refusal(point, raw)
    assert "outside" in HeldCommands.refusal(point, raw * 1.000001)
    state.receive({point: raw}, 0.0)
    assert state.latch(0.0) == [(math.copysign(point.max, raw), 0.0)]


def test_each_command_to_a_breaker_reaches_exactly_one_step():
    made = rack({"command": "switch.0.closed"})
    state, (breaker,) = DeviceState(DeviceWiring(made), ExchangeLog(), 60), made.points
    held = HeldCommands(Driver(made, lambda readings: state.receive(readings, 1.0), pytest.fail))
    assert "must be 1 to close or 0 to open" in held.refusal(breaker, 0.5)
    for raw in (0.0, 1.0):
        held.take(breaker, raw, "master")
    held.source_lost("master")
    state.receive(held.readings(), 60.0)
    assert [str(state.latch(60.0)[0][0]) for _ in range(3)] == ["0.0", "1.0", "nan"]


def test_a_relays_one_write_to_a_breaker_outlasts_a_long_step_but_a_set_point_does_not():
    points = [{"command": "line.3.in_service", "register": 0}, {"command": "sgen.0.q_mvar", "register": 1}]
    made = settings(listen="127.0.0.1:1", points=points)
    state = DeviceState(DeviceWiring(made), ExchangeLog(), 60)
    state.receive(dict.fromkeys(made.points, 0.0), 1.0)
    steps = [[str(value) for value, _ in state.latch(now_s)] for now_s in (60.0, 120.0)]
    assert steps == [["0.0", "nan"], ["nan", "nan"]]


def test_the_answer_to_a_poll_does_not_replace_a_message_that_came_meanwhile():
    made = rack({"command": "sgen.0.q_mvar"})
    state = DeviceState(DeviceWiring(made), ExchangeLog(), 0.1)
    state.receive({made.points[0]: 2.0}, 10.1)
    state.receive({made.points[0]: 1.0}, 10.0)
    assert state.latch(10.1) == [(2.0, 0.0)]


def test_a_flagged_reading_is_not_taken_and_a_stalled_run_serves_stale_values():
    made = rack({"measure": "load.0.p_mw"}, {"send": "bus.0.vm_pu"}, {"send": "bus.1.vm_pu", "safe": 1})
    state, (meter, plain, guarded) = DeviceState(DeviceWiring(made), journal := ExchangeLog(), 0.1), made.points
    for raw in (5.0, INVALID, STALE):
        state.receive({meter: raw}, 10.0)
    assert state.latch(10.0) == [(5.0, 0.0)]
    assert journal.notices[0].detail == "load.0.p_mw is flagged as invalid by the device"
    state.offered = [math.nan, 1.02], 10.0
    raw = state.outputs(10.0, False)[plain]
    assert math.isnan(raw) and raw is not STALE
    stalled = state.outputs(20.0, False)
    assert stalled[plain] is STALE and stalled[guarded] == 1


def test_the_event_loop_has_deadlines_and_passes_on_what_fails():
    async def fail():
        raise KeyError("a slip")

    loop = EventLoop("test")
    assert loop.run(asyncio.sleep(0, "done"), 5) == "done"
    with pytest.raises(DeviceError, match=r"the meter gave no answer within 0\.01 s"):
        loop.run(asyncio.sleep(60), 0.01, "the meter")
    loop.spawn(asyncio.sleep(60))
    loop.check()
    loop.spawn(fail())
    loop.run(asyncio.sleep(0.01), 5)
    with pytest.raises(KeyError):
        loop.check()
    began_s = time.monotonic()
    loop.close()
    loop.close()
    assert time.monotonic() - began_s < 3


def test_a_server_admits_only_its_peers_and_frees_its_port():
    async def greet(reader, writer, host):
        writer.write(host.encode())
        await reader.read()

    made, warnings, loop = rack(listen=loopback(), peers="127.0.0.2"), [], EventLoop("test")
    loop.spawn(serve(listening_socket(made.listen), made, greet, warnings.append))
    address = "127.0.0.1", int(made.listen.rpartition(":")[2])
    with socket.create_connection(address, 5) as other, socket.create_connection(address, 5, ("127.0.0.2", 0)) as peer:
        assert (other.recv(20), peer.recv(20)) == (b"", b"127.0.0.2")
        assert "127.0.0.1, which is not among the `peers`" in until(lambda: warnings, 5)[0]
        loop.close()
        assert peer.recv(20) == b""
    listening_socket(made.listen).close()


@pytest.mark.parametrize("turns", range(7))
def test_a_server_that_closes_while_a_client_connects_logs_nothing(turns, caplog):
    made, loop = rack(listen=loopback()), EventLoop("test")
    loop.spawn(serve(listening_socket(made.listen), made, lambda reader, *_: reader.read(), pytest.fail))
    loop.run(asyncio.sleep(0.01), 5)

    async def connect_and_close():
        client = socket.create_connection(("127.0.0.1", int(made.listen.rpartition(":")[2])), 5)
        for _ in range(turns):
            await asyncio.sleep(0)
        loop._closing.set()
        return client

    with loop.run(connect_and_close(), 5):
        loop.close()
    assert not caplog.records
