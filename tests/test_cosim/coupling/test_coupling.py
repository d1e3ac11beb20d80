import gc
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import mosaik
import numpy as np
import pandapower as pp
import psutil
import pytest
from mosaik_components.pv.pvsimulator import PVSimulator
from support import ROOT, assert_matches_runpp, scenario, wide

import cosim
from cosim.core.ports import STEADY_PORTS
from cosim.core.quantities import PRICES, READABLE
from cosim.simulation.validation.controller import check_controller
from cosim.simulation.validation.simulators import check_simulators

EXAMPLES = ROOT / "examples" / "mosaik"
HOUR = {"start": "2016-08-13 11:00", "duration": "1h"}
SLEEP = "import time; time.sleep(60)"
PUPPET = """
import json, os, signal, subprocess, sys, time as wall
import mosaik_api_v3

class Puppet(mosaik_api_v3.Simulator):
    '''Its output `y` is a Python expression of its time `t`, its input `x` and its entity's `k`.'''

    def __init__(self):
        super().__init__({"models": {"Puppet": {"public": True, "params": ["k"], "attrs": ["x", "y"]}}})
        self.ks, self.seen = {}, []

    def init(self, sid, time_resolution, y="1", every=900, kind="time-based", log=None):
        self.y, self.every, self.log, self.meta["type"] = y, every, log, kind
        if kind == "hybrid":
            self.meta["models"]["Puppet"]["trigger"] = ["x"]
        return self.meta

    def create(self, num, model, k=1):
        self.ks[eid := f"puppet_{len(self.ks)}"] = k
        return [{"eid": eid, "type": model}]

    def step(self, time, inputs, max_advance):
        yield self.mosaik.get_progress()
        x = next((sum(ports["x"].values()) for ports in inputs.values()), None)
        self.seen.append([time, x])
        self.ys = {eid: eval(self.y, globals(), {"t": time, "x": x, "k": k}) for eid, k in self.ks.items()}
        return self.every and time + self.every

    def get_data(self, outputs):
        return {eid: {"y": self.ys[eid]} for eid in outputs if self.ys[eid] is not None}

    def finalize(self):
        if self.log:
            with open(self.log, "w") as file:
                json.dump(self.seen, file)

if __name__ == "__main__":
    mosaik_api_v3.start_simulation(Puppet())
"""
pytestmark = pytest.mark.filterwarnings("ignore:A connection between the non-persistent")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coupling")
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    (folder / "puppet.py").write_text(PUPPET)
    net = pp.create_empty_network()
    buses = pp.create_buses(net, 3, 0.4)
    pp.create_ext_grid(net, 0)
    pp.create_lines(net, buses[:-1], buses[1:], 0.1, "NAYY 4x150 SE")
    pp.create_loads(net, [1, 2], 0.01, index=[3, 7])
    pp.create_sgens(net, [1, 2], 0.005, sn_mva=0.05, index=[2, 3])
    pp.create_storages(net, [1, 2], 0, max_e_mwh=0.1, min_p_mw=-0.02, max_p_mw=0.02, sn_mva=0.02)
    pp.to_json(net, str(folder / "grid.json"))
    return folder


@pytest.fixture
def coupled(home, simulate):
    return lambda *simulators, **keys: simulate(home / "grid.json", time=HOUR, simulators=list(simulators), **keys)


@pytest.fixture
def puppet(home):
    def settings(y="0.001", to="load.7.p_mw", how="python", params=(), **keys):
        start = {"python": f"{home}/puppet.py:Puppet", "command": "%(python)s puppet.py %(addr)s"}
        outputs = [{"attribute": "y", "to": to}] if to else []
        own = {"name": "puppet", "folder": str(home), "params": {"y": y, **dict(params)}, "outputs": outputs}
        return own | {how: start.get(how)} | keys

    return settings


@pytest.fixture
def failure(coupled):
    def run(*simulators, **keys):
        before = set(psutil.Process().children(recursive=True))
        with pytest.raises(cosim.RunFailed) as caught:
            coupled(*simulators, **keys)
        assert set(psutil.Process().children(recursive=True)) <= before
        return caught.value.result.summary

    return run


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def roof_example(home, **overrides):
    return cosim.load_scenario(home / "roof.yaml", {"grid": str(home / "grid.json"), **overrides})


def test_published_weather_and_pv_simulators_give_the_grid_what_they_give_alone(home, simulate):
    example = roof_example(home)
    result, alone, expected = simulate(example), PVSimulator(), []
    alone.init("alone", start_date="2016-08-13 11:00:00", step_size=900)
    alone.create(1, "PV", **example.simulators[1].entity)
    for step, dni in enumerate([780, 780, 240, 240, 850, 850, 850, 850]):
        alone.step(900 * step, {"PV_0": {"DNI[W/m2]": {"weather": dni}}})
        expected.append(alone.get_data({"PV_0": ["P[MW]"]})["PV_0"]["P[MW]"])
    assert min(expected) > 0.001
    assert wide(result, "sgen.p_available_mw").tolist() == [[0.005, p_mw] for p_mw in expected]
    assert_matches_runpp(result, 2)
    assert any("roof gives sgen.3.p_available_mw" in note for note in result.summary["notes"])
    again = simulate(cosim.load_scenario(result.folder / "scenario.yaml"))
    assert again.summary["digest"] == result.summary["digest"]


def test_the_digest_is_the_same_in_process_by_command_and_by_address(home, coupled, puppet):
    loop = {"y": "(1 - x) / 3 + 0.01", "inputs": [{"attribute": "x", "from": "bus.2.vm_pu", "default": 1}]}
    address = free_address()
    with subprocess.Popen([sys.executable, home / "puppet.py", "--remote", "--timeout", "20", address]) as server:
        results = [coupled(puppet(how="connect", connect=address, **loop))]
        assert server.wait(20) == 0
    results += [coupled(puppet(how=how, **loop)) for how in ("python", "command")]
    assert len({result.summary["digest"] for result in results}) == 1
    vm_pu = np.append(1, wide(results[0], "bus.vm_pu")[:-1, 2])
    assert wide(results[0], "load.p_mw")[:, 1].tolist() == ((1 - vm_pu) / 3 + 0.01).tolist()


def test_children_of_a_published_household_simulator_are_wired_by_id(home, coupled):
    rows = [f"2016-08-13 11:{minute:02},{1000 + minute},{2000 + minute}" for minute in range(0, 60, 5)]
    meta = {"start_date": "2016-08-13 11:00", "resolution": 5, "unit": "W", "num_profiles": 2}
    head = ["# meta", json.dumps(meta), "# id_list", '{"street": ["a", "b"]}', "# attrs", "num_hh,1,1"]
    (home / "houses.data").write_text("\n".join([*head, "num_residents,2,3", "# profiles", *rows]))
    houses = {
        "name": "houses",
        "python": "mosaik_components.household.mosaik:Simulator",
        "folder": str(home),
        "entity": {"sim_start": "%(start)s", "profile_file": "houses.data", "grid_name": "street"},
        "outputs": [
            {"entity": f"House_{house}", "attribute": "P_out", "to": f"load.{load}.p_mw", "scale": 1e-6}
            for house, load in ((0, 7), (1, 3))
        ],
    }
    expected = [[2000 + minute, 1000 + minute] for minute in (0, 15, 30, 45)]
    np.testing.assert_allclose(wide(coupled(houses), "load.p_mw") * 1e6, expected)


@pytest.mark.parametrize(
    ("resolution", "every", "kind", "times"),
    [
        ("1s", 400, "time-based", [0, 800, 1600, 2400]),
        ("1min", 30, "hybrid", [0, 0, 30, 30]),
        ("500ms", 3600, "event-based", [0, 0, 3600, 3600]),
    ],
)
def test_a_step_takes_the_latest_output_of_a_simulator_with_its_own_time(
    coupled, puppet, resolution, every, kind, times
):
    result = coupled(puppet("t * 1e-6", params={"every": every, "kind": kind}, time_resolution=resolution))
    np.testing.assert_allclose(wide(result, "load.p_mw")[:, 1] * 1e6, times)


@pytest.mark.parametrize("kind", ["event-based", "hybrid"])
def test_a_triggered_controller_commands_one_battery_and_the_agents_the_other(home, coupled, puppet, kind):
    inputs = [{"attribute": "x", "from": "storage.1.soc_percent"}]
    params = {"kind": kind, "every": None, "log": "seen.json"}
    result = coupled(
        puppet("0.5 if x < 52 else -0.004", "storage.1.p_mw", params=params, inputs=inputs), controller="local"
    )
    assert wide(result, "storage.p_mw").tolist() == [[-0.005, p_mw] for p_mw in (0.02, -0.004, -0.004, -0.004)]
    charge = [50, *wide(result, "storage.soc_percent")[:-1, 1]]
    assert json.loads((home / "seen.json").read_text()) == [[900 * k, soc] for k, soc in enumerate(charge)]


def test_a_relay_works_a_breaker_with_true_and_false_and_reads_the_frequency(home, coupled, puppet):
    inputs = [{"attribute": "x", "from": "bus.2.f_hz", "default": -1}]
    relay = puppet("t != 900", "line.1.in_service", params={"log": str(home / "f_hz")}, inputs=inputs)
    assert wide(coupled(relay), "line.in_service")[:, 1].tolist() == [1, 0, 1, 1]
    assert [x for _, x in json.loads((home / "f_hz").read_text())] == [-1, 50, -1, 50]


def test_a_value_that_does_not_exist_is_not_sent(home, coupled, puppet):
    outage = {"kind": "outage", "target": "line", "index": 1, "at": "15min", "duration": "15min"}
    watcher = puppet(to=None, params={"log": "seen.json"}, inputs=[{"attribute": "x", "from": "bus.2.vm_pu"}])
    coupled(watcher, disturbances=[outage])
    assert [x is None for _, x in json.loads((home / "seen.json").read_text())] == [True, False, True, False]


def test_entities_give_prices_and_the_source_voltage_in_place_of_disturbances(coupled, puppet):
    targets = ["price.import_eur_per_kwh", "ext_grid.0.vm_pu", "load.3.q_mvar"]
    outputs = [{"entity": place, "attribute": "y", "to": to} for place, to in enumerate(targets)]
    simulator = puppet("k", entity=[{"k": 0.05}, {"k": 1.02}, {"k": 0.003}], outputs=outputs)
    result = coupled(simulator, disturbances=[{"kind": "voltage_sag", "depth": 0.1}])
    assert result.table("price").iloc[0, 1:].tolist() == [0.05, 0.05]
    np.testing.assert_allclose(wide(result, "bus.vm_pu")[:, 0], 1.02)
    assert wide(result, "load.q_mvar")[0].tolist() == [0.003, 0]


def test_a_loop_of_simulators_runs_with_a_delay(coupled, puppet):
    back = {"attribute": "x", "from": "second.y", "delay": "15min", "default": 0}
    first = puppet("x + 0.001", name="first", inputs=[back])
    second = puppet("x", None, name="second", inputs=[{"attribute": "x", "from": "first.y", "scale": 2}])
    np.testing.assert_allclose(wide(coupled(first, second), "load.p_mw")[:, 1], [0.001, 0.003, 0.007, 0.015])


def test_a_default_stands_in_only_until_the_first_value(coupled, puppet, failure):
    outputs = [{"attribute": "y", "to": "load.7.p_mw", "default": 0.002}]
    result = coupled(puppet("0.001 if t else None", outputs=outputs))
    assert wide(result, "load.p_mw")[:, 1].tolist() == [0.002, 0.001, 0.001, 0.001]
    assert "gave no value" in failure(puppet("None if t else 0.001", outputs=outputs))["error"]
    assert "has given no y for load.7.p_mw yet" in failure(puppet("None", params={"kind": "event-based"}))["error"]


@pytest.mark.parametrize(
    ("how", "fault", "message"),
    [
        ("python", "None", "at its time 1800, gave no value for y of puppet_0"),
        ("python", "float('nan')", "gave nan for y of puppet_0, which is not a finite number"),
        ("python", "'high'", "gave high for y of puppet_0"),
        ("python", "1 / 0", "in `step` at its time 1800, raised ZeroDivisionError"),
        ("python", "sys.exit(3)", "raised SystemExit"),
        ("python", "wall.sleep(5)", "gave no answer within its `timeout` of 2s"),
        ("command", "1 / 0", "raised ZeroDivisionError: division by zero"),
        (
            "command",
            "print('no licence', flush=True) or os._exit(3)",
            "exit code 3; simulator-puppet.log ends with: no",
        ),
        ("command", "os.kill(os.getpid(), signal.SIGKILL)", "was ended by signal 9"),
        ("command", "wall.sleep(60)", "gave no answer within its `timeout` of 3s"),
    ],
)
def test_a_failing_simulator_is_named_and_finished_steps_are_kept(puppet, failure, how, fault, message):
    timeout = {"python": "2s", "command": "3s"}[how] if "sleep" in fault else "60s"
    summary = failure(puppet(f"0.001 if t < 1800 else {fault}", how=how, timeout=timeout))
    assert (summary["status"], summary["steps"]) == ("failed", 2)
    assert summary["error"].startswith("at 2016-08-13 11:30 (step 2), simulator puppet, ")
    assert message in summary["error"]


def test_a_simulator_that_feeds_a_slow_one_does_not_fail_ahead_of_the_grid(puppet, failure):
    slow = puppet("x", params={"every": 3600}, inputs=[{"attribute": "x", "from": "source.y"}])
    assert failure(puppet("0.001 / (t < 2700)", None, name="source"), slow)["steps"] == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "Pupet"}, "has no model 'Pupet' to create; it has Puppet"),
        ({"entity": {"size": 3}}, "takes no 'size' in the `entity` of its model Puppet; it takes k"),
        ({"params": {"colour": 1}}, "in `init`, raised TypeError"),
        ({"outputs": [{"attribute": "z", "to": "load.3.p_mw"}]}, "has no output 'z'; it has x, y"),
        ({"inputs": [{"attribute": "x", "entity": "pupet_0", "from": "bus.1.vm_pu"}]}, 'did you mean "puppet_0"?'),
        ({"entity": [{}, {}]}, "has y on several entities; name one on the wire: puppet_0, puppet_1"),
        ({"params": {"every": 0.5}}, "gave 0.5 as its next step"),
        ({"how": "command", "command": "%(python)s absent.py %(addr)s"}, "on starting, ended with exit code 2"),
        ({"how": "command", "command": "%(python)s -c input %(addr)s"}, "on starting, ended with exit code 0"),
        ({"how": "command", "command": ["%(python)s", "-c", SLEEP, "%(addr)s"], "timeout": "300ms"}, "did not connect"),
    ],
)
def test_a_simulator_that_does_not_fit_or_start_says_why(puppet, failure, keys, message):
    assert message in failure(puppet(**keys))["error"]


def test_an_address_where_nothing_listens_or_answers_ends_the_run(puppet, failure):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        simulator = puppet(how="connect", connect=f"127.0.0.1:{silent.getsockname()[1]}", timeout="200ms")
        assert "could not be reached at 127.0.0.1" in failure(simulator)["error"]
        silent.listen()
        assert "in `init`, gave no answer" in failure(simulator)["error"]


def test_ctrl_c_ends_a_wait_and_the_simulator_with_its_children(home, coupled, puppet):
    spawn = "open('pid', 'w').write(str(subprocess.Popen(['sleep', '60']).pid))"
    hang = f"({spawn}, os.kill({os.getpid()}, signal.SIGINT), wall.sleep(60))"
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt) as caught:
        coupled(puppet(f"{hang} if t else 0.001", how="command"))
    summary = caught.value.args[0].summary
    assert (summary["status"], summary["steps"]) == ("interrupted", 1)
    assert time.monotonic() - began < 30
    try:
        grandchild = psutil.Process(int((home / "pid").read_text()))
        psutil.wait_procs([grandchild], timeout=1)
        assert grandchild.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        pass


def test_check_gives_the_line_cause_and_remedy_of_each_bad_setting(home, write):
    cases = {
        "python: 'absent:Sim'": "python: importing absent failed",
        "python: 'mosaik_csv:Csv'": "has no Simulator class named Csv; it has CSV",
        "command: 'absent-program %(addr)s'": "there is no program absent-program",
        "command: 'python sim.py'": "add the argument %(addr)s",
        "connect: 'lab.invalid:5678'": "set `plain: true`",
        "connect: 'localhost'": "write HOST:PORT",
        "model: PV": "exactly one of `python`, `command` and `connect`",
        "outputs: [{attribute: P, to: load.4.p_mw}]": "outputs[0].to: the grid has no load 4 (its loads are 3, 7)",
        "outputs: [{attribute: P, to: load.3.pmw}]": 'did you mean "p_mw"?',
        "outputs: [{attribute: P, to: bus.1.vm_pu}]": "'bus' is not a table that can be wired this way",
        "outputs: [{attribute: P, to: sgen.2.q_mvar}]": "give it `controllable: true`",
        "inputs: [{attribute: V, from: bus.vm_pu}]": "inputs[0].from: 'bus.vm_pu' is not a quantity",
    }
    lines = [f"grid: {home}/grid.json", "devices: [{target: sgen, index: 2, controllable: false}]", "simulators:"]
    for number, keys in enumerate(cases):
        lines.append(f"  - {{name: s{number}, {keys}{', python: mosaik_csv:CSV' * ('puts' in keys)}}}")
    with pytest.raises(cosim.InputError) as caught:
        cosim.load_scenario(write("\n".join(lines)))
    for line, (problem, message) in enumerate(zip(caught.value.problems, cases.values(), strict=True), 4):
        assert problem.place.endswith(f"study.yaml:{line}") and message in str(problem)


def test_simulators_are_checked_against_each_other_and_the_oracle(puppet):
    def fed(name, source):
        return puppet(to=None, name=name, inputs=[{"attribute": "x", "from": f"{source}.y"}])

    simulators = [puppet(), puppet(), fed("a", "b"), fed("b", "a"), fed("c", "pupet")]
    made = scenario(simulators=simulators, controller="oracle")
    problems = [str(problem) for problem in (*check_simulators(made), *check_controller(made))]
    expected = ["puppet is taken", "has one commander", 'did you mean "puppet"?', "a `delay`", "use `mpc`"]
    assert all(message in problem for message, problem in zip(expected, problems, strict=True))


def test_every_readable_quantity_is_a_recorded_one_or_the_frequency():
    recorded = {**STEADY_PORTS.recorded, "switch": ("closed",), "bus": (*STEADY_PORTS.recorded["bus"], "f_hz")}
    assert set(READABLE) <= {f"{table}.{column}" for table in recorded for column in recorded[table]} | set(PRICES)


@pytest.fixture
def script(home, write, tmp_path, monkeypatch):
    """Start GridLoop in a world of the test's own."""
    monkeypatch.syspath_prepend(home)
    keys = {"grid": str(home / "grid.json"), "time": HOUR, "controller": {"kind": "consensus", "agents": 2}}
    path = write(json.dumps(keys | {"disturbances": [{"kind": "load_noise", "sigma": 0.2}]}))
    simulators = {
        "python": {"python": "cosim.coupling.simulator:GridLoop"},
        "cmd": {"cmd": "%(python)s -m cosim.coupling.simulator %(addr)s"},
        "Puppet": {"python": "puppet:Puppet"},
    }

    def start(how="python", resolution=1.0):
        world = mosaik.World(simulators, time_resolution=resolution, skip_greetings=True, configure_logging=False)
        return world, world.start(how, scenario=str(path), out=str(tmp_path / "run"), report=False)

    return start


@pytest.mark.parametrize(("how", "resolution"), [("python", 60.0), ("cmd", 1.0)])
def test_a_script_with_nothing_connected_gives_the_digest_of_a_run(script, simulate, tmp_path, how, resolution):
    world, gridloop = script(how, resolution)
    with world:
        assert (gridloop.until(), gridloop.step_size()) == (3600 / resolution, 900 / resolution)
        gridloop.Grid()
        world.run(until=gridloop.until(), print_progress=False)
    summary = cosim.Result(tmp_path / "run").summary
    assert summary["status"] == "ok"
    assert summary["digest"] == simulate(cosim.load_scenario(tmp_path / "study.yaml")).summary["digest"]


def test_a_script_sums_loads_commands_a_battery_reads_results_and_may_stop_early(script, tmp_path):
    world, gridloop = script()
    with world:
        elements, giver = gridloop.Grid().children_dict, world.start("Puppet", y="k")
        for k, element in ((0.001, "load.7"), (0.002, "load.7"), (0.004, "storage.0")):
            world.connect(giver.Puppet(k=k), elements[element], ("y", "p_mw"))
        world.connect(elements["bus.2"], world.start("Puppet", log=tmp_path / "seen").Puppet(), ("vm_pu", "x"))
        with pytest.raises(mosaik.exceptions.ScenarioError, match="destination attribute does not exist"):
            world.connect(giver.Puppet(), elements["bus.1"], ("y", "vm_pu"))
        world.run(until=1800, print_progress=False)
    result = cosim.Result(tmp_path / "run")
    assert (result.summary["status"], result.summary["steps"]) == ("interrupted", 2)
    assert wide(result, "load.p_mw")[:, 1].tolist() == [0.003] * 2
    assert wide(result, "storage.p_mw")[:, 0].tolist() == [0.004] * 2
    assert [x for _, x in json.loads((tmp_path / "seen").read_text())] == wide(result, "bus.vm_pu")[:, 2].tolist()


@pytest.mark.parametrize(
    ("y", "givers", "message"),
    [("float('nan')", 1, "Puppet-0.puppet_0 gave nan for storage.0.p_mw"), ("0", 2, "has one commander")],
)
def test_a_bad_value_from_a_script_fails_the_run(script, tmp_path, y, givers, message):
    world, gridloop = script()
    with pytest.raises(cosim.RunFailed, match=message), world:
        battery, giver = gridloop.Grid().children_dict["storage.0"], world.start("Puppet", y=y)
        for _ in range(givers):
            world.connect(giver.Puppet(), battery, ("y", "p_mw"))
        world.run(until=3600, print_progress=False)
    assert cosim.Result(tmp_path / "run").summary["status"] == "failed"
    # mosaik leaves the other simulators' tasks pending, and asyncio would say so after the last test.
    del world, gridloop, battery, giver
    gc.collect()


def test_a_step_must_be_a_whole_number_of_the_worlds_time(script):
    world, gridloop = script(resolution=3600.0)
    with pytest.raises(cosim.InputError, match="not a whole number of the world's time_resolution"), world:
        gridloop.Grid()
