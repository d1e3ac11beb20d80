"""`gridloop train --method identify` with its optimisers, and a learned plant that goes on learning in a run."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import resolved

import cosim
from agents.identification.online import OnlineLearner
from agents.interface.model_file import open_weights
from cosim.cli import main
from cosim.training.generators.identification import from_folders

KUNDUR, FEEDER = "andes:kundur", "pandapower:case33bw"
NOISE = {"kind": "load_noise", "sigma": 0.05, "tau": "3s"}
SECONDS = {"step": "1s", "duration": "200s"}


def train(source, out, *words):
    return main(["train", str(source), "--method", "identify", "--out", str(out), *map(str, words)])


def plant(path):
    return open_weights(path.read_bytes(), "plant")


@pytest.fixture(scope="module")
def feeder_run(simulate):
    return simulate(FEEDER, time=SECONDS | {"duration": "600s"}, disturbances=[NOISE])


@pytest.fixture(scope="module")
def feeder_model(feeder_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("plant") / "feeder.json"
    assert train(feeder_run.folder, out, "--updates", 60) == 0
    return out


def test_adam_is_the_default_on_a_feeder_and_each_optimiser_gives_its_own_repeatable_model(
    feeder_run, feeder_model, tmp_path, capsys
):
    assert plant(feeder_model).recipe["found"]["optimiser"] == "adam"
    contents = set()
    for name in ("adam", "rprop", "dekf", "error-critic"):
        for out in (tmp_path / f"{name}-1.json", tmp_path / f"{name}-2.json"):
            assert train(feeder_run.folder, out, "--updates", 3, "--optimiser", name) == 0
            contents.add(plant(out).weights["last"].tobytes())
        assert f"Optimiser: {name}" in capsys.readouterr().out
    assert len(contents) == 4
    assert train(feeder_run.folder, tmp_path / "new.json", "--method", "pss", "--optimiser", "adam") == 2
    assert "--optimiser: is for identify" in capsys.readouterr().err


def test_a_model_learns_a_changed_inertia_during_a_run_as_it_would_from_the_runs_tables(simulate, write, tmp_path):
    fault = {"kind": "short_circuit", "index": 8, "at": "100ms", "duration": "110ms"}
    keys = {"time": {"step": "50ms", "duration": "4s"}, "dynamics": {"solver_step": "25ms"}, "disturbances": [fault]}
    source, model = write(cosim.Scenario(grid=KUNDUR, **keys).model_dump_json(exclude_unset=True)), tmp_path / "m.json"
    assert train(source, model, "--episodes", 20, "--updates", 60) == 0
    assert plant(model).recipe["found"]["optimiser"] == "error-critic"
    before = model.read_bytes()
    keys |= {"time": {"step": "50ms", "duration": "20s"}, "dynamics": {"solver_step": "25ms", "inertia": 1.4}}
    keys |= {"disturbances": [fault | {"at": f"{1 + 4 * k}s"} for k in range(5)], "controller": "pss"}
    learning = simulate(KUNDUR, identification={"model": str(model)}, **keys)
    found, saved = learning.summary["identification"], learning.folder / "plant.json"
    assert found["steps"] == 399
    assert found["error"] < 0.8 * found["error_without_learning"]
    assert model.read_bytes() == before
    assert plant(saved).recipe["online"] == [{"scenario": "scenario"} | found]

    again = simulate(KUNDUR, identification={"model": str(saved), "rate": 0}, **keys)
    scored = again.summary["identification"]
    assert scored["error"] == scored["error_without_learning"] < 0.8 * found["error_without_learning"]
    assert again.summary["digest"] == learning.summary["digest"]

    [record] = from_folders([learning.folder]).recordings
    offline = OnlineLearner(plant(model).weights | {"varies": np.ones(record.x.shape[1])}, record.rest, horizon=40)
    for row in zip(record.y[1:], record.u[1:], record.x[1:], strict=True):
        offline.step(*row)
    assert offline.error == pytest.approx(found["error"], rel=1e-6)


def test_a_run_says_what_the_model_could_not_follow_and_is_not_changed_by_it(simulate, feeder_model):
    outage = {"kind": "outage", "target": "line", "index": 16, "at": "50s", "duration": "10s"}
    keys = {"time": SECONDS, "disturbances": [NOISE, outage], "seed": 3}
    result = simulate(FEEDER, identification={"model": str(feeder_model)}, **keys)
    assert result.summary["digest"] == simulate(FEEDER, **keys).summary["digest"]
    assert result.summary["identification"]["error"] < 0.2
    notes = " ".join(result.summary["notes"])
    assert "cannot follow line.in_service" in notes
    assert "left out 11 steps" in notes


def test_a_model_that_does_not_fit_the_scenario_is_refused_before_the_run(feeder_model, write):
    model = plant(feeder_model)
    old = replace(model, weights={name: each for name, each in model.weights.items() if name != "whitening"})
    for grid, step, path, said in (
        ("pandapower:case9", "1s", feeder_model, "another grid"),
        (FEEDER, "2s", feeder_model, "learned at a step of 1 s"),
        (FEEDER, "1s", write(old.encode(), "old.json"), "identify it again"),
        (FEEDER, "1s", write(replace(model, recipe={}).encode(), "bare.json"), "is incomplete"),
        (FEEDER, "1s", write("{", "broken.json"), "--method identify"),
    ):
        with pytest.raises(cosim.InputError, match=said):
            resolved(grid, time=SECONDS | {"step": step}, identification={"model": str(path)})


def test_learning_during_a_run_needs_no_torch():
    code = "import sys, cosim.hooks.identification; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=300).returncode == 0
