"""One contract, run on every transport."""

import json
import shutil
import sys
import time

import numpy as np
import pytest
from lab import call, until
from ports import free_port
from support import GRIDLOOP, LV, NOON, ROOT, program, resolved, wide

import cosim
from agents.runtime.host import AgentHost
from agents.runtime.protocol.agent_slot import SAVE_S
from agents.runtime.protocol.frames import Setup

GOSSIP = """
import numpy as np
from agents import EVERYONE, Controller, Decision, Event

class Gossip(Controller):
    distributed, rounds = True, 1

    def initial_state(self):
        return {"periods": 0}

    def step(self, state, observation, inbox):
        if observation.round == 0:
            return Decision(state, outbox={EVERYONE: {"load": observation["load.p_mw"].sum()}})
        load = observation["load.p_mw"].sum() + sum(message["load"] for message in inbox)
        seen = [len(observation["bus.vm_pu"]), observation.forecast["load.p_mw"].shape, [m.sender for m in inbox]]
        return Decision(
            {"periods": state["periods"] + 1},
            setpoints={"storage.p_mw": -load / 5},
            events=[Event("saw", "bus", self.area.number, f"{state['periods']} {seen}")],
        )
"""
transports = pytest.mark.parametrize("transport", ["inproc", "zmq", "mqtt"])


@transports
def test_agents_see_only_their_own_area_and_hear_the_others(simulate, write, transport):
    controller = {"kind": f"{write(GOSSIP, 'gossip.py')}:Gossip", "agents": 3, "transport": transport}
    result = simulate(time=NOON, controller=controller)
    assert wide(result, "storage.p_mw").sum(axis=1) == pytest.approx(-wide(result, "load.p_mw").sum(axis=1))
    areas = resolved(controller=controller).areas()
    last = result.table("events").tail(3)
    assert last.source.tolist() == ["agent"] * 3
    for area, detail in zip(areas, last.detail, strict=True):
        others = [number for number in range(3) if number != area.number]
        assert len(area.own.bus) < 15
        assert detail == f"7 {[len(area.own.bus), (96, len(area.own.load)), others]}"


@pytest.mark.parametrize(
    ("transport", "answer", "words"),
    [
        ("inproc", "None", "must return a Decision"),
        ("inproc", "Decision(setpoints={'storage.p': 0})", "storage.p is not a set-point"),
        ("inproc", "Decision({'x': 'text'})", "not a number or an array of numbers"),
        ("inproc", "Decision(outbox={4: {}})", "no agent 4 to send to"),
        ("zmq", "Decision(setpoints={'storage.p_mw': [1, 2]})", "needs one real number or 5"),
        ("mqtt", "1 / 0", r"ZeroDivisionError: division by zero \(.*bad.py:4\)"),
    ],
)
def test_a_broken_answer_is_named(simulate, write, transport, answer, words):
    source = f"from agents import *\nclass Bad(Controller):\n  def step(self, *_):\n    return {answer}\n"
    with pytest.raises(cosim.RunFailed, match=words):
        simulate(controller={"kind": f"{write(source, 'bad.py')}:Bad", "transport": transport})


def test_the_agents_give_one_digest_on_every_transport_with_and_without_loss(simulate, processes):
    ways = [
        {"controller.transport": "inproc"},
        {"controller.transport": "zmq"},
        {"controller.transport": "mqtt"},
        {"controller.transport": "mqtt", "controller.broker": processes.mosquitto().address},
    ]

    def digests(ways, **changes):
        half_a_day = {"time.start": "2016-08-13 06:00", "time.duration": "12h"}
        runs = [simulate(cosim.load_scenario("rural-feeder", half_a_day | way | changes)) for way in ways]
        return {run.summary["digest"] for run in runs}

    perfect, lossy = digests(ways[:3]), digests([*ways[:2], ways[3]], network={"loss": 0.2, "jitter": "2s"})
    assert len(perfect) == len(lossy) == 1
    assert len(perfect | lossy | digests(ways[:1], seed=8)) == 3


def test_a_light_node_serves_one_run_after_another_and_may_start_first(simulate, processes):
    blocked = "torch", "pandas", "pandapower", "mosaik", "scipy", "pydantic", "rich"
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from cosim.cli import main; main()"
    address = f"127.0.0.1:{free_port()}"
    node = processes.start(sys.executable, "-c", code, "node", "--connect", address, "--name", "pi")
    until(lambda: "waiting for a run" in node.log.read_text())
    for kind in ("objectnet", "balance"):
        keys = {"kind": kind, "areas": [{"node": "pi"}], "listen": address}
        there, here = (simulate(time=NOON, controller=keys | {"transport": way}) for way in ("zmq", "inproc"))
        assert there.summary["digest"] == here.summary["digest"]
    until(lambda: node.log.read_text().count("has ended") == 2)


def test_a_node_imports_no_class_that_only_the_wire_names(write):
    path = write("open(__file__ + '.ran', 'w')", "planted.py")
    answer = AgentHost().handle(Setup(f"{path}:Planted", resolved().areas()[0], {}))
    assert "does not serve" in answer.reason
    assert not path.with_suffix(".py.ran").exists()


def test_a_class_runs_on_the_node_that_has_it_but_not_in_another_version(simulate, processes, write, tmp_path):
    (tmp_path / "node").mkdir()
    address = f"127.0.0.1:{free_port()}"
    processes.node(address, "--controller", f"{write(GOSSIP + '    copies = 2', 'node/gossip.py')}:Gossip")
    controller = {"kind": f"{tmp_path}/gossip.py:Gossip", "agents": 1, "transport": "zmq", "listen": address}
    result = simulate(time=NOON, controller=controller)
    assert result.table("events").kind.tolist() == ["saw"] * 8
    assert result.summary["network"]["measurements"]["sent"] == 2 * 8
    write(GOSSIP.replace("/ 5", "/ 6"), "gossip.py")
    with pytest.raises(cosim.RunFailed, match=r"its node has another version of gossip\.py:Gossip"):
        simulate(time=NOON, controller=controller)


def test_two_runs_share_a_broker_and_its_nodes(simulate, processes, write, tmp_path):
    broker = processes.mosquitto()
    controller = {"kind": "consensus", "agents": 2, "transport": "mqtt", "broker": broker.address, "nodes": "any"}
    keys = {"time": NOON, "disturbances": [{"kind": "load_noise"}]}
    other = write(json.dumps({"grid": LV, "seed": 2, "controller": controller, **keys}))
    second = processes.start(*GRIDLOOP, "run", other, "--out", tmp_path / "second")
    until(lambda: (tmp_path / "second/layout.json").exists(), 90)
    for _ in range(3):
        processes.node(broker.address)
    first = simulate(seed=1, controller=controller, **keys)
    assert second.wait(90) == 0, second.log.read_text()
    for seed, result in ((1, first), (2, cosim.Result(tmp_path / "second"))):
        alone = simulate(seed=seed, controller=controller | {"transport": "inproc"}, **keys)
        assert result.summary["digest"] == alone.summary["digest"]


def test_an_agent_in_javascript_takes_part(simulate, processes, tmp_path):
    shutil.copytree(ROOT / "examples/javascript", folder := tmp_path / "js", ignore=shutil.ignore_patterns("node_*"))
    call(program("npm"), "install", "--no-audit", "--no-fund", cwd=folder)
    broker = processes.mosquitto()
    start = [program("node"), folder / "agent.js", broker.address, "js"]
    agents = [processes.start(*start)]
    scenario = cosim.load_scenario(folder / "scenario.yaml", {"controller.broker": broker.address})

    def restart(step, steps):
        if step in (40, 45):
            time.sleep(SAVE_S)
        if step == 50:
            agents[0].kill()
            agents.append(processes.start(*start))

    result = cosim.run(scenario, tmp_path / "run", report=False, progress=restart)
    assert "restored" in result.table("events").kind.tolist()
    level, wanted = 0.0, [0.0]
    for highest in wide(result, "bus.vm_pu").max(axis=1)[:-1]:
        wanted.append(level := np.clip(level + 10 * (highest - 1.03), 0, 1))
    assert wanted[50] > 0.1
    q_mvar = -0.44 * wide(result, "sgen.p_available_mw") * np.array(wanted)[:, None]
    np.testing.assert_allclose(wide(result, "sgen.q_mvar"), q_mvar, atol=1e-12)


def test_live_values_reach_a_plain_subscriber(simulate, processes):
    broker = processes.mosquitto()
    call(program("mosquitto_pub"), "-p", broker.port, "-t", "gridloop/live/ready", "-m", "{}", "-r")
    reader = processes.start(program("mosquitto_sub"), "-p", broker.port, "-t", "gridloop/live/#", "-v")
    until(lambda: "ready" in reader.log.read_text())
    result = simulate(name="a b/#", time=NOON, live={"broker": broker.address, "every": "0s"})
    until(lambda: reader.log.read_text().count("/summary") == 8)
    last = {topic: json.loads(text) for topic, text in (x.split(" ", 1) for x in reader.log.read_text().splitlines())}
    vm_pu = wide(result, "bus.vm_pu")[-1]
    assert list(last["gridloop/live/a-b-/bus"]["vm_pu"].values()) == vm_pu.tolist()
    assert last["gridloop/live/a-b-/summary"]["max_vm_pu"] == vm_pu.max()
    assert last["gridloop/live/a-b-/summary"]["time"] == "2016-08-13T10:45:00Z"


@pytest.mark.parametrize("kind", ["opf", "mpc", "oracle", "neural_mpc"])
def test_a_central_controller_gives_one_digest_on_every_transport(simulate, kind):
    keys = {"time": {**NOON, "duration": "1h"}, "disturbances": [{"kind": "load_noise"}]}
    digests = {
        simulate(controller={"kind": kind, "transport": way}, **keys).summary["digest"] for way in ("inproc", "zmq")
    }
    assert len(digests) == 1
