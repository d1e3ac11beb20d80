"""Every notebook in examples/notebooks runs from top to bottom in a Jupyter kernel."""

import nbformat
import pytest
from notebooks import executed
from support import ROOT

NOTEBOOKS = sorted((ROOT / "examples" / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_a_table_and_a_figure(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells), "clear the outputs before a commit"
    outputs = [output for cell in executed(notebook, tmp_path).cells for output in cell.get("outputs", ())]
    shown = {kind for output in outputs for kind in output.get("data", ())}
    assert "text/html" in shown and shown & {"image/png", "image/svg+xml"}
    assert not [output.text for output in outputs if output.get("name") == "stderr" and "Warning" in output.text]
