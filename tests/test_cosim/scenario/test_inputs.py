"""A run folder can be moved and run again, says if an input has changed, and holds no secret."""

import json
import shutil

import pandapower as pp
import pandapower.networks
import pytest
from support import LV, ROOT

import cosim
from cosim.cli import main
from cosim.scenario.inputs import store_inputs

FILES = {
    "study/s.yaml": """
grid: ../data/net.json
time: {start: 2021-06-01 00:00, duration: 13h}
diagnosis: {calibration: 6h}
profiles: [{target: load, index: 0, file: ../data/load.csv}]
controller: {kind: "mine.py:Mine"}
""",
    "data/load.csv": "time,p_kw\n" + "".join(f"2021-06-01 {k // 4:02}:{k % 4 * 15:02},{10 + k}\n" for k in range(60)),
    "study/mine.py": """
from agents import Controller, Decision
from reactive_gain import GAIN

class Mine(Controller):
    def step(self, state, observation, inbox):
        return Decision(setpoints={"sgen.q_mvar": GAIN})
""",
    "study/reactive_gain.py": "GAIN = 0.001\n",
}


@pytest.fixture
def home(tmp_path):
    for name, text in FILES.items():
        (path := tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    pp.to_json(pandapower.networks.simple_four_bus_system(), tmp_path / "home/data/net.json")
    return tmp_path / "home"


def changes(result):
    return [note for note in result.summary["notes"] if "changed" in note]


def test_a_moved_folder_runs_again_and_is_diagnosed_without_its_originals(home, tmp_path, simulate):
    first = cosim.run(cosim.load_scenario(home / "study/s.yaml"), home / "run", report=False)
    moved = shutil.move(first.folder, tmp_path / "elsewhere")
    shutil.rmtree(home)
    assert str(home) not in (moved / "scenario.yaml").read_text()
    assert (moved / "inputs/study/reactive_gain.py").exists()
    again = simulate(cosim.load_scenario(moved / "scenario.yaml"))
    assert (again.summary["digest"], changes(again)) == (first.summary["digest"], [])
    assert cosim.diagnose(moved, report=False)["folder"] == moved / "diagnosed"


def test_a_changed_original_is_named_and_not_used_and_a_changed_copy_is_named(home, simulate):
    first = simulate(cosim.load_scenario(home / "study/s.yaml"))
    edited = FILES["data/load.csv"].replace(",11", ",19")
    (home / "data/load.csv").write_text(edited)
    again = simulate(cosim.load_scenario(first.folder / "scenario.yaml"))
    assert again.summary["digest"] == first.summary["digest"]
    assert str(home / "data/load.csv") in changes(again)[0]

    (copy := first.folder / "inputs/data/load.csv").write_text(edited)
    again = simulate(cosim.load_scenario(first.folder / "scenario.yaml"))
    assert again.summary["digest"] != first.summary["digest"]
    assert changes(again) == [f"The input {copy} has changed since the run."]
    assert changes(again)[0] in cosim.diagnose(first.folder, report=False)["notes"]


def test_a_controller_that_opens_a_file_beside_it_runs_again_while_its_original_is_there(home, simulate):
    (home / "study/gain.txt").write_text("0.002")
    own = "GAIN = float(open(__file__.replace('mine.py', 'gain.txt')).read())"
    (home / "study/mine.py").write_text(FILES["study/mine.py"].replace("from reactive_gain import GAIN", own))
    first = simulate(cosim.load_scenario(home / "study/s.yaml"))
    assert simulate(cosim.load_scenario(first.folder / "scenario.yaml")).summary["digest"] == first.summary["digest"]


def test_no_key_or_password_is_copied(tmp_path):
    def file(name):
        (tmp_path / name).write_text("SECRET" if name != "weights.npy" else "0")
        return str(tmp_path / name)

    broker = {"password_file": file("pw.csv"), "ca": file("bundle.pem")}
    params = {
        "login": file("a.json"),
        "api_token": file("b.csv"),
        "file": file("passwords.csv"),
        "w": file("weights.npy"),
    }
    data = {
        "name": file("name.csv"),
        "controller": {"key": file("run.key"), "broker": broker, "params": params},
        "live": {"broker": broker},
        "hardware": [{"broker": broker, "params": {"file": file("device.pem")}}],
        "simulators": [{"folder": str(tmp_path), "command": ["sim", "--login", "a.json"]}],
    }
    (run := tmp_path / "run").mkdir()
    assert store_inputs(data, run)[0]["controller"]["params"] == params | {"w": "inputs/weights.npy"}
    assert [path.name for path in run.rglob("*") if path.is_file()] == ["weights.npy"]


def test_a_moved_recording_replays_without_its_keys_and_says_why_it_differs(home, tmp_path, capsys):
    assert main(["keys", str(home / "keys")]) == 0
    overrides = {"controller.key": str(home / "keys/run.key"), "realtime.speed": 90000, "controller.transport": "zmq"}
    overrides["realtime.deadline"] = "10s"
    cosim.run_hardware(cosim.load_scenario(home / "study/s.yaml", overrides), moved := tmp_path / "run", report=False)
    shutil.rmtree(home)
    assert not list(moved.rglob("*.key"))
    again = cosim.replay(moved, tmp_path / "same", report=False)
    assert again.summary["digest"] == cosim.Result(moved).summary["digest"]

    (moved / "inputs/data/load.csv").write_text(FILES["data/load.csv"].replace(",11", ",19"))
    assert main(["hil", "replay", str(moved), "--out", str(tmp_path / "other")]) == 1
    assert "load.csv has changed" in capsys.readouterr().out


def test_the_replay_of_an_older_recording_names_the_corrections_that_bear_on_it(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/recording-1.zip", old := tmp_path / "old")
    summary = json.loads((old / "summary.json").read_text())
    summary["versions"]["pandapower"], summary["digest"] = "3.0.0", "another"
    (old / "summary.json").write_text(json.dumps(summary))
    (old / "scenario.yaml").write_text((old / "scenario.yaml").read_text().replace("kind: none", "kind: balance"))
    notes = " ".join(cosim.replay(old, tmp_path / "again", report=False).summary["notes"])
    assert "gridloop 0.2.0. Since 0.4.0, the safety step" in notes
    assert "pandapower 3.0.0 (here" in notes
    assert "one copy of a packet" not in notes


def test_a_repository_and_a_simulators_data_move_with_the_folder(home, tmp_path, simulate):
    shutil.unpack_archive(ROOT / "tests/stored/repository-1.zip", home / "study/repository")
    (home / "study/meter.csv").write_text(
        "Date,P\n" + "".join(f"2016-08-13 11:{15 * k:02}:00,0.0{k}\n" for k in range(4))
    )
    (path := home / "study/other.yaml").write_text(
        f"grid: {LV}\ntime: {{start: 2016-08-13 11:00, duration: 30min}}\n"
        "controller: {kind: experience, repository: repository}\n"
        "simulators:\n- {name: meter, python: 'mosaik_csv:CSV', params: {sim_start: '%(start)s', datafile: meter.csv},"
        " outputs: [{attribute: P, to: load.0.p_mw}]}"
    )
    first = cosim.run(cosim.load_scenario(path), home / "run", report=False)
    moved = shutil.move(first.folder, tmp_path / "elsewhere")
    shutil.rmtree(home)
    assert simulate(cosim.load_scenario(moved / "scenario.yaml")).summary["digest"] == first.summary["digest"]
