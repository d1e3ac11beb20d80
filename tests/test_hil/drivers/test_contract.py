"""What every driver must do, against its counterpart. Then UDP and MQTT against independent ends."""

import math
import os
import random
import select
import socket
import struct
import subprocess
import time
from contextlib import ExitStack

import pytest
from devices import babbling, driver_of, opened, reading, settings, with_crc
from lab import Processes, call, until
from links import CLIENTS, IN, OUT, PLATE, SERVERS, both_ends, loopback
from support import program

from hil.driver import DeviceError
from hil.drivers.ocpp.driver import OcppDriver

TIMEOUT_S = 0.3
NOISE = random.Random(1).randbytes(41)


def port_of(endpoint):
    return "127.0.0.1", int(endpoint.rpartition(":")[2])


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("broker")) as processes:
        yield processes.mosquitto()


def numbers(driver, name):
    """Asks once, and gives all that has come for that incoming point."""
    driver.news.append(driver.read())
    return heard(driver, name)


def heard(driver, name):
    raws = [raw for news in list(driver.news) for point, raw in news.items() if point.name == name and not point.send]
    return [raw for raw in raws if raw is not None and not math.isnan(raw)]


def send(driver, raw):
    driver.write(dict.fromkeys(driver.outgoing, raw))


def passes(sender, receiver, name, raw):
    until(lambda: send(sender, raw) or raw in numbers(receiver, name), 5, f"{raw} for {name}")
    return True


def reopen(*drivers):
    for driver in drivers:
        driver.close()
    for driver in sorted(drivers, key=lambda each: not (each.settings.serves or type(each) is OcppDriver)):
        driver.open()


@pytest.fixture(params=CLIENTS + SERVERS)
def link(request):
    ends = both_ends(request.param, request, [{"send": OUT}, {"measure": IN}], timeout=f"{TIMEOUT_S}s")
    ours, theirs = (driver_of(made, PLATE) for made in ends)
    ours.case = request.param
    with ExitStack() as stack:
        stack.callback(theirs.close)
        stack.callback(ours.close)
        reopen(ours, theirs)
        yield ours, theirs


def test_values_go_both_ways(link):
    ours, theirs = link
    if not ours.settings.serves:
        ours.arm(dict.fromkeys(ours.outgoing, 0))
    sign = 1 if ours.case == "ocpp" else -1  # A charger's limit is never negative.
    for raw in (1200, 0, 4000):
        assert passes(ours, theirs, OUT, sign * raw) and passes(theirs, ours, IN, raw)
    assert not ours.warnings and not theirs.warnings


def test_opening_reading_and_inspecting_write_nothing(link):
    ours, theirs = link
    assert passes(theirs, ours, IN, 1200)
    for point in ours.settings.wired:
        assert [type(text) for text in ours.inspect(point, lambda raw: False)] == [str, str]
    time.sleep(0.05)
    assert not numbers(theirs, OUT)


def test_it_can_be_closed_twice_and_opened_again(link):
    ours, theirs = link
    assert passes(ours, theirs, OUT, 100)
    ours.close()
    reopen(ours, theirs)
    assert passes(ours, theirs, OUT, 200) and passes(theirs, ours, IN, 300)


@pytest.mark.parametrize("link", CLIENTS, indirect=True)
def test_rest_leaves_the_safe_values(link):
    ours, theirs = link
    ours.arm(safe := dict.fromkeys(ours.outgoing, 50))
    assert passes(ours, theirs, OUT, 1200)
    ours.rest(safe)
    ours.close()
    # A charger cannot be asked once its central system is gone.
    until(lambda: (heard if ours.case == "ocpp" else numbers)(theirs, OUT)[-1] == 50, 5)


def test_a_peer_that_goes_away_holds_nothing_up_and_is_heard_when_it_returns(link):
    ours, theirs = link
    assert passes(theirs, ours, IN, 1200)
    theirs.close()
    if ours.case == "own":
        theirs.path(theirs.outgoing[0]).unlink()
    time.sleep(0.05)
    ours.news.clear()
    began_s, failed = time.monotonic(), False
    try:
        assert not numbers(ours, IN)
        send(ours, 100)
    except DeviceError:
        failed = True
    assert time.monotonic() - began_s < TIMEOUT_S + 1
    reopen(theirs, *[ours] * failed)
    assert passes(theirs, ours, IN, 700) and passes(ours, theirs, OUT, 800)


def test_garbage_never_becomes_a_number(link, request):
    ours, theirs = link
    made = ours.settings
    theirs.close()
    with ExitStack() as stack:
        if ours.case == "own":
            ours.path(ours.incoming[0]).write_bytes(NOISE)
        elif ours.case == "mqtt":
            port = request.getfixturevalue("broker").port
            call(program("mosquitto_pub"), "-h", "127.0.0.1", "-p", port, "-t", ours.incoming[0].topic, "-m", "12 kW!")
            until(lambda: ours.news, 5)
        elif ours.case == "udp":
            stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).sendto(NOISE, port_of(made.listen))
            until(lambda: ours.warnings, 5)
        elif getattr(made, "serial", None):
            stack.callback(os.close, line := os.open(theirs.settings.serial, os.O_RDWR | os.O_NOCTTY))
            # Frames that are sound but for their CRC: a write, and the answer to a read.
            noise = bytes.fromhex("01 10 000a 0001 02 04b0 0000  01 03 02 04b0 0000") + NOISE
            if made.serves:
                # A sound request follows, so its answer shows that the server has dealt with the noise.
                os.write(line, noise + with_crc(b"\1" + reading(0, 1)))
                assert select.select([line], [], [], 5)[0] and os.read(line, 2) == b"\1\3"
            else:
                stack.enter_context(babbling(line, noise))
        elif made.listen:
            stack.enter_context(socket.create_connection(port_of(made.listen), 5)).sendall(NOISE)
            until(lambda: ours.warnings, 5)
        else:
            listener = stack.enter_context(socket.create_server(port_of(made.connect)))
            stack.enter_context(babbling(listener, NOISE))
        if made.serves or ours.case in ("mqtt", "udp", "ocpp"):
            assert not numbers(ours, IN)
        else:
            with pytest.raises(DeviceError):
                reopen(ours)
                ours.read()
            if ours.case in ("iec104 client", "dnp3 client", "opcua client"):
                assert ours.warnings, "it is counted as dropped"
    reopen(theirs, *[ours] * (not made.serves))
    assert passes(theirs, ours, IN, 700)


@pytest.fixture
def datagrams():
    """Our UDP driver, and a plain socket as its device."""
    with ExitStack() as stack:

        def start(**keys):
            device = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            device.bind(("127.0.0.1", 0))
            device.settimeout(5)
            points = [{"send": OUT}, {"send": "tripped", "type": "uint8"}, {"measure": IN, "type": "float32"}]
            connect = f"127.0.0.1:{device.getsockname()[1]}"
            made = settings("udp", listen=loopback(), connect=connect, points=points, timeout="10s", **keys)
            return stack.enter_context(opened(made)), device, port_of(made.listen)

        yield start


@pytest.mark.parametrize(("endian", "sign"), [("little", "<"), ("big", ">")])
def test_udp_packs_as_struct_does(datagrams, endian, sign):
    ours, device, address = datagrams(endian=endian, sequence="uint16")
    for count in (1, 2):
        ours.write(dict(zip(ours.outgoing, (math.pi, 1), strict=True)))
        assert struct.unpack(f"{sign}HdB", device.recv(100)) == (count, math.pi, 1)
    device.sendto(struct.pack(f"{sign}Hf", 1, -2.5), address)
    assert until(lambda: numbers(ours, IN), 5) == [-2.5]


def test_udp_drops_old_and_repeated_datagrams_and_follows_a_wrap(datagrams):
    ours, device, address = datagrams(sequence="uint8")
    for value, count in enumerate((250, 250, 249, 255, 0, 254, 1)):
        device.sendto(struct.pack("<Bf", count, value), address)
    until(lambda: 6 in numbers(ours, IN), 5)
    assert numbers(ours, IN) == [0, 3, 4, 6]


def test_udp_drops_wrong_lengths_and_unlisted_peers(datagrams):
    ours, unlisted, address = datagrams(peers="127.0.0.2")
    unlisted.sendto(struct.pack("<f", 1), address)
    with socket.socket(type=socket.SOCK_DGRAM) as listed:
        listed.bind(("127.0.0.2", 0))
        for datagram in (struct.pack("<d", 2), struct.pack("<f", 3)):
            listed.sendto(datagram, address)
    assert until(lambda: numbers(ours, IN), 5) == [3]
    assert "not among the `peers`" in ours.warnings[0] and "has 8 bytes" in ours.warnings[1]


def test_mqtt_takes_plain_values_and_json_fields_but_nothing_retained(broker):
    publish = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", broker.port, "-q", "1", "-t"]
    call(*publish, "meter/p", "-m", "99", "-r")
    points = [{"measure": IN, "topic": "meter/p"}, {"measure": OUT, "topic": "meter/all", "field": "phases.1.q"}]
    with opened(settings("mqtt", broker=broker.address, points=points)) as ours:
        call(*publish, "meter/p", "-m", " 1.5e3\n")
        call(*publish, "meter/all", "-m", '{"phases": [{"q": 1}, {"q": -2.5}]}')
        assert until(lambda: numbers(ours, OUT), 5) == [-2.5] and numbers(ours, IN) == [1500]


def test_mqtt_publishes_plain_values_and_json_fields(broker):
    points = [{"send": IN, "topic": "set/p"}, {"send": OUT, "topic": "set/all", "field": "ac.q"}]
    listen = [
        program("mosquitto_sub"),
        "-W",
        "5",
        "-h",
        "127.0.0.1",
        "-p",
        str(broker.port),
        "-t",
        "set/#",
        "-v",
        "-C",
        "4",
    ]
    made = settings("mqtt", broker=broker.address, points=points)
    with opened(made) as ours, subprocess.Popen(listen, stdout=subprocess.PIPE, text=True) as subscriber:
        until(lambda: ours.write(dict(zip(ours.outgoing, (3.0, -0.25), strict=True))) or subscriber.poll() is not None)
        assert set(subscriber.stdout.read().splitlines()) == {"set/p 3", 'set/all {"ac":{"q":-0.25}}'}
