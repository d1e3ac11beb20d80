import pytest

from cosim.core.errors import InputError
from cosim.training.diagnoser import train


def test_training_the_diagnoser_on_a_dynamic_grid_names_the_cause(tmp_path):
    (scenario := tmp_path / "kundur.yaml").write_text("grid: andes:kundur\n")
    with pytest.raises(InputError, match="diagnosis does not work on a dynamic grid"):
        train([scenario], tmp_path / "model.json", {})
