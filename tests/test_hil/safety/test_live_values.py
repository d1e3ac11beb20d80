"""Sequences of events in which a device could keep a live value, or get one again."""

import os
import signal
import socket
import struct
import time
from contextlib import ExitStack, closing

import pytest
from devices import Slave, ask, opened, reading, settings, writing
from lab import until
from links import OUT, loopback

from cosim.core.interrupts import Interrupts
from cosim.hardware import orders
from cosim.hardware.supervisor import Supervisor
from hil.points import mirrored
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceWiring

LIVE, SAFE = 1200, 50
SETPOINT = {"send": OUT, "min": 0, "safe": SAFE, "max": 4000}
ENABLE = {"send": "startup", "label": "enable", "value": 1, "safe": 0}
MODE = {"send": "startup", "label": "mode", "value": 7, "safe": 2}
STOP, RESET = {"command": "estop"}, {"command": "reset"}


def modbus(name, *points, timeout="20s", **keys):
    """The points are at the registers 0, 10, 20 and so on."""
    placed = [{**point, "register": 10 * number} for number, point in enumerate(points)]
    return settings(name=name, points=placed, period="20ms", timeout=timeout, **keys)


class Inverter(Slave):
    """It keeps each write in `log`, acknowledges those to `ignored` with no effect, and calls `on_write` in each."""

    def __init__(self, *values):
        super().__init__()
        self.log, self.ignored, self.on_write = [], set(), lambda address, value: None
        for number, value in enumerate(values):
            self.set(10 * number, value)

    def set(self, address, value):
        super().put(address, struct.pack(">h", value))

    def value(self, address):
        return int.from_bytes(self.get(address))

    def put(self, address, data, table="holding", unit=1):
        self.log.append(write := (address, int.from_bytes(data)))
        if address not in self.ignored:
            super().put(address, data, table, unit)
        self.on_write(*write)


class Plc:
    """A client of our server. It connects from `host`, once or for each request."""

    def __init__(self, device, host="127.0.0.1", reconnects=False):
        self._ends = ("127.0.0.1", int(device.listen.rpartition(":")[2])), 10, (host, 0)
        self._socket, self._reconnects = None, reconnects

    def ask(self, pdu):
        self._socket = self._socket or socket.create_connection(*self._ends)
        answer = ask(self._socket, pdu)
        if self._reconnects:
            self.close()
        return answer

    def read(self, address=0):
        return int.from_bytes(self.ask(reading(address, 1))[2:])

    def write(self, address, value):
        self.ask(writing(address, struct.pack(">h", value)))

    def close(self):
        if self._socket:
            self._socket = self._socket.close()


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def bench_of(stack, *devices):
    bench = Bench(list(map(DeviceWiring, devices)), step_s=60.0, armed=True)
    stack.callback(bench.close)
    return bench


def step(bench):
    bench.offer([LIVE] * len(bench.outgoing), time.monotonic())


def running(stack, *devices):
    (bench := bench_of(stack, *devices)).open()
    step(bench)
    return bench


def test_a_safe_start_up_value_that_is_acknowledged_but_ignored_is_a_failure(stack):
    inverter = stack.enter_context(Inverter(LIVE, 1))
    inverter.ignored = {10}
    (failure,) = bench_of(stack, modbus("a", SETPOINT, ENABLE, timeout="400ms", **inverter.keys)).make_safe()
    assert "startup (enable) reads back as 1" in failure


def test_a_safe_start_up_value_is_written_again_only_when_the_device_has_lost_it(stack):
    inverter = stack.enter_context(Inverter(0, 0))
    bench = running(stack, modbus("a", SETPOINT, ENABLE, **inverter.keys))
    until(lambda: inverter.value(0) == LIVE)
    bench.trip_all("a test")
    until(lambda: inverter.value(10) == 0)
    inverter.set(10, 1)
    until(lambda: inverter.value(10) == 0, 10)
    assert bench.close() == [] and inverter.log.count((10, 0)) == 2


@pytest.mark.parametrize("topics", [("lab/p", "lab/enable"), ("lab/both", "lab/both")])
def test_an_mqtt_device_that_was_offline_gets_the_safe_start_up_value_until_the_release(stack, processes, topics):
    points = [{**SETPOINT, "topic": topics[0], "field": "p"}, {**ENABLE, "topic": topics[1], "field": "enable"}]
    device = settings("mqtt", broker=processes.mosquitto().address, timeout="10s", points=points)

    def retained():
        """What a device gets when it connects. The broker sends that before the echo of a later message."""
        found = {}
        marker = mirrored(device.points[0]).model_copy(update={"measure": None, "send": "time_s", "topic": "lab/end"})
        with opened(device.model_copy(update={"points": [marker]})) as driver:
            driver._connect([*topics, "lab/end"], found.__setitem__, retained=found.__setitem__)
            driver.write({marker: 0})
            until(lambda: "lab/end" in found)
        return b" ".join(payload for topic, payload in found.items() if topic != "lab/end")

    assert bench_of(stack, device).make_safe() == []
    assert b'"enable":0' in (payloads := retained()) and b'"p":50' in payloads
    assert bench_of(stack, device).release() == []
    assert retained() == b""

    # A run that ends with no safe write leaves its last will.
    with opened(device) as driver:
        driver.arm({device.points[0]: SAFE})
        driver.write_one(device.points[1], 1)
        driver.write({device.points[0]: LIVE})
    until(lambda: b'"enable":0' in retained(), 10)


def test_a_refused_shutdown_write_does_not_keep_the_others_from_the_device(stack):
    inverter = stack.enter_context(Inverter(LIVE, 1, 7))
    inverter.locked = {20}
    (failure,) = bench_of(stack, modbus("a", SETPOINT, ENABLE, MODE, **inverter.keys)).make_safe()
    assert "register 20" in failure and (inverter.value(0), inverter.value(10)) == (SAFE, 0)


@pytest.mark.parametrize("source", ["another device", "the same device"])
def test_no_live_value_follows_a_stop_that_is_pressed_during_the_start_up_writes(stack, source):
    inverter, button = stack.enter_context(Inverter(0, 2, 0, 0)), stack.enter_context(Inverter(0))
    own = [STOP] if source == "the same device" else []
    bench = bench_of(
        stack, modbus("a", SETPOINT, MODE, ENABLE, *own, **inverter.keys), modbus("b", STOP, **button.keys)
    )

    def press(address, value):
        if (address, value) == (10, 7) and own:
            inverter.set(30, 1)
        elif (address, value) == (10, 7):
            button.set(0, 1)
            until(lambda: bench.tripped)

    inverter.on_write = press
    bench.open()
    step(bench)
    until(lambda: (10, 2) in inverter.log)
    assert (20, 1) not in inverter.log and (0, LIVE) not in inverter.log


@pytest.mark.parametrize("points", [(STOP,), (STOP, SETPOINT)], ids=["a stop alone", "with a set-point"])
def test_all_devices_trip_when_the_client_that_wrote_the_stop_closes_its_connection(stack, points, monkeypatch):
    monkeypatch.setattr("hil.runtime.bench.CONNECT_S", -20.0)
    inverter, served = stack.enter_context(Inverter(0)), modbus("plc", *points, listen=loopback())
    bench = running(stack, modbus("a", SETPOINT, **inverter.keys), served)
    until(lambda: not bench.devices[1].last_error)
    stack.callback(monkeypatch.setattr, bench.devices[1], "_serve_safe", lambda: True)
    for reconnects in (True, False):
        plc = stack.enter_context(closing(Plc(served, reconnects=reconnects)))
        for _ in range(4):
            plc.write(0, 0)
        until(lambda: step(bench) or inverter.value(0) == LIVE)
        assert not bench.tripped
    plc.close()
    until(lambda: inverter.value(0) == SAFE, 10)
    assert "emergency stop of plc" in bench.reset()


@pytest.mark.parametrize(("host", "reconnects"), [("127.0.0.1", False), ("127.0.0.2", True)])
def test_another_client_does_not_confirm_the_safe_value_for_a_plc_that_hangs(stack, host, reconnects):
    bench = running(stack, served := modbus("plc", SETPOINT, timeout="1s", listen=loopback()))
    plc, hmi = (stack.enter_context(closing(each)) for each in (Plc(served, host, reconnects), Plc(served)))
    until(lambda: plc.read() == LIVE)
    assert [plc.read() for _ in range(3)] == [LIVE] * 3
    until(lambda: hmi.read() == SAFE, 10)
    (failure,) = bench.close()
    assert f"a client has not read {OUT}" in failure


@pytest.mark.parametrize("ending", ["hil stop", "Ctrl-C"])
def test_a_reset_point_does_not_undo_the_end_of_the_run(stack, tmp_path, ending):
    inverter = stack.enter_context(Inverter(0, 0))
    bench = running(stack, modbus("a", SETPOINT, RESET, **inverter.keys))
    stack.callback(Supervisor(bench, tmp_path, stack.enter_context(Interrupts()), None).close, [])
    until(lambda: inverter.value(0) == LIVE)
    (tmp_path / orders.STOP).touch() if ending == "hil stop" else os.kill(os.getpid(), signal.SIGINT)
    until(lambda: inverter.value(0) == SAFE)
    time.sleep(4 * orders.POLL_S)
    inverter.set(10, 1)
    until(lambda: {"refused", "reset"} & {notice.kind for notice in list(bench.journal.notices)})
    assert bench.tripped and inverter.value(0) == SAFE


@pytest.mark.parametrize("source", ["another device", "the same device"])
def test_a_stop_that_is_pressed_during_a_release_ends_it_and_restores_the_safe_values(stack, source):
    slow, quick, button = (stack.enter_context(Inverter(*values)) for values in ((SAFE, 0, 0), (SAFE,), (0,)))
    own, setpoint = [STOP] if source == "the same device" else [], {**SETPOINT, "release": 4000}
    bench = bench_of(
        stack,
        modbus("slow", setpoint, {**ENABLE, "release": 1}, *own, **slow.keys),
        modbus("quick", setpoint, **quick.keys),
        modbus("button", STOP, **button.keys),
    )

    def press(address, value):
        if value == 4000:
            until(lambda: quick.value(0) == 4000)
            slow.set(20, 1) if own else button.set(0, 1)
            time.sleep(0.0 if own else 1.0)

    slow.on_write = press
    failures = bench.release()
    assert (10, 1) not in slow.log and (slow.value(0), quick.value(0)) == (SAFE, SAFE)
    assert "is pressed" in failures[-1]
