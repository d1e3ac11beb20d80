"""The OPC UA server and client, against npm's node-opcua and against plain sockets."""

import asyncio
import math
import random
import re
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pandapower as pp
import pytest
from asyncua import Client, ua
from devices import babbling, driver_of, named, opened, settings
from lab import Processes, call, until
from links import loopback
from node_peers import NodePeer
from ports import free_port
from pydantic import ValidationError
from support import ROOT, program, scenario
from tshark import Tap, decoded

import cosim
from cosim.results.compare import headlines
from hil.driver import INVALID, STALE, CannotListen, DeviceError, LinkLost
from hil.runtime.device_state import DeviceWiring
from hil.runtime.emulator import emulating
from hil.tools.probe import probe

VOLTAGE, SETPOINT = "ns=2;s=bus.1.vm_pu", "ns=2;s=sgen.0.q_mvar.command"
POINTS = [{"send": "bus.1.vm_pu"}, {"command": "sgen.0.q_mvar", "min": -5, "max": 5}, {"measure": "load.0.p_mw"}]
USER = {"userName": "operator", "password": "pässword"}


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    with Processes(folder := tmp_path_factory.mktemp("node-opcua")) as processes:
        yield NodePeer(processes, "opcua.js", folder=str(folder))


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    """Three certificates with their keys, made by the command in the manual."""
    program("openssl")
    (command,) = re.findall(r"```sh\n(openssl.*?)```", (ROOT / "docs/opcua.md").read_text("utf-8"), re.DOTALL)
    made = {}
    for name in ("ours", "theirs", "stranger"):
        call("sh", "-c", command.replace("gridloop", name), cwd=(folder := tmp_path_factory.mktemp(name)))
        made[name] = {"certificate": str(folder / "own.pem"), "key": str(folder / "own.key")}
    return made


def as_options(identity):
    return {"certificateFile": identity["certificate"], "privateKeyFile": identity["key"]}


def served(**keys):
    return settings("opcua", **{"listen": loopback(), "points": POINTS} | keys)


def address_of(made):
    return "127.0.0.1", int(made.listen.rpartition(":")[2])


def send(driver, raw):
    driver.write(dict.fromkeys(driver.outgoing, raw))


def test_a_client_browses_a_running_grid_by_name_and_its_writes_act_and_are_replayed(other, tmp_path):
    net = pp.create_empty_network()
    buses = pp.create_buses(net, 3, 0.4, name=["Süd; Werk", "House", "House"])
    pp.create_ext_grid(net, buses[0])
    pp.create_lines(net, buses[:2], buses[1:], 0.1, "NAYY 4x50 SE", name=["Main Street", None])
    pp.create_sgen(net, buses[1], 0.005, sn_mva=0.01, name="Roof")
    pp.to_json(net, str(tmp_path / "grid.json"))
    entry = {"name": "hmi", "protocol": "opcua", "listen": loopback(), "publish": ["bus", "sgen", "line"]}
    entry["accept"] = ["sgen.q_mvar", "line.in_service"]
    made = scenario(tmp_path / "grid.json", time={"step": "100ms", "duration": "5min"}, hardware=[entry])
    done, seen = threading.Event(), {}

    def path(*names):
        node = "i=85"
        for name in names:
            node = other.ask("browse", "hmi", node)[name]
        return node

    def operate():
        try:
            until(lambda: other.ask("connect", "hmi", made.hardware[0].url) is None, 60, "the server")
            assert list(other.ask("browse", "hmi", path("bus"))) == ["Süd; Werk", "House (1)", "House (2)"]
            assert path("bus", "House (1)", "vm_pu") == VOLTAGE and path("sgen", "Roof", "q_mvar.command") == SETPOINT
            assert other.ask("read", "hmi", VOLTAGE, "Description")[0]["text"] == "bus.1.vm_pu, in pu"
            other.ask("subscribe", "hmi", path("sgen", "Roof", "q_mvar"))
            assert other.ask("write", "hmi", SETPOINT, -0.002, "Double") == "Good"
            until(lambda: [pytest.approx(-0.002), "Double", "Good"] in other.printed("hmi"))
            seen["vm_pu"] = other.ask("read", "hmi", VOLTAGE)[0]
            assert other.ask("write", "hmi", path("line", "line.1", "in_service.command"), False, "Boolean") == "Good"
            until(lambda: other.ask("read", "hmi", "ns=2;s=bus.2.vm_pu")[2] == "BadNoData")
            assert other.ask("read", "hmi", "ns=2;s=line.1.in_service") == [False, "Boolean", "Good"]
            other.ask("disconnect", "hmi")
        finally:
            done.set()

    def stop_when_done(step, steps):
        if done.is_set():
            raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as thread:
        operator = thread.submit(operate)
        with suppress(KeyboardInterrupt):
            cosim.run_hardware(made, tmp_path / "run", report=False, progress=stop_when_done)
        operator.result()
    net.sgen.q_mvar = -0.002
    pp.runpp(net, numba=False)
    assert seen["vm_pu"] == pytest.approx(net.res_bus.vm_pu[1], abs=1e-7)
    result = cosim.Result(tmp_path / "run")
    assert result.summary["hardware"]["dropped"] == 0 and ["Frames dropped or refused", "0"] in headlines([result])
    again = cosim.replay(tmp_path / "run", tmp_path / "again")
    assert again.table("bus").equals(result.table("bus")) and again.table("sgen").q_mvar.min() == pytest.approx(-0.002)


def test_quality_goes_both_ways_and_writes_are_checked_and_end_with_their_session(other):
    with opened(made := served()) as ours, Tap(address_of(made)[1]) as tap:
        assert other.ask("connect", "quality", f"opc.tcp://127.0.0.1:{tap.port}") is None
        assert other.ask("read", "quality", VOLTAGE)[2] == "BadWaitingForInitialData"
        for raw in (0.97, 0.98, STALE, STALE):
            send(ours, raw)
        assert other.ask("read", "quality", VOLTAGE) == [0.98, "Double", "UncertainLastUsableValue"]
        other.ask("subscribe", "quality", VOLTAGE)
        expected = [[1.03, "Double", "Good"], [1.03, "Double", "UncertainLastUsableValue"], [None, "Null", "BadNoData"]]
        for raw, value in [*zip((1.03, STALE, math.nan), expected, strict=True), (1.03, expected[0])]:
            send(ours, raw)
            assert other.ask("read", "quality", VOLTAGE) == value
        until(lambda: other.printed("quality")[-4:] == [*expected, expected[0]])

        for status, flag in (("UncertainSensorNotAccurate", STALE), ("BadSensorFailure", INVALID)):
            assert other.ask("write", "quality", "ns=2;s=load.0.p_mw.measure", 1, "Double", status) == "Good"
            assert named(ours.news[-1])["measure load.0.p_mw"] is flag
        assert other.ask("write", "quality", SETPOINT, -3, "Int16") == "Good" and not ours.warnings
        refused = [(SETPOINT, 6, "Double"), (SETPOINT, "1", "String"), (VOLTAGE, 1, "Double"), ("i=2267", 1, "Byte")]
        statuses = [other.ask("write", "quality", *each) for each in [*refused, ("ns=2;s=none", 1, "Double")]]
        assert statuses == ["BadOutOfRange", "BadTypeMismatch", "BadNotWritable", "BadNotWritable", "BadNodeIdUnknown"]
        assert len(ours.warnings) == 5 and named(ours.read()) == {"command sgen.0.q_mvar": -3}
        assert other.ask("read", "quality", SETPOINT) == [-3, "Double", "Good"]

        other.ask("disconnect", "quality")
        assert named(ours.read()) == {"command sgen.0.q_mvar": None} and len(ours.warnings) == 5
    assert "1.03" in decoded(tap.segments, "opcua", "opcua.Double")["opcua.Double"]


def test_a_subscriber_holds_a_safe_value_only_once_it_is_notified_and_is_lost_when_it_leaves(other):
    with opened(made := served(points=[{"send": "bus.1.vm_pu", "safe": 1}], timeout="60s")) as ours:
        ours.lost, (point,) = (losses := []).append, ours.outgoing
        send(ours, 1.05)
        for name in ("fast", "slow"):
            other.ask("connect", name, made.url)
        other.ask("subscribe", "fast", VOLTAGE, 20)
        until(lambda: ours.fetched == {point: 1.05} and any(each.subscribed_values() for each in ours.sessions))
        for _ in range(3):
            other.ask("read", "slow", VOLTAGE)
        send(ours, 1.0)
        until(lambda: other.printed("fast")[-1][0] == 1)
        assert ours.fetched == {point: 1.05}, "the other client has not read the safe value"
        until(lambda: other.ask("read", "slow", VOLTAGE) and ours.fetched == {point: 1.0})
        assert not losses
        until(lambda: other.ask("disconnect", "fast") or losses, 5)
        other.ask("disconnect", "slow")


def frame(kind, body):
    return kind + b"F" + struct.pack("<I", 8 + len(body)) + body


def exchange(made, data):
    """Returns when the server has closed the connection."""
    with socket.create_connection(address_of(made), 30) as link, suppress(ConnectionError):
        link.sendall(data)
        with suppress(OSError):
            link.shutdown(socket.SHUT_WR)
        while link.recv(2**16):
            pass


def test_malformed_and_oversized_frames_are_dropped_and_counted(other):
    with opened(made := served()) as ours:
        with Tap(address_of(made)[1]) as tap:
            other.ask("connect", "recorded", f"opc.tcp://127.0.0.1:{tap.port}")
            other.ask("write", "recorded", SETPOINT, 1, "Double")
            other.ask("disconnect", "recorded")
        sound = b"".join(data for from_server, data in tap.segments if not from_server)
        hello = sound[: int.from_bytes(sound[4:8], "little")]
        bad = [b"GET / HTTP/1.1\r\n\r\n", b"HELF\xff\xff\xff\x7f", b"HELF\0\0\0\0", frame(b"HEL", b"\0"), 2 * hello]
        bad += [hello + frame(b"MSG", bytes(3)), hello + frame(b"OPN", bytes(range(60)))]
        for data in bad:
            exchange(made, data)
        assert len(ours.warnings) == len(bad)

        draw = random.Random(1)
        for _ in range(200):
            # Each channel has the next id, so that the requests are read.
            ours._server.iserver._channel_id_counter, data = 5, bytearray(sound)
            data[draw.randrange(len(data))] = draw.choice([0, 0x7F, 0xFF, draw.randrange(256)])
            exchange(made, data)
        assert len(ours.warnings) > 50 and len(ours.news) > 50
        until(lambda: not ours.sessions, 5)
        send(ours, 1.01)
        assert other.ask("connect", "after", made.url) is None and other.ask("read", "after", VOLTAGE)[0] == 1.01
        assert named(ours.read()) == {"command sgen.0.q_mvar": None}
        other.ask("disconnect", "after")


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n", "a frame that is not OPC UA: 48 54"),
        (b"ACKF\xff\xff\xff\x7f", "a frame of 2147483647 bytes, where the limit is 4194304"),
        (b"MSGF\0\0\0\0", "a frame of 0 bytes"),
        (frame(b"ACK", b"\0"), "a frame that is not valid"),
        (frame(b"MSG", b"\0"), "a frame that is not valid"),
        (frame(b"OPN", bytes(range(60))), "a frame that is not valid"),
        (frame(b"ERR", struct.pack("<Ii", ua.StatusCodes.BadTcpServerTooBusy, -1)), None),
    ],
    ids=range(7),
)
def test_the_client_counts_a_bad_frame_once_and_a_refusal_not_at_all(answer, fault):
    with socket.create_server(("127.0.0.1", 0)) as listener, babbling(listener, answer):
        keys = {"connect": f"127.0.0.1:{listener.getsockname()[1]}", "timeout": "30s"}
        with closing(driver_of(settings("opcua", points=[{"measure": "load.0.p_mw", "node": "i=1"}], **keys))) as ours:
            with pytest.raises(DeviceError, match=fault or "answered BadTcpServerTooBusy") as raised:
                ours.open()
            assert ours.warnings == ([str(raised.value)] if fault else [])


def test_a_secure_server_admits_only_a_trusted_certificate_with_the_password(other, identities, write):
    security = identities["ours"] | {"trusted": identities["theirs"]["certificate"]}
    made = served(security=security, username=USER["userName"], password_file=str(write(USER["password"] + "\n")))

    def connect(who="theirs", policy="Basic256Sha256", user=USER):
        return other.ask("connect", "secure", made.url, as_options(identities[who]) | {"policy": policy, "user": user})

    async def without_security():
        client = Client(made.url, timeout=30)
        client.set_user(USER["userName"])
        client.set_password(USER["password"])
        await client.connect()

    with opened(made) as ours:
        for policy in ("Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss"):
            assert connect(policy=policy) is None and other.ask("write", "secure", SETPOINT, 2, "Double") == "Good"
            other.ask("disconnect", "secure")
        assert not ours.warnings
        for keys, cause in (
            ({"who": "stranger"}, "is not among the `trusted`"),
            ({"user": USER | {"password": "wrong"}}, "BadUserAccessDenied"),
        ):
            assert connect(**keys).startswith("error") and cause in ours.warnings[-1]
            other.ask("disconnect", "secure")
        with pytest.raises(ua.uaerrors.BadSecurityChecksFailed):
            asyncio.run(without_security())
        assert "not signed and encrypted" in ours.warnings[-1] and len(ours.news) == 3


@pytest.fixture(scope="module")
def plc(other, identities, tmp_path_factory):
    """The keys of a client of node-opcua's server, which is secure and takes three nodes in a request."""
    variables = {"a;b": [0, "Float"], "whole": [0, "Int16"], "beat": [False, "Boolean"], "meter": [7.5, "Double"]}
    variables |= {"text": ["x", "String"], "fixed": [0, "Double", "CurrentRead"]}
    options = as_options(identities["theirs"]) | {"secure": True, "user": USER}
    options["serverInfo"] = {"applicationUri": "urn:lab-pc:theirs"}
    port = free_port()
    assert other.ask("serve", port, variables, options) is None
    (password := tmp_path_factory.mktemp("plc") / "password").write_text(USER["password"], "utf-8")
    keys = {"connect": f"opc.tcp://127.0.0.1:{port}/plc", "username": USER["userName"], "password_file": str(password)}
    return keys | {"security": identities["ours"] | {"trusted": identities["theirs"]["certificate"]}, "timeout": "30s"}


def test_the_client_writes_each_variable_in_its_own_type_and_reads_quality(other, plc):
    points = [{"send": "bus.1.vm_pu", "node": "ns=2;s=a;b", "safe": 0.1}, {"send": "heartbeat", "node": "ns=2;s=beat"}]
    points += [{"send": "sgen.0.p_mw", "node": "nsu=urn:plc;s=whole", "scale": 1, "safe": 0}]
    points += [{"measure": "load.0.p_mw", "node": "ns=2;s=meter"}]
    other.ask("plug", port := free_port())
    with opened(settings("opcua", points=points, **plc | {"connect": f"127.0.0.1:{port}"})) as ours:
        assert list(ours.read().values()) == [0, 0, 0, 7.5] and not other.printed("whole")
        ours.write(dict(zip(ours.outgoing, (1.5, 7, -40_000.0), strict=True)))
        written = [other.printed(name)[-1][:2] for name in ("a;b", "beat", "whole")]
        assert written == [[1.5, "Float"], [True, "Boolean"], [-32_767, "Int16"]]
        ours.rest(dict(zip(ours.outgoing, (0.1, 8, 0.0), strict=True)))
        assert list(ours.read().values())[:3] == [pytest.approx(0.1), 0, 0]
        for status, flag in (("UncertainLastUsableValue", STALE), ("BadSensorFailure", INVALID)):
            other.ask("set", "meter", 8, "Double", status)
            assert ours.read()[ours.incoming[0]] is flag and status in ours.inspect(ours.incoming[0], bool)[0]
        other.ask("unplug", port)
        with pytest.raises(LinkLost):
            ours.read()


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"node": "ns=2;s=none"}, r"no variable ns=2;s=none \(bus.1.vm_pu\): BadNodeIdUnknown"),
        ({"node": "nsu=urn:none;i=1"}, "no namespace urn:none; it has .*urn:plc"),
        ({"node": "ns=2;s=text"}, "holds no single number"),
        ({"node": "ns=2;s=whole", "scale": 1e-6, "max": 1}, "past what int16 holds; change `scale`"),
        ({"node": "ns=2;s=whole"}, "Int16 would round bus.1.vm_pu to whole pu; give a `scale`"),
        ({"node": "ns=2;s=fixed"}, "refused a write of ns=2;s=fixed .*BadNotWritable"),
    ],
)
def test_the_client_names_a_variable_that_cannot_be_written(plc, point, message):
    made = settings("opcua", points=[{"send": "bus.1.vm_pu"} | point], **plc)
    with pytest.raises(DeviceError, match=message), opened(made) as ours:
        send(ours, 1.0)


def test_the_client_names_what_is_wrong_with_its_security(plc, identities, write):
    ours, stranger = identities["ours"], identities["stranger"]
    for keys, kind, message in (
        ({"security": ours | {"trusted": stranger["certificate"]}}, DeviceError, "is not among the `trusted`"),
        ({"security": None}, DeviceError, "takes only secure connections"),
        ({"password_file": str(write("wrong"))}, DeviceError, "check `username` and `password_file`"),
        ({"security": plc["security"] | {"key": stranger["key"]}}, CannotListen, "is not the RSA key of"),
        ({"security": plc["security"] | {"certificate": ours["key"]}}, CannotListen, "holds no certificate"),
    ):
        made = settings("opcua", points=[{"measure": "load.0.p_mw", "node": "ns=2;s=meter"}], **plc | keys)
        with pytest.raises(kind, match=message), opened(made):
            pass


def test_an_emulated_server_has_the_nodes_of_the_scenario_and_passes_the_probe():
    points = [{"measure": "sgen.0.p_mw", "node": "ns=4;i=7"}, {"send": "sgen.0.p_mw", "node": "nsu=urn:plc;s=P"}]
    wiring = DeviceWiring(settings("opcua", connect=loopback(), points=points, timeout="30s"))
    with emulating([wiring]):
        found = probe(wiring, 1.0)
    assert found.passed and [each.wire for each in found.findings] == ["Double 0.0"] * 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"listen": "0.0.0.0:4840"}, "list the allowed `peers`"),
        ({"listen": "0.0.0.0:4840", "peers": "::1", "username": "a", "password_file": "p"}, "as plain text"),
        ({"username": "a"}, "give both"),
        ({"security": {"certificate": "c", "key": "k"}}, "trusts nobody"),
        ({"listen": None, "connect": "opc.tcp://127.0.0.1"}, "needs the `node`"),
        ({"points": [{"send": "time_s", "node": "Pump.Speed"}]}, "is no node id"),
        ({"points": [{"send": "time_s"}, {"send": "tripped", "node": "ns=2;s=time_s"}]}, "two points have the node"),
    ],
)
def test_settings_that_cannot_work_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        served(**keys)
