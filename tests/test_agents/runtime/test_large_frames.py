"""Frames through a broker that limits packets to 2 MB, as mosquitto 2.1 does by default."""

import json
import random
import sys

import numpy as np
import pytest
from lab import call, until
from ports import free_port
from support import NOON, program, wide

import cosim
from agents.runtime.protocol import parts
from agents.runtime.protocol.frames import Beat, Bye, Part, Reply, Response, decode, encode
from agents.runtime.protocol.node_session import NodeSession
from agents.runtime.protocol.parts import Assembler, split

LARGE = """
import numpy as np
from agents import EVERYONE, Controller, Decision

class Large(Controller):
    distributed, rounds = True, 1

    def __init__(self, area, text="", numbers=1):
        super().__init__(area)
        self.size, self.numbers = len(text), numbers

    def step(self, state, observation, inbox):
        if observation.round == 0:
            return Decision(outbox={EVERYONE: {"x": np.arange(self.numbers) + 0.5}})
        got = self.size + sum(np.diff(message["x"]).sum() + 1 for message in inbox)
        return Decision(setpoints={"storage.p_mw": got * 1e-10})
"""
WITHOUT_PARTS = """
from agents.runtime import node
from agents.runtime.protocol.frames import Hello, encode
from cosim.cli import main

node.encode = lambda frame: encode(Hello(2, frame.session, frame.kinds) if isinstance(frame, Hello) else frame)
main()
"""
SHORT = NOON | {"duration": "30min"}


def limited(processes):
    port = free_port()
    return processes.mosquitto(port, f"listener {port} 127.0.0.1\nallow_anonymous true\nmax_packet_size 2000000\n")


def test_a_large_setup_turn_and_reply_all_pass(simulate, processes, write):
    params = {"text": "x" * 2_100_000, "numbers": 400_000}
    controller = {"kind": f"{write(LARGE, 'large.py')}:Large", "agents": 2, "params": params}
    result = simulate(time=SHORT, controller=controller | {"transport": "mqtt", "broker": limited(processes).address})
    assert wide(result, "storage.p_mw") == pytest.approx(2_500_000e-10)
    assert result.table("events").empty


def test_a_node_that_knows_no_parts_gets_whole_frames(simulate, processes, write):
    kind = f"{write(LARGE, 'large.py')}:Large"
    controller = {"kind": kind, "agents": 1, "nodes": "any", "transport": "mqtt", "params": {"text": "x" * 2_100_000}}
    brokers = processes.mosquitto(), limited(processes)
    for broker in brokers:
        idle = processes.start(program("mosquitto_sub"), "-p", broker.port, "-t", "gridloop/idle/#", "-C", 1)
        processes.start(sys.executable, "-c", WITHOUT_PARTS, "node", "--connect", broker.address, "--controller", kind)
        idle.wait(60)
    result = simulate(time=SHORT, controller=controller | {"broker": brokers[0].address})
    assert wide(result, "storage.p_mw") == pytest.approx(2_100_000e-10)
    with pytest.raises(cosim.RunFailed, match="raise the broker's max_packet_size"):
        simulate(time=SHORT, controller=controller | {"broker": brokers[1].address, "wait": "3s", "timeout": "3s"})


def test_parts_may_be_lost_repeated_and_out_of_order():
    frame = Response("r", "s", 3, Reply(setpoints={"x": np.arange(500_000.0)}))
    pieces, assembler = [decode(message) for message in split(frame, encode(frame))], Assembler()
    assert assembler.add(Part("r", "s", 2, 0, len(pieces), b"of an earlier frame")) is None
    arrivals = random.Random(1).choices(pieces, k=40)
    assert encode(next(filter(None, map(assembler.add, arrivals)))) == encode(frame)


def test_parts_past_the_limit_or_of_another_kind_of_frame_are_refused(monkeypatch):
    monkeypatch.setattr(parts, "MAX_FRAME_BYTES", 100)
    assembler = Assembler()
    assembler.add(Part("r", "s", 0, 0, 9, bytes(60)))
    with pytest.raises(ValueError, match="larger than 100"):
        assembler.add(Part("r", "s", 0, 1, 9, bytes(60)))
    with pytest.raises(ValueError, match="only a Request or a Response"):
        assembler.add(Part("r", "s", 0, 0, 1, encode(Beat("r", "s", 0))))
    with pytest.raises(ValueError, match="4096"):
        decode(encode(Part("r", "s", 0, 0, 10**9, b"")))


def test_the_first_part_engages_a_node():
    member = NodeSession("boot", [])
    for run in ("first", "second"):
        member.receive(Part(run, member.session, 0, 0, 2, b"x"), 0)
    assert member.outgoing == [Bye("second", member.session)]


def test_a_large_live_table_comes_in_several_messages(simulate, processes, monkeypatch):
    monkeypatch.setattr("cosim.hooks.live.MAX_NUMBERS", 12)
    broker = limited(processes)
    call(program("mosquitto_pub"), "-p", broker.port, "-t", "gridloop/live/x/bus", "-m", '{"vm_pu": {}}', "-r")
    log = processes.start(program("mosquitto_sub"), "-p", broker.port, "-t", "gridloop/live/x/bus").log
    until(log.read_text)
    result = simulate(name="x", time=NOON | {"duration": "15min"}, live={"broker": broker.address})
    until(lambda: '"14":' in log.read_text())
    tables = [json.loads(line)["vm_pu"] for line in log.read_text().splitlines()[1:]]
    assert len(tables) > 1 and not any("live" in note for note in result.summary["notes"])
    assert [value for table in tables for value in table.values()] == wide(result, "bus.vm_pu")[0].tolist()
