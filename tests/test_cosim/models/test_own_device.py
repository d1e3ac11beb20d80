"""A device kind from one file outside the package. The file and its scenario are those of docs/adding-a-device.md."""

import re
import shutil
import socket
import struct
import threading

import numpy as np
import pytest
from support import ROOT, assert_matches_runpp, wide

import cosim

PAGE = (ROOT / "docs/adding-a-device.md").read_text("utf-8")
(CODE,), (SCENARIO, HARDWARE) = (re.findall(rf"```{kind}\n(.*?)```", PAGE, re.S) for kind in ("python", "yaml"))
ENTRY = {"kind": "electrolyser.py:Electrolyser", "buses": [5, 9], "p_mw": 0.02}
MINUTES = {"time.step": "1min", "time.duration": "40min", "realtime.speed": 1500, "realtime.deadline": "30s"}


@pytest.fixture
def load(tmp_path):
    def loaded(overrides=None, code=CODE, more=""):
        (tmp_path / "electrolyser.py").write_text(code)
        (tmp_path / "hydrogen.yaml").write_text(SCENARIO + more)
        return cosim.load_scenario(tmp_path / "hydrogen.yaml", overrides or {})

    return loaded


def free_port(kind):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_it_is_simulated_observed_commanded_and_recorded(load, tmp_path):
    result = cosim.run(load({"controller.transport": "zmq"}), tmp_path / "run")
    p_mw, kg = wide(result, "electrolyser.p_mw"), wide(result, "electrolyser.hydrogen_kg")
    assert list(result.table("electrolyser")) == ["time", "index", "p_mw", "q_mvar", "hydrogen_kg"]
    # 20 kW make 0.1 kg in a step, and 0.0125 kg are taken. So six steps bring the tank from 1 kg past 1.5 kg.
    np.testing.assert_allclose(p_mw[:8, 0], [0.02] * 6 + [0, 0])
    np.testing.assert_allclose(kg[:7, 1], [*(1 + 0.0875 * np.arange(1, 7)), 1.5125])
    np.testing.assert_array_equal(wide(result, "load.p_mw")[:, -2:], p_mw)
    np.testing.assert_allclose(wide(result, "load.q_mvar")[:, -2:], 0.2 * p_mw)
    assert_matches_runpp(result, 3)
    assert set(result.table("setpoint").point) == {"electrolyser.p_mw"}
    (tmp_path / "electrolyser.py").unlink()
    again = cosim.load_scenario(result.folder / "scenario.yaml", {"controller.transport": "inproc"})
    assert cosim.run(again, tmp_path / "again", report=False).summary["digest"] == result.summary["digest"]


def test_each_entry_has_its_own_settings_and_limits(load, tmp_path):
    small = ENTRY | {"buses": [7], "p_mw": 0.01, "params": {"tank_kg": 0.5}}
    result = cosim.run(load({"add": [ENTRY, small]}), tmp_path / "run", report=False)
    np.testing.assert_allclose(wide(result, "electrolyser.p_mw")[[0, -1], 2], [0.01, 0.0025])
    np.testing.assert_allclose(wide(result, "electrolyser.hydrogen_kg")[-1, 2], 0.5)


def test_it_follows_its_local_rule_and_draws_nothing_without_supply(load, tmp_path):
    outage = {"kind": "outage", "target": "trafo", "index": 0, "at": "1h", "duration": "30min"}
    scenario = load({"controller": "balance", "disturbances": [outage], "time.duration": "2h"})
    result = cosim.run(scenario, tmp_path / "run", report=False)
    np.testing.assert_allclose(wide(result, "electrolyser.p_mw")[:, 0], [0.0025] * 4 + [0, 0] + [0.0025] * 2)
    np.testing.assert_allclose(wide(result, "electrolyser.hydrogen_kg")[-1], 0.975)
    assert any("balance does not know of electrolyser" in note for note in result.summary["notes"])


def test_an_unfinished_run_opens_without_running_the_kind_s_code(load, tmp_path):
    def copy_folder(step, _):
        if step == 10:
            shutil.copytree(tmp_path / "run", tmp_path / "killed")

    whole = cosim.run(load(), tmp_path / "run", report=False, progress=copy_folder)
    for file in tmp_path.rglob("electrolyser.py"):
        file.write_text("raise SystemExit")
    killed = cosim.Result(tmp_path / "killed")
    assert killed.summary["status"] == "unfinished" and killed.summary["steps"] == 10
    assert killed.table("electrolyser").equals(whole.table("electrolyser")[:20])


def test_it_is_wired_to_hardware_and_replayed(load, tmp_path):
    ours, heard = ("127.0.0.1", free_port(socket.SOCK_DGRAM)), []
    points = [
        {"send": "electrolyser.0.p_mw", "min": 0, "safe": 0, "max": 0.02},
        {"measure": "electrolyser.0.p_mw"},
        {"measure": "electrolyser.0.hydrogen_kg"},
        {"command": "electrolyser.1.p_mw"},
    ]
    with socket.socket(type=socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", 0))
        device.settimeout(10)
        addresses = {"listen": "{}:{}".format(*ours), "connect": "{}:{}".format(*device.getsockname())}
        rig = {"name": "stack", "protocol": "udp", "timeout": "30s", "points": points, **addresses}
        scenario, ended = load(MINUTES | {"hardware": [rig]}), threading.Event()

        def answer():
            while not ended.wait(0.02):
                device.sendto(struct.pack("<ddd", 0.013, 0.7, 0.004), ours)

        (thread := threading.Thread(target=answer)).start()
        try:
            result = cosim.run_hardware(scenario, tmp_path / "run", arm=True, report=False)
        finally:
            ended.set()
            thread.join(10)
        while not heard or heard[-1] == 0:
            heard.append(struct.unpack("<d", device.recv(8))[0])
    assert heard[-1] == 0.02, "the device is sent the model's power, and not its own"
    assert (
        wide(result, "electrolyser.p_mw")[-1].tolist() == wide(result, "load.p_mw")[-1, -2:].tolist() == [0.013, 0.004]
    )
    assert wide(result, "electrolyser.hydrogen_kg")[-1, 0] == 0.7
    assert cosim.replay(result.folder, tmp_path / "again", report=False).summary["digest"] == result.summary["digest"]


def test_the_page_s_hardware_runs_with_its_emulator(load, tmp_path):
    scenario = load(MINUTES, more=HARDWARE.replace("5020", str(free_port(socket.SOCK_STREAM))))
    result = cosim.run_hardware(scenario, tmp_path / "run", arm=True, report=False)
    assert result.summary["status"] == "ok"
    # The measured power has passed through a 32-bit register.
    measured = wide(result, "electrolyser.p_mw")[:, 0]
    assert ((measured > 0) & (measured == measured.astype(np.float32).astype(float))).any()


def test_gymnasium_observes_and_commands_it(load):
    env = pytest.importorskip("cosim.gym").GridEnv(load())
    env.reset(seed=0)
    action = np.zeros(env.action_space.shape)
    action[env.action_slices["electrolyser.p_mw"]] = 1, 0.5
    observation = env.step(action)[0]
    np.testing.assert_allclose(observation[env.observation_slices["electrolyser.p_mw"]], [0.02, 0.01], rtol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "change", "words"),
    [
        ({"add": [ENTRY | {"params": {"tank_kgs": 1}}]}, None, r"add\[0\].params.tank_kgs.*tank_kg"),
        ({"add": [ENTRY | {"params": {"p_mw": 1}}]}, None, r"add\[0\].*beside `params`"),
        ({"add": [ENTRY | {"kind": "electrolyser.py:FillTanks"}]}, None, r"add\[0\].kind.*it has Electrolyser"),
        ({"add": [ENTRY | {"kind": "batery"}]}, None, r"add\[0\].kind.*battery"),
        ({"add": [ENTRY | {"kind": "pv", "params": {"a": 1}}]}, None, "has no `params`"),
        ({"add": [ENTRY | {"buses": [99]}]}, None, "no bus 99"),
        ({"diagnosis": True, "time.duration": "7d"}, None, "does not know of electrolyser"),
        ({}, ('table = "electrolyser"', 'table = "storage"'), "that name is taken"),
        ({}, ('table = "electrolyser"', 'table = "events"'), "that name is taken"),
        ({}, ('table = "electrolyser"', 'table = "../x"'), "use up to 40"),
        ({}, ("def local_rule_mw", "def rule"), "needs a `table` and a `local_rule_mw`"),
        ({}, ('return {"hydrogen_kg": self.tank_kg / 2}', "return {}"), "initial_state must give a dict"),
    ],
)
def test_a_mistake_is_refused_by_name(load, tmp_path, overrides, change, words):
    with pytest.raises(cosim.InputError, match=words):
        cosim.run(load(overrides, CODE.replace(*change) if change else CODE), tmp_path / "run", report=False)


def test_a_result_that_is_not_finite_ends_the_run(load, tmp_path):
    with pytest.raises(cosim.RunFailed, match=r"Electrolyser\.reactive_mvar gave .*one finite number"):
        cosim.run(load(code=CODE.replace("0.2 * p_mw", "np.nan")), tmp_path / "run", report=False)
