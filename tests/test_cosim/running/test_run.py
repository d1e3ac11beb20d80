import asyncio
import json
import os
import re
import signal
import subprocess
import time

import pandas as pd
import psutil
import pytest
from browser import chromium, settled, visit
from support import GRIDLOOP, LV, NOON, ROOT, gridloop

import cosim
from agents import Controller, Decision
from agents.interface.controller import ControllerError
from cosim.cli import main
from cosim.results import writer
from cosim.results.summary import numpy_kernels

TABLES = ("bus", "line", "trafo", "load", "sgen", "storage", "ext_grid", "gen", "price", "events")
SHORT = ["--set", "time.duration=3h", "--set", "time.start=2016-08-13 10:00", "--transport", "inproc"]


@pytest.fixture(scope="module")
def example(simulate):
    changes = {"time.duration": "1d", "controller.transport": "inproc", "name": "<img src=x onerror=alert(1)> $a^$"}
    return simulate(cosim.load_scenario("rural-feeder", changes), report=True)


def test_the_run_folder_has_its_fixed_names(example):
    assert {"version", "status", "seed", "steps", "steps_diverged", "violation_share", "digest", "versions"} <= set(
        example.summary
    )
    frames = {name: pd.read_parquet(example.folder / name) for name in TABLES}
    assert list(frames["bus"])[:3] == ["time", "index", "vm_pu"]
    assert list(frames["events"]) == ["time", "source", "kind", "target", "index", "detail"]
    assert list(frames["price"]) == ["time", "import_eur_per_kwh", "export_eur_per_kwh"]
    assert frames["bus"].time[0] == pd.Timestamp("2016-08-07 22:00", tz="UTC")
    assert (len(frames["bus"]), len(frames["gen"]), frames["line"].in_service.dtype) == (96 * 15, 0, bool)
    assert set(frames["events"].kind) == {"load_noise", "clouds"}


def test_the_stored_scenario_gives_the_same_digest_however_steps_are_flushed(example, simulate, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_STEPS", 17)
    again = simulate(cosim.load_scenario(example.folder / "scenario.yaml"))
    assert len(list((again.folder / "bus").iterdir())) >= 6
    for key in ("digest", "cost_eur", "energy_kwh", "vm_pu"):
        assert again.summary[key] == example.summary[key]


def test_the_report_opens_in_a_browser_with_nothing_else_and_names_stay_text(example):
    with chromium() as browser, visit(browser, example.folder / "report.html") as page:
        settled(page)
        page.click("text=Areas")
        assert page.inner_text("h1") == example.summary["name"]
        assert page.locator("#diagram canvas").count() and not page.locator("img").count()
        dom = page.inner_text("body")
    assert f"{example.summary['cost_eur']['total']:,.2f} EUR" in dom
    for words in ("Voltage, lowest to highest", "Highest loading", "Battery charge", "Cost so far", "clouds"):
        assert words in dom


def test_run_prints_baselines_and_compare_finds_the_differences(tmp_path, capsys):
    out = tmp_path / "run"
    assert main(["run", "rural-feeder", *SHORT, "--against", "local,balance", "--out", str(out)]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"objectnet +local +balance", printed)
    assert all(os.path.exists(path) for path in re.findall(r"Report: (.*)", printed))
    assert main(["compare", str(out), str(out / "against/local"), str(out)]) == 0
    printed = capsys.readouterr().out
    ours, theirs = (pd.read_parquet(folder / "bus").vm_pu for folder in (out, out / "against/local"))
    assert re.search(rf"bus.vm_pu +{(ours - theirs).abs().max():.3g} ", printed)
    assert "is identical" in printed

    before = (out / "summary.json").read_bytes()
    assert main(["run", "rural-feeder", *SHORT, "--out", str(out)]) == 2
    assert (out / "summary.json").read_bytes() == before
    (out / "report.html").unlink()
    assert main(["report", str(out)]) == 0
    assert (out / "report.html").exists()
    assert main(["report", str(tmp_path)]) == 2


@pytest.mark.parametrize(("kind", "code"), [("none", 1), ("balance", 0)])
def test_a_missed_expectation_exits_with_1(tmp_path, capsys, kind, code):
    expect = ["--set", "expect={violation_share: {max: 0}, cost_eur.total: {min: -1e6}}"]
    assert main(["run", "rural-feeder", *SHORT, *expect, "--controller", kind, "--out", str(tmp_path / "run")]) == code
    assert ("violation_share is" in capsys.readouterr().err) == bool(code)


def test_every_example_is_listed_and_passes_its_check(capsys, write):
    assert main(["examples"]) == 0
    for name in [line.split()[0] for line in capsys.readouterr().out.splitlines()]:
        assert main(["examples", name]) == 0
        assert main(["check", str(write(capsys.readouterr().out))]) == 0
        assert "no problems" in capsys.readouterr().out


def test_a_run_works_inside_a_running_event_loop_as_in_a_notebook(simulate):
    async def cell():
        return simulate(time=NOON)

    assert asyncio.run(cell()).summary["steps"] == 8


SLOW = """
import os, pathlib, time
from agents import Controller, Decision

class Slow(Controller):
    distributed = True

    def step(self, state, observation, inbox):
        count = state.get("count", 0) + 1
        if count == 11:
            pathlib.Path(f"agent-{os.getpid()}").touch()
            FAULT
        return Decision({"count": count})
"""


@pytest.mark.parametrize(
    ("transport", "ending", "status", "code"),
    [
        ("zmq", "raise", "failed", 1),
        ("inproc", signal.SIGINT, "interrupted", 130),
        ("mqtt", signal.SIGTERM, "interrupted", 130),
        ("zmq", signal.SIGKILL, None, -9),
    ],
)
def test_however_a_run_ends_its_steps_are_kept_and_no_process_is_left(write, tmp_path, transport, ending, status, code):
    write(SLOW.replace("FAULT", "raise RuntimeError('boom')" if ending == "raise" else "time.sleep(600)"), "slow.py")
    path = write(f"grid: {LV}\ncontroller: {{kind: slow.py:Slow, agents: 2, transport: {transport}}}")
    with subprocess.Popen(
        [*GRIDLOOP, "run", path, "--out", "run"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as process:
        deadline = time.monotonic() + 120
        while not list(tmp_path.glob("agent-*")) and time.monotonic() < deadline:
            time.sleep(0.05)
        if ending != "raise":
            process.send_signal(ending)
        # The nodes share this pipe, so it closes only when they have all ended.
        printed = process.communicate(timeout=60)[1]
    assert process.returncode == code
    assert "Traceback" not in printed
    for pid in (int(mark.name[6:]) for mark in tmp_path.glob("agent-*")):
        try:
            psutil.Process(pid).wait(5)
        except psutil.TimeoutExpired:
            assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            pass
    if status:
        summary = json.loads((tmp_path / "run/summary.json").read_text())
        assert (summary["status"], summary["steps"]) == (status, 10)
        assert len(pd.read_parquet(tmp_path / "run/bus")) == 150
        assert (tmp_path / "run/report.html").exists()
    if ending == "raise":
        assert re.search(r"RuntimeError: boom \(.*slow.py:12\)", printed)


def test_the_controller_in_the_docs_passes_the_checker_and_runs(write, tmp_path):
    for source in re.findall(r"```python\n(.*?)```", (ROOT / "docs/controllers.md").read_text(), re.S):
        if name := re.search(r"class (\w+)\(Controller\)", source):
            assert len(source.splitlines()) <= 20
            cosim.check_controller(f"{write(source, 'mine.py')}:{name[1]}")
    done = gridloop("run", "rural-feeder", "--controller", "mine.py:SharedBattery", "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert cosim.Result(tmp_path / "run").table("storage").p_mw.abs().max() > 0


class KeepsItsOwnCount(Controller):
    count = 0

    def step(self, state, observation, inbox):
        self.count += 1
        return Decision(setpoints={"storage.p_mw": self.count / 1000})


class TrustsItsSensors(Controller):
    def step(self, state, observation, inbox):
        return Decision({"millivolts": int(observation["bus.vm_pu"][0] * 1000)})


@pytest.mark.parametrize(("controller", "words"), [(KeepsItsOwnCount, "not pure"), (TrustsItsSensors, "were NaN")])
def test_the_checker_finds_a_faulty_controller(controller, words):
    with pytest.raises(ControllerError, match=words):
        cosim.check_controller(controller)


@pytest.mark.parametrize("kind", ["none", "local", "balance", "objectnet"])
def test_the_built_in_controllers_pass_the_checker(kind):
    assert cosim.check_controller(kind) is None


def test_the_kernels_in_the_summary_are_numpys_whatever_else_is_loaded():
    def pool(folder, architecture):
        return {"user_api": "blas", "filepath": f"{folder}/libopenblas.so", "architecture": architecture}

    assert numpy_kernels([pool("kvxopt.libs", "Prescott"), pool("numpy.libs", "SkylakeX")]) == "SkylakeX"
    assert numpy_kernels([pool("lib", "Haswell")]) == "Haswell"
