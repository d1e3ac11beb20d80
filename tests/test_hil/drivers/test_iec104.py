"""IEC 60870-5-104 against c104, which wraps lib60870, and Wireshark's dissector. Then frames made by hand."""

import math
import random
import socket
import ssl
import struct
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import c104
import pytest
from control_centre import C104Master
from devices import named, opened, settings
from lab import until
from links import loopback
from pydantic import ValidationError
from rig_iec104 import STARTDT, Frames
from rig_iec104 import asdu as one
from tshark import Tap, decoded

from cosim.keys.certificates import issue
from hil.driver import INVALID, STALE, DeviceError, LinkLost
from hil.drivers.iec104 import asdu

T, COT, SELECTED = c104.Type, c104.Cot, c104.CommandMode.SELECT_AND_EXECUTE
VOLTAGE, BREAKER, TAP, Q = "bus.1.vm_pu", "switch.0.closed", "trafo.0.tap_pos", "sgen.0.q_mvar"
POINTS = [
    {"send": VOLTAGE, "address": 1},
    {"send": BREAKER, "address": 2, "type": "double"},
    {"send": TAP, "address": 3},
    {"send": "line.0.in_service", "address": 4},
    {"send": "line.0.i_ka", "address": 5, "type": "M_ME_NB_1", "scale": 0.001},
    {"send": "storage.0.soc_percent", "address": 6, "type": "normalized", "scale": 100},
    {"command": Q, "address": 11, "min": -1, "max": 1},
    {"command": BREAKER, "address": 12, "select": True},
    {"command": TAP, "address": 13},
]
VALUES = [1.03125, 1, -3, 0, 412, 0.5]


def port_of(made):
    return int((made.listen or made.connect).rpartition(":")[2])


def outstation(points=POINTS, **keys):
    return opened(settings("iec104", listen=loopback(), points=points, **{"timeout": "20s"} | keys))


def serve(driver, *raws):
    driver.write(dict(zip(driver.outgoing, raws, strict=False)))


def heard(driver):
    return [item for news in driver.news for item in named(news).items()]


def test_a_control_centre_interrogates_gets_changes_and_commands_and_wireshark_finds_no_error():
    with outstation(time_tags="always") as ours, Tap(port_of(ours.settings)) as tap, C104Master(tap.port) as centre:
        serve(ours, *VALUES)
        assert centre.interrogate() and centre.confirms(lambda: centre.link.clock_sync(1))
        assert centre.confirms(lambda: centre.link.test(1))
        until(
            lambda: len({address for address, _, cause in centre.messages if cause == COT.INTERROGATED_BY_STATION}) == 6
        )
        got = [centre[address].value for address in range(1, 7)]
        assert got[:2] == [1.03125, c104.Double.ON] and got[3] is False
        assert (int(got[2]), int(got[4]), float(got[5])) == (-3, 412, pytest.approx(0.5, abs=1e-4))

        centre.messages.clear()
        before = datetime.now(UTC)
        serve(ours, 0.96875, *VALUES[1:])
        assert until(lambda: centre.messages) == [(1, T.M_ME_TF_1, COT.SPONTANEOUS)] and centre[1].value == 0.96875

        for raw, quality in ((STALE, c104.Quality.NonTopical), (math.nan, c104.Quality.Invalid)):
            serve(ours, raw)
            until(lambda: centre[1].quality == quality, 10, quality)  # noqa: B023
            assert raw is not STALE or centre[1].value == 0.96875
        serve(ours, 1.0, 1, -3, 0, 40_000)
        until(lambda: centre[5].quality == c104.Quality.Overflow and int(centre[5].value) == 32_767)

        assert centre.command(11, T.C_SE_NC_1, -0.25) and not centre.command(11, T.C_SE_NC_1, 1.5)
        assert not centre.command(12, T.C_DC_NA_1, c104.Double.OFF), "it must be selected first"
        assert centre.command(12, T.C_DC_NA_1, c104.Double.OFF, SELECTED)
        assert centre.command(12, T.C_SC_TA_1, True, SELECTED)
        assert centre.command(13, T.C_RC_NA_1, c104.Step.HIGHER)
        assert [(name.split()[1], raw) for name, raw in heard(ours)] == [
            (Q, -0.25),
            (BREAKER, 0),
            (BREAKER, 1),
            (TAP, -2),
        ]
        assert ["outside -1 to 1" in ours.warnings[0], "not selected" in ours.warnings[1]] == [True, True]
        assert named(ours.read())[f"command {Q}"] == -0.25
        centre.close()
        until(lambda: named(ours.read())[f"command {Q}"] is None, 10, "the end of the set-point")
    fields = decoded(tap.segments, "iec60870_104", "iec60870_asdu.typeid", "iec60870_asdu.cp56time.hour")
    assert {"30", "31", "32", "34", "35", "36", "46", "47", "50", "58", "100"} <= set(fields["iec60870_asdu.typeid"])
    assert {str(before.hour), str(datetime.now(UTC).hour)} & set(fields["iec60870_asdu.cp56time.hour"])


def test_two_thousand_points_go_in_few_frames():
    points = [{"send": f"bus.{k}.vm_pu"} for k in range(2000)]
    with outstation(points) as ours, Tap(port_of(ours.settings)) as tap, C104Master(tap.port) as centre:
        serve(ours, *range(1, 2001))
        until(lambda: len(centre.messages) == 2000, 30)
        assert [centre[k].value for k in range(1, 2001)] == list(range(1, 2001))
        assert all(map(centre.station.remove_point, range(1, 2001))) and centre.interrogate()
        until(lambda: len(centre.messages) == 4000, 30)
        assert [centre[k].value for k in range(1, 2001)] == list(range(1, 2001))
    types = decoded(tap.segments, "iec60870_104", "iec60870_asdu.typeid")["iec60870_asdu.typeid"]
    assert (types.count("36"), types.count("13")) == (2000 / 16, math.ceil(2000 / 30))


class Rtu(ExitStack):
    """c104's server. `commands` has what it has executed."""

    def __init__(self, port, tls=None):
        super().__init__()
        self.server, self.commands = c104.Server("127.0.0.1", port, 50, transport_security=tls), []
        self.station = self.server.add_station(7)

        def execute(
            point: c104.Point, previous_info: c104.Information, message: c104.IncomingMessage
        ) -> c104.ResponseState:
            if point.type == T.C_SE_NC_1 and point.value > 100:
                return c104.ResponseState.FAILURE
            if not message.is_select_command:
                self.commands.append((point.io_address, point.value))
            return c104.ResponseState.SUCCESS

        for address, kind, value in ((1, T.M_ME_TF_1, 2.5), (2, T.M_DP_NA_1, c104.Double.ON), (3, T.M_ME_NC_1, 9.0)):
            self.station.add_point(address, kind).value = value
        self.station.add_point(11, T.C_SE_NC_1).on_receive(execute)
        self.station.add_point(12, T.C_DC_NA_1, command_mode=SELECTED).on_receive(execute)
        self.server.start()
        self.callback(self.server.stop)


def master(address, **keys):
    points = [{"measure": "load.0.p_mw", "address": 1}, {"command": BREAKER, "address": 2}, {"send": Q, "address": 11}]
    points.append({"send": "line.0.in_service", "address": 12, "type": "double", "select": True})
    return settings("iec104", connect=address, **{"points": points, "common_address": 7, "timeout": "10s"} | keys)


def test_the_master_reads_and_commands_an_outstation_and_wireshark_finds_no_error():
    port = port_of(master(loopback()))
    with Rtu(port) as rtu, Tap(port) as tap, opened(master(f"127.0.0.1:{tap.port}")) as ours:
        until(lambda: list(ours.read().values()) == [2.5, 1] or list(ours.read().values()) == [1, 2.5])
        meter = rtu.station.get_point(1)
        for quality, flagged in ((c104.Quality.Invalid, INVALID), (c104.Quality.NonTopical, STALE)):
            meter.info = c104.ShortInfo(3.0, quality)
            meter.transmit(COT.SPONTANEOUS)
            until(lambda: ours.read()[ours.incoming[0]] is flagged)  # noqa: B023
        for _ in range(2):
            serve(ours, -0.5, 0)
        assert rtu.commands == [(11, -0.5), (12, c104.Double.OFF)], "a command is not repeated"
        until(lambda: rtu.station.get_point(12).selected_by is None)  # c104 ends a selection a little late.
        with pytest.raises(DeviceError, match=f"refused {Q} at address 11: check its range"):
            serve(ours, 101, 1)
        assert rtu.commands[2:] == [(12, c104.Double.ON)] and not ours.warnings
        rtu.station.signal_initialized(c104.Coi.LOCAL_POWER_ON)
        with pytest.raises(LinkLost, match="has restarted"):
            until(lambda: not ours.read())
    assert {"46", "50", "100"} <= set(
        decoded(tap.segments, "iec60870_104", "iec60870_asdu.typeid")["iec60870_asdu.typeid"]
    )


def test_the_master_names_a_wrong_common_address_and_a_wrong_type():
    with outstation() as station:
        with pytest.raises(DeviceError, match="another `common_address`"), opened(master(station.settings.listen)):
            pass
        points = [{"measure": "load.0.p_mw", "address": 1, "type": "scaled", "scale": 1}]
        points.append({"send": Q, "address": 99})
        with opened(master(station.settings.listen, common_address=1, points=points)) as ours:
            assert "came as M_ME_NC, and not as scaled; give it `type: float`" in until(lambda: ours.warnings)[0]
            with pytest.raises(DeviceError, match="no such `address`"):
                serve(ours, 1)


@pytest.fixture
def identities(tmp_path):
    """The `tls` of a name. The authority `lab` signs all but the stranger's."""
    (tmp_path / "ca.pem").write_text((lab := issue("lab")).certificate)

    def tls(name):
        identity = issue(name, issue("other") if name == "stranger" else lab, ["127.0.0.1"])
        (tmp_path / f"{name}.pem").write_text(identity.certificate)
        (tmp_path / f"{name}.key").write_text(identity.private_key)
        files = {"certificate": f"{name}.pem", "key": f"{name}.key", "ca": "ca.pem"}
        return {key: str(tmp_path / file) for key, file in files.items()}

    return tls


def secured(files):
    (tls := c104.TransportSecurity(validate=True, only_known=False)).set_certificate(files["certificate"], files["key"])
    tls.set_ca_certificate(files["ca"])
    return tls


def test_tls_admits_only_ends_with_a_certificate_of_the_authority(identities):
    settings("iec104", listen="0.0.0.0:2404", tls=identities("ours"))
    with outstation(tls=identities("ours")) as ours:
        # c104's client gives its TLS library no host name, and so cannot connect to any server.
        files = identities("centre")
        (context := ssl.create_default_context(cafile=files["ca"])).load_cert_chain(files["certificate"], files["key"])
        with ByHand(ours, tls=context) as hand:
            assert hand.ask(50, 6, 11, setpoint(0.5)) == 7
        for keys in ({}, {"tls": identities("stranger")}):
            with (
                pytest.raises(DeviceError),
                opened(master(ours.settings.listen, common_address=1, timeout="2s", **keys)),
            ):
                pass
        until(lambda: sum("TLS failed" in each for each in ours.warnings) == 2)
        assert heard(ours) == [(f"command {Q}", 0.5)]
    made = master(loopback(), tls=identities("ours"))
    with Rtu(port_of(made), secured(identities("rtu"))), opened(made) as ours:
        until(lambda: 2.5 in ours.read().values())
    with outstation(tls=identities("stranger")) as stranger, pytest.raises(LinkLost, match="certificate"):
        opened(master(stranger.settings.listen, tls=identities("ours"))).__enter__()


class ByHand(ExitStack):
    def __init__(self, driver, start=True, tls=None):
        super().__init__()
        link = socket.create_connection(("127.0.0.1", port_of(driver.settings)), 10)
        self.frames = Frames(self.enter_context(tls.wrap_socket(link, server_hostname="127.0.0.1") if tls else link))
        if start:
            self.frames.control(STARTDT)
            self.frames.receive()

    def next(self):
        return next(filter(None, iter(self.frames.receive, None)))

    def ask(self, *parts, **keys):
        """The cause of transmission of the answer, which is negative for a refusal."""
        self.frames.send(one(*parts, **keys))
        while (answer := self.next())[0] != parts[0] or answer[2] & 0x3F == 10:
            pass
        return -(answer[2] & 0x3F) if answer[2] & 0x40 else answer[2] & 0x3F


def setpoint(value, select=False):
    return struct.pack("<fB", value, 0x80 * select)


def test_a_selection_belongs_to_one_master_one_value_and_one_execution(monkeypatch):
    with outstation(select=True) as ours, ByHand(ours) as first, ByHand(ours) as second:
        assert first.ask(50, 6, 11, setpoint(0.5, True)) == 7
        assert second.ask(50, 6, 11, setpoint(0.5)) == second.ask(50, 6, 11, setpoint(0.5, True)) == -7
        assert first.ask(50, 6, 11, setpoint(0.25)) == first.ask(50, 6, 11, setpoint(0.5)) == -7
        assert [first.ask(50, cause, 11, setpoint(0.5, True)) for cause in (6, 8, 8)] == [7, 9, -9]
        assert [first.ask(50, 6, 11, setpoint(0.5, select)) for select in (False, True, False, False)] == [-7, 7, 7, -7]
        assert [first.ask(50, 0x86, 11, setpoint(0.75, True)), first.ask(50, 6, 11, setpoint(0.75))] == [7, -7]
        monkeypatch.setattr("hil.drivers.iec104.controls.SELECTION_S", 0.0)
        assert [first.ask(50, 6, 11, setpoint(0.75, select)) for select in (True, False)] == [7, -7]
        assert heard(ours) == [(f"command {Q}", 0.5)]


def test_a_tap_step_starts_from_the_position_and_waits_for_it():
    with outstation() as ours, ByHand(ours) as hand:
        assert hand.ask(47, 6, 13, b"\2") == -7, "there is no position yet"
        serve(ours, 1, 1, 8)
        assert [hand.ask(47, 6, 13, step) for step in (b"\2", b"\2", b"\1", b"\3")] == [7, -7, -7, -7]
        serve(ours, 1, 1, 9)
        assert hand.ask(47, 6, 13, b"\2") == 7
        for _ in range(2):  # It is at its end, and stays there.
            serve(ours, 1, 1, 9)
        assert [hand.ask(47, 6, 13, step) for step in (b"\2", b"\1")] == [-7, 7]
        assert [raw for _, raw in heard(ours)] == [9, 10, 8]


def test_what_cannot_be_done_is_refused_with_its_cause_and_counted():
    with outstation() as ours, ByHand(ours) as hand:
        answers = [
            hand.ask(101, 6, 0, b"\5"),
            hand.ask(45, 6, 11, b"\1"),
            hand.ask(50, 3, 11, setpoint(0)),
            hand.ask(50, 6, 11, setpoint(0), station=2),
            hand.ask(50, 6, 11, setpoint(0), station=0xFFFF),
            hand.ask(50, 6, 1, setpoint(0)),
            hand.ask(102, 5, 11),
            hand.ask(50, 6, 11, setpoint(math.nan)),
            hand.ask(46, 6, 12, b"\x83"),
            hand.ask(100, 6, 0, b"\x15"),
        ]
        assert answers == [-44, -44, -45, -46, -46, -47, -47, -7, -7, -7] and len(ours.warnings) == 10
        assert hand.ask(50, 0x86, 11, setpoint(0)) == 7 and not ours.news, "a test is not executed"
        assert hand.ask(100, 6, 0, b"\x14", station=0xFFFF) == 7


def test_a_change_within_the_deadband_is_not_reported_but_is_read():
    with outstation([{"send": VOLTAGE, "deadband": 0.1}]) as ours, ByHand(ours) as hand:
        for raw in (1.0, 1.0625, 1.125):
            serve(ours, raw)
            if raw != 1.0625:
                assert struct.unpack_from("<f", hand.next(), 9) == (raw,)
        serve(ours, 1.1875)
        hand.frames.send(one(102, 5, 1))
        assert hand.next() == one(13, 5, 1, struct.pack("<fB", 1.1875, 0))


def test_a_slow_master_gets_every_change_of_a_breaker_and_the_newest_measurement():
    with outstation() as ours, ByHand(ours) as hand:
        for count in range(500):
            serve(ours, count, count % 2)
        voltages, states = [], []
        while len(states) < 500 or voltages[-1] != 499:
            received = asdu.decode(hand.next())
            (states if received.type == 31 else voltages).extend(
                asdu.unpack_value(asdu.MONITORED[received.type], data) for _, data in received.objects
            )
        assert states == [count % 2 for count in range(500)] and voltages == sorted(voltages) and len(voltages) < 100


def test_the_last_values_reach_a_master_before_the_outstation_closes(monkeypatch):
    monkeypatch.setattr("hil.drivers.iec104.outstation.DELIVERY_S", 30)
    values = []
    with outstation([{"send": f"bus.{k}.vm_pu"} for k in range(2000)]) as ours, ByHand(ours) as hand:
        serve(ours, *range(2000))
        (closing := threading.Thread(target=ours.close)).start()
        with pytest.raises(ConnectionError):
            while True:
                values += [asdu.unpack_value("float", data) for _, data in asdu.decode(hand.next()).objects]
        closing.join(10)
    assert values == list(range(2000)) and not closing.is_alive()


def test_a_silent_master_loses_its_set_point_and_only_one_with_values_trips():
    with outstation([{"send": VOLTAGE, "safe": 1}, POINTS[6]], timeout="1s") as ours:
        ours.lost = (losses := []).append
        ByHand(ours, start=False).close()
        with ByHand(ours) as hand:
            assert hand.ask(50, 6, 11, setpoint(0.5)) == 7
            until(lambda: losses and ours.read() == {ours.incoming[0]: None})
        assert losses == ["the master at 127.0.0.1 has not answered within the `timeout` of 1 s"]


@pytest.mark.parametrize(
    "frame",
    ["ff 04 07000000", "68 ff" + "00" * 255, "68 02 0000", "68 04 ff000000", "68 04 00000000", "68 05 0a000000 64"],
    ids=["start", "oversized", "short", "function", "empty", "sequence"],
)
def test_a_bad_frame_is_counted_and_ends_only_its_connection(frame):
    with outstation() as ours, ByHand(ours) as good, ByHand(ours) as bad:
        bad.frames.link.sendall(bytes.fromhex(frame))
        with pytest.raises(ConnectionError):
            bad.next()
        assert good.ask(50, 6, 11, setpoint(0.5)) == 7 and len(until(lambda: ours.warnings)) == 1


def mutants(count):
    """Sound ASDUs of every type that we know, with bytes changed, cut off or added."""
    rng = random.Random(104)
    sound = [one(100, 6, 0, b"\x14"), one(102, 5, 1), one(103, 6, 0, bytes(7)), one(70, 4, 0, b"\0")]
    for number in asdu.TYPE_NAMES:
        sound += [
            one(number, 6, rng.choice([1, 11, 12, 13]), rng.randbytes(size)) for size in (1, 2, 3, 5, 8, 9, 10, 12)
        ]
    for _ in range(count):
        data = bytearray(rng.choice(sound))
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(2)] = rng.randbytes(rng.randrange(1, 3))
        yield bytes(data[: rng.choice([249, 249, rng.randrange(1, 12)])])


def test_the_parser_refuses_or_accounts_for_every_byte_of_a_fuzzed_asdu():
    known = refused = 0
    for data in mutants(20_000):
        try:
            received = asdu.decode(data)
        except ValueError:
            refused += 1
            continue
        known += bool(received.objects)
        addresses = 1 if data[1] & 0x80 else len(received.objects)
        assert not received.objects or 6 + 3 * addresses + sum(len(each) for _, each in received.objects) == len(data)
        for _, each in received.objects:
            if kind := asdu.MONITORED.get(received.type):
                assert isinstance(asdu.unpack_value(kind, each), float)
            elif kind := asdu.COMMANDED.get(received.type):
                assert isinstance(asdu.unpack_command(kind, each)[0], float)
    assert known > 500 and refused > 5000


def test_the_outstation_outlasts_fuzzed_requests():
    with outstation() as ours, ByHand(ours) as hand:
        serve(ours, *VALUES)
        for count, data in enumerate(mutants(3000)):
            hand.frames.send(data)
            if count % 8 == 0:
                assert hand.ask(107, 6, 0, bytes(9)) in (7, -44, -45, -46, -7)
        assert hand.ask(107, 6, 0, bytes(9)) and len(ours.warnings) > 2500
        assert all(raw is None or abs(raw) < 2**128 for raw in ours.read().values())


def test_the_master_outlasts_fuzzed_answers():
    made = master(loopback(), common_address=1)

    def outstation_by_hand(listener):
        with listener.accept()[0] as link, suppress(ConnectionError):
            frames = Frames(link)
            request = next(filter(None, iter(frames.receive, None)))
            frames.send(request[:2] + b"\7" + request[3:])
            for data in (*(each for each in mutants(3000) if each[0] != 70), one(13, 3, 1, setpoint(77))):
                frames.send(data)
            list(iter(frames.receive, None))

    with socket.create_server(("127.0.0.1", port_of(made))) as listener:
        threading.Thread(target=outstation_by_hand, args=(listener,), daemon=True).start()
        with opened(made) as ours:
            until(lambda: named(ours.read()).get("measure load.0.p_mw") == 77, 30)
            assert len(ours.warnings) > 1000


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"points": [{"send": VOLTAGE, "address": 2**24}]}, "use 1 to 16777215"),
        ({"points": [{"send": VOLTAGE, "type": "normalized", "max": 1.1}]}, "past what the type normalized holds"),
        ({"points": [{"send": VOLTAGE, "type": "scaled"}]}, "to whole pu; give a `scale` such as 0.0001"),
        ({"points": [{"send": "line.0.i_ka", "type": "step", "scale": 1}]}, "to whole kA; give a `scale`"),
        ({"points": [{"command": Q, "type": "scaled"}]}, "0.001 for kvar, or 1 if whole Mvar are meant"),
        ({"points": [{"command": TAP, "type": "step"}]}, f"also send {TAP}, or give it `type: float`"),
        ({"points": [{"command": Q, "deadband": 1}]}, "remove its `deadband`"),
        ({"points": [{"send": Q, "select": True}]}, "remove its `select`"),
        ({"rewrite": True}, "are for a master"),
        ({"listen": "0.0.0.0:2404"}, "list the allowed `peers`"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        settings("iec104", **{"listen": "127.0.0.1:2404"} | keys)
