"""Runs that start now and have no end."""

import gc
import json
import shutil
import subprocess
import sys
import time
import uuid

import numpy as np
import pandas as pd
import pytest
from lab import until
from learners import networks_for
from operating import operated
from series_files import table
from support import LV, scenario, wide

import cosim
from agents.interface.registry import BUILT_IN
from cosim.cli import main
from cosim.core.interrupts import Stopped
from cosim.gym import GridEnv, export_policy
from cosim.results import writer
from cosim.results.retention import read_kept
from cosim.simulation.build import resolve_scenario

NEW_YEAR = {"start": "2030-12-31 12:00"}
DISTURBANCES = [
    {"kind": "load_noise"},
    {"kind": "clouds", "rate": "90/d", "duration": "5min", "depth": 0.1},
    {"kind": "outage", "target": "line", "index": 0, "rate": "2/d", "duration": "1h"},
    {"kind": "ev_charging", "rate": "1/d", "between": ["16:00", "21:00"]},
    {"kind": "tariff", "rate": "3/d", "duration": "3h", "import_eur_per_kwh": {"00:00": 0.1, "12:00": 0.5}},
]
METER = """
import time
from hil.driver import Driver

class Meter(Driver):
    def read(self):
        return {point: 0.02 + time.monotonic() % 1 / 100 for point in self.incoming}
"""
FIGURES = ("steps", "cost_eur", "energy_kwh", "vm_pu", "en50160", "violation", "curtailment_fairness")


def endless(keys, **realtime):
    time = keys.get("time", {}) | {"duration": "forever"}
    return keys | {"time": time, "realtime": {"speed": 5e6 if "step" not in time else 100, **realtime}}


def run_for(steps, folder, keys, each=lambda step: None, report=False):
    def progress(done, _):
        each(done)
        if done == steps:
            raise Stopped

    return cosim.run_hardware(scenario(**keys), folder, report=report, progress=progress)


@pytest.fixture
def meter(write):
    """Its file has a name of its own, as two runs on one machine cannot hold the same device."""
    points, path = [{"measure": "load.0.p_mw"}], write(METER, f"meter_{uuid.uuid4().hex}.py")
    return [{"name": "meter", "protocol": f"{path}:Meter", "period": "10ms", "points": points}]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_STEPS", 16)


def test_an_endless_run_has_the_steps_of_one_that_ends_also_past_the_end_of_its_profiles(tmp_path, write, simulate):
    year = write(table("kW", "2021-01-01", 1 + np.arange(8760) / 1000), "year.csv")
    day = write(table("kW", "2030-12-31", np.arange(24.0)), "day.csv")
    profiles = [
        {"target": "load", "index": 1, "file": str(year), "align": "season", "zone": "UTC"},
        {"target": "load", "index": 2, "file": str(day), "fill": "hold"},
    ]
    keys = {"time": NEW_YEAR, "profiles": profiles, "disturbances": DISTURBANCES, "controller": "objectnet"}
    result = run_for(100, tmp_path / "run", endless(keys), report=True)
    # Forecasts reach a day ahead, and agents plan for the end of a run that has one.
    finite = simulate(**keys | {"time": NEW_YEAR | {"duration": "5d"}})
    for key in ("load.p_demand_mw", "sgen.p_available_mw", "line.in_service", "price.import_eur_per_kwh"):
        name, column = key.split(".")
        np.testing.assert_allclose(ours := result.table(name)[column], finite.table(name)[column][: len(ours)], 1e-6)
    np.testing.assert_allclose(wide(result, "storage.p_mw")[:40], wide(finite, "storage.p_mw")[:40], atol=1e-4)
    assert (result.summary["status"], result.summary["steps"]) == ("ok", 100) and result.table("violations").size
    ours, theirs = (each.table("events").query("source == 'disturbance'") for each in (result, finite))
    assert len(ours) > 100 and ours.to_csv(index=False) == theirs[: len(ours)].to_csv(index=False)
    assert (result.folder / "report.html").stat().st_size > 10_000


def test_start_now_is_the_wall_clock_and_the_folder_keeps_that_time_for_the_replay(tmp_path):
    def script(desk):
        desk.do("trip", target="line", index=3)
        until(lambda: desk.status.tripped and desk.status.steps > 2)
        assert desk.status.total_steps is None
        desk.do("stop")

    before = pd.Timestamp.now("UTC").floor("s")
    keys = {"time": {"start": "Now", "step": "20ms", "duration": "forever"}, "expect": {"steps_cut_off": {"max": 0}}}
    result = operated(tmp_path, script, keys, real_time=True, paused=False)
    assert before <= result.table("price").time[0] <= pd.Timestamp.now("UTC")
    assert result.summary["status"] == "ok" and "steps_cut_off" in result.missed[0]


@pytest.mark.parametrize("kind", sorted(set(BUILT_IN) - {"experience", "oracle", "objectnet"}))
def test_each_controller_runs_without_an_end(tmp_path, kind):
    keys = {"controller": kind, "time": {"start": "now"}, "objective": {"peak_eur_per_kw": 10}}
    if kind in ("avr", "pss", "dhp", "ctrnn"):
        keys = {"controller": kind, "grid": "andes:kundur", "time": {"step": "20ms"}}
    elif kind == "policy":
        env = GridEnv(scenario(time=NEW_YEAR))
        export_policy(env, networks_for(env), tmp_path / "policy.onnx")
        keys = {"controller": {"kind": kind, "model": str(tmp_path / "policy.onnx")}}
    summary = run_for(2, tmp_path / "run", endless(keys)).summary
    assert (summary["status"], summary["steps"], summary["steps_diverged"]) == ("ok", 2, 0)


def test_what_needs_an_end_is_refused_by_name(write, tmp_path, capsys):
    day = write(table("kW", "2030-12-31", np.arange(24.0)), "day.csv")
    for keys, words in [
        ({"controller": "oracle"}, "oracle plans the whole run ahead"),
        ({"time": NEW_YEAR, "profiles": [{"target": "load", "index": 1, "file": str(day)}]}, "the run has no end"),
        ({"profiles": [{"target": "load", "index": 1, "file": str(day), "align": "season"}]}, "nothing in the season"),
    ]:
        with pytest.raises(cosim.InputError, match=words):
            resolve_scenario(scenario(**endless(keys)), real_time=True)
    path = write(f"grid: {LV}\ntime:\n  start: now\n  duration: forever\n")
    assert main(["check", str(path)]) == 0 and "to forever" in capsys.readouterr().out
    assert main(["run", str(path), "--out", str(tmp_path / "run")]) == 2 and not (tmp_path / "run").exists()
    first, second = capsys.readouterr().err.splitlines()
    assert ":3  time.start: `now` is only for" in first and ":4  time.duration: `forever` is only for" in second


@pytest.mark.parametrize(("limit_gb", "replays_all"), [(0.0008, True), (0.0003, False)])
def test_the_folder_stays_within_its_limit_and_what_is_kept_replays(
    tmp_path, meter, small_batches, capsys, limit_gb, replays_all
):
    keys = endless({"time": NEW_YEAR, "hardware": meter, "disturbances": DISTURBANCES}, max_disk_gb=limit_gb)
    result = run_for(16 * 25, tmp_path / "run", keys, report=True)
    kept, times = read_kept(result.folder), result.table("bus").time.unique()
    assert sum(path.stat().st_size for path in result.folder.glob("*/*.parquet")) < 1e9 * limit_gb
    assert len(times) == 400 - kept.first_step >= 32 and times[-1] == pd.Timestamp("2031-01-04 14:45Z")
    assert kept.is_replayable == replays_all and kept.note in result.summary["notes"]
    assert result.table("gen").empty and (result.folder / "report.html").exists()

    assert main(["hil", "replay", str(result.folder), "--out", str(tmp_path / "again")]) == 0
    again, steps = cosim.Result(tmp_path / "again"), 400 if replays_all else kept.spared_steps
    assert f"{steps} steps, with the same digest" in capsys.readouterr().out
    assert len(wide(again, "bus.vm_pu")) == steps >= 64 and len(set(wide(again, "load.p_demand_mw")[:, 0])) > 3
    if replays_all:
        assert [again.summary[key] for key in FIGURES] == [result.summary[key] for key in FIGURES]
        assert again.table("violations").equals(result.table("violations"))


@pytest.mark.parametrize(
    "keys",
    [
        {
            "time": {"start": "2030-08-13 06:00"},
            "disturbances": DISTURBANCES,
            "controller": "balance",
            "objective": {"peak_eur_per_kw": 5},
        },
        {"time": {"start": "2030-08-13 06:00"}, "phases": 3},
        {"grid": "andes:kundur", "time": {"step": "20ms"}, "disturbances": [{"kind": "short_circuit", "index": 7}]},
    ],
    ids=["steady", "phases", "dynamic"],
)
def test_a_folder_left_by_a_crash_has_the_summary_of_all_steps_although_the_first_are_deleted(
    tmp_path, small_batches, keys
):
    def copy_when_written(step):
        if step == 150:
            until(lambda: (kept := read_kept(tmp_path / "run")) and kept.first_step == 112)
            time.sleep(0.2)
            shutil.copytree(tmp_path / "run", tmp_path / "crashed")

    ended = run_for(150, tmp_path / "run", endless(keys, max_disk_gb=1e-5), copy_when_written)
    crashed = cosim.Result(tmp_path / "crashed")
    assert crashed.summary["status"] == "unfinished" and "112 steps were deleted" in crashed.summary["notes"][-1]
    for key in ended.summary.keys() - {"status", "notes", "timing", "hardware"}:
        assert crashed.summary[key] == ended.summary[key], key
    assert all(crashed.table(name).equals(ended.table(name)) for name in ("bill", "violations", "bus"))


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_the_command_ends_well_on_a_stop_and_its_folder_replays_after_that_or_a_kill(tmp_path, write, meter, ending):
    keys = {"grid": LV, "time": {"start": "now", "step": "1min"}, "hardware": meter}
    path, folder = write(json.dumps(endless(keys, speed=6000, max_disk_gb=0.0004))), tmp_path / "run"
    code = "from cosim.results import writer; writer.FLUSH_STEPS = 16; import cosim.__main__"
    with subprocess.Popen([sys.executable, "-P", "-c", code, "hil", "run", path, "--out", folder]) as process:
        try:
            until(lambda: read_kept(folder), 200)
            if ending == "stop":
                assert (main(["hil", "stop", str(folder)]), process.wait(200)) == (0, 0)
        finally:
            process.kill()
    assert main(["hil", "replay", str(folder), "--out", str(tmp_path / "again")]) == 0
    assert cosim.Result(folder).summary["status"] == {"stop": "ok", "kill": "unfinished"}[ending]


def test_an_endless_run_keeps_no_object_for_a_step(tmp_path, meter, monkeypatch):
    def count(step):
        if step in (first, last):
            until(lambda: len(list((tmp_path / "run" / "unfinished").glob("*.steps"))) == 1, 100)
            gc.collect()
            objects.append(sys.getallocatedblocks())

    monkeypatch.setattr(writer, "FLUSH_S", 1e6)
    objects, first, last = [], 2 * writer.FLUSH_STEPS + 20, 9 * writer.FLUSH_STEPS + 20
    keys = {"time": NEW_YEAR, "hardware": [meter[0] | {"period": "1s"}], "disturbances": DISTURBANCES[::2]}
    run_for(last, tmp_path / "run", endless(keys, max_disk_gb=0.002), count)
    assert objects[1] - objects[0] < 0.8 * (last - first), objects


def test_old_parts_may_be_moved_away_while_the_run_goes_on(tmp_path, small_batches):
    def move(step):
        if step == 70:
            until((tmp_path / "run" / "unfinished" / "0000004.sums").exists)
            for path in (tmp_path / "run").glob("*/part-000000[01].parquet"):
                path.unlink()

    result = run_for(300, tmp_path / "run", endless({}, max_disk_gb=0.0008), move)
    assert result.summary["status"] == "ok" and result.table("bus").time.nunique() > 80
