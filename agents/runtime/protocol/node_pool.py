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
"""After this long without a frame, another node may take the slot."""
OFFER_S = 3 * HELLO_S
"""For how long a node counts as idle after its last Hello."""
MAX_RESTARTS = 3
"""The restarts for one order after which its deadline is no longer extended."""
OWN_PREFIX = "own-"
"""Begins the names of the nodes that a run starts for itself, which no other run takes."""


def name_of(peer: str) -> str:
    """The name in a peer's address, which is NAME/BOOT."""
    return peer.partition("/")[0]


class NodePool:
    """A run's state machine. It takes frames and times, and queues the frames to send in `outgoing`."""

    def __init__(self, run: str, wanted: Sequence[str | None], timeout_s: float, wait_s: float) -> None:
        """`wanted` names each agent's node; None takes any."""
        self.run, self._timeout_s, self._wait_s = run, timeout_s, wait_s
        self.slots = [AgentSlot(number, name) for number, name in enumerate(wanted)]
        self.outgoing: list[tuple[str, Frame]] = []
        self.incidents: list[Event] = []
        self.software: dict[str, str] = {}
        """The software version of each node that was given a slot."""
        self.failure: str | None = None
        self._asked: list[AgentSlot] = []
        self._by_session: dict[tuple[str, str], AgentSlot] = {}
        self._offers: dict[str, tuple[Hello, float]] = {}
        self._used_sessions: set[tuple[str, str]] = set()
        self._incompatible: dict[str, str] = {}
        self._begun, self._pause_s, self._random = False, 0.0, random.Random(run)

    def ask(self, orders: Mapping[int, Order], now_s: float) -> None:
        """Starts to send these orders, by agent number. `answers` gives the results."""
        self._asked = [self.slots[number] for number in orders]
        for slot, order in zip(self._asked, orders.values(), strict=True):
            slot.ask(order, now_s)
            self._set_deadline(slot, now_s, self._wait_s if isinstance(order, Setup) else self._timeout_s)
            self._send(slot, now_s)
        if not self._begun:
            self._assign_nodes(now_s)

    def answers(self, partial: bool = False) -> dict[int, Answer] | None:
        """The answers by agent, once all have answered or one has failed; else None.

        With `partial` it returns those that have come, and the other agents continue without a deadline.
        """
        given = {slot.number: answer for slot in self._asked if (answer := slot.answer) is not None}
        if partial:
            self._asked = []
        elif len(given) < len(self._asked) and not any(isinstance(answer, Failure) for answer in given.values()):
            return None
        self._begun = True
        return given

    def receive(self, peer: str, frame: Frame, now_s: float) -> None:
        """Handles a frame from a node. Raises ValueError for parts that make no frame."""
        if isinstance(frame, Hello):
            return self._hello(peer, frame, now_s)
        if frame.run != self.run or (slot := self._by_session.get((peer, frame.session))) is None:
            return None
        if isinstance(frame, Bye):
            return self._refused(slot, now_s)
        if slot.silent:
            self._record_incident("back", slot, f"answers again after {now_s - slot.received_s:.1f} s")
        slot.received_s, slot.silent = now_s, False
        if slot.request is None or frame.seq != slot.seq:
            return None
        if isinstance(frame, Response):
            self._response(slot, frame, now_s)
        elif isinstance(frame, Part) and (whole := slot.parts.add(frame)):
            self.receive(peer, whole, now_s)
        elif isinstance(frame, Beat) and not frame.busy:
            # The beat went after the request, so that or its response is lost.
            self.outgoing.append((peer, slot.request))
        return None

    def takes_parts(self, peer: str, session: str) -> bool:
        return (slot := self._by_session.get((peer, session))) is not None and slot.takes_parts

    def tick(self, now_s: float) -> None:
        """Sends heartbeats, replaces silent nodes, and sets `failure` if an answer is past its deadline."""
        for slot in self.slots:
            if slot.peer is not None and now_s - max(slot.received_s, slot.beat_s) >= BEAT_S:
                slot.beat_s = now_s
                self.outgoing.append((slot.peer, Beat(self.run, slot.session, slot.seq)))
            if slot.peer is not None and not slot.silent and now_s - slot.received_s > SILENT_S:
                slot.silent = True
                self._record_incident("silent", slot, f"has not been heard for {SILENT_S:g} s")
        self._assign_nodes(now_s)
        if late := [slot for slot in self._asked if slot.waiting and now_s > slot.deadline_s]:
            self.failure = self.failure or self._overdue(late, now_s)

    def died(self, number: int, how: str, now_s: float) -> None:
        """Records that the process of a node which the run started has ended. The caller starts another."""
        slot = self.slots[number]
        self._offers = {peer: offer for peer, offer in self._offers.items() if name_of(peer) != slot.wanted}
        self._lose(slot, how)
        self._set_deadline(slot, now_s, self._wait_s)
        if slot.restarts > MAX_RESTARTS:
            self.failure = f"{self._label(slot)} {how}, {slot.restarts} times in a row"

    def close(self) -> None:
        """Releases all nodes with a Bye."""
        for slot in self.slots:
            self._dismiss(slot)

    def _set_deadline(self, slot: AgentSlot, now_s: float, seconds: float) -> None:
        if slot.restarts <= MAX_RESTARTS:
            slot.asked_s, slot.deadline_s = now_s, now_s + max(seconds, self._timeout_s)

    def _send(self, slot: AgentSlot, now_s: float) -> None:
        if (request := slot.next_request(self.run)) is not None and slot.peer is not None:
            slot.beat_s = now_s if now_s - slot.received_s < BEAT_S else slot.beat_s
            self.outgoing.append((slot.peer, request))

    def _response(self, slot: AgentSlot, response: Response, now_s: float) -> None:
        try:
            if slot.take(response):
                self._record_incident("restored", slot, "has its state back")
        except ReplayMismatch:
            why = "it decides differently than before; keep all that changes in its state, and its node as it was"
            why = response.answer.reason if isinstance(response.answer, Failure) else why
            self.failure = f"{self._label(slot)} could not be restored: {why}"
            return
        if slot.waiting:
            self._set_deadline(slot, now_s, self._timeout_s)
        self._send(slot, now_s)

    def _hello(self, peer: str, hello: Hello, now_s: float) -> None:
        name = name_of(peer)
        if hello.version == VERSION:
            if (peer, hello.session) not in self._used_sessions:
                self._offers[peer] = hello, now_s
                self._assign_nodes(now_s)
        elif name not in self._incompatible:
            self._incompatible[name] = why = (
                f"speaks version {hello.version} of the protocol, and this run version {VERSION}"
            )
            self.outgoing.append((peer, Bye(self.run, hello.session, f"it {why}")))
            self.incidents.append(Event("refused", detail=f"node {name} {why}"))
            if any(slot.wanted == name and slot.peer is None for slot in self.slots):
                self.failure = f"node {name} {why}; install the same release on both"

    def _assign_nodes(self, now_s: float) -> None:
        self._offers = {peer: offer for peer, offer in self._offers.items() if now_s - offer[1] <= OFFER_S}
        empty = [slot for slot in self.slots if slot.setup and (slot.peer is None or slot.silent)]
        if not empty or not self._offers or now_s < self._pause_s:
            return
        free, matches = sorted(self._offers, key=lambda peer: (name_of(peer), -self._offers[peer][1])), []
        for slot in empty:
            if peer := next((peer for peer in free if self._fits(slot, peer)), None):
                free.remove(peer)
                matches.append((slot, peer))
        # Two runs that each held some of the nodes that both need would wait for each other.
        if len(matches) < len(empty) and not self._begun:
            return
        for slot, peer in matches:
            if slot.peer is not None:
                self._lose(slot, "stayed silent, and is replaced")
            hello = self._offers.pop(peer)[0]
            self._used_sessions.add((peer, hello.session))
            self._by_session[peer, hello.session] = slot
            slot.assign(peer, hello.session, now_s)
            slot.takes_parts = hello.parts
            self.software[name_of(peer)] = hello.software
            if self._begun and slot.waiting:
                self._set_deadline(slot, now_s, self._wait_s)
            self._send(slot, now_s)

    def _fits(self, slot: AgentSlot, peer: str) -> bool:
        name = name_of(peer)
        if slot.wanted is not None or name.startswith(OWN_PREFIX) or any(s.wanted == name for s in self.slots):
            return name == slot.wanted
        if slot.kind not in self._offers[peer][0].kinds:
            self._incompatible.setdefault(name, f"does not serve {slot.kind}")
            return False
        return True

    def _refused(self, slot: AgentSlot, now_s: float) -> None:
        if not self._begun:
            self.close()
            self._pause_s = now_s + self._random.uniform(0, OFFER_S)
        elif slot.seq == 0:
            self._dismiss(slot)
        else:
            self._lose(slot, "has given up its session")

    def _lose(self, slot: AgentSlot, how: str) -> None:
        self._record_incident("lost", slot, how)
        slot.restarts += 1
        self._dismiss(slot)

    def _dismiss(self, slot: AgentSlot) -> None:
        if slot.peer is not None:
            self.outgoing.append((slot.peer, Bye(self.run, slot.session)))
            del self._by_session[slot.peer, slot.session]
            slot.release()

    def _label(self, slot: AgentSlot) -> str:
        name = name_of(slot.peer or slot.wanted or OWN_PREFIX)
        return f"agent {slot.number}" + ("" if name.startswith(OWN_PREFIX) else f" on {name}")

    def _record_incident(self, kind: str, slot: AgentSlot, detail: str) -> None:
        self.incidents.append(Event(kind, "agent", slot.number, f"{self._label(slot)} {detail}"))

    def _overdue(self, late: Sequence[AgentSlot], now_s: float) -> str:
        slot = late[0]
        within, key = f"within {slot.deadline_s - slot.asked_s:.4g} s", "timeout" if self._begun else "wait"
        if slot.restarts > MAX_RESTARTS:
            return f"{self._label(slot)} did not answer {within}, and was lost {slot.restarts} times in a row"
        if slot.peer is not None:
            if now_s - slot.received_s > 2 * BEAT_S:
                return f"{self._label(slot)} did not answer {within}, and has no heartbeat: it is frozen or cut off"
            return f"{self._label(slot)} did not answer {within}; raise controller.{key} if it needs longer"
        empty = [each for each in self.slots if each.peer is None]
        absent = [each for each in empty if not any(self._fits(each, peer) for peer in self._offers)]
        idle = ", ".join(sorted(name for name in map(name_of, self._offers) if not name.startswith(OWN_PREFIX)))
        facts = ([f"idle: {idle}"] if idle else []) + [f"{name} {why}" for name, why in self._incompatible.items()]
        who = ", ".join(map(self._label, absent[:8])) or f"all {len(empty)} agents"
        return f"no node came for {who} {within}" + (f" ({'; '.join(facts[:8])})" if facts else "")
