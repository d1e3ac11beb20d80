import json
import math
import socket
import time
from contextlib import ExitStack

import pytest
from devices import SETTINGS, Slave, ask, named, opened, reading, serial_pair, settings, writing
from lab import until
from pydantic import ValidationError
from sunspec2.file.client import FileClientDevice
from sunspec2.modbus.client import SunSpecModbusClientDeviceTCP
from sunspec2.modbus.modbus import ModbusClientException

from cosim.nodes import free_port
from hil.driver import CannotListen, DeviceError, Nameplate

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
def bench(stack, tmp_path):
    """Our client, and a device whose registers pysunspec2 makes and reads."""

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

        slave.values, slave.change = values, change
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
        assert slave.values(124, "InWRte OutWRte StorCtl_Mod ChaGriSet") == [50, -50, 3, 1]
    assert [point.value_of(raw) for point, raw in client.read().items()] == pytest.approx([-0.00321, 55.5, 0.0015])


@BOTH
def test_nothing_is_written_twice_and_the_read_back_shows_interference(bench, models):
    client, slave = bench(models)
    p, safe = client.outgoing[0], sent(client, 0, 0)
    client.arm(safe)
    client.write(sent(client, 2500, -1000))
    slave.requests.clear()
    client.write(values := sent(client, 2500.1, -1001))
    assert values.items() <= client.read().items() and not slave.writes
    model, flag = (704, "WMaxLimPctEna") if models is NEW else (123, "WMaxLim_Ena")
    slave.change(model, flag, 0)
    assert math.isnan(client.read()[p])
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
        until(lambda o=ours, c=client, a=after: c.read() and list(o.news[-1].values()) == a, 6)
