"""After `kill -9` or a full disk, a run folder opens with every finished step."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pytest
from support import GRIDLOOP, LV, program

import cosim
from cosim.cli import main
from cosim.results import journal
from cosim.results.folder import part_path

WAITS = """
import os, pathlib, time
from agents import Controller, Decision, Event

class Waits(Controller):
    def step(self, state, observation, inbox):
        count = int(state.get("count", 0))
        if str(count) == os.environ.get("WAIT_AT"):
            pathlib.Path("waiting").touch()
            time.sleep(300)
        return Decision({"count": count + 1}, setpoints={"sgen.q_mvar": count / 1e5}, events=[Event("n", "bus", count)])
"""
METER = """
import time
from hil.driver import Driver

class Meter(Driver):
    def read(self):
        return {point: 0.02 + time.monotonic() % 1 / 100 for point in self.incoming}
"""
IN_SMALL_BATCHES = "from cosim.results import writer; writer.FLUSH_STEPS = 16; import cosim.__main__"
STEPS = 57


@contextmanager
def waiting_run(folder, *command):
    """A process whose controller hangs after STEPS steps. It is then killed."""
    (folder / "waits.py").write_text(WAITS)
    code = f"import os; os.environ['WAIT_AT'] = '{STEPS}'; {IN_SMALL_BATCHES}"
    with subprocess.Popen([sys.executable, "-P", "-c", code, *command, "--out", "run"], cwd=folder) as process:
        try:
            deadline = time.monotonic() + 200
            while not (folder / "waiting").exists():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield
        finally:
            process.kill()


def assert_tables_agree_with_summary(folder):
    """As pandas and json read them."""
    summary = json.loads((folder / "summary.json").read_text())
    for table in ("bus", "line", "load", "sgen", "price", "cost"):
        rows = pd.read_parquet(folder / table).groupby("time").size()
        assert (len(rows), rows.nunique()) == (summary["steps"], 1)
    costs = pd.read_parquet(folder / "cost").filter(like="_eur")
    assert costs.sum().sum() == pytest.approx(summary["cost_eur"]["total"])
    return summary


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """The folder of a killed run, the same steps from a run that ended, and the killed run as opened while it hung."""
    folder = tmp_path_factory.mktemp("killed")
    (folder / "s.yaml").write_text(
        f"grid: {LV}\ntime: {{start: 2016-08-13, duration: 1d}}\ncontroller: {{kind: 'waits.py:Waits', timeout: 1h}}\n"
        "network: {loss: 0.1}\ndiagnosis: {calibration: 6h}\n"
        "disturbances:\n- {kind: outage, target: line, index: 2, at: 1h, duration: 1h}"
    )
    with waiting_run(folder, "run", "s.yaml"):
        under_way = cosim.Result(folder / "run")
    scenario = cosim.load_scenario(folder / "s.yaml", {"time.duration": f"{15 * STEPS}min"})
    return folder / "run", cosim.run(scenario, folder / "whole", report=False), under_way


@pytest.fixture
def copy(killed, tmp_path):
    return shutil.copytree(killed[0], tmp_path / "moved")


def assert_same(result, whole):
    assert result.tables == whole.tables
    for name in whole.tables:
        pd.testing.assert_frame_equal(result.table(name), whole.table(name))
    for key in ("steps", "digest", "cost_eur", "energy_kwh", "vm_pu", "en50160", "violation_share", "network"):
        assert result.summary[key] == whole.summary[key]


def test_a_killed_run_has_every_finished_step_as_a_run_that_ended_there(killed, copy, capsys):
    assert main(["report", str(copy)]) == 0
    assert assert_tables_agree_with_summary(copy)["status"] == "unfinished"
    assert "did not end" in (copy / "report.html").read_text()
    assert not (copy / journal.FOLDER).exists()
    assert_same(cosim.Result(copy), killed[1])
    assert main(["compare", str(copy), str(killed[1].folder)]) == 0
    assert "is identical" in capsys.readouterr().out
    assert len(pd.read_parquet(cosim.diagnose(copy, report=False)["folder"] / "diagnosis")) == STEPS


def test_a_run_under_way_opens_and_is_left_alone(killed):
    folder, whole, under_way = killed
    assert "still under way" in under_way.summary["notes"][0]
    assert not (folder / "summary.json").exists()
    assert_same(under_way, whole)


def test_a_kill_while_tables_are_written_leaves_no_step_twice(killed, copy):
    batch = journal.read(copy)[1]
    shutil.copy(part_path(copy, "bus", 0), part_path(copy, "bus", batch))
    shutil.copy(part_path(copy, "line", 0), part_path(copy, "line", batch + 1))
    assert_same(cosim.Result(copy), killed[1])
    assert_tables_agree_with_summary(copy)


def test_a_record_that_is_cut_off_costs_that_step_alone(copy):
    last = max((copy / journal.FOLDER).glob("*.steps"))
    last.write_bytes(last.read_bytes()[:-5])
    assert cosim.Result(copy).summary["steps"] == assert_tables_agree_with_summary(copy)["steps"] == STEPS - 1


def test_opening_a_killed_run_imports_none_of_its_classes(copy):
    (copy / "inputs/waits.py").write_text("raise SystemExit")
    assert cosim.Result(copy).summary["steps"] == STEPS


def test_a_killed_hardware_run_replays_to_its_digest(tmp_path, capsys):
    (tmp_path / "s.yaml").write_text(
        "grid: pandapower:simple_four_bus_system\ntime: {step: 20ms, duration: 10s}\n"
        "controller: {kind: 'waits.py:Waits', timeout: 1h}\n"
        "hardware:\n- {name: meter, protocol: 'meter.py:Meter', points: [{measure: load.0.p_mw}, {send: bus.2.vm_pu}]}"
    )
    (tmp_path / "meter.py").write_text(METER)
    with waiting_run(tmp_path, "hil", "run", "s.yaml"):
        pass
    assert main(["hil", "replay", str(tmp_path / "run"), "--out", str(tmp_path / "again")]) == 0
    assert f"{STEPS} steps, with the same digest" in capsys.readouterr().out
    recorded = cosim.Result(tmp_path / "run")
    assert recorded.table("load").p_mw.nunique() > 3
    assert (len(recorded.table("pace")), len(recorded.table("points"))) == (STEPS, 2 * STEPS)
    assert main(["report", str(recorded.folder)]) == 0


def test_a_full_disk_gives_one_line_and_a_folder_whose_tables_and_summary_agree(tmp_path):
    (tmp_path / "s.yaml").write_text(f"grid: {LV}\ntime: {{start: 2016-08-08, duration: 120d}}\ncontroller: local")
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=5m none disk || exit 77; "$@"; code=$?; cp -r disk/run run; exit $code'
    command = [program("unshare"), "-rm", "sh", "-c", script, "sh", *GRIDLOOP, "run", "s.yaml", "--out", "disk/run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("this user may not mount a file system")
    summary = assert_tables_agree_with_summary(tmp_path / "run")
    assert (done.returncode, summary["status"], summary["steps"] > 50) == (1, "failed", True)
    assert "Traceback" not in done.stderr
    assert done.stderr.count("No space left on device") == 1
    assert f"The {summary['steps']} finished steps" in done.stderr


def test_steps_that_no_table_can_take_stay_in_the_journal_and_open(tmp_path, monkeypatch):
    """As when another program takes every byte that becomes free."""
    scenario = cosim.load_scenario("rural-feeder", {"controller": "balance", "time.duration": "12h"})
    monkeypatch.setattr("cosim.results.writer.FLUSH_STEPS", 16)

    def fill_the_disk(done, total):
        if done == 20:
            patch.setattr("pyarrow.parquet.write_table", lambda *_, **__: open("/dev/full", "wb", 0).write(b"x"))  # noqa: SIM115

    with monkeypatch.context() as patch, pytest.raises(cosim.RunFailed, match="No space left") as failure:
        cosim.run(scenario, tmp_path / "run", report=False, progress=fill_the_disk)
    assert (failure.value.result.summary["steps"], len(failure.value.result.table("price"))) == (32, 32)
    assert not (tmp_path / "run/summary.json").exists()
    assert (
        cosim.Result(tmp_path / "run").summary["steps"]
        == assert_tables_agree_with_summary(tmp_path / "run")["steps"]
        == 32
    )
