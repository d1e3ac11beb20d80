"""Both state machines, driven through random schedules with no socket and no clock."""

import heapq
import itertools
import random
from collections import Counter
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.interface.controller import Observation
from agents.runtime.protocol.frames import (
    VERSION,
    Beat,
    Bye,
    Hello,
    Ready,
    Reply,
    Request,
    Response,
    Setup,
    Turn,
    decode,
    encode,
)
from agents.runtime.protocol.node_pool import NodePool
from agents.runtime.protocol.node_session import RUN_TIMEOUT_S, NodeSession

PRIME = 2**31 - 1


def setup(number):
    return Setup("chain", SimpleNamespace(number=number), {})


def turn(value, phase=0):
    return Turn(None if phase else Observation(value, 0, {}, {}, {}), [])


class Chain:
    """An agent whose answer depends on every order that it ever had, and on their sequence."""

    def work(self, job):
        saved = {"x": self.x} if job.save else None
        if isinstance(job.order, Setup):
            self.x = job.state["x"] if job.state else job.order.area.number
            return Ready(), saved
        if job.order.observation:
            self.value = job.order.observation.time_s
        self.x = (self.x * 48271 + self.value) % PRIME
        return Reply(setpoints={"x": self.x}), saved


def orders_of(run, agents):
    yield {k: setup(k) for k in range(agents)}
    for period, phase in itertools.product(range(6), range(2)):
        yield dict.fromkeys(range(agents), turn(1000 * run + period, phase))


def expected(run, agents):
    chains = [Chain() for _ in range(agents)]
    return [
        {k: chains[k].work(Request("", "", 0, order))[0] for k, order in orders.items()}
        for orders in orders_of(run, agents)
    ]


class Schedule:
    """Two runs and their nodes on a network that loses, repeats, delays and misdelivers, while nodes restart."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.agents = chance.randint(1, 3)
        self.loss, self.repeat, self.stray = (chance.choice([0, 0.1, 0.3]) for _ in range(3))
        self.delay, self.restarts = chance.choice([0.01, 0.3, 1.0]), chance.randint(0, 3)
        self.now, self.queue, self.order, self.boots = 0.0, [], itertools.count(), itertools.count()
        self.nodes = {}
        names = [f"n{k}" for k in range(self.agents + chance.randint(0, 3))]
        for name in names:
            self.at(chance.uniform(0, 3), self.boot, name)
        wanted = [chance.choice([name, None]) for name in names[: self.agents]]
        self.runs = [
            SimpleNamespace(pool=NodePool(f"r{k}", wanted, 600, 3000), orders=orders_of(k, self.agents), got=[])
            for k in range(chance.randint(1, 2))
        ]
        self.seen = Counter()

    def at(self, later, action, *arguments):
        heapq.heappush(self.queue, (self.now + later, next(self.order), action, arguments))

    def boot(self, name):
        boot = f"{next(self.boots):08x}"
        self.nodes[f"{name}/{boot}"] = SimpleNamespace(
            member=NodeSession(boot, ["chain"]), chain=Chain(), working=False
        )

    def post(self, action, *arguments):
        while self.chance.random() >= self.loss:
            very_late = self.chance.random() < 0.03
            self.at(self.chance.expovariate(1 / self.delay) + 15 * very_late, action, *arguments)
            if self.chance.random() >= self.repeat:
                break

    def to_node(self, peer, frame):
        if node := self.nodes.get(peer):
            node.member.receive(frame, self.now)
            self.serve(peer, node)

    def to_run(self, run, peer, frame):
        if run.orders:
            run.pool.receive(peer, frame, self.now)
            self.drive(run)

    def serve(self, peer, node):
        if node.member.job and not node.working:
            node.working = True
            self.at(self.chance.choice([0, 0, 0.1, 2]), self.finish, peer, node)
        while node.member.outgoing:
            frame = node.member.outgoing.pop(0)
            for run in self.runs:
                if isinstance(frame, Hello) or frame.run == run.pool.run or self.chance.random() < self.stray:
                    self.post(self.to_run, run, peer, frame)

    def finish(self, peer, node):
        node.working = False
        if peer in self.nodes:
            node.member.done(*node.chain.work(node.member.job))
            if self.restarts and self.chance.random() < 0.08:
                self.restarts -= 1
                del self.nodes[peer]
                self.at(self.chance.uniform(0, 5), self.boot, peer.partition("/")[0])
            else:
                self.serve(peer, node)

    def drive(self, run):
        pool = run.pool
        assert pool.failure is None
        if (answers := pool.answers()) is not None:
            run.got.append(answers)
            if orders := next(run.orders, None):
                pool.ask(orders, self.now)
            else:
                run.orders = None
                pool.close()
                self.seen.update(event.kind for event in pool.incidents)
        while pool.outgoing:
            peer, frame = pool.outgoing.pop(0)
            self.post(self.to_node, peer, frame)
            if self.nodes and self.chance.random() < self.stray:
                self.post(self.to_node, self.chance.choice(list(self.nodes)), frame)

    def tick(self):
        for peer, node in self.nodes.items():
            node.member.tick(self.now)
            self.serve(peer, node)
        for run in self.runs:
            if run.orders:
                run.pool.tick(self.now)
                self.drive(run)
        self.at(0.5, self.tick)

    def play(self):
        for run in self.runs:
            run.pool.ask(next(run.orders), self.now)
        self.tick()
        while any(run.orders for run in self.runs):
            self.now, _, action, arguments = heapq.heappop(self.queue)
            action(*arguments)


def test_a_thousand_schedules_of_loss_reordering_and_restarts_give_the_answers_of_a_perfect_link():
    seen = Counter()
    for seed in range(1000):
        schedule = Schedule(seed)
        schedule.play()
        for number, run in enumerate(schedule.runs):
            assert run.got == expected(number, schedule.agents), f"seed {seed}"
        seen += schedule.seen
    assert min(seen[kind] for kind in ("lost", "restored", "silent", "back")) > 100


def seated(timeout_s=5):
    pool = NodePool("r", ["pi"], timeout_s, 20)
    pool.ask({0: setup(0)}, 0)
    pool.receive("pi/1", Hello(VERSION, "s1"), 0)
    pool.receive("pi/1", Response("r", "s1", 0, Ready()), 0)
    assert pool.answers() == {0: Ready()}
    return pool


@pytest.mark.parametrize(
    ("beating", "words"),
    [(False, "agent 0 on pi did not answer within 5 s, and has no heartbeat"), (True, "raise controller.timeout")],
)
def test_a_frozen_node_is_told_from_a_slow_one_at_the_deadline(beating, words):
    pool = seated()
    pool.ask({0: turn(1)}, 0)
    for now_s in np.arange(0, 5.6, 0.5):
        assert pool.failure is None
        if beating:
            pool.receive("pi/1", Beat("r", "s1", 1, busy=True), now_s)
        pool.tick(now_s)
    assert words in pool.failure


def test_an_agent_that_decides_differently_after_a_restart_fails_the_run():
    pool = seated()
    pool.ask({0: turn(1)}, 0)
    pool.receive("pi/1", Response("r", "s1", 1, Reply(setpoints={"x": 1})), 0)
    pool.ask({0: turn(2)}, 0)
    pool.receive("pi/1", Bye("r", "s1"), 0)
    pool.receive("pi/2", Hello(VERSION, "s2"), 0)
    pool.receive("pi/2", Response("r", "s2", 0, Ready()), 0)
    pool.receive("pi/2", Response("r", "s2", 1, Reply(setpoints={"x": 7})), 0)
    assert "agent 0 on pi could not be restored: it decides differently" in pool.failure


def test_what_a_run_keeps_for_a_restart_does_not_grow():
    pool = seated()
    for seq in range(1, 500):
        pool.ask({0: turn(seq)}, now_s := seq / 10)
        pool.receive("pi/1", Response("r", "s1", seq, Reply(), {"x": seq}), now_s)
    assert 10 <= len(pool.slots[0]._log) <= 23


def test_a_node_of_another_version_is_refused_with_both_versions():
    pool = NodePool("r", ["pi"], 5, 20)
    pool.ask({0: setup(0)}, 0)
    pool.receive("pi/1", decode(msgspec.msgpack.encode({"type": "Hello", "version": 9, "session": "s", "x": 1})), 0)
    assert f"pi speaks version 9 of the protocol, and this run version {VERSION}" in pool.failure


def test_a_node_whose_run_falls_silent_offers_a_new_session_and_obeys_the_old_one_no_more():
    member = NodeSession("b", [])
    member.receive(first := Request("r", member.session, 0, setup(0)), 0)
    member.done(Ready(), None)
    member.tick(RUN_TIMEOUT_S + 1)
    member.receive(first, RUN_TIMEOUT_S + 1)
    assert member.job is None
    assert member.outgoing[1:] == [Hello(VERSION, member.session, parts=True), Bye("r", first.session)]


VALID = encode(Response("r", "s", 1, Reply({1: {"y": np.ones((2, 2))}}, {"x": np.ones(1)})))


@pytest.mark.parametrize("data", [b"", b"\x80\x04K\x01.", VALID[:-1], VALID.replace(b"<f8", b"|O8"), b"\x91" * 10**5])
def test_what_is_not_a_frame_is_refused(data):
    with pytest.raises(ValueError):
        decode(data)


@given(st.lists(st.tuples(st.integers(0, len(VALID) - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_frame_raises_nothing_but_a_value_error(changes):
    data = bytearray(VALID)
    for place, byte in changes:
        data[place] = byte
    try:
        assert isinstance(decode(bytes(data)), Response)
    except ValueError as error:
        assert str(error)
