"""An operator's actions on a run under way, and their replay."""

import json
import os
import socket
import time
from contextlib import contextmanager
from multiprocessing import Pipe

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from devices import Slave
from lab import until
from operating import Desk, actions_of, operated
from ports import free_port
from support import MV, NOON, assert_matches_runpp, commanding, resolved, wide

import cosim
from cosim.hardware.realtime import run_resolved_hardware
from cosim.running.runner import run_resolved

MINUTES = {"start": "2016-08-13 12:00", "step": "1min", "duration": "40min"}
TAPS = [{"target": "trafo", "controllable": True}]


def test_a_tripped_line_darkens_its_feeder_until_it_is_restored_as_an_outage_would(tmp_path, simulate):
    def script(desk):
        desk.step_to(2)
        desk.do("trip", target="line", index=3)
        until(lambda: desk.status.pending == 1)
        desk.step_to(5)
        assert (desk.status.tripped, desk.status.pending, desk.status.phase) == (["line.3"], 0, "paused")
        desk.do("restore", target="line", index=3)
        desk.finish()
        until(lambda: desk.status.phase == "ended" and not desk.connected)
        assert desk.refused("pause") == "The run has ended."

    keys = {"time": NOON, "controller": "local"}
    result = operated(tmp_path, script, keys)
    outage = {"kind": "outage", "target": "line", "index": 3, "at": "30min", "duration": "45min"}
    assert result.summary["digest"] == simulate(**keys, disturbances=[outage]).summary["digest"]
    assert np.isnan(wide(result, "bus.vm_pu")).any(axis=1).tolist() == [False] * 2 + [True] * 3 + [False] * 3
    (trip,) = result.table("events").query("kind == 'trip'").itertuples()
    assert (trip.source, trip.target, trip.index, trip.time) == (
        "operator",
        "line",
        3,
        pd.Timestamp("2016-08-13 09:30Z"),
    )
    assert result.summary["operator"]["actions"] == len(actions_of(result)) == 9


def test_a_console_that_does_nothing_leaves_the_digest(tmp_path, simulate):
    keys = {"time": NOON, "controller": "consensus", "disturbances": [{"kind": "load_noise"}]}
    assert operated(tmp_path, Desk.finish, keys).summary["digest"] == simulate(**keys).summary["digest"]


def test_overrides_win_over_the_controller_until_they_are_released(tmp_path, write):
    def script(desk):
        assert desk.operable.taps == {0: (-2, 2)} and 1 in desk.operable.setpoints["storage.p_mw"]
        desk.step_to(1)
        desk.do("override", quantity="storage.1.p_mw", value=-0.002)
        desk.do("tap", index=0, position=-2)
        desk.do("switch", index=switch, closed=False)
        desk.step_to(5)
        assert desk.status.overrides == {"storage.1.p_mw": -0.002, "trafo.0.tap_pos": -2, f"switch.{switch}.closed": 0}
        for quantity in desk.status.overrides:
            desk.do("release", quantity=quantity)
        desk.finish()

    switch = int(resolved().net.switch.query("et == 'l' and element == 0").index[0])
    controller = commanding(write, {"storage.p_mw": 0.004, "trafo.tap_pos": 0, "switch.closed": 1})
    result = operated(tmp_path, script, {"time": NOON, "controller": controller, "devices": TAPS})
    held = np.arange(8).clip(max=5) % 5 > 0
    assert wide(result, "storage.p_mw")[:, 1].tolist() == np.where(held, -0.002, 0.004).tolist()
    assert wide(result, "trafo.tap_pos")[[0, 4, 7], 0].tolist() == [0, -2, 0]
    assert np.isnan(wide(result, "bus.vm_pu")).any(axis=1).tolist() == held.tolist()
    assert_matches_runpp(result, 6)


def test_a_released_device_without_a_controller_returns_to_its_local_rule_at_once(tmp_path, simulate):
    def script(desk):
        desk.do("override", quantity="sgen.0.p_mw", value=0)
        desk.step_to(3)
        desk.do("release", quantity="sgen.0.p_mw")
        desk.finish()

    p_mw = wide(operated(tmp_path, script, {"time": NOON}), "sgen.p_mw")[:, 0]
    assert p_mw.tolist() == [0, 0, 0, *wide(simulate(time=NOON), "sgen.p_mw")[3:, 0]] and p_mw[3] > 0


@pytest.mark.parametrize(
    ("keys", "injected"),
    [
        (
            {"time": NOON, "controller": "consensus"},
            [
                {"kind": "step", "target": "load", "index": [3], "scale": 4, "duration": "40min"},
                {"kind": "clouds", "crossing": "20min", "duration": "15min"},
                {"kind": "price_spike", "scale": -1, "duration": "15min"},
                {"kind": "voltage_sag", "depth": 0.03},
                {"kind": "sensor", "target": "bus", "fault": "bias", "value": 0.03},
                {"kind": "actuator", "target": "sgen", "index": 1, "fault": "stuck"},
                {"kind": "crash", "index": 1, "duration": "45min"},
                {"kind": "outage", "target": "storage", "name": "LV1.101 Storage 2"},
            ],
        ),
        ({"time": NOON, "phases": 3}, [{"kind": "outage", "target": "line", "index": 3, "phase": "b"}]),
        (
            {"grid": "andes:kundur", "time": {"step": "20ms", "duration": "400ms"}},
            [
                {"kind": "short_circuit", "index": 7, "duration": "50ms"},
                {"kind": "outage", "target": "line", "index": 4},
            ],
        ),
    ],
    ids=["steady", "phases", "dynamic"],
)
def test_an_injected_disturbance_acts_as_it_does_in_a_scenario(tmp_path, simulate, keys, injected):
    def script(desk):
        desk.step_to(2)
        for each in injected:
            desk.do("disturb", disturbance=each)
        desk.step_to(4)
        assert desk.status.lost_agents[:1] == [each["index"] for each in injected if each["kind"] == "crash"]
        desk.finish()

    result, at = operated(tmp_path, script, keys), "40ms" if "grid" in keys else "30min"
    planned = simulate(**keys, disturbances=[each | {"at": at} for each in injected])
    assert result.summary["digest"] != simulate(**keys).summary["digest"]
    for key in ("bus.vm_pu", "sgen.q_mvar", "load.p_mw", "line.loading_percent"):
        np.testing.assert_allclose(wide(result, key), wide(planned, key), rtol=1e-9, atol=1e-12)
    assert result.summary["cost_eur"] == pytest.approx(planned.summary["cost_eur"])
    assert (result.table("events").source == "disturbance").sum() == len(injected)


def test_random_disturbances_replay_under_packet_loss_and_end_when_cleared(tmp_path, simulate):
    def script(desk):
        desk.do("disturb", disturbance={"kind": "load_noise", "sigma": {"uniform": [0.2, 0.3]}})
        desk.do("disturb", disturbance={"kind": "wind", "duration": "30min"})
        desk.step_to(4)
        (name,) = desk.status.disturbances
        desk.do("clear", name=name)
        desk.finish()

    keys = {"grid": MV, "time": NOON, "controller": "consensus", "network": {"loss": 0.2}}
    differs = wide(operated(tmp_path, script, keys), "load.p_mw") != wide(simulate(**keys), "load.p_mw")
    assert differs.any(axis=1).tolist() == [True] * 4 + [False] * 4


def test_a_wrong_action_is_refused_with_its_cause_and_changes_nothing(tmp_path, simulate, write):
    trap = write(f"open({str(tmp_path / 'ran')!r}, 'w')\n", "trap.py")
    load = {"kind": "step", "target": "load", "scale": 2}

    def script(desk):
        for message in (b"", b"[]", b"{}", b"\xff", b'{"action": "\xff"}', b"[" * 9000, b'{"action": "arm"}'):
            assert "is not an action" in desk.act(message).text
        assert "longer than the limit" in desk.act(b" " * 10**6).text
        for words, action, keys in [
            ("has no line 40", "trip", {"target": "line", "index": 40}),
            ("$.target", "trip", {"target": "bus", "index": 1}),
            ("unknown field", "trip", {"target": "line", "index": 1, "at": "5min"}),
            ("is not tripped", "restore", {"target": "line", "index": 1}),
            ("is not overridden", "release", {"quantity": "sgen.0.p_mw"}),
            ("is not a set-point", "override", {"quantity": "bus.1.vm_pu", "value": 1}),
            ("has no sgen", "override", {"quantity": f"sgen.{10**30}.p_mw", "value": 1}),
            ("is not an action", "override", {"quantity": "sgen.0.p_mw", "value": float("nan")}),
            ("1 for closed", "override", {"quantity": "line.0.in_service", "value": 0.5}),
            ("takes no set-points", "override", {"quantity": "ext_grid.0.vm_pu", "value": 1}),
            ("from -2 to 2", "tap", {"index": 0, "position": 3}),
            ("has no switch", "switch", {"index": 999, "closed": True}),
            ("cannot be injected", "disturb", {"disturbance": {"kind": f"{trap}:Trap"}}),
            ("cannot be injected", "disturb", {"disturbance": {"kind": "dimming"}}),
            ("cannot be injected", "disturb", {"disturbance": {"kind": "short_circuit"}}),
            ("remove `at`", "disturb", {"disturbance": load | {"at": "1h"}}),
            ('did you mean "scale"', "disturb", {"disturbance": load | {"scael": 1}}),
            ("has no load 99", "disturb", {"disturbance": load | {"index": 99}}),
            ("", "disturb", {"disturbance": load | {"index": 10**30}}),
            ("no load has that name", "disturb", {"disturbance": load | {"name": "bakery"}}),
            ("uses no network", "disturb", {"disturbance": {"kind": "crash"}}),
            ("no injected disturbance", "clear", {"name": "x"}),
            ("no real device", "estop", {}),
        ]:
            assert words in desk.refused(action, **keys)
        desk.finish()

    keys = {"time": NOON, "devices": TAPS}
    result = operated(tmp_path, script, keys)
    assert result.summary["digest"] == simulate(**keys).summary["digest"] and not (tmp_path / "ran").exists()
    assert [kind for _, kind, _ in actions_of(result)] == ["pace", "resume"]

    # A recording is as little trusted as a browser.
    path = next((result.folder / "events").iterdir())
    events, detail = pq.read_table(path), json.dumps({"action": "disturb", "disturbance": {"kind": f"{trap}:Trap"}})
    pq.write_table(events.set_column(5, "detail", pa.array([detail] * len(events))), path)
    with pytest.raises(cosim.InputError, match="cannot be repeated"):
        cosim.replay(result.folder, tmp_path / "forged")
    assert not (tmp_path / "ran").exists()


def test_actions_that_arrive_at_any_time_in_a_run_in_real_time_replay(tmp_path):
    def script(desk):
        assert "realtime.speed" in desk.refused("pace", steps_per_s=1) and "not paused" in desk.refused("step")
        for index in range(6):
            desk.do("trip", target="line", index=index)
            desk.do("override", quantity="storage.0.p_mw", value=index / 1000)
            time.sleep(0.03)
            desk.do("restore", target="line", index=index)
        until(lambda: not desk.status.pending and desk.status.overrides == {"storage.0.p_mw": 0.005})
        desk.do("stop")

    keys = {"time": MINUTES | {"duration": "30d"}, "realtime": {"speed": 6000}, "controller": "consensus"}
    result = operated(tmp_path, script, keys, real_time=True, paused=False)
    assert result.summary["status"] == "interrupted" and len(actions_of(result)) == 19


@pytest.fixture
def inverter():
    with Slave(port := free_port()) as slave:
        slave.put(0, bytes(2))
        point = {"send": "sgen.0.p_mw", "register": 0, "scale": 1e-6, "min": 0, "safe": 0.0005, "max": 0.005}
        device = {"name": "pv", "protocol": "modbus", "connect": f"127.0.0.1:{port}", "points": [point]}
        yield slave, device


def test_the_emergency_stop_does_not_wait_for_a_step_and_an_armed_run_cannot_be_paused(tmp_path, inverter):
    slave, device = inverter

    def script(desk):
        until(lambda: slave.get(0) == (5000).to_bytes(2, "big"))
        assert desk.status.realtime.armed and "cannot be paused" in desk.refused("pause")
        until(lambda: desk.status.steps == 1)
        desk.do("estop")
        until(lambda: slave.get(0) == (500).to_bytes(2, "big"))
        assert "console" in until(lambda: desk.status.realtime.devices[0].tripped) and desk.status.steps == 1
        desk.do("stop")

    keys = {"time": NOON, "hardware": [device]}
    with pytest.raises(cosim.InputError, match="cannot be paused"):
        run_resolved_hardware(resolved(**keys), tmp_path / "no", arm=True, console=print, paused=True)
    result = operated(tmp_path, script, keys, real_time=True, paused=False, arm=True)
    assert [kind for _, kind, _ in actions_of(result)] == ["estop", "stop"] and result.summary["hardware"]["trips"] == 1


def test_a_pause_moves_the_deadlines_and_trips_no_device(tmp_path, inverter):
    silent = {"name": "meter", "protocol": "udp", "listen": f"127.0.0.1:{free_port()}", "timeout": "100ms"}
    silent["points"] = [{"command": "sgen.1.q_mvar"}]

    def script(desk):
        desk.step_to(3)
        time.sleep(2.5)
        status = desk.status
        assert (status.steps, status.realtime.devices[1].stale) == (3, ["sgen.1.q_mvar"])
        desk.do("resume")

    keys = {"time": MINUTES, "realtime": {"speed": 2400}, "hardware": [inverter[1] | {"timeout": "1.5s"}, silent]}
    summary = operated(tmp_path, script, keys, real_time=True).summary
    assert (summary["steps"], summary["hardware"]["trips"]) == (40, 0) and summary["timing"]["late_ms"]["max"] < 2000


@pytest.mark.parametrize("console_is", ["deaf", "gone"])
def test_a_console_that_reads_nothing_or_has_gone_holds_no_run_up(tmp_path, console_is):
    @contextmanager
    def console(_):
        ours, theirs = Pipe()
        if console_is == "gone":
            ours.close()
        else:
            # The run's first message then finds the link full.
            with socket.socket(fileno=os.dup(theirs.fileno())) as raw, pytest.raises(BlockingIOError):
                while raw.send(bytes(4096), socket.MSG_DONTWAIT):
                    pass
        with ours, theirs:
            yield theirs

    keys = {"time": NOON, "realtime": {"speed": 1e6}}
    result = run_resolved(
        resolved(**keys), tmp_path / "run", report=False, console=console, paused=console_is == "gone"
    )
    assert (result.summary["status"], result.summary["steps"]) == ("ok", 8)
    assert any("during a pause" in note for note in result.summary["notes"]) == (console_is == "gone")


def test_an_agent_whose_process_is_killed_is_shown_as_lost_until_it_is_back(tmp_path):
    def script(desk):
        until(lambda: desk.status.steps > 3 and not desk.status.lost_agents, 100)
        (node,) = [each for each in psutil.Process().children() if each not in others]
        node.kill()
        until(lambda: desk.status.lost_agents == [0])
        until(lambda: not desk.status.lost_agents, 100)
        assert desk.status.realtime.agents_missed > 0
        desk.do("stop")

    others, controller = psutil.Process().children(), {"kind": "consensus", "transport": "zmq", "agents": 1}
    keys = {"time": MINUTES | {"duration": "forever"}, "realtime": {"speed": 300}, "controller": controller}
    assert "lost" in set(operated(tmp_path, script, keys, real_time=True, paused=False).table("events").kind)
