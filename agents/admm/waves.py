"""Waves along a tree of areas: a request goes down from the root, and the answers come back up.

Each area makes its children's requests from its own, and its own answer from theirs. A parent repeats a request while
the answer is overdue, so a lost message costs rounds and changes no result. A child that stays silent is left out for
the rest of the control period, and a child that gets no first request acts as the root of its subtree.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from agents.coordination.tree import ROOT, Tree
from agents.grid.arrays import Floats
from agents.interface.controller import Message, Observation

KEY = "wave"
"""The name of a wave's array in a message. The names of its arrays in the state begin with it."""
TIMEOUT_ROUNDS = 25
"""For how many rounds an agent waits for a message that is overdue."""
REQUEST, BUSY, ANSWER = range(3)
"""The kinds of message. BUSY answers a repeated request whose answer is not ready."""
_HEADER = 3
"""A message begins with the time of its control period, the number of its wave, and its kind."""
_WAITING, _ANSWERED, _SILENT = range(3)


class Waves:
    """One agent's side of the waves, during one call of `Controller.step`. It keeps its progress in `state`."""

    def __init__(self, tree: Tree, number: int, state: dict[str, Floats], observation: Observation) -> None:
        """The first call in a control period begins that period's waves."""
        self._tree, self._number, self._state = tree, number, state
        self._time_s, self._round = observation.time_s, observation.round
        self._parent, self._children = tree.parents[number], tree.children[number]
        self._outbox: dict[int, Floats] = {}
        saved = state[KEY].tolist() if KEY in state else [np.nan]
        self.begins = saved[0] != self._time_s
        if self.begins:
            saved = [self._time_s, 0, self._round, 0, self._parent == ROOT, 0, *[_ANSWERED, 0] * len(self._children)]
        self.wave, self._begun, self.slowest, is_root, gathers, *children = map(int, saved[1:])
        """`wave` counts from 1. `slowest` is the most rounds that this area has waited for its children's answers."""
        self.is_root, self._gathers = bool(is_root), bool(gathers)
        self._status, self._due = children[::2], children[1::2]
        """For each child: whether it has answered, and the round from which its silence counts."""

    def receive(self, inbox: Sequence[Message]) -> Floats | None:
        """Takes this round's messages. Returns the parent's request if it begins a new wave."""
        request = None
        for message in inbox:
            if (vector := message.data.get(KEY)) is None or vector[0] != self._time_s:
                continue
            wave, kind = vector[1:_HEADER].tolist()
            if message.sender != self._parent:
                child = self._children.index(message.sender)
                if wave == self.wave and self._status[child] == _WAITING:
                    self._due[child] = self._round
                    if kind == ANSWER:
                        self._status[child], self._state[f"{KEY}.from.{message.sender}"] = _ANSWERED, vector
            elif wave > self.wave and not self.is_root:
                self.wave, request = int(wave), vector[_HEADER:]
            elif wave == self.wave and request is None and not self.is_root:
                self._outbox[self._parent] = self._packed(BUSY) if self._gathers else self._state[f"{KEY}.answer"]
        if not self.wave and self._round >= self._orphan_round:
            self.is_root = True
        return request

    def ask(self, requests: Sequence[Floats]) -> None:
        """Sends each child its request. At the root this begins a new wave."""
        self.wave += self.is_root
        self._begun, self._gathers = self._round, True
        for place, (child, request) in enumerate(zip(self._children, requests, strict=True)):
            if self._status[place] != _SILENT:
                self._outbox[child] = self._state[f"{KEY}.to.{child}"] = self._packed(REQUEST, request)
                self._status[place], self._due[place] = _WAITING, self._round + 2 * self._tree.heights[child] + 2

    def answers(self) -> Mapping[int, Floats] | None:
        """The present wave's answers, by each child's position among the children.

        They are returned once, when every child has answered or timed out. All other calls return None.
        """
        for place, due in enumerate(self._due):
            if self._status[place] == _WAITING and self._round >= due + TIMEOUT_ROUNDS:
                self._status[place] = _SILENT
                self._begun = self._round  # Later waves do not wait for it.
        if not self._gathers or _WAITING in self._status:
            return None
        self._gathers, self.slowest = False, max(self.slowest, self._round - self._begun)
        return {
            place: self._state[f"{KEY}.from.{child}"][_HEADER:]
            for place, child in enumerate(self._children)
            if self._status[place] == _ANSWERED
        }

    def answer(self, values: Floats) -> None:
        """Sends the parent this area's answer."""
        self._outbox[self._parent] = self._state[f"{KEY}.answer"] = self._packed(ANSWER, values)

    @property
    def wake_round(self) -> int:
        """The next round in which there may be something to do without a message; 0 if there is none."""
        if not self.wave:
            return self._orphan_round
        waiting = [due for status, due in zip(self._status, self._due, strict=True) if status == _WAITING]
        return max(min(waiting), self._round + 1) if waiting else 0

    @property
    def _orphan_round(self) -> int:
        """The round from which an agent that has had no request acts as the root."""
        return self._begun + 2 * self._tree.depths[self._number] + TIMEOUT_ROUNDS

    def close(self) -> dict[int, dict[str, Floats]]:
        """Saves the progress in the state, and returns this round's messages by receiver."""
        progress = [self._time_s, self.wave, self._begun, self.slowest, self.is_root, self._gathers]
        for child, status, due in zip(self._children, self._status, self._due, strict=True):
            progress += status, due
            if status == _WAITING and self._round >= due:
                self._outbox[child] = self._state[f"{KEY}.to.{child}"]
        self._state[KEY] = np.array(progress, float)
        return {receiver: {KEY: vector} for receiver, vector in self._outbox.items()}

    def _packed(self, kind: int, values: Floats | tuple[()] = ()) -> Floats:
        return np.concatenate([(self._time_s, self.wave, kind), values])
