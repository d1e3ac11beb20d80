import numpy as np
import pytest

from agents.coordination.exchange import Exchange, Place
from agents.coordination.tree import ROOT, Tree
from agents.interface.controller import Message, Observation

STAGES = 3
TREES = {
    "star": Tree.balanced(3, 16),
    "two levels": Tree.balanced(9, 3),
    "chain": Tree([ROOT, 0, 1, 2, 3]),
    "root in the middle": Tree([2, 0, ROOT, 2, 3, 3]),
}


class Network:
    """Agents that add up powers of two, and pass their number to the next agent, in each stage."""

    def __init__(self, tree, take_over=False):
        self.places = [Place(tree, number, take_over) for number in range(tree.count)]
        self.states, self.time_s = [{} for _ in self.places], 0.0

    def period(self, lost=lambda sender, receiver: False, down=()):
        self.time_s, self.calls = self.time_s + 900, 0
        self.results, self.roots, self.links = {place.number: [] for place in self.places}, {}, []
        inboxes, wakes = {}, {place.number: 0 for place in self.places if place.number not in down}
        for phase in range(self.places[0].rounds(STAGES, STAGES) + 1):
            self.round, arrived, inboxes = phase, inboxes, {}
            for place in self.places:
                if (number := place.number) not in arrived and wakes.get(number) != phase:
                    continue
                observation = Observation(self.time_s, self.round, {}, {}, {})
                exchange = Exchange(place, self.states[number], observation, arrived.get(number, []))
                self._step(exchange, place)
                for receiver, data in exchange.close().items():
                    self.links.append((number, receiver))
                    if not lost(number, receiver) and receiver not in down:
                        inboxes.setdefault(receiver, []).append(Message(number, 0.0, data))
                wakes[number], self.calls = exchange.wake_round, self.calls + 1
            if not inboxes and not any(wakes.values()):
                break
        return self

    def _step(self, exchange, place):
        number, count = place.number, place.tree.count
        while True:
            if exchange.wants_part:
                value = np.array([2.0**number * (exchange.stage + 1)])
                exchange.offer(value, {(number + 1) % count: np.array([number]), ROOT: np.array([-number])})
            if gathered := exchange.gathered():
                self.roots[number] = gathered
                last = gathered.stage == STAGES - 1 or (place.take_over and not gathered.complete)
                exchange.announce(gathered.sums, gathered.payloads, last=last)
            if not (result := exchange.result()):
                return
            self.results[number].append(result)

    def is_exact(self):
        count = len(self.places)
        return all(
            [(each.values.tolist(), {k: x.tolist() for k, x in each.payloads.items()}) for each in results]
            == [
                ([(2**count - 1) * (stage + 1)], {(number - 1) % count: [(number - 1) % count], ROOT: [-number]})
                for stage in range(STAGES)
            ]
            for number, results in self.results.items()
        )

    def groups(self):
        """The areas of each agent that acted as the root, after checking that each of them got its payload."""
        for gathered in self.roots.values():
            assert all(self.results[area][-1].payloads[ROOT] == -area for area in gathered.areas)
        return {root: sorted(gathered.areas) for root, gathered in self.roots.items()}


@pytest.mark.parametrize("name", TREES)
def test_a_stage_takes_two_messages_an_edge_and_two_rounds_a_level(name):
    tree, network = TREES[name], Network(TREES[name])
    for _ in range(2):
        assert network.period().is_exact()
        assert len(network.links) == 2 * STAGES * (tree.count - 1)
        assert network.calls <= tree.count + len(network.links)
        assert network.round == 2 * STAGES * tree.height
        assert all(tree.parents[a] == b or tree.parents[b] == a for a, b in network.links)


@pytest.mark.parametrize("name", TREES)
def test_any_one_lost_message_is_repeated(name):
    for which in range(2 * STAGES * (TREES[name].count - 1)):
        network = Network(TREES[name])
        assert network.period(lambda *_, n=network, k=which: len(n.links) == k + 1).is_exact()


def test_with_a_fifth_lost_nearly_every_period_is_exact():
    network, rng = Network(TREES["star"]), np.random.default_rng(0)
    assert sum(network.period(lambda *_: rng.random() < 0.2).is_exact() for _ in range(200)) >= 190


def test_without_take_over_a_silent_subtree_counts_with_its_last_sums():
    network = Network(TREES["chain"]).period().period(down={2})
    assert {root: (each.sums[0], each.complete) for root, each in network.roots.items()} == {
        0: (31 * STAGES, False),
        3: (24 * STAGES, False),
    }
    assert network.period().is_exact()


@pytest.mark.parametrize(("name", "down"), [("star", {0}), ("two levels", {0}), ("two levels", {0, 1, 2})])
def test_the_lowest_agent_takes_over_in_the_same_period_and_hands_back(name, down):
    network = Network(TREES[name], take_over=True).period()
    alive = [number for number in range(TREES[name].count) if number not in down]
    for _ in range(3):
        assert network.period(down=down).groups() == {alive[0]: alive}
    for number in down:
        network.states[number] = {}
    assert network.period().groups() == {0: list(range(TREES[name].count))}
    assert network.period().period().is_exact()
    assert len(network.links) == 2 * STAGES * (TREES[name].count - 1)


def test_the_children_of_a_lost_agent_reach_the_root_from_the_next_period():
    network = Network(TREES["two levels"], take_over=True).period().period(down={1})
    assert network.period(down={1}).groups() == {0: [0, 2, 3, 4, 5, 6, 7, 8]}


def test_each_side_of_a_partition_has_one_root():
    network, side = Network(TREES["two levels"], take_over=True).period(), {2, 5, 7}
    for _ in range(2):
        network.period(lambda a, b: (a in side) != (b in side))
    assert network.groups() == {0: [0, 1, 3, 4, 6, 8], 2: [2, 5, 7]}
    assert network.period().groups() == {0: list(range(9))}


def test_an_agent_reaches_the_root_through_another_if_its_own_link_is_broken():
    network = Network(TREES["star"], take_over=True)
    for _ in range(3):
        network.period(lambda a, b: {a, b} == {0, 2})
    assert network.groups() == {0: [0, 1, 2]}


def test_parents_that_form_no_tree_are_refused():
    with pytest.raises(ValueError, match="do not form one tree"):
        Tree([ROOT, 2, 1])
