"""What a release stored still opens. Never write these files again: add one for each new format."""

import shutil

import pytest
from support import ROOT, wide

import cosim
from cosim.cli import main
from cosim.diagnosis.recorded import recorded_steps, world_of
from cosim.results.compare import largest_differences


def test_a_run_folder_of_format_1_opens_and_its_scenario_gives_the_same_results(tmp_path, simulate):
    shutil.unpack_archive(ROOT / "tests/stored/run-1.zip", tmp_path)
    stored = cosim.Result(tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    assert len(stored.table("bus")) == 16
    again = simulate(cosim.load_scenario(tmp_path / "scenario.yaml"))
    assert again.summary["cost_eur"]["total"] == pytest.approx(stored.summary["cost_eur"]["total"], abs=1e-6)
    assert all(difference.size < 1e-4 for difference in largest_differences(stored, again))
    steps = list(recorded_steps(stored, world_of(stored, {})))
    assert [step.seen["bus.vm_pu"].tolist() for step in steps[1:]] == wide(stored, "bus.vm_pu")[:-1].tolist()
