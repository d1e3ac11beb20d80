"""`controller.timeout` for agents in the run's own process.

In the main thread, the agent is called directly, and a second thread interrupts it with a signal if it is overdue.
Signals reach no other thread, and Windows has none for this. There the agent works in a thread of its own, which the
run can leave behind.
"""

import ctypes
import signal
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any

from agents.interface.registry import place_in, wire_name
from agents.runtime.protocol.frames import Answer, Failure, Order, Setup
from agents.runtime.transports import Transport
from cosim.scenario.controller import ControllerSettings

CHECKS, LONGEST_CHECK_S = 10, 0.5
"""The least number of checks within one timeout, and the longest time between two checks."""
GRACE_S = 0.5
"""For an interrupted agent's `finally` blocks, before it is interrupted again."""
WARN_AFTER = 10
"""The number of interruptions without effect after which a warning is printed."""
_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_", "debugpy")
"""The prefixes of the debuggers' module names."""


class _Overdue(BaseException):
    """Not an Exception, so that a controller's `except Exception` lets it pass."""


def watched(agents: Transport, settings: ControllerSettings) -> Transport:
    """The transport with `controller.timeout` applied to its agents.

    `oracle` has no limit, as it plans the whole run at once, in a time that grows with the run.
    """
    return (
        agents if settings.kind == "oracle" else ControllerTimeout(agents, wire_name(settings.kind), settings.timeout)
    )


class ControllerTimeout(Transport):
    """Each agent has `timeout_s` for each answer. Time in a debugger, or with the process suspended, does not count."""

    def __init__(self, agents: Transport, name: str, timeout_s: float) -> None:
        self._agents, self._name, self._timeout_s = agents, name, timeout_s
        self._check_s = min(timeout_s / CHECKS, LONGEST_CHECK_S)
        self._call: dict[int, Order] | None = None
        """The call under way in the main thread."""
        self._overdue_call: dict[int, Order] | None = None
        self._stack: traceback.StackSummary | None = None
        """Where the agent was when it became overdue."""
        self._closed = threading.Event()
        self._jobs = SimpleQueue[dict[int, Order] | None]()
        self._answers = SimpleQueue[dict[int, Answer] | BaseException]()
        self._worker: threading.Thread | None = None
        self._signalled: int | None = None
        """The main thread, if it can be interrupted."""
        if threading.current_thread() is threading.main_thread() and hasattr(signal, "pthread_kill"):
            # Nothing else uses this signal, and one that comes too late is ignored.
            signal.signal(signal.SIGURG, _on_signal)
            self._signalled = threading.get_ident()
            threading.Thread(target=self._watch, args=(self._signalled,), name="watchdog", daemon=True).start()

    def exchange(self, orders: Mapping[int, Order]) -> dict[int, Answer]:
        ask = self._ask_directly if threading.get_ident() == self._signalled else self._ask_worker
        answers: dict[int, Answer] = {}
        for number, order in orders.items():
            answers |= ask({number: order})
            if self._stack is not None:
                return {number: self._failure(order, self._stack)}
        return answers

    def close(self) -> None:
        self._closed.set()
        self._jobs.put(None)
        self._agents.close()

    def _failure(self, order: Order, stack: traceback.StackSummary) -> Failure:
        task = "start" if isinstance(order, Setup) else "answer"
        reason = f"{self._name} did not {task} within {self._timeout_s:g} s{place_in(stack)}"
        return Failure(f"{reason}; raise controller.timeout if it needs longer", "".join(stack.format()))

    def _ask(self, call: dict[int, Order]) -> dict[int, Answer]:
        """Call the agents. This method's frame marks where the agent's part of a stack begins."""
        return self._agents.exchange(call)

    def _waited_s(self, thread: int, before_s: float) -> float:
        """The time waited after one more check. Checks are counted, as the clock runs on in a suspended process."""
        frames = _agent_frames(sys._current_frames().get(thread))
        if any(str(frame.f_globals.get("__name__")).startswith(_DEBUGGERS) for frame in frames):
            return 0.0
        return before_s + self._check_s

    def _ask_directly(self, call: dict[int, Order]) -> dict[int, Answer]:
        self._call = call
        try:
            return self._ask(call)
        except _Overdue:
            return {}
        finally:
            self._call = None

    def _watch(self, thread: int) -> None:
        call, waited_s = None, 0.0
        while not self._closed.wait(self._check_s):
            before, call = call, self._call
            waited_s = self._waited_s(thread, waited_s) if call is not None and call is before else 0.0
            if waited_s >= self._timeout_s:
                self._end_call(thread, call)

    def _end_call(self, thread: int, call: dict[int, Order] | None) -> None:
        self._overdue_call, tries = call, 0
        while self._call is call and not self._closed.is_set():
            signal.pthread_kill(thread, signal.SIGURG)
            self._closed.wait(GRACE_S)
            if (tries := tries + 1) == WARN_AFTER:
                print(
                    f"{self._name} is past controller.timeout, in compiled code that cannot be interrupted. The run "
                    "ends when that returns. Killing it loses no finished step. `transport: zmq` can end it.",
                    file=sys.stderr,
                )

    def interrupt(self, frames: list[FrameType]) -> None:
        """End the call with these frames, if it is the overdue one."""
        if self._call is self._overdue_call:
            if self._stack is None:
                self._stack = _summary(frames)
            else:
                # It has caught the exception. One that is raised on the first line of its `except` leaves the `try`.
                sys.settrace(sys.gettrace() or (lambda *_: None))
                for each in frames:
                    each.f_trace = _raise_on_next_line
            raise _Overdue

    def _ask_worker(self, call: dict[int, Order]) -> dict[int, Answer]:
        if self._worker is None:
            self._worker = threading.Thread(target=self._work, name="agents", daemon=True)
            self._worker.start()
        thread, waited_s = self._worker.ident or 0, 0.0
        self._jobs.put(call)
        while waited_s < self._timeout_s:
            try:
                answers = self._answers.get(timeout=self._check_s)
            except Empty:
                waited_s = self._waited_s(thread, waited_s)
                continue
            if isinstance(answers, BaseException):
                raise answers
            return answers
        self._stack = _summary(_agent_frames(sys._current_frames().get(thread)))
        # This ends a busy loop at once, and a wait when it returns.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(_Overdue))
        return {}

    def _work(self) -> None:
        with suppress(_Overdue):
            while (call := self._jobs.get()) is not None:
                try:
                    self._answers.put(self._ask(call))
                except BaseException as error:
                    self._answers.put(error)


def _on_signal(number: int, frame: FrameType | None) -> None:
    """One handler serves all runs of a process, which a mosaik script may have several of."""
    if (frames := _agent_frames(frame)) and (caller := frames[-1].f_back):
        caller.f_locals["self"].interrupt(frames)


def _agent_frames(frame: FrameType | None) -> list[FrameType]:
    """The frames within a call of an agent, the innermost first. There are none outside such a call."""
    frames: list[FrameType] = []
    while frame is not None:
        if frame.f_code is ControllerTimeout._ask.__code__:
            return frames
        frames.append(frame)
        frame = frame.f_back
    return []


def _summary(frames: list[FrameType]) -> traceback.StackSummary:
    return traceback.StackSummary.extract((frame, frame.f_lineno) for frame in reversed(frames))


def _raise_on_next_line(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "line":
        raise _Overdue
    return _raise_on_next_line
