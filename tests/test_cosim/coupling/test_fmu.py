"""FMUs of both versions, made by pythonfmu and pythonfmu3, which share no code with FMPy."""

import json
import re
import shutil
import stat
import sys
import zipfile

import numpy as np
import pytest
from lab import call
from support import assert_matches_runpp, resolved, wide

import cosim
from cosim.cli import main
from cosim.fmi import archive
from cosim.fmi.archive import FmuError, unpack
from cosim.fmi.description import describe
from cosim.scenario import simulators
from cosim.simulation.notes import notes

HEADS = {
    2: """
from pythonfmu import Boolean, Fmi2Causality as Causality, Fmi2Slave, Fmi2Variability as Variability
from pythonfmu import Integer, Real, String
from pythonfmu.enums import Fmi2Status as Status
""",
    3: """
from pythonfmu3 import Boolean, Fmi3Causality as Causality, Fmi3Slave, Fmi3Variability as Variability
from pythonfmu3 import Dimension, Fmi3Status as Status, Fmi3StepResult, Float64 as Real, Int32 as Integer, String
""",
}
MODEL = """
import ctypes, json, time

class Tank(Base):
    '''`level` is the integral of `gain` times `flow`, in hours. From 900 s on, a step also evaluates `fault`.'''

    def __init__(self, **keys):
        super().__init__(**keys)
        self.calls = []
        for name, kind, start, causality in [
            ("flow", Real, 0.0, "input"), ("count", Integer, 7, "input"), ("valve", Boolean, True, "input"),
            ("gain", Real, 1.0, "parameter"), ("fault", String, "True", "parameter"),
            ("record", String, "", "parameter"),
            ("level", Real, 0.0, "output"), ("power", Real, 0.0, "output"), ("is_low", Boolean, True, "output"),
        ]:
            setattr(self, name, start)
            variability = "fixed" if causality == "parameter" else "continuous" if kind is Real else "discrete"
            self.register_variable(kind(name, causality=Causality[causality], variability=Variability[variability]))
        if Real.__name__ == "Float64":
            self.table = [1.0, 2.0, 3.0, 4.0]
            for name, causality in (("table", Causality.input), ("copy", Causality.output)):
                ends = {"getter": lambda: self.table, "setter": lambda values: setattr(self, "table", list(values))}
                self.register_variable(Real(name, causality=causality, dimensions=[Dimension("2")] * 2, **ends))

    def exit_initialization_mode(self):
        self.power = 1000 * self.gain * self.flow

    def do_step(self, time_s, step_s):
        self.calls.append([time_s, step_s, self.flow, self.count, bool(self.valve)])
        self.level += self.gain * self.flow * step_s / 3600
        self.power, self.is_low = 1000 * self.gain * self.flow, time_s < 900
        return eval(self.fault) if time_s >= 900 else True

    def terminate(self):
        if self.record:
            with open(self.record, "w") as file:
                json.dump(self.calls, file)
"""
LEVEL = [{"attribute": "level", "to": "load.1.p_mw"}]
BOTH = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture(scope="module")
def fmus(tmp_path_factory):
    made = {}
    for version, builder in ((2, "pythonfmu"), (3, "pythonfmu3")):
        folder = tmp_path_factory.mktemp(builder)
        (folder / "tank.py").write_text(HEADS[version] + MODEL.replace("(Base)", f"(Fmi{version}Slave)"))
        call(sys.executable, "-m", builder, "build", "-f", "tank.py", cwd=folder)
        made[version] = folder / "Tank.fmu"
    return made


@pytest.fixture
def tank(fmus, tmp_path):
    def settings(version=2, **keys):
        return {"name": "tank", "fmu": str(fmus[version]), "folder": str(tmp_path), "outputs": LEVEL} | keys

    return settings


@pytest.fixture
def edited(fmus, tmp_path):
    """A copy of an FMU with patterns replaced in its description, and with files added, or removed by None."""

    def copy(version=2, changes=(), files=()):
        with zipfile.ZipFile(fmus[version]) as original:
            contents = {name: original.read(name) for name in original.namelist() if "win" not in name or files}
        for pattern, replacement in dict(changes).items():
            text, count = re.subn(pattern, replacement, contents[archive.DESCRIPTION].decode(), count=1, flags=re.S)
            contents[archive.DESCRIPTION] = text.encode()
            assert count
        with zipfile.ZipFile(path := tmp_path / f"edited-{len(list(tmp_path.iterdir()))}.fmu", "w") as new:
            for name, content in (contents | dict(files)).items():
                if content is not None:
                    new.writestr(name, content)
        return str(path)

    return copy


def experiment(attributes):
    return {"<ModelVariables>": f"<DefaultExperiment {attributes}/><ModelVariables>"}


@BOTH
def test_an_fmu_integrates_what_the_grid_did_and_feeds_the_next_step(with_adapters, tank, version):
    inputs = [{"attribute": "flow", "from": "ext_grid.0.p_mw", "default": 0.002}]
    outputs = [*LEVEL, {"attribute": "power", "to": "load.0.q_mvar", "scale": 1e-3, "offset": 0.001}]
    result = with_adapters(tank(version, inputs=inputs, outputs=outputs, params={"gain": 0.5}))
    assert result.summary["status"] == "ok", result.summary["error"]
    imported = wide(result, "ext_grid.p_mw")[:-1, 0]
    np.testing.assert_allclose(wide(result, "load.p_mw")[:, 1], [0, *np.cumsum(0.5 * imported * 0.25)], rtol=1e-12)
    np.testing.assert_allclose(wide(result, "load.q_mvar")[:, 0], 0.5 * np.append(0.002, imported) + 0.001)
    assert_matches_runpp(result, 3)


@BOTH
def test_whole_numbers_and_booleans_go_both_ways_and_work_a_breaker(with_adapters, tank, tmp_path, version):
    inputs = [
        {"attribute": "count", "from": "load.0.p_mw", "scale": 300},
        {"attribute": "valve", "from": "line.1.in_service"},
    ]
    outputs = [{"attribute": "is_low", "to": "line.1.in_service"}]
    result = with_adapters(tank(version, inputs=inputs, outputs=outputs, params={"record": "calls.json"}))
    assert np.isnan(wide(result, "bus.vm_pu")[:, 2]).tolist() == [False, False, True, True]
    assert [call[3:] for call in json.loads((tmp_path / "calls.json").read_text())] == [
        [3, True],
        [3, True],
        [3, False],
    ]


def test_elements_of_an_array_are_set_and_read(with_adapters, tank):
    inputs = [{"attribute": "table[2,1]", "from": "load.0.p_mw", "default": 0.005}]
    targets = {"copy[2,1]": "load.1.p_mw", "copy[1,2]": "load.1.q_mvar"}
    outputs = [{"attribute": attribute, "to": to} for attribute, to in targets.items()]
    result = with_adapters(tank(3, inputs=inputs, outputs=outputs, params={"table": [[0, 0.002], [0, 0]]}))
    assert wide(result, "load.p_mw")[1:, 1].tolist() == [0.01] * 3
    assert wide(result, "load.q_mvar")[:, 1].tolist() == [0.002] * 4


def test_fmus_feed_each_other_each_with_its_own_step_and_time(with_adapters, tank, edited, tmp_path):
    fixed = experiment('startTime="10" stepSize="0.05"') | {'StepSize="true"': 'StepSize="false"'}
    first = tank(fmu=edited(2, fixed), name="first", outputs=[], params={"flow": 3.6, "record": "first.json"})
    second = tank(3, step="200ms", start_time="1min", params={"record": "second.json"})
    second |= {
        "inputs": [{"attribute": "flow", "from": "first.level"}],
        "outputs": [{**LEVEL[0], "attribute": "power"}],
    }
    result = with_adapters(first, second, time={"step": "100ms", "duration": "500ms"})
    first_calls, second_calls = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("first", "second"))
    np.testing.assert_allclose([call[:2] for call in first_calls], [[10 + 0.05 * k, 0.05] for k in range(8)])
    np.testing.assert_allclose([call[:3] for call in second_calls], [[60, 0.2, 2e-4], [60.2, 0.2, 4e-4]])
    np.testing.assert_allclose(wide(result, "load.p_mw")[:, 1], [0, 0, 0.2, 0.2, 0.4])


@pytest.mark.parametrize(
    ("version", "fault", "message"),
    [
        (2, "print('no licence') or ctypes.string_at(0)", "signal 11; simulator-tank.log ends with: no licence"),
        (3, "ctypes.PyDLL(None).sleep(600)", "gave no answer within its `timeout` of 4s"),
        (2, "self.log('overflow', Status.error) or False", "(discard); the FMU says: overflow"),
        (3, "1 / 0", "fmi3DoStep failed"),
        (3, "Fmi3StepResult(terminateSimulation=True)", "the FMU ended its simulation in the step from 900 s"),
        (2, "setattr(self, 'level', float('nan')) or True", "gave nan for level of tank"),
    ],
    ids=["crash", "hang", "discard", "error", "end", "NaN"],
)
def test_a_failing_fmu_is_named_and_the_finished_steps_are_kept(with_adapters, tank, version, fault, message):
    result = with_adapters(tank(version, params={"fault": fault}, timeout="4s" if "sleep" in fault else "60s"))
    assert (result.summary["status"], len(wide(result, "bus.vm_pu"))) == ("failed", 2)
    assert result.summary["error"].startswith("at 2016-08-13 11:30 (step 2), simulator tank, ")
    assert message in result.summary["error"]


def test_a_value_that_an_integer_cannot_hold_is_not_truncated(with_adapters, tank):
    result = with_adapters(tank(inputs=[{"attribute": "count", "from": "load.0.p_mw", "scale": 150}]))
    assert "count cannot be 1.5; it takes a whole number" in result.summary["error"]


def test_check_does_not_load_the_code_and_a_run_says_that_it_cannot(with_adapters, three_buses, tank, edited, write):
    with zipfile.ZipFile(tank()["fmu"]) as original:
        broken = tank(fmu=edited(files={name: b"no code" for name in original.namelist() if "binaries/" in name}))
    assert main(["check", str(write(json.dumps({"grid": str(three_buses), "simulators": [broken]})))]) == 0
    assert re.search("simulator tank.*Failed to load shared library", with_adapters(broken).summary["error"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fmu": "/no/such.fmu"}, "fmu: /no/such.fmu: there is no such file"),
        ({"fmu": __file__}, "cannot be read as a ZIP archive"),
        (
            {"outputs": [{**LEVEL[0], "attribute": "levl"}]},
            "outputs[0].attribute: the FMU has no variable 'levl'; did you mean \"level\"?",
        ),
        ({"outputs": [{**LEVEL[0], "attribute": "fault"}]}, "a wire carries only numbers"),
        ({"outputs": [{**LEVEL[0], "attribute": "copy"}]}, 'name one element, such as "copy[1,1]"'),
        ({"outputs": [{**LEVEL[0], "attribute": "copy[0,1]"}]}, "copy has 2 × 2 elements, which count from 1"),
        ({"outputs": [{**LEVEL[0], "entity": 0}]}, "`entity` has no meaning with `fmu`"),
        ({"inputs": [{"attribute": "gain", "from": "bus.1.vm_pu"}]}, "give it under `params`"),
        ({"inputs": [{"attribute": "flow", "from": "bus.1.vm_pu"}] * 2}, "is given by two `inputs`"),
        ({"inputs": [{"attribute": "flow", "from": "tank.lvl", "delay": "15min"}]}, "inputs[0].from: the FMU has no"),
        ({"params": {"level": 1}}, "params.level: level is constant or calculated"),
        ({"params": {"gain": "0,5"}}, "gain cannot be '0,5'; it takes a finite number"),
        ({"params": {"count": 2**31}}, "from -2147483648 to 2147483647"),
        ({"params": {"valve": 2}}, "true or false"),
        ({"params": {"table": [1, 2]}}, "a list of 2 × 2 values"),
        ({"step": "7min"}, "step: the FMU's step of 420 s must divide the run's step of 900 s"),
        ({"python": "mosaik_csv:CSV"}, "give exactly one of"),
    ],
)
def test_check_finds_what_does_not_fit_the_fmu(three_buses, tank, keys, message):
    with pytest.raises((cosim.InputError, ValueError), match=re.escape(message)):
        resolved(three_buses, simulators=[tank(3, **keys)])


@pytest.mark.parametrize(
    ("version", "changes", "keys", "message"),
    [
        (2, {"<CoSimulation": "<ModelExchange"}, {}, "is not for co-simulation with FMI 2 or 3"),
        (2, {"</ModelVariables>": ""}, {}, "its modelDescription.xml is not valid"),
        (3, {'modelIdentifier="Tank"': 'modelIdentifier="../../Tank"'}, {}, "export it for this machine's platform"),
        (3, {"<CoSimulation": '<CoSimulation fixedInternalStepSize="7"'}, {}, "no multiple of the FMU's fixed step"),
        (3, {'name="level"': 'name="level" unit="kW"'}, {}, "level is in kW, .* give the wire `scale: 0.001`"),
        (3, {'name="gain"': 'name="gain" min="0" max="2"'}, {"params": {"gain": 3}}, "takes values from 0 to 2"),
    ],
)
def test_check_uses_what_the_description_declares(three_buses, tank, edited, version, changes, keys, message):
    with pytest.raises(cosim.InputError, match=message):
        resolved(three_buses, simulators=[tank(fmu=edited(version, changes), **keys)])


def test_a_proposed_step_that_is_not_taken_is_noted(three_buses, tank, edited):
    proposing = tank(fmu=edited(2, experiment('stepSize="60"')))
    for keys, count in (({}, 1), ({"step": "5min"}, 0)):
        found = notes(resolved(three_buses, simulators=[proposing | keys]))
        assert sum("proposes steps of 60 s, and takes steps of 900 s" in note for note in found) == count


def test_a_missing_extra_is_named_with_its_command(three_buses, tank, monkeypatch):
    monkeypatch.setattr(simulators, "find_spec", lambda name: None)
    with pytest.raises(cosim.InputError, match=r"(?s)pip install '\.\[fmi\]'.*pip install '\.\[helics\]'"):
        resolved(three_buses, simulators=[tank(), {"name": "others", "helics": "127.0.0.1:23404"}])


def member(name, mode):
    (info := zipfile.ZipInfo(name)).external_attr = mode << 16
    return info


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"../outside": b""}, "may lead out of its folder"),
        ({"resources/../../outside": b""}, "may lead out of its folder"),
        ({"C:\\outside": b""}, "may lead out of its folder"),
        ({member("resources/link", stat.S_IFLNK | 0o777): b".."}, "symbolic link"),
        ({"resources/zeros": bytes(2**23)}, "more than the limit"),
        ({archive.DESCRIPTION: None}, "has no modelDescription.xml at its top level"),
    ],
)
def test_an_unsafe_archive_is_refused_before_anything_is_written(edited, tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(archive, "MAX_BYTES", 2**23)
    path = edited(files=files)
    for use in (describe, lambda path: unpack(path, tmp_path / "unpacked")):
        with pytest.raises(FmuError, match=message):
            use(path)
    assert [str(each) for each in tmp_path.iterdir()] == [path]


def test_a_program_in_the_archive_stays_executable_and_gains_nothing(edited, tmp_path):
    unpack(edited(files={member("resources/tool", stat.S_IFREG | 0o4777): b""}), tmp_path / "unpacked")
    assert stat.S_IMODE((tmp_path / "unpacked/resources/tool").stat().st_mode) == 0o700


def test_a_description_cannot_take_in_another_file(edited, write):
    other = write('<ScalarVariable name="other" valueReference="99"><Real/></ScalarVariable>', "other.xml")
    declared = f'<!DOCTYPE a [<!ENTITY other SYSTEM "{other.as_uri()}">]><fmiModelDescription'
    with pytest.raises(FmuError, match="is not valid"):
        describe(edited(2, {"<fmiModelDescription": declared, "</ModelVariables>": "&other;</ModelVariables>"}))


def test_a_study_carries_the_fmu_and_its_runs_repeat_without_the_original(three_buses, fmus, tmp_path, simulate):
    (project := tmp_path / "project").mkdir()
    shutil.copy(fmus[2], project / "key-account.fmu")
    simulator = {"name": "tank", "fmu": "key-account.fmu", "params": {"flow": 0.004}, "outputs": LEVEL}
    keys = {"grid": str(three_buses), "time": {"duration": "1h"}, "simulators": [simulator]}
    (project / "scenario.yaml").write_text(json.dumps(keys))
    study = {"scenario": "scenario.yaml", "vary": {"simulators.0.params.gain": [1, 3]}, "keep": "tables"}
    (project / "study.yaml").write_text(json.dumps(study))
    assert main(["batch", str(project / "study.yaml"), "--out", str(tmp_path / "study"), "--workers", "1"]) == 0
    shutil.rmtree(project)
    runs = [cosim.Result(path.parent) for path in (tmp_path / "study").glob("runs/*/scenario.yaml")]
    assert sorted(wide(run, "load.p_mw")[-1, 1] for run in runs) == pytest.approx([0.003, 0.009])
    assert (
        simulate(cosim.load_scenario(runs[0].folder / "scenario.yaml")).summary["digest"] == runs[0].summary["digest"]
    )
