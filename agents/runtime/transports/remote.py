"""The transport to agents on nodes: the node pool, a link, and the processes that the run has started itself."""

import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from agents.grid.areas import Area
from agents.interface.controller import ControllerError, Event
from agents.runtime.host import check_answer
from agents.runtime.processes import ChildProcess, stop
from agents.runtime.protocol.frames import MAX_FRAME_BYTES, Answer, Failure, Order, Request, Setup, decode, encode
from agents.runtime.protocol.node_pool import NodePool, name_of
from agents.runtime.protocol.parts import PART_BYTES, split
from agents.runtime.transports import Transport, TransportError
from agents.runtime.transports.link import TICK_S, HeartbeatThread, Link, UptimeClock

MAX_FRAMES_AT_ONCE = 1000


class RemoteTransport(Transport):
    """Exchanges orders with nodes over a link, and restarts the run's own `nodes` and `broker` if they end."""

    def __init__(
        self, pool: NodePool, link: Link, nodes: Mapping[int, ChildProcess], broker: ChildProcess | None = None
    ) -> None:
        self._pool, self._link, self._nodes, self._broker = pool, link, nodes, broker
        self._areas: dict[int, Area] = {}
        self._now, self._tick_s, self._started = UptimeClock(), 0.0, False
        self._size_warning = ""
        self._heartbeat = HeartbeatThread(self._keep_alive)
        self._heartbeat.start()

    @property
    def dropped_frames(self) -> int:  # type: ignore[override]
        return self._link.dropped

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        ours = version("gridloop")
        return [
            f"Node {name} runs {theirs}, and the run gridloop {ours}."
            for name, theirs in self._pool.software.items()
            if theirs.startswith("gridloop ") and theirs != f"gridloop {ours}"
        ]

    def exchange(self, orders: Mapping[int, Order], deadline_s: float | None = None) -> dict[int, Answer]:
        """Sends the orders and returns the answers; with `deadline_s`, by `time.monotonic`, those received by then."""
        pool, link = self._pool, self._link
        self._areas |= {number: order.area for number, order in orders.items() if isinstance(order, Setup)}
        with self._heartbeat.lock:
            pool.ask(orders, self._now())
            while (answers := pool.answers()) is None:
                if link.fatal or pool.failure:
                    causes = [link.trouble] if link.fatal else [pool.failure, link.trouble, self._size_warning]
                    raise TransportError("; ".join(filter(None, causes)))
                left_s = TICK_S if deadline_s is None else deadline_s - time.monotonic()
                if not self._poll(min(max(left_s, 0.0), TICK_S)) and left_s <= 0:
                    answers = pool.answers(partial=True) or {}
                    break
        self._started = True
        for number, answer in answers.items():
            try:
                check_answer(answer, self._areas[number])
            except ControllerError as error:
                answers[number] = Failure(str(error))
        return answers

    def busy(self) -> set[int]:
        """The numbers of the agents that have not yet answered their last order."""
        with self._heartbeat.lock:
            if any(slot.waiting for slot in self._pool.slots):
                self._keep_alive()
            return {slot.number for slot in self._pool.slots if slot.waiting}

    def incidents(self) -> Sequence[Event]:
        if not self._pool.incidents:
            return ()
        with self._heartbeat.lock:
            incidents, self._pool.incidents = self._pool.incidents, []
        return incidents

    def close(self) -> None:
        self._heartbeat.stop()
        self._pool.close()
        self._flush()
        self._link.close()
        stop([*self._nodes.values(), *filter(None, [self._broker])])

    def _keep_alive(self) -> None:
        for _ in range(MAX_FRAMES_AT_ONCE):
            if not self._poll(0.0):
                break
        self._flush()

    def _poll(self, timeout_s: float) -> bool:
        """Send what waits, and take one frame. False if none came."""
        self._flush()
        got, now_s = self._link.receive(timeout_s), self._now()
        if got is not None:
            try:
                self._pool.receive(got[0], decode(got[1]), now_s)
            except ValueError as error:
                self._link.dropped += 1
                if self._link.dropped <= 10:
                    self._link.events.append(("malformed", f"a frame from {got[0]} was dropped: {error!s:.200}"))
        if now_s >= self._tick_s:
            self._tick_s = now_s + TICK_S
            self._supervise(now_s)
            self._pool.tick(now_s)
        return got is not None

    def _flush(self) -> None:
        outgoing, self._pool.outgoing = self._pool.outgoing, []
        for peer, frame in outgoing:
            if len(data := encode(frame)) > MAX_FRAME_BYTES:
                self._pool.failure = f"a frame is past the limit of {MAX_FRAME_BYTES >> 20} MiB; run it in process"
            elif len(data) <= PART_BYTES or not (self._link.limits_size and isinstance(frame, Request)):
                self._link.send(peer, data)
            elif self._pool.takes_parts(peer, frame.session):
                for message in split(frame, data):
                    self._link.send(peer, message)
            else:
                self._size_warning = (
                    f"node {name_of(peer)} cannot take a frame in parts, and the broker may have refused one of "
                    f"{len(data):,} bytes: update the node, or raise the broker's max_packet_size"
                )
                self._link.send(peer, data)

    def _supervise(self, now_s: float) -> None:
        pool = self._pool
        while self._link.events:
            kind, detail = self._link.events.popleft()
            # The run's own broker takes a moment to start.
            if self._started or not kind.startswith("broker"):
                pool.incidents.append(Event(kind, detail=detail))
        if pool.failure:
            return
        for number, child in self._nodes.items():
            if how := child.ended():
                pool.died(number, how, now_s)
                child.start()
        if self._broker is not None and (how := self._broker.ended()):
            if not self._started:
                pool.failure = f"the run's own broker {how}"
            else:
                pool.incidents.append(Event("broker_restarted", detail=f"the run's own broker {how}"))
                self._broker.start()
