import json

import jsonschema
import pytest
from support import ROOT

import cosim
from cosim.batch.study import is_study
from cosim.scenario.document import parse_document, read_document
from cosim.scenario.examples import examples
from cosim.scenario.loading import dump_scenario
from cosim.scenario.reference import json_schema, reference_page


def test_the_generated_files_are_current():
    remedy = "run: make reference"
    assert json.loads((ROOT / "docs/scenario.schema.json").read_text()) == json_schema(), remedy
    assert (ROOT / "docs/reference.md").read_text("utf-8").strip() == reference_page().strip(), remedy


@pytest.mark.parametrize("name", [name for name in examples() if not is_study(name)])
def test_each_example_fits_the_schema_runs_and_marks_its_disturbances(simulate, name):
    jsonschema.validate(read_document(examples()[name], name).data, json_schema())
    dynamic = read_document(examples()[name], name).data["grid"].startswith("andes:")
    scenario = cosim.load_scenario(
        name, {"controller": "avr", "time.duration": "3s"} if dynamic else {"controller": "local"}
    )
    jsonschema.validate(parse_document(dump_scenario(scenario), name).data, json_schema())
    result = simulate(scenario, report=True)
    kinds = {each.kind for each in scenario.disturbances}
    assert result.summary["steps_diverged"] == 0
    assert set(result.table("events").query("source == 'disturbance'").kind) == kinds
    page = (result.folder / "report.html").read_text()
    assert all(f'"{kind.replace("_", " ")}":[[' in page for kind in kinds)


@pytest.mark.parametrize(
    "wrong",
    [{"controler": "local"}, {"disturbances": [{"kind": "clouds", "depth": 2}]}, {"disturbances": [{"kind": "cloud"}]}],
)
def test_the_schema_refuses_what_the_loader_refuses(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"grid": "pandapower:case9", **wrong}, json_schema())
