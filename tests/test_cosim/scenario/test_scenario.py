import pytest
from support import LV, gridloop

import cosim
from cosim.scenario.loading import dump_scenario

HEAD = f"grid: {LV}\n"


def problems(path, overrides=None):
    with pytest.raises(cosim.InputError) as caught:
        cosim.load_scenario(path, overrides)
    return [str(problem).removeprefix(str(path)) for problem in caught.value.problems]


def test_every_problem_is_listed_with_file_line_key_and_remedy(write):
    path = write(
        f"{HEAD}seed: 1\nseed: 2\n"
        "time: {start: 2019-03-31 02:30, duration: 1d}\n"
        "disturbances:\n"
        "  - {kind: cloud}\n"
        "  - {kind: load_noise, index: 40, sigmaa: 0.1}\n"
        "  - {kind: clouds, depth: 7}\n"
        "controler: {kind: local}\n"
        "expect: {violation: {max: 0}}\n"
    )
    done = gridloop("run", path.name, cwd=path.parent)
    assert done.returncode == 2
    assert done.stderr.splitlines() == [
        "study.yaml:3  seed: repeated key, first on line 2; keep one",
        "study.yaml:4  time.start: 2019-03-31 02:30 is skipped or repeated by a clock change in Europe/Berlin; "
        "add the offset, as in 2019-03-31 02:30+01:00",
        "study.yaml:6  disturbances[0].kind: there is no disturbance 'cloud'; did you mean \"clouds\"?",
        'study.yaml:7  disturbances[1].sigmaa: unknown key; did you mean "sigma"?',
        "study.yaml:7  disturbances[1].index: the grid has no load 40 (its loads are 0 to 27)",
        "study.yaml:8  disturbances[2].depth: got 7, but it should be less than or equal to 1",
        'study.yaml:9  controler: unknown key; did you mean "controller"?',
        'study.yaml:10  expect.violation: the summary has no such number; did you mean "violation_share"?',
    ]
    assert not (path.parent / "runs").exists()


def test_yamls_surprises_do_not_reach_the_user(write):
    text = f"{HEAD}name: no\nseed: 010\nforecast: {{error: 1e-3}}\n"
    text += "objective:\n  import_eur_per_kwh: {6:00: 0.3, 22:00: 2e-1}\n"
    scenario = cosim.load_scenario(write(text))
    assert (scenario.name, scenario.seed, scenario.forecast.error) == ("no", 10, 0.001)
    assert scenario.objective.import_eur_per_kwh == {"06:00": 0.3, "22:00": 0.2}
    written = dump_scenario(scenario)
    assert "'22:00'" in written
    assert "'no'" in written
    assert cosim.load_scenario(write(written)).model_dump() == scenario.model_dump()


@pytest.mark.parametrize(
    "time",
    [
        "{start: 2016-08-13, duration: 90min}",
        "{start: 2016-08-13T00:00:00, duration: 1.5h}",
        "{start: 13.08.2016 00:00, duration: 1h 30min}",
        "{start: 13 Aug 2016, duration: 90 Minutes, zone: europe/berlin}",
        "{start: 8/13/2016, duration: 5400s}",
    ],
)
def test_times_are_read_as_people_type_them(write, time):
    scenario = cosim.load_scenario(write(f"{HEAD}time: {time}\n".replace("\n", "\r\n").encode("utf-8-sig")))
    assert (str(scenario.time.start), scenario.time.duration) == ("2016-08-13 00:00:00", 5400)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time: {duration: 7}", "write a number and a unit"),
        ("time: {duration: 20min}", "not a whole number of steps of 15min"),
        ("time: {start: 01/02/2016}", "not one clear date and time"),
        ("time: {start: 2016-03-27 02:30}", "skipped or repeated by a clock change"),
        ("time: {zone: Berlin}", "Europe/Berlin"),
        ("time: {step: 1ms, duration: 300d}", "past the limit"),
        ("forecast: {error: 0,15}", "write decimals with a point"),
        ("forecast: {error: .nan}", "finite"),
        ("controller: {kind: mine.py:Mine}", "there is no file"),
        ("controller: {kind: balance, period: 20min}", "whole number of steps"),
        ("controller: {kind: balance, params: {gain: 2}}", "no such parameter"),
        ("controller: {kind: objectnet, agents: 16}", "only 15 buses"),
        ("controller: {kind: objectnet, model: study.yaml}", "study.yaml: it is damaged, or not an ONNX file"),
        ("controller: {transport: zeromq}", 'did you mean "zmq"'),
        ("disturbances: [{kind: clouds, rate: 6/d}]", "has a `rate` but no `duration`"),
        ("disturbances: [{kind: clouds, at: 2015-01-01}]", "is before the run"),
        ("disturbances: [{kind: clouds, depth: {uniform: [0.9, 0.1]}}]", "{uniform: [low, high]}"),
        ("disturbances: {kind: clouds}", "expected a list"),
        ("objective: {vm_pu: [1.1, 0.9]}", "lower and upper limit"),
        ("name:\u00a0mine\nseed: 1", "no-break spaces"),
        ("version: 2", "reads version 1"),
        ("time:\n\tstep: 1h", "indent with spaces"),
        ("name: !!python/object/apply:os.getcwd []", "expected text"),
    ],
)
def test_a_wrong_value_is_named_with_its_line(write, text, words):
    (problem,) = problems(write(f"{HEAD}{text}\n"))
    assert problem.startswith((":2  ", ":3  "))
    assert words in problem


def test_a_run_may_go_past_the_year_of_the_grids_own_profiles(simulate, write):
    scenario = cosim.load_scenario(write(f"{HEAD}time: {{start: 2016-12-31, duration: 2d}}\ncontroller: local\n"))
    load_mw = simulate(scenario).table("load").query("index == 0").p_mw.to_numpy()
    assert len(load_mw) == 192 and load_mw.min() > 0 and len(set(load_mw[96:])) > 24


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ("simbench:1-LV-rural1-2-sw", '"1-LV-rural1--2-sw"'),
        ("pandapower:case33", '"case33bw"'),
        ("simbnech:x", '"simbench"'),
    ],
)
def test_a_misspelt_grid_gets_a_suggestion(write, grid, words):
    assert words in problems(write(f"grid: {grid}"))[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: " + "[" * 5000, "nested deeper"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k}, ' * 9}]\n" for k in range(9)), "aliases expand"),
        ("a: &a [*a]", "aliases expand"),
        ("#" * 300_000, "larger than the limit"),
        ("", "keys with values"),
        ("name: Süd".encode("cp1252"), "save it as UTF-8"),
    ],
    ids=range(6),
)
def test_a_file_past_the_limits_is_refused(write, text, words):
    assert words in problems(write(text))[0]


def test_set_reaches_into_lists_and_is_blamed_for_its_own_mistakes():
    scenario = cosim.load_scenario("rural-feeder", {"disturbances.1.depth": 0.2, "disturbances[0].tau": "2h"})
    assert (scenario.disturbances[1].depth, scenario.disturbances[0].tau) == (0.2, 7200)
    assert problems("rural-feeder", {"time.steps": 3}) == [
        '--set time.steps  time.steps: unknown key; did you mean "step"?'
    ]
    assert "has 2 entries" in problems("rural-feeder", {"disturbances.5.depth": 0.2})[0]


def test_paths_are_relative_to_the_file(write, monkeypatch):
    write("from agents.baselines.passive import Local as Mine", "mine.py")
    path = write(f"{HEAD}controller: {{kind: mine.py:Mine}}")
    monkeypatch.chdir(path.parent.parent)
    assert cosim.load_scenario(path).controller.kind == f"{path.parent / 'mine.py'}:Mine"
