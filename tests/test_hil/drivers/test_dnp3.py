"""DNP3 against opendnp3 and Wireshark's dissector, and the outstation's rules without a socket."""

import json
import math
import random
import socket
import struct
import time
from contextlib import ExitStack

import opendnp3 as dnp
import pytest
from devices import named, opened, settings
from lab import until
from ports import free_port
from pydantic import ValidationError
from rig_dnp3 import Master, Outstation
from support import LV, scenario, wide
from tshark import Tap, decoded

import cosim
from cosim.cli import main
from cosim.keys.certificates import issue
from hil.driver import INVALID, STALE, DeviceError, LinkLost
from hil.drivers.dnp3 import database, outstation
from hil.drivers.dnp3.link import Link

VOLTAGE, BREAKER, SETPOINT = "bus.1.vm_pu", "line.3.in_service", "sgen.1.q_mvar"
ANALOG, BINARY, ONLINE, COMMUNICATION_LOST = ("Group30", "Group32"), ("Group1V", "Group2V"), 1, 4
TRIP = dnp.ControlRelayOutputBlock(dnp.OperationType.PULSE_ON, dnp.TripCloseCode.TRIP)


def single(number):
    return struct.unpack("f", struct.pack("f", number))[0]


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def served(stack, points, **keys):
    port = free_port()
    return stack.enter_context(opened(settings("dnp3", listen=f"127.0.0.1:{port}", points=points, **keys))), port


def polling(stack, port, points, **keys):
    return stack.enter_context(
        opened(settings("dnp3", connect=f"127.0.0.1:{port}", points=points, timeout="20s", **keys))
    )


def write(driver, *raws):
    driver.write(dict(zip(driver.outgoing, raws, strict=True)))


def test_a_master_gets_every_value_whole_with_its_events_and_flags_and_wireshark_agrees(stack):
    points = [{"send": f"bus.{k}.vm_pu"} for k in range(600)]
    points += [{"send": BREAKER}, {"send": "switch.0.closed", "kind": "double_bit"}]
    points += [{"send": "time_s", "type": "float64"}, {"send": "load.0.p_mw", "type": "int16", "scale": 1e-6}]
    ours, port = served(stack, [*points, {"command": BREAKER}, {"command": SETPOINT}])
    volts = [1 + k / 9973 for k in range(600)]
    write(ours, *volts, 1, 1, math.pi, 1234.6)
    tap = stack.enter_context(Tap(port))
    master = stack.enter_context(Master(tap.port))
    until(lambda: master.last("Group40", 0))
    assert [master.last("Group30Var5", k) for k in range(600)] == [(single(each), ONLINE) for each in volts]
    assert master.last("Group30Var6", 600) == (math.pi, ONLINE) and master.last("Group30Var2", 601) == (1235, ONLINE)
    assert master.last("Group1Var2", 0)[0] is True and master.last("Group3Var2", 0)[0] == dnp.DoubleBit.DETERMINED_ON

    master.got.clear()
    before_ms = time.time_ns() // 10**6
    for breaker in (0, 1, 0):
        write(ours, 0.98765, STALE, math.nan, *volts[3:], breaker, 0, math.pi, 1e6)
    after_ms = time.time_ns() // 10**6
    until(lambda: len(master.got) >= 8)
    assert sorted(row[:4] for row in master.got if row[0].startswith("Group32")) == [
        ("Group32Var4", 601, 32767, ONLINE | 0x20),
        ("Group32Var7", 0, single(0.98765), ONLINE),
        ("Group32Var7", 1, single(volts[1]), COMMUNICATION_LOST),
        ("Group32Var7", 2, single(volts[2]), 0),
    ]
    assert [row[2] for row in master.got if row[0] == "Group2Var2"] == [False, True, False]
    assert master.last("Group4Var2", 0)[0] == dnp.DoubleBit.DETERMINED_OFF
    assert all(before_ms <= row[4] <= after_ms for row in master.got)
    assert master.operate(TRIP, 0) == master.operate(dnp.AnalogOutputFloat32(0.25), 0) == "SUCCESS"
    assert list(map(named, ours.news)) == [{f"command {BREAKER}": 0}, {f"command {SETPOINT}": 0.25}]
    assert named(ours.read())[f"command {SETPOINT}"] == 0.25 and not ours.warnings

    fields = decoded(tap.segments, "dnp3", "dnp3.al.func", "dnp3.al.ana.float", "dnp3.al.ana.double")
    assert {"0", "1", "2", "3", "4", "20", "129", "130"} <= set(fields["dnp3.al.func"])
    assert float(fields["dnp3.al.ana.double"][0]) == pytest.approx(math.pi, rel=1e-13)
    assert list(map(float, fields["dnp3.al.ana.float"][:600])) == pytest.approx(volts, rel=1e-5)


def test_a_master_that_reconnects_gets_the_events_that_it_has_missed(stack):
    ours, port = served(stack, [{"send": BREAKER}])
    write(ours, 1)
    master = stack.enter_context(Master(port))
    until(lambda: master.last("Group1V", 0))
    write(ours, 0)
    until(lambda: master.last("Group2V", 0)[0] is False)
    master.got.clear()
    with socket.create_connection(("127.0.0.1", port), 5) as other:
        Link(1, 10, True, other.sendall, print).request_status()
        assert other.recv(100), "it has taken the master's place"
        for raw in (1, 0, 1):
            write(ours, raw)
    until(lambda: [row[2] for row in master.got if row[0] == "Group2Var2"] == [True, False, True])


def test_class_polls_get_each_event_once_and_a_deadband_holds_small_ones_back(stack):
    points = [{"send": VOLTAGE, "deadband": 0.01}, {"send": BREAKER}, {"send": SETPOINT, "event_class": 0}]
    ours, port = served(stack, points, unsolicited=False)
    write(ours, 1.0, 1, 5)
    master = stack.enter_context(Master(port))
    until(lambda: master.last("Group30", 1))

    def poll(event_class):
        master.got.clear()
        master.scan(dnp.Header.AllObjects(60, event_class + 1), dnp.Header.Range16(30, 0, 1, 1))
        until(lambda: master.last("Group30", 1))
        return [(row[0], row[2]) for row in master.got[:-1]]

    write(ours, 1.006, 0, 6)
    assert poll(2) == [] and poll(1) == [("Group2Var2", False)] and poll(1) == []
    write(ours, 1.012, 0, 7)
    assert poll(2) == [("Group32Var7", single(1.012))] and poll(2) == poll(3) == []


def test_bad_commands_get_their_status_and_change_nothing(stack):
    points = [{"command": SETPOINT, "min": -1, "max": 1}, {"command": BREAKER}, {"command": "reset"}, {"send": VOLTAGE}]
    ours, port = served(stack, points, select=True)
    with Master(port) as master:
        until(lambda: master.last("Group40", 0))
        pulse = dnp.ControlRelayOutputBlock(dnp.OperationType.PULSE_ON)
        for command, index, select, status in [
            (dnp.AnalogOutputFloat32(0.5), 0, False, "NO_SELECT"),
            (dnp.AnalogOutputDouble64(1.5), 0, True, "OUT_OF_RANGE"),
            (dnp.AnalogOutputFloat32(math.nan), 0, True, "OUT_OF_RANGE"),
            (dnp.AnalogOutputInt16(1), 9, True, "NOT_SUPPORTED"),
            (pulse, 0, True, "NOT_SUPPORTED"),
        ]:
            assert master.operate(command, index, select) == status
        assert not ours.news and len(ours.warnings) == 5

        master.scan(dnp.Header.AllObjects(30, 1))
        until(lambda: len(ours.warnings) == 6)
        assert f"{VOLTAGE} as a whole number" in ours.warnings[-1] and not master.last("Group30Var1", 0)

        assert {master.operate(*each) for each in [(dnp.AnalogOutputInt32(-1), 0), (TRIP, 0), (pulse, 1)]} == {
            "SUCCESS"
        }
        assert [raw for news in ours.news for raw in news.values()] == [-1, 0, 0, 1]
        assert named(ours.read())[f"command {SETPOINT}"] == -1
    until(lambda: named(ours.read())[f"command {SETPOINT}"] is None, what="the end of the set-point")


def test_our_master_reads_floats_flags_and_events_and_operates_only_on_a_change(stack):
    theirs = stack.enter_context(Outstation(port := free_port(), size=700))
    good, tap = dnp.Flags(ONLINE), stack.enter_context(Tap(port))
    theirs.put(*((dnp.Analog(k + 0.25, good), k) for k in range(700)), (dnp.Binary(True, good), 2))
    theirs.put((dnp.Binary(False, good), 2), (dnp.DoubleBitBinary(dnp.DoubleBit.DETERMINED_ON), 1))
    indices = [*range(600), *range(600, 700, 2)]
    points = [{"measure": f"load.{k}.p_mw", "address": k} for k in indices]
    points += [{"command": "estop", "address": 2}, {"command": "switch.0.closed", "address": 1, "kind": "double_bit"}]
    points += [{"send": SETPOINT, "address": 3}, {"send": BREAKER, "address": 3, "control": "trip_close"}]
    ours = polling(stack, tap.port, points, select=True)
    first = named(ours.read())
    assert [first[f"measure load.{k}.p_mw"] for k in indices] == [k + 0.25 for k in indices]
    assert (first["command estop"], first["command switch.0.closed"]) == (0, 1)
    assert not ours.news, "an event from before the connection does not act"

    theirs.put((dnp.Analog(7.5, dnp.Flags(COMMUNICATION_LOST)), 0), (dnp.Analog(7.5, dnp.Flags(0x21)), 1))
    theirs.put((dnp.Analog(7.5, good), 2), (dnp.DoubleBitBinary(dnp.DoubleBit.INTERMEDIATE), 1))
    theirs.put((dnp.Binary(True, good), 2))
    theirs.put((dnp.Binary(False, good), 2))
    ours.arm({})
    for _ in range(3):
        write(ours, 0.125, 0)
    second = named(ours.read())
    assert second["measure load.0.p_mw"] is STALE and second["measure load.2.p_mw"] == 7.5
    assert second["measure load.1.p_mw"] is second["command switch.0.closed"] is INVALID
    assert (second[f"send {SETPOINT}"], second[f"send {BREAKER}"]) == (0.125, 0)
    heard = [item for news in ours.news for item in named(news).items()]
    assert [raw for name, raw in heard if name == "command estop"] == [1, 0], "a press between two polls counts"
    assert not [name for name, _ in heard if "load" in name], "these events come as whole numbers"
    assert theirs.operated == [("SelectBeforeOperate", 3, 0.125), ("SelectBeforeOperate", 3, "PULSE_ON TRIP")]

    theirs.locked.add(3)
    with pytest.raises(DeviceError, match=r"refused sgen.1.q_mvar \(analog output 3\): status 7, local"):
        write(ours, 0.5, 0)
    assert {"1", "2", "3", "4"} <= set(decoded(tap.segments, "dnp3", "dnp3.al.func")["dnp3.al.func"])
    theirs.stack.SetRestartIIN()
    with pytest.raises(LinkLost, match="has restarted"):
        until(lambda: ours.read() and False, 10)


def test_our_master_names_a_missing_point_and_a_wrong_link_address(stack):
    stack.enter_context(Outstation(port := free_port()))
    with pytest.raises(DeviceError, match=r"does not report load.0.p_mw \(analog input 9\); check its `address`"):
        polling(stack, port, [{"measure": "load.0.p_mw", "address": 9}]).read()
    made = settings("dnp3", connect=f"127.0.0.1:{port}", outstation_address=4, timeout="200ms")
    with opened(made) as ours, pytest.raises(DeviceError, match="check `outstation_address`"):
        ours.read()


def test_tls_admits_only_a_master_with_a_certificate_of_the_authority(stack, tmp_path):
    def files(name, authority, trusted):
        own = issue(name, authority, ["127.0.0.1"])
        texts = {"ca": trusted.certificate, "certificate": own.certificate, "key": own.private_key}
        for key, text in texts.items():
            (tmp_path / f"{name}.{key}").write_text(text)
        return {key: str(tmp_path / f"{name}.{key}") for key in texts}

    lab = issue("lab")
    near, far, foreign = files("near", lab, lab), files("far", lab, lab), files("foreign", issue("other"), lab)
    ours, port = served(stack, [{"send": VOLTAGE}], tls=near)
    write(ours, 1.5)
    with Master(port, dnp.TLSConfig(*foreign.values())) as master:
        assert "TLS failed" in until(lambda: ours.warnings)[0] and not master.got
    with Master(port, dnp.TLSConfig(*far.values())) as master:
        assert until(lambda: master.last(ANALOG, 0)) == (1.5, ONLINE)

    theirs = stack.enter_context(Outstation(port := free_port(), tls=dnp.TLSConfig(*far.values())))
    theirs.put((dnp.Analog(2.5, dnp.Flags(ONLINE)), 0))
    assert [*polling(stack, port, [{"measure": "load.0.p_mw", "address": 0}], tls=near).read().values()] == [2.5]


def test_a_control_centre_opens_a_line_of_a_published_feeder_and_the_run_replays(stack, tmp_path):
    port = free_port()
    device = {"name": "scada", "protocol": "dnp3", "listen": f"127.0.0.1:{port}", "publish": "bus.vm_pu"}
    device |= {"points": [{"command": BREAKER}, {"send": "time_s", "address": 99}]}
    span = {"start": "2016-08-13 12:00", "step": "1min", "duration": "8min"}
    master = stack.enter_context(Master(port))
    seen = {}

    def progress(step, _):
        if step == 2:
            until(lambda: master.last(ANALOG, 0))
            assert master.operate(TRIP, 0) == "SUCCESS"
        if step == 8:
            until(lambda: master.last(ANALOG, 99)[0] == 7 * 60)
            master.operate(TRIP, 0)  # Its answer follows the rest of that step's events.
            seen.update({k: master.last(ANALOG, k) for k in range(15)})

    made = scenario(time=span, realtime={"speed": 600}, hardware=[device | {"timeout": "30s"}])
    result = cosim.run_hardware(made, tmp_path / "run", report=False, progress=progress)
    in_service, volts = wide(result, "line.in_service")[:, 3], wide(result, "bus.vm_pu")[-1]
    assert in_service[0] == 1 and in_service[-1] == 0 and result.summary["hardware"]["dropped"] == 0
    assert [flags == ONLINE for _, flags in seen.values()] == [not math.isnan(each) for each in volts]
    assert 0 < sum(map(math.isnan, volts)) < 15
    assert all(seen[k][0] == single(each) for k, each in enumerate(volts) if not math.isnan(each))
    assert cosim.replay(result.folder, tmp_path / "again", report=False).summary["digest"] == result.summary["digest"]


class Station:
    """An outstation without a socket. Requests and responses are written as hexadecimal text."""

    def __init__(self, *points):
        self.settings, self.dropped = settings("dnp3", listen="127.0.0.1:20000", points=points), []
        self.database = database.Database(self.settings, {})
        self.application = outstation.Outstation(self.settings, self.database, self.dropped.append)

    def set(self, *raws):
        self.database.update(dict(zip(self.settings.points, raws, strict=False)), 5, 0.0)

    def ask(self, request, now_s=0.0):
        return self.application.answer(bytes.fromhex(request), now_s).hex(" ")


def test_an_operate_needs_its_own_select_just_before_and_acts_once():
    station, latch_on = Station({"command": BREAKER}), "0c 01 17 01 00 03 01 00000000 00000000 00"
    assert station.ask(f"c0 04 {latch_on}").endswith("02")
    for select, operate, after_s, status in [
        ("c1", f"c3 04 {latch_on}", 0, "02"),
        ("c4", f"c5 04 {latch_on.replace('03', '04')}", 0, "02"),
        ("c6", f"c7 04 {latch_on}", outstation.SELECT_S + 1, "01"),
    ]:
        assert station.ask(f"{select} 03 {latch_on}").endswith("00") and station.ask(operate, after_s).endswith(status)
    assert not station.application.commands
    station.ask(f"cf 03 {latch_on}")
    assert station.ask(f"c0 04 {latch_on}") == station.ask(f"c0 04 {latch_on}")
    assert [raw for _, raw in station.application.commands] == [1]


def test_an_event_stays_until_it_is_confirmed_and_an_overflow_is_indicated(monkeypatch):
    monkeypatch.setattr(database, "MAX_EVENTS", 2)
    station, event = Station({"send": BREAKER}), "02 02 28 01 00 00 00 81 05 00 00 00 00 00"
    station.set(1)
    assert station.ask("c1 01 3c 02 06") == f"e1 81 80 00 {event}"
    station.ask("c9 00")
    station.application.connected()
    assert station.ask("c2 01 3c 02 06") == f"e2 81 80 00 {event}"
    station.ask("c2 00")
    assert station.ask("c3 01 3c 02 06") == "c3 81 80 00"
    for raw in (0, 1, 0):
        station.set(raw)
    assert station.ask("c4 01 3c 02 07 01") == f"e4 81 82 08 {event}"


def test_a_read_waits_for_an_unsolicited_response_so_that_no_event_comes_twice():
    station = Station({"send": BREAKER})
    assert station.application.pending_response(0.0).hex(" ") == "f0 82 80 00"
    station.ask("d0 00")
    station.ask("c0 14 3c 02 06")
    station.set(1)
    assert station.application.pending_response(0.0).startswith(
        b"\xf1\x82"
    ) and not station.application.pending_response(1.0)
    assert station.ask("c1 01 3c 02 06") == station.ask("d1 00") == ""
    assert station.application.pending_response(1.0).hex(" ") == "c1 81 80 00"


def mutated(rng, samples):
    data = bytearray.fromhex(rng.choice(samples))
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.randrange(3)] = bytes(rng.choices([0, 1, 2, 6, 7, 0x17, 0x28, 255, rng.randrange(256)]))
    return bytes(data)


def test_no_request_breaks_the_outstation_or_gives_a_command_out_of_range():
    station = Station({"send": VOLTAGE}, {"send": BREAKER}, {"command": SETPOINT, "max": 1}, {"command": BREAKER})
    samples = ["c0 01 3c0206 3c0106", "c1 01 1e0501 0000 0000 010217 01 00", "c2 02 500100 0707 00", "c3 14 3c0206"]
    samples += ["c4 05 290328 0100 0000 0000003f 00", "c5 05 0c0117 01 00 4101 64000000 00000000 00", "c6 01 200007 05"]
    rng, responses = random.Random(1), []
    for number in range(20_000):
        station.set(rng.random(), number % 2)
        responses.append(station.application.answer(mutated(rng, samples), number))
        station.application.pending_response(number)
        if number % 20 == 0:
            station.database.deliver(station.database.events([1]), 0.0)
    assert all(len(each) <= 2048 for each in responses) and len(station.dropped) > 5000
    assert len(commands := station.application.commands) > 100 and all(-math.inf < raw <= 1 for _, raw in commands)


def test_no_response_breaks_the_master(stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", port := free_port())))
    points = [{"measure": "load.0.p_mw", "address": 0}, {"command": "estop", "address": 0}]
    ours, theirs = polling(stack, port, points), stack.enter_context(listener.accept()[0])
    theirs.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link, rng = Link(10, 1, False, theirs.sendall, print), random.Random(2)
    sound = "1e0500 0000 01 0000c03f 010100 0000 00"
    samples = [sound, "200728 0100 0000 01 0000c03f 000000000000", "330107 01 000000000000 020317 01 00 81 0000"]
    for number in range(1, 1500):
        link.send(bytes.fromhex("d0 82 00 00") + mutated(rng, samples))
        link.send(mutated(rng, ["d0 82 00 00"])[:3])
        link.send(bytes([0xC0 | number % 16]) + bytes.fromhex(f"81 00 00 {sound}"))
        assert [*ours.read().values()] == [1.5, 0]
        theirs.recv(4096)
    assert len(ours.warnings) > 2000


def test_noise_and_oversized_fragments_are_counted_and_leave_the_master_connected(stack):
    ours, port = served(stack, [{"send": VOLTAGE, "safe": 1}], timeout="30s")
    ours.lost = ours.news.append
    master = stack.enter_context(Master(port))
    until(lambda: master.got)
    with socket.create_connection(("127.0.0.1", port), 5) as other:
        Link(2, 10, True, other.sendall, print).request_status()
        other.sendall(random.Random(3).randbytes(3000))
        until(lambda: len(ours.warnings) >= 2)
    write(ours, 1.25)
    assert until(lambda: master.last("Group32", 0)) == (1.25, ONLINE) and not ours.news
    assert any("from link address 2 to 10" in each for each in ours.warnings)

    dropped, wire = [], []
    sender, receiver = Link(1, 10, True, wire.append, print), Link(10, 1, False, print, dropped.append)
    for fragment in (bytes(2049), b"damaged", b"sound"):
        sender.send(fragment)
    wire[1] = wire[1].replace(b"damaged", b"dameged")
    assert [each for byte in b"".join(wire) for each in receiver.receive(bytes([byte]))] == [b"sound"]
    assert "exceeds maximum 2048" in dropped[0] and "wrong checksum" in dropped[1]


def test_a_master_that_is_connected_but_does_not_read_a_guarded_change_is_lost(stack):
    ours, port = served(stack, [{"send": SETPOINT, "safe": 0}], unsolicited=False, timeout="500ms")
    ours.lost = ours.news.append
    stack.enter_context(Master(port))
    until(lambda: ours.fetched)
    write(ours, 1)
    assert "has not read the values" in until(lambda: ours.read() or ours.news)[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"listen": "0.0.0.0:20000"}, "list the allowed `peers`"),
        ({"master_address": 10}, "are the same"),
        ({"points": [{"send": VOLTAGE, "type": "int32"}]}, "int32 would round .* to whole pu; give a `scale`"),
        ({"points": [{"send": VOLTAGE, "kind": "binary"}]}, "binary would round .* to whole pu"),
        ({"points": [{"command": BREAKER, "kind": "double_bit"}]}, "cannot be `double_bit`"),
        ({"points": [{"send": BREAKER, "control": "latch"}]}, "only a point that we send as a master has `control`"),
        ({"points": [{"send": BREAKER, "deadband": 1}]}, "only an analog point"),
        ({"points": [{"send": VOLTAGE, "safe": 1, "deadband": 0.1}]}, "could hide the change"),
        ({"points": [{"send": VOLTAGE, "address": 1}, {"send": SETPOINT, "address": 1}]}, "both have the sent analog"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        settings("dnp3", **{"listen": "127.0.0.1:20000"} | keys)


def test_both_ends_are_probed_and_run_with_emulated_devices(tmp_path):
    limits, common = {"min": -0.1, "safe": 0, "max": 0.1}, {"protocol": "dnp3", "emulate": True, "timeout": "5s"}
    centre = {"name": "centre", "listen": f"127.0.0.1:{free_port()}", "publish": "bus.vm_pu", "accept": "line"}
    unit = {"name": "unit", "connect": f"127.0.0.1:{free_port()}", "period": "50ms"}
    centre["points"] = [{"command": SETPOINT}]
    unit["points"] = [{"send": "sgen.2.p_mw", "address": 4, **limits}, {"measure": "sgen.2.p_mw", "address": 4}]
    keys = {"grid": LV, "time": {"start": "2016-08-13 12:00", "step": "100ms", "duration": "2s"}}
    (path := tmp_path / "scada.yaml").write_text(json.dumps(keys | {"hardware": [common | centre, common | unit]}))
    assert main(["hil", "probe", str(path)]) == 0
    result = cosim.run_hardware(cosim.load_scenario(path), tmp_path / "run", arm=True, report=False)
    assert result.summary["status"] == "ok" and result.summary["hardware"]["dropped"] == 0
    assert wide(result, "sgen.q_mvar")[-1, 1] < 0, "the emulated master's droop absorbs reactive power"
    assert 0 <= wide(result, "sgen.p_mw")[0, 2] < wide(result, "sgen.p_mw")[-1, 2]
    assert wide(result, "line.in_service").all()
