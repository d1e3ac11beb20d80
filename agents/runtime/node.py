"""The node: a process that runs one agent at a time, for one run after another."""

import os
from collections.abc import Callable, Sequence
from importlib.metadata import version

from agents.runtime.host import AgentHost
from agents.runtime.protocol.frames import MAX_FRAME_BYTES, Answer, Failure, Hello, Request, Response, decode, encode
from agents.runtime.protocol.node_session import NodeSession
from agents.runtime.protocol.parts import split
from agents.runtime.transports.link import TICK_S, HeartbeatThread, Link, UptimeClock

ABANDONED_S = 60.0
"""A node whose agent is still at work this long after its run has left ends itself, as nothing else can stop it."""


class Node:
    """Joins a link, the protocol's state machine and an agent. `boot` is a token that is new at each start."""

    def __init__(self, link: Link, boot: str, own_kinds: Sequence[str], log: Callable[[str], None]) -> None:
        self._link, self._own_kinds, self._log = link, own_kinds, log
        self._host = AgentHost(own_kinds)
        self._session = NodeSession(boot, list(self._host.kinds), f"gridloop {version('gridloop')}")
        self._now, self._tick_s, self._last_run_s = UptimeClock(), 0.0, 0.0
        self._heartbeat = HeartbeatThread(self._keep_alive)

    def serve(self, patience_s: float | None = None) -> None:
        """Serves runs. Returns after `patience_s` without one, or if the link is refused permanently."""
        session, lock = self._session, self._heartbeat.lock
        self._heartbeat.start()
        try:
            while True:
                with lock:
                    while (job := session.job) is None:
                        self._poll(TICK_S)
                        if self._link.fatal or (patience_s and self._now() - self._last_run_s > patience_s):
                            return
                state = dict(self._host.state) if job.save else None
                answer = self._work(job)
                with lock:
                    session.done(answer, state)
                    self._flush()
        finally:
            self._heartbeat.stop()
            self._link.close()

    def _work(self, job: Request) -> Answer:
        if job.seq == 0:
            self._host = AgentHost(self._own_kinds)
        answer = self._host.handle(job.order, job.state)
        if isinstance(answer, Failure):
            self._log(f"failed: {answer.reason}")
        return answer

    def _keep_alive(self) -> None:
        for _ in range(100):
            if not self._poll(0.0):
                break
        if self._session.job is not None and self._now() - self._last_run_s > ABANDONED_S:
            self._log(f"the agent is still at work {ABANDONED_S:g} s after its run has left; ending")
            os._exit(1)

    def _poll(self, timeout_s: float) -> bool:
        session, link = self._session, self._link
        got, now_s = link.receive(timeout_s), self._now()
        if got is not None:
            try:
                session.receive(decode(got[1]), now_s)
            except ValueError as error:
                link.dropped += 1
                if link.dropped.bit_count() == 1:
                    self._log(f"dropped a malformed frame ({link.dropped} so far): {error!s:.200}")
        if session.run is not None:
            self._last_run_s = now_s
        if now_s >= self._tick_s or session.run is None:
            self._tick_s = now_s + TICK_S
            session.tick(now_s)
            while session.log or link.events:
                self._log(session.log.pop(0) if session.log else link.events.popleft()[1])
        self._flush()
        return got is not None

    def _flush(self) -> None:
        while self._session.outgoing:
            frame = self._session.outgoing.pop(0)
            if len(data := encode(frame)) > MAX_FRAME_BYTES and isinstance(frame, Response):
                failure = Failure(f"its answer and state are past the limit of {MAX_FRAME_BYTES >> 20} MiB")
                data = encode(Response(frame.run, frame.session, frame.seq, failure))
            messages = [data]
            if isinstance(frame, Response) and self._link.limits_size and self._session.run_takes_parts:
                messages = split(frame, data)
            for message in messages:
                self._link.send("" if isinstance(frame, Hello) else frame.run, message)
