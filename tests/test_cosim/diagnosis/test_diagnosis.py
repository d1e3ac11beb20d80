import json

import numpy as np
import pandas as pd
import pytest
from support import LV, MV, NOON, resolved, scenario, wide

import cosim
from cosim.cli import main
from cosim.core.events import RunEvent
from cosim.diagnosis.fault_injection import sensor_noise
from cosim.diagnosis.replay import recorded_steps
from cosim.diagnosis.score import DiagnosisScore, score_warnings

SHORT = {"calibration": "12h"}
DAY = {"start": "2016-07-10 18:00", "duration": "26h"}
"""Calibrated at 06:00, 12 h in."""
LOAD_NOISE = {"kind": "load_noise"}


def noisy(grid=LV):
    return [LOAD_NOISE, *sensor_noise(resolved(grid))]


def found(folder, *kinds):
    events = pd.read_parquet(folder / "events").query("source == 'diagnosis'")
    return events[events.kind.isin(kinds)] if kinds else events


def about(result):
    return result.read_json("diagnosis.json")


@pytest.fixture(scope="module")
def example(simulate):
    return simulate(cosim.load_scenario("faulty-feeder"), report=True)


def test_each_fault_of_the_example_raises_one_alarm_that_names_it_and_one_clear(example):
    alarms = found(example.folder, "alarm")
    causes = [json.loads(detail)["cause"] for detail in alarms.detail]
    assert list(zip(alarms.target, alarms["index"], causes, strict=True)) == [
        ("bus", 5, "sensor"),
        ("load", 7, "sensor"),
        ("sgen", 2, "outage"),
        ("line", 4, "outage"),
        ("bus", 11, "sensor"),
        ("line", 2, "impedance"),
    ]
    faults = about(example)["faults"]
    assert len(found(example.folder, "clear")) == 5
    assert all(0 < fault["cleared"] - fault["end"] <= 8 for fault in faults[:5])
    figures = example.summary["diagnosis"]
    assert (figures["faults"], figures["detection_rate"], figures["false_alarms"]) == (6, 1.0, 0)
    page = (example.folder / "report.html").read_text()
    assert "of 6 visible faults named within 4 steps" in page and "Kohonen" in page


def test_the_examples_overloads_are_warned_of_half_an_hour_before(example):
    cost = example.table("cost").set_index("time")
    violation = cost.violation & (cost.unserved_eur == 0)
    onsets = violation.index[violation & ~violation.rolling(4, closed="left").max().fillna(0).astype(bool)]
    warnings = found(example.folder, "warning")
    ahead = [((onset - warnings.time).dt.total_seconds() / 60).between(30, 120).any() for onset in onsets]
    assert len(onsets) == example.summary["diagnosis"]["violations"] >= 3 and np.mean(ahead) >= 0.8
    assert set(warnings.target) == {"trafo"}


@pytest.mark.parametrize(("name", "controller"), [("ieee33-solar", "local"), ("ev-evenings", "balance")])
def test_with_exact_sensors_the_twin_agrees_with_the_simulated_grid(simulate, name, controller):
    lasting = [each for each in cosim.load_scenario(name).disturbances if each.at is None]
    keys = {"time.duration": "22h", "controller": controller, "diagnosis": SHORT, "disturbances": []}
    result = simulate(cosim.load_scenario(name, keys).model_copy(update={"disturbances": lasting}))
    assert result.summary["diagnosis"]["calibrated"] and result.table("diagnosis").sigmas.max() < 3


@pytest.mark.parametrize(
    ("fault", "cause", "controller"),
    [
        ({"kind": "sensor", "fault": "dropout", "target": "bus", "index": 0}, "sensor", "local"),
        (
            {"kind": "sensor", "fault": "stuck", "target": "sgen", "quantity": "p_mw", "index": 1, "value": 0},
            "sensor",
            "local",
        ),
        ({"kind": "sensor", "fault": "bias", "target": "load", "index": 7, "value": 500}, "sensor", "local"),
        (
            {"kind": "sensor", "fault": "bias", "target": "ext_grid", "quantity": "vm_pu", "index": 0, "value": 0.03},
            "sensor",
            "local",
        ),
        ({"kind": "outage", "target": "trafo", "index": 0, "reported": False}, "outage", "local"),
        ({"kind": "outage", "target": "storage", "index": 0, "reported": False}, "outage", "balance"),
        ({"kind": "actuator", "fault": "stuck", "target": "sgen", "index": 1}, "actuator", "local"),
        ({"kind": "degrade", "target": "storage", "index": 0, "capacity": 0.5}, "capacity", "balance"),
    ],
)
def test_a_fault_is_told_from_those_that_look_like_it(simulate, fault, cause, controller):
    disturbances = [*noisy(), fault | {"at": "15h", "duration": "2h"}]
    result = simulate(time=DAY | {"duration": "19h"}, disturbances=disturbances, controller=controller, diagnosis=SHORT)
    [alarm] = about(result)["alarms"]
    assert (alarm["target"], alarm["index"], alarm["cause"]) == (fault["target"], fault["index"], cause)
    assert alarm.get("quantity") == about(result)["faults"][0]["quantity"] and alarm["start"] <= 15 * 4 + 4


def with_few_sensors(simulate, *more):
    """Only the buses 0 and 4, at the transformer, have a voltage sensor. Line 4 feeds the buses 3, 10 and 11."""
    silent = [
        {"kind": "sensor", "fault": "dropout", "target": "bus", "index": [1, 2, 3, *range(5, 15)]},
        {"kind": "sensor", "fault": "dropout", "target": "line"},
    ]
    time = DAY | {"duration": "19h"}
    return simulate(time=time, disturbances=[*silent, *more], controller="local", diagnosis=SHORT)


@pytest.mark.parametrize(
    "more",
    [[], [{"kind": "sensor", "fault": "dropout", "target": "line", "quantity": "pl_mw"}]],
    ids=["sensors of losses", "no sensors on lines"],
)
def test_an_island_with_few_sensors_raises_one_alarm_for_its_line(simulate, more):
    outage = {"kind": "outage", "target": "line", "index": 4, "at": "15h", "duration": "2h", "reported": False}
    result = with_few_sensors(simulate, *more, outage)
    [alarm] = about(result)["alarms"]
    assert (alarm["cause"], alarm["target"], alarm["index"]) == ("outage", "line", 4) and alarm["end"] <= 17 * 4 + 3
    assert result.summary["diagnosis"]["detection_rate"] == 1


@pytest.mark.parametrize(
    ("fault", "detail", "rate"),
    [
        ({"kind": "outage", "reported": False}, {"cause": "outage"}, 1),
        ({"kind": "outage", "reported": False}, {"cause": "sensor", "quantity": "pl_mw"}, 0),
        ({"kind": "sensor", "fault": "stuck", "value": 99}, {"cause": "sensor", "quantity": "loading_percent"}, 1),
        ({"kind": "sensor", "fault": "stuck", "value": 99}, {"cause": "sensor", "quantity": "pl_mw"}, 0),
        ({"kind": "sensor", "fault": "stuck", "value": 99}, {"cause": "unknown"}, 0),
        ({"kind": "degrade", "impedance": 3}, {"cause": "impedance"}, 1),
        ({"kind": "degrade", "impedance": 3}, {"cause": "sensor", "quantity": "pl_mw"}, 0),
    ],
)
def test_only_an_alarm_with_the_right_cause_detects_a_fault(simulate, fault, detail, rate):
    made = resolved(time=NOON, disturbances=[fault | {"target": "line", "index": 4, "at": "15min"}])
    score = DiagnosisScore(made)
    findings = {
        0: [RunEvent(0, "diagnosis", "calibrated")],
        2: [RunEvent(0, "diagnosis", "alarm", "line", 4, json.dumps(detail))],
    }
    for step in recorded_steps(simulate(made.scenario), made):
        score.add_step(step.conditions, step.previous, step.seen, findings.get(step.conditions.step, []))
    figures = score.summary()
    assert (figures["faults"], figures["detection_rate"], figures["false_alarms"]) == (1, rate, 1 - rate)


def test_what_is_reported_or_is_no_fault_raises_no_alarm(simulate):
    harmless = [
        {"kind": "outage", "target": "line", "index": 4, "at": "14h", "duration": "1h"},
        {"kind": "outage", "target": "sgen", "index": 1, "at": "16h", "duration": "1h"},
        {"kind": "step", "target": "load", "scale": 3, "at": "17h", "duration": "1h"},
        {"kind": "voltage_sag", "depth": 0.06, "at": "19h", "duration": "1h"},
        {"kind": "clouds", "depth": 0.9, "at": "18h", "duration": "30min"},
    ]
    result = simulate(time=DAY, disturbances=noisy() + harmless, controller="objectnet", diagnosis=SHORT)
    assert result.summary["diagnosis"]["calibrated"] and not about(result)["alarms"]
    assert (result.table("diagnosis").novelty[14 * 4 + 1 : 15 * 4] > 1).all()


def seeing(write, key, row):
    source = (
        "from agents import *\nclass Sees(Controller):\n  forecasts = ()\n"
        "  def step(self, state, observation, inbox):\n"
        f"    return Decision(events=[Event('saw', detail=str(observation[{key!r}][{row}]))])\n"
    )
    return f"{write(source, 'sees.py')}:Sees"


def saw(result):
    return result.table("events").query("kind == 'saw'").detail.astype(float).to_numpy()


def test_the_controller_is_given_a_prediction_in_place_of_a_faulty_reading(simulate, write):
    bias = {"kind": "sensor", "fault": "bias", "target": "bus", "index": 5, "value": 0.04, "at": "14h"}
    keys = {
        "time": DAY | {"duration": "18h"},
        "disturbances": [*noisy(), bias],
        "controller": seeing(write, "bus.vm_pu", 5),
    }
    mended, raw = (simulate(**keys, diagnosis=SHORT | {"replace": replace}) for replace in (True, False))
    true = wide(raw, "bus.vm_pu")[55:-1, 5]
    assert np.abs(saw(mended)[56:] - true).max() < 0.004 and (saw(raw)[56:] - true).min() > 0.025


def test_a_switching_that_is_only_half_reported_is_recovered_for_the_controller(simulate, write):
    grid = resolved(MV).grid
    circuit = grid.circuit
    tie = int(np.flatnonzero(~grid.switch.closed & (circuit.switch_branch >= 0))[0])
    beside = np.flatnonzero(np.isin(circuit.ends, circuit.ends[circuit.switch_branch[tie]]).any(axis=1))
    opened = int(
        np.flatnonzero(np.isin(circuit.switch_branch, beside) & (circuit.switch_branch != circuit.switch_branch[tie]))[
            0
        ]
    )
    tie_index, opened_index = grid.switch.index[[tie, opened]].tolist()
    moves = [{"kind": "switch", "index": index, "at": "13h"} for index in (tie_index, opened_index)]
    silent = {"kind": "sensor", "fault": "dropout", "target": "switch", "index": tie_index, "at": "12h 30min"}
    state = [*set(grid.switch.index[~grid.switch.closed].tolist()) ^ {tie_index, opened_index}]
    keys = {"time": DAY | {"duration": "15h"}, "controller": seeing(write, "switch.closed", tie)}

    recalled = simulate(
        MV, **keys, disturbances=[*noisy(MV), *moves, silent], diagnosis=SHORT | {"switching_states": [state]}
    )
    assert saw(recalled)[51:].tolist() == [0] + [1] * 8
    assert [(each["target"], each["index"]) for each in about(recalled)["alarms"]] == [("switch", tie_index)]

    measured = simulate(
        MV, **keys, disturbances=[*noisy(MV), *(move | {"reported": False} for move in moves)], diagnosis=SHORT
    )
    assert saw(measured)[-4:].tolist() == [1] * 4
    assert measured.summary["diagnosis"]["detection_rate"] == 1 and measured.summary["diagnosis"]["false_alarms"] == 0


def test_a_run_folder_gives_the_alarms_that_a_live_diagnosis_does(simulate, tmp_path, capsys):
    faults = [
        {"kind": "sensor", "fault": "stuck", "target": "bus", "index": 3, "at": "14h", "duration": "2h"},
        {"kind": "outage", "target": "sgen", "index": 1, "reported": False, "at": "17h", "duration": "2h"},
    ]
    keys = {
        "time": DAY | {"duration": "22h"},
        "disturbances": noisy() + faults,
        "controller": "balance",
        "network": {"loss": 0.3},
    }
    plain, live = simulate(**keys), simulate(**keys, diagnosis=SHORT | {"replace": False})
    assert plain.summary["digest"] == live.summary["digest"]
    assert main(["diagnose", str(plain.folder), "--set", "diagnosis.calibration=12h"]) == 0
    assert "Visible faults" in capsys.readouterr().out and len(found(live.folder, "alarm")) == 2
    pd.testing.assert_frame_equal(
        found(plain.folder / "diagnosed").reset_index(drop=True), found(live.folder).reset_index(drop=True)
    )
    assert main(["report", str(plain.folder / "diagnosed")]) == 0

    with pytest.raises(cosim.InputError, match="never overwritten"):
        cosim.diagnose(live.folder, plain.folder / "diagnosed")
    with pytest.raises(cosim.InputError, match=r"96 healthy steps \(1d\), and the run has only 88"):
        cosim.diagnose(plain.folder, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_too_little_healthy_data_is_said(simulate):
    dark = {"kind": "outage", "target": "line", "index": 4, "reported": False, "at": "5h"}
    result = simulate(time=DAY | {"duration": "14h"}, disturbances=[dark], diagnosis=SHORT, report=True)
    assert not result.summary["diagnosis"]["calibrated"] and found(result.folder, "alarm", "calibrated").empty
    assert "had 20 of the 48 healthy steps" in result.summary["notes"][-1]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("grid: andes:kundur\ndiagnosis: true", "diagnosis: does not work on"),
        (f"grid: {LV}\ndiagnosis: Yes", "lengthen the run"),
        (f"grid: {LV}\ntime: {{duration: 2d}}\ndiagnosis: {{switching_states: [[99]]}}", "the grid has no switch 99"),
        (f"grid: {LV}\ntime: {{duration: 2d}}\ndiagnosis: {{model: study.yaml}}", "damaged, or not a .json model"),
        (f"grid: {LV}\ndisturbances: [{{kind: sensor, fault: bias, value: 1, target: switch}}]", "open or closed"),
    ],
)
def test_what_diagnosis_cannot_do_is_named_before_the_run(write, keys, words):
    with pytest.raises(cosim.InputError, match=words):
        cosim.load_scenario(write(keys))


def test_a_warning_counts_only_if_it_is_early_and_comes_true():
    violations = [[10, 14], [30, 32], [50, 52]]
    warnings = [[7, 15], [29, 33], [40, 43], [51, 54], [59, 60]]
    figures = score_warnings(warnings, violations, 900_000, 60)
    assert figures == {"violations": 3, "warned_rate": 1 / 3, "warnings": 3, "false_warnings": 1}


def test_a_trained_diagnoser_can_be_used(write, tmp_path, simulate, monkeypatch):
    from agents.diagnosis.model import open_parts
    from cosim.training import diagnoser as training

    monkeypatch.setattr(training, "DAYS", 1.25)
    source, model = write(f"grid: {LV}\ncontroller: local"), tmp_path / "own.json"
    assert main(["train", str(source), "--method", "diagnosis", "--out", str(model), "--minutes", "1"]) == 2
    assert (
        main(["train", str(source), "--method", "diagnosis", "--out", str(model), "--episodes", "1", "--updates", "5"])
        == 0
    )
    assert all(open_parts(model.read_bytes())[part]["bus.out"].any() for part in ("predictor", "classifier"))
    made = scenario(time=DAY | {"duration": "13h"}, diagnosis=SHORT | {"model": str(model)})
    assert simulate(made).summary["diagnosis"]["calibrated"]


@pytest.mark.parametrize(("at", "counted"), [("705min", 0), ("12h", 1)])
def test_a_fault_counts_from_the_step_in_which_calibration_ends(simulate, at, counted):
    bias = {"kind": "sensor", "fault": "bias", "target": "bus", "index": 2, "value": 0.04, "at": at}
    keys = {"time": {"duration": "14h"}, "diagnosis": {"calibration": "12h"}, "disturbances": [bias]}
    assert simulate("pandapower:simple_four_bus_system", **keys).summary["diagnosis"]["faults"] == counted
