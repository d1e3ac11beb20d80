"""One agent's side of an exchange along a tree: sums go up (a reduction), and results come down (a broadcast).

A control period has one or more *stages*. In each, every agent offers its *part*, the root gathers the parts and
announces a result, and every agent gets it. That takes two messages for each edge of the tree, and two rounds for each
level. The same messages also carry *payloads*: vectors that go unchanged from one area to another.

A child repeats its part while the answer is overdue, and the parent answers each repeat. A parent goes on without a
child that stays silent, and a child whose parent stays silent acts as the root. With `take_over` it also asks the
agents with lower numbers, and follows the lowest that answers, until its own parent answers again.

    exchange = Exchange(place, state, observation, inbox)
    if exchange.wants_part:
        exchange.offer(sums, payloads)
    while True:
        if gathered := exchange.gathered():
            exchange.announce(values, payloads, last=...)
        if not (result := exchange.result()) or result.last:
            break
        exchange.offer(sums, payloads)
    outbox = exchange.close()
    return Decision(state, outbox, idle=True, wake_round=exchange.wake_round)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from agents.coordination.messages import LAST, NOTHING, PART, PROBE, REPEAT, RESULT, WAIT, TreeMessage
from agents.coordination.tree import ROOT, Tree
from agents.grid.arrays import Floats
from agents.interface.controller import Message, Observation

KEY = "tree"
"""The name of the exchange's array in a message. The names of its arrays in the state begin with it."""
TIMEOUT_ROUNDS = 6
"""For how many rounds an agent waits for a message that is overdue."""
_NEVER = -1
_NO_PAYLOADS: Mapping[int, Floats] = MappingProxyType({})


@dataclass(frozen=True)
class Place:
    """An agent's place in a tree."""

    tree: Tree
    number: int
    take_over: bool = False
    """Whether it may follow another agent than its parent. Parents must then have lower numbers than their children."""

    @cached_property
    def preferred(self) -> list[int]:
        """The agents that it would follow, the best first. The last is ROOT: it acts as the root itself."""
        others = range(self.number) if self.take_over else ()
        return list(dict.fromkeys([self.tree.parents[self.number], *others, ROOT]))

    @cached_property
    def unpacked(self) -> dict[str, tuple[Floats, TreeMessage]]:
        """A cache: for each key of the agent's state, the vector last read from it, and that vector as a message."""
        return {}

    def rounds(self, stages: int, waiting_stages: int) -> int:
        """The rounds to allow for a period, if the root waits for overdue parts in `waiting_stages` of its `stages`."""
        return 2 * self.tree.height * (stages + waiting_stages + 1) + TIMEOUT_ROUNDS * (waiting_stages + 2)


class Gathered(NamedTuple):
    """The parts of one stage that have reached the root."""

    stage: int
    sums: Floats
    """The sum of all parts. A subtree that is missing counts with the last part that it gave in this stage."""
    payloads: dict[int, Floats]
    """The payloads addressed to ROOT in this period, by sender."""
    areas: set[int]
    """The areas that have taken part."""
    complete: bool
    """Whether `sums` has this period's part of every area."""


class Result(NamedTuple):
    """What an agent gets at the end of a stage."""

    stage: int
    values: Floats
    payloads: dict[int, Floats]
    """The payloads addressed to this agent, by sender. One that came from `announce` has the sender ROOT."""
    last: bool


class Exchange:
    """The exchange during one call of `Controller.step`. It keeps all that it must remember in `state`, in place."""

    def __init__(
        self, place: Place, state: dict[str, Floats], observation: Observation, inbox: Sequence[Message]
    ) -> None:
        self._place, self._tree, self._number, self._state = place, place.tree, place.number, state
        self._time_s, self._round = observation.time_s, observation.round
        self._unpacked = place.unpacked
        self._parts_by_stage: dict[int, dict[int, TreeMessage]] = {}
        self._answers: dict[int, int] = {}
        """For each agent that is owed an answer in this round, the stage that it is at."""
        self.late: list[tuple[int, Floats]] = []
        """Payloads for ROOT that have just arrived from the first stage of an earlier period, with their senders."""
        self._load()
        for message in inbox:
            if KEY in message.data:
                self._receive(message.sender, message.data[KEY])
        if self._sent != _NEVER and self.parent != ROOT and self._round >= max(self._heard, self._due) + TIMEOUT_ROUNDS:
            self._become_root()

    def _load(self) -> None:
        """Reads the progress from the state. `_offered`, `_sent` and `_heard` are rounds of this period."""
        saved = self._state[KEY].tolist() if KEY in self._state else None
        if saved is None:
            self.parent, present = self._place.preferred[0], self._tree.subtrees[self._number]
        else:
            self.parent, self.stage, self._offered, self._sent, self._heard, done, *sets = map(int, saved[1:])
            senders, awaited = sets[:2]
            self._senders, self._awaited = sets[2 : 2 + senders], set(sets[2 + senders : 2 + senders + awaited])
            self._present = present = set(sets[2 + senders + awaited :])
            self.done = bool(done)
        if saved is None or saved[0] != self._time_s:
            self.stage, self._offered, self._sent, self._heard, self.done = 0, _NEVER, _NEVER, 0, False
            self._senders, self._awaited, self._present = [], set(present), {self._number}
            if not self._place.take_over:
                self.parent = self._place.preferred[0]

    def _receive(self, sender: int, vector: Floats) -> None:
        message, preferred = TreeMessage.unpacked(vector), self._place.preferred
        if message.kind <= PROBE:
            self._receive_part(sender, message, vector)
        elif message.time_s == self._time_s and sender in preferred[: preferred.index(self.parent) + 1]:
            if self.parent == ROOT:  # The agents that followed this one will also switch to the preferred one.
                self._awaited &= self._tree.subtrees[self._number]
                self._present &= self._tree.subtrees[self._number]
            self.parent, self._heard = sender, self._round
            if not self.done and (message.kind == LAST or (message.kind == RESULT and message.stage == self.stage)):
                self._keep(f"{KEY}.result.{self.stage}", vector, message)

    def _receive_part(self, sender: int, message: TreeMessage, vector: Floats) -> None:
        key = f"{KEY}.part.{message.stage}.{sender}"
        if key not in self._state or message.time_s >= self._state[key][0]:
            self._keep(key, vector, message)
        if message.time_s != self._time_s:
            if message.stage == 0:
                self.late += [(origin, payload) for (to, origin), payload in message.payloads.items() if to == ROOT]
            return
        if sender not in self._senders:
            self._senders.append(sender)
        if message.kind != PROBE or self.parent == ROOT:
            self._present.update(message.areas)
        if message.kind != PART or message.stage < self.stage or self.done:
            self._answers[sender] = message.stage

    def _become_root(self) -> None:
        """With `take_over` the period starts again, so that the new root gathers the first stage."""
        if self.done or self._stored(f"{KEY}.result.{self.stage}"):
            return
        self.parent = ROOT
        if self._place.take_over:
            for stage in range(self.stage):
                del self._state[f"{KEY}.result.{stage}"]
            self.stage, self._offered, self._awaited = 0, self._round, set(range(self._tree.count))

    @property
    def wants_part(self) -> bool:
        """Whether the present stage still lacks this agent's own part."""
        return self._offered == _NEVER and not self.done

    def offer(self, sums: Floats | None = None, payloads: Mapping[int, Floats] = _NO_PAYLOADS) -> None:
        """Gives this agent's part of the present stage: its `sums`, and `payloads` by receiver, which may be ROOT.

        `sums` has the same length in all areas. Without it, the root finds the stage not `complete`.
        """
        addressed = {(receiver, self._number): payload for receiver, payload in payloads.items()}
        values = NOTHING if sums is None else sums
        part = TreeMessage(self._time_s, PART, self.stage, values, addressed, [self._number], sums is not None)
        self._keep(f"{KEY}.part.{self.stage}.{self._number}", part.packed())
        self._offered = self._round

    def gathered(self, wait_for_overdue: bool = True) -> Gathered | None:
        """At the root, the parts of the present stage once they are ready. Otherwise None."""
        if self.parent != ROOT or self.done or not self._ready(wait_for_overdue):
            return None
        total = self._subtree_part(PART)
        payloads = self.payloads_for_root(self.stage)
        return Gathered(self.stage, total.values, payloads, set(total.areas), total.summed == self._tree.count)

    def payloads_for_root(self, stage: int) -> dict[int, Floats]:
        """The payloads addressed to ROOT that have arrived for a stage of this period, by sender."""
        parts = self._parts(stage).values()
        return {sender: payload for part in parts for (to, sender), payload in part.payloads.items() if to == ROOT}

    def announce(self, values: Floats, payloads: Mapping[int, Floats] = _NO_PAYLOADS, *, last: bool = False) -> None:
        """At the root, ends the present stage with `values` for all, and `payloads` by receiver."""
        addressed = {(receiver, ROOT): payload for receiver, payload in payloads.items()}
        result = TreeMessage(self._time_s, LAST if last else RESULT, self.stage, values, addressed)
        self._keep(f"{KEY}.result.{self.stage}", result.packed())

    def result(self) -> Result | None:
        """The present stage's result, which also begins the next stage; None until it has arrived.

        The result that ends the period may come in any stage.
        """
        if self.done or not (message := self._stored(f"{KEY}.result.{self.stage}")):
            return None
        stage, parts = self.stage, self._parts(self.stage)
        payloads = {
            sender: payload
            for each in (*parts.values(), message)
            for (receiver, sender), payload in each.payloads.items()
            if receiver == self._number
        }
        self._answers |= dict.fromkeys([*self._tree.children[self._number], *self._senders], stage)
        if message.kind == LAST:
            self.done = True
        else:
            self._awaited = {area for part in parts.values() for area in part.areas} & self._present
            self.stage, self._offered, self._sent = stage + 1, _NEVER, _NEVER
        return Result(stage, message.values, payloads, self.done)

    def close(self) -> dict[int, dict[str, Floats]]:
        """Saves the progress in the state, and returns this round's messages by receiver."""
        outbox = {receiver: {KEY: self._answer(receiver, stage)} for receiver, stage in self._answers.items()}
        if not self.done and self._offered != _NEVER:
            preferred = self._place.preferred
            if self.stage == 0 and (better := preferred[: preferred.index(self.parent)]):
                probe = self._subtree_part(PROBE).packed()
                outbox |= {receiver: {KEY: probe} for receiver in better}
            overdue = self._round >= self._due
            if self.parent != ROOT and (self._ready(True) if self._sent == _NEVER else overdue):
                outbox[self.parent] = {KEY: self._subtree_part(REPEAT if overdue else PART).packed()}
                if self._sent == _NEVER:
                    self._sent = self._heard = self._round
        progress = self._time_s, self.parent, self.stage, self._offered, self._sent, self._heard, self.done
        sets = len(self._senders), len(self._awaited), *self._senders, *sorted(self._awaited), *sorted(self._present)
        self._state[KEY] = np.array([*progress, *sets], float)
        return outbox

    @property
    def wake_round(self) -> int:
        """After `close`: the next round in which there may be something to do without a message; 0 if there is none."""
        if self.done:
            return 0
        tree, waits_until = self._tree, 0
        if self._offered != _NEVER and self.parent == self._place.preferred[0]:
            height = tree.heights[self._number]
            waits_until = self._offered + height * (2 if self.stage else 1) if self._sent == _NEVER else self._due
        return max(waits_until, self._round + 1)

    @property
    def _due(self) -> int:
        """The round in which the present stage's result arrives if nothing is lost."""
        if self.stage:
            return self._offered + 2 * self._tree.height
        return self._offered + self._tree.height + self._tree.depths[self._number]

    def _ready(self, wait_for_overdue: bool) -> bool:
        """Whether the parts of the present stage are there, or have been waited for long enough."""
        if self._offered == _NEVER:
            return False
        tree, waited, is_root = self._tree, self._round - self._offered, self.parent == ROOT
        height = tree.height if is_root else tree.heights[self._number]
        areas = {area for part in self._parts(self.stage).values() for area in part.areas}
        # An agent that acts as the root leaves time for an answer to its probes.
        stands_in = is_root and self._place.take_over and tree.parents[self._number] != ROOT
        if self.stage == 0 and stands_in and waited < 2 * height + 1:
            return False
        # An area that was missing before is waited for no longer than a message takes.
        if areas >= self._awaited and (self.stage or waited >= height or areas >= tree.subtrees[self._number]):
            return True
        # A child repeats after a round trip through the whole tree. Agents lower in the tree time out first.
        return waited >= 2 * tree.height + (TIMEOUT_ROUNDS + 2 * height if wait_for_overdue else 0)

    def _subtree_part(self, kind: int) -> TreeMessage:
        """This agent's part with those that it has received. Only children in the tree count in the sums."""
        parts, sums, summed = self._parts(self.stage), NOTHING, 0
        for number in (self._number, *self._tree.children[self._number]):
            part = self._stored(f"{KEY}.part.{self.stage}.{number}", any_period=True)
            if part and len(part.values):
                sums = sums + part.values if len(sums) else part.values
            summed += parts[number].summed if number in parts else 0
        areas = {area for part in parts.values() for area in part.areas}
        below = areas | self._tree.subtrees[self._number]
        payloads = {
            to: payload for part in parts.values() for to, payload in part.payloads.items() if to[0] not in below
        }
        return TreeMessage(self._time_s, kind, self.stage, sums, payloads, sorted(areas), summed)

    def _answer(self, receiver: int, stage: int) -> Floats:
        """The result that an agent at this stage needs, with the payloads for its subtree."""
        stage = self.stage if self.done else stage
        if not (result := self._stored(f"{KEY}.result.{stage}")):
            return TreeMessage(self._time_s, WAIT, stage).packed()
        below = self._tree.subtrees[receiver]
        if first := self._stored(f"{KEY}.part.0.{receiver}"):
            below = below.union(first.areas)
        sources = [part for sender, part in self._parts(stage).items() if sender != receiver]
        payloads = {
            to: payload for each in (*sources, result) for to, payload in each.payloads.items() if to[0] in below
        }
        return result._replace(payloads=payloads).packed()

    def _parts(self, stage: int) -> dict[int, TreeMessage]:
        """This period's parts of a stage by sender, with this agent's own."""
        if stage not in self._parts_by_stage:
            self._parts_by_stage[stage] = {
                sender: part
                for sender in (self._number, *self._senders)
                if (part := self._stored(f"{KEY}.part.{stage}.{sender}"))
            }
        return self._parts_by_stage[stage]

    def _keep(self, key: str, vector: Floats, message: TreeMessage | None = None) -> None:
        """Stores a message's vector in the state. Give `message` if the vector has been unpacked already."""
        self._state[key] = vector
        self._parts_by_stage.clear()
        if message:
            self._unpacked[key] = vector, message

    def _stored(self, key: str, any_period: bool = False) -> TreeMessage | None:
        if (vector := self._state.get(key)) is None:
            return None
        if (known := self._unpacked.get(key)) is None or known[0] is not vector:
            known = self._unpacked[key] = vector, TreeMessage.unpacked(vector)
        return known[1] if any_period or known[1].time_s == self._time_s else None
