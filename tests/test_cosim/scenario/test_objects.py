"""Python objects in a scenario or a study give the same run as the files that hold them."""

import copy
import shutil
from datetime import UTC, datetime, timedelta

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest
from support import gridloop, wide

import cosim
from agents import Controller, Decision

TIMES = pd.date_range("2024-06-01", periods=8, freq="15min", tz="Europe/Berlin")
LOAD_KW = pd.Series(np.linspace(5, 40, 8), TIMES, name="p_kw")


class Charges(Controller):
    def __init__(self, area, p_mw=0.001):
        super().__init__(area)
        self.p_mw = 2 * p_mw

    def step(self, state, observation, inbox):
        return Decision(setpoints={"storage.p_mw": self.p_mw})


@pytest.fixture(scope="module")
def net():
    net = pandapower.networks.simple_four_bus_system()
    for bus in (2, 3):
        pp.create_storage(net, bus, 0, 0.1, sn_mva=0.01, soc_percent=50, min_p_mw=-0.01, max_p_mw=0.01)
    net.storage["controllable"] = True
    return net


def keys_of(net):
    return {
        "grid": net,
        "seed": np.int64(3),
        "time": {"start": TIMES[0], "duration": timedelta(hours=2), "step": np.timedelta64(15, "m")},
        "profiles": [{"target": "load", "index": net.load.index[:1], "data": LOAD_KW}],
        "disturbances": [
            {"kind": "load_noise", "index": np.array([1]), "sigma": np.float32(0.1), "tau": pd.Timedelta("1h")}
        ],
        "objective": {"vm_pu": (0.9, 1.1)},
        "controller": {"kind": Charges, "params": {"p_mw": np.array([0.001, 0.002])}},
    }


@pytest.fixture(scope="module")
def result(net, tmp_path_factory):
    return cosim.run(keys_of(net), tmp_path_factory.mktemp("objects") / "run", report=False)


def test_objects_give_the_run_of_their_files(net, result, write, tmp_path):
    np.testing.assert_allclose(wide(result, "load.p_mw")[:, 0], LOAD_KW / 1000)
    np.testing.assert_allclose(wide(result, "storage.p_mw"), [[0.002, 0.004]] * 8)
    pp.to_json(net, str(tmp_path / "grid.json"))
    LOAD_KW.to_frame().to_parquet(tmp_path / "load.parquet")
    np.save(tmp_path / "p.npy", [0.001, 0.002])
    text = f"""
        grid: grid.json
        seed: 3
        time: {{start: 2024-06-01 00:00, duration: 2h}}
        profiles: [{{target: load, index: 0, file: load.parquet}}]
        disturbances: [{{kind: load_noise, index: 1, sigma: 0.1, tau: 1h}}]
        objective: {{vm_pu: [0.9, 1.1]}}
        controller: {{kind: '{__file__}:Charges', params: {{p_mw: {{npy: p.npy}}}}}}"""
    assert cosim.run(write(text), tmp_path / "run", report=False).summary["digest"] == result.summary["digest"]


def test_the_folder_runs_again_from_a_shell_with_its_agent_in_another_process(result, tmp_path):
    shutil.copytree(result.folder, tmp_path / "moved")
    listed = tmp_path / "moved" / "inputs.json"
    listed.write_text(listed.read_text().replace("gridloop-objects", "gone"))
    done = gridloop("run", "moved/scenario.yaml", "--transport", "zmq", "--out", "again", cwd=tmp_path)
    assert done.returncode == 0 and "Note" not in done.stdout, done.stderr + done.stdout
    assert cosim.Result(tmp_path / "again").summary["digest"] == result.summary["digest"]


def test_the_objects_are_only_read_and_are_taken_as_they_are_at_the_call(net, tmp_path):
    keys = keys_of(own := copy.deepcopy(net))
    pp.runpp(own, numba=False)
    before, series = pp.to_json(own), LOAD_KW.copy()
    scenario = cosim.load_scenario(keys, {"add": [{"kind": "pv", "buses": [2], "p_mw": 0.01, "profile": "none"}]})
    assert pp.to_json(own) == before and LOAD_KW.equals(series)
    assert keys["profiles"][0].keys() == {"target", "index", "data"} and keys["controller"]["kind"] is Charges
    assert keys.keys() == keys_of(net).keys()
    assert scenario.grid == cosim.load_scenario(keys_of(net)).grid, "a power flow's results are no input"
    own.load.loc[1, "p_mw"] *= 2
    quiet = {"disturbances": []}
    runs = [cosim.run(cosim.load_scenario(each, quiet), tmp_path / "run", report=False) for each in (scenario, keys)]
    assert [wide(run, "load.p_mw")[0, 1] for run in runs] == pytest.approx([0.03, 0.06])
    assert [run.folder.name for run in runs] == ["run-earlier-1", "run"]
    assert "The earlier run in run was moved to run-earlier-1." in runs[1].summary["notes"]


def test_a_folder_with_other_content_or_with_the_inputs_is_never_moved(result, net, tmp_path):
    (tmp_path / "thesis.tex").write_text("kept")
    with pytest.raises(cosim.InputError, match="already in use"):
        cosim.run({"grid": net}, tmp_path)
    with pytest.raises(cosim.InputError, match="holds this run's inputs"):
        cosim.run(result.folder / "scenario.yaml", result.folder)
    assert (tmp_path / "thesis.tex").exists() and result.folder.name == "run"


@pytest.mark.parametrize(
    "data",
    [
        LOAD_KW.tz_localize(None),
        LOAD_KW.tz_convert(UTC).rename(None),
        LOAD_KW.tz_localize(None).to_period(),
        LOAD_KW.rename_axis("time").reset_index(),
        LOAD_KW.astype("Float64").to_frame(0),
    ],
    ids=["naive", "unnamed", "periods", "time column", "nullable"],
)
def test_a_series_is_read_in_each_of_its_usual_forms(net, data, tmp_path):
    profile = {"target": "load", "index": 0, "unit": "kW", "data": data}
    run = cosim.run(
        {"grid": net, "time": {"start": datetime(2024, 6, 1)}, "profiles": [profile]}, tmp_path, report=False
    )
    np.testing.assert_allclose(wide(run, "load.p_mw")[:, 0], LOAD_KW / 1000)


def test_columns_are_matched_by_index_only_where_no_other_reading_is_possible(net, tmp_path):
    def loads_kw(columns, **keys):
        data = pd.DataFrame(np.outer(LOAD_KW, [1, 2]), TIMES, columns)
        profile = {"target": "load", "unit": "kW", "data": data, **keys}
        added = {"kind": "charger", "buses": 3, "p_mw": 0.011, "cars": {"probability": 0}}
        scenario = {"grid": net, "time": {"start": TIMES[0]}, "profiles": [profile], "add": [added]}
        return 1000 * wide(cosim.run(scenario, tmp_path / "run", report=False), "load.p_mw")[0, :3]

    net = copy.deepcopy(net)
    pp.create_load(net, 3, 0.001)
    assert loads_kw([1, 0]) == pytest.approx([10, 5, 1])
    assert loads_kw([2, 1], index=[1, 2]) == pytest.approx([30, 10, 5])
    with pytest.raises(cosim.InputError, match="no column has the name of a load"):
        loads_kw([1, 2])


def test_a_study_varies_objects_on_two_workers_and_keeps_its_runs(net, result, tmp_path):
    def peak_kw(run):
        return 1000 * run.table("load").query("index == 0").p_mw.max()

    study = {
        "scenario": keys_of(net),
        "vary": {"controller": [keys_of(net)["controller"], "none"], "profiles.0.data": [LOAD_KW, 2 * LOAD_KW]},
        "seeds": np.arange(3, 4),
        "metrics": [peak_kw],
    }
    rows = cosim.run_study(study, tmp_path, workers=2).table()
    assert list(rows.status) == ["ok"] * 4 and rows.digest[0] == result.summary["digest"]
    assert list(rows["metrics.peak_kw"]) == pytest.approx([40, 80, 40, 80])
    assert "gridloop-objects" not in rows[["label", "controller", "profiles.0.file"]].to_csv()
    again = cosim.run(tmp_path / "runs" / rows.run[1] / "scenario.yaml", tmp_path / "again", report=False)
    assert again.summary["digest"] == rows.digest[1]
    cosim.run_study(study, tmp_path, progress=lambda *_: pytest.fail("a run was repeated"))


WRONG = [
    (lambda net: cosim.run(42), "scenario: got a value of type int"),
    (lambda net: cosim.run(net), '{"grid": net}'),
    (lambda net: cosim.run("rural-feder"), 'did you mean "rural-feeder"'),
    (lambda net: cosim.run("rural-feeder", {"seed": 1}), "out: got a value of type dict"),
    (lambda net: cosim.run("rural-feeder", progress=True), "progress"),
    (lambda net: cosim.run({}), "grid: is required"),
    (lambda net: cosim.run({"grid": net.bus}), "grid: a DataFrame"),
    (lambda net: cosim.run({"grid": net, "controler": "none"}), 'did you mean "controller"'),
    (lambda net: cosim.run({"grid": net, "controller": dict}), "dict is not a controller"),
    (lambda net: cosim.run({"grid": net, "controller": Charges(None)}), "give the class Charges itself"),
    (lambda net: cosim.run({"grid": net, "time": {"step": timedelta(microseconds=5)}}), "time.step: .* milliseconds"),
    (lambda net: cosim.run({"grid": net, "time": {"start": pd.NaT}}), "time.start: is NaT"),
    (lambda net: cosim.run({"grid": net, "profiles": [{"data": np.ones(4)}]}), r"profiles\[0\].data: .* Series"),
    (lambda net: cosim.run({"grid": net, "profiles": [{"data": pd.Series([1.0])}]}), "index has no dates"),
    (lambda net: cosim.run({"grid": net, "profiles": [{"data": LOAD_KW, "file": "a.csv"}]}), "keep one"),
    (lambda net: cosim.run({"grid": net, "controller": {"params": {"a": {"npy": __file__}}}}), "holds no array"),
    (lambda net: cosim.run({"scenario": "rural-feeder"}), "run_study"),
    (lambda net: cosim.load_scenario("rural-feeder", ["seed=1"]), "overrides"),
    (lambda net: cosim.run_study({"grid": net}), 'no key "scenario"'),
    (lambda net: cosim.run_study(None), "study: got None"),
    (lambda net: cosim.run_study({"scenario": {"grid": net}}, workers=0), "workers"),
    (lambda net: cosim.check_controller(Charges(None)), "controller: got a value of type Charges"),
    (lambda net: cosim.Result(None), "folder: got None"),
    (lambda net: cosim.StudyResult(3), "folder"),
]


@pytest.mark.parametrize(("call", "words"), WRONG, ids=[words for _, words in WRONG])
def test_a_wrong_argument_is_an_input_error_and_writes_nothing(net, call, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cosim.InputError, match=words):
        call(net)
    assert not any(tmp_path.iterdir())
