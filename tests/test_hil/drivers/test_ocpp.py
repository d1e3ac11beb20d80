"""The OCPP central system, against a charger built on npm's ocpp-rpc and against plain sockets."""

import base64
import copy
import json
import math
import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pandapower as pp
import pytest
from devices import opened, settings
from lab import until
from links import loopback
from node_peers import NodePeer
from pydantic import ValidationError
from rig_ocpp import BOOT, PlainWebSocket
from support import scenario

import cosim
from cosim.cli import main
from cosim.keys.certificates import issue
from hil.driver import INVALID, STALE, CannotListen, DeviceError, LinkLost, Nameplate

PLATE, POWER = Nameplate(max_w=11_000), "Power.Active.Import"
VERSIONS = pytest.mark.parametrize("version", ["1.6", "2.0.1"])


def wallbox(**keys):
    return settings("ocpp", **{"listen": loopback(), "station": "CP1", "element": "charger.0"} | keys)


def charger(processes, made, version="1.6", **options):
    url = made.url.rpartition("/")[0]
    return NodePeer(processes, "charger.js", url=url, identity=made.station, version=version, **options)


def plain(made, *headers, **keys):
    return PlainWebSocket(int(made.listen.rpartition(":")[2]), keys.pop("station", made.station), *headers, **keys)


def watts(driver):
    return [raw for news in list(driver.news) for raw in news.values()]


def limit(driver, value):
    return dict.fromkeys(driver.outgoing, value)


def meter_values(*samples, age_s=0.0):
    return [{"timestamp": (datetime.now(UTC) - timedelta(seconds=age_s)).isoformat(), "sampledValue": list(samples)}]


def answer_to(link, action, payload):
    link.send([2, "asked", action, payload])
    while (message := link.receive()) is None or message[1] != "asked":
        pass
    return message


@VERSIONS
def test_a_limit_becomes_a_profile_that_the_car_follows_and_that_reverts_by_itself(processes, version):
    known = {"ChargeProfileMaxStackLevel": "8", "MeterValuesSampledData": "SoC", "MeterValueSampleInterval": "60"}
    known |= {"ProfileStackLevel": "8", "TxUpdatedMeasurands": "SoC", "TxUpdatedInterval": "60"}
    with opened(made := wallbox(period="1s", revert="3s"), PLATE) as ours:
        theirs = charger(processes, made, version, settings=known, carW=9000)
        assert theirs.first("booted")["status"] == "Accepted"
        until(lambda: ours.read() or watts(ours))
        assert watts(ours)[0] == pytest.approx(9000) and theirs.ask("limit") == 1e9
        assert not theirs.printed("ChangeConfiguration") + theirs.printed("SetVariables")
        assert ours.inspect(ours.outgoing[0], bool) == (f"OCPP {version} 'Other Wallbox'", "")

        ours.check_arming(safe := limit(ours, 1400))
        assert theirs.ask("limit") == 1400
        changes = [each["value"] for each in theirs.printed("ChangeConfiguration")]
        changes += [each["setVariableData"][0]["attributeValue"] for each in theirs.printed("SetVariables")]
        assert changes == [f"SoC,{POWER}", "10"]

        ours.arm(safe)
        until(lambda: ours.write(limit(ours, 4321.9)) or ours.read() or watts(ours)[-1] == pytest.approx(4321))
        assert '"stackLevel": 8' in json.dumps(theirs.printed("SetChargingProfile")[-1])
        until(lambda: theirs.ask("limit") == 1400, what="the safe limit, with no write")
        ours.write(limit(ours, 4321.9))
        assert theirs.ask("limit") == 4321

        ours.rest(safe)
        written = len(theirs.printed("SetChargingProfile"))
        ours.rest(safe)
        assert theirs.ask("limit") == 1400 and len(theirs.printed("SetChargingProfile")) == written
        ours.release()
        assert theirs.ask("limit") == 1e9
        assert not theirs.printed("invalid") and not ours.warnings


@VERSIONS
def test_a_charger_that_takes_only_amperes_gets_tenths_rounded_down(processes, version):
    known = {"ChargingScheduleAllowedChargingRateUnit": "Current", "RateUnit": "A", "refuses": "W"}
    with opened(made := wallbox(), PLATE) as ours:
        theirs = charger(processes, made, version, settings=known)
        theirs.first("booted")
        ours.rest(safe := limit(ours, 0))
        ours.arm(safe)
        for power_w, amperes in ((4209, 6.1), (11_039, 15.9), (11_040, 16)):
            ours.write(limit(ours, power_w))
            assert theirs.ask("limit") == pytest.approx(690 * amperes)
        assert not theirs.printed("invalid")


def test_a_refused_limit_is_an_error_that_keeps_the_connection_and_a_restart_is_a_lost_link(processes):
    with opened(made := wallbox(), PLATE) as ours:
        theirs = charger(processes, made, settings={"refuses": "W"})
        theirs.first("booted")
        with pytest.raises(DeviceError, match="answered a limit of 0 W with Rejected; check `unit`") as refused:
            ours.rest(limit(ours, 0))
        assert not isinstance(refused.value, LinkLost)
        ours.recover()
        ours.open()
        ours.read()
        theirs.ask(*BOOT[2:])
        with pytest.raises(LinkLost, match="has restarted"):
            ours.read()


@VERSIONS
def test_a_transaction_is_accepted_and_a_charger_that_does_not_charge_reads_zero(processes, version):
    now, power = datetime.now(UTC).isoformat(), {"measurand": POWER, "value": "7200" if version == "1.6" else 7200}
    with opened(made := wallbox(), PLATE) as ours:
        theirs = charger(processes, made, version, triggers=False)
        theirs.first("booted")
        assert ours.read() == {} and ours.read() == {}
        if version == "1.6":
            start = theirs.ask("StartTransaction", {"connectorId": 1, "idTag": "x", "meterStart": 0, "timestamp": now})
            assert start["idTagInfo"]["status"] == "Accepted"
            theirs.ask("MeterValues", {"connectorId": 2, "meterValue": meter_values({**power, "value": "1"})})
            theirs.ask("MeterValues", {"connectorId": 1, "meterValue": meter_values(power)})
            end = "StopTransaction", {"transactionId": start["transactionId"], "meterStop": 9, "timestamp": now}
        else:
            event = {"timestamp": now, "triggerReason": "Authorized", "seqNo": 0}
            event["transactionInfo"] = {"transactionId": "t"}
            begun = {"eventType": "Started", "evse": {"id": 1}, "idToken": {"idToken": "x", "type": "Local"}}
            assert theirs.ask("TransactionEvent", event | begun)["idTokenInfo"]["status"] == "Accepted"
            theirs.ask("TransactionEvent", event | {"eventType": "Updated", "meterValue": meter_values(power)})
            end = "TransactionEvent", event | {"eventType": "Ended"}
        assert watts(ours) == [7200] and ours.read() == {}
        assert theirs.ask(*end) == {}
        assert list(ours.read().values()) == [0] and not theirs.printed("invalid") and not ours.warnings


def test_meter_values_are_read_in_their_unit_and_old_or_unreadable_ones_are_flagged():
    total, phase = {"measurand": POWER, "value": "3.3", "unit": "kW"}, {"measurand": POWER, "value": "1000"}
    cases = [
        (meter_values({"value": "99"}, total, phase | {"phase": "L1"}), 3300),
        (meter_values(*(phase | {"phase": name} for name in ("L1-N", "L2-N", "N"))), 2000),
        (meter_values(phase) + meter_values(total, age_s=20), 1000),
        (meter_values(total, age_s=600), STALE),
        (meter_values(total | {"value": "3,3"}), INVALID),
        (meter_values(total | {"unit": "A"}), INVALID),
        ([{"timestamp": "noon", "sampledValue": [total]}], INVALID),
    ]
    with opened(made := wallbox()) as ours, closing(plain(made)) as link:
        answer_to(link, "MeterValues", {"connectorId": 1, "meterValue": meter_values({"value": "99"})})
        until(lambda: f"lack {POWER}" in ours.inspect(ours.incoming[0], bool)[1], 5)
        assert not watts(ours)
        for values, expected in cases:
            assert answer_to(link, "MeterValues", {"connectorId": 1, "meterValue": values})[0] == 3
            assert watts(ours)[-1] is expected if math.isnan(expected) else watts(ours)[-1] == pytest.approx(expected)


@VERSIONS
def test_malformed_and_oversized_messages_are_dropped_and_counted(version):
    bad = [b"", b"{", b"[]", b"[9]", b"[2]", b'[2,[],"Heartbeat",{}]', b'[3,"x",{}]', b"[" * 50_000, b"1" * 5000]
    bad += [b'[2,"a",[],{}]', b'[2,"a","../Reset",{}]', b'[2,"a","MeterValues",null]', b" " * 2**20]
    with opened(made := wallbox()) as ours, closing(plain(made, version=version)) as link:
        for message in bad:
            link.send(message)
        assert "currentTime" in answer_to(link, "Heartbeat", {})[2]
        assert len(ours.warnings) == len(bad) and not watts(ours)
        link.link.sendall(b"\x81\xff" + (2**40).to_bytes(8) + bytes(4))
        link.link.shutdown(1)
        until(lambda: len(ours.warnings) > len(bad), 10)
        with closing(plain(made, version=version)) as again:
            assert answer_to(again, "Heartbeat", {})[0] == 3


@VERSIONS
def test_every_mutated_request_gets_an_answer(version):
    draw, now = random.Random(1), datetime.now(UTC).isoformat()
    odd = [None, True, -1, 0, 1e308, 10**400, math.nan, "", "nan", "0001-01-01T00:00+23:00", [], {}, [{}], "\ud800"]
    if version == "1.6":
        sample = {"measurand": POWER, "value": "1", "unit": "W", "phase": "L1"}
        action, sound = "MeterValues", {"connectorId": 1, "transactionId": 1, "meterValue": meter_values(sample)}
    else:
        sample = {"measurand": POWER, "value": 1, "unitOfMeasure": {"unit": "W", "multiplier": 0}}
        action, sound = "TransactionEvent", {"eventType": "Updated", "timestamp": now, "triggerReason": "Trigger"}
        sound |= {"seqNo": 0, "evse": {"id": 1}, "transactionInfo": {"transactionId": "t"}}
        sound["meterValue"] = meter_values(sample)
    with opened(made := wallbox()) as ours, closing(plain(made, version=version)) as link:
        kinds = []
        for _ in range(400):
            inner = payload = copy.deepcopy(sound)
            while isinstance(inner[key := draw.choice([*inner] if isinstance(inner, dict) else [0])], dict | list):
                if draw.random() < 0.1:
                    break
                inner = inner[key]
            inner[key] = draw.choice(odd)
            kinds.append(answer_to(link, action, payload)[0])
        assert set(kinds) == {3, 4} and len(ours.warnings) >= kinds.count(4)


def test_only_the_known_charger_with_its_password_or_among_the_peers_may_connect(write):
    def login(text):
        return f"Authorization: Basic {base64.b64encode(text).decode()}"

    def status(made, *headers, **keys):
        with closing(plain(made, *headers, **keys)) as link:
            return link.status

    with opened(made := wallbox(password_file=str(write("00ff3a41\r\n", "password")))) as ours:
        assert [status(made), status(made, login(b"CP1:wrong")), status(made, login(b"CP2:00ff3a41"))] == [401] * 3
        assert status(made, login(b"CP1:00ff3a41")) == status(made, login(b"CP1:\0\xff:A")) == 101
        assert status(made, station="CP2") == 404 and "`station` 'CP2'" in ours.warnings[-1]
        assert status(made, login(b"CP1:00ff3a41"), version="1.5") == 400
        assert "it offers ocpp1.5" in until(lambda: ours.warnings[4:], 5)[0] and len(ours.warnings) == 5
    with opened(made := wallbox(peers="127.0.0.2")):
        assert (status(made), status(made, source="127.0.0.2")) == (403, 101)
        assert status(made, "Origin: https://example.org", source="127.0.0.2") == 403
    with (
        pytest.raises(CannotListen, match="must hold the password alone"),
        opened(wallbox(password_file=str(write("")))),
    ):
        pass


def test_a_charger_logs_in_over_tls(processes, write):
    authority = issue("lab")
    own = issue("central", authority, ["127.0.0.1"])
    tls = {"certificate": str(write(own.certificate, "own.pem")), "key": str(write(own.private_key, "own.key"))}
    with opened(made := wallbox(tls=tls, password_file=str(write("sixteen-letters!", "password"))), PLATE) as ours:
        assert charger(processes, made, password="wrong", ca=authority.certificate).first("refused") == 401
        charger(processes, made, "2.0.1", password="sixteen-letters!", ca=authority.certificate, carW=600)
        assert until(lambda: watts(ours))[0] == pytest.approx(600)


def test_chargers_and_connectors_share_one_port():
    first = wallbox()
    others = wallbox(listen=first.listen, connector=2), wallbox(listen=first.listen, station="CP2")
    with opened(first) as a, opened(others[0]) as b, opened(others[1]) as c:
        for made, value in zip((first, *others), "123", strict=True):
            with closing(plain(made)) as link:
                values = meter_values({"measurand": POWER, "value": value})
                answer_to(link, "MeterValues", {"connectorId": made.connector, "meterValue": values})
        assert [watts(each) for each in (a, b, c)] == [[1], [2], [3]]
        with pytest.raises(CannotListen, match="the same `peers`"), opened(wallbox(listen=first.listen, peers="::1")):
            pass


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"listen": "0.0.0.0:9000"}, "list the allowed `peers`"),
        ({"element": "sgen.1"}, "no charger or load"),
        ({"element": None}, "needs the `element`"),
        ({"station": "a/b"}, "no identity"),
        ({"points": [{"command": "estop"}]}, "remove other points"),
        ({"points": [{"send": "charger.0.p_mw", "min": -1}]}, "cannot be negative"),
        ({"period": "30s"}, "would revert between two writes"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        wallbox(**keys)


@pytest.fixture
def garage(tmp_path, write):
    """A scenario's keys. Its controller gives the charger 5 kW, and no simulated car is there."""
    net = pp.create_empty_network()
    source, house = pp.create_buses(net, 2, 0.4)
    pp.create_ext_grid(net, source)
    pp.create_line(net, source, house, 0.1, "NAYY 4x50 SE")
    pp.to_json(net, str(tmp_path / "grid.json"))
    code = "from agents import Controller, Decision\n\nclass Five(Controller):\n"
    code += "    def step(self, *_):\n        return Decision(setpoints={'charger.p_mw': 0.005})\n"
    return {
        "grid": str(tmp_path / "grid.json"),
        "time": {"start": "2016-06-01 12:00", "step": "100ms", "duration": "3s"},
        "add": [{"kind": "charger", "buses": [1], "p_mw": 0.011, "cars": True}],
        "controller": f"{write(code, 'five.py')}:Five",
    }


@pytest.mark.parametrize(
    ("changes", "drawn_w"),
    [({}, 5000), ({"controller": "none"}, 9000), ({"disturbances": [{"kind": "dimming", "max_p_mw": 0.0042}]}, 4200)],
)
def test_the_set_point_limits_a_real_car_whose_power_enters_the_power_flow(
    processes, garage, tmp_path, changes, drawn_w
):
    entry = {"name": "wallbox", "protocol": "ocpp", "listen": loopback(), "station": "CP1", "element": "charger.0"}
    keys = garage | {"hardware": [entry | {"period": "100ms"}]} | changes
    theirs = charger(processes, (whole := scenario(**keys)).hardware[0], carW=9000)
    result = cosim.run_hardware(whole, tmp_path / "run", arm=True, report=False)
    assert result.summary["status"] == "ok" and result.summary["hardware"]["trips"] == 0
    assert result.table("charger").p_mw.iloc[-1] == pytest.approx(drawn_w / 1e6)
    assert result.table("ext_grid").p_mw.iloc[-1] == pytest.approx(drawn_w / 1e6, rel=0.01)
    assert theirs.ask("limit") == 0
    assert cosim.replay(tmp_path / "run", tmp_path / "again").summary["digest"] == result.summary["digest"]


def test_an_emulated_charger_is_probed_and_an_absent_one_is_named(garage, write, capsys):
    entry = {"name": "wallbox", "protocol": "ocpp", "listen": loopback(), "station": "CP1", "element": "charger.0"}
    assert main(["hil", "probe", str(write(json.dumps(garage | {"hardware": [entry]}))), "--wait", "0.1"]) == 1
    assert "no charger is connected" in " ".join(capsys.readouterr().out.split())
    path = write(json.dumps(garage | {"hardware": [entry | {"emulate": True}]}))
    assert main(["hil", "probe", str(path), "--wait", "30"]) == 0
