"""One contract, run on every transport."""

import subprocess
import sys

import numpy as np
import pytest
import zmq
from support import NOON, wide, world

import cosim
from agents.host import Host
from agents.wire.frames import Failure, Hello, Ready, Reply, Setup, decode, encode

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
transports = pytest.mark.parametrize("transport", ["inproc", "zmq"])


@transports
def test_agents_see_only_their_own_area_and_hear_the_others(simulate, write, transport):
    controller = {"kind": f"{write(GOSSIP, 'gossip.py')}:Gossip", "agents": 3, "transport": transport}
    result = simulate(time=NOON, controller=controller)
    assert wide(result, "storage.p_mw").sum(axis=1) == pytest.approx(-wide(result, "load.p_mw").sum(axis=1))
    areas = world(controller=controller).areas()
    last = result.table("events").tail(3)
    assert last.source.tolist() == ["agent"] * 3
    for area, detail in zip(areas, last.detail, strict=True):
        others = [number for number in range(3) if number != area.number]
        assert len(area.own.bus) < 15
        assert detail == f"7 {[len(area.own.bus), (96, len(area.own.load)), others]}"


@transports
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("None", "must return a Decision"),
        ("Decision(setpoints={'storage.p': 0})", "storage.p is not a set-point"),
        ("Decision(setpoints={'storage.p_mw': [1, 2]})", "needs one real number or 5"),
        ("Decision({'x': 'text'})", "not a number or an array of numbers"),
        ("1 / 0", r"ZeroDivisionError: division by zero \(.*bad.py:4\)"),
    ],
)
def test_a_broken_answer_is_named(simulate, write, transport, answer, words):
    source = f"from agents import *\nclass Bad(Controller):\n  def step(self, *_):\n    return {answer}\n"
    with pytest.raises(cosim.RunFailed, match=words):
        simulate(controller={"kind": f"{write(source, 'bad.py')}:Bad", "transport": transport})


@pytest.mark.parametrize(
    ("body", "words"),
    [("os._exit(3)", "agent 0 ended with code 3"), ("time.sleep(60)", "agent 0 did not answer within 0.5 s")],
)
def test_a_node_that_dies_or_freezes_ends_the_run(simulate, write, body, words):
    source = f"import os, time\nfrom agents import *\nclass Gone(Controller):\n  def step(self, *_):\n    {body}\n"
    with pytest.raises(cosim.RunFailed, match=words):
        simulate(controller={"kind": f"{write(source, 'gone.py')}:Gone", "transport": "zmq", "timeout": "500ms"})


def test_the_same_seed_gives_one_digest_on_every_transport_and_another_seed_another(simulate):
    def digest(**changes):
        day = {"time.start": "2016-08-13", "time.duration": "1d"}
        return simulate(cosim.load_scenario("rural-feeder", day | changes)).summary["digest"]

    in_process = {"controller.transport": "inproc"}
    assert digest() == digest(**in_process) != digest(seed=8, **in_process)


def test_a_node_serves_without_torch_pandas_pandapower_or_mosaik():
    blocked = "torch", "pandas", "pandapower", "mosaik", "scipy", "pydantic", "rich"
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked})); from cosim.cli import main; main()"
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.rcvtimeo, socket.linger = 60_000, 0
        address = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        with subprocess.Popen(
            [sys.executable, "-c", code, "node", "--child", "--connect", address], stdin=subprocess.PIPE
        ):
            name, hello = socket.recv_multipart()
            assert isinstance(decode(hello), Hello)

            class Link:
                def exchange(self, frames):
                    socket.send_multipart([name, encode(frames[0])])
                    self.last = decode(socket.recv_multipart()[1])
                    return [self.last]

            from cosim.control import Control
            from cosim.environment import Environment
            from cosim.sensors import before_the_start

            made, link = world(time=NOON, controller={"kind": "objectnet", "agents": 1}), Link()
            control = Control(made, link)
            assert isinstance(link.last, Ready)
            commands = control.decide(Environment(made).conditions(0), before_the_start(made.grid))
    assert isinstance(link.last, Reply)
    assert np.isfinite(commands.setpoints["storage.p_mw"]).all()


def test_a_node_imports_no_class_that_only_the_wire_names(write):
    path = write("open(__file__ + '.ran', 'w')", "planted.py")
    answer = Host(None).handle(Setup(f"{path}:Planted", world().areas()[0], {}))
    assert isinstance(answer, Failure)
    assert not path.with_suffix(".py.ran").exists()


@pytest.mark.parametrize(
    "data",
    [b"", b"\x80\x04K\x01.", encode(Hello(1))[:-1], encode(Reply({}, {"x": np.ones(1)}, [])).replace(b"<f8", b"|O8")],
)
def test_what_is_not_a_frame_is_refused(data):
    with pytest.raises(ValueError):
        decode(data)


@pytest.mark.parametrize("kind", ["balance", "opf", "mpc", "oracle", "neural_mpc"])
def test_a_central_controller_gives_one_digest_on_every_transport(simulate, kind):
    keys = {"time": {**NOON, "duration": "1h"}, "disturbances": [{"kind": "load_noise"}]}
    digests = {
        simulate(controller={"kind": kind, "transport": way}, **keys).summary["digest"] for way in ("inproc", "zmq")
    }
    assert len(digests) == 1
