"""Deadlines for agents on other nodes in a real-time run, and the replay of the deadlines that they missed.

A late answer is discarded. Its agent is left out until the first control period after it has finished its work.
"""

import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from agents.interface.controller import Event
from agents.runtime.protocol.frames import Answer, Order, Ready, Setup, Turn, decode_answer, encode
from agents.runtime.transports import Transport
from agents.runtime.transports.remote import RemoteTransport

LATE, LEFT_OUT, ANSWERED = "late", "left_out", "answered"


class AgentRow(NamedTuple):
    """A row of the table `agents`."""

    exchange: int
    agent: int
    status: str
    answer: bytes | None


class Misses(NamedTuple):
    """The control periods in which one agent missed its deadline, or was left out as it was still at work."""

    periods: int = 0
    last_period: int = 0


class DeadlineTransport(Transport):
    """A transport that waits for the agents for at most `budget_s` seconds in each control period."""

    def __init__(
        self, remote: RemoteTransport, budget_s: float, outside: Collection[int], record: deque[AgentRow]
    ) -> None:
        """`outside` has the agents on nodes that the run does not start. Their answers go into `record`."""
        self._remote, self._budget_s, self._outside, self._record = remote, budget_s, outside, record
        self._exchanges, self._phases, self._phase, self._end_s = 0, 1, 0, 0.0
        self._left_out: set[int] = set()
        self._incidents: list[Event] = []
        self._has_deadline, self.missed = False, 0
        self.period = 0
        """The present control period, from 1."""
        self.misses: dict[int, Misses] = {}
        """For each agent. Another thread may read it."""

    def exchange(self, orders: Mapping[int, Order]) -> dict[int, Answer]:
        self._exchanges += 1
        first, deadline_s = next(iter(orders.values()), None), None
        if isinstance(first, Turn):
            deadline_s = self._deadline_s(first)
        given = {number: order for number, order in orders.items() if number not in self._left_out}
        answers = self._remote.exchange(given, deadline_s)
        if isinstance(first, Setup):
            self.misses = dict.fromkeys(orders, Misses())
            self._phases = 1 + max(answer.rounds if isinstance(answer, Ready) else 0 for answer in answers.values())
        for number in orders:
            if number not in answers:
                self._record.append(AgentRow(self._exchanges, number, LATE if number in given else LEFT_OUT, None))
                self._miss(number, number in given)
            elif number in self._outside:
                self._record.append(AgentRow(self._exchanges, number, ANSWERED, encode(answers[number])))
        return answers

    def _deadline_s(self, turn: Turn) -> float | None:
        """The monotonic time by which this round must be answered, with some time reserved for the later rounds.

        None in the first control period, which includes the agents' start-up.
        """
        self._phase = self._phase + 1 if turn.round is None else turn.round + 1
        if turn.observation is not None and turn.observation.round == 0:
            self._has_deadline, self._phase, self.period = self._end_s > 0, 1, self.period + 1
            self._end_s, self._left_out = time.monotonic() + self._budget_s, self._remote.busy()
        reserve_s = self._budget_s * (self._phases - self._phase) / (2 * self._phases)
        return self._end_s - reserve_s if self._has_deadline else None

    def _miss(self, number: int, late: bool) -> None:
        self.missed += late or self._phase == 1
        if (before := self.misses[number]).last_period != self.period:
            self.misses[number] = Misses(before.periods + 1, self.period)
        if late:
            self._left_out.add(number)
            self._incidents.append(Event("late", "agent", number, f"agent {number} missed its deadline"))

    def incidents(self) -> Sequence[Event]:
        own, self._incidents = self._incidents, []
        return [*own, *self._remote.incidents()]

    @property
    def dropped_frames(self) -> int:  # type: ignore[override]
        return self._remote.dropped_frames

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        return self._remote.notes

    def close(self) -> None:
        self._remote.close()


class ReplayTransport(Transport):
    """A transport that repeats the recorded missed deadlines, and the recorded answers of outside agents."""

    def __init__(self, agents: Transport, outside: Collection[int], record: Iterator[AgentRow]) -> None:
        self._agents, self._outside, self._record = agents, outside, record
        self._exchanges, self._next = 0, next(record, None)

    def exchange(self, orders: Mapping[int, Order]) -> dict[int, Answer]:
        self._exchanges += 1
        entries = {}
        while self._next is not None and self._next.exchange == self._exchanges:
            entries[self._next.agent], self._next = self._next, next(self._record, None)
        skipped = {number for number, entry in entries.items() if entry.status == LEFT_OUT}.union(self._outside)
        answers = self._agents.exchange({number: order for number, order in orders.items() if number not in skipped})
        answers = {number: answer for number, answer in answers.items() if number not in entries}
        answers |= {number: decode_answer(entry.answer) for number, entry in entries.items() if entry.answer}
        return dict(sorted(answers.items()))

    def close(self) -> None:
        self._agents.close()
