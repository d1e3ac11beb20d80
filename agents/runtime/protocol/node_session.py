"""A node's side of the protocol.

idle ── Request 0, for the session on offer ──▶ engaged ── Bye, or a silent run ──▶ idle, with a new session
"""

from collections.abc import Sequence

from agents.runtime.protocol.frames import (
    VERSION,
    Answer,
    Arrays,
    Beat,
    Bye,
    Frame,
    Hello,
    Part,
    Request,
    Response,
    Setup,
)
from agents.runtime.protocol.parts import Assembler

HELLO_S = 0.5
RUN_TIMEOUT_S = 10.0
"""A node leaves a run that is silent for this long. If the run still needs it, it restores the state."""


class NodeSession:
    """A node's state machine. It takes frames and times, and queues the frames to send in `outgoing`."""

    def __init__(self, boot: str, kinds: Sequence[str], software: str = "") -> None:
        """`boot` must be new each time that the node starts, so that no session is ever offered twice."""
        self._boot, self._kinds, self._software = boot, list(kinds), software
        self._sessions = 0
        self.outgoing: list[Frame] = []
        self.log: list[str] = []
        self.job: Request | None = None
        """What the agent is to do now. It stays until `done`, even if its run has left."""
        self._become_idle()

    def _become_idle(self) -> None:
        self._sessions += 1
        self.session = f"{self._boot}-{self._sessions}"
        self.run: str | None = None
        self._seq, self._received_s, self._hello_s = -1, 0.0, float("-inf")
        self._response: Response | None = None
        self._parts, self.run_takes_parts = Assembler(), False

    def receive(self, frame: Frame, now_s: float) -> None:
        """Handles a frame from a run. Raises ValueError for parts that make no frame."""
        if isinstance(frame, Hello | Response):
            return
        if frame.session != self.session or self.run not in (None, frame.run):
            if not isinstance(frame, Bye):
                self.outgoing.append(Bye(frame.run, frame.session))
            return
        self._received_s = now_s
        if isinstance(frame, Beat):
            self.outgoing.append(Beat(frame.run, frame.session, frame.seq, self.job is not None))
        elif isinstance(frame, Part):
            # The first part engages the node, so that the parts of two runs never mix.
            self.run = frame.run
            if whole := self._parts.add(frame):
                self.receive(whole, now_s)
        elif isinstance(frame, Bye):
            said = f"run {frame.run} has ended" if self.run else f"run {frame.run} turned this node down"
            if frame.reason or self.run:
                self.log.append(f"{said}: {frame.reason}" if frame.reason else said)
            self._become_idle()
            self._hello_s = now_s if frame.reason else self._hello_s
        elif frame.seq == self._seq and self._response is not None:
            self.outgoing.append(self._response)
        elif frame.seq == self._seq + 1 and self.job is None and isinstance(frame.order, Setup) == (frame.seq == 0):
            if isinstance(frame.order, Setup):
                self.log.append(f"run {frame.run}: agent {frame.order.area.number}, {frame.order.kind}")
                self.run_takes_parts = frame.parts
            self.run, self._seq, self._response, self.job = frame.run, frame.seq, None, frame

    def done(self, answer: Answer, state: Arrays | None) -> None:
        """Queues the Response to `job`, unless its session has ended."""
        job, self.job = self.job, None
        if job is not None and job.session == self.session:
            self._response = Response(job.run, job.session, job.seq, answer, state)
            self.outgoing.append(self._response)

    def tick(self, now_s: float) -> None:
        """Leaves a run that has timed out, and sends Hello while idle."""
        if self.run is not None and now_s - self._received_s > RUN_TIMEOUT_S:
            self.log.append(f"run {self.run} has been silent for {RUN_TIMEOUT_S:g} s")
            self._become_idle()
        if self.run is None and self.job is None and now_s - self._hello_s >= HELLO_S:
            self._hello_s = now_s
            self.outgoing.append(Hello(VERSION, self.session, self._kinds, self._software, parts=True))
