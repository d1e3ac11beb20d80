"""One agent's slot in a run: which node runs it, and all that another node needs to take over."""

from collections import deque
from dataclasses import dataclass

from agents.runtime.protocol.frames import Answer, Arrays, Order, Request, Response, Setup, Turn, encode
from agents.runtime.protocol.parts import Assembler

SAVE_S = 1.0
"""The shortest wall-clock time between two checkpoints of an agent's state."""


@dataclass
class _LoggedOrder:
    order: Order
    save: bool = False
    answer: Answer | None = None
    state: Arrays | None = None
    """The agent's state before the order."""


class ReplayMismatch(Exception):
    """An agent that was given its state back did not answer as it had before."""


class AgentSlot:
    """Logs an agent's orders since its second-last checkpoint. A new node replays them, which verifies the state."""

    def __init__(self, number: int, wanted: str | None) -> None:
        self.number, self.wanted = number, wanted
        self.peer: str | None = None
        self.session = ""
        self.parts, self.takes_parts = Assembler(), False
        self.request: Request | None = None
        """The request that is not yet answered."""
        self.seq, self.restarts, self.silent = -1, 0, False
        self.received_s = self.beat_s = self.asked_s = self.deadline_s = self._saved_s = 0.0
        self.setup: _LoggedOrder | None = None
        self._log: deque[_LoggedOrder] = deque()
        self._to_do: deque[_LoggedOrder] = deque()
        self._asked: _LoggedOrder | None = None

    @property
    def answer(self) -> Answer | None:
        return self._asked.answer if self._asked else None

    @property
    def waiting(self) -> bool:
        return self._asked is not None and self._asked.answer is None

    @property
    def kind(self) -> str:
        return self.setup.order.kind if self.setup and isinstance(self.setup.order, Setup) else ""

    def ask(self, order: Order, now_s: float) -> None:
        """Queues an order for the agent, and logs it for a replay."""
        self._asked, self.restarts = _LoggedOrder(order), 0
        self._to_do.append(self._asked)
        if isinstance(order, Turn):
            # Within a period, an agent also holds the observation, which is no part of its state.
            if order.observation is not None and order.observation.round == 0 and now_s - self._saved_s >= SAVE_S:
                self._asked.save, self._saved_s = True, now_s
            self._log.append(self._asked)
        else:
            self.setup, self._saved_s = self._asked, now_s

    def assign(self, peer: str, session: str, now_s: float) -> None:
        """Gives the slot to a node, and queues the Setup and the logged orders for it."""
        assert self.setup is not None
        self.peer, self.session, self.seq, self.request, self.silent = peer, session, -1, None, False
        self.received_s = self.beat_s = now_s
        self._to_do = deque([self.setup, *self._log])

    def release(self) -> None:
        self.peer, self.request, self.parts = None, None, Assembler()

    def next_request(self, run: str) -> Request | None:
        """The request to send now. None without a node or an order, or while a request is unanswered."""
        if self.peer is None or self.request is not None or not self._to_do:
            return None
        entry, self.seq = self._to_do[0], self.seq + 1
        state = self._log[0].state if self.seq == 0 and self._log else None
        save = entry.save and entry.answer is None
        self.request = Request(run, self.session, self.seq, entry.order, save, state, parts=self.seq == 0)
        return self.request

    def take(self, response: Response) -> bool:
        """Records a response. True if a new node has now repeated all orders of the node that it replaces."""
        entry, self.request = self._to_do.popleft(), None
        if entry.answer is not None:
            if encode(entry.answer) != encode(response.answer):
                raise ReplayMismatch(response.answer)
            return not self._to_do or self._to_do[0].answer is None
        entry.answer = response.answer
        if entry.save:
            entry.state = response.state or {}
            saved = [each for each in self._log if each.state is not None]
            while len(saved) > 1 and self._log[0] is not saved[-2]:
                self._log.popleft()
        return False
