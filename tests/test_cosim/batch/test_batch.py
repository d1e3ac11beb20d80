"""Studies, in real processes and on real Dask clusters."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import psutil
import pytest
from lab import call, namespaces, until
from support import GRIDLOOP, LV, NOON, program, wide

import cosim
from cosim.batch.design import unchecked_cases
from cosim.batch.plan import plan_study
from cosim.cli import main
from cosim.keys.keyring import make_keys

CONTROLLER = """
import itertools, os, time
from agents import Controller, Decision
from rates import RATE_MW

calls = itertools.count()

class Mine(Controller):
    forecasts = ()

    def __init__(self, area, fault=None):
        super().__init__(area)
        {"raises": lambda: 1 / 0, "exits": lambda: os._exit(3), "hangs": lambda: time.sleep(600)}.get(fault, int)()

    def step(self, state, observation, inbox):
        print("a controller may print")
        return Decision(setpoints={"storage.p_mw": RATE_MW * next(calls)})

def export(result):
    return {"peak_mw": -result.table("ext_grid").p_mw.min()}
"""
STUDY = """
scenario: ../feeder.yaml
vary:
  controller.kind: [local, mine.py:Mine]
  network.loss: [0, 0.5]
seeds: 3
metrics: mine.py:export
expect:
  - {metric: cost_eur.total, controller: Mine, against: local, of: high, max: 0}
  - {metric: vm_pu.max, of: max, where: {network.loss: 0}, max: 1.0}
"""


def project(folder, study=STUDY):
    (folder / "own").mkdir()
    times = pd.date_range("2016-08-13", periods=24, freq="h")
    pd.DataFrame({"time": times, "kW": np.arange(24.0)}).to_csv(folder / "meter.csv", index=False)
    profile = {"target": "load", "index": 3, "quantity": "p_mw", "file": "meter.csv", "column": "kW", "unit": "kW"}
    feeder = {"grid": LV, "time": NOON, "disturbances": [{"kind": "load_noise"}], "profiles": [profile]}
    (folder / "feeder.yaml").write_text(json.dumps(feeder))
    (folder / "own/mine.py").write_text(CONTROLLER)
    (folder / "own/rates.py").write_text("RATE_MW = 0.002\n")
    (folder / "own/=study.yaml").write_text(study)
    return folder / "own/=study.yaml"


def stamps(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("runs/*/summary.json")}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A study whose worker was killed, which was then killed itself, and then taken up again."""
    study = project(folder := tmp_path_factory.mktemp("study"))
    out, slow = folder / "results", "import time; time.sleep(0.3)\nRATE_MW = 0.002\n"
    (folder / "own/rates.py").write_text(slow)
    with subprocess.Popen([*GRIDLOOP, "batch", study, "--out", out, "--workers", "1"], stderr=-3, stdout=-3) as first:
        try:
            until(lambda: stamps(out), 120)
            next(p for p in psutil.Process(first.pid).children() if "cosim.batch.worker_process" in p.cmdline()).kill()
            until(lambda: len(stamps(out)) >= 4, 120)
            family = psutil.Process(first.pid).children(recursive=True)
            sockets = [each for p in (psutil.Process(first.pid), *family) for each in p.net_connections("all")]
            collision = main(["batch", str(study), "--out", str(out)])
        finally:
            first.kill()
    before, left = stamps(out), psutil.wait_procs(family, 20)[1]
    (out / ".partial/half").mkdir(parents=True, exist_ok=True)
    code = main(["batch", str(study), "--out", str(out), "--workers", "2", "--junit", str(folder / "junit.xml")])
    survivors = [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
    return locals() | {"rows": pd.read_parquet(out / "results.parquet")}


def test_a_killed_study_goes_on_without_losing_or_repeating_a_run(done):
    assert 4 <= len(done["before"]) < 12 == len(stamps(done["out"]))
    assert stamps(done["out"]).items() >= done["before"].items()
    assert done["rows"].status.tolist() == ["ok"] * 12
    assert done["collision"] == 2
    assert not done["survivors"]
    assert not [child for child in psutil.Process().children() if "cosim.batch.worker_process" in command_line(child)]
    assert not (done["out"] / ".partial").exists()


def test_a_local_study_and_its_processes_have_no_listening_or_network_socket(done):
    assert done["family"]
    assert not [each for each in done["sockets"] if each.laddr or each.raddr]


def test_each_row_is_what_its_command_gives_alone(done, tmp_path):
    for number, row in done["rows"].iterrows():
        (program_name, verb, path) = shlex.split(row.command)
        assert (program_name, verb) == ("gridloop", "run")
        for name in [name for name in sys.modules if name.startswith("_gridloop_")]:
            del sys.modules[name]
        alone = cosim.run(cosim.load_scenario(path), tmp_path / str(number), report=False)
        assert (row.digest, row.seed) == (alone.summary["digest"], alone.summary["seed"])
        assert row["metrics.export.peak_mw"] == -wide(alone, "ext_grid.p_mw").min()
        assert row.reactive_kvarh == pytest.approx(250 * np.abs(wide(alone, "sgen.q_mvar")).sum())
        assert row["violation.overload_percent"] == pytest.approx(max(row["loading_percent.max"] - 100, 0))
    assert done["rows"].digest.nunique() == 9


def test_the_statistics_gate_the_study_and_reach_the_report_and_the_tables(done):
    out, rows = done["out"], done["rows"]
    assert done["code"] == 1
    cases = ElementTree.parse(done["folder"] / "junit.xml").findall(".//testcase")
    assert [case.find("failure") is None for case in cases] == [True, True, False, False]
    cost = rows.pivot_table("cost_eur.total", "seed", "label")
    paired = pd.read_csv(out / "tables/differences.csv").set_index("metric").loc["cost_eur.total"]
    assert paired["mean"] == pytest.approx((cost.Mine - cost.local).mean())
    assert paired.high - paired["mean"] == pytest.approx(4.302653 * (cost.Mine - cost.local).sem())

    csv = pd.read_csv(out / "results.csv", float_precision="round_trip")
    assert csv["cost_eur.total"].tolist() == rows["cost_eur.total"].tolist()
    (out / "report.html").unlink()
    assert main(["report", str(out)]) == 0
    assert (out / "report.html").read_text().count("<div data-charts=") == 2
    assert {path.name for path in (out / "figures").iterdir()} >= {"controllers.pdf", "network-loss.png"}
    assert sorted(path.name for path in (out / "runs" / rows.run[0]).iterdir()) == [
        "events",
        "inputs.json",
        "scenario.yaml",
        "summary.json",
    ]


def test_a_moved_study_runs_again_without_its_original_files(tmp_path):
    (home := tmp_path / "home").mkdir()
    study = project(home, "scenario: ../feeder.yaml\nset: {controller.kind: mine.py:Mine}\nseeds: 2\n")
    row = cosim.run_study(cosim.load_study(study), home / "results", workers=1).table().iloc[1]
    assert len(list(home.glob("results/**/meter.csv"))) == 1
    alone = shutil.copytree(home / "results/runs" / row.run, tmp_path / "alone")
    assert cosim.load_scenario(alone / "scenario.yaml").profiles[0].file == str(home / "meter.csv")

    moved = (home / "results").rename(tmp_path / "moved")
    shutil.rmtree(home)
    again = cosim.run(cosim.load_scenario(moved / "runs" / row.run / "scenario.yaml"), tmp_path / "again", report=False)
    assert (again.summary["digest"], again.summary["notes"]) == (row.digest, [])


def test_more_seeds_keep_the_runs_names_and_a_changed_file_changes_just_those_that_read_it(tmp_path):
    study = project(tmp_path, STUDY.replace("metrics: mine.py:export", ""))

    def names(**changes):
        return {case.run_name(seed) for case, seed in plan_study(cosim.load_study(study, changes)).runs()}

    first = names()
    assert first < names(seeds=4)
    (tmp_path / "own/rates.py").write_text("RATE_MW = 0.003\n")
    assert len(first & (second := names())) == 6
    (tmp_path / "meter.csv").write_text((tmp_path / "meter.csv").read_text().replace(",11.0", ",11.5"))
    assert not second & (third := names())
    assert not third & names(**{"time.duration": "1h"})


FAULTS = """
scenario: ../feeder.yaml
set: {controller.kind: mine.py:Mine}
vary: {controller.params.fault: [hangs, raises, "=none", exits]}
time_limit: 8s
keep: tables
"""


def test_runs_that_fail_are_rows_with_their_reason_and_old_results_are_put_aside(done, capsys):
    (study := done["folder"] / "own/faults.yaml").write_text(FAULTS)
    out = done["folder"] / "copy"
    subprocess.run(["cp", "-r", done["out"], out], check=True, timeout=60)
    assert main(["batch", str(study), "--out", str(out), "--workers", "2"]) == 1
    rows = cosim.StudyResult(out).table()
    assert rows.status.tolist() == ["failed", "failed", "ok", "failed"]
    for error, words in zip(
        rows.error.dropna(), ("time limit of 8 s", f"({study.parent}/mine.py", "code 3"), strict=True
    ):
        assert words in error
    said = " ".join(capsys.readouterr().out.split())
    assert "Mine 1 of 4" in said
    assert "12 runs in this folder had other settings" in said
    assert "lack 3 runs" in (out / "report.html").read_text()
    assert pd.read_csv(out / "results.csv")["controller.params.fault"][2] == "'=none"
    assert len(cosim.Result(out / "runs" / rows.run[2]).table("bus")) == 8 * 15
    (earlier,) = out.glob("earlier/*/results.parquet")
    assert (len(pd.read_parquet(earlier)), len(stamps(out))) == (12, 16)


def test_a_worker_on_another_host_gets_the_files_outlasts_a_kill_and_a_full_disk_stops_cleanly(
    done, processes, tmp_path
):
    make_keys(tmp_path / "keys", [])
    pem, dask = tmp_path / "keys/cluster.pem", [sys.executable, "-m", "dask"]
    tls, address = ["--tls-ca-file", pem, "--tls-cert", pem], "tls://10.77.0.1:8786"
    study, out = done["folder"] / "own/remote.yaml", tmp_path / "small"
    study.write_text(STUDY.partition("expect:")[0] + "set: {controller.transport: zmq}\n")
    # The worker has a mount namespace of its own, in which the user's folder is empty.
    hidden = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', done["folder"]]
    batch = [*GRIDLOOP, "batch", study, "--out", out, "--scheduler", address, "--tls", pem, "--set", "seeds=[0, 1]"]
    out.mkdir()
    call(program("mount"), "-t", "tmpfs", "-o", "size=64k", "none", out) if os.geteuid() == 0 else None
    try:
        with namespaces(2) as (hub, far):
            processes.start(*hub, *dask, "scheduler", "--host", address, "--no-dashboard", *tls)
            worker = processes.start(*far, *hidden, *dask, "worker", address, "--nthreads", "1", "--no-dashboard", *tls)
            full = processes.start(*hub, *batch)
            assert full.wait(180) == 1
            assert "No space left on device" in full.log.read_text()
            assert "Traceback" not in full.log.read_text()
            kept = stamps(out)
            call("mount", "-o", "remount,size=20m", out)

            again, family = processes.start(*hub, *batch), psutil.Process(worker.pid)
            node = until(lambda: [p for p in family.children(True) if "--child" in command_line(p)], 120)[0]
            performer = node.parent()
            performer.parent().send_signal(signal.SIGKILL)
            assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs([node, performer], 5)[1])
            assert again.wait(180) == 0, again.log.read_text()
            worker.terminate()
        assert 0 < len(kept) < 8
        assert stamps(out).items() >= kept.items()
        assert (
            pd.read_parquet(out / "results.parquet").digest.tolist() == done["rows"].query("seed < 2").digest.tolist()
        )
    finally:
        subprocess.run(["umount", out], capture_output=True)


def command_line(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


@pytest.mark.parametrize("method", ["lhs", "sobol"])
def test_samples_fill_each_range_evenly_and_every_controller_gets_them_all(write, method):
    ranges = "{network.loss: [0, 1], network.delay: [0ms, 16s], controller.agents: {integers: [1, 4]}}"
    text = f"scenario: rural-feeder\nsample: {{method: {method}, count: 16, ranges: {ranges}}}\n"
    cases = pd.DataFrame(
        d.columns for d in unchecked_cases(cosim.load_study(write(text + "vary: {controller.kind: [a, b]}")))
    )
    for _, own in cases.groupby("controller.kind"):
        assert (
            sorted((16 * own["network.loss"]).astype(int)) == sorted(own["network.delay"].astype(int)) == [*range(16)]
        )
        assert own["controller.agents"].value_counts().tolist() == [4] * 4


def test_check_counts_the_runs_of_the_bundled_study(capsys):
    assert main(["check", "controllers", "--set", "cases=null"]) == 0
    assert "80: 16 cases × 5 seeds" in capsys.readouterr().out


def test_controllers_that_differ_only_in_a_setting_are_told_apart_and_paired(write):
    cases = "[{name: few, controller.agents: 2}, {name: many, controller.agents: 4}, {controller: local}]"
    plan = plan_study(cosim.load_study(write(f"scenario: rural-feeder\ncases: {cases}")))
    assert plan.labels == ["objectnet (few)", "objectnet (many)", "local"]
    assert len({case.setting for case in plan.cases}) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("vary:\n  network.loss:\n    - 0\n    - 7", "study.yaml:5  network.loss: got 7"),
        ("\n\nvary: {controler.kind: [local]}", 'study.yaml:4  controler: unknown key; did you mean "controller"'),
        ("vary: {network.loss: [0, 0.0]}", "has a value twice"),
        ("vary: {seed: [1, 2]}", "under `seeds`"),
        ("seeds: 1000000000000", "past the limit of 1,000,000"),
        ("seeds: many", "write how many"),
        ("sample: {method: sobol, count: 10, ranges: {network.loss: [0, 1]}}", "use 16, or lhs"),
        ("metrics: nothing.py:f", "metrics[0]: there is no file"),
        ("baseline: locl", "the study has no such controller"),
        ("expect: {cost_eur.totl: {max: 1}}", 'did you mean "cost_eur.total"'),
    ],
)
def test_a_bad_study_is_refused_whole_before_anything_is_written(write, tmp_path, capsys, text, words):
    assert main(["batch", str(write(f"scenario: rural-feeder\n{text}")), "--out", str(tmp_path / "out")]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_scheduler_on_another_machine_needs_tls_and_a_foreign_folder_is_left_alone(write, tmp_path, capsys):
    study = str(write("scenario: rural-feeder"))
    assert main(["batch", study, "--out", str(tmp_path / "out"), "--scheduler", "tcp://hub.invalid:8786"]) == 2
    assert main(["batch", study, "--out", str(tmp_path)]) == 2
    assert "would not be encrypted" in (said := capsys.readouterr().err)
    assert "holds something else" in said
