import json
import math
import socket
import struct
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from devices import SETTINGS, Slave, ask, named, opened, reading, serial_pair, settings, writing
from lab import until
from ports import free_port
from pydantic import ValidationError
from sunspec2.file.client import FileClientDevice
from sunspec2.modbus.client import SunSpecModbusClientDeviceTCP
from sunspec2.modbus.modbus import ModbusClientException

from hil.driver import CannotListen, DeviceError, LinkLost, Nameplate
from hil.runtime.bench import Bench
from hil.runtime.device_state import DeviceWiring

PLATE = Nameplate(max_w=100e3, max_var=44e3, max_va=110e3, max_wh=200e3, voltage_v=20e3)


def zeros(names):
    return dict.fromkeys(names.split(), 0)


NEW = {
    701: {"W": 321, "W_SF": 1, "Var": -12345, "Var_SF": -1},
    702: {"WMaxRtg": 60, "WMax": 50, "WChaRteMaxRtg": 30, "W_SF": 2, "VarMaxInjRtg": 22, "VarMaxAbsRtg": 20}
    | {"Var_SF": 2, "VNomRtg": 4000, "V_SF": -1},
    704: zeros("WMaxLimPctEna WMaxLimPctEnaRvrt WMaxLimPctRvrtTms VarSetEna VarSetMod VarSet VarSetRvrt")
    | zeros("VarSetEnaRvrt VarSetRvrtTms WSetEna WSetMod WSet WSetRvrt WSetEnaRvrt WSetRvrtTms")
    | {"WMaxLimPct": 1000, "WMaxLimPctRvrt": 1000, "WMaxLimPct_SF": -1, "VarSet_SF": 1, "WSet_SF": -1},
    713: {"WHRtg": 12, "WH_SF": 3, "SoC": 555, "Pct_SF": -1},
}
OLD = {
    103: {"W": 32100, "W_SF": -1, "VAr": -12345, "VAr_SF": -1},
    120: {"WRtg": 6, "WRtg_SF": 3, "VArRtgQ1": 220, "VArRtgQ4": -200, "VArRtg_SF": 1}
    | {"MaxDisChaRte": 5000, "MaxDisChaRte_SF": 0},
    121: {"WMax": 500, "WMax_SF": 1},
    123: zeros("WMaxLim_Ena WMaxLimPct_RvrtTms VArPct_Ena VArPct_Mod VArMaxPct VArPct_RvrtTms")
    | {"WMaxLimPct": 10000, "WMaxLimPct_SF": -2, "VArPct_SF": 0},
    124: zeros("StorCtl_Mod InOutWRte_RvrtTms ChaGriSet WChaMax_SF")
    | {"WChaMax": 3000, "OutWRte": 1000, "InWRte": 1000, "InOutWRte_SF": -1, "ChaState": 5550, "ChaState_SF": -2},
}
BOTH = pytest.mark.parametrize("models", [NEW, OLD], ids=["700", "100"])


@pytest.fixture
def stack():
    with ExitStack() as held:
        yield held


@pytest.fixture
def bench(stack, tmp_path, monkeypatch):
    """Our client, and a device whose registers pysunspec2 makes and reads."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def start(models, /, element="sgen.5", base=40_000, line=(None, None), **keys):
        listed = [{"ID": model, **points} for model, points in {1: {"Mn": "Bench"}, **models}.items()]
        (path := tmp_path / "device.json").write_text(json.dumps({"models": listed}))
        (theirs := FileClientDevice(str(path))).scan()
        size = len(data := theirs.get_mb()) // 2
        slave = stack.enter_context(Slave(line=line[1]))
        slave.put(base, b"SunS" + data + b"\xff\xff\0\0")

        def values(model, names):
            theirs.set_mb(slave.get(base + 2, size))
            return [getattr(theirs.models[model][0], name).cvalue for name in names.split()]

        def change(model, name, value):
            theirs.set_mb(slave.get(base + 2, size))
            getattr(theirs.models[model][0], name).value = value
            slave.put(base + 2, theirs.get_mb())

        def address(model, name):
            before = theirs.model_list[: theirs.model_list.index(block := theirs.models[model][0])]
            return base + 2 + sum(len(each.get_mb()) // 2 for each in before) + getattr(block, name).offset

        slave.values, slave.change, slave.address = values, change, address
        link = {"serial": line[0]} if line[0] else slave.keys
        return stack.enter_context(opened(settings("sunspec", element=element, **link, **keys))), slave

    return start


@pytest.fixture
def served(stack):
    """Our served device, and pysunspec2's client of it."""

    def start(element="sgen.5", **keys):
        port = free_port()
        made = settings("sunspec", listen=f"127.0.0.1:{port}", element=element, **keys)
        ours = stack.enter_context(opened(made, PLATE))
        theirs = SunSpecModbusClientDeviceTCP(ipport=port, timeout=5)
        theirs.connect()
        stack.callback(theirs.disconnect)
        theirs.scan(connect=False)
        return ours, theirs

    return start


def sent(driver, *raws):
    return dict(zip(driver.outgoing, raws, strict=True))


def look(theirs, model, names):
    (block := theirs.models[model][0]).read()
    return [getattr(block, name).cvalue for name in names.split()]


def command(theirs, model, **values):
    (block := theirs.models[model][0]).read()
    for name, value in values.items():
        getattr(block, name).cvalue = value
    block.write()


def test_points_follow_from_the_element_and_survive_a_dump():
    changed = [{"send": "storage.2.p_mw", "max": 0.003, "rate": 0.001}]
    made = settings("sunspec", connect="127.0.0.1:502", element="Storage.2", measure="soc_percent", points=changed)
    assert [(p.role, p.name, p.scale, p.max) for p in made.wired] == [
        ("send", "storage.2.p_mw", -1e-6, 0.003),
        ("measure", "storage.2.soc_percent", 1, None),
    ]
    again = SETTINGS.validate_python(made.model_dump(mode="json"))
    assert again == made and again.wired == made.wired
    other = SETTINGS.validate_python(made.counterpart().model_dump(mode="json"))
    assert other.serves and other.simulated == "storage.2" and other.counterpart().connect == made.connect


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"element": "bus.1"}, "no inverter, battery or meter"),
        ({"send": ["q_var"]}, 'did you mean "q_mvar"'),
        ({"element": "load.1", "send": ["p_mw"]}, "remove `send`"),
        ({"send": [], "measure": []}, "all its points left out"),
        ({"points": [{"send": "sgen.6.p_mw"}]}, "its points are send: sgen.5.p_mw"),
        ({"period": "30s"}, "revert between two writes"),
        ({"revert": "4500ms"}, "whole seconds"),
    ],
)
def test_settings_that_cannot_work_are_rejected(keys, words):
    with pytest.raises(ValidationError, match=words):
        settings("sunspec", **{"connect": "127.0.0.1:502", "element": "sgen.5", **keys})


@BOTH
@pytest.mark.parametrize("base", [40_000, 0, 50_000])
def test_the_client_finds_an_inverter_and_its_ratings(bench, models, base):
    client, slave = bench(models, base=base)
    assert named(client.read()) == {"measure sgen.5.p_mw": 3210, "measure sgen.5.q_mvar": -1234.5}
    assert (client.nameplate.max_w, client.nameplate.max_var) == (5000, 2200)
    assert [client.limits(point) for point in client.outgoing] == [(0, 0, 5000), (-2000, 0, 2200)]
    assert not slave.writes


def test_the_client_works_on_a_serial_line(bench, processes):
    client, slave = bench(NEW, line=serial_pair(processes))
    client.write(sent(client, 2500, 100))
    assert len(client.read()) == 4 and slave.values(704, "WMaxLimPct VarSet") == [50, 100]


@pytest.mark.parametrize(("keys", "watts"), [({}, 10), ({"models": 100}, 3210)])
def test_the_700_series_is_preferred(bench, keys, watts):
    client, _ = bench({**OLD, **NEW, 701: {"W": 10, "W_SF": 0}}, **keys)
    assert list(client.read().values()) == [watts, -1234.5]


@pytest.mark.parametrize(
    ("element", "models"),
    [
        ("sgen.1", {113: {"W": 1500.0, "VAr": -20.0}}),
        ("load.1", {203: {"W": 15, "W_SF": 2, "VAR": -2, "VAR_SF": 1}}),
        ("load.1", {213: {"W": 1500.0, "VAR": -20.0}}),
    ],
)
def test_meters_and_inverters_without_controls_are_read(bench, element, models):
    client, _ = bench(models, element, send=[])
    assert [point.value_of(raw) for point, raw in client.read().items()] == pytest.approx([1500e-6, -20e-6])


def test_scale_factors_are_read_with_their_values_and_what_is_not_implemented_is_nan(bench):
    client, slave = bench({103: {"W": 5, "W_SF": 0, "VAr_SF": 0}}, send=[])
    p, q = client.incoming
    assert math.isnan(client.read()[q]) and "`measure: [p_mw]`" in client.inspect(q, math.isfinite)[1]
    for factor, watts in ((2, 500), (-32768, math.nan), (300, math.nan)):
        slave.change(103, "W_SF", factor)
        assert client.read()[p] == pytest.approx(watts, nan_ok=True)


@pytest.mark.parametrize(
    ("models", "keys", "words"),
    [
        ({103: OLD[103]}, {}, r"cannot send sgen.5.p_mw .* needs model 704 or 123, and it has 1, 103"),
        ({**NEW, 704: {**NEW[704], "VarSet": None}}, {}, r"704 does not implement .* `send: \[p_mw\]` leaves it out"),
        (NEW, {"element": "load.0"}, "needs model 203"),
        (NEW, {"base": 100}, "no SunSpec marker"),
    ],
)
def test_a_device_that_lacks_something_says_what(bench, models, keys, words):
    with pytest.raises(DeviceError, match=words):
        bench(models, **keys)


def test_an_inverter_of_the_700_series_is_armed_written_and_rested(bench):
    client, slave = bench(NEW)
    client.arm(sent(client, 500, -100))
    assert slave.values(704, "WMaxLimPctRvrt WMaxLimPctEnaRvrt WMaxLimPctRvrtTms WMaxLimPctEna") == [10, 1, 60, 0]
    assert slave.values(704, "VarSetRvrt VarSetEnaRvrt VarSetRvrtTms") == [-100, 1, 60]
    client.write(sent(client, 2500, -1000))
    assert slave.values(704, "WMaxLimPct WMaxLimPctEna VarSet VarSetMod VarSetEna") == [50, 1, -1000, 4, 1]
    client.rest(sent(client, 500, -100))
    assert slave.values(704, "WMaxLimPct WMaxLimPctEna WMaxLimPctRvrtTms") == [10, 1, 0]
    assert slave.values(704, "VarSet VarSetEna VarSetRvrtTms") == [-100, 1, 0]


def test_an_inverter_of_the_100_series_is_armed_written_and_rested(bench):
    client, slave = bench(OLD, revert="2min")
    client.arm(sent(client, 0, 0))
    client.write(sent(client, 2500, -1000))
    assert slave.values(123, "WMaxLimPct WMaxLim_Ena WMaxLimPct_RvrtTms") == [50, 1, 120]
    assert slave.values(123, "VArMaxPct VArPct_Mod VArPct_Ena VArPct_RvrtTms") == [-50, 2, 1, 120]
    client.rest(sent(client, 0, 0))
    assert slave.values(123, "WMaxLimPct WMaxLim_Ena WMaxLimPct_RvrtTms VArMaxPct VArPct_RvrtTms") == [0, 1, 0, 0, 0]


def test_vars_go_as_a_percentage_where_that_is_all_and_a_missing_timer_is_told(bench):
    controls = zeros("VarSetEna VarSetMod VarSetPct VarSetPct_SF")
    client, slave = bench({**NEW, 704: controls}, send="q_mvar")
    client.arm(sent(client, 0))
    client.write(sent(client, 1100))
    assert slave.values(704, "VarSetPct VarSetMod VarSetEna") == [50, 1, 1] and "no revert timer" in client.warnings[0]


@BOTH
def test_a_battery_charges_on_a_positive_set_point(bench, models):
    client, slave = bench(models, "storage.0")
    (p,) = client.outgoing
    assert client.limits(p) == (-3000, 0, 5000)
    client.write({p: p.raw_of(0.0015)})
    if models is NEW:
        assert slave.values(704, "WSet WSetMod WSetEna") == [-1500, 1, 1]
    else:
        assert slave.values(124, "InWRte OutWRte StorCtl_Mod ChaGriSet") == [50, -30, 3, 1]
    assert [point.value_of(raw) for point, raw in client.read().items()] == pytest.approx([-0.00321, 55.5, 0.0015])


@BOTH
def test_a_battery_absorbs_reactive_power_on_a_positive_set_point(bench, models):
    client, slave = bench(models, "storage.0", send=["p_mw", "q_mvar"], measure=["q_mvar"])
    inverter, _ = bench(models, send=["q_mvar"], measure=["q_mvar"])
    p, q = client.outgoing
    client.write({p: 0.0, q: q.raw_of(0.001)})
    model, name = (704, "VarSet") if models is NEW else (123, "VArMaxPct")
    assert slave.values(model, name)[0] < 0 and q.value_of(client.read()[q]) == pytest.approx(0.001)
    ours, theirs = (each.incoming[0].value_of(each.read()[each.incoming[0]]) for each in (client, inverter))
    assert ours == -theirs != 0
    with pytest.raises(DeviceError, match="hybrid inverter has one reactive power"):
        bench({**models, 160: GEN24}, "storage.0", send=["q_mvar"])


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (704, {"VarSet": -2000, "VarSetMod": 4, "VarSetEna": 1}),
        (123, {"VArWMaxPct": -2, "VArPct_Mod": 1, "VArPct_Ena": 1}),
    ],
)
def test_our_battery_serves_reactive_power_on_request(served, model, values):
    ours, theirs = served("storage.0", command=["q_mvar"], send=["p_mw", "q_mvar"])
    command(theirs, model, **values)
    ((point, raw),) = ours.news[-1].items()
    assert (point.name, point.value_of(raw)) == ("storage.0.q_mvar", pytest.approx(0.002))
    ours.write(sent(ours, 0, ours.outgoing[1].raw_of(0.002)))
    assert look(theirs, 701, "Var") == [-2000]


@BOTH
def test_nothing_is_written_twice_and_the_read_back_shows_interference(bench, models):
    client, slave = bench(models)
    p, safe = client.outgoing[0], sent(client, 0, 0)
    client.arm(safe)
    client.write(sent(client, 2500, -1000))
    slave.requests.clear()
    client.write(values := sent(client, 2500.1, -1001))
    assert values.items() <= client.read().items() and not slave.writes
    model = 704 if models is NEW else 123
    slave.change(model, "WMaxLimPct", 0)
    assert client.read()[p] == 0
    client.rest(safe)
    slave.requests.clear()
    client.rest(safe)
    client.close()
    client.open()
    client.rest(safe)
    assert safe.items() <= client.read().items() and not slave.writes


@pytest.mark.parametrize("family", [700, 100])
def test_pysunspec2_reads_our_inverter(served, family):
    ours, theirs = served(models=family)
    ids = [1, 701, 702, 704, 715] if family == 700 else [1, 103, 120, 121, 123]
    assert [model.model_id for model in theirs.model_list] == ids and look(theirs, 1, "SN") == ["sgen.5"]
    assert not any(model.error_info for model in theirs.model_list) and look(theirs, ids[1], "W") == [None]
    ours.write(dict(zip(ours.outgoing, (61_230, -20_000, 1.05, 17), strict=False)))
    if family == 700:
        assert look(theirs, 701, "W Var LLV Hz") + look(theirs, 715, "DERHb") == [61_230, -20_000, 21_000, None, 17]
        assert look(theirs, 702, "WMaxRtg VarMaxAbsRtg VAMaxRtg VNomRtg") == [100e3, 44e3, 110e3, 20e3]
    else:
        assert look(theirs, 103, "W VAr PPVphAB PhVphA") == [61_230, -20_000, 21_000, 12_124]
        assert look(theirs, 120, "WRtg VArRtgQ4") + look(theirs, 121, "WMax") == [100e3, -44e3, 100e3]


@pytest.mark.parametrize(
    ("element", "model", "values", "expected"),
    [
        ("sgen.5", 704, {"WMaxLimPct": 40}, [None, None]),
        ("sgen.5", 704, {"WMaxLimPct": 40, "WMaxLimPctEna": 1}, [40e3, None]),
        ("sgen.5", 704, {"VarSet": -1234, "VarSetMod": 4, "VarSetEna": 1}, [None, -1234]),
        ("sgen.5", 704, {"VarSetPct": -50, "VarSetMod": 1, "VarSetEna": 1}, [None, -22e3]),
        ("sgen.5", 704, {"VarSetPct": 10, "VarSetMod": 3, "VarSetEna": 1}, [None, 11e3]),
        ("sgen.5", 123, {"WMaxLimPct": 25, "WMaxLimPct_WinTms": 5, "WMaxLim_Ena": 1}, [25e3, None]),
        ("sgen.5", 123, {"VArWMaxPct": 10, "VArPct_Mod": 1, "VArPct_Ena": 1}, [None, 10e3]),
        ("storage.0", 704, {"WSet": -5000, "WSetMod": 1, "WSetEna": 1}, [-5000]),
        ("storage.0", 704, {"WSetPct": 20, "WSetMod": 0, "WSetEna": 1}, [20e3]),
        ("storage.0", 124, {"OutWRte": -30, "StorCtl_Mod": 2}, [-30e3]),
        ("storage.0", 124, {"InWRte": -30, "OutWRte": 60, "StorCtl_Mod": 3}, [30e3]),
    ],
)
def test_pysunspec2_commands_our_device_and_each_poll_repeats_it(served, element, model, values, expected):
    ours, theirs = served(element)
    command(theirs, model, **values)
    ours.news.clear()
    look(theirs, 1, "Mn")
    assert [list(news.values()) for news in ours.news] == [expected]


def test_pysunspec2_reads_our_battery_and_our_meter(served):
    ours, theirs = served("storage.0")
    ours.write(sent(ours, ours.outgoing[0].raw_of(0.05), 62.5, 1.0, 0))
    assert look(theirs, 701, "W") + look(theirs, 713, "SoC WHAvail") == [-50e3, 62.5, 125e3]
    assert look(theirs, 124, "ChaState WChaMax") == [62.5, 100e3]
    ours, theirs = served("load.0")
    ours.write(sent(ours, 1500, -20))
    assert look(theirs, 213, "W VAR") == [1500, -20]


def test_our_device_refuses_what_it_cannot_honour(served):
    ours, theirs = served(command="q_mvar")
    for model, values in ((702, {"WMax": 10}), (704, {"VarSetMod": 2}), (704, {"VarSetPct": 101}), (123, {"Conn": 0})):
        with pytest.raises(ModbusClientException):
            command(theirs, model, **values)
    assert look(theirs, 704, "WMaxLimPctEna") == [None]
    block = theirs.models[704][0]
    with socket.create_connection(("127.0.0.1", theirs.ipport), 5) as plc:
        assert ask(plc, writing(block.model_addr + block.VarSet.offset, b"\0\1")) == b"\x90\2"
        assert "only a part of VarSet" in ours.warnings[-1]
        assert ask(plc, reading(39_999, 2)) == b"\x83\2"


def test_an_element_without_a_rating_cannot_be_served():
    made = settings("sunspec", listen=f"127.0.0.1:{free_port()}", element="sgen.1")
    with pytest.raises(CannotListen, match="no rated power"), opened(made, Nameplate()):
        pass


def test_revert_timers_are_renewed_rarely_and_run_out_when_the_client_stops(served, stack):
    ends = []
    for family in (700, 100):
        ours, _ = served(models=family, revert="2s")
        ends.append((ours, client := stack.enter_context(opened(ours.settings.counterpart()))))
        client.arm(sent(client, 10e3, 0))
    for _, client in ends:
        client.write(sent(client, 50e3, 22e3))
    requests, end_s = 0, time.monotonic() + 2.6
    while time.monotonic() < end_s:
        time.sleep(0.05)
        for ours, client in ends:
            client.read()
            assert list(ours.news[-1].values()) == [50e3, 22e3]
            before = len(ours.news)
            client.write(sent(client, 50e3, 22e3))
            requests += len(ours.news) > before
    assert 2 <= requests <= 6
    for (ours, client), after in zip(ends, ([10e3, 0], [None, None]), strict=True):
        client.close()
        watching = stack.enter_context(opened(client.settings))
        until(lambda o=ours, c=watching, a=after: c.read() and list(o.news[-1].values()) == a, 6)


def written(slave, model, name):
    """How many requests have written that field."""
    return sum(start <= slave.address(model, name) < start + count for _, start, count in slave.writes)


def discarding(slave, model, *names):
    """The device acknowledges writes of these fields, and goes on showing what it shows now. Returns the last."""
    kept, last = {name: slave.get(slave.address(model, name)) for name in names}, {}

    def mangle(frame):
        for name, data in kept.items():
            if (now := slave.get(address := slave.address(model, name))) != data:
                last[name] = int.from_bytes(now, signed=True)
                slave.put(address, data)
        return [frame]

    slave.mangle = mangle
    return last


def reconnect(client):
    client.close()
    client.open()


def drive(client, *raws):
    client.write(values := sent(client, *raws))
    return [client.read()[point] for point in values]


def inputs(*modules):
    """Model 160, from labels and watts."""
    listed = [{"ID": n, "IDStr": label, "DCW": watts} for n, (label, watts) in enumerate(modules)]
    return {"DCW_SF": 0, "N": len(modules), "module": listed}


FRONIUS = {1: {"Mn": "Fronius"}}
GEN24 = inputs(("MPPT 1", 2500), ("MPPT 2", 2300), ("StCha 3", 1500), ("StDisCha 4", 0))
WRITE_ONLY = {**OLD, 123: {**OLD[123], "WMaxLimPct": None, "VArMaxPct": None}}
STORED = {
    ("sgen.5", 704): "WMaxLimPctEna WMaxLimPctEnaRvrt WMaxLimPctRvrt VarSetEna VarSetMod VarSetEnaRvrt",
    ("sgen.5", 123): "WMaxLim_Ena VArPct_Ena VArPct_Mod",
    ("storage.0", 704): "WSetEna WSetMod WSetEnaRvrt",
    ("storage.0", 124): "StorCtl_Mod",
}
TIMERS = {
    ("sgen.5", 704): "WMaxLimPctRvrtTms VarSetRvrtTms",
    ("sgen.5", 123): "WMaxLimPct_RvrtTms VArPct_RvrtTms",
    ("storage.0", 704): "WSetRvrtTms",
    ("storage.0", 124): "InOutWRte_RvrtTms",
}
EVERY_CONTROL = pytest.mark.parametrize(("element", "model"), STORED)


@pytest.fixture
def clock(monkeypatch):
    """Moves the time of the set-points' renewals on."""
    now = SimpleNamespace(s=0.0)
    monkeypatch.setattr("hil.drivers.sunspec.setpoints.time", SimpleNamespace(monotonic=lambda: now.s))
    return now


@EVERY_CONTROL
def test_stored_parameters_are_written_once_in_a_run_with_reconnects_and_a_long_trip(bench, clock, element, model):
    client, slave = bench(NEW if model == 704 else OLD, element)
    safe = dict.fromkeys(client.outgoing, 0)
    for watts in range(100, 2100, 100):
        if watts % 500 == 100:
            reconnect(client)
            client.arm(safe)
        clock.s += 20
        assert drive(client, *[watts] * len(safe)) == [watts] * len(safe)
    client.rest(safe)
    before = len(slave.writes)
    for step in range(20):
        clock.s += 20
        if step % 5 == 0:
            reconnect(client)
        client.rest(safe)
    assert len(slave.writes) == before
    assert {written(slave, model, name) for name in STORED[element, model].split()} == {1}
    assert {written(slave, model, name) for name in TIMERS[element, model].split()} == {2}


@pytest.mark.parametrize(
    ("maker", "keys", "count"),
    [("SMA", {}, 1), ("Fronius", {}, 5), ("Other", {"rewrite_enable": True}, 5)],
)
def test_a_renewal_writes_the_enable_point_only_where_the_device_needs_that(bench, clock, maker, keys, count):
    client, slave = bench({1: {"Mn": maker}, **OLD}, send="p_mw", **keys)
    client.arm(sent(client, 0))
    for clock.s in range(0, 125, 5):
        drive(client, 2500)
    assert (written(slave, 123, "WMaxLimPct"), written(slave, 123, "WMaxLim_Ena")) == (5, count)


def test_a_timer_that_the_set_point_does_not_restart_is_restarted_by_the_enable_point(bench, clock):
    client, slave = bench(NEW, send="p_mw")
    client.arm(sent(client, 0))
    drive(client, 2500)
    for clock.s, left_s, count in ((30, 30, 1), (35, 25, 1), (40, 20, 2), (41, 19, 2)):
        slave.change(704, "WMaxLimPctRvrtRem", left_s)
        client.read()
        drive(client, 2500)
        assert written(slave, 704, "WMaxLimPctEna") == count


def test_an_enable_point_that_the_device_does_not_take_is_an_error_and_is_tried_ever_more_rarely(bench):
    client, slave = bench(OLD, send="p_mw", timeout="500ms")
    discarding(slave, 123, "WMaxLim_Ena")
    for _ in range(5):
        with pytest.raises(DeviceError, match="does not show its safe value"):
            client.rest(sent(client, 0))
        reconnect(client)
    assert 2 <= written(slave, 123, "WMaxLim_Ena") <= 4


@EVERY_CONTROL
@pytest.mark.parametrize("reconnects", [False, True])
@pytest.mark.parametrize("lost", [STORED, TIMERS], ids=["enable", "timer"])
def test_a_device_that_has_lost_its_settings_is_a_lost_link(bench, element, model, reconnects, lost):
    client, slave = bench(NEW if model == 704 else OLD, element)
    client.arm(safe := dict.fromkeys(client.outgoing, 0))
    drive(client, *[1000] * len(safe))
    slave.change(model, name := lost[element, model].split()[0], 0)
    if reconnects:
        reconnect(client)
    with pytest.raises(LinkLost, match="restarted"):
        client.arm(safe) if reconnects else client.read()
    assert slave.values(model, name) == [0]
    reconnect(client)
    client.rest(safe)
    assert safe.items() <= client.read().items()


@pytest.mark.parametrize(
    ("models", "model", "hidden", "keys"),
    [
        (WRITE_ONLY, 123, ["WMaxLimPct"], {}),
        ({**OLD, 123: {"WMaxLimPct_SF": -2}}, 123, ["WMaxLimPct", "WMaxLim_Ena"], {}),
        ({**OLD, 123: {**OLD[123], "WMaxLimPct": 1}}, 123, ["WMaxLimPct"], {"read_back": False}),
        ({**NEW, 704: {**NEW[704], "WMaxLimPct": None, "WMaxLimPct_SF": -2}}, 704, ["WMaxLimPct"], {}),
    ],
)
def test_a_limit_that_cannot_be_read_back_is_checked_by_the_output(bench, clock, models, model, hidden, keys):
    client, slave = bench(models, send="p_mw", measure=[], timeout="500ms", **keys)
    last = discarding(slave, model, *hidden)
    client.arm(sent(client, 0))
    assert drive(client, 4000) == [4000] and drive(client, 1000) == [1000] and last["WMaxLimPct"] == 2000
    clock.s += 1
    assert drive(client, 1000) == [3210]
    assert written(slave, model, STORED["sgen.5", model].split()[0]) == 1
    with pytest.raises(DeviceError, match="p_mw in its output"):
        client.rest(sent(client, 0))
    slave.change(103 if model == 123 else 701, "W", 0)
    client.rest(sent(client, 0))
    assert last["WMaxLimPct"] == 0 and list(client.read().values()) == [0]


@pytest.mark.parametrize(
    ("watts", "var", "read"), [(3000, -950, -1000), (3000, 0, 0), (100, 0, -1000), (100, 500, 500)]
)
def test_vars_that_cannot_be_read_back_must_flow_while_the_inverter_runs(bench, clock, watts, var, read):
    client, slave = bench({**WRITE_ONLY, 103: {"W": watts, "W_SF": 0, "VAr": var, "VAr_SF": 0}}, send="q_mvar")
    last = discarding(slave, 123, "VArWMaxPct")
    drive(client, -1000)
    clock.s += 10
    assert drive(client, -1000) == [read] and last == {"VArWMaxPct": -20} and slave.values(123, "VArPct_Mod") == [1]


def test_a_device_that_ignores_a_limit_which_cannot_be_read_back_trips(bench):
    client, slave = bench(WRITE_ONLY, send="p_mw", period="100ms", timeout="1s")
    client.close()
    discarding(slave, 123, "WMaxLimPct")
    ours = Bench([DeviceWiring(client.settings)], 60.0, armed=True)
    try:
        ours.open()
        until(lambda: ours.offer([0.001], time.monotonic()) or ours.tripped, 30)
        assert "0.00321" in ours.states[0].tripped
    finally:
        (failure,) = ours.close()
    assert "in its output" in failure


PORTS = [{"PrtTyp": 0, "DCW": 4800}, {"PrtTyp": 1, "DCW": -1500}]
CHARGING = {124: {**OLD[124], "ChaSt": 4}}


@pytest.mark.parametrize(
    ("models", "pv", "battery"),
    [
        ({**OLD, 160: GEN24}, 4800, -1500),
        ({**NEW, 160: GEN24}, 4800, -1500),
        ({113: {"W": 3210.0}, 160: inputs(("MPPT 1", 2000), ("StCha 2", None), ("StDisCha 3", 1300))}, 2000, 1300),
        ({**OLD, 160: inputs(*[("MPPT", 600)] * 8, ("StCha 9", 1500), ("StDisCha 10", 0))}, 4800, -1500),
        ({**FRONIUS, **OLD, 160: inputs(("a", 4800), ("b", None), ("c", 1500), ("d", 0))}, 4800, -1500),
        ({**FRONIUS, **OLD, **CHARGING, 160: inputs(("String 1", 4800), ("String 2", 1500))}, 4800, -1500),
        ({**NEW, 714: {"NPrt": 2, "DCW_SF": 0, "Prt": PORTS}}, 4800, -1500),
        ({**OLD, 160: inputs(("PV", 4800)), 802: {"W": -1500, "W_SF": 0}}, 4710, -1500),
    ],
)
def test_a_hybrid_inverter_gives_the_powers_of_its_pv_and_its_battery_apart(bench, models, pv, battery):
    for element, watts in (("sgen.5", pv), ("storage.0", battery)):
        client, _ = bench(models, element, send=[], measure="p_mw")
        assert list(client.read().values()) == [watts]


def test_a_hybrid_inverter_that_shows_only_its_total_is_refused_but_one_without_a_battery_is_read(bench):
    models = {**OLD, 160: inputs(("A", 2000), ("B", 1300))}
    with pytest.raises(DeviceError, match=r"both PV and a battery.*`measure: \[soc_percent\]`"):
        bench(models, "storage.0")
    client, _ = bench({**models, 124: {**OLD[124], "WChaMax": 0}}, send=[], measure="p_mw")
    assert list(client.read().values()) == [3210]


def test_a_hybrid_inverter_gets_its_battery_set_point_in_model_124_or_else_with_the_pv_added(bench):
    client, slave = bench({**OLD, **NEW, 160: GEN24}, "storage.0")
    assert drive(client, -1500) == [-1500] and slave.values(124, "InWRte") + slave.values(704, "WSetEna") == [50, 0]
    client, slave = bench({**NEW, 160: GEN24}, "storage.0")
    assert drive(client, -1500) == [-1500] and slave.values(704, "WSet") == [3300]


@pytest.mark.parametrize(
    ("maker", "watts", "rates"),
    [
        ("Other", 1500, [30, -50]),
        ("Other", 5000, [100, -100]),
        ("Other", -3000, [-60, 100]),
        ("Other", 1001, [20, -33.3]),
        ("Other", -1001, [-20, 33.4]),
        ("Fronius", 1500, [50, -50]),
    ],
)
def test_each_rate_of_model_124_is_on_its_own_base_and_within_100_percent(bench, maker, watts, rates):
    client, slave = bench({1: {"Mn": maker}, **OLD}, "storage.0")
    assert drive(client, watts) == [watts] and slave.values(124, "OutWRte InWRte") == pytest.approx(rates)


def test_a_battery_that_goes_offline_is_a_device_error_and_still_takes_0_w(bench):
    client, slave = bench(OLD, "storage.0")
    drive(client, 1000)
    slave.change(124, "WChaMax", 0)
    client.read()
    with pytest.raises(DeviceError, match="lost the scale factor or the rating"):
        drive(client, 2000)
    client.rest(sent(client, 0))
    assert slave.values(124, "OutWRte InWRte") == [0, 0]


@pytest.mark.parametrize("original", [0, 1])
@pytest.mark.parametrize("ending", ["rest", "rest after a kill", "release after a kill"])
def test_charging_from_the_grid_is_allowed_when_needed_and_restored_afterwards(
    bench, stack, tmp_path, original, ending
):
    client, slave = bench({**OLD, 124: {**OLD[124], "ChaGriSet": original}}, "storage.0")
    drive(client, 1000)
    assert not written(slave, 124, "ChaGriSet")
    for watts in (-1000, 1000, -2000):
        drive(client, watts)
    assert slave.values(124, "ChaGriSet") == [1]
    if "kill" in ending:
        client.close()
        client = stack.enter_context(opened(client.settings))
    client.release() if "release" in ending else client.rest(sent(client, 0))
    assert slave.values(124, "ChaGriSet") == [original] and written(slave, 124, "ChaGriSet") == 2 * (1 - original)
    assert not list(tmp_path.glob("state/*/*/*"))


@EVERY_CONTROL
@pytest.mark.parametrize("killed", [False, True])
def test_a_new_process_hands_every_control_back(bench, stack, element, model, killed):
    client, slave = bench(NEW if model == 704 else OLD, element)
    before = dict(slave.cells)
    client.arm(safe := dict.fromkeys(client.outgoing, 0))
    drive(client, *[1000] * len(safe))
    if not killed:
        client.rest(safe)
    client.close()
    (fresh := stack.enter_context(opened(client.settings))).release()
    # A mode does nothing while its function is disabled.
    modes = [name for name in STORED[element, model].split() if name.endswith("Mod") and model != 124]
    changed = {cell[2] for cell, data in slave.cells.items() if data != before[cell]}
    assert changed == {slave.address(model, name) for name in modes}
    slave.requests.clear()
    fresh.release()
    assert not slave.writes


@pytest.mark.parametrize(
    ("model", "element", "state", "expected"),
    [
        (103, "sgen.5", ("St", 7), math.nan),
        (103, "sgen.5", ("St", 0), math.nan),
        (103, "sgen.5", ("St", 2), 0),
        (113, "sgen.5", ("St", 7), math.nan),
        (701, "sgen.5", ("InvSt", 6), math.nan),
        (701, "sgen.5", ("InvSt", 1), 0),
        (203, "load.0", ("W", 0), math.nan),
        (160, "storage.0", ("N", 0), math.nan),
    ],
)
def test_an_answer_of_all_zeros_is_a_bad_reading(bench, model, element, state, expected):
    points = {160: GEN24, 113: {"W": 500.0}}.get(model, {"W": 500, "W_SF": 0})
    client, slave = bench({model: points}, element, send=[], measure="p_mw")
    (good,), before = client.read().values(), dict(slave.cells)
    slave.put(slave.address(model, "L") + 1, bytes(2 * int.from_bytes(slave.get(slave.address(model, "L")))))
    slave.put(slave.address(model, state[0]), state[1].to_bytes(2))
    assert list(client.read().values()) == pytest.approx([expected], nan_ok=True)
    slave.cells.update(before)
    assert list(client.read().values()) == [good] and good


@pytest.mark.parametrize("header", [0, 2])
def test_zeros_in_place_of_the_controls_are_no_restart_and_cause_no_write(bench, header):
    client, slave = bench(OLD, send="p_mw", measure=[])
    client.arm(sent(client, 0))
    drive(client, 2500)
    slave.requests.clear()
    slave.mangle = lambda frame: [frame[: 9 + 2 * header].ljust(len(frame), b"\0")]
    with pytest.raises(DeviceError, match="all zeros for model 123") as error:
        client.read()
    assert not isinstance(error.value, LinkLost)
    slave.mangle = lambda frame: [frame]
    assert drive(client, 2500) == [2500] and not slave.writes


def registers(*numbers):
    return struct.pack(f">{len(numbers)}H", *numbers)


def plc_writes(theirs, model, first, *numbers):
    """The answer to one request, as a PLC sends it."""
    block = theirs.models[model][0]
    with socket.create_connection(("127.0.0.1", theirs.ipport), 5) as plc:
        return ask(plc, writing(block.model_addr + getattr(block, first).offset, registers(*numbers)))


@pytest.mark.parametrize(
    ("element", "model", "first", "numbers", "after"),
    [
        ("sgen.5", 123, "WMaxLimPct", [4000, 0, 1, 0, 1], None),
        ("sgen.5", 123, "WMaxLimPct", [4000, 0xFFFF, 1, 0xFFFF, 1], None),
        ("sgen.5", 123, "Conn_WinTms", [0, 60, 1, 4000, 0, 1, 0, 1, 950, 0, 60, 0, 0, 0, 0, 0, 0, 60, 0, 0, 0], None),
        ("sgen.5", 704, "WMaxLimPctEna", [1, 4000, 1000, 1, 0, 1, 0, 55], 10e3),
        ("sgen.5", 704, "PFWInjEna", [0, 0, 0, 60, 0, 0, 0, 0, 0, 60, 0, 0, 1, 4000, 0, 0, 0, 1], None),
        ("storage.0", 704, "WSetEna", [1, 1, 0, 4000, 0, 0, 0, 0, 1, 0, 1, 0, 9], 0),
    ],
)
def test_our_device_takes_a_limit_with_revert_times_and_reverts_unasked(served, element, model, first, numbers, after):
    ours, theirs = served(element, timeout="60s")
    scale = 10 ** look(theirs, 704, "WSet_SF")[0] if element == "storage.0" else 10
    assert plc_writes(theirs, model, first, *numbers)[0] == 16
    assert ours.news[-1][ours.incoming[0]] == pytest.approx(4000 * scale)
    until(lambda: ours.read() or ours.news[-1][ours.incoming[0]] == after, 20)


@pytest.mark.parametrize(
    ("first", "numbers"),
    [
        ("WMaxLimPct", [4000, 0, 60, 0, 1, 950, 0, 0, 0, 1]),
        ("Conn", [0, 4000, 0, 60, 0, 1]),
        ("WMaxLimPct", [10_001, 0, 60, 0, 1]),
        ("VArPct_RvrtTms", [60, 0, 0, 1]),
    ],
    ids=["power factor", "disconnect", "above 100 %", "no mode"],
)
def test_a_write_that_our_device_refuses_changes_nothing(served, first, numbers):
    ours, theirs = served()
    (block := theirs.models[123][0]).read()
    before = block.get_mb()
    assert plc_writes(theirs, 123, first, *numbers)[0] == 0x90
    block.read()
    assert block.get_mb() == before and {value for news in ours.news for value in news.values()} == {None}


def test_a_write_whose_read_is_refused_changes_nothing(served):
    _, theirs = served()
    address = (block := theirs.models[123][0]).model_addr + block.WMaxLimPct.offset
    with socket.create_connection(("127.0.0.1", theirs.ipport), 5) as plc:
        request = struct.pack(">BHHHHB", 23, 100, 1, address, 5, 10) + registers(4000, 0, 60, 0, 1)
        assert ask(plc, request) == b"\x97\2"
    assert look(theirs, 123, "WMaxLimPct WMaxLim_Ena") == [100, 0]


@pytest.mark.parametrize(("armed", "tripped", "watts"), [(False, False, 0), (True, False, 50e3), (True, True, 0)])
def test_our_device_serves_a_safe_value_unless_it_is_armed_and_has_not_tripped(stack, armed, tripped, watts):
    port, points = free_port(), [{"send": "sgen.5.p_mw", "safe": 0}]
    keys = {"element": "sgen.5", "send": ["p_mw", "q_mvar"], "points": points, "timeout": "1s"}
    ours = Bench([DeviceWiring(settings("sunspec", listen=f"127.0.0.1:{port}", **keys), PLATE)], 60.0, armed)
    stack.callback(ours.close)
    ours.open()
    (theirs := SunSpecModbusClientDeviceTCP(ipport=port, timeout=5)).scan()
    if tripped:
        ours.trip_all("a test")
    ours.offer([0.05, 0.01], time.monotonic())
    until(lambda: look(theirs, 701, "Var") == [10e3], 20)
    assert look(theirs, 701, "W") == [watts]


def test_a_served_value_counts_as_fetched_only_when_its_own_registers_are_read(served):
    ours, theirs = served(models=700)
    ours.write(sent(ours, 5000, 0, 1.0, 17))
    ours.fetched = {}
    look(theirs, 702, "WMaxRtg")
    assert not ours.fetched
    look(theirs, 715, "DERHb")
    assert named(ours.fetched) == {"send heartbeat": 17}
