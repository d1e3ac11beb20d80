"""The node: a process that is one agent of one run after another."""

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
    def __init__(self, link: Link, boot: str, own_kinds: Sequence[str], say: Callable[[str], None]) -> None:
        self._link, self._own_kinds, self._say = link, own_kinds, say
        self._host = AgentHost(own_kinds)
        self._member = NodeSession(boot, list(self._host.kinds), f"gridloop {version('gridloop')}")
        self._now, self._tick_s, self._wanted_s = UptimeClock(), 0.0, 0.0
        self._attendant = HeartbeatThread(self._attend)

    def serve(self, patience_s: float | None = None) -> None:
        """Returns after `patience_s` without a run, or if the link is refused for good."""
        member, lock = self._member, self._attendant.lock
        self._attendant.start()
        try:
            while True:
                with lock:
                    while (job := member.job) is None:
                        self._pump(TICK_S)
                        if self._link.fatal or (patience_s and self._now() - self._wanted_s > patience_s):
                            return
                state = dict(self._host.state) if job.save else None
                answer = self._work(job)
                with lock:
                    member.done(answer, state)
                    self._flush()
        finally:
            self._attendant.stop()
            self._link.close()

    def _work(self, job: Request) -> Answer:
        if job.seq == 0:
            self._host = AgentHost(self._own_kinds)
        answer = self._host.handle(job.order, job.state)
        if isinstance(answer, Failure):
            self._say(f"failed: {answer.reason}")
        return answer

    def _attend(self) -> None:
        for _ in range(100):
            if not self._pump(0.0):
                break
        if self._member.job is not None and self._now() - self._wanted_s > ABANDONED_S:
            self._say(f"the agent is still at work {ABANDONED_S:g} s after its run has left; ending")
            os._exit(1)

    def _pump(self, timeout_s: float) -> bool:
        member, link = self._member, self._link
        got, now_s = link.receive(timeout_s), self._now()
        if got is not None:
            try:
                member.receive(decode(got[1]), now_s)
            except ValueError as error:
                link.dropped += 1
                if link.dropped.bit_count() == 1:
                    self._say(f"dropped a malformed frame ({link.dropped} so far): {error!s:.200}")
        if member.run is not None:
            self._wanted_s = now_s
        if now_s >= self._tick_s or member.run is None:
            self._tick_s = now_s + TICK_S
            member.tick(now_s)
            while member.log or link.news:
                self._say(member.log.pop(0) if member.log else link.news.popleft()[1])
        self._flush()
        return got is not None

    def _flush(self) -> None:
        while self._member.outgoing:
            frame = self._member.outgoing.pop(0)
            if len(data := encode(frame)) > MAX_FRAME_BYTES and isinstance(frame, Response):
                failure = Failure(f"its answer and state are past the limit of {MAX_FRAME_BYTES >> 20} MiB")
                data = encode(Response(frame.run, frame.session, frame.seq, failure))
            messages = [data]
            if isinstance(frame, Response) and self._link.limits_size and self._member.run_takes_parts:
                messages = split(frame, data)
            for message in messages:
                self._link.send("" if isinstance(frame, Hello) else frame.run, message)
