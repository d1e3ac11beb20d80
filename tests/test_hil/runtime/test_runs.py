"""Whole runs in real time, with real sockets and processes at the other end."""

import json
import math
import signal
import socket
import struct
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from devices import Slave
from lab import call, until
from ports import free_port
from support import GRIDLOOP, LV, commanding, net_of, program, scenario, wide

import cosim
from cosim.cli import main

LIMITS = {"min": -0.02, "safe": 0.001, "max": 0.02}


def lab(*devices, steps=40, step_ms=25, **keys):
    """Minutes around noon, each `step_ms` on the wall clock."""
    span = {"start": "2016-08-13 12:00", "step": "1min", "duration": f"{steps}min"}
    return {"time": span, "realtime": {"speed": 60_000 / step_ms}, "hardware": list(devices), **keys}


@pytest.fixture
def run(tmp_path):
    """Runs, and holds the replay to the same digest. `acts[step]()` is called after that step."""

    def and_replay(keys, acts=None, arm=True):
        progress = lambda step, _: (acts or {}).get(step, int)()  # noqa: E731
        result = cosim.run_hardware(scenario(**keys), tmp_path / "run", arm=arm, report=False, progress=progress)
        again = cosim.replay(result.folder, tmp_path / "again", report=False)
        assert again.summary["digest"] == result.summary["digest"]
        return result

    return and_replay


class Battery:
    """A device over UDP that puts out half of what it is told."""

    def __init__(self):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.socket.settimeout(0.01)
        self.ours, self.told, self.mode, self.estop, self.running = free_port(), [], "well", 0.0, True
        self.settings = {
            "name": "battery",
            "protocol": "udp",
            "connect": f"127.0.0.1:{self.socket.getsockname()[1]}",
            "listen": f"127.0.0.1:{self.ours}",
            "power_scale": 4,
            "timeout": "500ms",
            "points": [{"send": "storage.0.p_mw", **LIMITS}, {"measure": "storage.0.p_mw"}, {"command": "estop"}],
        }
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def serve(self):
        while self.running:
            with suppress(TimeoutError):
                self.told += struct.unpack("<d", self.socket.recv(100))
            p_mw = {"well": sum(self.told[-1:]) / 2, "garbage": 1e9}.get(self.mode, math.nan)
            if self.mode != "unplugged":
                self.socket.sendto(struct.pack("<dd", p_mw, self.estop), ("127.0.0.1", self.ours))

    def to(self, **changes):
        return lambda: vars(self).update(changes)


@pytest.fixture
def battery():
    yield (device := Battery())
    device.running = False
    device.thread.join(5)
    device.socket.close()


@pytest.fixture
def charging(write):
    source = (
        "from agents import *\nclass Charge(Controller):\n  forecasts = ()\n"
        "  def step(self, *_):\n    return Decision(setpoints={'storage.p_mw': 0.008})\n"
    )
    return f"{write(source, 'charge.py')}:Charge"


def kinds(result, *among):
    events = result.table("events")
    return events.kind[events.kind.isin(among)].tolist()


def test_a_real_device_gets_the_set_point_and_its_output_enters_the_power_flow(run, battery, charging):
    result = run(lab(battery.settings, controller=charging))
    assert set(battery.told[:-3]) == {0.002}
    until(lambda: battery.told[-1] == LIMITS["safe"], 5)
    assert wide(result, "storage.p_mw")[[0, -1], :2].tolist() == [[0, 0.008], [0.004, 0.008]]
    assert set(result.table("exchanges").kind) == {"heard", "written", "safe"}


def test_a_real_inverter_gets_the_value_of_its_droop_and_schedule_and_a_command_ends_a_droop(run, battery, write):
    droop = {"sgen.droop_mvar_per_pu": 0.1, "sgen.droop_vm_pu": 1.0}
    controller = commanding(write, droop | {"sgen.q_mvar": [[0.001] * 8, [0.002] * 8, [0.003] * 8]}, "n == 10")
    points = [{"send": "sgen.0.q_mvar", **LIMITS}, {"measure": "sgen.0.q_mvar"}, {"command": "sgen.1.q_mvar"}]
    # A device is sent only the newest value, so a step that catches up must not overtake the write of the one before.
    writes = {step: lambda step=step: until(lambda: len(battery.told) >= step, 5) for step in range(1, 17)}
    result = run(lab(battery.settings | {"points": points, "power_scale": 1}, steps=16, controller=controller), writes)
    vm_pu = wide(result, "bus.vm_pu")[10:14, net_of(result).sgen.bus[0]]
    expected = np.array([0.001, 0.002, 0.003, 0.003]) + 0.1 * (1 - vm_pu)
    assert battery.told[10:14] == pytest.approx(expected, abs=1e-9)
    assert not wide(result, "sgen.q_mvar")[10:14, 1].any()


def test_a_schedule_ends_when_its_agent_misses_a_deadline(run, write):
    controller = {"kind": commanding(write, {"storage.p_mw": [[0.001] * 5] * 16}), "transport": "zmq"}

    def own(number):
        return lambda: next(c for c in psutil.Process().children() if "--child" in c.cmdline()).send_signal(number)

    result = run(lab(steps=9, step_ms=150, controller=controller), {3: own(signal.SIGSTOP), 8: own(signal.SIGCONT)})
    assert (wide(result, "storage.p_mw")[:7, 0] == 0.001).tolist() == [True] * 4 + [False] * 3


def test_without_arming_nothing_is_written_and_the_run_says_what_would_have_been(battery, charging, write, capsys):
    path = write(json.dumps({"grid": LV, **lab(battery.settings, steps=10, controller=charging)}))
    assert main(["hil", "run", str(path), "--out", str(path.parent / "run")]) == 0
    assert battery.told == []
    said = " ".join(capsys.readouterr().out.split())
    assert "battery storage.0.p_mw 0.002 0.002 0.002" in said
    assert "nothing was written to battery" in said
    assert "<h2>In real time" in (path.parent / "run/report.html").read_text()

    assert main(["run", str(path), "--out", str(path.parent / "plain")]) == 0
    assert "hardware (battery) is not used" in capsys.readouterr().out
    unlimited = ["--set", "hardware.0.points.0.safe=null"]
    assert main(["hil", "run", str(path), "--arm", *unlimited, "--out", str(path.parent / "no")]) == 2
    assert "give `min`, `max` and `safe` for storage.0.p_mw" in capsys.readouterr().err
    assert battery.told == []
    assert not (path.parent / "no").exists()


@pytest.mark.parametrize("fault", ["unplugged", "garbage", "nan"])
def test_a_lost_read_back_trips_until_the_user_resets_and_the_loop_goes_on(run, battery, charging, tmp_path, fault):
    seen = {}
    acts = {
        10: battery.to(mode=fault),
        45: battery.to(mode="well"),
        60: lambda: (seen.update(before=battery.told[-1]), main(["hil", "reset", str(tmp_path / "run")])),
    }
    result = run(lab(battery.settings, steps=90, controller=charging), acts)
    assert sorted(kinds(result, "stale", "tripped")) == ["stale", "tripped"]
    assert kinds(result, "fresh", "reset") == ["fresh", "reset"]
    assert seen["before"] == LIMITS["safe"]
    p_mw = wide(result, "storage.p_mw")[:, 0]
    assert p_mw[[9, 44, 59, 89]] == pytest.approx([0.004, 0.008, 0.002, 0.004])


def test_an_emergency_stop_trips_and_cannot_be_reset_while_it_is_pressed(run, battery, charging, tmp_path):
    acts = {10: battery.to(estop=1.0), 20: lambda: main(["hil", "reset", str(tmp_path / "run")])}
    result = run(lab(battery.settings, controller=charging), acts)
    assert kinds(result, "tripped", "refused", "reset") == ["tripped", "refused"]
    assert set(battery.told[battery.told.index(LIMITS["safe"]) :]) == {LIMITS["safe"]}


def test_a_diverged_step_trips(run, battery, charging):
    surge = {"kind": "step", "target": "load", "scale": 1e4, "at": "10min", "duration": "1min"}
    result = run(lab(battery.settings, steps=20, controller=charging, disturbances=[surge]))
    assert result.table("events").query("kind == 'tripped'").detail.tolist() == ["the step diverged"]
    assert result.table("exchanges").query("kind != 'heard'").kind.tolist()[-5:] == ["safe"] * 5


def test_an_error_or_an_overrun_that_stops_the_run_leaves_the_device_safe(run, battery, charging, tmp_path):
    keys = lab(battery.settings, step_ms=200, controller=charging)
    keys["realtime"]["overrun"] = "stop"
    with pytest.raises(cosim.RunFailed, match="overran its 200 ms") as caught:
        run(keys, {3: lambda: time.sleep(0.5)})
    until(lambda: battery.told[-1] == LIMITS["safe"], 5)
    assert caught.value.result.summary["timing"]["missed"] == 1
    assert main(["hil", "replay", str(tmp_path / "run"), "--out", str(tmp_path / "again")]) == 0


def test_sigterm_leaves_the_device_safe_and_its_lock_lasts_as_long_as_its_owner(
    run, battery, charging, write, processes, tmp_path
):
    path = write(json.dumps({"grid": LV, **lab(battery.settings, steps=5000, controller=charging)}))
    first = processes.start(*GRIDLOOP, "hil", "run", path, "--arm", "--out", tmp_path / "first")
    until(lambda: len(battery.told) > 5, 90)
    with pytest.raises(cosim.InputError, match="is held by another run"):
        run(lab(battery.settings))
    first.send_signal(signal.SIGTERM)
    assert first.wait(60) == 130
    assert battery.told[-1] == LIMITS["safe"]

    hold = "import sys; from hil.safety.locks import locking\n"
    hold += "with locking('', sys.argv[1:]): print('held', flush=True); input()"
    thing = f"udp {battery.settings['connect']}"
    holder = processes.start(sys.executable, "-c", hold, thing, stdin=-1)
    until(lambda: "held" in holder.log.read_text())
    holder.kill()
    holder.wait(10)
    assert run(lab(battery.settings, steps=2)).summary["status"] == "ok"


def test_a_modbus_device_that_is_unplugged_slow_frozen_or_babbling_is_read_again_when_it_returns(run, write, capsys):
    slave = Slave()
    faults = [lambda frame: time.sleep(0.45) or [frame], lambda frame: [], lambda frame: [frame[::-1] * 3]]
    acts = {5: slave.__exit__, 30: slave.__enter__}
    for number, fault in enumerate(faults, 1):
        acts[5 + 50 * number] = lambda fault=fault: setattr(slave, "mangle", fault)
        acts[30 + 50 * number] = lambda: setattr(slave, "mangle", lambda frame: [frame])
    with slave:
        slave.put(10, struct.pack(">f", 7.3))
        point = {"measure": "load.0.p_mw", "register": 10, "type": "float32", "scale": 0.001}
        meter = {"name": "meter", "protocol": "modbus", "timeout": "400ms", "points": [point], **slave.keys}
        result = run(lab(meter, steps=205, step_ms=30), acts)
        assert slave.writes == []
        swapped = write(json.dumps({"grid": LV, "hardware": [meter | {"points": [point | {"order": "cdab"}]}]}))
        assert main(["hil", "probe", str(swapped)]) == 1
    assert "ABCD" in capsys.readouterr().out
    measured = np.isclose(wide(result, "load.p_mw")[:, 0], 0.0073)
    assert measured[4::25].tolist() == [True, False] * 4 + [True]
    assert kinds(result, "disconnected", "connected")[:2] == ["disconnected", "connected"]


DRIVER = """
import time
from hil.driver import Driver

class Sluggish(Driver):
    def read(self):
        time.sleep(self.settings.params["takes_s"])
        return {point: point.address for point in self.incoming}
"""


def test_a_slow_driver_of_the_users_own_holds_up_no_step_and_its_old_readings_are_not_used(run, write):
    device = {"protocol": f"{write(DRIVER, 'slow.py')}:Sluggish", "timeout": "500ms"}
    devices = [
        {"name": name, "params": {"takes_s": s}, "points": [{"measure": f"load.{k}.p_mw", "address": 7, "scale": 1e-3}]}
        for k, (name, s) in enumerate([("quick", 0.05), ("slow", 1.0)])
    ]
    result = run(lab(*(device | each for each in devices)))
    p_mw = wide(result, "load.p_mw")
    assert (p_mw[:, 0] == 0.007).all()
    assert (p_mw[:, 1] != 0.007).all()
    assert result.summary["hardware"]["stale_share"] == 1


PLC = """
port=$1; q=0
while :; do
  vm=$(mbpoll -0 -1 -B -p $port -t 4:float -r 0 127.0.0.1 | awk '/^\\[0\\]/ {print $2}')
  # Each reading counts once, however often it is polled, and takes away about a third of the error.
  [ "$vm" = "$last" ] ||
    q=$(awk -v vm="$vm" -v q=$q 'BEGIN {if (vm > 0.5 && vm < 1.5) q -= 1000 * (vm - 1.022); print (q > 0 ? 0 : q)}')
  last=$vm
  mbpoll -0 -1 -B -p $port -t 4:float -r 100 127.0.0.1 -- $q > /dev/null
done
"""


def test_a_shell_script_on_mbpoll_regulates_the_voltage_and_its_silence_brings_back_the_local_rule(
    run, processes, simulate
):
    program("mbpoll")
    port, sgen = free_port(), "sgen.7.q_mvar"
    points = [
        {"send": "bus.5.vm_pu", "register": 0, "type": "float32"},
        {"command": sgen, "register": 100, "type": "float32", "scale": 0.001},
    ]
    plc = processes.start("sh", "-c", PLC, "plc", port)
    device = {"name": "plc", "protocol": "modbus", "listen": f"127.0.0.1:{port}", "timeout": "700ms", "points": points}
    keys = lab(device, steps=150, step_ms=30, controller="local")
    result, alone = run(keys, {110: plc.kill}, arm=False), simulate(**keys)
    free, held = wide(alone, "bus.vm_pu")[:, 5], wide(result, "bus.vm_pu")[:, 5]
    assert free[105:110].min() > 1.028
    assert held[105:110] == pytest.approx(1.022, abs=0.001)
    assert held[-1] == pytest.approx(free[-1], abs=1e-5)
    assert kinds(result, "stale", "fresh")[-1] == "stale"


def test_an_agent_on_a_node_that_misses_its_deadline_is_left_out_and_comes_back(run, processes):
    address = f"127.0.0.1:{free_port()}"
    node = processes.node(address, "--name", "pi")
    controller = {
        "kind": "consensus",
        "transport": "zmq",
        "listen": address,
        "areas": [{"node": "own"}, {"node": "pi"}],
    }

    def own(number):
        return lambda: next(c for c in psutil.Process().children() if "--child" in c.cmdline()).send_signal(number)

    acts = {5: lambda: node.send_signal(signal.SIGSTOP), 10: lambda: node.send_signal(signal.SIGCONT)}
    acts |= {15: own(signal.SIGSTOP), 20: own(signal.SIGCONT)}
    result = run(lab(steps=30, step_ms=150, controller=controller), acts)
    assert result.summary["timing"]["agents_missed"] >= 10
    events = result.table("events").query("kind in ('fallback', 'resumed')")
    assert list(zip(events.kind, events["index"], strict=True)) == [
        ("fallback", 1),
        ("resumed", 1),
        ("fallback", 0),
        ("resumed", 0),
    ]


def test_with_no_hardware_real_time_gives_the_plain_runs_digest(run, simulate):
    keys = lab(steps=1000, step_ms=1, controller="local", disturbances=[{"kind": "load_noise"}])
    assert run(keys).summary["digest"] == simulate(**keys).summary["digest"]


def test_the_example_runs_on_its_emulated_devices_as_a_labs_acceptance_test(write, tmp_path):
    ports = {"hardware.0.listen": f"127.0.0.1:{free_port()}", "hardware.1.connect": f"127.0.0.1:{free_port()}"}
    test = f"""
import pytest

def test_bench(hil_run):
    changes = {ports | {"time.duration": "4min", "disturbances": []}}
    with pytest.raises(pytest.fail.Exception, match="vm_pu.max is 1.0.*above the expected 1"):
        hil_run("lab-bench", changes | {{"time.duration": "6s", "expect": {{"vm_pu.max": {{"max": 1}}}}}})
    result = hil_run("lab-bench", changes | {{"expect": {{"hardware.trips": {{"max": 0}}}}}})
    result.table("points").to_json("points.json")
"""
    call(sys.executable, "-m", "pytest", "--hil-arm", "-q", write(test, "test_lab.py"), cwd=tmp_path)
    points = json.loads((tmp_path / "points.json").read_text())
    last = {(points["role"][k], points["point"][k]): value for k, value in points["value"].items()}
    assert last["command", "sgen.7.q_mvar"] < -1e-3
    assert last["measure", "storage.0.p_mw"] == pytest.approx(last["send", "storage.0.p_mw"], rel=0.1)
    assert np.abs(last["measure", "storage.0.p_mw"]) > 1e-3


def test_the_probe_writes_nothing_and_suggests_the_order_that_fits(battery, write, capsys):
    battery.told.append(0.004)
    path = write(json.dumps({"grid": LV, **lab(battery.settings)}))
    assert main(["hil", "probe", str(path)]) == 0
    assert "0.002 0.002 ok" in " ".join(capsys.readouterr().out.split())
    assert main(["hil", "probe", str(path), "--set", "hardware.0.endian=big"]) == 1
    assert "implausible; try endian: little" in capsys.readouterr().out
    assert battery.told == [0.004]


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("protocol: modbuss", 'did you mean "modbus"'),
        ("protocol: udp, listen: '0.0.0.0:5000', points: [{command: estop}]", "list the allowed `peers`"),
        ("protocol: udp, listen: 'localhost:5000', points: [{command: sgen.99.q_mvar}]", "the grid has no sgen 99"),
        ("protocol: udp, listen: 'localhost:5000', points: [{command: bus.1.vm_pu}]", "points[0].command"),
        ("protocol: udp, listen: 'localhost:5000', points: [{command: stop}]", 'did you mean "estop"'),
        ("protocol: udp, listen: 'localhost:5000', points: [{command: trafo.0.tap_pos}]", "takes no set-points"),
        (
            "protocol: udp, listen: 'localhost:5000', points: [{command: sgen.0.p_mw}, {command: sgen.0.p_mw, max: 1}]",
            "already given by d",
        ),
        ("protocol: udp, connect: 'localhost:5000', points: [{send: time_s, min: 1, safe: 0}]", "in that order"),
        ("protocol: sunspec, connect: 'inverter.invalid:502', element: sgen.0, emulate: true", "loopback"),
        ("protocol: nothing.py:Driver, points: [{send: time_s}]", "there is no file"),
    ],
)
def test_bad_hardware_is_named_with_its_line(write, device, words):
    with pytest.raises(cosim.InputError) as caught:
        cosim.load_scenario(write(f"grid: {LV}\nhardware:\n  - {{name: d, {device}}}"))
    assert words in str(caught.value)
    assert "study.yaml:3" in str(caught.value)
