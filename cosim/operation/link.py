"""The link between a run and the process of its console. Each message is MessagePack or JSON, and never a pickle."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from cosim.operation.actions import MAX_BYTES, Reply
from cosim.operation.status import Operable, Status

Console = Callable[[Path], AbstractContextManager[Connection]]
"""Starts the console of the run in that folder, and gives the run's end of a `multiprocessing.Pipe` to it."""
REPORT_S = 0.2
REPLY_S, CLOSE_S = 10.0, 1.0
_ENDED = Reply(False, "The run has ended.")


class State(msgspec.Struct, tag=True):
    """A report of the run, which sends one every `REPORT_S` and after each action."""

    status: Status


class _Request(msgspec.Struct):
    number: int
    action: bytes


class _Answer(msgspec.Struct, tag=True):
    number: int
    reply: Reply


class RunEnd:
    """The run's end of the link. Its two threads do all the waiting, so a slow console never delays a step."""

    def __init__(
        self, connection: Connection, operable: Operable, report: Callable[[], Status], act: Callable[[bytes], Reply]
    ) -> None:
        self._connection, self._report, self._act = connection, report, act
        self._sending, self._changed, self._closed = threading.Lock(), threading.Event(), False
        self.is_lost = False
        """Whether the console's process has gone."""
        self._threads = [
            threading.Thread(target=self._until_lost, args=(work,), daemon=True, name="console")
            for work in (lambda: self._send_reports(operable), self._take_actions)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Sends a last report, unless the console takes none."""
        self._closed = True
        self._changed.set()
        for thread in self._threads:
            thread.join(CLOSE_S)

    def _until_lost(self, work: Callable[[], None]) -> None:
        try:
            with suppress(EOFError, OSError):
                work()
        finally:
            self.is_lost = self.is_lost or not self._closed

    def _send_reports(self, operable: Operable) -> None:
        self._send(operable)
        while not self._closed:
            self._send(State(self._report()))
            self._changed.wait(REPORT_S)
            self._changed.clear()
        self._send(State(self._report()))

    def _take_actions(self) -> None:
        while not self._closed:
            if self._connection.poll(REPORT_S):
                request = msgspec.msgpack.decode(self._connection.recv_bytes(2 * MAX_BYTES), type=_Request)
                self._send(_Answer(request.number, self._act(request.action)))
                self._changed.set()

    def _send(self, message: Operable | State | _Answer) -> None:
        content = msgspec.msgpack.encode(message)
        with self._sending:
            self._connection.send_bytes(content)


class RunClient:
    """The console's end of the link. Any thread may use it."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._sending, self._news = connection, threading.Lock(), threading.Condition()
        self._numbers, self._waiting = itertools.count(), dict[int, Future[Reply]]()
        self.state: State | None = None
        self.heard_s = time.monotonic()
        """When that state came, on the monotonic clock."""
        self.operable: Operable | None = None
        """What the operator can act on. It arrives before the first `state`."""
        self.connected = True
        """False once the run has ended, or its process has gone."""
        threading.Thread(target=self._read, daemon=True, name="run").start()

    def wait(self, after: State | None, timeout_s: float) -> State | None:
        """Waits for a state other than `after`, the end of the link or the timeout, and returns the latest state."""
        with self._news:
            self._news.wait_for(lambda: self.state is not after or not self.connected, timeout_s)
        return self.state

    def act(self, action: bytes) -> Reply:
        """Gives the run an action as JSON. The run checks it, so it may come from a browser as it is."""
        number, answered = next(self._numbers), Future[Reply]()
        self._waiting[number] = answered
        try:
            if not self.connected:
                return _ENDED
            with self._sending:
                # The run refuses what is too long, and need not get all of it.
                self._connection.send_bytes(msgspec.msgpack.encode(_Request(number, action[: MAX_BYTES + 1])))
            return answered.result(REPLY_S)
        except TimeoutError:
            return Reply(False, f"The run has not answered in {REPLY_S:g} s. It may still take the action.")
        except OSError:
            return _ENDED
        finally:
            self._waiting.pop(number, None)

    def _read(self) -> None:
        decoder = msgspec.msgpack.Decoder(Operable | State | _Answer)
        with suppress(EOFError, OSError):
            while self.state is None or self.state.status.phase != "ended":
                match message := decoder.decode(self._connection.recv_bytes()):
                    case Operable():
                        self.operable = message
                    case State():
                        with self._news:
                            self.state, self.heard_s = message, time.monotonic()
                            self._news.notify_all()
                    case _Answer() if answered := self._waiting.pop(message.number, None):
                        answered.set_result(message.reply)
        with self._news:
            self.connected = False
            self._news.notify_all()
        for answered in list(self._waiting.values()):
            answered.set_result(_ENDED)
