"""What a study tells of its runs, and when it may use a run again."""

import contextlib
import importlib
import io
import json
import shutil
import sys
from importlib.metadata import version
from xml.etree import ElementTree

import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import cosim
from agents.config.user_modules import distributions_by_module
from cosim.batch.expectations import judge
from cosim.batch.input_bundle import software_versions
from cosim.batch.job import Job
from cosim.batch.notes import collect_notes
from cosim.batch.plan import plan_study
from cosim.batch.study import Expectation
from cosim.cli import main
from cosim.results.libraries import library_versions

FEEDER = """
grid: pandapower:case33bw
time: {duration: 1h}
disturbances: [{kind: step, target: load, scale: 1, at: 30min}]
expect: {vm_pu.min: {min: 0.9}}
"""
STUDY = """
scenario: feeder.yaml
vary:
  controller.kind: [none, balance]
  disturbances.0.scale: [0.5, 2, 6]
expect: {metric: vm_pu.min, controller: none, of: min, min: 0.5}
"""


def batch(study, out, *options):
    """The exit code, and all that the command printed, on one line."""
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
        code = main(["batch", str(study), "--out", str(out), "--workers", "1", *map(str, options)])
    return code, " ".join(said.getvalue().split())


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """At twice its load the feeder is below 0.9 pu, and at six times its power flow has no solution."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "feeder.yaml").write_text(FEEDER)
    (folder / "study.yaml").write_text(STUDY)
    code, said = batch(folder / "study.yaml", out := folder / "out", "--junit", folder / "junit.xml")
    page = " ".join(BeautifulSoup((out / "report.html").read_text("utf-8"), "html.parser").get_text(" ").split())
    return locals() | {"rows": cosim.StudyResult(out).table()}


def test_the_table_of_extremes_has_the_worst_run_and_counts_the_runs_it_lacks(done):

    net = pandapower.networks.case33bw()
    net.load.scaling = 2
    pp.runpp(net, numba=False, lightsim2grid=False)
    lowest = net.res_bus.vm_pu.min()
    row = pd.read_csv(done["out"] / "tables/extremes.csv").set_index(["controller", "metric"]).loc["none", "vm_pu.min"]
    assert row.worst == pytest.approx(lowest, abs=1e-6)
    assert (row.run, row.runs, row.lacking, row.steps_diverged) == (done["rows"].run[1], 2, 1, 2)
    for text in (done["said"], done["page"], (done["out"] / "tables/extremes.tex").read_text("utf-8")):
        assert f"{lowest:.5f} (without 1 run)" in text
    assert "Steps diverged" in done["said"]
    assert "In 2 of 6 runs the power flow diverged" in done["page"]


def test_a_bound_is_missed_if_a_run_has_no_value_for_it(done):
    assert "min of vm_pu.min is at least 0.5; 1 of 3 runs have no value; without them it is 0.8" in done["said"]


def test_a_scenarios_own_missed_expect_fails_its_study(done):
    def again(scales):
        return batch(done["folder"] / "again.yaml", done["folder"] / "copy", "--set", f"vary={scales}")

    assert done["code"] == 1
    cases = ElementTree.parse(done["folder"] / "junit.xml").findall(".//testcase")
    assert [case.find("failure") is None for case in cases] == [True, False, False]
    assert "Missed: every run meets its scenario's own `expect`; 4 of 6 missed it" in done["page"]
    (done["folder"] / "again.yaml").write_text("scenario: feeder.yaml\nset: {controller.kind: none}")
    shutil.copytree(done["out"], done["folder"] / "copy")
    code, said = again("{disturbances.0.scale: [0.5, 2]}")
    assert code == 1
    assert "Missed an expectation: none, seed 0: vm_pu.min is 0.8" in said
    assert again("{disturbances.0.scale: [0.5]}")[0] == 0


def test_every_runs_notes_reach_the_terminal_and_the_report_once(done):
    summaries = [json.loads(path.read_text()) for path in done["out"].glob("runs/*/summary.json")]
    notes = {note for summary in summaries for note in summary["notes"]}
    assert notes
    for text in (done["said"], done["page"]):
        assert all(text.count(note) == 1 for note in notes)
        assert "balance changes nothing. (3 of 6 runs: balance)" in text


def test_notes_that_differ_only_in_a_number_do_not_push_others_out_of_sight():
    notes = [f"Seen by all; see `x`.; Line {k} is out." for k in range(30)] + ["Seen by all; see `x`.; Rare."]
    told = collect_notes(pd.DataFrame({"label": "a", "notes": notes}))
    assert told[:3] == [
        "Seen by all; see `x`. (every run)",
        "Line 0 is out. (1 of 31 runs: a)",
        "Rare. (1 of 31 runs: a)",
    ]
    assert len(told) == 32


@pytest.mark.parametrize(("status", "value"), [("failed", 0.0), ("not run", None), ("ok", None)])
def test_a_difference_is_not_met_if_the_baselines_run_cannot_be_judged(status, value):
    keys = {"label": list("aabb"), "setting": "s", "seed": [0, 1, 0, 1]}
    rows = pd.DataFrame(keys | {"status": ["ok", "ok", "ok", status], "x": [1.0, 1.0, 2.0, value]})
    bound = Expectation(metric="x", against="b", max=0)
    assert not list(judge([bound], rows, False))[-1].passed
    assert list(judge([bound], rows[rows.seed == 0], False))[-1].passed


def test_the_tail_of_a_detection_rate_is_its_lowest_values():
    rows = pd.DataFrame({"label": "a", "setting": "s", "seed": [0, 1], "status": "ok"})
    bound = Expectation(metric="diagnosis.detection_rate", of="tail", min=0.5)
    assert not list(judge([bound], rows.assign(**{bound.metric: [0.2, 1.0]}), False))[-1].passed


MINE = """
from agents import Controller, Decision
class Mine(Controller):
    def __init__(self, area, folder=None):
        super().__init__(area)
    def step(self, state, observation, inbox):
        {}
        return Decision()
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on Python's path. Its `name()` is that of a study's run, as a new process would find it."""

    class Site:
        def write(self, path, text):
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(text)

        def install(self, name, release, more=""):
            self.write(
                f"site/{name}-0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n{more}"
            )
            self.write(f"site/{name}-0.dist-info/RECORD", f"{name}.py,,\n")

        def name(self, controller="none"):
            forget()
            self.write("own/feeder.yaml", json.dumps({"grid": "pandapower:case33bw", "controller": controller}))
            self.write("own/study.yaml", "scenario: feeder.yaml")
            return plan_study(cosim.load_study(tmp_path / "own/study.yaml")).cases[0].run_name(0)

    def forget():
        importlib.invalidate_caches()
        for cached in (software_versions, library_versions, distributions_by_module):
            cached.cache_clear()

    (tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield Site()
    forget()
    sys.modules.pop("lab_rules", None)


@pytest.mark.parametrize("library", ["pandas", "mosaik", "daqp", "highspy", "openpyxl", "tzdata", "andes", "torch"])
def test_another_version_of_a_library_gives_a_run_another_name(site, library):
    before = site.name()
    site.install("unrelated", "1")
    assert site.name() == before
    site.install(library, "999")
    assert site.name() != before


def test_a_summary_has_the_versions_that_name_its_run(done):
    versions = {name: done["rows"][f"versions.{name}"][0] for name in software_versions() if name != "gridloop"}
    assert versions == {name: version(name) for name in versions}
    assert {"pandas", "daqp", "casadi"} <= set(versions)


def test_a_worker_with_another_version_stops_the_study():
    job = Job("", 0, "", [], "", [], False, 1.0, software_versions() | {"torch": "999"})
    assert job.check_versions(["numpy", "pandas"]) is None
    refusal = job.check_versions(["numpy", "torch"])
    assert refusal.stop and "not 999; install the same there" in refusal.error


@pytest.mark.parametrize(
    ("kind", "line", "changed"),
    [
        ("mine.py:Mine", "from parts.rates import RATE", "own/parts/rates.py"),
        ("mine.py:Mine", "import importlib; importlib.import_module('rates')", "own/rates.py"),
        ("mine.py:Mine", "import lab_tools", "site/lab_rates/low.py"),
        ("lab_rules:Mine", "import lab_tools", "site/lab_rates/low.py"),
        ("lab_rules:Mine", "import lab_tools", "site/lab_tools.py"),
    ],
)
def test_a_change_in_a_module_that_a_controller_imports_gives_a_run_another_name(site, kind, line, changed):
    for path in ("own/mine.py", "site/lab_rules.py"):
        site.write(path, MINE.format(line))
    site.write("site/lab_tools.py", "from lab_rates import low")
    site.write(changed, "RATE = 1")
    before = site.name(kind)
    site.write("own/unused.py", "RATE = 3")
    assert site.name(kind) == before
    site.write(changed, "RATE = 2")
    assert site.name(kind) != before


def test_a_library_that_a_controller_imports_counts_with_all_that_it_requires(site):
    site.write("own/mine.py", MINE.format("import lab_solver"))
    site.write("site/lab_solver.py", "")
    names = set()
    for solver, core in ((1, 1), (2, 1), (2, 2)):
        site.install("lab_solver", solver, "Requires-Dist: lab_core\n")
        site.install("lab_core", core)
        names.add(site.name("mine.py:Mine"))
    assert len(names) == 3


def test_runs_that_differ_only_in_a_folder_or_in_which_file_has_which_content_have_other_names(site, tmp_path):
    site.write("own/mine.py", MINE.format("import low, high"))
    names = set()
    for folder, low, high in (("a", 1, 2), ("b", 1, 2), ("b", 2, 1)):
        site.write("own/low.py", f"RATE = {low}")
        site.write("own/high.py", f"RATE = {high}")
        names.add(site.name({"kind": "mine.py:Mine", "params": {"folder": str(tmp_path / folder)}}))
    assert len(names) == 3


def test_a_study_in_which_no_run_ends_still_has_a_report_and_fails(write, tmp_path):
    write(FEEDER, "feeder.yaml")
    code, said = batch(write("scenario: feeder.yaml\ntime_limit: 1ms"), tmp_path / "out")
    assert code == 1
    assert "0 of 1 missed it, and 1 were not judged" in said
    assert "passed the time limit" in (tmp_path / "out/report.html").read_text("utf-8")
