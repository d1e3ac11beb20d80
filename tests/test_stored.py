"""What a release stored still opens. Never write these files again: add one for each new format."""

import shutil

import pytest
from support import ROOT, wide

import cosim
from cosim.cli import main
from cosim.diagnosis.replay import recorded_steps, scenario_of_run
from cosim.experience import repository
from cosim.results.compare import largest_differences


def unpacked(name, folder):
    shutil.unpack_archive(ROOT / f"tests/stored/{name}.zip", folder / name)
    return folder / name


def test_a_run_folder_of_format_1_opens_and_its_scenario_gives_the_same_results(tmp_path, simulate):
    stored = cosim.Result(folder := unpacked("run-1", tmp_path))
    assert main(["report", str(folder)]) == 0
    assert len(stored.table("bus")) == 16
    again = simulate(cosim.load_scenario(folder / "scenario.yaml"))
    assert again.summary["cost_eur"]["total"] == pytest.approx(stored.summary["cost_eur"]["total"], abs=1e-6)
    assert all(difference.size < 1e-4 for difference in largest_differences(stored, again))
    steps = list(recorded_steps(stored, scenario_of_run(stored, {})))
    assert [step.seen["bus.vm_pu"].tolist() for step in steps[1:]] == wide(stored, "bus.vm_pu")[:-1].tolist()


def test_a_lab_recording_of_format_1_replays(tmp_path):
    stored = cosim.Result(unpacked("recording-1", tmp_path))
    assert wide(stored, "sgen.q_mvar").any()
    again = cosim.replay(stored.folder, tmp_path / "again", report=False)
    assert all(difference.size < 1e-6 for difference in largest_differences(stored, again))


def test_a_lab_recording_of_release_0_3_0_replays_within_the_rounding_that_it_names(tmp_path, capsys):
    stored = cosim.Result(unpacked("recording-0.3.0", tmp_path))
    # The battery's output was measured, and a PLC held the second inverter's reactive power at 0.
    assert wide(stored, "storage.p_mw").any() and wide(stored, "sgen.q_mvar").any(axis=0).tolist() == [True, False]
    assert main(["hil", "replay", str(stored.folder), "--out", str(tmp_path / "again")]) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "of gridloop 0.3.0. Since 0.4.0, a step is solved by compiled code" in said and "under 1e-6 pu" in said
    assert "safety step" not in said
    again = cosim.Result(tmp_path / "again")
    for key in ("bus.vm_pu", "storage.p_mw", "sgen.q_mvar"):
        assert wide(again, key) == pytest.approx(wide(stored, key), abs=1e-6)


def test_a_study_of_format_1_opens(tmp_path):
    assert main(["report", str(folder := unpacked("study-1", tmp_path))]) == 0
    assert cosim.StudyResult(folder).table().label.tolist() == ["none", "none", "local", "local"]


def test_a_diagnosis_of_format_1_is_reported(tmp_path):
    assert main(["report", str(folder := unpacked("diagnosis-1", tmp_path))]) == 0
    assert "bus 2" in (folder / "report.html").read_text().partition("<h2>Diagnosis")[2].partition("<h2>Details")[0]


@pytest.mark.parametrize(("kind", "swing"), [("pss", 0.008581), ("ctrnn", 0.008635), ("dhp", 0.005872)])
def test_a_generator_model_of_format_1_acts_as_it_did(tmp_path, simulate, kind, swing):
    controller = {"kind": kind, "model": str(unpacked("generators-1", tmp_path) / f"{kind}.json")}
    result = simulate(cosim.load_scenario("two-area-fault", {"controller": controller, "time.duration": "2s"}))
    assert result.summary["dynamics"]["swing_hz2_s"] == pytest.approx(swing, rel=1e-3)


def test_a_repository_of_format_1_opens(tmp_path):
    contents = repository.read([str(unpacked("repository-1", tmp_path))])
    assert ([entry.controller.kind for entry in contents.entries.values()], contents.skipped) == (["balance"], [])
