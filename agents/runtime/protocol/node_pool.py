"""A run's side of the protocol: it finds a node for each agent, and gets each order answered exactly once."""

import random
from collections.abc import Mapping, Sequence

from agents.interface.controller import Event
from agents.runtime.protocol.agent_slot import AgentSlot, ReplayMismatch
from agents.runtime.protocol.frames import (
    VERSION,
    Answer,
    Beat,
    Bye,
    Failure,
    Frame,
    Hello,
    Order,
    Part,
    Response,
    Setup,
)
from agents.runtime.protocol.node_session import HELLO_S

BEAT_S = 0.5
SILENT_S = 3.0
"""After this, another node may take the seat."""
OFFER_S = 3 * HELLO_S
MAX_RESTARTS = 3
"""For one order, after which its deadline moves no more. An agent that keeps dying of it will not get better."""
OWN_PREFIX = "own-"
"""Begins the names of the nodes that a run starts for itself, which no other run takes."""


def name_of(peer: str) -> str:
    """A peer is NAME/BOOT."""
    return peer.partition("/")[0]


class NodePool:
    def __init__(self, run: str, wanted: Sequence[str | None], timeout_s: float, wait_s: float) -> None:
        """`wanted` names each agent's node; None takes any."""
        self.run, self._timeout_s, self._wait_s = run, timeout_s, wait_s
        self.seats = [AgentSlot(number, name) for number, name in enumerate(wanted)]
        self.outgoing: list[tuple[str, Frame]] = []
        self.incidents: list[Event] = []
        self.software: dict[str, str] = {}
        """What each node that was given a seat runs."""
        self.failure: str | None = None
        self._asked: list[AgentSlot] = []
        self._by_session: dict[tuple[str, str], AgentSlot] = {}
        self._offers: dict[str, tuple[Hello, float]] = {}
        self._spent: set[tuple[str, str]] = set()
        self._unfit: dict[str, str] = {}
        self._begun, self._pause_s, self._chance = False, 0.0, random.Random(run)

    def ask(self, orders: Mapping[int, Order], now_s: float) -> None:
        self._asked = [self.seats[number] for number in orders]
        for seat, order in zip(self._asked, orders.values(), strict=True):
            seat.ask(order, now_s)
            self._allow(seat, now_s, self._wait_s if isinstance(order, Setup) else self._timeout_s)
            self._send(seat, now_s)
        if not self._begun:
            self._staff(now_s)

    def answers(self, now_or_never: bool = False) -> dict[int, Answer] | None:
        """Once all have answered, or one has failed. Seats that are given up on go on with no deadline."""
        given = {seat.number: answer for seat in self._asked if (answer := seat.answer) is not None}
        if now_or_never:
            self._asked = []
        elif len(given) < len(self._asked) and not any(isinstance(answer, Failure) for answer in given.values()):
            return None
        self._begun = True
        return given

    def receive(self, peer: str, frame: Frame, now_s: float) -> None:
        """Raises ValueError for parts that make no frame."""
        if isinstance(frame, Hello):
            return self._hello(peer, frame, now_s)
        if frame.run != self.run or (seat := self._by_session.get((peer, frame.session))) is None:
            return None
        if isinstance(frame, Bye):
            return self._refused(seat, now_s)
        if seat.silent:
            self._note("back", seat, f"answers again after {now_s - seat.heard_s:.1f} s")
        seat.heard_s, seat.silent = now_s, False
        if seat.request is None or frame.seq != seat.seq:
            return None
        if isinstance(frame, Response):
            self._response(seat, frame, now_s)
        elif isinstance(frame, Part) and (whole := seat.parts.add(frame)):
            self.receive(peer, whole, now_s)
        elif isinstance(frame, Beat) and not frame.busy:
            # The beat went after the request, so that or its response is lost.
            self.outgoing.append((peer, seat.request))
        return None

    def takes_parts(self, peer: str, session: str) -> bool:
        return (seat := self._by_session.get((peer, session))) is not None and seat.takes_parts

    def tick(self, now_s: float) -> None:
        for seat in self.seats:
            if seat.peer is not None and now_s - max(seat.heard_s, seat.beat_s) >= BEAT_S:
                seat.beat_s = now_s
                self.outgoing.append((seat.peer, Beat(self.run, seat.session, seat.seq)))
            if seat.peer is not None and not seat.silent and now_s - seat.heard_s > SILENT_S:
                seat.silent = True
                self._note("silent", seat, f"has not been heard for {SILENT_S:g} s")
        self._staff(now_s)
        if late := [seat for seat in self._asked if seat.waiting and now_s > seat.deadline_s]:
            self.failure = self.failure or self._overdue(late, now_s)

    def died(self, number: int, how: str, now_s: float) -> None:
        """The run saw the process of one of its own nodes end, and starts another."""
        seat = self.seats[number]
        self._offers = {peer: offer for peer, offer in self._offers.items() if name_of(peer) != seat.wanted}
        self._lose(seat, how)
        self._allow(seat, now_s, self._wait_s)
        if seat.restarts > MAX_RESTARTS:
            self.failure = f"{self._who(seat)} {how}, {seat.restarts} times in a row"

    def close(self) -> None:
        for seat in self.seats:
            self._dismiss(seat)

    def _allow(self, seat: AgentSlot, now_s: float, seconds: float) -> None:
        if seat.restarts <= MAX_RESTARTS:
            seat.asked_s, seat.deadline_s = now_s, now_s + max(seconds, self._timeout_s)

    def _send(self, seat: AgentSlot, now_s: float) -> None:
        if (request := seat.next_request(self.run)) is not None and seat.peer is not None:
            seat.beat_s = now_s if now_s - seat.heard_s < BEAT_S else seat.beat_s
            self.outgoing.append((seat.peer, request))

    def _response(self, seat: AgentSlot, response: Response, now_s: float) -> None:
        try:
            if seat.take(response):
                self._note("restored", seat, "has its state back")
        except ReplayMismatch:
            why = "it decides differently than before; keep all that changes in its state, and its node as it was"
            why = response.answer.reason if isinstance(response.answer, Failure) else why
            self.failure = f"{self._who(seat)} could not be restored: {why}"
            return
        if seat.waiting:
            self._allow(seat, now_s, self._timeout_s)
        self._send(seat, now_s)

    def _hello(self, peer: str, hello: Hello, now_s: float) -> None:
        name = name_of(peer)
        if hello.version == VERSION:
            if (peer, hello.session) not in self._spent:
                self._offers[peer] = hello, now_s
                self._staff(now_s)
        elif name not in self._unfit:
            self._unfit[name] = why = f"speaks version {hello.version} of the protocol, and this run version {VERSION}"
            self.outgoing.append((peer, Bye(self.run, hello.session, f"it {why}")))
            self.incidents.append(Event("refused", detail=f"node {name} {why}"))
            if any(seat.wanted == name and seat.peer is None for seat in self.seats):
                self.failure = f"node {name} {why}; install the same release on both"

    def _staff(self, now_s: float) -> None:
        self._offers = {peer: offer for peer, offer in self._offers.items() if now_s - offer[1] <= OFFER_S}
        empty = [seat for seat in self.seats if seat.setup and (seat.peer is None or seat.silent)]
        if not empty or not self._offers or now_s < self._pause_s:
            return
        free, matches = sorted(self._offers, key=lambda peer: (name_of(peer), -self._offers[peer][1])), []
        for seat in empty:
            if peer := next((peer for peer in free if self._fits(seat, peer)), None):
                free.remove(peer)
                matches.append((seat, peer))
        # Two runs that each held some of the nodes that both need would wait for each other.
        if len(matches) < len(empty) and not self._begun:
            return
        for seat, peer in matches:
            if seat.peer is not None:
                self._lose(seat, "stayed silent, and is replaced")
            hello = self._offers.pop(peer)[0]
            self._spent.add((peer, hello.session))
            self._by_session[peer, hello.session] = seat
            seat.fill(peer, hello.session, now_s)
            seat.takes_parts = hello.parts
            self.software[name_of(peer)] = hello.software
            if self._begun and seat.waiting:
                self._allow(seat, now_s, self._wait_s)
            self._send(seat, now_s)

    def _fits(self, seat: AgentSlot, peer: str) -> bool:
        name = name_of(peer)
        if seat.wanted is not None or name.startswith(OWN_PREFIX) or any(s.wanted == name for s in self.seats):
            return name == seat.wanted
        if seat.kind not in self._offers[peer][0].kinds:
            self._unfit.setdefault(name, f"does not serve {seat.kind}")
            return False
        return True

    def _refused(self, seat: AgentSlot, now_s: float) -> None:
        if not self._begun:
            self.close()
            self._pause_s = now_s + self._chance.uniform(0, OFFER_S)
        elif seat.seq == 0:
            self._dismiss(seat)
        else:
            self._lose(seat, "has given up its session")

    def _lose(self, seat: AgentSlot, how: str) -> None:
        self._note("lost", seat, how)
        seat.restarts += 1
        self._dismiss(seat)

    def _dismiss(self, seat: AgentSlot) -> None:
        if seat.peer is not None:
            self.outgoing.append((seat.peer, Bye(self.run, seat.session)))
            del self._by_session[seat.peer, seat.session]
            seat.vacate()

    def _who(self, seat: AgentSlot) -> str:
        name = name_of(seat.peer or seat.wanted or OWN_PREFIX)
        return f"agent {seat.number}" + ("" if name.startswith(OWN_PREFIX) else f" on {name}")

    def _note(self, kind: str, seat: AgentSlot, detail: str) -> None:
        self.incidents.append(Event(kind, "agent", seat.number, f"{self._who(seat)} {detail}"))

    def _overdue(self, late: Sequence[AgentSlot], now_s: float) -> str:
        seat = late[0]
        within, key = f"within {seat.deadline_s - seat.asked_s:.4g} s", "timeout" if self._begun else "wait"
        if seat.restarts > MAX_RESTARTS:
            return f"{self._who(seat)} did not answer {within}, and was lost {seat.restarts} times in a row"
        if seat.peer is not None:
            if now_s - seat.heard_s > 2 * BEAT_S:
                return f"{self._who(seat)} did not answer {within}, and has no heartbeat: it is frozen or cut off"
            return f"{self._who(seat)} did not answer {within}; raise controller.{key} if it needs longer"
        empty = [each for each in self.seats if each.peer is None]
        absent = [each for each in empty if not any(self._fits(each, peer) for peer in self._offers)]
        idle = ", ".join(sorted(name for name in map(name_of, self._offers) if not name.startswith(OWN_PREFIX)))
        facts = [f"idle: {idle}"] * bool(idle) + [f"{name} {why}" for name, why in self._unfit.items()]
        who = ", ".join(map(self._who, absent[:8])) or f"all {len(empty)} agents"
        return f"no node came for {who} {within}" + (f" ({'; '.join(facts[:8])})" if facts else "")
