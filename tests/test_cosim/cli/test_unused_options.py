import pytest

from cosim.batch.driver import run_study
from cosim.batch.study import Study
from cosim.cli import main
from cosim.core.errors import InputError


@pytest.mark.parametrize(("option", "value"), [("--seed", "3"), ("--controller", "local"), ("--transport", "zmq")])
def test_checking_a_study_refuses_the_options_of_a_scenario(tmp_path, capsys, option, value):
    (study := tmp_path / "study.yaml").write_text("scenario: rural-feeder\n")
    assert main(["check", str(study), option, value]) == 2
    assert f"{option}: is for a scenario" in capsys.readouterr().err


def test_expert_days_are_refused_without_cloning(tmp_path, capsys):
    assert main(["train", "rural-feeder", "--expert-days", "2", "--out", str(tmp_path / "model.onnx")]) == 2
    assert "--expert-days: is for --method clone" in capsys.readouterr().err


def test_a_certificate_is_refused_without_a_scheduler(tmp_path):
    with pytest.raises(InputError, match="--tls: is for a Dask cluster"):
        run_study(Study(scenario=["rural-feeder"]), tmp_path / "out", tls="cluster.pem")
    assert not (tmp_path / "out").exists()
