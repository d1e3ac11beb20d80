"""A repository of experience: filling it, what its entries do, and damage."""

import json
import os
import re
from contextlib import chdir
from pathlib import Path
from tempfile import mkdtemp

import msgspec
import pytest
from support import LV, NOON, wide

import cosim
from agents.objectnet.model import shipped_model
from cosim.batch import worker
from cosim.batch.plan import plan_study
from cosim.batch.run_case import perform
from cosim.cli import main
from cosim.experience import repository
from cosim.experience.entry import StoredController
from cosim.simulation.loading import load_resolved
from cosim.training.populate import add

EVENING = f"grid: {LV}\ntime: {{start: 2016-01-27 17:00, duration: 1h}}\n"
OWN = """
from agents import Controller, Decision
from agents.experience.agent import Experience

class Drain(Controller):
    def __init__(self, area, mw=0.0):
        super().__init__(area)
        self.mw = mw + 0.0

    def step(self, state, observation, inbox):
        return Decision(setpoints={"storage.p_mw": -self.mw})

class Mine(Experience):
    own = (Drain,)
"""


def stocked(folder, *controllers):
    """With entries for one context."""
    repository.claim(folder)
    first = max(repository.read(["shipped"]).entries.values(), key=lambda entry: entry.context["capacity"])
    entries = [msgspec.structs.replace(first, controller=StoredController(*each)) for each in controllers]
    for entry in entries:
        repository.store(folder, entry)
    return [folder / "entries" / f"{entry.name}.json" for entry in entries]


def evening(write, folder, **controller):
    chosen = {"kind": "experience", "repository": str(folder), "params": {"trial_h": 2, "far": 9}} | controller
    return cosim.load_scenario(write(EVENING), {"controller": chosen})


def test_filling_keeps_the_best_of_each_context_and_goes_on_where_it_was(write, tmp_path, capsys, monkeypatch):
    # The workers' own processes and the study's page have their tests, and take long.
    def in_this_process(job, root, worker):
        with chdir(tmp_path):
            return perform(job, root, Path(mkdtemp(dir=tmp_path)))

    monkeypatch.setattr(worker, "_in_own_process", in_this_process)
    monkeypatch.setattr("cosim.batch.report.page.write_study_report", lambda result: None)
    command = ["experience", "fill", str(write(EVENING)), "--out", str(folder := tmp_path / "known"), "--workers", "1"]
    command += ["--count", "2", "--controllers", "none,balance", "--capacity", "0.4", "0.6", "--impedance", "2", "2"]
    assert main(command) == 0
    assert "2 contexts, 2 of them new. Best: 2 × balance" in capsys.readouterr().out
    for entry in repository.read([str(folder)]).entries.values():
        assert 0.4 < entry.context["capacity"] == entry.plant.capacity[0] < 0.6 and entry.context["impedance"] == 2
        assert entry.score.eur_per_day < entry.score.others["none"]
    runs = {path: path.stat().st_mtime_ns for path in folder.glob("studies/*/runs/*")}
    next(folder.glob("entries/*")).write_text("{")
    assert main(command) == main(["experience", "list", str(folder)]) == 0
    printed = capsys.readouterr()
    assert "Entries: 2 " in printed.out and "skipped" not in printed.err
    assert len(runs) == 4 and runs == {path: path.stat().st_mtime_ns for path in folder.glob("studies/*/runs/*")}


def test_a_model_is_stored_once_and_travels_with_a_study(write, tmp_path):
    write(shipped_model(), "mine.onnx")
    source = write(EVENING + "controller: {kind: objectnet, model: mine.onnx, agents: 1}")
    for price in (0.3, 0.5):
        add(load_resolved(source, {"objective.import_eur_per_kwh": price}), tmp_path / "known")
    assert [path.parent.name for path in repository.files_in(tmp_path / "known")] == ["entries", "entries", "models"]
    study = write("scenario: study.yaml\nset: {controller: {kind: experience, repository: known}}", "over.yaml")
    assert len(plan_study(cosim.load_study(study)).contents) == 3
    (model,) = tmp_path.glob("known/models/*")
    model.write_bytes(shipped_model()[:-1])
    with pytest.raises(cosim.InputError, match=r"no entry that can be used.*does not match its checksum"):
        evening(write, tmp_path / "known")


def test_only_a_candidate_that_does_better_in_simulation_is_installed(simulate, write, tmp_path):
    mine = f"{write(OWN, 'mine.py')}:Mine"
    stocked(tmp_path / "worse", ("Drain", {"mw": -0.01}))
    events = simulate(evening(write, tmp_path / "worse", kind=mine)).table("events")
    assert events.kind.tolist() == ["keep"] and "local stays" in events.detail[0]
    stocked(tmp_path / "better", ("Drain", {"mw": -0.01}), ("Drain", {"mw": 0.006}))
    result = simulate(evening(write, tmp_path / "better", kind=mine))
    assert result.table("events").kind.tolist() == ["install"] and (wide(result, "storage.p_mw") == -0.006).all()


@pytest.mark.parametrize("distributed", [False, True])
def test_a_bug_in_a_candidate_fails_the_run_and_names_its_place(simulate, write, tmp_path, distributed):
    source = OWN.replace("class Drain(Controller):", f"class Drain(Controller):\n    distributed = {distributed}")
    stocked(tmp_path / "known", ("balance",), ("Drain", {"mw": "much"}))
    with pytest.raises(cosim.RunFailed, match=r"the candidate Drain.* raised TypeError: .*mine\.py:9\)") as caught:
        simulate(evening(write, tmp_path / "known", kind=f"{write(source, 'mine.py')}:Mine"))
    assert "self.mw = mw + 0.0" in (caught.value.result.folder / "traceback.txt").read_text()


def test_a_trial_costs_what_the_run_then_does(simulate, write, tmp_path):
    stocked(tmp_path / "known", ("balance",))
    changes = {"time": NOON | {"duration": "15min"}, "forecast.error": 0, "objective.vm_pu": [0.95, 1.03]}
    ours, local = (
        simulate(cosim.load_scenario(write(EVENING), changes | {"controller": controller}))
        for controller in (
            {"kind": "experience", "repository": str(tmp_path / "known"), "params": {"trial_h": 0.25, "far": 9}},
            "local",
        )
    )
    simulated = re.search(r"(\S+) EUR against (\S+)", ours.table("events").detail[0]).groups()
    assert local.summary["cost_eur"]["penalty"] > 1
    assert list(map(float, simulated)) == pytest.approx(
        [x.summary["cost_eur"]["total"] for x in (ours, local)], rel=0.01, abs=0.01
    )


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda text: text[:100], "cut off"),
        (lambda text: "[]", "not an entry"),
        (lambda text: text.replace('"none"', '"local"'), "checksum"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2"),
        (lambda text: text.replace('"none"', '"os:system"'), "controller.kind"),
        (lambda text: re.sub(r'"spread": [\d.]+', '"spread": NaN', text), "context"),
    ],
)
def test_a_damaged_entry_is_named_and_skipped(tmp_path, harm, cause):
    damaged, whole = stocked(tmp_path, ("none",), ("balance",))
    damaged.write_text(harm(damaged.read_text()))
    whole.write_text(json.dumps(json.loads(whole.read_text()), sort_keys=True), "utf-8-sig")
    contents = repository.read([str(tmp_path)])
    assert list(contents.entries) == [whole.stem]
    (note,) = contents.notes
    assert note.startswith(str(damaged)) and cause in note


def test_a_run_notes_a_class_that_the_scenario_does_not_name_and_imports_nothing(simulate, write, tmp_path):
    stranger, _ = stocked(tmp_path / "known", ("Drain",), ("balance",))
    (note,) = simulate(evening(write, tmp_path / "known")).summary["notes"]
    assert str(stranger) in note and "not built in" in note


def test_a_write_that_is_cut_off_loses_nothing_stored(tmp_path, monkeypatch):
    (path,) = stocked(tmp_path, ("balance",))
    (entry,) = (before := repository.read([str(tmp_path)])).entries.values()
    renewed = msgspec.structs.replace(entry, score=msgspec.structs.replace(entry.score, days=9.0))

    def cut_off(descriptor):
        os.ftruncate(descriptor, 50)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as killed, pytest.raises(cosim.InputError, match="No space"):
        killed.setattr(os, "fsync", cut_off)
        killed.setattr(type(path), "unlink", lambda *_, **__: None)
        repository.store(tmp_path, renewed)
    assert len(list(path.parent.iterdir())) == 2 and repository.read([str(tmp_path)]) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("experience list nowhere", "no such folder"),
        ("experience add study.yaml --out .", "something else than a repository"),
        ("experience add study.yaml --out new --controller oracle", "cannot be stored"),
        ("experience add changing-month --out new --controller local", "one context"),
        ("experience fill study.yaml --out new --capacity 80 100", "from 0.01 to 1"),
        ("experience fill controllers --out new --count 3", "is a study"),
        ("check study.yaml --controller experience --set controller.repository=nowhere", "not a repository"),
        ("check study.yaml --controller experience --set controller.params.far=near", "must be a number"),
        ("check study.yaml --controller experience --set controller.model=study.yaml", "experience train"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_writes_nothing(write, tmp_path, monkeypatch, capsys, arguments, words):
    write(EVENING)
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    assert words in capsys.readouterr().err and os.listdir() == ["study.yaml"]
