"""Synchrophasors against pyc37's concentrator and Wireshark's dissector, and their timing without a clock."""

import json
import math
import random
import re
import socket
import threading
from contextlib import nullcontext, suppress

import numpy as np
import pandapower as pp
import pytest
from devices import driver_of, opened, settings
from lab import listening, until
from ports import free_port
from pyc37.frame import CommandFrame, CommonFrame, DataFrame
from pyc37.pdc import Pdc
from rig_c37118 import next_frame
from support import LV, net_of, resolved, scenario, solved_again, wide
from tshark import decoded

import cosim
from cosim.cli import main
from cosim.core.errors import InputError
from hil.drivers.c37118.frames import FrameReader
from hil.drivers.c37118.reporting import Reporter

NOON = {"start": "2016-08-13 12:00", "step": "1min", "duration": "2min"}


def pmu(**keys):
    return {"name": "pmu", "protocol": "c37118", "listen": f"127.0.0.1:{free_port()}", **keys}


def streamed(tmp_path, device, **keys):
    """Runs and replays a scenario. Gives its result, configuration 1, and all frames from configuration 2 on."""
    port, frames, configurations = int(device["listen"].rpartition(":")[2]), [], []

    def concentrate():
        until(lambda: listening(port), 120)
        (pdc := Pdc(device.get("idcode", 1), "127.0.0.1", port)).run()
        with pdc.pmu_socket as link, link.makefile("rb") as stream, suppress(Exception):
            link.settimeout(60)
            assert "gridloop" in pdc.get_header().get_header()
            configurations.append(pdc.get_config("cfg1"))
            link.sendall(CommandFrame(pdc.pdc_id, "cfg2").convert2bytes())
            pdc.start()
            while True:
                frames.append(next_frame(stream))

    (thread := threading.Thread(target=concentrate, daemon=True)).start()
    made = scenario(hardware=[device | {"timeout": "60s"}], **keys)
    result = cosim.run_hardware(made, tmp_path / "run", report=False, watch=lambda _: waiting_for(frames))
    thread.join(10)
    assert cosim.replay(result.folder, tmp_path / "again", report=False).summary["digest"] == result.summary["digest"]
    assert result.summary["hardware"]["dropped"] == 0
    return result, configurations[0], frames


def waiting_for(frames):
    until(lambda: len(frames) > 1, 60)
    return nullcontext()


def is_good(frame):
    return frame[1] == 1 and frame[14:16] == b"\0\0"


@pytest.fixture
def parse(monkeypatch):
    """pyc37 holds a floating-point frequency to the range of a deviation, so Wireshark judges the frequency."""
    monkeypatch.setattr(DataFrame, "_freq2int", lambda *_: 0)
    monkeypatch.setattr(DataFrame, "_dfreq2int", lambda *_: 0)
    return CommonFrame.convert2frame


def test_the_phasors_are_pandapowers_in_volts_and_wireshark_decodes_them(tmp_path, parse):
    device = pmu(buses=[5, "LV1.101 Bus 9"], idcode=7, points=[{"send": "line.3.p_from_mw"}])
    result, configuration, frames = streamed(tmp_path, device, time=NOON, realtime={"speed": 120})
    net = solved_again(result, 1)
    buses = [5, net.bus.index[net.bus.name == "LV1.101 Bus 9"][0]]
    assert [name.strip() for name in configuration.get_station_name()] == [*(f"bus.{k}" for k in buses), "line.3"]
    assert configuration.get_stream_id_code() == [7, 8, 9]
    assert (configuration.get_data_rate(), configuration.get_fnom()) == (50, [50] * 3)
    assert frames[1][14:16] == b"\xc0\0", "before the first step, the data must not be used"

    good = list(filter(is_good, frames))
    last = parse(good[-1], parse(frames[0]))
    for (phasor,), bus in zip(last.get_phasors()[:2], buses, strict=True):
        wanted = 400 / math.sqrt(3) * net.res_bus.vm_pu[bus], math.radians(net.res_bus.va_degree[bus])
        assert phasor[0] * np.exp(1j * phasor[1]) == pytest.approx(wanted[0] * np.exp(1j * wanted[1]), rel=1e-6)
    assert last.get_analog()[2] == pytest.approx([net.res_line.p_from_mw[3]], rel=1e-5)

    names = [f"synphasor.{name}" for name in ("soc", "fracsec_raw", "actual_frequency_value", "checksum.status")]
    _, fractions, hertz, checks = decoded([(True, each) for each in [frames[0], *good]], "synphasor", *names).values()
    assert set(hertz) == {"50"} and set(checks) == {"1"} and len(good) > 30
    assert set(np.diff(list(map(int, fractions[1:]))) % 10**6) == {20_000} and int(fractions[1]) % 20_000 == 0


@pytest.mark.parametrize("rate", [50, 60])
def test_a_dynamic_run_is_streamed_step_for_step_with_its_frequency(tmp_path, rate):
    keys = {"grid": "andes:kundur", "time": {"duration": "1s", "step": "20ms"}, "controller": "avr"}
    keys["disturbances"] = [{"kind": "step", "target": "load", "index": 0, "scale": 1.2, "at": "100ms"}]
    result, configuration, frames = streamed(tmp_path, pmu(buses=[8, 2], rate=rate), **keys)
    assert (configuration.get_data_rate(), configuration.get_fnom()) == (rate, [60, 60])
    good = list(filter(is_good, frames))
    blocks = np.frombuffer(b"".join(each[14:-2] for each in good), [("status", ">u2"), ("floats", ">f4", 4)])
    (volts, radians, hertz, rocof), (_, other_radians, *_) = blocks["floats"].reshape(-1, 2, 4).transpose(1, 2, 0)
    fields = decoded([(True, each) for each in [frames[0], *good]], "synphasor", "synphasor.actual_frequency_value")
    assert list(map(float, *fields.values()))[::2] == pytest.approx(hertz, abs=1e-4) and len(good) > 0.8 * rate

    buses, ends_s = net_of(result).bus.index, np.arange(1, 51) / 50
    own, other = buses.get_loc(8), buses.get_loc(2)
    angles = np.radians(wide(result, "bus.va_degree"))
    recorded = 230e3 / math.sqrt(3) * wide(result, "bus.vm_pu")[:, own], angles[:, own] - angles[:, other]
    # The driver's thread skips a step if the next one is there first, as on a busy machine.
    served_s, times_s = served_times(result) + 0.02, np.arange(1, len(good) + 1) / rate
    lates = range(round(served_s[0] * rate) + 1)
    for sent, steps in zip((volts, radians - other_radians), recorded, strict=True):
        wanted = (np.interp(times_s + late / rate, served_s, np.interp(served_s, ends_s, steps)) for late in lates)
        assert any(np.allclose(sent, each, 1e-6, 1e-6) for each in wanted)
    turning_hz = np.diff(np.unwrap(radians))[-10:].mean() * rate / math.tau
    assert turning_hz == pytest.approx(hertz[-10:].mean() - 60, abs=0.01) and turning_hz < -0.1
    assert rocof[-10:].mean() == pytest.approx((hertz[-1] - hertz[-11]) * rate / 10, rel=0.1)


def served_times(result):
    exchanges = result.table("exchanges")
    return np.unique([raws[-1] for raws in exchanges.raw[exchanges.kind == "served"] if not math.isnan(raws[-1])])


def test_a_three_phase_grid_has_a_phasor_for_each_phase_and_a_dead_bus_is_flagged(tmp_path):
    outage = {"kind": "outage", "target": "line", "index": 3, "at": "1min"}
    keys = {"phases": 3, "time": NOON, "realtime": {"speed": 300}, "disturbances": [outage]}
    result, configuration, frames = streamed(tmp_path, pmu(buses="ALL"), **keys)
    assert {name.strip() for names in configuration.get_channel_names() for name in names} == {"VA", "VB", "VC"}
    blocks = np.frombuffer(frames[-1][14:-2], [("status", ">u2"), ("phasors", ">f4", (3, 2)), ("hertz", ">f4", 2)])
    volts = 1000 * net_of(result).bus.vn_kv.to_numpy() / math.sqrt(3) * wide(result, "bus.vm_b_pu")[-1]
    assert blocks["phasors"][:, 1, 0] == pytest.approx(volts, rel=1e-6, nan_ok=True) and np.isnan(volts).any()
    assert blocks["status"].tolist() == np.where(np.isnan(volts), 0x8000, 0).tolist()


def reports(reporter, now_s):
    return [(each.number, None if each.values is None else round(each.values[0], 6)) for each in reporter.due(now_s)]


def test_a_late_step_delays_its_reports_and_a_stall_flags_them_until_the_run_goes_on():
    reporter = Reporter(10, 0.2, 1.0, 0.5, None)
    assert reports(reporter, 100.01) == [(1000, None)]
    reporter.add(0.0, np.array([1.0]), 100.02)
    assert reports(reporter, 100.45) == [(1001, 1), (1002, 1)]
    reporter.add(0.2, np.array([2.0]), 100.45)
    reporter.add(0.2, np.array([9.0]), 100.46)
    assert reports(reporter, 100.55) == [(1003, 2), (1004, 2)]
    assert reports(reporter, 101.15) == [(number, None) for number in range(1005, 1012)]
    reporter.add(0.4, np.array([3.0]), 101.16)
    assert reports(reporter, 101.35) == [(1012, 3), (1013, 3)]
    assert reports(reporter, 5000.05) == [(50_000, None)], "a clock that is set brings no flood"


def test_angles_are_interpolated_the_short_way_round():
    reporter = Reporter(40, 0.05, 1.0, 0.5, np.array([True]))
    for step, angle in enumerate((3.0, -3.1)):
        reporter.add(0.05 * step, np.array([angle]), 100.001)
    *_, between, last = reporter.due(100.101)
    assert between.values[0] % math.tau == pytest.approx((3.0 + math.tau - 3.1) / 2) and last.values[0] == -3.1
    assert between.slopes[0] == pytest.approx((math.tau - 6.1) / 0.05)


def test_the_reader_finds_every_sound_frame_between_damaged_ones():
    rng, sound = random.Random(1), CommandFrame(1, "start").convert2bytes()
    for _ in range(3000):
        damaged, at, dropped = bytearray(sound), rng.randrange(len(sound)), []
        damaged[at] ^= rng.randrange(1, 256)
        wire = damaged + rng.randbytes(rng.randrange(30)) + sound * 20
        reader, cut = FrameReader(256, dropped.append), rng.randrange(len(wire))
        frames = [*reader.feed(wire[:cut]), *reader.feed(wire[cut:])]
        assert frames == [(4, 1, b"\0\2")] * 20 and dropped


def test_bad_frames_are_counted_and_the_stream_goes_on_until_it_is_turned_off():
    made = settings(**pmu(points=[{"send": "tripped"}]))
    address = "127.0.0.1", int(made.listen.rpartition(":")[2])
    with opened(made) as ours, socket.create_connection(address, 20) as link, link.makefile("rb") as stream:
        start, wrong_id, third, stop, header = (
            CommandFrame(*each).convert2bytes()
            for each in ((1, "start"), (2, "stop"), (1, "cfg3"), (1, "stop"), (1, "header"))
        )
        link.sendall(start + b"\xaa\x41\xff\xff" + bytes(5000) + wrong_id + third)
        until(lambda: any("command 6" in each for each in ours.warnings))
        assert "65535 bytes" in ours.warnings[0] and "ID code 2" in ours.warnings[-2]
        assert [next_frame(stream)[1] for _ in range(10)] == [0x01] * 10
        link.sendall(stop + header)
        until(lambda: next_frame(stream)[1] == 0x11)
        link.settimeout(0.1)
        with pytest.raises(TimeoutError):
            stream.read(1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "give `buses`"),
        ({"buses": [99]}, "no bus 99"),
        ({"buses": ["LV1.101 Bus 99"]}, "did you mean"),
        ({"buses": [1, 1]}, "given twice"),
        ({"buses": "all", "idcode": 65_530}, "lower `idcode`"),
        ({"buses": 1, "period": "1s"}, "remove `period`"),
        ({"buses": 1, "listen": "0.0.0.0:4712"}, "list the allowed `peers`"),
        ({"points": [{"command": "estop"}]}, "only measurements"),
        ({"points": [{"send": f"bus.{k}.vm_pu"} for k in range(1400)]}, "divide the buses"),
    ],
)
def test_what_cannot_be_streamed_is_refused(keys, message):
    with pytest.raises((InputError, ValueError), match=re.escape(message)):
        resolved(LV, hardware=[pmu(**keys)])


def test_a_railway_grid_is_refused(tmp_path):
    net = pp.create_empty_network(f_hz=16.7)
    pp.create_ext_grid(net, pp.create_bus(net, 15))
    pp.to_json(net, str(tmp_path / "rail.json"))
    with pytest.raises(InputError, match=re.escape("this has 16.7 Hz")):
        resolved(tmp_path / "rail.json", hardware=[pmu(buses="all")])


def test_the_stream_can_be_closed_twice_and_opened_again():
    made = settings(**pmu(points=[{"send": "constant", "value": 2.5}]))
    ours, theirs = driver_of(made), driver_of(made.counterpart())
    for _ in range(2):
        ours.open()
        theirs.open()
        assert [*until(theirs.read).values()] == [2.5]
        for driver in (ours, ours, theirs, theirs):
            driver.close()


def test_it_is_probed_and_run_with_an_emulated_concentrator(tmp_path):
    device = pmu(buses=[5], points=[{"send": "sgen.1.p_mw", "safe": 0}], emulate=True, timeout="2s")
    keys = {"grid": LV, "time": NOON, "realtime": {"speed": 100}, "hardware": [device]}
    (path := tmp_path / "pmu.yaml").write_text(json.dumps(keys))
    assert main(["hil", "probe", str(path)]) == 0
    result = cosim.run_hardware(cosim.load_scenario(path), tmp_path / "run", arm=True, report=False)
    assert result.summary["status"] == "ok" and result.summary["hardware"]["dropped"] == 0
    assert cosim.load_scenario(result.folder / "scenario.yaml").hardware[0].buses == [5]


def test_its_exported_point_list_gives_the_same_stream(tmp_path):
    keys = {"grid": LV, "hardware": [pmu(buses=[5, 2], publish="trafo.p_hv_mw")]}
    (path := tmp_path / "pmu.yaml").write_text(json.dumps(keys))
    assert main(["hil", "points", str(path), "--out", str(tmp_path / "points.csv")]) == 0
    (again,) = resolved(LV, hardware=[pmu(point_list=str(tmp_path / "points.csv"))]).scenario.hardware
    assert again.wired == resolved(**keys).scenario.hardware[0].wired
