"""`gridloop train`, on two days of profiles so that it is quick."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from support import LV, NOON, ROOT, wide

import cosim
from agents.learning.objectnet.export import restore, weights
from agents.learning.objectnet.policy import new_actor
from agents.learning.objectnet.training import Recipe
from agents.objectnet import direct_actions
from agents.objectnet.actions import Q_OWN
from agents.objectnet.model import METADATA_KEY, ObjectNetModel, shipped_model
from cosim.cli import main
from cosim.training.objectnet import train


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    times = pd.date_range("2023-06-05", periods=48, freq="1h")
    sun = np.sin((times.hour - 5) / 14 * np.pi).to_numpy().clip(min=0)
    pd.DataFrame({"time": times, "sun [pu]": sun.round(3)}).to_csv(folder / "sun.csv", index=False)
    (folder / "study.yaml").write_text(
        "grid: pandapower:simple_four_bus_system\n"
        "time: {duration: 2d, step: 1h}\n"
        "add: [{kind: battery, buses: 3, p_mw: 0.03, e_mwh: 0.12}]\n"
        "devices: [{target: trafo, controllable: true}]\n"
        "profiles: [{target: sgen, file: sun.csv, column: sun}]\n"
        # This weak grid holds this band with foresight. Under a narrower one, the safety step alone moves the battery.
        "objective: {vm_pu: [0.85, 1.1]}\n"
    )
    return folder / "study.yaml"


def cost(simulate, study, controller):
    return simulate(cosim.load_scenario(study, {"controller": controller})).summary["cost_eur"]["total"]


def wasteful(passes, direct):
    """An untrained actor. One that follows the rule is already good, so it gets useless reactive power."""
    actor = new_actor(passes, direct)
    if not direct:
        actor.readout.out.bias.data[Q_OWN] = 8.0
    return actor


def agents(path):
    return {"kind": "objectnet", "model": str(path)}


@pytest.mark.parametrize(
    "options",
    [
        "--method dhp --updates 150 --critic recurrent --noise",
        "--method gdhp --updates 100 --actor feedforward",
        "--method hdp --updates 30",
        "--method bptt --updates 3",
        "--method clone --updates 200 --expert-days 2",
    ],
)
def test_every_method_improves_a_wasteful_actor_and_beats_balance(study, tmp_path, simulate, monkeypatch, options):
    monkeypatch.setattr("agents.learning.objectnet.training.new_actor", wasteful)
    out = tmp_path / "mine.onnx"
    assert main(["train", str(study), "--out", str(out), *options.split()]) == 0
    model = ObjectNetModel(out.read_bytes())
    assert (model.recipe["method"], model.passes) == (options.split()[1], 1 if "feedforward" in options else 2)
    assert model.recipe["weeks"] == ["2023-W23"]
    assert "<svg" in out.with_suffix(".svg").read_text()
    assert str(study.parent).encode() not in out.read_bytes()
    # With the scheduling rule, even a barely trained model beats `balance` here. Only the curve shows that it learned.
    untrained, *later = (point["validation_eur_per_day"] for point in model.recipe["curve"])
    assert min(later) < untrained
    assert cost(simulate, study, agents(out)) < cost(simulate, study, "balance")


def test_a_recorded_run_can_be_cloned(study, tmp_path, simulate):
    expert = simulate(cosim.load_scenario(study, {"controller": "oracle"}))
    trained = train([str(expert.folder)], tmp_path / "clone.onnx", Recipe("clone", updates=250))
    assert trained.curve[-1].error < 0.3 * trained.curve[1].error
    rule = cost(simulate, study, "balance")
    assert rule - cost(simulate, study, agents(tmp_path / "clone.onnx")) > 0.5 * (
        rule - expert.summary["cost_eur"]["total"]
    )


def test_an_interrupted_training_resumes_from_its_checkpoint(study, tmp_path):
    import signal

    out, recipe, seen = tmp_path / "mine.onnx", Recipe(updates=40), []

    def interrupt(training):
        if training.learner.updates == 25:
            seen.append(weights(training.critic))
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        train([str(study)], out, recipe, watch=interrupt)
    with pytest.raises(cosim.InputError, match="add --resume"):
        train([str(study)], out, recipe)
    with pytest.raises(cosim.InputError, match="another command"):
        train([str(study)], out, Recipe(updates=41), resume=True)
    trained = train([str(study)], out, recipe, resume=True, watch=lambda t: seen.append(weights(t.critic)))
    assert (len(seen), trained.curve[0].update, trained.curve[-1].update) == (16, 0, 40)
    assert np.abs(seen[1] - seen[0]).max() < 0.01
    assert not out.with_suffix(".checkpoint").exists()


def test_fine_tuning_starts_from_the_shipped_model_and_the_devils_worst_case_runs(study, tmp_path, simulate):
    trained = train([str(study)], tmp_path / "mine.onnx", Recipe(updates=260, devil=0.2), start="shipped")
    model, shipped = ObjectNetModel((tmp_path / "mine.onnx").read_bytes()), ObjectNetModel(shipped_model())
    assert np.corrcoef(weights(restore(model)[0]), weights(restore(shipped)[0]))[0, 1] > 0.99
    assert set(model.recipe["weeks"]) == {*shipped.recipe["weeks"], "2023-W23"}
    worst = cosim.load_scenario(trained.files["Worst case"])
    assert all(0.8 <= each.scale <= 1.2 for each in worst.disturbances)
    calm = simulate(worst.model_copy(update={"disturbances": []}))
    assert simulate(worst).summary["cost_eur"]["total"] > 1.05 * calm.summary["cost_eur"]["total"]


def test_fine_tuning_keeps_its_start_if_real_runs_are_dearer_whatever_the_plant_says(study, tmp_path, monkeypatch):
    falling = iter(range(0, -100, -1))
    monkeypatch.setattr("agents.learning.objectnet.training.episodes", lambda *_: (None, np.array([next(falling)])))
    old = ROOT / "tests/stored/objectnet-1.onnx"

    def spoil(training):
        training.actor.readout.out.bias.data[direct_actions.LESS] = 20.0

    trained = train([str(study)], tmp_path / "mine.onnx", Recipe(updates=3), start=str(old), watch=spoil)
    kept, start = (ObjectNetModel(path.read_bytes()) for path in (tmp_path / "mine.onnx", old))
    assert trained.curve[-1].score < trained.curve[0].score
    assert not trained.improved
    assert not kept.corrects_rule
    assert np.array_equal(weights(restore(kept)[0]), weights(restore(start)[0]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--from shipped --actor feedforward", "--actor: --from goes on with that model's actor"),
        ("--from shipped --critic recurrent", "--critic: --from goes on with that model's critic"),
        ("--actor feedforward --critic recurrent", "--critic: can be recurrent only beside a recurrent actor"),
        ("--method identify --actor recurrent", "--actor: is for ObjectNet agents"),
        # These have no conflict, and get as far as the grid.
        ("--from shipped --actor recurrent --critic feedforward", "has no profiles"),
        ("--from shipped --method gdhp --critic recurrent", "has no profiles"),
    ],
)
def test_a_form_of_network_that_would_be_ignored_is_refused(write, tmp_path, capsys, options, words):
    bare = write("grid: pandapower:simple_four_bus_system", "bare.yaml")
    assert main(["train", str(bare), "--out", str(tmp_path / "mine.onnx"), *options.split()]) == 2
    assert words in capsys.readouterr().err


def test_training_that_diverges_stops_says_so_and_keeps_its_best(study, tmp_path, simulate):
    def wreck(training):
        if training.learner.updates == 30:
            next(training.actor.parameters()).data.fill_(torch.nan)

    trained = train([str(study)], tmp_path / "mine.onnx", Recipe(updates=1000), watch=wreck)
    assert "not finite" in trained.diverged
    assert np.isfinite(cost(simulate, study, agents(tmp_path / "mine.onnx")))


def other_format(content):
    model = onnx.load_from_string(content)
    (entry,) = (each for each in model.metadata_props if each.key == METADATA_KEY)
    entry.value = json.dumps(json.loads(entry.value) | {"format": 9})
    return model.SerializeToString()


def foreign(content):
    del (model := onnx.load_from_string(content)).metadata_props[:]
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: content[: len(content) // 2], "damaged"),
        (lambda content: content[:50_000] + bytes([content[50_000] ^ 1]) + content[50_001:], "checksum"),
        (lambda content: b"PK\x03\x04" + content, "not an ONNX file"),
        (other_format, "has format 9"),
        (foreign, "not one that `gridloop train` made"),
    ],
)
def test_a_model_of_another_format_or_a_damaged_one_is_refused_by_name(write, spoil, words):
    path = write(spoil(shipped_model()), "odd.onnx")
    with pytest.raises(cosim.InputError, match=f"odd.onnx: .*{words}"):
        cosim.load_scenario("rural-feeder", {"controller.model": str(path)})


def test_a_run_says_when_it_overlaps_the_training_or_has_another_period_or_nothing_to_control(simulate):
    def notes(grid=LV, period=None, **keys):
        return " ".join(simulate(grid, controller={"kind": "objectnet", "period": period}, **keys).summary["notes"])

    assert notes(time=NOON) == ""
    assert "overlap the model's training (2016-W33)" in notes(time={"start": "2016-08-14 23:00", "duration": "2h"})
    assert "period of 15min, and this run's is 30min" in notes(time=NOON, period="30min")
    assert "nothing to control" in notes("pandapower:case33bw")


def test_the_value_of_stored_energy_is_recorded_and_follows_the_sun(simulate):
    def value(start):
        result = simulate(time={"start": start, "duration": "1d"}, controller="objectnet", report=True)
        assert "value of stored energy" in (result.folder / "report.html").read_text()
        return wide(result, "storage.value_eur_per_kwh")[56]

    # At 14:00 a dark day's stored kWh will replace one at 0.30 or 0.40 EUR, and a sunny day's one at 0.08.
    assert value("2016-12-27").min() > 0.22 > 0.15 > value("2016-08-13").max()
